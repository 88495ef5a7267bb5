"""The bilinear product of two batches of vectors, as a layer and as a function."""

from typing import Any

from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.fluid.layers.base import Layer, scoped
from imperative.fluid.layers.elementwise import activated
from imperative.fluid.layers.parameters import layer_for
from imperative.fluid.mode import operator
from imperative.nn import functional as F
from imperative.nn.parameter import AttrLike, as_attr
from imperative.static.nn import channels_of

__all__ = ["bilinear_tensor_product"]


class BilinearTensorProduct(Layer):
    """A bilinear layer: `out[n, k] = x[n] @ weight[k] @ y[n] + bias[0, k]`, and then `act`.

    It is called on `x` `[N, input1_dim]` and `y` `[N, input2_dim]`, and gives `[N, output_dim]`.
    Today's form is `nn.Bilinear`.
    """

    @scoped("bilinear_tensor_product")
    def __init__(
        self,
        input1_dim: int,
        input2_dim: int,
        output_dim: int,
        name: str | None = None,
        act: str | None = None,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        dtype: DTypeLike = "float32",
    ) -> None:
        self._act = act
        shape = output_dim, input1_dim, input2_dim
        self.weight = self.create_parameter(shape, as_attr(param_attr))
        self.bias = self.create_parameter([1, output_dim], bias_attr, is_bias=True)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return activated(F.bilinear(x, y, self.weight, self.bias), self._act)


@operator
def bilinear_tensor_product(
    x: Tensor,
    y: Tensor,
    size: int,
    act: str | None = None,
    name: str | None = None,
    param_attr: AttrLike = None,
    bias_attr: AttrLike = None,
) -> Any:
    """A bilinear layer: `out[n, k] = x[n] @ weight[k] @ y[n] + bias[0, k]`, and then `act`.

    `x` `[N, A]` and `y` `[N, B]` give `[N, size]`. It makes a weight `[size, A, B]` and a bias.
    """
    settings = channels_of(x), channels_of(y), size, None, act, param_attr, bias_attr
    kind = BilinearTensorProduct
    return layer_for(kind, name, "bilinear_tensor_product", x, *settings)(x, y)
