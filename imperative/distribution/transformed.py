"""Changes of variables: the base class, chains, and the distributions that they make."""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.arguments import integers
from imperative.core.errors import op_error
from imperative.core.op import broadcast_shape
from imperative.core.schema import Shape
from imperative.core.tensor import Tensor, shape_of
from imperative.distribution.base import Distribution, sum_last
from imperative.distribution.parameters import Value, as_tensor, with_batch_shape
from imperative.ops.creation import in_dtype_of


class Transform:
    """The base class of functions `y = f(x)` that change the variable of a distribution.

    A subclass defines `_forward`, `_inverse`, and `_forward_log_det_jacobian` or
    `_inverse_log_det_jacobian`. Unless it is elementwise, it sets `_event_ranks` to how many last
    axes of `x` and of `y` belong together. If those axes change size, it also defines
    `_forward_shape` and `_inverse_shape`.
    """

    _event_ranks = 0, 0
    _is_one_to_one = True

    def __call__(self, input: Any) -> Any:
        """Transform a tensor or a distribution. With a transform, chain this one and then that."""
        if isinstance(input, Distribution):
            return TransformedDistribution(input, [self])
        return (
            ChainTransform([self, input]) if isinstance(input, Transform) else self.forward(input)
        )

    def _events(self, value: Value, side: int) -> Tensor:
        if (x := as_tensor(value)).ndim < (rank := self._event_ranks[side]):
            raise op_error(ValueError, f"{type(self).__name__} needs {rank} axes, got {x.shape}")
        return x

    def forward(self, x: Value) -> Tensor:
        """`y = f(x)`."""
        return self._forward(self._events(x, 0))

    def inverse(self, y: Value) -> Tensor:
        """The `x` for which `f(x)` is `y`."""
        return self._inverse(self._events(y, 1))

    def forward_log_det_jacobian(self, x: Value) -> Tensor:
        """`log(abs(det(J)))` for each event, where `J` is the Jacobian of `forward` at `x`."""
        if not self._is_one_to_one:
            raise NotImplementedError(
                f"{type(self).__name__} is not one to one, so has no Jacobian"
            )
        return self._forward_log_det_jacobian(self._events(x, 0))

    def inverse_log_det_jacobian(self, y: Value) -> Tensor:
        """Minus `forward_log_det_jacobian(inverse(y))`."""
        return self._inverse_log_det_jacobian(self._events(y, 1))

    def forward_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of `y`, from that of `x`."""
        return tuple(self._forward_shape(tuple(shape)))

    def inverse_shape(self, shape: Sequence[int]) -> Shape:
        """The shape of `x`, from that of `y`."""
        return tuple(self._inverse_shape(tuple(shape)))

    def _forward(self, x: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no _forward")

    def _inverse(self, y: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no _inverse")

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        if type(self)._inverse_log_det_jacobian is Transform._inverse_log_det_jacobian:
            raise NotImplementedError(f"{type(self).__name__} defines no _forward_log_det_jacobian")
        return -self._inverse_log_det_jacobian(self._forward(x))

    def _inverse_log_det_jacobian(self, y: Tensor) -> Tensor:
        return -self.forward_log_det_jacobian(self._inverse(y))

    def _forward_shape(self, shape: Shape) -> Shape:
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        return shape


def as_transforms(transforms: Sequence[Transform]) -> list[Transform]:
    if not isinstance(transforms, Sequence) or not all(
        isinstance(t, Transform) for t in transforms
    ):
        raise op_error(TypeError, f"expected a list of transforms, got {transforms!r:.80}")
    return list(transforms)


def log_det_over(transform: Transform, x: Tensor, rank: int) -> Tensor:
    """For events of `rank` axes. A constant Jacobian counts once for each of the transform's."""
    own, each = transform._event_ranks[0], transform.forward_log_det_jacobian(x)
    shape = broadcast_shape(shape_of(x)[: x.ndim - own], shape_of(each))
    return sum_last(with_batch_shape(each, shape), rank - own)


class ChainTransform(Transform):
    """The composition of `transforms`, which are applied in the order of the list."""

    def __init__(self, transforms: Sequence[Transform]) -> None:
        self.transforms = as_transforms(transforms)
        self._is_one_to_one = all(each._is_one_to_one for each in self.transforms)
        before = after = 0
        for each in self.transforms:
            takes, gives = each._event_ranks
            before, after = before + max(takes - after, 0), max(after - takes, 0) + gives
        self._event_ranks = before, after

    def _forward(self, x: Tensor) -> Tensor:
        for each in self.transforms:
            x = each.forward(x)
        return x

    def _inverse(self, y: Tensor) -> Tensor:
        for each in reversed(self.transforms):
            y = each.inverse(y)
        return y

    def _forward_log_det_jacobian(self, x: Tensor) -> Tensor:
        total, rank = in_dtype_of(x, 0), self._event_ranks[0]
        for each in self.transforms:
            total, x = total + log_det_over(each, x, rank), each.forward(x)
            rank += each._event_ranks[1] - each._event_ranks[0]
        return total

    def _forward_shape(self, shape: Shape) -> Shape:
        for each in self.transforms:
            shape = each.forward_shape(shape)
        return shape

    def _inverse_shape(self, shape: Shape) -> Shape:
        for each in reversed(self.transforms):
            shape = each.inverse_shape(shape)
        return shape


class TransformedDistribution(Distribution):
    """The distribution of draws from `base` that have passed through `transforms`, in order.

    Its `log_prob(y)` is `base.log_prob(x)` minus the transforms' `forward_log_det_jacobian`, for
    the `x` that gives `y`. So `log_prob` needs transforms that are one to one.

    >>> from imperative.distribution import ExpTransform, Uniform
    >>> round(TransformedDistribution(Uniform(0.0, 1.0), [ExpTransform()]).prob(2.0).item(), 4)
    0.5
    """

    def __init__(self, base: Distribution, transforms: Sequence[Transform]) -> None:
        if not isinstance(base, Distribution):
            raise op_error(TypeError, f"base must be a Distribution, got {base!r:.80}")
        self._base, self._chain = base, ChainTransform(transforms)
        (takes, gives), before = self._chain._event_ranks, base._extend_shape(())
        if len(before) < takes:
            raise op_error(ValueError, f"the transforms need {takes} axes, and {base} has fewer")
        shape = self._chain.forward_shape(before)
        whole = self._chain.inverse_shape(shape)
        if whole[len(whole) - len(base.event_shape) :] != base.event_shape:
            raise op_error(ValueError, f"the transforms broadcast the event of {base} to {shape}")
        batch = len(shape) - gives - max(len(base.event_shape) - takes, 0)
        super().__init__(shape[:batch], shape[batch:])

    def _drawn(self, draw: Callable[[Shape], Tensor], shape: Sequence[int]) -> Tensor:
        """Where the transforms broadcast the base, each member of the batch gets its own draw."""
        first, own = integers(shape, "shape", minimum=0), self._base._extend_shape(())
        whole = self._chain.inverse_shape(self._extend_shape(()))
        padded = (1,) * (len(whole) - len(own)) + own
        if whole == own:
            return self._chain.forward(draw(first))
        grown = [i for i, size in enumerate(whole) if size != padded[i]]
        axes = grown + [i for i in range(len(whole)) if i not in grown]
        x = draw((*first, *[whole[i] for i in grown])).reshape([*first, *[whole[i] for i in axes]])
        places = [len(first) + axes.index(i) for i in range(len(whole))]
        return self._chain.forward(x.transpose([*range(len(first)), *places]))

    def sample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(self._base.sample, shape).detach()

    def rsample(self, shape: Sequence[int] = ()) -> Tensor:
        return self._drawn(self._base.rsample, shape)

    def log_prob(self, value: Value) -> Tensor:
        y, rank = as_tensor(value), len(self.event_shape)
        if not self._chain._is_one_to_one:
            raise self._lacks("log_prob, since a transform is not one to one")
        total = in_dtype_of(y, 0)
        for each in reversed(self._chain.transforms):
            y, rank = each.inverse(y), rank + each._event_ranks[0] - each._event_ranks[1]
            total = total - log_det_over(each, y, rank)
        return total + sum_last(self._base.log_prob(y), rank - len(self._base.event_shape))
