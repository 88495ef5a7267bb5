"""One op that stands for a whole chain of views in the gradient graph.

A write has to pass through each view between its target and the root, so a loop that keeps making
a view of the last one would take quadratic time. `views.py` replaces such a chain by a `Path`.
These ops are never run: only their gradients are, and only those need the positions.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from imperative.core.op import Op, Spec
from imperative.core.tensor import Tensor
from kernels_cpu import Array, kernels


@dataclass(eq=False, repr=False, slots=True)
class Path:
    """A view op, after those of the path `above` it."""

    above: Path | None
    op: type[Op]
    attributes: dict[str, Any]
    _positions: Array | None = None

    def positions(self, base: tuple[int, ...]) -> Array:
        """Where each element of the view lies in its flattened base, which has this shape."""
        steps: list[Path] = []
        known: Path | None = self
        while known is not None and known._positions is None:
            steps.append(known)
            known = known.above
        found: Any = np.arange(math.prod(base)).reshape(base) if known is None else known._positions
        for step in reversed(steps):
            found = step._positions = getattr(kernels, step.op.kernel)(found, **step.attributes)
        return np.ravel(found)


class ViewByPath(Op, abstract=True):
    def infer(x: Spec, *, path: Path, shape: tuple[int, ...]) -> Spec:
        return Spec(shape, x.dtype)

    def grad_x(dout: Tensor, x_spec: Spec, path: Path) -> Tensor:
        zero = dout.flatten()[:0].sum().detach()  # with its dtype and device
        flat = zero.expand([math.prod(x_spec.shape)])
        flat[path.positions(x_spec.shape)] = dout.flatten()
        return flat.reshape(x_spec.shape)

    def write_back(parent: Spec, path: Path, shape: tuple[int, ...]) -> Any:
        return ReplaceByPath, True, {"path": path}


class ReplaceByPath(Op, abstract=True):
    """x, with value in place of the view."""

    def infer(x: Spec, value: Spec, *, path: Path) -> Spec:
        return x

    def grad_x(dout: Tensor, x_spec: Spec, path: Path) -> Tensor:
        flat = dout.flatten().clone()
        flat[path.positions(x_spec.shape)] = 0
        return flat.reshape(x_spec.shape)

    def grad_value(dout: Tensor, x_spec: Spec, value_spec: Spec, path: Path) -> Tensor:
        return dout.flatten()[path.positions(x_spec.shape)].reshape(value_spec.shape)
