"""Run by `test_stand_in.py`, in a process whose driver is the stand-in, with two cards."""

import gc
import os
import threading
import types

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core.utils import StridedMemoryView
from numba import cuda
from stand_in_driver import calls
from support.helpers import normal

import imperative as paddle
from imperative.core import devices
from kernels_cuda import custom
from kernels_cuda.runtime import driver as ours

FIRST, SECOND = devices.look_for_cards().gpus


def call(function, *arguments):
    status, *results = function(*arguments)
    assert status == driver.CUresult.CUDA_SUCCESS, status
    return results[0] if results else None


@pytest.fixture(autouse=True)
def _on_the_first_card(monkeypatch):
    monkeypatch.setattr(devices, "survey", lambda: devices.Survey([FIRST, SECOND], ""))
    monkeypatch.setattr(devices, "_default", FIRST)


class Library:
    """Another library, with a stream that waits for no other, and four floats."""

    def __init__(self):
        self.stream = int(call(driver.cuStreamCreate, 1))
        self.address = int(call(driver.cuMemAlloc, 16))
        self.interface = {"shape": (4,), "typestr": "<f4", "data": (self.address, False)}

    def write(self, values, address=None):
        self.values = np.array(values, "float32")
        source = self.values.ctypes.data
        call(driver.cuMemcpyHtoDAsync, address or self.address, source, 16, self.stream)

    def take(self, address):
        call(driver.cuMemcpyDtoDAsync, self.address, address, 16, self.stream)

    def read(self):
        call(driver.cuStreamSynchronize, self.stream)
        call(driver.cuMemcpyDtoH, (out := np.empty(4, "float32")).ctypes.data, self.address, 16)
        return out.tolist()

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        call(driver.cuEventRecord, event := call(driver.cuEventCreate, 2), self.stream)
        call(driver.cuStreamWaitEvent, stream or 1, event, 0)
        return self.capsule()

    def capsule(self):
        array = types.SimpleNamespace(__cuda_array_interface__=self.interface, dtype=np.dtype("f4"))
        return paddle.ops.dlpack._gpu_capsule(array, (2, 0))


@pytest.fixture
def library():
    call(driver.cuCtxPushCurrent, call(driver.cuDevicePrimaryCtxRetain, 0))
    yield Library()
    call(driver.cuCtxPopCurrent)


def doubled():
    x = paddle.to_tensor([1.0, 2.0, 3.0, 4.0])
    return x + x


def test_work_is_really_deferred(library):
    library.take(doubled()._data.address)
    assert library.read() != [2, 4, 6, 8]


def test_a_consumer_of_the_array_interface_is_told_our_stream(library):
    interface = (x := doubled()).__cuda_array_interface__
    assert interface["stream"] == x._data.device.stream > 2
    call(driver.cuStreamSynchronize, interface["stream"])
    library.take(interface["data"][0])
    assert library.read() == [2, 4, 6, 8]


@pytest.mark.parametrize("names_stream", [True, False])
def test_a_consumer_of_dlpack_waits_for_us(names_stream, library):
    x = doubled()
    calls()
    x.__dlpack__(stream=library.stream if names_stream else None)
    assert sum(n for name, n in calls().items() if "Synchronize" in name) == (not names_stream)
    library.take(x._data.address)
    assert library.read() == [2, 4, 6, 8]
    with pytest.raises(ValueError, match="stream must be .* got -2"):
        x.__dlpack__(stream=-2)


def test_numba_can_take_a_tensor_as_it_does_for_a_launch(library):
    view = StridedMemoryView.from_dlpack(doubled(), stream_ptr=library.stream)
    library.take(view.ptr)
    assert library.read() == [2, 4, 6, 8]


def test_memory_is_not_reused_while_a_consumer_reads_it(library):
    x = doubled()
    x.__dlpack__(stream=library.stream)
    library.take(x._data.address)
    del x
    assert [paddle.to_tensor([0.0] * 4) for _ in range(50)][-1].tolist() == [0] * 4
    assert library.read() == [2, 4, 6, 8]


def test_the_default_stream_needs_no_ordering(library):
    x, library.stream = doubled(), 0
    library.take(x._data.address)
    library.write([5, 6, 7, 8], x._data.address)
    y = x + x
    assert (y.tolist(), library.read()) == ([10, 12, 14, 16], [2, 4, 6, 8])


@pytest.mark.parametrize("way", ["stream", "no stream", "dlpack", "capsule"])
def test_we_wait_for_a_producer_which_may_then_go_on(way, library):
    library.write([1, 2, 3, 4])
    if "stream" in way:
        interface = library.interface | ({"stream": library.stream} if way == "stream" else {})
        x = paddle.to_tensor(types.SimpleNamespace(__cuda_array_interface__=interface))
    else:
        x = paddle.from_dlpack(library if way == "dlpack" else library.capsule())
    library.write([0, 0, 0, 0])
    assert (library.read(), x.tolist()) == ([0] * 4, [1, 2, 3, 4])


def test_uploads_do_not_wait_and_reuse_only_what_has_been_copied():
    paddle.device.synchronize()
    calls()
    host, tensors = np.zeros(3, "float32"), []
    for i in range(3 * ours._MOST_PIECES):
        host[:] = i
        tensors.append(paddle.to_tensor(host))
        assert calls()["cuEventSynchronize"] == (i >= ours._MOST_PIECES)
    assert [x.tolist() for x in tensors] == [[i] * 3 for i in range(len(tensors))]
    large = normal(2 * ours._LARGE_PIECE // 4 + 5)
    np.testing.assert_array_equal(paddle.to_tensor(large), large)


def test_a_cast_to_half_precision_is_one_launch():
    x = paddle.to_tensor([1.0, 2049.0, 2051.0, 65520.0])
    calls()
    y = x.astype("float16")
    assert (counts := calls())["cuLaunchKernel"] == 1
    assert sum(count for name, count in counts.items() if "Memcpy" in name) == 0
    assert y.tolist() == [1, 2048, 2052, np.inf]


def test_freeing_waits_for_queued_work():
    y = doubled()
    paddle.device.cuda.empty_cache()
    assert y.tolist() == [2, 4, 6, 8]


@pytest.mark.parametrize("index", [None, 1])
def test_the_callers_context_is_restored(index):
    seen = []

    def work():
        if index is not None:
            call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, index))
        seen.append(int(call(driver.cuCtxGetCurrent)))
        seen.append([doubled().cuda(1).tolist() for _ in range(3)][-1])
        with pytest.raises(MemoryError):
            FIRST.pool.lend(1 << 40)
        seen.append(int(call(driver.cuCtxGetCurrent)))
        FIRST.keep_current()
        seen.append(int(call(driver.cuCtxGetCurrent)) == int(FIRST._context))

    (thread := threading.Thread(target=work)).start()
    thread.join()
    assert seen == [seen[0], [2, 4, 6, 8], seen[0], True]


def test_a_forked_process_is_refused():
    x = doubled()
    if not (child := os.fork()):
        try:
            x.tolist()
        except RuntimeError as error:
            os._exit("a forked process cannot use gpu:0" in str(error))
        os._exit(2)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 1


@cuda.jit
def _reverse(x, out):
    shared = cuda.shared.array(0, np.float32)
    shared[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    cuda.syncthreads()
    out[cuda.threadIdx.x] = shared[3 - cuda.threadIdx.x]


def test_a_users_kernel_runs_in_order_with_dynamic_shared_memory():
    x, out = doubled(), paddle.to_tensor([0.0] * 4)
    custom.launch(_reverse, (1, 4, 200_000), [out._data], x._data, out._data)
    assert (out + out).tolist() == [16, 12, 8, 4]
    with pytest.raises(ValueError, match=r"Stand-in card 0 has 23\d,\d+ for it"):
        custom.launch(_reverse, (1, 4, 300_000), [out._data], x._data, out._data)


def test_a_graph_is_one_launch_and_only_changed_nodes_are_updated():
    k, inputs = devices.kernels_on(FIRST), [FIRST.write(np.float32([i])) for i in range(3)]

    def made():
        recorder = k.recorder()
        total, step = recorder.input(inputs[0]), recorder.input(inputs[1])
        for _ in range(10):
            total = recorder.call(k.add, [total, step], {}, like=inputs[0])
        return recorder.finish([total])

    graph = made()
    outs = graph.run(inputs[:2])
    calls()
    outs += graph.run([inputs[2], inputs[1]])
    names = "cuGraphLaunch", "cuGraphExecKernelNodeSetParams", "cuLaunchKernel", "cuCtxSynchronize"
    assert list(map(calls().__getitem__, names)) == [1, 2, 0, 0]
    del graph
    gc.collect()
    outs += made().run(inputs[1:])
    assert (counts := calls())["cuGraphExecDestroy"] == counts["cuGraphDestroy"] >= 1
    assert [k.to_host(out).item() for out in outs] == [10, 12, 21]
