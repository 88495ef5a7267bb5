"""The machine code that a card would be given, built and read without one."""

import collections
import functools
import gc
import itertools
import re
import subprocess
from importlib import metadata

import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.op_table import run_table

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
from imperative.core import devices
from kernels_cuda import formulas, fragments, strided, tensor_attention, tiled_gemm
from kernels_cuda.attention_tiles import FOR_KEYS
from kernels_cuda.emulator.device import Emulator
from kernels_cuda.operands import Matrix, Windows
from kernels_cuda.runtime.compilation import assemble
from kernels_cuda.runtime.kernel import Kernel, parameter_codes
from kernels_cuda.tensor_gemm import tensor_gemm

pytestmark = pytest.mark.slow

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")
CAPABILITIES = [(7, 5), (8, 0), (9, 0)]  # one lowering serves them all
PRODUCTS = {
    **{f"matmul-{a}-{b}": (Matrix, a, b) for a, b in itertools.product([True, False], repeat=2)},
    "convolution": (Windows, True, False),
    "weight-gradient": (Windows, False, False),
}
BYTES = {"?": 1, "i": 4, "I": 4, "f": 4, "q": 8, "Q": 8, "d": 8}


@functools.cache
def program(name):
    return next(
        file for file in metadata.files(f"nvidia-cuda-{name}") if file.stem == name
    ).locate()


def tool(name, *args):
    return subprocess.run([program(name), *args], capture_output=True, text=True, check=True).stdout


def builds(kernel, dtypes, capabilities, folder):
    variant = kernel.variant(dtypes)
    library = variant.lower()
    return [Build(kernel, variant, library, capability, folder) for capability in capabilities]


def count_of(loop, prefix):
    return sum(count for opcode, count in loop.items() if opcode.startswith(prefix))


class Build:
    def __init__(self, kernel, variant, library, capability, folder):
        self.kernel, self.variant, self.capability = kernel, variant, capability
        self.path = folder / f"sm_{capability[0]}{capability[1]}.cubin"
        self.path.write_bytes(assemble(library, capability).image)
        self.ptx = library.get_asm_str(capability)
        self.usage = tool("cuobjdump", "-res-usage", self.path)

    def faults(self):
        entry = re.search(r"(?s)\.entry [^(]*\((.*?)\)", self.ptx)[1]
        taken = [int(bits) // 8 for bits in re.findall(r"\.param \.[a-z](\d+)", entry)]
        given = [BYTES[code] for kind in self.variant.signature for code in parameter_codes(kind)]
        # Disassembling takes a second. Spills go to the stack, and all f64 comes from the PTX.
        checks = {
            "is no code": not re.search(r"REG:[1-9]", self.usage),
            "has a stack": set(re.findall(r"(?:STACK|LOCAL):(\d+)", self.usage)) != {"0"},
            "has f64": ".f64" in self.ptx and "float64" not in self.kernel.description,
            "takes other parameters than a launch gives": taken != given,
        }
        return [
            (self.kernel.name, self.capability, fault) for fault, holds in checks.items() if holds
        ]

    def main_loop(self, product="FFMA"):
        """The opcodes of the loop with the most multiplications."""
        pattern = r"(?m)^(\.L\w+):|\*/\s+(?:@!?U?P\w+ )?([A-Z][\w.]*)(.*?);"
        lines = re.findall(pattern, tool("nvdisasm", "-c", self.path))  # label, opcode, operands
        labels = {label: i for i, (label, _, _) in enumerate(lines) if label}
        loops = [
            collections.Counter(opcode for _, opcode, _ in lines[start : end + 1] if opcode)
            for end, (_, opcode, operands) in enumerate(lines)
            if opcode.startswith("BRA")
            and (start := labels[re.search(r"\.L\w+", operands)[0]]) < end
        ]
        return max(loops, key=lambda loop: count_of(loop, product))


@functools.cache
def launched():
    """What the op table launches in float32, on a device that is large enough to split sums."""
    device = Emulator(processors=16)
    with devices.on(device):
        run_table("float32", create_graph=True)
        run_table("float32")
        numbers = paddle.arange(1, 9)
        (numbers % numbers // numbers) ** numbers
        paddle.set_flags({"FLAGS_cudnn_deterministic": True})
        run_table("float32", only="take")
        paddle.set_flags({"FLAGS_cudnn_deterministic": False})
    return [
        (kernel, dtypes)
        for kernel, dtypes in device.functions
        if FLOAT64 not in dtypes or "float64" in kernel.description
    ]


@pytest.mark.exhaustive
def test_the_op_table_launches_every_kernel():
    reached = {kernel.function.__code__ for kernel, _ in launched()}
    kernels = [x for x in gc.get_objects() if type(x) is Kernel]
    own = [k for k in kernels if re.match(r"kernels_cuda\.(?!discovery)", k.function.__module__)]
    own = [k for k in own if ".tensor_" not in k.function.__module__]  # see test_tensor_cores.py
    assert len(own) > 30
    assert [kernel.name for kernel in own if kernel.function.__code__ not in reached] == []


@pytest.mark.exhaustive
def test_kernels_build_cleanly(tmp_path):
    others = [each for each in launched() if each[0].name != "gemm" and each[1][0] != FLOAT64]
    found = [build.faults() for each in others for build in builds(*each, CAPABILITIES, tmp_path)]
    assert list(itertools.chain(*found)) == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("side", [tiled_gemm.SMALL, tiled_gemm.LARGE])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_build_cleanly_and_mostly_multiply(name, side, tmp_path):
    for build in builds(
        tiled_gemm._gemm(side, *PRODUCTS[name]), (FLOAT32,) * 4, CAPABILITIES, tmp_path
    ):
        assert build.faults() == []
        loop = build.main_loop()
        assert loop["FFMA"] == 4 * side
        assert loop["FFMA"] / loop.total() >= 0.75
        loads = [opcode for opcode in loop if opcode.startswith(("LDG", "LDS", "LD."))]
        assert {opcode[:3] for opcode in loads} == {"LDG", "LDS"}
        assert all(".128" in opcode for opcode in loads)
        assert count_of(loop, "BAR") == 1


def tensor_loops(kernel, dtypes, precision, folder):
    """The main loop on each architecture. `dtypes` has an f for float32, and a p for packed."""
    dtypes = tuple(FLOAT32 if each == "f" else fragments.PACKED[precision] for each in dtypes)
    opcode = {"bfloat16": "16816.F32.BF16", "float16": "16816.F32", "tf32": "1688.F32.TF32"}
    for build in builds(kernel, dtypes, [(8, 0), (9, 0)], folder):
        assert build.faults() == []
        loop = build.main_loop("HMMA")
        assert loop[f"HMMA.{opcode[precision]}"] == count_of(loop, "HMMA")
        assert all(each.endswith(".128") for each in loop if each.startswith("LDGSTS"))
        assert count_of(loop, "BAR") == 1
        yield loop


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    ("precision", "name"),
    [("bfloat16", "convolution"), ("float16", "weight-gradient"), ("tf32", "matmul-True-False")],
)
def test_products_build_for_tensor_cores(precision, name, tmp_path):
    kernel = tensor_gemm(precision, tiled_gemm.LARGE, *PRODUCTS[name], resident=2)
    for loop in tensor_loops(kernel, "fppf", precision, tmp_path):
        assert (count_of(loop, "HMMA"), count_of(loop, "LDGSTS")) == (64, 8)
        assert loop.total() <= 4 * 64


@pytest.mark.exhaustive
def test_attention_builds_for_tensor_cores(tmp_path):
    """The kernel that needs the most registers."""
    kernel = tensor_attention._gradient("bfloat16", 128, FOR_KEYS)
    for loop in tensor_loops(kernel, "fppppfff", "bfloat16", tmp_path):
        assert (count_of(loop, "HMMA"), count_of(loop, "LDGSTS")) == (96, 8)


def test_the_inspection_sees_a_stack_and_f64(tmp_path):
    for build in builds(strided._mapping(formulas.sin, 1), (FLOAT32,) * 4, CAPABILITIES, tmp_path):
        assert {"has a stack", "has f64"} <= {fault for _, _, fault in build.faults()}
