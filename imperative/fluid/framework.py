"""Programs, places and versions."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core import devices, flags
from imperative.core.dtypes import DTypeLike
from imperative.core.flags import get_flags
from imperative.core.modes import modes
from imperative.core.place import CUDAPinnedPlace, Place, place_of
from imperative.core.tensor import Tensor as Variable
from imperative.fluid import core, programs  # noqa: F401
from imperative.fluid.core import is_compiled_with_cuda
from imperative.fluid.layers.variables import create_tensor
from imperative.fluid.mode import dygraph_only, in_dygraph_mode
from imperative.fluid.mode import dygraph_tracer as _dygraph_tracer  # noqa: F401
from imperative.fluid.namespaces import missing
from imperative.ir.program import Operation as Operator
from imperative.ir.program import Program
from imperative.ir.static_builder import (
    default_builder,
    default_main_program,
    default_startup_program,
    in_static_mode,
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
    "switch_main_program",
    "switch_startup_program",
]
__getattr__ = missing(__name__)

Block, ParamBase = Program, Parameter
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


def _switch_programs(main: Program, startup: Program) -> tuple[Program, Program]:
    for program in main, startup:
        if not isinstance(program, Program):
            raise TypeError(f"expected a Program, got {type(program).__name__}")
    previous = default_main_program(), default_startup_program()
    modes.programs = main, startup
    if in_static_mode():
        modes.builder = default_builder()
    return previous


def switch_main_program(program: Program) -> Program:
    """Make it this thread's default, and return the one before."""
    return _switch_programs(program, default_startup_program())[0]


def switch_startup_program(program: Program) -> Program:
    """As `switch_main_program`."""
    return _switch_programs(default_main_program(), program)[1]


def _current_expected_place() -> Place:
    return place_of(devices.current())


def grad_var_name(var_name: str) -> str:
    return f"{var_name}@GRAD"


def _varbase_creator(*, name: str | None = None, dtype: DTypeLike | None = None) -> Variable:
    """An empty tensor, for an op of `core.ops` to fill."""
    return create_tensor(dtype or "float32", name)


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or default_main_program()).var(name)


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Accepts any. `imperative run --check` tells whether a script's names are offered."""


def set_flags(flags_dict: Mapping[str, Any]) -> None:
    """`imperative.set_flags`, which here also takes those that only tuned Paddle's memory."""
    hints = tuple(f"FLAGS_{start}" for start in _HINTS)
    flags.set_flags({name: x for name, x in flags_dict.items() if not name.startswith(hints)})
