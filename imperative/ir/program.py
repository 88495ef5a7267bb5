"""A program: named values, and the ops that make them, in order.

It is in SSA form: each value is made once. An op that writes in place gives the written input a new
value, and `updates` says which value each input or piece of state ends on.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from imperative.core.arguments import one_of
from imperative.core.errors import Location
from imperative.core.instrumentation import Origin
from imperative.core.modes import Dialect, changed, eagerly, modes
from imperative.core.op import Call, Op, Spec
from imperative.core.schema import check_schema
from imperative.core.symbolic_sizes import Dim, Guard, dims_in, substitute
from imperative.core.tensor import Tensor
from imperative.ir.drawing import Box, Cluster, Drawable
from imperative.ops.random import random_state
from imperative.ops.random import seed as set_seed

FORWARD, BACKWARD, OPTIMIZE = "forward", "backward", "optimize"


@dataclass(eq=False)
class Value:
    name: str
    spec: Spec
    needs_grad: bool = False  # as things stood when it was made
    is_stopped: bool = False  # by `stop_gradient = True`, on the line below
    dialect: Dialect | None = None
    stopped_at: Location | None = None
    hooks: dict[object, Callable[..., Any]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"{self.name}: {self.spec}"


@dataclass(eq=False)
class Operation:
    """One step of a program: an op with its inputs, attributes, outputs and source line."""

    op: type[Op]
    inputs: tuple[Value | None, ...]
    attributes: dict[str, Any]
    outputs: tuple[Value, ...]
    updated: dict[int, Value]  # the new value of each written input, by position
    role: str
    is_differentiable: bool  # False under no_grad
    location: Location | None
    layer: str
    consumers: int = 0  # if it adds up gradients: how many contributions that makes
    device: str | None = None  # in a trace: what was current, if the op had it changed
    built_as: tuple[Any, ...] = ()  # its `settings` when a builder made it
    function: str = ""  # the public function that it is part of, or part of the gradient of
    # What passes decide.
    frees: tuple[Value, ...] = ()  # not needed after this step
    in_place: tuple[int, ...] = ()  # written inputs that need no copy first
    buffer: Value | None = None  # given to the kernel under the op's `buffer` keyword

    @property
    def type(self) -> str:
        """The name of its kernel, such as `matmul`."""
        return self.op.kernel

    @property
    def name(self) -> str:
        """What messages call it: the function that the user called, such as `layer_norm`.

        The op that makes a tensor of a Python number, as in `x * 2`, keeps its own name.
        """
        is_number = not self.inputs and not self.outputs[0].spec.shape
        function = "" if is_number else self.function
        name = self.op.known_as(self.attributes, function)
        return f"gradient of {name}" if function and self.role == BACKWARD else name

    @property
    def input_arg_names(self) -> list[str]:
        """The names of the variables that it reads."""
        return [value.name for value in self.reads()]

    @property
    def output_arg_names(self) -> list[str]:
        """The names of the variables that it makes."""
        return [value.name for value in self.makes()]

    def all_attrs(self) -> dict[str, Any]:
        """A copy of its attributes, which are the arguments that are not tensors."""
        return dict(self.attributes)

    def reads(self) -> list[Value]:
        return [value for value in (*self.inputs, self.buffer) if value is not None]

    def makes(self) -> list[Value]:
        return list(dict.fromkeys([*self.outputs, *self.updated.values()]))

    def blocks(self) -> dict[str, Block]:
        return {name: x for name, x in self.attributes.items() if type(x) is Block}

    def has_effects(self) -> bool:
        """Whether it, or an op in its blocks, must run even if nothing needs its results."""
        nested = (each for block in self.blocks().values() for each in block.program.ops)
        return bool(self.attributes.get("has_effects")) or any(map(Operation.has_effects, nested))

    def replace_blocks(self, replace: Callable[[Block], Block]) -> None:
        if blocks := self.blocks():
            self.attributes = self.attributes | {name: replace(x) for name, x in blocks.items()}

    def settings(self) -> tuple[Any, ...]:
        return self.op, *self.attributes, *self.attributes.values()

    def call(self) -> Call:
        return checked_call(self.op, self.inputs, self.attributes)

    def check(self, inputs: Sequence[Spec | None], attributes: dict[str, Any]) -> None:
        """One that comes from a file, or that was edited, must also fit its op's schema."""
        has_schema = self.op.compute is None or self.op.saved_as
        if has_schema and not are_identical(self.built_as, self.settings()):
            check_schema(self.op, inputs, attributes)

    def origin(self) -> Origin:
        gradient_of = (self.function or "an op") if self.role == BACKWARD else None
        return Origin(self.location, self.layer, gradient_of, function=self.function)

    def source(self) -> str:
        """Such as `model.py:31 Net.norm: layer_norm`, without a function that is the op itself."""
        place = " ".join(map(str, filter(None, [self.location, self.layer])))
        is_plain = self.name == self.op.printed_as(self.function)
        return place if is_plain else f"{place}: {self.name}".removeprefix(": ")

    def culprit(self) -> str:
        printed, _, rest = self.call_text().partition("(")
        return f"{self.name if self.role == FORWARD else printed}({rest}, from {self.location}"

    def call_text(self, attributes: dict[str, Any] | None = None) -> str:
        shown = substitute(attributes or self.attributes, _printable)
        arguments = [value.name for value in self.inputs if value is not None]
        arguments += [
            f"{name}={value}" for name, value in shown.items() if type(value) is not Block
        ]
        if self.buffer is not None:
            arguments.append(f"{self.op.buffer}={self.buffer.name}")
        return f"{self.op.printed_as(self.function)}({', '.join(arguments)})"

    def __repr__(self) -> str:
        return f"{', '.join(map(repr, self.makes()))} = {self.call_text()}"


def checked_call(op: type[Op], inputs: Sequence[Value | None], attributes: dict[str, Any]) -> Call:
    """An op is refused only if unknown sizes can be neither large nor 1."""
    specs = [value and value.spec for value in inputs]
    try:
        return eagerly(Call, op, specs, attributes)
    except (ValueError, IndexError):
        with contextlib.suppress(ValueError, IndexError), changed(modes, "unknown_is_one", True):
            return eagerly(Call, op, specs, attributes)
        raise


class _Text(str):
    __repr__ = str.__str__


def _printable(value: Any) -> Any:
    if type(value) is Dim:
        return _Text(value.formula())
    return _Text(value.__name__) if callable(value) and hasattr(value, "__name__") else value


def are_identical(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """Equality will not do: 1 equals True, and an open size is given the benefit of the doubt."""
    return len(first) == len(second) and all(map(operator.is_, first, second))


@dataclass(eq=False)
class Block:
    """A program as an op's attribute: a branch, or a loop's test or body. It is not edited.

    All that it uses is among its inputs, whose shapes also give the sizes that it has from outside.
    It has no state and stores nothing.
    """

    program: Program
    outputs: tuple[Value, ...]
    testing: Block | None = None  # takes its place in a clone for testing

    def with_program(self, program: Program) -> Block:
        return dataclasses.replace(self, program=program)

    def __repr__(self) -> str:
        lines = [*self.program.op_lines(), f"return {', '.join(x.name for x in self.outputs)}"]
        return "\n  ".join([f"({', '.join(map(repr, self.program.inputs))}):", *lines])


class Alternative(NamedTuple):
    """The ops of dropout or batch norm, and those that replace them in a clone for testing."""

    training: list[Operation]
    testing: list[Operation]


class ProgramGraph:
    """The internal interface of a Program, for builders, passes and file formats."""

    prefix = ""  # of the names in a block, which keeps its symbols apart from those outside

    def __init__(self) -> None:
        self.ops: list[Operation] = []
        self.values: dict[str, Value] = {}  # by name; `x@GRAD` may be a second name
        self.inputs: list[Value] = []
        self.state: dict[Value, Tensor] = {}  # parameters, and other tensors from outside
        self.rates: dict[Value, Any] = {}  # inputs that an optimizer's `get_lr` feeds
        self.updates: dict[Value, Value] = {}
        self.definers: dict[str, Value] = {}  # the value whose shape gives each symbol
        self.guards: list[Guard] = []
        self.alternatives: list[Alternative] = []
        self.is_parallel = False  # a DataParallel has added to it
        self.gradients: list[set[Value]] = []  # of the parameters, for each backward pass
        self.spared: frozenset[Value] = frozenset()  # whose buffers are not to be reused
        self._version: tuple[int, list[Any]] = 0, []  # with what the program then consisted of

    @property
    def version(self) -> int:
        """Every edit raises it. Passes and users edit plain lists and dicts, so this compares."""
        parts: list[Any] = [self.spared, *self.inputs, *self.updates, *self.updates.values()]
        for step in self.ops:
            parts += step.op, step.buffer, *step.inputs, *step.outputs, *step.attributes.values()
            parts += step.attributes
        if not are_identical(parts, self._version[1]):
            self._version = self._version[0] + 1, parts
        return self._version[0]

    def add_value(self, name: str, spec: Spec) -> Value:
        value = self.values[name] = Value(name, spec)
        return value

    def fresh_name(self, stem: str) -> str:
        stem, number = self.prefix + stem, len(self.values)
        while f"{stem}_{number}" in self.values:
            number += 1
        return f"{stem}_{number}"

    def new_value(self, stem: str, spec: Spec) -> Value:
        return self.add_value(self.fresh_name(stem), spec)

    def owns(self, value: Value) -> bool:
        return self.values.get(value.name) is value

    def latest(self, value: Value) -> Value:
        return self.updates.get(value, value)

    def sources(self) -> list[Value]:
        return [*self.inputs, *self.state, *self.rates]

    def tensors_for(self, inputs: Iterable[Tensor]) -> dict[Value, Tensor]:
        """The tensor behind each input, given in order, and behind each piece of state."""
        return dict(zip(self.inputs, inputs, strict=True)) | self.state

    def sizers(self, holder: Any) -> Iterator[Value]:
        """The values whose shapes some attributes or guards depend on."""
        return (self.definers[name] for dim in dims_in(holder) for name in dim.symbols)

    def slice_for(
        self, results: Iterable[Value], with_effects: bool = False
    ) -> tuple[list[Operation], set[Value]]:
        """The ops that some values need, in order, and all the values that those need.

        `with_effects`, it also keeps the ops that have any.
        """
        needed, ops = set(results), []
        unmade = {value for value in needed if value not in self.state}
        for operation in reversed(self.ops):
            if not (unmade or with_effects):
                break
            made = operation.makes()
            if not unmade.isdisjoint(made) or (with_effects and operation.has_effects()):
                ops.append(operation)
                read = {*operation.reads(), *self.sizers(operation.attributes)}
                needed |= read
                unmade.update(value for value in read if value not in self.state)
                unmade.difference_update(made)
        return ops[::-1], needed

    def with_nested(self) -> Iterator[Self]:
        """It, and the programs of its blocks at any depth."""
        yield self
        for operation in self.ops:
            for block in operation.blocks().values():
                yield from block.program.with_nested()  # type: ignore[misc]

    def all_ops(self) -> Iterator[Operation]:
        return (operation for program in self.with_nested() for operation in program.ops)

    def op_lines(self) -> Iterator[str]:
        role = FORWARD if self.prefix else None
        for operation in self.ops:
            if operation.role != role:
                role = operation.role
                yield f"# {role}"
            yield f"{operation}  # {operation.source()}" if role == FORWARD else repr(operation)
            for name, block in operation.blocks().items():
                yield from (f"  {line}" for line in f"{name}{block}".splitlines())

    def keep_only_forward(self, replacements: dict[Operation, list[Operation]]) -> None:
        ops, present = [], set(self.sources())
        earlier: dict[Value | None, Value | None] = {}  # state as it is without a dropped write
        for original in self.ops:
            is_forward = (
                original.role == FORWARD or self.prefix
            )  # a block's results may be gradients
            kept = replacements.get(original, [original] if is_forward else [])
            for operation in kept:
                inputs = tuple(earlier.get(value, value) for value in operation.inputs)
                if present.issuperset(filter(None, inputs)):
                    undone: Any = {"frees": (), "in_place": (), "buffer": None}  # by passes
                    ops.append(dataclasses.replace(operation, inputs=inputs, **undone))
                    present.update(operation.makes())
            for position, new in original.updated.items():
                if new not in present:
                    earlier[new] = earlier.get(original.inputs[position], original.inputs[position])
        ends = {source: earlier.get(end, end) for source, end in self.updates.items()}
        self.updates = {key: end for key, end in ends.items() if end in present and end is not key}
        self.ops, self.alternatives, self.rates = ops, [], {}
        read = {value for operation in ops for value in operation.reads()} | self.updates.keys()
        self.state = {value: x for value, x in self.state.items() if value in read}
        known = {*self.sources(), *(value for operation in ops for value in operation.makes())}
        self.values = {name: value for name, value in self.values.items() if value in known}
        self.guards = [
            g for g in self.guards if all(v in known for v in self.sizers((g.left, g.right)))
        ]


class Program(ProgramGraph, Drawable):
    """A list of ops for an `Executor` to run, which is built under `program_guard` or by tracing.

    `ops` lists them in order. Printing a program shows each op with the line that it came from, and
    `to_dot()` draws it. The ops are primitives, so a call such as `F.linear` may appear as others.

    >>> program = paddle.static.Program()
    >>> with paddle.static.program_guard(program):
    ...     y = paddle.static.data("x", [None]).exp().sum()
    >>> [op.type for op in program.ops]
    ['exp', 'reduce_sum']
    >>> x = np.zeros(3, "float32")
    >>> float(paddle.static.Executor().run(program, {"x": x}, [y])[0])
    3.0
    """

    _seed = 0
    _variable: ClassVar[Callable[[Program, Value], Tensor]]  # set by `static_builder`

    def clone(self, for_test: bool = False) -> Program:
        """A copy that shares its variables and parameters with this program.

        With `for_test=True`, the copy has no backward pass, optimizer or dropout, and its batch
        norms use their running statistics.

        >>> program = paddle.static.Program()
        >>> with paddle.static.program_guard(program):
        ...     y = F.dropout(paddle.static.data("x", [3]), 0.5)
        >>> feed = {"x": np.ones(3, "float32")}
        >>> paddle.static.Executor().run(program.clone(for_test=True), feed, [y])[0].tolist()
        [1.0, 1.0, 1.0]
        """
        twin = Program()
        vars(twin).update({name: copy.copy(part) for name, part in vars(self).items()})
        twin.ops = [dataclasses.replace(op, attributes=dict(op.attributes)) for op in self.ops]
        copies = dict(zip(self.ops, twin.ops, strict=True))
        twin.alternatives = [
            Alternative([copies[op] for op in training if op in copies], testing)
            for training, testing in self.alternatives
        ]
        if for_test:
            twin.keep_only_forward(
                {
                    op: testing if op is training[-1] else []
                    for training, testing in twin.alternatives
                    for op in training
                }
            )
            for operation in twin.ops:
                operation.replace_blocks(lambda block: block.testing or block)
        return twin

    def all_parameters(self) -> list[Tensor]:
        """A list of the parameters that the program uses, trainable or not."""
        return [tensor for tensor in self.state.values() if hasattr(tensor, "trainable")]

    def state_dict(self, mode: str = "all") -> dict[str, Tensor]:
        """The tensors that last from run to run, by name, for `save` or `static.set_program_state`.

        `mode` is `"all"`, `"param"` for only the parameters, or `"opt"` for the rest, such as an
        optimizer's moments.
        """
        generator, unwanted = random_state(), {"all": None, "param": False, "opt": True}
        is_left_out = unwanted[one_of(mode, "mode", unwanted)]
        return {
            value.name: x
            for value, x in self.state.items()
            if x is not generator and hasattr(x, "trainable") is not is_left_out
        }

    def global_block(self) -> Program:
        """The program itself, which is its only block. Branches and loop bodies belong to their
        ops.
        """
        return self

    current_block, num_blocks = global_block, 1

    def block(self, index: int) -> Program:
        """The program itself, for `index` 0. See `global_block`."""
        return self.blocks[index]

    @property
    def blocks(self) -> list[Program]:
        """A list of only the program itself. See `global_block`."""
        return [self]

    @property
    def vars(self) -> dict[str, Tensor]:
        """A dict of the variables and parameters by name."""
        return {name: self.var(name) for name in self.values}

    def has_var(self, name: str) -> bool:
        """Whether the program has a variable or parameter of this name."""
        return name in self.values

    def to_string(self, throw_on_error: bool = False, with_details: bool = False) -> str:
        """The text that printing the program shows. The arguments have no effect."""
        return repr(self)

    def var(self, name: str) -> Tensor:
        """The variable or parameter of this name. An unknown name raises `ValueError`."""
        if name not in self.values:
            raise ValueError(f"the program has no variable {name!r}; print it to see those it has")
        value = self.values[name]
        return self.state[value] if value in self.state else self._variable(value)

    def list_vars(self) -> list[Tensor]:
        """A list of the variables and parameters."""
        return [self.var(value.name) for value in dict.fromkeys(self.values.values())]

    @property
    def random_seed(self) -> int:
        """The seed that was assigned here, or 0 for none.

        All programs draw from one generator, so assigning a seed other than 0 calls `paddle.seed`.
        """
        return self._seed

    @random_seed.setter
    def random_seed(self, seed: int) -> None:
        if seed:
            set_seed(seed)
        self._seed = seed

    def __repr__(self) -> str:
        lines = [f"input {value}" for value in self.inputs]
        lines += [f"state {value}" for value in (*self.state, *self.rates)]
        lines += self.op_lines()
        lines += [f"store {source.name} = {end.name}" for source, end in self.updates.items()]
        return "\n".join(["Program(", *(f"  {line}" for line in lines), ")"])

    def _boxes(self) -> list[Box]:
        boxes = [Box(value.name, [str(value.spec)], "source", ()) for value in self.sources()]
        makers = {value: i for i, value in enumerate(self.sources())}
        for operation in self.ops:
            inputs = [makers[value] for value in operation.reads()]
            makers |= dict.fromkeys(operation.makes(), len(boxes))
            details = [repr(operation.outputs[0]), operation.source()]
            is_in_layer = operation.layer and operation.role == FORWARD
            clusters = [Cluster(operation.layer, operation.layer)] if is_in_layer else []
            boxes.append(Box(operation.type, details, operation.role, inputs, clusters))
        return boxes
