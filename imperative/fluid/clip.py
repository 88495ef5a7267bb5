"""Gradient clipping. Give one of these objects to an optimizer as its `grad_clip`."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.tensor import Tensor
from imperative.fluid.namespaces import missing
from imperative.ir.program import Program
from imperative.ir.static_builder import default_main_program
from imperative.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue, Pairs

__all__ = [
    "GradientClipBase",
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]
__getattr__ = missing(__name__)

# For each program, the clip of each parameter, by name.
_clips: weakref.WeakKeyDictionary[Program, dict[str, Any]] = weakref.WeakKeyDictionary()

Filter = Callable[[Tensor], bool] | None


class GradientClipBase:
    """The base class of fluid's clips, which are called on a list of `(parameter, gradient)` pairs.

    Each takes `need_clip`, a function of a parameter that says whether to clip its gradient. By
    default all are clipped.
    """

    _need_clip: Filter = None

    def __call__(self, params_grads: Pairs) -> Pairs:
        chosen = [(p, g) for p, g in params_grads if not self._need_clip or self._need_clip(p)]
        clipped = dict(super().__call__(chosen))  # type: ignore[misc]
        return [(p, clipped.get(p, grad)) for p, grad in params_grads]


class GradientClipByValue(GradientClipBase, ClipGradByValue):
    """Limits each element of the gradients to the range from `min`, by default `-max`, to `max`."""

    def __init__(self, max: float, min: float | None = None, need_clip: Filter = None) -> None:
        super().__init__(max, min)
        self._need_clip = need_clip


class GradientClipByNorm(GradientClipBase, ClipGradByNorm):
    """Scales each gradient by `min(1, clip_norm / norm)`, where `norm` is its own L2 norm."""

    def __init__(self, clip_norm: float, need_clip: Filter = None) -> None:
        super().__init__(clip_norm)
        self._need_clip = need_clip


class GradientClipByGlobalNorm(GradientClipBase, ClipGradByGlobalNorm):
    """Scales the gradients by `min(1, clip_norm / norm)`, where `norm` is their joint L2 norm.

    Only the gradients that `need_clip` chooses count towards the norm. `group_name` has no effect.
    """

    def __init__(
        self, clip_norm: float, group_name: str = "default_group", need_clip: Filter = None
    ) -> None:
        super().__init__(clip_norm, group_name)
        self._need_clip = need_clip


def set_gradient_clip(
    clip: Any, param_list: Sequence[Any] | None = None, program: Program | None = None
) -> None:
    """Have a later `minimize` in `program` apply `clip` to the gradients of some parameters.

    `param_list` holds the parameters or their names, and is by default all that exist so far. An
    optimizer that has its own `grad_clip` uses that instead.
    """
    program = program or default_main_program()
    listed = program.all_parameters() if param_list is None else param_list
    _clips.setdefault(program, {}).update(
        {p if isinstance(p, str) else p.name: clip for p in listed}
    )


def clipped_as_set(program: Program, pairs: Pairs) -> Pairs:
    groups: dict[Any, list[Any]] = {}
    for pair in pairs:
        groups.setdefault(_clips.get(program, {}).get(pair[0].name), []).append(pair)
    return [pair for clip, own in groups.items() for pair in (clip(own) if clip else own)]
