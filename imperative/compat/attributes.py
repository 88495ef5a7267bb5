"""Private attributes of layers and tensors, which subclasses read and scripts assign."""

# ruff: noqa: SLF001

import functools
import itertools
from collections import ChainMap
from collections.abc import Callable
from typing import Any

import imperative
from imperative import nn
from imperative.core.tensor import Tensor
from imperative.ir.program import Program
from imperative.ir.static_builder import default_main_program
from imperative.nn.parameter import ParamAttr
from imperative.ops.joining import concat

# Layers, and their settings that Paddle keeps under other names: `_axis` for our `axis`, and
# `ksize=kernel_size` where the two differ by more than the underscore.
_SETTINGS = {
    "AdaptiveAvgPool2D AdaptiveAvgPool3D": "_output_size _data_format",
    "AdaptiveMaxPool2D AdaptiveMaxPool3D": "_output_size _return_mask return_indices=return_mask",
    "AvgPool2D AvgPool3D": "ksize=kernel_size divisor=divisor_override",
    "MaxPool2D MaxPool3D MaxUnPool1D MaxUnPool2D MaxUnPool3D": "ksize=kernel_size",
    "BatchNorm": "_data_layout=_data_format",
    "Conv2D Conv3D": "_updated_padding=_padding",
    "Conv1DTranspose Conv2DTranspose Conv3DTranspose": "output_padding=_output_padding",
    "ChannelShuffle": "_groups _data_format",
    "CosineSimilarity": "_axis _eps",
    "Embedding": "padding_idx=_padding_idx",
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


def _attr_of(parameter: Any) -> ParamAttr | bool:
    """For the layer that is to replace its owner: how it is trained, or False if it is absent."""
    return parameter is not None and ParamAttr(
        learning_rate=parameter.optimize_attr["learning_rate"],
        regularizer=parameter.regularizer,
        trainable=parameter.trainable,
    )


def _prepare_qkv(layer: Any, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> Any:
    k, v = cache if isinstance(cache, layer.StaticCache) else layer.compute_kv(key, value)
    if isinstance(cache, layer.Cache):
        k, v = cache = layer.Cache(concat([cache.k, k], 2), concat([cache.v, v], 2))
    q = layer._heads(layer.q_proj(query)).transpose(1, 2)
    return q, k, v, *([] if cache is None else [cache])


# Layers, and their attributes that follow from what we keep.
_DERIVED: dict[str, dict[str, Callable[[Any], Any]]] = {
    "Layer": {
        "_helper": lambda x: imperative.base.LayerHelper(x.full_name(), name=x.full_name()),
    },
    "AdaptiveAvgPool2D AdaptiveAvgPool3D AdaptiveMaxPool2D BatchNorm1D BatchNorm2D Embedding GELU "
    "Hardswish LeakyReLU Pad2D PixelShuffle PReLU ReLU ReLU6 Sigmoid Softmax": {
        "_name": lambda _: None
    },
    "BatchNorm BatchNorm1D BatchNorm2D BatchNorm3D Conv1D Conv2D Conv3D Conv1DTranspose "
    "Conv2DTranspose Conv3DTranspose GroupNorm LayerNorm Linear SyncBatchNorm": {
        "_weight_attr": lambda x: _attr_of(x.weight),
        "_param_attr": lambda x: _attr_of(x.weight),
        "_bias_attr": lambda x: _attr_of(x.bias),
    },
    "Conv1D Conv2D Conv3D": {"output_padding": lambda _: 0},
    "Embedding": {
        "_embedding_dim": lambda x: x.weight.shape[1],
        "_num_embeddings": lambda x: x.weight.shape[0],
        "_size": lambda x: list(x.weight.shape),
        "_sparse": lambda x: getattr(x.weight, "_is_sparse", False),
        "_weight_attr": lambda x: _attr_of(x.weight),
    },
    "GRU": {"mode": lambda _: "GRU", "state_components": lambda _: 1},
    "LSTM": {"mode": lambda _: "LSTM", "state_components": lambda _: 2},
    "MultiHeadAttention": {
        "_prepare_qkv": lambda x: functools.partial(_prepare_qkv, x),
        "kdim": lambda x: x.k_proj.weight.shape[0],
        "vdim": lambda x: x.v_proj.weight.shape[0],
    },
    "PReLU": {"_num_parameters": lambda x: x._weight.shape[0]},
}


class _Derived:
    """Unlike a property, it gives way to whatever a subclass keeps under its name."""

    def __init__(self, name: str, compute: Callable[[Any], Any]) -> None:
        self._name, self._compute = name, compute

    def __get__(self, layer: Any, kind: type | None = None) -> Any:
        if layer is None:
            return self
        members = ChainMap(layer._parameters, layer._sub_layers, layer._buffers)
        return members[self._name] if self._name in members else self._compute(layer)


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
    for kinds, attributes in _DERIVED.items():
        for kind, (name, compute) in itertools.product(_layers(kinds), attributes.items()):
            setattr(kind, name, _Derived(name, compute))
    tensor: Any = Tensor
    tensor.block = property(_block)
    tensor.block.__set_name__(Tensor, "block")
    tensor._grad_ivar = lambda self: self.grad
    tensor._is_initialized = lambda _: True
    tensor._numel = lambda self: int(self.size)
    tensor._copy_to = lambda self, place, blocking=True: self.detach().to(place).clone()
    parameter: Any = nn.Parameter
    parameter.from_tensor = staticmethod(_parameter_from)
    parameter.is_distributed, parameter.do_model_average = False, True


def _block(tensor: Tensor) -> Program:
    """The default main program, for code that calls `initializer(weight, weight.block)`."""
    return default_main_program()


def _parameter_from(tensor: Tensor, trainable: bool = True, name: str | None = None) -> Tensor:
    """Make a parameter of `tensor`, as `Parameter(tensor, trainable)` does, and perhaps name it."""
    parameter = nn.Parameter(tensor, trainable)
    parameter.name = name or parameter.name
    return parameter
