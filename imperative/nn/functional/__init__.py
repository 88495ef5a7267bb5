"""What the layers compute, as functions that hold no parameters."""

from imperative.core.errors import not_offered as _not_offered
from imperative.nn.functional.activation import leaky_relu, relu6, swish
from imperative.nn.functional.loss import cross_entropy, l1_loss, mse_loss, nll_loss
from imperative.nn.functional.regularization import dropout, dropout2d
from imperative.ops.classification import log_softmax, one_hot, softmax
from imperative.ops.convolution import conv2d
from imperative.ops.linalg import linear
from imperative.ops.normalization import batch_norm
from imperative.ops.pooling import adaptive_avg_pool2d, adaptive_max_pool2d, avg_pool2d, max_pool2d
from imperative.ops.unary import relu, sigmoid, tanh

__all__ = [
    "adaptive_avg_pool2d",
    "adaptive_max_pool2d",
    "avg_pool2d",
    "batch_norm",
    "conv2d",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "l1_loss",
    "leaky_relu",
    "linear",
    "log_softmax",
    "max_pool2d",
    "mse_loss",
    "nll_loss",
    "one_hot",
    "relu",
    "relu6",
    "sigmoid",
    "softmax",
    "swish",
    "tanh",
]
__getattr__ = _not_offered(__name__)
