"""The parts of NVIDIA's toolkit that build kernels, from the extra `cuda` or `cuda12`."""

import functools
import re
from typing import NamedTuple

from cuda.bindings import nvjitlink
from numba.cuda.cudadrv import nvrtc, nvvm

Capability = tuple[int, int]


class Versions(NamedTuple):
    compiler: str  # NVVM, which makes PTX
    assembler: str  # nvJitLink, which makes machine code of that

    @property
    def major(self) -> int:
        """A driver loads the machine code of any toolkit up to its own major version."""
        return int(self.assembler.partition(".")[0])


@functools.cache
def versions() -> Versions:
    """Of the libraries in use, wherever they came from. NVVM tells its own only in its output."""
    layout = nvvm.NVVM().data_layout
    nothing = f'target triple = "nvptx64-nvidia-cuda" target datalayout = "{layout}"'
    metadata = "!nvvmir.version = !{{!0}} !0 = !{{i32 {}, i32 {}}}".format(
        *nvvm.NVVM().get_ir_version()
    )
    banner = nvvm.compile_ir(f"{nothing} {metadata}").decode()
    return Versions(re.findall(r", V([\d.]+)", banner)[0], "{}.{}".format(*nvjitlink.version()))


def target_for(capability: Capability) -> Capability:
    """The card's own, or for a card that is newer than the toolkit, the closest before it."""
    return max(known for known in nvrtc.get_supported_ccs() if known <= capability)


def description(capability: Capability) -> str:
    """What a card is given, and by which compiler."""
    target = target_for(capability)
    code = "sm_{}{}" if target == capability else "PTX for compute_{}{}, which the driver compiles"
    return "{}, from NVVM {} and nvJitLink {}".format(code.format(*target), *versions())
