"""Other spellings of some top-level names."""

from types import SimpleNamespace as _Namespace

from imperative.core.dtypes import get_default_dtype, set_default_dtype
from imperative.core.errors import not_offered as _not_offered
from imperative.core.modes import no_grad
from imperative.core.place import CPUPlace, CUDAPlace
from imperative.ir.static_builder import in_dynamic_mode
from imperative.nn.parameter import ParamAttr
from imperative.ops.random import seed as manual_seed
from imperative.serialization.checkpoints import save
from imperative.serialization.loading import load

__all__ = [
    "CPUPlace",
    "CUDAPlace",
    "ParamAttr",
    "get_default_dtype",
    "in_dynamic_mode",
    "load",
    "manual_seed",
    "no_grad",
    "save",
    "set_default_dtype",
]
__getattr__ = _not_offered(__name__)

random = _Namespace(_manual_program_seed=manual_seed)  # programs draw from the one generator
