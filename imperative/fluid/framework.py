"""Programs and their variables, the default programs, lists of places, and flags."""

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
    """A context manager that has no effect, even on names. In Paddle it grouped ops in drawings."""
    yield


@contextlib.contextmanager
def device_guard(device: str | None = None) -> Iterator[None]:
    """A context manager that has no effect: a whole program runs on its executor's device."""
    yield


def cuda_pinned_places(device_count: int | None = None) -> list[CUDAPinnedPlace]:
    """A list with a `CUDAPinnedPlace` for each entry of `cpu_places(device_count)`."""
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
    """Make `program` this thread's default main program, and return the previous one."""
    return _switch_programs(program, default_startup_program())[0]


def switch_startup_program(program: Program) -> Program:
    """Make `program` this thread's default startup program, and return the previous one."""
    return _switch_programs(default_main_program(), program)[1]


def _current_expected_place() -> Place:
    return place_of(devices.current())


def grad_var_name(var_name: str) -> str:
    """The name by which a variable's gradient is fetched: `"x@GRAD"` for `"x"`."""
    return f"{var_name}@GRAD"


def _varbase_creator(*, name: str | None = None, dtype: DTypeLike | None = None) -> Variable:
    """An empty tensor, for an op of `core.ops` to fill."""
    return create_tensor(dtype or "float32", name)


def _get_var(name: str, program: Program | None = None) -> Variable:
    return (program or default_main_program()).var(name)


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Accept any range of Paddle's versions.

    To learn whether the names that a script uses are offered, run `imperative run --check` on it.
    """


def set_flags(flags_dict: Mapping[str, Any]) -> None:
    """Set flags from a dict, as `imperative.set_flags` does.

    It also accepts and ignores those that only tuned Paddle's memory, cuDNN and NCCL, such as
    `FLAGS_eager_delete_tensor_gb`.
    """
    hints = tuple(f"FLAGS_{start}" for start in _HINTS)
    flags.set_flags({name: x for name, x in flags_dict.items() if not name.startswith(hints)})
