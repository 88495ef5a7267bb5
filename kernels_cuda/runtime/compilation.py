"""From a kernel's Python to the binary that a card loads. None of it needs a driver.

So the binaries that the tests inspect are the ones that a card would run. This uses private names
of numba-cuda, whose version is pinned.
"""

import inspect
import pickle
import types
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest import mock

from numba.cuda import compiler, dispatcher
from numba.cuda.core.compiler_lock import global_compiler_lock

from kernels_cpu.runtime import cache
from kernels_cpu.runtime.compilation import announce, holding_ctrl_c

VERSION = cache.fingerprint(Path(__file__).parents[1]).hex() + metadata.version("numba-cuda")

Capability = tuple[int, int]
Built = TypeVar("Built")

OLDEST: Capability = (7, 5)


class Variant(NamedTuple):
    """A `cuda.jit` kernel for one signature. Only those with a `key` are kept on disk."""

    kernel: Any
    signature: tuple[Any, ...]
    label: str
    key: str | None

    def lower(self, lineinfo: bool = False) -> Any:
        """numba-cuda's code library, whose LLVM IR serves every card and the emulator."""
        # A call to a device function would ask the driver for the card's capability.
        card = types.SimpleNamespace(compute_capability=OLDEST)
        options = self.kernel.targetoptions
        with (
            global_compiler_lock,
            mock.patch.object(dispatcher, "get_current_device", return_value=card),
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

    @holding_ctrl_c()
    def cached(self, target: str, build: Callable[[], Built]) -> Built:
        name, key = f"kernels_cuda.{self.kernel.__name__}", f"{VERSION}{self.key}{target}"
        if self.key is not None and (payload := cache.load(name, key)) is not None:
            return pickle.loads(payload)
        if self.key is None:
            return build()
        announce(f"{self.label} ({target})")
        built = build()
        cache.save(name, key, pickle.dumps(built))
        return built


class Binary(NamedTuple):
    entry: str
    cubin: bytes


def assemble(library: Any, capability: Capability) -> Binary:
    return Binary(library._entry_name, bytes(library.get_cubin(capability).code))


def binary_of(variant: Variant, capability: Capability) -> Binary:
    target = "sm_{}{}".format(*capability)
    return variant.cached(target, lambda: assemble(variant.lower(), capability))


def describe(value: Any) -> str:
    """What tells apart the kernels that one function makes: the values that each closes over."""
    function = getattr(value, "original", value)
    if not isinstance(function, types.FunctionType):
        return repr(value)
    held = ", ".join(map(describe, inspect.getclosurevars(function).nonlocals.values()))
    return f"{function.__module__}.{function.__name__}:{function.__code__.co_firstlineno}({held})"
