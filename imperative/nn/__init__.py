"""Layers: the building blocks of a model.

A model is a subclass of `Layer` that makes its sublayers in `__init__` and calls them in `forward`.
In shapes, `N` is the batch size, `C` the number of channels, and `L`, `H`, `W` and `D` are length,
height, width and depth.

Arguments such as `weight_attr` and `bias_attr` say how a parameter is made. Each takes a
`ParamAttr`, an initializer or a name, and `bias_attr=False` leaves the bias out.
"""

import re as _re

from imperative import _exports
from imperative.core.errors import not_offered as _not_offered
from imperative.nn import functional, init, initializer, layer, utils
from imperative.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from imperative.nn.layer import loss
from imperative.nn.layer.activation import *
from imperative.nn.layer.cells import *
from imperative.nn.layer.class_tree import *
from imperative.nn.layer.common import *
from imperative.nn.layer.container import *
from imperative.nn.layer.conv import *
from imperative.nn.layer.decoding import *
from imperative.nn.layer.layers import *
from imperative.nn.layer.loss import *
from imperative.nn.layer.norm import *
from imperative.nn.layer.padding import *
from imperative.nn.layer.pooling import *
from imperative.nn.layer.recurrent import *
from imperative.nn.layer.sample_norm import *
from imperative.nn.layer.shuffling import *
from imperative.nn.layer.spectral_norm import *
from imperative.nn.layer.transformer import *
from imperative.nn.layer.vision import *
from imperative.nn.parameter import Parameter

__all__ = [
    "ClipGradByGlobalNorm", "ClipGradByNorm", "ClipGradByValue", "Parameter", "functional", "init",
    "initializer", "loss", "utils",
]  # fmt: skip
__all__ += _exports.names_in(layer.__name__)

# Paddle has these under PyTorch's names too, such as `Conv2d`.
_LIKE_TORCH = "(Adaptive.*|Conv|LPPool|Upsampling.*|.+Pad)[123]D"
_exports.add_second_names(
    __name__,
    {f"{name[:-1]}d": name for name in __all__ if _re.fullmatch(_LIKE_TORCH, name)}
    | {"Module": "Layer", "ModuleDict": "LayerDict", "ModuleList": "LayerList", "SiLU": "Silu"},
)
_exports.publish(__name__)
_exports.publish_methods(layer.layers.Layer, "buffers", "named_buffers", "register_buffer")
_exports.publish_methods(layer.layers.Layer, "parameters", "named_parameters")
_exports.publish_methods(layer.container.LayerList, "append", "extend", "insert")
__getattr__ = _not_offered(__name__)
