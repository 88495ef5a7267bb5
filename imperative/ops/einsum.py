"""Einstein summation, as a chain of batched matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple

from imperative.core.dispatch import apply
from imperative.core.errors import op_error
from imperative.core.modes import eagerly
from imperative.core.symbolic_sizes import broadcast_size
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ops.linalg import Matmul, inner_product
from imperative.ops.manipulation import broadcast, permute, with_shape
from imperative.ops.promotion import promoted_dtype
from imperative.ops.rearranging import diagonal_view

__all__ = ["einsum"]

Label = str | int  # a letter, or an axis under "...", counted from its end


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, *groups: list[Label]) -> Tensor:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, shape_of(self.tensor), strict=True))
        order = tuple(self.labels.index(label) for group in groups for label in group)
        shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
        return with_shape(permute(self.tensor, order), shape)

    def keeping(self, wanted: set[Label]) -> _Term:
        """Summed over its other labels."""
        axes = [i for i, label in enumerate(self.labels) if label not in wanted]
        kept = [label for label in self.labels if label in wanted]
        return _Term(self.tensor.sum(axes, dtype_of(self.tensor)), kept) if axes else self


def _labels(spelling: str, dots: int) -> list[Label]:
    before, has_dots, after = spelling.partition("...")
    return [*before, *range(-dots if has_dots else 0, 0), *after]


def _read(equation: str, operands: tuple[Tensor, ...]) -> tuple[list[_Term], list[Label]]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    spellings = left.split(",")
    if not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", each) for each in (*spellings, right)):
        raise op_error(ValueError, f"cannot read {equation!r}; write it like 'bij,bjk->bik'")
    terms = [
        _Term(x, _labels(spelling, len(shape_of(x)) - len(spelling) + len("...")))
        for spelling, x in zip(spellings, operands, strict=False)
    ]
    if len(spellings) != len(operands) or any(len(own) != x.ndim for x, own in terms):
        raise op_error(ValueError, f"{equation!r} does not fit {[x.shape for x in operands]}")
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(
            sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
        )
    result = _labels(right, sum(isinstance(label, int) for label in counts))
    if len(set(result)) < len(result) or not counts.keys() >= set(result):
        raise op_error(
            ValueError, f"the result of {equation!r} must name labels of its inputs, once"
        )
    return terms, result


def _sizes(terms: list[_Term]) -> dict[Label, int]:
    sizes: dict[Label, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, shape_of(x), strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                name = label if isinstance(label, str) else "..."
                raise op_error(ValueError, f"{name!r} has both size {sizes[label]} and size {size}")
            sizes[label] = broadcast_size(sizes.get(label, 1), size)
    return sizes


def _without_repeats(x: Tensor, labels: list[Label]) -> _Term:
    for first, label in enumerate(labels):
        if label in labels[first + 1 :]:
            second = labels.index(label, first + 1)
            rest = [each for i, each in enumerate(labels) if i not in (first, second)]
            return _without_repeats(diagonal_view(x, 0, first, second), [*rest, label])
    return _Term(x, labels)


def _product(a: _Term, b: _Term, wanted: set[Label], sizes: dict[Label, int]) -> _Term:
    a, b = a.keeping(wanted | set(b.labels)), b.keeping(wanted | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in wanted]
    depth = [label for label in a.labels if label in b.labels and label not in wanted]
    rows, columns = ([k for k in own.labels if k not in batch + depth] for own in (a, b))
    labels, axes = batch + rows + columns, [[label] for label in batch]  # merging them could copy
    if not depth:
        x, y = (own.arranged(*[[k] * (k in own.labels) for k in labels]) for own in (a, b))
        return _Term(x * y, labels)
    if not rows and not columns:
        return _Term(inner_product(a.arranged(*axes, depth), b.arranged(*axes, depth)), labels)
    out = apply(Matmul, a.arranged(*axes, rows, depth), b.arranged(*axes, depth, columns), None)
    return _Term(with_shape(out, tuple(sizes[label] for label in labels)), labels)


def einsum(equation: str, *operands: Tensor) -> Tensor:
    """Einstein summation: products and sums over labelled axes, as in NumPy.

    `equation` has a letter for each axis of each operand, with commas between operands, and after
    `->` the letters of the result. A letter that the result lacks is summed over, and one that
    repeats within an operand takes a diagonal. `...` stands for any further axes, which broadcast.
    Without `->`, the result has those axes, and then the letters that occur once, in alphabetical
    order.

    Operands are multiplied from left to right, with no search for a cheaper order.

    >>> x = to_tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> paddle.einsum("ij,j->i", x, to_tensor([10.0, 1.0])).tolist()
    [12.0, 34.0]
    >>> paddle.einsum("bqd,bkd->bqk", paddle.ones([2, 3, 8]), paddle.ones([2, 5, 8])).shape
    [2, 3, 5]
    """
    if len(operands) == 1 and isinstance(operands[0], list | tuple):
        operands = tuple(operands[0])
    terms, result = _read(equation, operands)
    sizes, dtype = eagerly(_sizes, terms), promoted_dtype(operands)
    total, *others = (
        _without_repeats(broadcast(x.astype(dtype), tuple(sizes[k] for k in labels)), labels)
        for x, labels in terms
    )
    for i, term in enumerate(others, 1):
        later = [label for each in others[i:] for label in each.labels]
        total = _product(total, term, {*result, *later}, sizes)
    out = total.keeping(set(result)).arranged(*[[label] for label in result])
    return out if others else out.clone()
