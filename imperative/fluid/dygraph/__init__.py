"""Fluid's eager mode: layers as classes, learning rate schedules, checkpoints and tracing.

Use them under `guard`. A layer's `act`, `param_attr` and `bias_attr` are as in `fluid.layers`. Most
layers also take a name as an extra first argument, as they did up to Paddle 1.6. Today's layers are
in `nn`, and need no guard.
"""

from imperative.fluid import core, framework
from imperative.fluid import layers as _layers
from imperative.fluid.dygraph import layer_object_helper, ops
from imperative.fluid.dygraph.base import (
    BackwardStrategy,
    grad,
    guard,
    load_dygraph,
    load_persistables,
    no_grad,
    save_dygraph,
    save_persistables,
    to_variable,
)
from imperative.fluid.dygraph.classes import (
    BCELoss,
    GRUUnit,
    L1Loss,
    LayerList,
    MSELoss,
    NLLLoss,
    ParameterList,
    Sequential,
)
from imperative.fluid.dygraph.decays import (
    LambdaDecay,
    MultiStepDecay,
    ReduceLROnPlateau,
    StepDecay,
)
from imperative.fluid.dygraph.jit import (
    ProgramTranslator,
    TracedLayer,
    declarative,
    dygraph_to_static_func,
)
from imperative.fluid.dygraph.parallel import DataParallel, ParallelEnv, prepare_context
from imperative.fluid.layers.base import Layer
from imperative.fluid.layers.bilinear import BilinearTensorProduct
from imperative.fluid.layers.classes import (
    FC,
    BatchNorm,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
    Dropout,
    Embedding,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
    Linear,
    Pool2D,
    PRelu,
)
from imperative.fluid.layers.norms import SpectralNorm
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
from imperative.fluid.layers.trained_losses import NCE
from imperative.fluid.mode import disable_dygraph, enable_dygraph
from imperative.fluid.mode import disable_dygraph as disable_imperative
from imperative.fluid.mode import enable_dygraph as enable_imperative
from imperative.fluid.mode import in_dygraph_mode as enabled
from imperative.fluid.namespaces import also_at as _also_at
from imperative.fluid.namespaces import missing as _missing

__all__ = [
    "FC",
    "NCE",
    "BCELoss",
    "BackwardStrategy",
    "BatchNorm",
    "BilinearTensorProduct",
    "Conv2D",
    "Conv2DTranspose",
    "Conv3D",
    "Conv3DTranspose",
    "CosineDecay",
    "DataParallel",
    "Dropout",
    "Embedding",
    "ExponentialDecay",
    "GRUUnit",
    "GroupNorm",
    "InstanceNorm",
    "InverseTimeDecay",
    "L1Loss",
    "LambdaDecay",
    "Layer",
    "LayerList",
    "LayerNorm",
    "LearningRateDecay",
    "Linear",
    "LinearLrWarmup",
    "MSELoss",
    "MultiStepDecay",
    "NLLLoss",
    "NaturalExpDecay",
    "NoamDecay",
    "PRelu",
    "ParallelEnv",
    "ParameterList",
    "PiecewiseDecay",
    "PolynomialDecay",
    "Pool2D",
    "ProgramTranslator",
    "ReduceLROnPlateau",
    "Sequential",
    "SpectralNorm",
    "StepDecay",
    "TracedLayer",
    "declarative",
    "disable_dygraph",
    "disable_imperative",
    "dygraph_to_static_func",
    "enable_dygraph",
    "enable_imperative",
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

_PARTS = """backward_strategy checkpoint container dygraph_to_static
dygraph_to_static.program_translator layers learning_rate_scheduler nn"""
_also_at(__name__, *(f"{__name__}.{part}" for part in _PARTS.split()))
_also_at(ops.__name__, f"{__name__}.dygraph_utils", "imperative.fluid.dygraph_utils")
_also_at(framework.__name__, f"{__name__}.framework")
_also_at(ops.__name__, f"{core.__name__}.ops")
layer_object_helper.attach()

# Scripts that copy a layer's source import what Paddle's file had imported.
for _source, _names in {
    framework: "Parameter Variable _dygraph_tracer _varbase_creator in_dygraph_mode",
    _layers: "utils",
}.items():
    globals().update({name: getattr(_source, name) for name in _names.split()})
