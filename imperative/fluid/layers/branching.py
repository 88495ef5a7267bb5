"""Branches, loops and tensor arrays."""

import contextlib
from collections.abc import Iterator
from typing import Any, Self

from imperative.core.dtypes import BOOL
from imperative.core.modes import Context, modes
from imperative.core.tensor import Tensor, dtype_of
from imperative.fluid.layers.variables import stored_in
from imperative.fluid.mode import in_dygraph_mode, in_fluid_mode, operator
from imperative.ir.static_builder import StaticBuilder, in_static_mode
from imperative.ops import shapes
from imperative.ops.indexing import nonzero
from imperative.ops.joining import concat
from imperative.static import control_flow, tensor_array
from imperative.static.blocks import Loop, only_if

__all__ = [
    "IfElse",
    "Switch",
    "While",
    "array_length",
    "array_read",
    "array_write",
    "case",
    "cond",
    "create_array",
    "is_empty",
    "switch_case",
    "tensor_array_to_tensor",
    "while_loop",
]

case = in_fluid_mode(control_flow.case)
cond = in_fluid_mode(control_flow.cond)
switch_case = in_fluid_mode(control_flow.switch_case)
while_loop = in_fluid_mode(control_flow.while_loop)

create_array, array_write = operator(tensor_array.create_array), operator(tensor_array.array_write)
array_read, array_length = operator(tensor_array.array_read), operator(tensor_array.array_length)


@operator
def tensor_array_to_tensor(
    input: tensor_array.Array, axis: int = 1, name: str | None = None, use_stack: bool = False
) -> tuple[Tensor, Tensor]:
    """Concatenate the tensors of an array along `axis`, or with `use_stack` stack them there.

    It returns the joined tensor, and a vector with each part's size along that axis.
    """
    return tensor_array.tensor_array_to_tensor(input, axis, use_stack)


@operator
def is_empty(x: Tensor, cond: Tensor | None = None) -> Tensor:
    """Whether `x` has no elements, as a bool tensor `[1]` that is also stored in any `cond`."""
    return stored_in(cond, shapes.is_empty(x))


@in_fluid_mode
def builder_of_block(name: str, *tensors: Any) -> StaticBuilder:
    """That of the program in which a `with` block is being written."""
    if in_dygraph_mode() or not in_static_mode():
        raise RuntimeError(f"{name} is only for programs; in eager code, use Python's if and while")
    return modes.builder  # type: ignore[no-any-return]


def _expect_flags(x: Any, name: str) -> None:
    if not isinstance(x, Tensor) or dtype_of(x) != BOOL:
        raise TypeError(f"{name} needs a bool variable, such as less_than gives, got {x!r:.80}")


class While:
    """A loop in a program, which repeats its `block()` while the bool variable `cond` is true.

    The block must change `cond` in place, as `less_than(i, n, cond=cond)` does. It changes other
    variables by `assign` and `increment`, which keep their shapes, and may write to arrays.
    `is_test` has no effect. Today's form is `static.nn.while_loop`, or Python's `while` in eager
    code.
    """

    def __init__(self, cond: Tensor, is_test: bool = False, name: str | None = None) -> None:
        _expect_flags(cond, "While")
        self.cond_var = cond

    @contextlib.contextmanager
    def block(self) -> Iterator[None]:
        """A context manager. The ops that are added within it are the loop's body."""
        loop = Loop(builder_of_block("While", self.cond_var))
        with loop.repeated_while(lambda: self.cond_var):
            yield
            if not loop.writes(self.cond_var):
                raise ValueError(
                    "a While's block never changes its condition, so it would not end; "
                    "update that in place, as in less_than(i, n, cond=cond)"
                )


class Switch:
    """A chain of `if`, `elif` and `else` in a program.

    Within `with Switch() as switch:`, write a block `with switch.case(condition):` for each case,
    and last perhaps `with switch.default():`. Only the first block whose condition is true runs.
    The blocks give their results by `assign` to variables from outside.
    """

    def __init__(self, name: str | None = None) -> None:
        self._is_unmatched: Tensor | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass

    @in_fluid_mode
    def case(self, condition: Tensor) -> Context:
        """A block that runs if the bool `condition` is true and no earlier case's was."""
        _expect_flags(condition, "Switch.case")
        before = self._is_unmatched
        self._is_unmatched = ~condition if before is None else before & ~condition
        is_first = condition if before is None else before & condition
        return only_if(builder_of_block("Switch"), is_first)

    def default(self) -> Context:
        """A block that runs if no case's condition is true."""
        if self._is_unmatched is None:
            raise ValueError("a Switch needs a case before its default")
        return only_if(builder_of_block("Switch", self._is_unmatched), self._is_unmatched)


class IfElse:
    """Sends each row of a batch through one of two blocks, as the bool `cond` `[batch, 1]` says.

    Within `true_block()` and `false_block()`, `input(x)` gives that block's rows of `x`, and
    `output` takes its results. Calling the object then returns a list of the results, with the rows
    back in their first order.
    """

    @in_fluid_mode
    def __init__(self, cond: Tensor, name: str | None = None) -> None:
        _expect_flags(cond, "IfElse")
        self._rows = [nonzero(x.flatten()).flatten() for x in (~cond, cond)]
        self._outputs: tuple[list[Tensor], list[Tensor]] = [], []
        self._side: bool | None = None

    @contextlib.contextmanager
    def _block(self, side: bool) -> Iterator[None]:
        self._side = side
        try:
            yield
        finally:
            self._side = None

    def true_block(self) -> Context:
        """A context manager for the computation on the rows where `cond` is true."""
        return self._block(True)

    def false_block(self) -> Context:
        """A context manager for the computation on the rows where `cond` is false."""
        return self._block(False)

    def _current_side(self) -> bool:
        if self._side is None:
            raise ValueError("IfElse takes inputs and outputs in its true_block or false_block")
        return self._side

    @in_fluid_mode
    def input(self, x: Tensor) -> Tensor:
        """The rows of `x` that belong to the current block."""
        return x.index_select(self._rows[self._current_side()])

    def output(self, *outs: Tensor) -> None:
        """Add results of the current block. Both blocks list theirs in the same order."""
        self._outputs[self._current_side()].extend(outs)

    @in_fluid_mode
    def __call__(self) -> list[Tensor]:
        if_false, if_true = self._outputs
        if not (if_false and if_true):
            return if_false or if_true
        if len(if_false) != len(if_true):
            raise ValueError(
                f"IfElse's blocks must have equally many outputs, got {len(if_true)} and "
                f"{len(if_false)}"
            )
        order = concat(self._rows).argsort()
        return [concat(pair).index_select(order) for pair in zip(if_false, if_true, strict=True)]
