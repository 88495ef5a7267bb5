"""Layers that Paddle runs as one kernel."""

from imperative.core.arguments import integer
from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.nn import Layer
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr

__all__ = ["FusedLinear"]
__getattr__ = not_offered(__name__)


class FusedLinear(Layer):
    """`nn.Linear`, whose weight is `[out_features, in_features]` with `transpose_weight`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        transpose_weight: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        shape = integer(in_features, "in_features", 0), integer(out_features, "out_features", 0)
        self.transpose_weight = transpose_weight
        self.weight = self.create_parameter(
            shape[::-1] if transpose_weight else shape, as_attr(weight_attr)
        )
        self.bias = self.create_parameter(shape[1:], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight.T if self.transpose_weight else self.weight, self.bias)
