"""Containers, losses and a cell: the layers that no function in `fluid.layers` is built on."""

from typing import Any

from imperative import nn
from imperative.core.arguments import integer
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.fluid.layers.base import Layer, scoped
from imperative.nn.parameter import AttrLike, as_attr
from imperative.static.recurrences import gru_step


class _Container(Layer):
    set_dict = load_dict = nn.Layer.set_state_dict  # type: ignore[assignment]


class Sequential(nn.Sequential, _Container):
    """Calls its layers in order, each on the result of the one before, as `nn.Sequential` does."""


class LayerList(nn.LayerList, _Container):
    """A list of layers whose parameters belong to the layer that holds it, as `nn.LayerList` is."""


class ParameterList(nn.ParameterList, _Container):
    """A list of parameters that belong to the layer that holds it, as `nn.ParameterList` is."""


class _Loss(Layer):
    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        loss = super().__call__(*inputs, **kwargs)
        return loss if loss.ndim else loss.reshape([1])


class MSELoss(nn.MSELoss, _Loss):
    """The squared error `(input - label) ** 2`, as `nn.MSELoss`. A sum or mean has shape `[1]`."""


class L1Loss(nn.L1Loss, _Loss):
    """The absolute error `abs(input - label)`, as in `nn.L1Loss`. A sum or mean has shape `[1]`."""


class BCELoss(nn.BCELoss, _Loss):
    """Binary cross entropy of probabilities, as in `nn.BCELoss`. A sum or mean has shape `[1]`."""


class NLLLoss(nn.NLLLoss, _Loss):
    """`-input[label]`, for log-probabilities `[N, classes]` and class ids `[N]`.

    It is `nn.NLLLoss`, except that `reduction` comes before `ignore_index`, and a sum or mean has
    shape `[1]`.
    """

    def __init__(
        self, weight: Tensor | None = None, reduction: str = "mean", ignore_index: int = -100
    ) -> None:
        super().__init__(weight, ignore_index=ignore_index, reduction=reduction)


class GRUUnit(Layer):
    """One step of a GRU on an input that is already projected: the layer form of `layers.gru_unit`.

    It is called on `input` `[batch, size]` and `hidden` `[batch, size // 3]`.
    """

    @scoped("gru_unit")
    def __init__(
        self,
        size: int,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        activation: str = "tanh",
        gate_activation: str = "sigmoid",
        origin_mode: bool = False,
        dtype: DTypeLike = "float32",
    ) -> None:
        width = integer(size, "size", minimum=3) // 3
        self._how = activation, gate_activation, origin_mode
        self.weight = self.create_parameter([width, 3 * width], as_attr(param_attr))
        self.bias = self.create_parameter([1, 3 * width], bias_attr, is_bias=True)

    def forward(self, input: Tensor, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the new state, the old one times the reset gate, and the gates and candidate."""
        return gru_step(input, hidden, self.weight, self.bias, *self._how)
