"""A stand-in for NVIDIA's driver, which cuda-bindings calls as it would the real one.

It refuses what the driver documents that it refuses: no or the wrong context, a destroyed handle,
a binary for another card, a launch beyond the limits, a copy outside an allocation, and any call
after a fork. The emulator runs the kernels, on the parameters that the driver was given.

    STAND_IN_CARDS    compute capabilities, by default "9.0". "" is no card.
    STAND_IN_VERSION  the driver's, by default 13000
    STAND_IN_MEMORY   MiB on each card, by default 81920
    STAND_IN_IDLE     if set, one card runs nothing and reads give zeros, to time the host
"""

# ruff: noqa: N802 - the names are NVIDIA's

import collections
import ctypes
import functools
import itertools
import os
import re
import tempfile
import threading
import traceback
import types
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64
from pathlib import Path

from stand_in_card import (
    CAPACITY,
    IS_IDLE,
    Card,
    Function,
    Stream,
    copy,
    device_memory,
    pinned_memory,
)
from stand_in_elf import read_image, shared_library

INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE, INVALID_DEVICE = 1, 2, 3, 100, 101
INVALID_IMAGE, INVALID_CONTEXT, NO_BINARY_FOR_GPU, INVALID_HANDLE = 200, 201, 209, 400
NOT_FOUND, NOT_READY, ILLEGAL_ADDRESS, UNKNOWN = 500, 600, 700, 999
MOST_SHARED, PARAMETER_BYTES = 227 << 10, 4096

Word, Words, Ints = c_uint64, POINTER(c_uint64), POINTER(c_int)  # a word is a pointer or a handle

_FREQUENT = (
    *("cuCtxPushCurrent", "cuCtxPopCurrent", "cuLaunchKernel"),
    *("cuGraphExecKernelNodeSetParams", "cuGraphLaunch"),
)

_counters = collections.defaultdict(c_uint64)
_entries, _objects, _handles = {}, {}, itertools.count(0x1000, 0x10)
_cards = [
    Card(index, (int(major), int(minor)))
    for index, (major, minor) in enumerate(
        re.findall(r"(\d+)\.(\d)", os.environ.get("STAND_IN_CARDS", "9.0"))
    )
]
_process = types.SimpleNamespace(is_started=False, is_forked=False, lock=threading.RLock())


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []  # a stack of handles


class Refusal(Exception):  # noqa: N818
    pass


class Event:
    def __init__(self, card):
        self.card, self.work = card, None


class Graph(dict):
    """From a node's handle to its launch, and the nodes that it waits for."""


class Executable(dict):
    """From a node's handle to its launch, in an order that the graph allows."""


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2"""

    _fields_ = (
        *[("function", Word), ("sizes", c_uint * 7), ("parameters", Words)],
        *[("extra", Word), ("kernel", Word), ("context", Word)],
    )


_thread = _Thread()


def expect(condition, status=INVALID_VALUE):
    if not condition:
        raise Refusal(status)


def entry(function, needs_start=True):
    """A function of the driver, whose annotations are its C signature."""
    name = function.__name__

    def call(*arguments):
        _counters[name].value += 1
        if needs_start and (_process.is_forked or not _process.is_started):
            return NOT_INITIALIZED
        try:
            with _process.lock:
                function(*arguments)
        except Refusal as refusal:
            return refusal.args[0]
        except BaseException:  # ctypes would return any number
            traceback.print_exc()
            return UNKNOWN
        return 0

    _entries[name] = ctypes.CFUNCTYPE(c_int, *function.__annotations__.values())(call)
    return function


early_entry = functools.partial(entry, needs_start=False)


def install():
    """From now on, this process finds it under the driver's name."""
    if IS_IDLE:
        _compile_frequent_calls()
    addresses = {name: _address_of(name) for name in _entries}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "libcuda.so.1")).write_bytes(shared_library(path.name, addresses))
        ctypes.CDLL(str(path))


def _compile_frequent_calls():
    """They then only count, so that this module's Python is not taken for the host's time."""
    import llvmlite.binding as llvm

    source = ""
    for name in _FREQUENT:
        counter = f"inttoptr (i64 {ctypes.addressof(_counters[name])} to ptr)"
        source += f"""define i32 @{name}() {{
            %old = load i64, ptr {counter}
            %new = add i64 %old, 1
            store i64 %new, ptr {counter}
            ret i32 0
        }}"""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    _process.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    _process.engine.finalize_object()
    _entries.update({name: _process.engine.get_function_address(name) for name in _FREQUENT})


def calls():
    """How often each function has been called since this was last asked."""
    counts = collections.Counter({name: counter.value for name, counter in _counters.items()})
    for counter in _counters.values():
        counter.value = 0
    return counts


def _address_of(name):
    return ctypes.cast(_entries.get(name), ctypes.c_void_p).value or 0


def _new(made):
    _objects[handle := next(_handles)] = made
    return handle


def _find(handle, kind, status=INVALID_HANDLE):
    expect(type(found := _objects.get(handle)) is kind, status)
    return found


_contexts = [_new(card) for card in _cards]


def _card(index):
    expect(0 <= index < len(_cards), INVALID_DEVICE)
    return _cards[index]


def _current():
    if IS_IDLE:  # when contexts are not pushed
        return _cards[0]
    expect(_thread.contexts, INVALID_CONTEXT)
    expect(not (card := _objects[_thread.contexts[-1]]).has_faulted, ILLEGAL_ADDRESS)
    return card


def _stream(handle):
    if handle > 2:
        return _find(handle, Stream)
    return _current().per_thread if handle == 2 else _current().legacy


def _finish(work):
    if work:
        work.finish()
        expect(not work.card.has_faulted, ILLEGAL_ADDRESS)


# Starting, and cards


@early_entry
def cuGetProcAddress_v2(name: c_char_p, function: Words, _: c_int, flags: Word, missing: Ints):
    """cuda-bindings finds every function through this, and names a missing one that is called."""
    function[0] = _address_of(name.decode())
    if missing:
        missing[0] = not function[0]


@early_entry
def cuGetExportTable(table: Words, _: Word):
    """NVRTC asks for the driver's private tables, and does without them."""
    raise Refusal(NOT_FOUND)


@early_entry
def cuDriverGetVersion(version: Ints):
    version[0] = int(os.environ.get("STAND_IN_VERSION", 13000))


@early_entry
def cuInit(flags: c_uint):
    expect(not _process.is_forked, NOT_INITIALIZED)
    expect(not flags)
    expect(_cards, NO_DEVICE)
    if not _process.is_started:
        _process.is_started = True
        os.register_at_fork(after_in_child=lambda: setattr(_process, "is_forked", True))
        _note_variants()


def _note_variants():
    """The emulator cannot run a binary, so it is told what each was built from."""
    from kernels_cuda.runtime import driver

    load = driver.Card.load

    def noting(card, variant):
        _objects[int(function := load(card, variant))].variant = variant
        return function

    driver.Card.load = noting


@entry
def cuDeviceGetCount(count: Ints):
    count[0] = len(_cards)


@entry
def cuDeviceGet(card: Ints, index: c_int):
    card[0] = _card(index).index


@entry
def cuDeviceTotalMem(size: Words, index: c_int):
    size[0] = _card(index) and CAPACITY


@entry
def cuDeviceGetName(name: Word, room: c_int, index: c_int):
    text = f"Stand-in card {_card(index).index}".encode()[: room - 1] + b"\0"
    ctypes.memmove(name, text, len(text))


@entry
def cuDeviceGetAttribute(value: Ints, attribute: c_int, index: c_int):
    major, minor = _card(index).capability
    known = {16: 132, 75: major, 76: minor, 97: MOST_SHARED}  # 16 counts an H100's processors
    expect(attribute in known)
    value[0] = known[attribute]


# Contexts


@entry
def cuDevicePrimaryCtxRetain(context: Words, index: c_int):
    context[0] = _contexts[_card(index).index]


@entry
def cuCtxGetCurrent(context: Words):
    context[0] = _thread.contexts[-1] if _thread.contexts else 0


@entry
def cuCtxSetCurrent(context: Word):
    expect(not context or context in _contexts, INVALID_CONTEXT)
    _thread.contexts[-1:] = [context] if context else []


@entry
def cuCtxPushCurrent(context: Word):
    expect(context in _contexts, INVALID_CONTEXT)
    _thread.contexts.append(context)


@entry
def cuCtxPopCurrent(context: Words):
    expect(_thread.contexts, INVALID_CONTEXT)
    context[0] = _thread.contexts.pop()


@entry
def cuCtxSynchronize():
    for stream in _current().streams:
        _finish(stream.last)


# Streams and events


@entry
def cuStreamCreate(stream: Words, flags: c_uint):
    expect(flags <= 1)
    stream[0] = _new(Stream(_current(), is_blocking=not flags))


@entry
def cuStreamSynchronize(stream: Word):
    _finish(_stream(stream).queue())


@entry
def cuStreamWaitEvent(stream: Word, event: Word, flags: c_uint):
    expect(not flags)
    _stream(stream).queue(after=_find(event, Event).work)


@entry
def cuEventCreate(event: Words, flags: c_uint):
    expect(flags <= 3)
    event[0] = _new(Event(_current()))


@entry
def cuEventRecord(event: Word, stream: Word):
    expect(_find(event, Event).card is _stream(stream).card, INVALID_HANDLE)
    _objects[event].work = _stream(stream).queue()


@entry
def cuEventQuery(event: Word):
    expect(not (work := _find(event, Event).work) or work.is_done, NOT_READY)


@entry
def cuEventSynchronize(event: Word):
    _finish(_find(event, Event).work)


# Memory. Freeing waits for nothing, since the driver only says that it may.


@entry
def cuMemAlloc(address: Words, size: c_size_t):
    expect(size)
    expect((card := _current()).used + size <= CAPACITY, OUT_OF_MEMORY)
    address[0] = device_memory.allocate(size, card)
    card.used += size


@entry
def cuMemFree(address: Word):
    expect(_current() and address in device_memory.blocks)
    size, card = device_memory.blocks[address]
    card.used -= size
    device_memory.free(address)


@entry
def cuMemHostAlloc(address: Words, size: c_size_t, flags: c_uint):
    expect(size and flags < 8)
    address[0] = pinned_memory.allocate(size, _current())


@entry
def cuMemGetInfo(free: Words, total: Words):
    free[0], total[0] = CAPACITY - _current().used, CAPACITY


@entry
def cuPointerGetAttribute(value: Ints, attribute: c_int, address: Word):
    start = device_memory.block_of(address)
    expect(start and attribute == 9)  # the card's number
    value[0] = device_memory.blocks[start][1].index


def _queue_copy(stream, target, source, size, *on_device):
    expect(_current() and all(device_memory.block_of(address, size) for address in on_device))
    checked = [(device_memory, address) for address in on_device]
    return _stream(stream).queue(functools.partial(copy, target, source, size, *checked))


@entry
def cuMemcpyHtoDAsync(target: Word, source: Word, size: c_size_t, stream: Word):
    """It reads even pageable memory late: the driver promises nothing else."""
    _queue_copy(stream, target, source, size, target)


@entry
def cuMemcpyDtoDAsync(target: Word, source: Word, size: c_size_t, stream: Word):
    _queue_copy(stream, target, source, size, target, source)


@entry
def cuMemcpyDtoH(target: Word, source: Word, size: c_size_t):
    _finish(_queue_copy(0, target, source, size, source))
    if IS_IDLE:
        ctypes.memset(target, 0, size)


# Kernels


@entry
def cuModuleLoadData(module: Words, address: Word):
    card = _current()
    expect(image := read_image(address), INVALID_IMAGE)
    is_related = image.is_ptx or image.capability[0] == card.capability[0]
    expect(is_related and image.capability <= card.capability, NO_BINARY_FOR_GPU)
    for each in image.entries.values():
        ends = itertools.accumulate(each.parameters, lambda end, size: end + -end % size + size)
        expect(max(ends, default=0) <= PARAMETER_BYTES, INVALID_IMAGE)
    module[0] = _new({name: Function(card, each) for name, each in image.entries.items()})


@entry
def cuModuleGetFunction(function: Words, module: Word, name: c_char_p):
    expect(_current() and name.decode() in _find(module, dict), NOT_FOUND)
    function[0] = _new(_objects[module][name.decode()])


@entry
def cuFuncGetAttribute(value: Ints, attribute: c_int, function: Word):
    expect(_current() and attribute == 1)  # static shared memory
    value[0] = _find(function, Function).entry.shared_bytes


@entry
def cuFuncSetAttribute(function: Word, attribute: c_int, value: c_int):
    found = _find(function, Function)
    expect(_current() and attribute == 8 and value + found.entry.shared_bytes <= MOST_SHARED)
    found.most_dynamic_bytes = value


def _launch(handle, sizes, parameters, extra):
    """The work of a launch, which has its own copy of the parameters."""
    function, (gx, gy, gz, bx, by, bz, shared_bytes) = _find(handle, Function), sizes
    expect(function.card is _current(), INVALID_HANDLE)
    expect(0 < gx < 2**31 and 0 < gy < 2**16 and 0 < gz < 2**16 and bz <= 64)
    expect(0 < bx * by * bz <= function.entry.most_threads and parameters and not extra)
    expect(shared_bytes <= max(function.most_dynamic_bytes, 0))
    values = [
        int.from_bytes(ctypes.string_at(parameters[i], size), "little")
        for i, size in enumerate(function.entry.parameters)
    ]
    return functools.partial(function.run, (gx, gy, gz), (bx, by, bz), shared_bytes, values)


@entry
def cuLaunchKernel(
    function: Word, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint,
    shared_bytes: c_uint, stream: Word, parameters: Words, extra: Word,
):  # fmt: skip
    action = _launch(function, (gx, gy, gz, bx, by, bz, shared_bytes), parameters, extra)
    expect(_stream(stream).card is _current(), INVALID_HANDLE)
    _stream(stream).queue(action)


# Graphs


def _node_launch(node):
    return _launch(node.function, node.sizes, node.parameters, node.extra)


@entry
def cuGraphCreate(graph: Words, flags: c_uint):
    expect(not flags)
    graph[0] = _new(Graph())


@entry
def cuGraphAddKernelNode(
    handle: Words, graph: Word, earlier: Words, count: c_size_t, node: POINTER(KernelNode)
):
    nodes, after = _find(graph, Graph, INVALID_VALUE), set(earlier[:count])
    expect(len(after) == count and after <= nodes.keys())
    handle[0] = next(_handles)
    nodes[handle[0]] = _node_launch(node[0]), after


@entry
def cuGraphInstantiateWithFlags(executable: Words, graph: Word, flags: Word):
    """Of the nodes that may run, the newest goes first, so that a missing edge shows."""
    waiting, ordered = dict(_find(graph, Graph, INVALID_VALUE)), Executable()
    expect(_current() and not flags)
    while waiting:
        ready = next(n for n in reversed(waiting) if waiting[n][1] <= ordered.keys())
        ordered[ready] = waiting.pop(ready)[0]
    ordered.card, ordered.graph = _current(), graph
    executable[0] = _new(ordered)


@entry
def cuGraphExecKernelNodeSetParams(executable: Word, handle: Word, node: POINTER(KernelNode)):
    """Launches that are already queued keep what they had."""
    nodes = _find(executable, Executable, INVALID_VALUE)
    expect(handle in _find(nodes.graph, Graph, INVALID_VALUE))
    nodes[handle] = _node_launch(node[0])


@entry
def cuGraphLaunch(executable: Word, stream: Word):
    nodes = _find(executable, Executable, INVALID_VALUE)
    expect(nodes.card is _stream(stream).card is _current())
    for action in nodes.values():
        _stream(stream).queue(action)


@entry
def cuGraphExecDestroy(executable: Word):
    _find(executable, Executable, INVALID_VALUE)
    del _objects[executable]


@entry
def cuGraphDestroy(graph: Word):
    _find(graph, Graph, INVALID_VALUE)
    del _objects[graph]
