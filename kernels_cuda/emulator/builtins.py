"""NVVM's intrinsics, in LLVM IR for the CPU. `llvm.nvvm.NAME` becomes `emulated.NAME`.

NVIDIA's mathematical library is stood in for by C's, so the last bits of `exp` or `sin` may differ
from a card's. A kernel that needs anything else is refused by name.
"""

import math

from kernels_cuda.emulator.machine import AT_BARRIER, AT_SHUFFLE, MOST_OPERANDS, WARP, offset_of


def field(name: str, index: int = 0) -> str:
    """The address of a field of the machine, as a constant."""
    return f"getelementptr (i8, ptr @emulated.machine, i64 {offset_of(name) + 8 * index})"


def _register(name: str, address: str, mask: int = -1) -> str:
    return f"""
define i32 @emulated.read.ptx.sreg.{name}() {{
  %whole = load i32, ptr {address}
  %value = and i32 %whole, {mask}
  ret i32 %value
}}"""


def _set_own(name: str, value: str) -> str:
    """Store an i32 in the running thread's entry of a field."""
    return f"""
  %{name}.at = getelementptr i64, ptr {field(name)}, i32 %thread
  %{name}.wide = zext i32 {value} to i64
  store i64 %{name}.wide, ptr %{name}.at"""


def posting(name: str, code: int, operands: list[str]) -> str:
    """A function that leaves an instruction for the scheduler. `operands` are its constraints."""
    kinds = [{"f": "float", "l": "i64"}.get(each, "i32") for each in operands]
    stores = "".join(
        f"""
  %at.{i} = getelementptr [{MOST_OPERANDS} x i64], ptr {field("operands", i)}, i32 %thread
  store i64 0, ptr %at.{i}
  store {kind} %{i}, ptr %at.{i}"""
        for i, kind in enumerate(kinds)
    )
    return f"""
define internal void @{name}({", ".join(kinds)}) noinline {{
begin:
  %thread = load i32, ptr {field("thread")}
  {_set_own("instruction", str(code))}{stores}
  ret void
}}"""


def _for_floats(kind: str, bits: int, suffix: str) -> str:
    turns = "".join(
        f"""
define {kind} @{name}pi{suffix}({kind} %x) {{
  %wide = {"fpext float %x to double" if suffix else "fadd double %x, 0.0"}
  %angle = fmul double %wide, {math.pi!r}
  %result = call double @llvm.{name}.f64(double %angle)
  %narrow = {"fptrunc double %result to float" if suffix else "fadd double %result, 0.0"}
  ret {kind} %narrow
}}"""
        for name in ("sin", "cos")
    )
    return f"""{turns}
define {kind} @emulated.atomic.load.add.f{bits}.p0f{bits}(ptr %address, {kind} %value) {{
  %old = atomicrmw fadd ptr %address, {kind} %value monotonic, align {bits // 8}
  ret {kind} %old
}}
define {kind} @rsqrt{suffix}({kind} %x) {{
  %root = call {kind} @llvm.sqrt.f{bits}({kind} %x)
  %result = fdiv {kind} 1.0, %root
  ret {kind} %result
}}
define i32 @isnan{suffix or "d"}({kind} %x) {{
  %is = fcmp uno {kind} %x, %x
  %result = zext i1 %is to i32
  ret i32 %result
}}
define i32 @isinf{suffix or "d"}({kind} %x) {{
  %size = call {kind} @llvm.fabs.f{bits}({kind} %x)
  %is = fcmp oeq {kind} %size, 0x7FF0000000000000
  %result = zext i1 %is to i32
  ret i32 %result
}}
define i32 @{"finitef" if suffix else "isfinited"}({kind} %x) {{
  %size = call {kind} @llvm.fabs.f{bits}({kind} %x)
  %is = fcmp one {kind} %size, 0x7FF0000000000000
  %result = zext i1 %is to i32
  ret i32 %result
}}"""


_REGISTERS = "".join(
    _register(f"{name}.{axis}", field(name, index))
    for name in ("tid", "ctaid", "ntid", "nctaid")
    for index, axis in enumerate("xyz")
)

# `emulated.pause` marks where the coroutine suspends. A shuffle's modes are: from a given lane,
# from one below, from one above, and from the lane with some bits flipped.
BUILTINS = f"""
@emulated.machine = external global i8
declare void @emulated.pause(i32) convergent nomerge
{_REGISTERS}
{_register("laneid", field("thread"), WARP - 1)}
{_register("dynamic_smem_size", field("shared_bytes"))}
{_for_floats("float", 32, "f")}
{_for_floats("double", 64, "")}
define i32 @emulated.read.ptx.sreg.warpsize() {{
  ret i32 {WARP}
}}
define void @emulated.barrier0() {{
  call void @emulated.pause(i32 {AT_BARRIER})
  ret void
}}
define {{i32, i1}} @emulated.shfl.sync.i32(i32 %mask, i32 %mode, i32 %value, i32 %by, i32 %clamp) {{
  %thread = load i32, ptr {field("thread")}
  %own = and i32 %thread, {WARP - 1}
  %given = and i32 %by, {WARP - 1}
  %below = sub i32 %own, %given
  %above = add i32 %own, %given
  %flipped = xor i32 %own, %given
  %with.given = insertelement <4 x i32> poison, i32 %given, i32 0
  %with.below = insertelement <4 x i32> %with.given, i32 %below, i32 1
  %with.above = insertelement <4 x i32> %with.below, i32 %above, i32 2
  %choices = insertelement <4 x i32> %with.above, i32 %flipped, i32 3
  %chosen = extractelement <4 x i32> %choices, i32 %mode
  %exists = icmp ult i32 %chosen, {WARP}
  %lane = select i1 %exists, i32 %chosen, i32 %own
  {_set_own("shuffle_mask", "%mask")}
  {_set_own("shuffle_lane", "%lane")}
  {_set_own("offered", "%value")}
  call void @emulated.pause(i32 {AT_SHUFFLE})
  %received.at = getelementptr i64, ptr {field("received")}, i32 %thread
  %received = load i32, ptr %received.at
  %first = insertvalue {{i32, i1}} poison, i32 %received, 0
  %both = insertvalue {{i32, i1}} %first, i1 %exists, 1
  ret {{i32, i1}} %both
}}
"""
