"""Layers."""

import sys as _sys

from imperative import _exports
from imperative.core.errors import not_offered as _not_offered
from imperative.nn import functional, init, initializer, utils
from imperative.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from imperative.nn.layer import loss
from imperative.nn.layer.activation import (
    ELU,
    GELU,
    SELU,
    Hardsigmoid,
    Hardswish,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    Mish,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    Silu,
    Softmax,
    Softplus,
    Swish,
    Tanh,
)
from imperative.nn.layer.cells import GRUCell, LSTMCell, RNNCellBase, SimpleRNNCell
from imperative.nn.layer.common import (
    FC,
    CosineSimilarity,
    Dropout,
    Dropout2D,
    Embedding,
    Flatten,
    Identity,
    Linear,
)
from imperative.nn.layer.container import LayerDict, LayerList, ParameterList, Sequential
from imperative.nn.layer.conv import Conv1D, Conv1DTranspose, Conv2D, Conv2DTranspose
from imperative.nn.layer.layers import Layer
from imperative.nn.layer.loss import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    KLDivLoss,
    L1Loss,
    MarginRankingLoss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from imperative.nn.layer.norm import BatchNorm, BatchNorm1D, BatchNorm2D, BatchNorm3D, SyncBatchNorm
from imperative.nn.layer.pooling import (
    AdaptiveAvgPool1D,
    AdaptiveAvgPool2D,
    AdaptiveMaxPool1D,
    AdaptiveMaxPool2D,
    AvgPool1D,
    AvgPool2D,
    MaxPool1D,
    MaxPool2D,
    MaxUnPool2D,
)
from imperative.nn.layer.recurrent import GRU, LSTM, RNN, BiRNN, SimpleRNN
from imperative.nn.layer.sample_norm import (
    GroupNorm,
    InstanceNorm1D,
    InstanceNorm2D,
    InstanceNorm3D,
    LayerNorm,
)
from imperative.nn.layer.transformer import (
    MultiHeadAttention,
    Transformer,
    TransformerDecoder,
    TransformerDecoderLayer,
    TransformerEncoder,
    TransformerEncoderLayer,
)
from imperative.nn.layer.vision import (
    Fold,
    PixelShuffle,
    Unfold,
    Upsample,
    UpsamplingBilinear2D,
    UpsamplingNearest2D,
)
from imperative.nn.parameter import Parameter

__all__ = [
    "ELU",
    "FC",
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AdaptiveMaxPool1D",
    "AdaptiveMaxPool2D",
    "AvgPool1D",
    "AvgPool2D",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "BatchNorm3D",
    "BiRNN",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv1D",
    "Conv1DTranspose",
    "Conv2D",
    "Conv2DTranspose",
    "CosineSimilarity",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2D",
    "Embedding",
    "Flatten",
    "Fold",
    "GRUCell",
    "GroupNorm",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "Identity",
    "InstanceNorm1D",
    "InstanceNorm2D",
    "InstanceNorm3D",
    "KLDivLoss",
    "L1Loss",
    "LSTMCell",
    "Layer",
    "LayerDict",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "MarginRankingLoss",
    "MaxPool1D",
    "MaxPool2D",
    "MaxUnPool2D",
    "Mish",
    "MultiHeadAttention",
    "NLLLoss",
    "PReLU",
    "Parameter",
    "ParameterList",
    "PixelShuffle",
    "RNNCellBase",
    "ReLU",
    "ReLU6",
    "Sequential",
    "Sigmoid",
    "Silu",
    "SimpleRNN",
    "SimpleRNNCell",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Swish",
    "SyncBatchNorm",
    "Tanh",
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
    "Unfold",
    "Upsample",
    "UpsamplingBilinear2D",
    "UpsamplingNearest2D",
    "functional",
    "init",
    "initializer",
    "loss",
    "utils",
]
_exports.gather(globals(), "imperative.nn.layer")
_exports.add(
    __name__, {"Module": Layer, "ModuleDict": LayerDict, "ModuleList": LayerList, "SiLU": Silu}
)
# As in Paddle, these also have PyTorch's spelling, such as `Conv2d`.
_LIKE_TORCH = (
    "Adaptive",
    "Conv1D",
    "Conv2D",
    "Conv3D",
    "LPPool",
    "Upsampling",
    "Circular",
    "Constant",
    "Re",
    "ZeroPad",
)
_exports.add(
    __name__,
    {f"{x[:-1]}d": globals()[x] for x in __all__ if x.startswith(_LIKE_TORCH) and x[-1] == "D"},
)
_exports.publish(_sys.modules[__name__], __all__)
_exports.publish(
    Layer, ["buffers", "named_buffers", "named_parameters", "parameters", "register_buffer"]
)
_exports.publish(LayerList, ["append", "extend", "insert"])
__getattr__ = _not_offered(__name__)
