"""Fluid's functions: arithmetic, layers that make their own parameters, losses and control flow.

Under `fluid.dygraph.guard` they run at once. Elsewhere they add ops to the default program and
return its variables, though one that makes no parameters also runs at once if it is given tensors
that already have values. They share these conventions:

- A result that would be a scalar today has shape `[1]`.
- `act` names an activation of this module, such as `"relu"` or `"softmax"`, which is applied to the
  result with its default settings.
- A function such as `fc` makes new parameters at each call. `param_attr` and `bias_attr` are their
  `ParamAttr`, and `bias_attr=False` leaves the bias out. In a program, parameters that are given
  the same name are shared.
- With `name="x"`, the parameters are called `x.w_0`, `x.b_0` and so on.
- `out` is an existing variable that also receives the result.
- `use_cudnn`, `force_cpu` and `device` are accepted and have no effect.
"""

# ruff: noqa: F403 - it takes each family's `__all__`

from imperative import _exports
from imperative.core.tensor import Tensor as Variable  # noqa: F401
from imperative.fluid import namespaces as _namespaces
from imperative.fluid.layers import utils as utils
from imperative.fluid.layers.bilinear import *
from imperative.fluid.layers.branching import *
from imperative.fluid.layers.cells import *
from imperative.fluid.layers.convolutions import *
from imperative.fluid.layers.decoding import *
from imperative.fluid.layers.distributions import *
from imperative.fluid.layers.elementwise import *
from imperative.fluid.layers.host import *
from imperative.fluid.layers.images import *
from imperative.fluid.layers.losses import *
from imperative.fluid.layers.metrics import *
from imperative.fluid.layers.parameters import *
from imperative.fluid.layers.previews import *
from imperative.fluid.layers.recurrent import *
from imperative.fluid.layers.reductions import *
from imperative.fluid.layers.resizing import *
from imperative.fluid.layers.schedules import *
from imperative.fluid.layers.schedules import _decay_step_counter as _decay_step_counter
from imperative.fluid.layers.sequences import *
from imperative.fluid.layers.shaping import *
from imperative.fluid.layers.trained_losses import *
from imperative.fluid.layers.variables import *

__all__ = _exports.names_in(__name__, but=["utils"])
__getattr__ = _namespaces.missing(__name__)

_PARTS = """control_flow detection io learning_rate_scheduler loss metric_op nn ops rnn sequence_lod
tensor"""
_namespaces.also_at(__name__, *(f"{__name__}.{part}" for part in _PARTS.split()))

# Where the pickles of earlier releases look for these.
_FORMERLY = {
    "elementwise": "argmax argmin argsort cos_sim cumsum l2_normalize matmul mean mul topk",
    "images": "image_resize image_resize_short resize_bilinear resize_nearest",
    "losses": "accuracy",
    "parameters": "conv2d conv2d_transpose",
}
for _file, _names in _FORMERLY.items():
    vars(globals()[_file]).update({name: globals()[name] for name in _names.split()})
