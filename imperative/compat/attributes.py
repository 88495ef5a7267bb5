"""Private attributes of layers and tensors, which subclasses read and scripts assign."""

# ruff: noqa: SLF001

from typing import Any

from imperative import nn
from imperative.core.tensor import Tensor
from imperative.ir.static_builder import default_main_program
from imperative.nn.parameter import ParamAttr

# Layers, and their settings that Paddle keeps under other names: `_axis` for our `axis`, and
# `ksize=kernel_size` where the two differ by more than the underscore.
_SETTINGS = {
    "AdaptiveAvgPool2D AdaptiveAvgPool3D": "_output_size _data_format",
    "AdaptiveMaxPool2D AdaptiveMaxPool3D": "_output_size _return_mask",
    "AvgPool2D AvgPool3D": "ksize=kernel_size divisor=divisor_override",
    "MaxPool2D MaxPool3D MaxUnPool1D MaxUnPool2D MaxUnPool3D": "ksize=kernel_size",
    "BatchNorm": "_data_layout=_data_format",
    "Conv2D Conv3D": "_updated_padding=_padding",
    "Conv1DTranspose Conv2DTranspose Conv3DTranspose": "output_padding=_output_padding",
    "ChannelShuffle": "_groups _data_format",
    "CosineSimilarity": "_axis _eps",
    "CELU ELU": "_alpha",
    "GELU": "_approximate",
    "Hardshrink Softshrink": "_threshold",
    "Hardtanh": "_min _max",
    "LeakyReLU": "_negative_slope",
    "GLU LogSoftmax Softmax": "_axis",
    "LSTM LSTMCell": "proj_size=_proj_size",
    "Maxout": "_groups _axis",
    "NLLLoss": "_weight _ignore_index _reduction",
    "Pad1D Pad2D Pad3D": "_mode _value _data_format padding=pad",
    "PixelShuffle": "_upscale_factor _data_format",
    "PixelUnshuffle": "_downscale_factor _data_format",
    "RReLU": "_lower _upper",
    "SELU": "_scale _alpha",
    "Silu": "_inplace",
    "Softplus": "_beta _threshold",
    "ThresholdedReLU": "_threshold _value",
}
# Their subclasses pass `self._name` on to a function.
_NAMED = """AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool2D BatchNorm1D BatchNorm2D Embedding
GELU Hardswish LeakyReLU Pad2D PixelShuffle PReLU ReLU ReLU6 Sigmoid Softmax"""
# Code that replaces one of these passes its `_weight_attr` and `_bias_attr` to the new one.
_WEIGHTED = """BatchNorm BatchNorm1D BatchNorm2D BatchNorm3D Conv1D Conv2D Conv3D Conv2DTranspose
GroupNorm LayerNorm Linear SyncBatchNorm"""


class _AttrOf:
    """How a layer's parameter is trained, or False if the layer has none."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, layer: Any, kind: type | None = None) -> Any:
        if layer is None:
            return self
        return (x := getattr(layer, self._name)) is not None and ParamAttr(
            learning_rate=x.optimize_attr["learning_rate"],
            regularizer=x.regularizer,
            trainable=x.trainable,
        )


def _layers(names: str) -> list[Any]:
    return list(filter(None, map(vars(nn).get, names.split())))


def _name_settings() -> None:
    for kinds, settings in _SETTINGS.items():
        pairs = (setting.partition("=") for setting in settings.split())
        names = {theirs: ours or theirs[1:] for theirs, _, ours in pairs}
        for kind in _layers(kinds):
            kind._paddle_names = {**kind._paddle_names, **names}


def attach() -> None:
    _name_settings()
    for kind in _layers(_NAMED):
        kind._name = None
    for kind in _layers(_WEIGHTED):
        kind._weight_attr = kind._param_attr = _AttrOf("weight")
        kind._bias_attr = _AttrOf("bias")
    tensor: Any = Tensor
    # Initializers are given it, and ignore it: they build into the current program.
    tensor.block = property(lambda _: default_main_program())
    tensor.block.__set_name__(Tensor, "block")
    tensor._grad_ivar = lambda self: self.grad
    tensor._is_initialized = lambda _: True
    tensor._numel = lambda self: int(self.size)
    tensor._copy_to = lambda self, place, blocking=True: self.detach().to(place).clone()
    parameter: Any = nn.Parameter
    parameter.from_tensor = staticmethod(_parameter_from)
    parameter.is_distributed, parameter.do_model_average = False, True


def _parameter_from(tensor: Tensor, trainable: bool = True, name: str | None = None) -> Tensor:
    parameter = nn.Parameter(tensor, trainable)
    parameter.name = name or parameter.name
    return parameter
