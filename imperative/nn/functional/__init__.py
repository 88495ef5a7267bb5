"""What the layers compute, as functions that hold no parameters."""

import sys as _sys

from imperative import _exports
from imperative import ops as _ops
from imperative.core.errors import not_offered as _not_offered
from imperative.nn.functional.activation import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardswish,
    hardtanh,
    leaky_relu,
    log_sigmoid,
    mish,
    prelu,
    relu6,
    selu,
    softplus,
    swish,
)
from imperative.nn.functional.activation import swish as silu
from imperative.nn.functional.elementwise_loss import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    kl_div,
    l1_loss,
    margin_ranking_loss,
    mse_loss,
    sigmoid_focal_loss,
    smooth_l1_loss,
    square_error_cost,
)
from imperative.nn.functional.features import (
    cosine_similarity,
    embedding,
    label_smooth,
    normalize,
    scaled_dot_product_attention,
)
from imperative.nn.functional.loss import cross_entropy, nll_loss, softmax_with_cross_entropy
from imperative.nn.functional.padding import pad
from imperative.nn.functional.regularization import dropout, dropout2d
from imperative.nn.functional.sequences import (
    adaptive_avg_pool1d,
    adaptive_max_pool1d,
    avg_pool1d,
    conv1d,
    conv1d_transpose,
    max_pool1d,
)
from imperative.nn.functional.vision import (
    affine_grid,
    fold,
    grid_sample,
    interpolate,
    pixel_shuffle,
    unfold,
    upsample,
)
from imperative.ops.batch_norm import *
from imperative.ops.classification import *
from imperative.ops.convolution import *
from imperative.ops.group_norm import *
from imperative.ops.inplace import in_place as _in_place
from imperative.ops.linalg import linear
from imperative.ops.pooling import *
from imperative.ops.unary import relu, sigmoid, tanh

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_max_pool1d",
    "affine_grid",
    "avg_pool1d",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "conv1d",
    "conv1d_transpose",
    "cosine_similarity",
    "cross_entropy",
    "dropout",
    "dropout2d",
    "elu",
    "embedding",
    "fold",
    "gelu",
    "glu",
    "grid_sample",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "interpolate",
    "kl_div",
    "l1_loss",
    "label_smooth",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "margin_ranking_loss",
    "max_pool1d",
    "mish",
    "mse_loss",
    "nll_loss",
    "normalize",
    "pad",
    "pixel_shuffle",
    "prelu",
    "relu",
    "relu6",
    "scaled_dot_product_attention",
    "selu",
    "sigmoid",
    "sigmoid_focal_loss",
    "silu",
    "smooth_l1_loss",
    "softmax_with_cross_entropy",
    "softplus",
    "square_error_cost",
    "swish",
    "tanh",
    "unfold",
    "upsample",
]
__all__ += _ops.batch_norm.__all__
__all__ += _ops.classification.__all__
__all__ += _ops.convolution.__all__
__all__ += _ops.group_norm.__all__
__all__ += _ops.pooling.__all__
_exports.gather(globals(), __name__)
_IN_PLACE = "elu", "hardtanh", "leaky_relu", "relu", "softmax", "tanh", "thresholded_relu"
_exports.add(
    __name__, {f"{x}_": _in_place(globals()[x], home=__name__) for x in _IN_PLACE if x in __all__}
)
_exports.add(__name__, {"logsigmoid": log_sigmoid})
_exports.publish(_sys.modules[__name__], __all__)
__getattr__ = _not_offered(__name__)
