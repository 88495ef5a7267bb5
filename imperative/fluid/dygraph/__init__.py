"""Fluid's eager mode."""

from imperative.autograd import grad
from imperative.fluid.dygraph.base import (
    BackwardStrategy,
    guard,
    load_dygraph,
    load_persistables,
    no_grad,
    save_dygraph,
    save_persistables,
    to_variable,
)
from imperative.fluid.dygraph.jit import TracedLayer, declarative
from imperative.fluid.dygraph.parallel import DataParallel, ParallelEnv, prepare_context
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.classes import (
    FC,
    BatchNorm,
    Conv2D,
    Conv2DTranspose,
    Dropout,
    Embedding,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Linear,
    Pool2D,
    PRelu,
)
from imperative.fluid.layers.schedules import (
    CosineDecay,
    ExponentialDecay,
    InverseTimeDecay,
    LearningRateDecay,
    LinearLrWarmup,
    NaturalExpDecay,
    NoamDecay,
    PiecewiseDecay,
    PolynomialDecay,
)
from imperative.fluid.mode import disable_dygraph, enable_dygraph
from imperative.fluid.mode import in_dygraph_mode as enabled
from imperative.fluid.namespaces import also_at as _also_at
from imperative.fluid.namespaces import missing as _missing
from imperative.nn import LayerList, ParameterList, Sequential

__all__ = [
    "FC",
    "BackwardStrategy",
    "BatchNorm",
    "Conv2D",
    "Conv2DTranspose",
    "CosineDecay",
    "DataParallel",
    "Dropout",
    "Embedding",
    "ExponentialDecay",
    "GroupNorm",
    "InstanceNorm",
    "InverseTimeDecay",
    "Layer",
    "LayerList",
    "LayerNorm",
    "LearningRateDecay",
    "Linear",
    "LinearLrWarmup",
    "NaturalExpDecay",
    "NoamDecay",
    "PRelu",
    "ParallelEnv",
    "ParameterList",
    "PiecewiseDecay",
    "PolynomialDecay",
    "Pool2D",
    "Sequential",
    "TracedLayer",
    "declarative",
    "disable_dygraph",
    "enable_dygraph",
    "enabled",
    "grad",
    "guard",
    "load_dygraph",
    "load_persistables",
    "no_grad",
    "prepare_context",
    "save_dygraph",
    "save_persistables",
    "to_variable",
]
__getattr__ = _missing(__name__)

_PARTS = "checkpoint", "container", "layers", "nn", "learning_rate_scheduler"
_also_at(__name__, *(f"{__name__}.{part}" for part in _PARTS))
