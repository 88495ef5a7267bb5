"""Deep learning in Python, on Numba kernels, with Paddle's API: `import imperative as paddle`."""

from importlib import import_module as _import_module
from math import e, inf, nan, pi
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
    fft,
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
    signal,
    static,
    tensor,
    utils,
    vision,
)
from imperative._version import __version__
from imperative.amp import (
    autocast,
    get_autocast_cpu_dtype,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_enabled,
)
from imperative.autograd import grad, grad_graph
from imperative.core.dtypes import DType as dtype  # noqa: N813 - Paddle's name
from imperative.core.dtypes import (
    bfloat16,
    complex64,
    complex128,
    finfo,
    float16,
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
from imperative.core.dtypes import bool_ as bool
from imperative.core.errors import not_offered as _not_offered
from imperative.core.flags import get_flags, set_flags
from imperative.core.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from imperative.core.place import (
    CPUPlace,
    CUDAPinnedPlace,
    CUDAPlace,
    get_device,
    is_compiled_with_cuda,
    set_device,
)
from imperative.core.printing import set_printoptions
from imperative.core.size import Size
from imperative.core.tensor import Tensor
from imperative.device import (
    get_cudnn_version,
    is_compiled_with_cinn,
    is_compiled_with_custom_device,
    is_compiled_with_distribute,
    is_compiled_with_ipu,
    is_compiled_with_rocm,
    is_compiled_with_xpu,
)
from imperative.distributed.data_parallel import DataParallel
from imperative.hapi.flops import flops
from imperative.hapi.model import Model
from imperative.hapi.summary import summary
from imperative.ir.static_builder import disable_static, enable_static, in_dynamic_mode
from imperative.jit.fusion import fuse
from imperative.methods.functions import FunctionMethods as _FunctionMethods
from imperative.nn.parameter import LazyGuard, ParamAttr, create_parameter
from imperative.ops import lowering as _lowering  # noqa: F401 - it registers itself
from imperative.ops.arithmetic import *
from imperative.ops.complex import *
from imperative.ops.conversion import *
from imperative.ops.creation import *
from imperative.ops.decompositions import *
from imperative.ops.diagonals import *
from imperative.ops.dlpack import *
from imperative.ops.draws import *
from imperative.ops.einsum import *
from imperative.ops.floats import *
from imperative.ops.gathering import *
from imperative.ops.grids import *
from imperative.ops.histograms import *
from imperative.ops.indexing import *
from imperative.ops.inplace import *
from imperative.ops.integer_math import *
from imperative.ops.joining import *
from imperative.ops.linalg import *
from imperative.ops.logic import *
from imperative.ops.manipulation import *
from imperative.ops.manipulation import reorder as permute
from imperative.ops.ordering import *
from imperative.ops.products import *
from imperative.ops.random import *
from imperative.ops.rearranging import *
from imperative.ops.reduction import *
from imperative.ops.scans import *
from imperative.ops.scattering import *
from imperative.ops.searching import *
from imperative.ops.shapes import *
from imperative.ops.slicing import *
from imperative.ops.solving import *
from imperative.ops.special import *
from imperative.ops.statistics import *
from imperative.ops.trigonometry import *
from imperative.ops.unary import *
from imperative.reader import batch
from imperative.serialization.checkpoints import save
from imperative.serialization.loading import load
from imperative.verify.check import check_trace
from imperative.verify.numeric import gradcheck
from imperative.verify.report import TraceMismatch

newaxis = None

__all__ = [
    "CPUPlace", "CUDAPinnedPlace", "CUDAPlace", "DataParallel", "LazyGuard", "Model", "ParamAttr",
    "Size", "Tensor", "TraceMismatch", "__version__", "amp", "autocast", "autograd", "batch",
    "bfloat16", "bool", "callbacks", "check_trace", "complex64", "complex128", "create_parameter",
    "dataset", "device", "disable_static", "distributed", "dtype", "e", "enable_grad",
    "enable_static", "fft", "finfo", "float16", "float32", "float64", "flops", "framework", "fuse",
    "get_autocast_cpu_dtype", "get_autocast_dtype", "get_autocast_gpu_dtype", "get_cudnn_version",
    "get_default_dtype", "get_device", "get_flags", "grad", "grad_graph", "gradcheck", "iinfo",
    "in_dynamic_mode", "inf", "int8", "int16", "int32", "int64", "io", "is_autocast_enabled",
    "is_compiled_with_cinn",
    "is_compiled_with_cuda", "is_compiled_with_custom_device", "is_compiled_with_distribute",
    "is_compiled_with_ipu", "is_compiled_with_rocm", "is_compiled_with_xpu", "is_grad_enabled",
    "jit", "kernels", "linalg", "load", "metric", "nan", "newaxis", "nn", "no_grad", "onnx",
    "optimizer", "permute", "pi", "profiler", "reader", "regularizer", "save", "set_default_dtype",
    "set_device", "set_flags", "set_grad_enabled", "set_printoptions", "static", "summary",
    "tensor", "uint8", "utils", "vision",
]  # fmt: skip
_FOR_LAYERS = "batch_norm", "classification", "convolution", "group_norm", "pooling"
__all__ += _exports.names_in(ops.__name__, but=_FOR_LAYERS)

_SECOND_NAMES = {
    "bitwise_invert": "bitwise_not", "cdouble": "complex128", "cfloat": "complex64",
    "concatenate": "concat", "double": "float64", "eq": "equal", "float": "float32",
    "floor_mod": "remainder", "ge": "greater_equal", "ger": "outer", "greater": "greater_than",
    "gt": "greater_than", "half": "float16", "int": "int32", "le": "less_equal",
    "less": "less_than", "long": "int64", "lt": "less_than", "mul": "multiply", "ne": "not_equal",
    "negative": "neg", "row_stack": "vstack", "short": "int16", "sub": "subtract",
    "swapdims": "swapaxes", "take_along_dim": "take_along_axis", "true_divide": "divide",
}  # fmt: skip
_FUNCTIONAL = "adaptive_avg_pool1d conv1d conv2d conv3d group_norm layer_norm softmax"
_IN_PLACE = [name for name in vars(_FunctionMethods) if name[-1] == "_" != name[0]]
_exports.add_second_names(__name__, _SECOND_NAMES)
_exports.add(__name__, {name: getattr(nn.functional, name) for name in _FUNCTIONAL.split()})
_exports.add(__name__, {name: getattr(Tensor, name) for name in _IN_PLACE})
for _module in "", ".fft", ".framework", ".linalg", ".signal", ".static", ".utils.dlpack":
    _exports.publish(__name__ + _module)
for _name in signal.__all__:
    setattr(Tensor, _name, getattr(signal, _name))

# `from imperative import *` must not hide Python's own.
__all__[:] = [name for name in __all__ if name not in ("complex", "float", "int", "range")]

# These are imported when they are first used.
_LAZY = "distribution", "fluid", "incubate", "inference", "version"


def __getattr__(name: str) -> _Any:
    if name in _LAZY:
        return _import_module(f"{__name__}.{name}")
    return _not_offered(__name__)(name)


_import_module(f"{__name__}.compat")  # last, since it builds on all of the above
