"""Fluid's ops. Each also takes a `name`."""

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
    "losses": "accuracy",
    "parameters": "conv2d conv2d_transpose",
}
for _file, _names in _FORMERLY.items():
    vars(globals()[_file]).update({name: globals()[name] for name in _names.split()})
