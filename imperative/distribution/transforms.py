"""The built-in changes of variables."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import integer, integers
from imperative.core.errors import op_error
from imperative.core.op import broadcast_shape
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.distribution.parameters import Value, as_tensor
from imperative.distribution.transformed import Transform, as_transforms, log_det_over
from imperative.nn.functional import log_sigmoid
from imperative.ops.classification import softmax
from imperative.ops.creation import on_device_of, zeros, zeros_like
from imperative.ops.gathering import coordinates
from imperative.ops.joining import concat, stack
from imperative.ops.manipulation import with_shape
from imperative.ops.special import xlogy


class AbsTransform(Transform):
    """`y = abs(x)`. It is not one to one, so `inverse` returns the pair `(-y, y)`.

    `inverse_log_det_jacobian` returns a pair too.
    """

    _is_one_to_one = False

    def _forward(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Any:
        return -y, y

    def _inverse_log_det_jacobian(self, y: Tensor) -> Any:
        return (zeros_like(y.sum()),) * 2


class AffineTransform(Transform):
    """`y = loc + scale * x`. Its log-determinant is a constant, with the shape of `scale`."""

    def __init__(self, loc: Value, scale: Value) -> None:
        self.loc, self.scale = as_tensor(loc), as_tensor(scale)

    def _forward(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.scale.abs().log()

    def _forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shape(shape, shape_of(self.loc), shape_of(self.scale))

    _inverse_shape = _forward_shape


class ExpTransform(Transform):
    """`y = exp(x)`, which maps all numbers to the positive ones."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return x.clone()


class PowerTransform(Transform):
    """`y = x ** power`, for positive `x`."""

    def __init__(self, power: Value) -> None:
        self.power = as_tensor(power)

    def _forward(self, x: Tensor) -> Tensor:
        return x**self.power

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.power)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self.power.abs().log() + xlogy(self.power - 1, x.abs())

    def _forward_shape(self, shape: Shape) -> Shape:
        return broadcast_shape(shape, shape_of(self.power))

    _inverse_shape = _forward_shape


class SigmoidTransform(Transform):
    """`y = 1 / (1 + exp(-x))`, which maps all numbers to those between 0 and 1."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.logit()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class TanhTransform(Transform):
    """`y = tanh(x)`. Its log-determinant stays accurate where `y` has rounded to 1."""

    def _forward(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return 2 * (math.log(2) - x.logaddexp(-x))


class SoftmaxTransform(Transform):
    """`y = softmax(x)` along the last axis. It is not one to one, and `inverse` is `log(y)`."""

    _event_ranks = 1, 1
    _is_one_to_one = False

    def _forward(self, x: Tensor) -> Tensor:
        return softmax(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


class StickBreakingTransform(Transform):
    """Maps `n` numbers to `n + 1` positive ones that sum to 1, along the last axis.

    A sigmoid of each number gives its share of what the earlier ones have left. Zeros give equal
    parts.

    >>> StickBreakingTransform().forward(paddle.zeros([3])).round(4).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """

    _event_ranks = 1, 1

    @staticmethod
    def _offsets(x: Tensor) -> Tensor:
        count = shape_of(x)[-1]
        return (count - coordinates(x, count, 0, 1)).astype(dtype_of(x)).log()

    def _log_parts(self, x: Tensor) -> Tensor:
        logits = x - self._offsets(x)
        zero = zeros_like(x.sum(-1, keepdim=True))
        left = concat([zero, log_sigmoid(-logits).cumsum(-1)], -1)
        return concat([log_sigmoid(logits), zero], -1) + left

    def _forward(self, x: Tensor) -> Tensor:
        return self._log_parts(x).exp()

    def _inverse(self, y: Tensor) -> Tensor:
        taken, left = y[..., :-1], y[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return (taken / left).log() + self._offsets(taken)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._log_parts(x).sum(-1)

    def _forward_shape(self, shape: Shape) -> Shape:
        return _resized(shape, 1)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return _resized(shape, -1)


def _resized(shape: Shape, change: int) -> Shape:
    if not shape:
        raise op_error(ValueError, "StickBreakingTransform needs an axis, got the shape []")
    return (*shape[:-1], shape[-1] + change)


def _replaced_end(shape: Shape, old: Shape, new: Shape) -> Shape:
    if shape[(kept := max(len(shape) - len(old), 0)) :] != old:
        raise op_error(ValueError, f"the shape {list(shape)} must end in {list(old)}")
    return (*shape[:kept], *new)


class ReshapeTransform(Transform):
    """Reshapes the last axes from `in_event_shape` to `out_event_shape`."""

    def __init__(self, in_event_shape: Sequence[int], out_event_shape: Sequence[int]) -> None:
        self.in_event_shape = before = integers(in_event_shape, "in_event_shape", minimum=0)
        self.out_event_shape = after = integers(out_event_shape, "out_event_shape", minimum=0)
        if math.prod(before) != math.prod(after):
            raise op_error(ValueError, f"shapes {before} and {after} must have as many elements")
        self._event_ranks = len(before), len(after)

    def _forward(self, x: Tensor) -> Tensor:
        return with_shape(x, self._forward_shape(shape_of(x)))

    def _inverse(self, y: Tensor) -> Tensor:
        return with_shape(y, self._inverse_shape(shape_of(y)))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        with on_device_of(x):
            return zeros(_replaced_end(shape_of(x), self.in_event_shape, ()), dtype_of(x))

    def _forward_shape(self, shape: Shape) -> Shape:
        return _replaced_end(shape, self.in_event_shape, self.out_event_shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return _replaced_end(shape, self.out_event_shape, self.in_event_shape)


class IndependentTransform(Transform):
    """`base`, with its log-determinant summed over `reinterpreted_batch_rank` more axes."""

    def __init__(self, base: Transform, reinterpreted_batch_rank: int) -> None:
        (self._base,) = as_transforms([base])
        rank = integer(reinterpreted_batch_rank, "reinterpreted_batch_rank", minimum=0)
        self._event_ranks = base._event_ranks[0] + rank, base._event_ranks[1] + rank
        self._is_one_to_one = base._is_one_to_one

    def _forward(self, x: Tensor) -> Tensor:
        return self._base.forward(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._base.inverse(y)

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return log_det_over(self._base, x, self._event_ranks[0])

    def _forward_shape(self, shape: Shape) -> Shape:
        return self._base.forward_shape(shape)

    def _inverse_shape(self, shape: Shape) -> Shape:
        return self._base.inverse_shape(shape)


class StackTransform(Transform):
    """Applies the elementwise `transforms[i]` to slice `i` along `axis`."""

    def __init__(self, transforms: Sequence[Transform], axis: int = 0) -> None:
        self.transforms, self.axis = as_transforms(transforms), integer(axis, "axis")
        self._is_one_to_one = all(each._is_one_to_one for each in self.transforms)
        if not self.transforms or any(each._event_ranks != (0, 0) for each in self.transforms):
            raise op_error(ValueError, f"needs elementwise transforms, got {self.transforms}")

    def _each(self, x: Tensor, function: Callable[[Transform, Tensor], Tensor]) -> Tensor:
        if len(slices := x.unbind(self.axis)) != len(self.transforms):
            raise op_error(
                ValueError,
                f"axis {self.axis} of {x.shape} needs a slice for each of "
                f"{len(self.transforms)} transforms",
            )
        return stack(list(map(function, self.transforms, slices)), self.axis)

    def _forward(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, part: transform.forward(part))

    def _inverse(self, y: Tensor) -> Tensor:
        return self._each(y, lambda transform, part: transform.inverse(part))

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        return self._each(x, lambda transform, part: log_det_over(transform, part, 0))
