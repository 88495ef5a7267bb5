"""Gradient clipping, for an optimizer's `grad_clip`. The parameters' own `grad` is not changed.

Finite gradients are clipped to the limit, however large they are. A NaN makes the norm NaN, and so
every gradient that shares it. An infinity becomes NaN, and the others 0.
"""

import math
from collections.abc import Callable, Sequence

from imperative.core.arguments import number
from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import FLOAT64
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor, dtype_of, size_of
from imperative.ops.clipping import ScaleBy, SumOfSquares
from imperative.ops.joining import stack

Pairs = Sequence[tuple[Tensor, Tensor]]


def _is_clipped(parameter: Tensor) -> bool:
    return getattr(parameter, "need_clip", True)


@no_grad
def _changed(pairs: Pairs, change: Callable[[list[Tensor]], Sequence[Tensor]]) -> Pairs:
    grads = [grad for p, grad in pairs if _is_clipped(p)]
    new = iter(change(grads) if grads else ())
    return [(p, next(new) if _is_clipped(p) else grad) for p, grad in pairs]


def _are_alike(grads: Sequence[Tensor]) -> bool:
    """Whether one op can take them all."""
    return len({(grad._data.dtype, grad._data.device) for grad in grads}) == 1


def _joint_norm(grads: Sequence[Tensor], p: float) -> Tensor:
    if p == 2:
        if _are_alike(grads):
            return apply(SumOfSquares, *grads).sqrt()
        return stack([apply(SumOfSquares, grad) for grad in grads]).sum().sqrt()
    wide = grads if math.isinf(p) else [grad.astype(FLOAT64) for grad in grads]
    norms = stack([grad.flatten().norm(p).astype(FLOAT64) for grad in wide])
    return norms.norm(p)


def norm_and_factor(grads: Sequence[Tensor], limit: float, p: float = 2) -> tuple[Tensor, Tensor]:
    """The joint p-norm, and the factor that brings it down to `limit`. Both are float64."""
    if not p or not any(dtype_of(grad) == FLOAT64 and size_of(grad) for grad in grads):
        norm = _joint_norm(grads, p)
        return norm, (norm <= limit).where(1, limit / norm)
    # No dtype is wider than these, so they are measured in units of their largest element.
    wide = [grad.astype(FLOAT64) for grad in grads if size_of(grad)]
    unit = stack([grad.abs().max() for grad in wide]).max().clip(1e-300, 1e300)
    units = _joint_norm([grad / unit for grad in wide], p)
    norm = units * unit
    return norm, (norm <= limit).where(1, limit / units / unit)


def scaled(grads: Sequence[Tensor], factor: Tensor) -> Sequence[Tensor]:
    if _are_alike(grads):
        return apply_all(ScaleBy, (grads[0], factor, *grads[1:]), {})
    return [apply(ScaleBy, grad, factor) for grad in grads]


def _clipped_together(grads: Sequence[Tensor], limit: float) -> Sequence[Tensor]:
    return scaled(grads, norm_and_factor(grads, limit)[1])


class ClipGradByValue:
    """For an optimizer's `grad_clip`: limits each element of the gradients to a range.

    The range is from `min`, which defaults to `-max`, to `max`.
    """

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = number(max, "max")
        self.min = number(-self.max if min is None else min, "min", high=self.max)

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _changed(params_grads, lambda grads: [g.clip(self.min, self.max) for g in grads])


class ClipGradByNorm:
    """For an optimizer's `grad_clip`: scales each gradient by `min(1, clip_norm / norm)`.

    `norm` is the L2 norm of that gradient alone.
    """

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = number(clip_norm, "clip_norm", low=0)

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _changed(
            params_grads, lambda grads: [_clipped_together([g], self.clip_norm)[0] for g in grads]
        )


class ClipGradByGlobalNorm:
    """For an optimizer's `grad_clip`: scales all gradients by `min(1, clip_norm / norm)`.

    `norm` is the L2 norm of all the gradients together, so the update keeps its direction. Each
    parameter group is clipped by itself. The parameters' own `grad` is not changed. `group_name`
    and `auto_skip_clip` have no effect on the result.

    >>> w = to_tensor([0.0, 0.0], stop_gradient=False)
    >>> optimizer = paddle.optimizer.SGD(1.0, [w], grad_clip=nn.ClipGradByGlobalNorm(2.5))
    >>> (w * to_tensor([3.0, 4.0])).sum().backward()  # a gradient of norm 5
    >>> optimizer.step()
    >>> w.tolist()
    [-1.5, -2.0]
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", auto_skip_clip: bool = False
    ) -> None:
        self.clip_norm, self.group_name = number(clip_norm, "clip_norm", low=0), group_name

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _changed(params_grads, lambda grads: _clipped_together(grads, self.clip_norm))
