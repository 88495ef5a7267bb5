"""Gradient clipping."""

import weakref
from collections.abc import Sequence
from typing import Any

from imperative.fluid.namespaces import missing
from imperative.ir.program import Program
from imperative.ir.static_builder import default_main_program
from imperative.nn.clip import ClipGradByGlobalNorm as GradientClipByGlobalNorm
from imperative.nn.clip import ClipGradByNorm as GradientClipByNorm
from imperative.nn.clip import ClipGradByValue as GradientClipByValue
from imperative.nn.clip import Pairs

__all__ = [
    "GradientClipByGlobalNorm",
    "GradientClipByNorm",
    "GradientClipByValue",
    "set_gradient_clip",
]
__getattr__ = missing(__name__)

# For each program, the clip of each parameter, by name.
_clips: weakref.WeakKeyDictionary[Program, dict[str, Any]] = weakref.WeakKeyDictionary()


def set_gradient_clip(
    clip: Any, param_list: Sequence[Any] | None = None, program: Program | None = None
) -> None:
    """Clip these parameters' gradients, by default all so far, in a later `minimize`."""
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
