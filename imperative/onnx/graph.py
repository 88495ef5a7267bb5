"""Adding ONNX nodes. A symbolic size becomes nodes that compute it, as int64 of shape [1]."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from imperative.core.dtypes import INT32, INT64, NumpyDType
from imperative.core.op import Spec
from imperative.core.symbolic_sizes import is_same, is_symbolic
from imperative.ir.program import Block, Program, Value
from imperative.ops.random import random_state

END = 2**63 - 1


class NoFormError(Exception):
    """Why an op cannot be written."""


class Wire(str):
    """An op's input: the name of an ONNX value, with its shape and dtype."""

    shape: tuple[Any, ...]
    dtype: NumpyDType

    def __new__(cls, name: str, spec: Spec) -> "Wire":
        wire = super().__new__(cls, name)
        wire.shape, wire.dtype = spec
        return wire

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)


def element_type(dtype: NumpyDType) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtype))


def _declared(name: str, spec: Spec) -> Any:
    shape = [None if is_symbolic(size) else size for size in spec.shape]
    return helper.make_tensor_value_info(name, element_type(spec.dtype), shape)


def are_fixed(sizes: Iterable[Any]) -> bool:
    return not any(map(is_symbolic, sizes))


def is_empty(shape: Sequence[Any]) -> bool:
    """Whatever the open sizes are."""
    return any(is_same(size, 0) for size in shape)


def fixed(*sizes: Any) -> list[int]:
    if not are_fixed(sizes):
        raise NoFormError("it needs sizes that input_spec leaves open")
    return list(sizes)


def plain(kind: str) -> Callable[..., str]:
    """The rule for an op that is one node."""
    return lambda g, *inputs: g(kind, *inputs)


def widened(rule: Callable[..., str]) -> Callable[..., str]:
    """Runtimes have few kernels for booleans and short integers, so those go through int32."""

    def wide_rule(g: GraphBuilder, *inputs: Wire, **attributes: Any) -> str:
        if inputs[0].dtype.itemsize >= 4:
            return rule(g, *inputs, **attributes)
        wide = [x and Wire(g.cast(x, INT32), Spec(x.shape, INT32)) for x in inputs]
        return g.cast(rule(g, *wide, **attributes), g.results[0].dtype)

    return wide_rule


class GraphBuilder:
    results: list[Spec]  # of the op that is being written
    readers: list[set[str]]  # for each result, the names of the ops that read it

    def __init__(self, program: Program, opset: int, convert: Callable[..., None]) -> None:
        """`convert(builder, program, results)` adds the nodes of a program's ops."""
        self.opset, self._definers, self._convert = opset, program.definers, convert
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self.used: set[str] = set()  # the names that nodes read
        self._numbers = itertools.count()
        self._sizes: dict[int, tuple[Any, str]] = {}
        self._constants: dict[tuple[Any, ...], str] = {}
        self._sources = {value.name for value in (*program.inputs, *program.state)}
        self._after: dict[str, set[str]] = {"Conv": set(), "MatMul": set()}
        self.known: dict[str, Any] = {}  # the array of each constant
        self.names: dict[Value, str] = {value: value.name for value in program.inputs}
        for value, x in program.state.items():
            self.names[value] = "" if x is random_state() else self._store(x.numpy(), value.name)

    def _store(self, array: Any, name: str) -> str:
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def fresh(self, stem: str) -> str:
        return f"/{stem}_{next(self._numbers)}"

    def inlined(self, block: Block, inputs: Sequence[str]) -> list[Wire]:
        """Add a block's nodes, and give its results."""
        outer = self.names, self._definers, self._sizes, self.results
        self.names = dict(zip(block.program.inputs, inputs, strict=True))
        self._definers, self._sizes = block.program.definers, {}
        self._convert(self, block.program, block.outputs)
        results = [Wire(self.names[value], value.spec) for value in block.outputs]
        self.names, self._definers, self._sizes, self.results = outer
        return results

    def define(self, symbol: Any, size: str) -> None:
        self._sizes[id(symbol)] = symbol, size

    def needs(self, opset: int) -> None:
        if self.opset < opset:
            raise NoFormError(f"it needs opset_version={opset} or later, not {self.opset}")

    def is_convolved(self, x: str) -> bool:
        return x in self._after["Conv"]

    def is_activation(self, x: str) -> bool:
        """Whether it comes after a convolution or a product. There, runtimes fuse the usual nodes,
        and any others that mend a rare value cost much of a network's speed."""
        return self.is_convolved(x) or x in self._after["MatMul"]

    def several(self, kind: str, count: int, *inputs: str | None, **attributes: Any) -> list[str]:
        outputs = [self.fresh(kind) for _ in range(count)]
        names = [str(name or "") for name in inputs]
        while names and not names[-1]:
            names.pop()
        self.used.update(names)
        self.nodes.append(helper.make_node(kind, names, outputs, outputs[0], **attributes))
        for source, later in self._after.items():
            if kind.startswith(source) or not later.isdisjoint(names):
                later.update(outputs)
        return outputs

    def __call__(self, kind: str, *inputs: str | None, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def subgraph(self, inputs: Sequence[Wire], build: Callable[[], list[Wire]]) -> Any:
        """The nodes that `build` adds. The generator's state has no name, and is left out."""
        outer, self.nodes = self.nodes, []
        outputs = [_declared(self("Identity", x), x.spec) for x in build() if x]
        nodes, self.nodes = self.nodes, outer
        declared = [_declared(x, x.spec) for x in inputs if x]
        return helper.make_graph(nodes, self.fresh("block"), declared, outputs)

    def unless(self, condition: str, usual: str, rarely: Callable[[], str]) -> str:
        """The op's result: `usual`, or if the condition holds, what the nodes of `rarely` give."""
        spec = self.results[0]
        then = self.subgraph([], lambda: [Wire(rarely(), spec)])
        otherwise = self.subgraph([], lambda: [Wire(usual, spec)])
        return self("If", condition, then_branch=then, else_branch=otherwise)

    def output(self, value: Value, name: str) -> str:
        while name in self._sources:
            name += "_"
        self.used.add(str(self.names[value]))
        self.nodes.append(helper.make_node("Identity", [str(self.names[value])], [name]))
        return name

    def constant(self, value: Any, dtype: NumpyDType = INT64) -> str:
        if is_symbolic(value):
            return self.cast(self.reshape(self.size(value), ()), dtype)
        array = np.asarray(value).astype(dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._constants:
            name = self._constants[key] = self._store(array, self.fresh("constant"))
            self.known[name] = array
        return self._constants[key]

    def cast(self, x: str, dtype: NumpyDType) -> str:
        return self("Cast", x, to=element_type(dtype))

    def reshape(self, x: str, shape: Sequence[Any]) -> str:
        """Before opset 14, a size of 0 in a Reshape means the input's size on that axis."""
        if self.opset >= 14:
            return self("Reshape", x, self.sizes(shape), allowzero=1)
        old = x.shape if isinstance(x, Wire) else ()
        axes = [i for i, size in enumerate(shape) if is_symbolic(size) or size == 0]
        if all(i < len(old) and is_same(old[i], shape[i]) for i in axes):
            return self("Reshape", x, self.sizes(shape))
        if len(axes) == 1:
            return self("Reshape", x, self.sizes([*shape[: axes[0]], -1, *shape[axes[0] + 1 :]]))
        # The first 0 becomes -1. Any other becomes 1, and is then broadcast to 0.
        sizes = self.sizes(shape)
        is_zero = self("Equal", sizes, self.constant(0))
        zeros_so_far = self("CumSum", self.cast(is_zero, INT64), self.constant(0))
        is_first = self("Equal", zeros_so_far, self.constant(1))
        stand_ins = self("Where", is_first, self.constant(-1), self.constant(1))
        return self("Expand", self("Reshape", x, self("Where", is_zero, stand_ins, sizes)), sizes)

    def expand(self, x: str, shape: Sequence[Any]) -> str:
        return self("Expand", x, self.sizes(shape))

    def full(self, shape: Sequence[Any], value: Any, dtype: NumpyDType) -> str:
        return (
            self.expand(self.constant(value, dtype), shape)
            if shape
            else self.constant(value, dtype)
        )

    def arange(self, count: Any) -> str:
        return self("Range", self.constant(0), self.constant(count), self.constant(1))

    def along(self, kind: str, x: str, axes: Sequence[int], **attributes: Any) -> str:
        """For the ops whose axes became an input in opset 13."""
        if self.opset >= 13 and kind in ("ReduceSum", "Squeeze", "Unsqueeze"):
            return self(kind, x, self.constant(axes), **attributes)
        return self(kind, x, axes=list(axes), **attributes)

    def pad(
        self, x: str, sides: Sequence[tuple[Any, Any]], value: str | None = None, **how: Any
    ) -> str:
        """`sides` is (before, after) for each axis. A negative one crops."""
        return self("Pad", x, self.sizes([side[i] for i in (0, 1) for side in sides]), value, **how)

    def slice(self, x: str, axis: int, start: Any, stop: Any, step: Any) -> str:
        (step,) = fixed(1 if step is None else step)
        if step < 0 and start is not None and (is_symbolic(start) or start < 0):
            # From before the first element, Python takes nothing, and Slice takes that element.
            flipped, end = self.slice(x, axis, None, None, -1), None if stop is None else -1 - stop
            return self.slice(flipped, axis, -1 - start, end, -step)
        first, last = (0, END) if step > 0 else (-1, -END)
        bounds = first if start is None else start, last if stop is None else stop
        return self("Slice", x, *map(self.size, (*bounds, axis, step)))

    def sizes(self, shape: Sequence[Any]) -> str:
        return (
            self.constant(shape)
            if are_fixed(shape)
            else self("Concat", *map(self.size, shape), axis=0)
        )

    def size(self, dim: Any) -> str:
        if not is_symbolic(dim):
            return self.constant([max(-END, min(dim, END))])
        waiting = [dim]  # in a long program, an expression is too deep for recursion
        while id(dim) not in self._sizes:
            last = waiting[-1]
            if parts := [n for n in last.operands if is_symbolic(n) and id(n) not in self._sizes]:
                waiting.append(parts[0])
            else:
                self._sizes[id(last)] = last, self._computed(waiting.pop())
        return self._sizes[id(dim)][1]

    def _computed(self, dim: Any) -> str:
        if dim.function is None:
            value = self._definers[dim.operands[0]]
            axis = next(i for i, size in enumerate(value.spec.shape) if size is dim)
            return self("Gather", self("Shape", self.names[value]), self.size(axis))
        if dim.function == "sliced":
            return self("Shape", self.slice(self.arange(dim.operands[0]), 0, *dim.operands[1:]))
        a, b = map(self.size, dim.operands)
        if dim.function in ("max", "broadcast"):
            takes_b = (
                self("Less", a, b) if dim.function == "max" else self("Equal", a, self.size(1))
            )
            return self("Where", takes_b, b, a)
        if dim.function == "//":  # Div truncates, but Mod has Python's sign
            return self("Div", self("Sub", a, self("Mod", a, b)), b)
        if dim.function == "%" and is_symbolic(dim.operands[1]):  # as in rolling an empty axis
            b = self("Where", self("Equal", b, self.size(0)), self.size(1), b)
        return self({"+": "Add", "*": "Mul", "%": "Mod", "signed": "Sub"}[dim.function], a, b)
