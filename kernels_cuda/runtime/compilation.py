"""From a kernel's Python to the binary that a card loads. None of it needs a driver.

So the binaries that the tests inspect are the ones that a card would run. This uses private names
of numba-cuda, whose version is pinned.
"""

import functools
import pickle
import sys
import types
from collections.abc import Callable
from importlib import metadata
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from numba.cuda import compiler, cudadecl, cudaimpl, datamodel, dispatcher, models
from numba.cuda.core import imputils, targetconfig
from numba.cuda.core.compiler_lock import global_compiler_lock
from numba.cuda.typing import templates

from kernels_cpu.runtime import cache, extensions
from kernels_cpu.runtime.compilation import announce, without_collections
from kernels_cpu.runtime.fingerprint import Fingerprint
from kernels_cpu.runtime.interrupts import holding_ctrl_c
from kernels_cuda.runtime import toolkit
from kernels_cuda.runtime.toolkit import Capability

# This module decides how a kernel is compiled and stored, so all its code is in every key.
_COMPILER = sys._getframe().f_code, metadata.version("numba-cuda")
_EXTENSIONS = extensions.Extensions(
    [templates.builtin_registry, cudadecl.registry],
    [imputils.builtin_registry, cudaimpl.registry],
    [datamodel.default_manager, models.cuda_data_manager],
)

Built = TypeVar("Built")

OLDEST: Capability = (7, 5)


def fingerprint_of(kernel: Any, signature: tuple[Any, ...]) -> Fingerprint:
    with global_compiler_lock:  # numba-cuda also uses what is registered for the CPU
        settings = signature, _COMPILER, *toolkit.versions()
        return Fingerprint(kernel, settings, [*_EXTENSIONS, *extensions.ON_CPU])


@functools.cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {name: option.default for name, option in kind.options.items()}


def _flag_values(flags: Any) -> dict[str, Any]:
    """numba-cuda's own takes a sixth of its time, since each lookup of an overload calls it."""
    return _defaults(flags.__class__) | flags._values


class Variant(NamedTuple):
    """A `cuda.jit` kernel for one signature. Only those with a fingerprint are kept on disk."""

    kernel: Any
    signature: tuple[Any, ...]
    label: str
    fingerprint: Fingerprint | None

    def lower(self, lineinfo: bool = False) -> Any:
        """numba-cuda's code library, whose LLVM IR serves every card and the emulator."""
        # A call to a device function would ask the driver for the card's capability.
        card = types.SimpleNamespace(compute_capability=OLDEST)
        options = self.kernel.targetoptions
        with (
            global_compiler_lock,
            mock.patch.object(dispatcher, "get_current_device", return_value=card),
            mock.patch.object(targetconfig.TargetConfig, "values", _flag_values),
        ):
            return compiler._compile_pyfunc_with_fixup(
                self.kernel.py_func,
                self.signature,
                debug=False,
                opt=True,
                lineinfo=lineinfo,
                device=False,
                abi="numba",
                cc=OLDEST,
                fastmath=options["fastmath"],
                launch_bounds=options["launch_bounds"],
            )[0]

    @holding_ctrl_c
    def cached(self, target: str, build: Callable[..., Built], *settings: Any) -> Built:
        """`build(self, *settings)`. The code of `build` is part of the key."""
        if self.fingerprint is None:
            return build(self, *settings)
        builder = Fingerprint(build, settings)
        name, key = f"kernels_cuda.{self.kernel.__name__}", f"{self.fingerprint.key}{builder.key}"
        problem = self.fingerprint.problem or builder.problem
        if not problem and (payload := cache.load(name, key)) is not None:
            return pickle.loads(payload)
        self.fingerprint.recheck()
        problem = problem or self.fingerprint.problem
        announce(f"{self.label} ({target})", problem)
        with without_collections():
            built = build(self, *settings)
        if not problem:
            cache.save(name, key, pickle.dumps(built))
        return built


class Binary(NamedTuple):
    entry: str
    image: bytes  # a cubin, or PTX


def assemble(library: Any, capability: Capability) -> Binary:
    """A card that the toolkit does not know gets PTX, which its driver compiles."""
    if (target := toolkit.target_for(capability)) != capability:
        return Binary(library._entry_name, library.get_asm_str(target).encode() + b"\0")
    return Binary(library._entry_name, bytes(library.get_cubin(capability).code))


def _build(variant: Variant, capability: Capability) -> Binary:
    return assemble(variant.lower(), capability)


def binary_of(variant: Variant, capability: Capability) -> Binary:
    return variant.cached("sm_{}{}".format(*capability), _build, capability)
