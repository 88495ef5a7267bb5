"""Branches and loops whose code is a `with` block, which Python runs once, to build them.

They act by writing to variables from outside, and become the same ops as `cond` and `while_loop`.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from imperative.core.errors import op_error
from imperative.core.modes import building, changed, modes
from imperative.core.op import Spec
from imperative.core.rebinding import rebind
from imperative.core.symbolic_sizes import is_same, symbols_in
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.block_builder import BlockBuilder
from imperative.ir.static_builder import StaticBuilder, Variable
from imperative.ops.creation import zeros
from imperative.ops.inplace import assign
from imperative.static.staging import (
    LoopPart,
    as_flag,
    branch_builders,
    expect_alike,
    keeping_name,
    staged_branches,
    staged_loop,
)


def is_outer(tensor: Tensor) -> bool:
    """Whether a block is being built, and the tensor comes from outside it."""
    return isinstance(modes.builder, BlockBuilder) and not modes.builder.owns(tensor)


def assign_outer(value: Tensor, out: Tensor) -> Tensor:
    """Write to a tensor from outside the block. A variable of shape [0] first takes on the value's
    shape, and is zeros if the block does not run."""
    old, new = shape_of(out), shape_of(value)
    if isinstance(out, Variable) and is_same(old, (0,)) and _is_known_outside(new, out):
        with building(out._builder), keeping_name(out):
            rebind(out, zeros(new, dtype_of(value)))
    elif all(is_same(size, 1) for size in (*old, *new)):
        value = value.reshape(old)
    if shape_of(out) != shape_of(value):
        raise op_error(
            ValueError,
            f"a block cannot give {out.name} the shape {value.shape} in the place of {out.shape}; "
            "keep it in a tensor array, or return it from cond or while_loop",
        )
    with changed(modes, "follows_paddle", False):  # by which a size of -1 is another shape
        return assign(value, out)


def _is_known_outside(shape: tuple[int, ...], variable: Variable) -> bool:
    """Whether these sizes exist where the variable was made."""
    builder: Any = variable._builder
    known: set[str] = set()
    while builder is not None:
        known |= builder.program.definers.keys()
        builder = getattr(builder, "outer", None)
    return all(dim.symbols <= known for dim in symbols_in(shape))


@contextlib.contextmanager
def only_if(outer: StaticBuilder, pred: Tensor) -> Iterator[None]:
    """The block runs if the one element of `pred` is true."""
    with building(outer):
        flag, builders = as_flag(pred), branch_builders(outer)
        with builders[0].recording():
            yield
        staged_branches(flag, builders, [None, None]).appended(outer)


class Loop:
    """Its block may also make loop variables, whose last values are then the `results`."""

    def __init__(self, outer: StaticBuilder) -> None:
        self.outer, self._body = outer, LoopPart(outer, "body", [], ())
        self.results: list[Tensor] = []
        self._starts: list[Tensor] = []
        self._ends: dict[Tensor, Tensor] = {}

    @contextlib.contextmanager
    def repeated_while(self, cond: Callable[..., Tensor]) -> Iterator[None]:
        """`cond` gets the loop variables. It is called after the block, and runs before it."""
        with building(self.outer):
            with self._body.builder.recording():
                yield
            staged = staged_loop(self._starts, self._body, list(self._ends.values()), cond)
            self.results = staged.appended(self.outer)

    def variable(self, start: Tensor) -> Tensor:
        """A new loop variable."""
        first = self._body.builder.hoisted(start)
        if first is None:
            raise ValueError(
                f"{start.name} depends on the loop's steps, so it cannot be a first value; "
                "compute that before the loop"
            )
        variable = self._body.new_variable(Spec(shape_of(first), dtype_of(first)))
        self._starts.append(first)
        self._ends[variable] = variable
        return variable

    def update(self, variable: Tensor, new: Any) -> None:
        """Give a loop variable its value for the next iteration."""
        if variable not in self._ends:
            raise ValueError(f"{variable.name} is not a variable of this loop, such as a memory")
        expect_alike(variable, new, "a loop variable and its next value must agree")
        self._ends[variable] = new

    def writes(self, tensor: Tensor) -> bool:
        """Whether the block has written to a tensor from outside."""
        builder = self._body.builder
        return builder.captures.get(tensor) in builder.program.updates
