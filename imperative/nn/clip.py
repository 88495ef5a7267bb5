"""Gradient clipping, for an optimizer's `grad_clip`. The parameters' own `grad` is not changed."""

from collections.abc import Callable, Sequence

from imperative.core.arguments import number
from imperative.core.modes import no_grad
from imperative.core.tensor import Tensor
from imperative.ops.joining import stack

Pairs = Sequence[tuple[Tensor, Tensor]]


def _is_clipped(parameter: Tensor) -> bool:
    return getattr(parameter, "need_clip", True)


@no_grad
def _changed(pairs: Pairs, change: Callable[[Tensor], Tensor]) -> Pairs:
    return [(p, change(grad) if _is_clipped(p) else grad) for p, grad in pairs]


def _shrinkage(grads: Sequence[Tensor], limit: float) -> Tensor:
    norm = stack([grad.square().sum() for grad in grads]).sum().sqrt()
    return (norm > limit).where(limit / norm, 1)


class ClipGradByValue:
    """Limit each element to [min, max]. `min` defaults to `-max`."""

    def __init__(self, max: float, min: float | None = None) -> None:
        self.max = number(max, "max")
        self.min = number(-self.max if min is None else min, "min", high=self.max)

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _changed(params_grads, lambda grad: grad.clip(self.min, self.max))


class ClipGradByNorm:
    """Scale each gradient down to an L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float) -> None:
        self.clip_norm = number(clip_norm, "clip_norm", low=0)

    def __call__(self, params_grads: Pairs) -> Pairs:
        return _changed(params_grads, lambda grad: grad * _shrinkage([grad], self.clip_norm))


class ClipGradByGlobalNorm:
    """Scale all gradients by one factor, down to a joint L2 norm of at most `clip_norm`."""

    def __init__(self, clip_norm: float, group_name: str = "default_group") -> None:
        self.clip_norm, self.group_name = number(clip_norm, "clip_norm", low=0), group_name

    def __call__(self, params_grads: Pairs) -> Pairs:
        grads = [grad.detach() for p, grad in params_grads if _is_clipped(p)]
        if not grads:
            return params_grads
        factor = _shrinkage(grads, self.clip_norm)
        return _changed(params_grads, lambda grad: grad * factor)
