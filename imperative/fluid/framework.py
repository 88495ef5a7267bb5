"""Programs, places and versions."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core import devices, flags
from imperative.core.flags import get_flags
from imperative.core.place import CUDAPinnedPlace, Place, place_of
from imperative.core.tensor import Tensor as Variable
from imperative.fluid import core, programs  # noqa: F401
from imperative.fluid.core import is_compiled_with_cuda
from imperative.fluid.mode import dygraph_only, in_dygraph_mode
from imperative.fluid.mode import dygraph_tracer as _dygraph_tracer  # noqa: F401
from imperative.fluid.namespaces import OutOfScope, missing
from imperative.ir.program import Operation as Operator
from imperative.ir.program import Program
from imperative.ir.static_builder import (
    default_main_program,
    default_startup_program,
    program_guard,
)
from imperative.nn import Parameter
from imperative.static.argument_checks import convert_np_dtype_to_dtype_
from imperative.static.places import cpu_places, cuda_places

__all__ = [
    "Block",
    "Operator",
    "Parameter",
    "Program",
    "Variable",
    "convert_np_dtype_to_dtype_",
    "cpu_places",
    "cuda_pinned_places",
    "cuda_places",
    "default_main_program",
    "default_startup_program",
    "device_guard",
    "dygraph_only",
    "get_flags",
    "grad_var_name",
    "in_dygraph_mode",
    "is_compiled_with_cuda",
    "name_scope",
    "program_guard",
    "require_version",
    "set_flags",
]
__getattr__ = missing(__name__)

Block = Program
OpProtoHolder = OutOfScope("OpProtoHolder", (), {"reason": "Paddle's op registry is out of scope"})
programs.attach()

# Flags that tune Paddle's memory and cuDNN.
_HINTS = (
    "eager_delete",
    "fraction_of",
    "allocator",
    "conv_workspace",
    "cudnn_exhaustive",
    "memory_fraction",
    "fast_eager",
    "cudnn_batchnorm",
    "sync_nccl",
)


@contextlib.contextmanager
def name_scope(prefix: str | None = None) -> Iterator[None]:
    """Changes nothing. It grouped ops in Paddle's drawings."""
    yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """Only a hint: a program runs on its executor's device."""
    yield


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    return [CUDAPinnedPlace() for _ in cpu_places(device_count)]


def _current_expected_place() -> Place:
    return place_of(devices.current())


def grad_var_name(var_name: str) -> str:
    return f"{var_name}@GRAD"


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or default_main_program()).var(name)


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Accepts any. `imperative run --check` tells whether a script's names are offered."""


def set_flags(flags_dict: Mapping[str, Any]) -> None:
    """`imperative.set_flags`, which here also takes those that only tuned Paddle's memory."""
    hints = tuple(f"FLAGS_{start}" for start in _HINTS)
    flags.set_flags({name: x for name, x in flags_dict.items() if not name.startswith(hints)})
