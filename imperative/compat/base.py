"""What `paddle.base`, its files and `paddle.common_ops_import` offer to code that wraps an op."""

import functools
import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager as signature_safe_contextmanager
from types import SimpleNamespace
from typing import Any

import imperative
from imperative.compat.layer_helper import LayerHelper
from imperative.core import devices, dtypes
from imperative.core.flags import get_flags, set_flags
from imperative.core.modes import building, no_grad
from imperative.core.place import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    Place,
    is_compiled_with_cuda,
    place_of,
    resolve,
)
from imperative.core.tensor import Tensor
from imperative.core.tensor import Tensor as Variable  # `isinstance` holds for eager tensors too
from imperative.device import is_compiled_with_rocm, is_compiled_with_xpu
from imperative.device.cuda import device_count as get_cuda_device_count
from imperative.ir.program import Program
from imperative.ir.scope import Scope, global_scope, scope_guard
from imperative.ir.static_builder import (
    default_main_program,
    default_startup_program,
    in_dynamic_mode,
    in_static_mode,
    program_guard,
)
from imperative.nn.parameter import (
    ParamAttr,
    Parameter,
)
from imperative.ops.random import seed
from imperative.static.argument_checks import (
    check_dtype,
    check_type,
    check_variable_and_dtype,
    convert_dtype,
    convert_np_dtype_to_dtype_,
)
from imperative.static.executor import Executor

__all__ = [
    "CPUPlace",
    "CUDAPinnedPlace",
    "CUDAPlace",
    "EagerParamBase",
    "Executor",
    "LayerHelper",
    "ParamAttr",
    "Parameter",
    "Program",
    "Scope",
    "Tensor",
    "VarDesc",
    "Variable",
    "check_dtype",
    "check_type",
    "check_variable_and_dtype",
    "convert_dtype",
    "convert_np_dtype_to_dtype_",
    "core",
    "default_main_program",
    "default_startup_program",
    "dygraph_only",
    "get_cuda_device_count",
    "get_flags",
    "global_scope",
    "guard",
    "in_dygraph_mode",
    "in_dynamic_mode",
    "in_dynamic_or_pir_mode",
    "in_pir_mode",
    "is_compiled_with_cuda",
    "is_compiled_with_rocm",
    "is_compiled_with_xpu",
    "no_grad",
    "program_guard",
    "scope_guard",
    "seed",
    "set_flags",
    "signature_safe_contextmanager",
    "use_pir_api",
]

core = importlib.import_module("imperative.base.core")
in_dygraph_mode = in_dynamic_mode
EagerParamBase = Parameter
VarDesc = SimpleNamespace(
    VarType=SimpleNamespace(
        FP16=getattr(imperative, "float16", "float16"),  # scripts compare with these
        BF16=getattr(imperative, "bfloat16", "bfloat16"),
        FP32=dtypes.float32,
        FP64=dtypes.float64,
        **{dtype.name: dtype for dtype in dtypes.PUBLIC.values() if dtype.dtype.kind != "f"},
    )
)


def use_pir_api() -> bool:
    """True, as in Paddle 3. Code then calls `_C_ops` in a program too, and not `append_op`."""
    return True


in_dynamic_or_pir_mode = use_pir_api


def in_pir_mode() -> bool:
    return not in_dynamic_mode()


@signature_safe_contextmanager
def guard(place: Place | None = None) -> Iterator[None]:
    """`base.dygraph.guard`: run eagerly for a while."""
    with building(None), devices.on(resolve(place)):
        yield


def _current_expected_place() -> Place:
    return place_of(resolve(None))


def dygraph_only(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if in_static_mode():
            raise RuntimeError(f"{function.__name__} runs only eagerly; call disable_static()")
        return function(*args, **kwargs)

    return call
