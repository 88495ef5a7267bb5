"""From the LLVM IR of a kernel to a coroutine that runs one of its threads on this CPU.

It starts from the IR that a card's binary is made of, so types and control flow are the card's.
llvmlite cannot edit a parsed module, so the edits are made on its text.
"""

import ctypes
import functools
import math
import re
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.cuda.cudadrv import nvvm

from kernels_cuda.emulator.builtins import BUILTINS, field, posting
from kernels_cuda.emulator.instructions import MODELLED
from kernels_cuda.emulator.machine import AT_INSTRUCTION, ATOMIC, MOST_RESULTS, READ, WRITE

SHARED_BYTES = 48 * 1024  # the most that a kernel may declare
GAP = 1 << 16  # between shared arrays, so that a stray access does not land in the next

# How numba-cuda learns the length of a dynamic shared array.
_DYNAMIC_SIZE = re.compile(r'asm sideeffect "mov.u32 \$0, %dynamic_smem_size;", "=r"')
_NAME = r'(?:[\w.$-]+|"[^"]*")'
_TYPE = r"(?P<type><[^>]*>|\[.*?\]|\w+)"
_POINTER = rf"ptr (?P<pointer>[%@]{_NAME}|null|getelementptr [^(]*\(.*\))"
_INLINE_PTX = re.compile(
    rf"(?:(?P<result>%{_NAME}) = )?(?:tail )?call (?P<type>{{.*?}}|\w+) asm (?:sideeffect )?"
    r'"(?P<text>[^"]*)", "(?P<constraints>[^"]*)"(?P<operands>\(.*\))'
)
_ACCESSES = {
    READ: re.compile(rf"= load (?:volatile |atomic )*{_TYPE}, {_POINTER}.*align (?P<align>\d+)"),
    WRITE: re.compile(rf"^\s*store (?:volatile )?{_TYPE} .*?, {_POINTER}, align (?P<align>\d+)"),
    ATOMIC: re.compile(rf"= (?:atomicrmw \w+|cmpxchg) {_POINTER}, {_TYPE} .*align (?P<align>\d+)"),
}


class Program(NamedTuple):
    """Machine code with `start(frame, parameters)` and `resume(frame, parameters)`."""

    code: bytes
    shared: list[tuple[int, int, int]]  # the offset, size and item size of each shared array
    dynamic: tuple[int, int]  # the offset and item size of the dynamic shared memory
    lines: list[str]  # for each site, where it is in the kernel's source
    has_inline_ptx: bool


@functools.cache
def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_default_triple().create_target_machine(
        llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=1, jit=True
    )


def _pass_builder() -> Any:
    return llvm.create_pass_builder(target_machine(), llvm.create_pipeline_tuning_options(1))


def _size_of(kind: str) -> int:
    item = re.findall(r"half|float|double|ptr|i\d+", kind)[0]
    size = {"half": 2, "float": 4, "double": 8, "ptr": 8}.get(item) or max(int(item[1:]) // 8, 1)
    return size * math.prod(map(int, re.findall(r"(\d+) x", kind)))


def _for_the_cpu(text: str, entry: str) -> str:
    """One address space, and our own intrinsics."""
    text = re.sub(r'(?m)^(target |!nvvm|@"llvm.used|!\d+ = .*"kernel").*', "", text)
    text = re.sub(r" ?addrspace\(\d\)", "", text).replace("addrspacecast", "bitcast")
    if _DYNAMIC_SIZE.search(text):
        register = "@llvm.nvvm.read.ptx.sreg.dynamic_smem_size"
        text = f"{_DYNAMIC_SIZE.sub(register, text)}\ndeclare i32 {register}()"
    return re.sub(r'(@"?)__nv_', r"\1", text.replace("llvm.nvvm.", "emulated.")).replace(
        entry, "kernel"
    )


def _inlined(library: Any) -> str:
    """One function with its variables in registers, so that what touches memory is plain to see."""
    module = llvm.parse_assembly(BUILTINS)
    for text in library.llvm_strs:
        module.link_in(
            llvm.parse_assembly(_for_the_cpu(nvvm.llvm_replace(text), library._entry_name))
        )
    for function in module.functions:
        if not function.is_declaration and function.name != "kernel":
            function.linkage = "internal"
            function.add_function_attribute("alwaysinline")
    passes = llvm.create_new_module_pass_manager()
    # SROA is several times quicker on the functions one by one than on what inlining makes of them.
    for name in "sroa", "always_inliner", "sroa", "instruction_combine", "simplify_cfg", "sroa":
        getattr(passes, f"add_{name}_pass")()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, _pass_builder())
    missing = [
        function.name.replace("emulated.", "llvm.nvvm.")
        for function in module.functions
        if not function.name.startswith(("llvm.", "emulated.pause", "kernel"))
        and not hasattr(ctypes.CDLL(None), function.name)
    ]
    text = str(module)
    unknown = set(re.findall(r' asm [a-z ]*"([^"]*)"', text)) - MODELLED.keys()
    missing += [f"inline PTX `{each}`" for each in sorted(unknown)]
    if missing:
        raise NotImplementedError(f"the emulator has no {', '.join(missing)}")
    return text


class _Rewriter:
    """Puts a check before each access to memory, and suspends at each pause."""

    def __init__(self, module: str, body: str) -> None:
        self._metadata = dict(re.findall(r"(?m)^(!\d+) = (.*)", module))
        self._private = self._private_pointers(body)
        self.lines: list[str] = []
        self.definitions: set[str] = set()  # of the functions that the new text calls

    @staticmethod
    def _private_pointers(body: str) -> set[str]:
        """Those that lead to local arrays, constants or the machine, and so need no check."""
        private = set(re.findall(rf"(%{_NAME}) = alloca", body))
        private |= {name for name in re.findall(rf"@{_NAME}", body) if "smem" not in name}
        derived = re.findall(
            rf"(%{_NAME}) = ((?:getelementptr|phi ptr|select \S+ \S+ ptr).*)", body
        )
        sources = {name: re.findall(rf"[%@]{_NAME}", rest) for name, rest in derived}
        while more := {n for n in sources.keys() - private if private.intersection(sources[n])}:
            private |= more
        return private

    def _site(self, instruction: str) -> int:
        place, number = "", re.search(r"!dbg (!\d+)", instruction)
        while number and not place:  # from the innermost function out, past Numba's own
            location = self._metadata[number[1]]
            scope = self._metadata[re.findall(r"scope: (!\d+)", location)[0]]
            file = self._metadata[re.findall(r"file: (!\d+)", scope)[0]]
            name, folder = re.findall(r'"(.*?)"', file)[:2]
            line = re.findall(r"line: (\d+)", location)[0]
            place = "" if "numba" in folder or line == "0" else f"{name}:{line}"
            number = re.search(r"inlinedAt: (!\d+)", location)
        self.lines.append(place)
        return len(self.lines) - 1

    def _checked(self, instruction: str) -> str:
        found = [(mode, m) for mode, form in _ACCESSES.items() if (m := form.search(instruction))]
        if not found:
            raise NotImplementedError(f"the emulator cannot check `{instruction.strip()}`")
        mode, access = found[0]
        pointer = access["pointer"]
        if self._private.intersection(re.findall(rf"[%@]{_NAME}", pointer)):
            return instruction
        site, size = self._site(instruction), _size_of(access["type"])
        return f"""
  %allowed.{site} = call i64 @emulated.check(ptr @emulated.machine, ptr {pointer}, i64 {size},
                                             i64 {access["align"]}, i64 {mode}, i64 {site})
  %is.allowed.{site} = trunc i64 %allowed.{site} to i1
  %safe.{site} = select i1 %is.allowed.{site}, ptr {pointer}, ptr @emulated.scratch
{instruction[: access.start("pointer")]}%safe.{site}{instruction[access.end("pointer") :]}"""

    def _suspension(self, instruction: str, stop: int) -> tuple[str, str]:
        site = self._site(instruction)
        return (
            f"resumed.{site}",
            f"""
  %thread.{site} = load i64, ptr {field("thread")}
  %stop.{site} = getelementptr i64, ptr {field("stop")}, i64 %thread.{site}
  %site.{site} = getelementptr i64, ptr {field("site")}, i64 %thread.{site}
  store i64 {stop}, ptr %stop.{site}
  store i64 {site}, ptr %site.{site}
  %how.{site} = call i8 @llvm.coro.suspend(token none, i1 false)
  switch i8 %how.{site}, label %leave [i8 0, label %resumed.{site}]
resumed.{site}:""",
        )

    def _modelled(self, instruction: str, ptx: re.Match[str]) -> tuple[str, str]:
        """The scheduler runs it while the thread is suspended."""
        code, (label, pause) = MODELLED[ptx["text"]], self._suspension(instruction, AT_INSTRUCTION)
        operands = [each for each in ptx["constraints"].split(",") if each.isalpha()]
        self.definitions.add(posting(f"post.{code}", code, operands))
        text = f"  call void @post.{code}{ptx['operands']}{pause}"
        if ptx["result"]:
            text += f"""
  %{label}.thread = load i64, ptr {field("thread")}
  %{label}.at = getelementptr [{MOST_RESULTS} x i32], ptr {field("results")}, i64 %{label}.thread
  {ptx["result"]} = load {ptx["type"]}, ptr %{label}.at"""
        return label, text

    def rewrite(self, body: str) -> str:
        lines, label = [], ""
        last_part: dict[str, str] = {}  # of each basic block that a pause has cut
        for line in body.splitlines():
            if start := re.match(rf"({_NAME}):", line):
                label = start[1]
            elif pause := re.search(r"@emulated.pause\(i32 (\d)", line):
                last_part[label], line = self._suspension(line, int(pause[1]))
            elif ptx := _INLINE_PTX.search(line):
                last_part[label], line = self._modelled(line, ptx)
            elif re.match(r"\s*(%\S+ = (load|atomicrmw|cmpxchg)|store) ", line):
                line = self._checked(line)
            elif line.lstrip().startswith("ret void"):
                line = "  br label %leave"
            lines.append(line)
        text = re.sub(r"(?m), ![\w.]+ !\d+|^\s*#dbg.*", "", "\n".join(lines))
        return re.sub(rf", %({_NAME}) \]", lambda m: f", %{last_part.get(m[1], m[1])} ]", text)


def _as_coroutine(parameters: str, body: str) -> str:
    """Called with no frame, `start` only says how large one must be."""
    unpacking = "".join(
        f"""
  %slot.{i} = getelementptr ptr, ptr %parameters, i64 {i}
  %value.{i} = load ptr, ptr %slot.{i}
  {parameter.split()[-1]} = load {parameter.split()[0]}, ptr %value.{i}"""
        for i, parameter in enumerate(parameters.split(", "))
    )
    first_label = body.partition(":")[0]
    local = re.compile(r"(?m)^.* = alloca .*\n")
    return f"""
define ptr @start(ptr %frame, ptr %parameters) presplitcoroutine {{
begin:
{"".join(local.findall(body))}
  %identity = call token @llvm.coro.id(i32 0, ptr null, ptr null, ptr null)
  %handle = call ptr @llvm.coro.begin(token %identity, ptr %frame)
  %frame.size = call i64 @llvm.coro.size.i64()
  %is.asking = icmp eq ptr %parameters, null
  br i1 %is.asking, label %answer, label %unpack
answer:
  store i64 %frame.size, ptr {field("frame_size")}
  br label %leave
unpack:{unpacking}
  br label %{first_label}
{local.sub("", body)}
leave:
  call void @llvm.coro.end(ptr %handle, i1 false, token none)
  ret ptr %handle
}}
define void @resume(ptr %frame, ptr %parameters) {{
  call void @llvm.coro.resume(ptr %frame)
  ret void
}}"""


def _shared_layout(
    text: str,
) -> tuple[dict[str, int], list[tuple[int, int, int]], tuple[int, int]]:
    """The offset of each shared array by name, then a program's `shared` and `dynamic`.

    Dynamic arrays have no length, and all start at one address, after the others.
    """
    arrays = dict(re.findall(r"(?m)^(@\S*smem\S*) = .*global (\[.*\])", text))
    items = {name: _size_of(kind.split()[-1]) for name, kind in arrays.items()}
    sizes = {name: size for name, kind in arrays.items() if (size := _size_of(kind))}
    if (declared := sum(sizes.values())) > SHARED_BYTES:
        raise ValueError(f"a kernel may have {SHARED_BYTES} bytes of shared memory, not {declared}")
    last = GAP * (2 * len(sizes) + 1)
    offsets = dict.fromkeys(arrays, last) | dict(zip(sizes, range(GAP, last, 2 * GAP), strict=True))
    static = [(offsets[name], size, items[name]) for name, size in sizes.items()]
    return offsets, static, (last, min((items[n] for n in arrays if n not in sizes), default=1))


def translate(library: Any) -> Program:
    text = _inlined(library)
    definition = re.search(r"(?s)define void @kernel\((.*?)\)[^\n]*\n(.*?)\n}", text)
    assert definition is not None
    rewriter = _Rewriter(text, definition[2])
    body = rewriter.rewrite(definition[2])
    offsets, shared, dynamic = _shared_layout(text)
    for name, offset in offsets.items():
        address = f"getelementptr (i8, ptr @emulated.shared, i64 {offset})"
        body = re.sub(re.escape(name) + r"(?![\w.$])", address, body)
    kept = re.findall(r"(?m)^(?:declare |attributes |@(?!emulated|\S*smem)).*\n", text)
    module = llvm.parse_assembly(f"""{"".join(kept)}
@emulated.machine = external global i8
@emulated.shared = external global i8
@emulated.scratch = internal global [64 x i8] zeroinitializer, align 64
declare i64 @emulated.check(ptr, ptr, i64, i64, i64, i64)
{"".join(sorted(rewriter.definitions))}
{_as_coroutine(definition[1], body)}""")
    module.triple, module.data_layout = target_machine().triple, str(target_machine().target_data)
    module.verify()
    builder = _pass_builder()
    builder.getModulePassManager().run(module, builder)
    code = target_machine().emit_object(module)
    return Program(code, shared, dynamic, rewriter.lines, bool(rewriter.definitions))
