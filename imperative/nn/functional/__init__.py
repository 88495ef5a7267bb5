"""What the layers compute, as functions that hold no parameters.

By convention this module is imported as `F`. In shapes, `N` is the batch size, `C` the number of
channels, and `L`, `H`, `W` and `D` are length, height, width and depth. A loss's `reduction` is
`"mean"` or `"sum"` for a 0-D result, or `"none"` to keep each term.
"""

from imperative import _exports
from imperative import ops as _ops
from imperative.core.errors import not_offered as _not_offered
from imperative.nn.functional.activation import *
from imperative.nn.functional.alignment import *
from imperative.nn.functional.attention import *
from imperative.nn.functional.class_tree import *
from imperative.nn.functional.decoding import *
from imperative.nn.functional.elementwise_loss import *
from imperative.nn.functional.features import *
from imperative.nn.functional.flash_attention import *
from imperative.nn.functional.loss import *
from imperative.nn.functional.margin_loss import *
from imperative.nn.functional.norm import *
from imperative.nn.functional.padding import *
from imperative.nn.functional.pooling import *
from imperative.nn.functional.regularization import *
from imperative.nn.functional.sequences import *
from imperative.nn.functional.shuffling import *
from imperative.nn.functional.vision import *
from imperative.nn.functional.volumes import *
from imperative.ops.batch_norm import *
from imperative.ops.classification import *
from imperative.ops.convolution import *
from imperative.ops.group_norm import *
from imperative.ops.inplace import in_place as _in_place
from imperative.ops.linalg import linear
from imperative.ops.pooling import *
from imperative.ops.unary import relu, sigmoid, tanh

__all__ = ["linear", "relu", "sigmoid", "tanh"]
__all__ += _exports.names_in(__name__)
__all__ += _ops.batch_norm.__all__
__all__ += _ops.classification.__all__
__all__ += _ops.convolution.__all__
__all__ += _ops.group_norm.__all__
__all__ += _ops.pooling.__all__

_IN_PLACE = "elu", "hardtanh", "leaky_relu", "relu", "softmax", "tanh", "thresholded_relu"
_exports.add(__name__, {f"{x}_": _in_place(globals()[x], home=__name__) for x in _IN_PLACE})
_exports.add_second_names(__name__, {"logsigmoid": "log_sigmoid", "silu": "swish"})
_exports.publish(__name__)
__getattr__ = _not_offered(__name__)
