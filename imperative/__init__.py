"""Deep learning in Python, on Numba kernels, with Paddle's API: `import imperative as paddle`."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from math import inf, nan, pi
from typing import Any as _Any

from imperative import (
    _exports,
    _moved,  # noqa: F401
    amp,
    autograd,
    callbacks,
    dataset,
    device,
    distributed,
    framework,
    io,
    jit,
    kernels,
    linalg,
    methods,  # noqa: F401
    metric,
    nn,
    onnx,
    ops,
    optimizer,
    profiler,
    reader,
    regularizer,
    static,
    tensor,
    utils,
    vision,
)
from imperative._version import __version__
from imperative.autograd import grad
from imperative.core.dtypes import DType as dtype  # noqa: N813 - Paddle's name
from imperative.core.dtypes import bool_ as bool
from imperative.core.dtypes import (
    finfo,
    float32,
    float64,
    get_default_dtype,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from imperative.core.errors import not_offered as _not_offered
from imperative.core.flags import get_flags, set_flags
from imperative.core.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from imperative.core.place import CPUPlace, CUDAPlace, get_device, is_compiled_with_cuda, set_device
from imperative.core.tensor import Tensor
from imperative.distributed.data_parallel import DataParallel
from imperative.hapi.model import Model
from imperative.hapi.summary import summary
from imperative.ir.static_builder import disable_static, enable_static, in_dynamic_mode
from imperative.jit.fusion import fuse
from imperative.nn.parameter import ParamAttr, create_parameter
from imperative.ops.arithmetic import *
from imperative.ops.creation import *
from imperative.ops.dlpack import *
from imperative.ops.einsum import *
from imperative.ops.gathering import *
from imperative.ops.indexing import *
from imperative.ops.inplace import *
from imperative.ops.joining import *
from imperative.ops.linalg import *
from imperative.ops.logic import *
from imperative.ops.manipulation import *
from imperative.ops.manipulation import reorder as permute
from imperative.ops.ordering import *
from imperative.ops.random import *
from imperative.ops.rearranging import *
from imperative.ops.reduction import *
from imperative.ops.unary import *
from imperative.reader import batch
from imperative.serialization.checkpoints import load, save
from imperative.verify.check import check_trace
from imperative.verify.numeric import gradcheck
from imperative.verify.report import TraceMismatch

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "DataParallel",
    "Model",
    "ParamAttr",
    "Tensor",
    "TraceMismatch",
    "__version__",
    "amp",
    "autograd",
    "batch",
    "bool",
    "callbacks",
    "check_trace",
    "create_parameter",
    "dataset",
    "device",
    "disable_static",
    "distributed",
    "dtype",
    "enable_grad",
    "enable_static",
    "finfo",
    "float32",
    "float64",
    "framework",
    "fuse",
    "get_default_dtype",
    "get_device",
    "get_flags",
    "grad",
    "gradcheck",
    "iinfo",
    "in_dynamic_mode",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "io",
    "is_compiled_with_cuda",
    "is_grad_enabled",
    "jit",
    "kernels",
    "linalg",
    "load",
    "metric",
    "nan",
    "nn",
    "no_grad",
    "onnx",
    "optimizer",
    "permute",
    "pi",
    "profiler",
    "reader",
    "regularizer",
    "save",
    "set_default_dtype",
    "set_device",
    "set_flags",
    "set_grad_enabled",
    "static",
    "summary",
    "tensor",
    "uint8",
    "utils",
    "vision",
]
__all__ += ops.arithmetic.__all__
__all__ += ops.creation.__all__
__all__ += ops.dlpack.__all__
__all__ += ops.einsum.__all__
__all__ += ops.gathering.__all__
__all__ += ops.indexing.__all__
__all__ += ops.inplace.__all__
__all__ += ops.joining.__all__
__all__ += ops.linalg.__all__
__all__ += ops.logic.__all__
__all__ += ops.manipulation.__all__
__all__ += ops.ordering.__all__
__all__ += ops.random.__all__
__all__ += ops.rearranging.__all__
__all__ += ops.reduction.__all__
__all__ += ops.unary.__all__
_exports.gather(
    globals(),
    "imperative.ops",
    but=("batch_norm", "classification", "convolution", "group_norm", "pooling"),
)

# These are imported when they are first used.
_LAZY = "distribution", "fft", "fluid", "incubate", "inference", "signal", "version"


def __getattr__(name: str) -> _Any:
    if name in _LAZY and _find_spec(f"{__name__}.{name}"):
        return _import_module(f"{__name__}.{name}")
    return _not_offered(__name__)(name)
