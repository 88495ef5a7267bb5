"""Formulas: small graphs of elementwise ops, and of sums and extremes over the last axes.

Both devices print their kernels from what is here. A formula's values are numbered: first its
inputs, then the result of each step. A *total* is a sum that no step reads, such as the gradient of
a broadcast input. It may be over any axes.

Values of half precision are held in float32, and each is rounded as its own op would round it.
"""

import dataclasses
import functools
import linecache
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernels_cpu.dtypes import computed_in, is_floating, is_half
from kernels_cpu.runtime.numpy_calls import quietly

Shape = tuple[int, ...]
Typed = tuple[Shape, np.dtype[Any]]

SMALL = 16384  # with fewer elements, no kernel is worth compiling

# By kernel name. Each device has the functions that these call, and `real`, which makes a number.
EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "less_than": "{} < {}",
    "less_equal": "{} <= {}",
    "select": "where({}, {}, {})",
    "relu": "where({0} <= real(0), real(0), {0})",
    "relu_grad": "where({1} <= real(0), real(0), {0})",
    "leak": "where({1} > real(0), {0}, strong_multiply({0}, {2}))",
    "leak at_zero": "where({1} < real(0), strong_multiply({0}, {2}), {0})",
    "replace_values": "{1}",
    **dict.fromkeys(["copy", "detach", "broadcast", "cast"], "{}"),
}
FUNCTIONS = (
    *("absolute", "ceil", "cos", "erf", "exp", "expm1", "floor", "gelu", "log", "log1p", "rint"),
    *("sigmoid", "sign", "sin", "sqrt", "tanh"),
)
BINARY_FUNCTIONS = (
    *("floor_divide", "gelu_grad", "maximum", "minimum", "power", "remainder"),
    *("atan2", "copysign", "hypot", "strong_multiply"),
)
EXPRESSIONS |= {name: name + "({})" for name in FUNCTIONS}
EXPRESSIONS |= {name: name + "({}, {})" for name in BINARY_FUNCTIONS}
ON_BOOLEANS = {
    "bitwise_and": "{} & {}",
    "bitwise_or": "{} | {}",
    "bitwise_xor": "{} ^ {}",
    "bitwise_not": "{} ^ (real(0) == real(0))",
    "not_equal": "{} ^ {}",
    **{name: EXPRESSIONS[name] for name in ("select", "copy", "detach", "broadcast")},
}
# How the values of a row are combined, and what that starts from.
REDUCTIONS = {
    "reduce_sum": ("{} + {}", "real(0)"),
    "reduce_max": ("maximum({}, {})", "real(-inf)"),
    "reduce_min": ("minimum({}, {})", "real(inf)"),
}
# The kernels that widen half precision and round to it by themselves, on both devices.
TAKING_HALF = {*EXPRESSIONS, "add_relu", "fused", "padded_take"}
_VIEWS = {"detach", "broadcast", "replace_values"}
_NEVER_ROUNDING = {"absolute", "copy", "maximum", "minimum", "negative", "relu", "select", *_VIEWS}
_LITERALS = 0, 1, -1, 2, 0.5  # other numbers are arguments, so that a new one needs no compiling


class Step(NamedTuple):
    op: str
    kernel: str
    operands: tuple[int, ...]
    attributes: tuple[tuple[str, Any], ...] = ()
    location: Any = None  # the user's line, unless the formula serves many


class Formula(NamedTuple):
    name: str
    inputs: int
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    compiles_small: bool = False  # it gets a kernel of its own at any size

    def __repr__(self) -> str:
        return f"<{self.name}: {' '.join(step.op for step in self.steps)}>"

    def numbered(self) -> Iterator[tuple[int, Step]]:
        return enumerate(self.steps, self.inputs)


class Activation(NamedTuple):
    """What a normalization's kernels apply as they go: formulas of x, and of x and dout."""

    forward: Formula
    backward: Formula


@functools.cache
def single(kernel: str, inputs: int, **attributes: Any) -> Formula:
    """The formula that is one call of a kernel."""
    step = Step(kernel, kernel, tuple(range(inputs)), tuple(attributes.items()))
    return Formula(kernel, inputs, (step,), (inputs,))


def is_interpreted(formula: Formula, size: int) -> bool:
    """On few elements it runs as its unfused ops do, through NumPy, and so rounds as they do."""
    return size < SMALL and not formula.compiles_small


def interpret(formula: Formula, kernels: Any, arrays: Sequence[Any]) -> tuple[Any, ...]:
    """With a kernel for each step."""
    values = list(arrays)
    for _, kernel, operands, attributes, _ in formula.steps:
        values.append(getattr(kernels, kernel)(*[values[i] for i in operands], **dict(attributes)))
    first = formula.inputs
    return tuple(
        kernels.copy(values[i], order=None)
        if formula.steps[i - first].kernel in _VIEWS
        else values[i]
        for i in formula.outputs
    )


def are_last(axes: Shape, rank: int) -> bool:
    """Whether they make rows. All axes do not, since one long row keeps only one thread busy."""
    return 0 < len(axes) < rank == axes[0] + len(axes)


def _held(number: float, dtype: np.dtype[Any]) -> float:
    return float(quietly(np.array, number, dtype)) if is_half(dtype) else number


class Analysis:
    """A formula for inputs of some shapes and dtypes. One kernel runs over the shape `domain`,
    whose last `row_axes` make a row. With `prefers_rows`, no sum of rows counts as a total."""

    def __init__(self, formula: Formula, inputs: Sequence[Typed], prefers_rows: bool) -> None:
        self.numbers, self.totals = dict[int, float](), dict[int, Step]()
        self.shapes, self.dtypes = [shape for shape, _ in inputs], [dtype for _, dtype in inputs]
        rows, summed, steps = set(), set(), list(formula.steps)
        read = {n for step in formula.steps for n in step.operands}
        for i, step in formula.numbered():
            kernel, operands, attributes = step.kernel, step.operands, dict(step.attributes)
            shape = np.broadcast_shapes(
                attributes.get("shape", ()), *[self.shapes[n] for n in operands]
            )
            if kernel in REDUCTIONS and all(shape[axis] == 1 for axis in attributes["axes"]):
                steps[i - formula.inputs] = Step("copy", "copy", operands)  # of one term
            elif kernel in REDUCTIONS:
                axes = attributes["axes"]
                is_row = i in read or (prefers_rows and are_last(axes, len(shape)))
                if is_row or kernel != "reduce_sum":
                    rows.add((shape, len(axes)))
                else:
                    self.totals[i] = step
                    summed.add(shape)
                shape = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
            elif kernel == "full" and attributes["value"] not in _LITERALS:
                self.numbers[i] = _held(attributes["value"], attributes["dtype"])
            self.shapes.append(shape)
            is_test = "equal" in kernel or "less" in kernel
            dtype = attributes["dtype"] if "dtype" in attributes else self.dtypes[operands[-1]]
            self.dtypes.append(np.dtype(bool) if is_test else dtype)
        self.formula, self._read = formula._replace(steps=tuple(steps)), read
        self.domain: Shape = np.broadcast_shapes(*self.shapes)
        self.row_axes = max((count for _, count in rows), default=0)
        self.leading = self.domain[: len(self.domain) - self.row_axes]
        reals = set(map(computed_in, self.dtypes)) - {np.dtype(bool)}
        self.dtype = next(iter(reals), np.dtype(bool))
        outputs = {self.shapes[i] for i in formula.outputs if i not in self.totals}
        self.is_regular = (
            len(reals) == 1
            and is_floating(self.dtype)
            and bool(inputs)
            and summed <= {self.domain}
            and rows <= {(self.domain, self.row_axes)}
            and outputs <= {self.domain, self.leading + (1,) * self.row_axes}
        )
        self.size = math.prod(self.domain)

    def rounded_numbers(self) -> NDArray[Any]:
        with np.errstate(over="ignore"):
            return np.array(list(self.numbers.values()), self.dtype)

    def is_boolean(self, value: int) -> bool:
        return bool(self.dtypes[value].kind == "b")

    def _step(self, value: int) -> Step | None:
        first = self.formula.inputs
        return self.formula.steps[value - first] if value >= first else None

    def name(self, value: int) -> str:
        """What stands for a value in an expression."""
        if (step := self._step(value)) and step.kernel == "full":
            number = dict(step.attributes)["value"]
            if self.is_boolean(value):
                return f"(real(0) {'==' if number else '!='} real(0))"
            if value not in self.numbers:
                return f"real({number:g})"
            return f"k{list(self.numbers).index(value)}"
        return f"v{value}"

    def _expression(self, value: int, step: Step) -> str:
        names = [self.name(i) for i in step.operands]
        is_of_booleans = self.is_boolean(step.operands[-1])
        if is_of_booleans and step.kernel in ON_BOOLEANS:
            return ON_BOOLEANS[step.kernel].format(*names)
        if is_of_booleans:
            names = [f"where({name}, real(1), real(0))" for name in names]
        if step.kernel == "cast" and self.is_boolean(value):
            return f"{names[0]} != real(0)"
        flags = [name for name, is_set in step.attributes if is_set is True]
        text, dtype = (
            EXPRESSIONS[" ".join([step.kernel, *flags])].format(*names),
            self.dtypes[value],
        )
        # What is only stored is rounded by the store.
        is_rounded = is_half(dtype) and value in self._read and step.kernel not in _NEVER_ROUNDING
        return f"round_{dtype}({text})" if is_rounded else text

    def statements(self, targets: Iterable[int], load: Callable[[int], str | None]) -> list[str]:
        """Those that compute some values from the inputs and from finished reductions. `load` gives
        the expression for an input, unless that has been loaded before."""
        needed, lines = set(targets), []
        for i, step in reversed(list(self.formula.numbered())):
            if i in needed and step.kernel not in (*REDUCTIONS, "full"):
                needed.update(step.operands)
                lines.append(f"v{i} = {self._expression(i, step)}")
        loads = {i: load(i) for i in range(self.formula.inputs) if i in needed}
        return [f"v{i} = {source}" for i, source in loads.items() if source] + lines[::-1]

    def rounds(self) -> list[list[tuple[int, Step]]]:
        """The reductions, in groups that one pass over a row can do together."""
        depths, found = [0] * self.formula.inputs, dict[int, list[tuple[int, Step]]]()
        for i, step in self.formula.numbered():
            depths.append(max((depths[n] for n in step.operands), default=0))
            if step.kernel in REDUCTIONS and i not in self.totals:
                found.setdefault(depths[i], []).append((i, step))
                depths[i] += 1
        return [found[depth] for depth in sorted(found)]

    def outputs(self, is_whole: bool) -> dict[int, int]:
        """By position, those with the domain's shape, or else those with one value for each row."""
        pairs = ((n, i) for n, i in enumerate(self.formula.outputs) if i not in self.totals)
        return {n: i for n, i in pairs if (self.shapes[i] == self.domain) == is_whole}

    def without_totals(self) -> Formula:
        """It gives their terms in their place."""
        steps = (
            Step("copy", "copy", step.operands) if i in self.totals else step
            for i, step in self.formula.numbered()
        )
        return self.formula._replace(steps=tuple(steps))

    def summed_apart(self, kernels: Any, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """With a kernel of its own for each total."""
        outs = kernels.fused(*arrays, formula=self.without_totals())
        return tuple(
            kernels.reduce_sum(out, **dict(self.totals[i].attributes)) if i in self.totals else out
            for i, out in zip(self.formula.outputs, outs, strict=True)
        )

    def helper_source(self, number: str) -> str:
        """An elementwise formula as a function of its inputs and of `numbers`, an array from which
        the expression `number` reads."""
        body = [f"k{n} = {number.format(n)}" for n in range(len(self.numbers))]
        body += self.statements(self.formula.outputs, lambda _: None)
        body += [f"return {self.name(self.formula.outputs[0])}"]
        parameters = ", ".join(map(self.name, range(self.formula.inputs)))
        return "\n".join([f"def {self.title()}({parameters}, numbers):", *indented(body)])

    def title(self) -> str:
        return "fused_" + re.sub(r"\W", "", self.formula.name, flags=re.ASCII).strip("_")


@functools.lru_cache(maxsize=4096)
def analysed(formula: Formula, *inputs: Typed, prefers_rows: bool = False) -> Analysis:
    return Analysis(formula, inputs, prefers_rows)


@dataclasses.dataclass(frozen=True, eq=False)
class InPlace:
    """An elementwise formula whose outputs overwrite some of its inputs, in each row of arrays."""

    formula: Formula
    width: int  # of a row
    inputs: tuple[int, ...]  # their positions in a row
    targets: tuple[int, ...]  # for each output, the input that it overwrites
    repeats: tuple[bool, ...]  # for each input, whether it is one number for all elements
    rate: int | None  # the input that is float64, whatever the others are

    def analysed(self, dtype: np.dtype[Any]) -> Analysis:
        return analysed(self.formula, *[((), dtype)] * len(self.inputs))

    def rows(self, arrays: Sequence[Any]) -> list[list[Any]]:
        """The inputs in each row."""
        starts = range(0, len(arrays), self.width)
        return [[arrays[start + i] for i in self.inputs] for start in starts]

    def stores(self) -> Iterator[tuple[int, int]]:
        return zip(self.targets, self.formula.outputs, strict=True)


def indented(lines: Iterable[str]) -> list[str]:
    return ["    " + line for line in lines]


def defined(source: str, names: dict[str, Any]) -> Callable[..., None]:
    """The function that `source` defines. Tracebacks can show its lines."""
    file, own = f"<generated {len(linecache.cache)}>", dict[str, Any]()
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), {"inf": math.inf, **names}, own)
    return own.popitem()[1]  # type: ignore[no-any-return]


def calling(function: Any, name: str, helper: Any) -> Callable[..., None]:
    """A copy of a kernel's function, which finds another helper under this global name."""
    twin = FunctionType(function.__code__, function.__globals__ | {name: helper})
    return functools.update_wrapper(twin, function, ["__annotations__"], [])


def coalesced(sizes: Shape, strides: Sequence[Shape]) -> list[tuple[int, Shape]]:
    """Axes from the innermost out, merged where all arrays allow: a size and their strides."""
    dims: list[tuple[int, Shape]] = []
    for size, steps in reversed(list(zip(sizes, zip(*strides, strict=True), strict=True))):
        if size != 1 and dims and steps == tuple(dims[-1][0] * step for step in dims[-1][1]):
            dims[-1] = dims[-1][0] * size, dims[-1][1]
        elif size != 1:
            dims.append((size, steps))
    return dims
