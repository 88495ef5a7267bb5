"""Converting each op of a program to ONNX nodes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from imperative._version import __version__
from imperative.core.dtypes import FLOAT32, computed_in, is_half
from imperative.core.op import Op, Spec
from imperative.core.symbolic_sizes import is_symbolic
from imperative.core.trees import leaves
from imperative.core.views import Detach
from imperative.ir.decomposition import decompose
from imperative.ir.program import Operation, Program, Value
from imperative.onnx import (
    arithmetic,
    control_flow,
    creation,
    ctc,
    detection,
    images,
    indexing,
    nms,
    recurrent,
    reduction,
    unary,
)
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, element_type, is_empty
from imperative.ops.detection import Nms
from imperative.ops.indexing import Assign, Nonzero
from imperative.ops.manipulation import Cast
from imperative.ops.random import random_state
from imperative.serialization.programs import Graph
from imperative.static.passes import REMOVE_DEAD_OPS, optimized

RULES: dict[Any, Any] = {  # by `saved_as`
    name: rule
    for family in (
        arithmetic,
        control_flow,
        creation,
        ctc,
        detection,
        images,
        indexing,
        nms,
        recurrent,
        reduction,
        unary,
    )
    for name, rule in family.RULES.items()
}

# The rules write for these opsets. The onnx package converts to later ones.
_OLDEST, _NEWEST = 11, 17
_MOST_BYTES = 2**31 - 2**24  # of weights, in one protocol buffer


def _declared(name: str, value: Value) -> Any:
    def size(n: Any) -> Any:
        return n if not is_symbolic(n) else n.formula() if n.function is None else None

    shape = [size(n) for n in value.spec.shape]
    return helper.make_tensor_value_info(name, element_type(value.spec.dtype), shape)


def _apply(g: GraphBuilder, op: type[Op], inputs: list[Any], attributes: Any) -> list[str]:
    # Runtimes refuse many nodes whose results are empty, or optimize them wrongly.
    gives_sizes = op in (Nonzero, Nms) or op.saved_as in control_flow.RULES
    if all(is_empty(spec.shape) for spec in g.results) and not gives_sizes:
        return [g.full(shape, 0, dtype) for shape, dtype in g.results]
    made = RULES[op.saved_as](g, *inputs, **attributes)
    return made if isinstance(made, list) else [made]


def _apply_in_float32(
    g: GraphBuilder, op: type[Op], inputs: list[Any], attributes: Any
) -> list[str]:
    """As we compute half precision. Runtimes have few kernels for it, even to move it."""

    def widened(x: Any) -> Any:
        if x is None or not is_half(x.dtype):
            return x
        return Wire(g.cast(x, FLOAT32), Spec(x.shape, FLOAT32))

    if "dtype" in attributes:
        attributes = attributes | {"dtype": computed_in(attributes["dtype"])}
    results, g.results = g.results, [Spec(shape, computed_in(dtype)) for shape, dtype in g.results]
    pairs = zip(_apply(g, op, list(map(widened, inputs)), attributes), results, strict=False)
    return [g.cast(x, spec.dtype) if is_half(spec.dtype) else x for x, spec in pairs]


def _convert(g: GraphBuilder, operation: Operation, readers: dict[Value, set[str]]) -> None:
    g.results = [value.spec for value in operation.outputs]
    g.readers = [readers[value] for value in operation.outputs]
    # ONNX has no permission to round, so such a product stays in float32.
    op, attributes = operation.op, dict(operation.attributes)
    attributes.pop("precision", None)
    try:
        if op.saved_as not in RULES:
            is_own = hasattr(op, "cpu_kernel")
            raise NoFormError(
                "it is a CustomOp with no decompose" if is_own else "there is no rule for it"
            )
        inputs = [value and Wire(g.names[value], value.spec) for value in operation.inputs]
        if op in (Assign, Detach) and not inputs[0]:  # of the generator, after a block
            made = [""]
        elif op is Cast or op.saved_as in control_flow.RULES:
            made = _apply(g, op, inputs, attributes)
        else:
            made = _apply_in_float32(g, op, inputs, attributes)
    except NoFormError as error:
        raise NotImplementedError(
            f"{operation.call_text()!s:.200}, from {operation.location}, has no ONNX form: {error}"
        ) from None
    g.names |= zip(operation.outputs, made, strict=False)
    g.names |= {new: "" for new in operation.updated.values() if new not in g.names}


def _convert_all(g: GraphBuilder, program: Program, results: Sequence[Value]) -> None:
    readers = defaultdict(set, {value: {"output"} for value in results})
    for operation in program.ops:
        for value in operation.reads():
            readers[value].add(operation.op.name)
    for operation in program.ops:
        _convert(g, operation, readers)


def _check_state(program: Program) -> None:
    written = [
        v.name for v, x in program.state.items() if v in program.updates and x is not random_state()
    ]
    if written:
        raise NotImplementedError(f"the model changes {written}, and an ONNX graph has no state")
    specs = [value.spec for value in program.state]
    if (size := sum(math.prod(s.shape) * s.dtype.itemsize for s in specs)) > _MOST_BYTES:
        raise ValueError(f"the weights take {size:,} bytes, and one ONNX file holds under 2 GiB")


def decomposed(graph: Graph) -> Graph:
    """With each op that has no rule in parts, if it has any."""
    program = decompose(graph.program, lambda op: op.saved_as in RULES)
    results = tuple(leaves(graph.outputs))
    keep = [*(x for x in results if isinstance(x, Value)), *program.sizers(results)]
    return graph._replace(program=optimized(program, keep, [REMOVE_DEAD_OPS]))


def converted(graph: Graph, opset: int) -> Any:
    program = graph.program
    results = [x for x in leaves(graph.outputs) if isinstance(x, Value)]
    if not _OLDEST <= opset <= onnx.defs.onnx_opset_version():
        raise ValueError(
            f"opset_version must be from {_OLDEST} to {onnx.defs.onnx_opset_version()}, got {opset}"
        )
    if not results or any(not isinstance(x, Value | None) for x in leaves(graph.outputs)):
        raise ValueError(f"an ONNX model gives only tensors, and this one gives {graph.outputs}")
    _check_state(program)
    g = GraphBuilder(program, min(opset, _NEWEST), _convert_all)
    _convert_all(g, program, results)
    outputs = [_declared(g.output(value, f"output_{i}"), value) for i, value in enumerate(results)]
    inputs = [_declared(value.name, value) for value in program.inputs]
    initializers = [tensor for tensor in g.initializers if tensor.name in g.used]
    model = helper.make_model_gen_version(
        helper.make_graph(g.nodes, "model", inputs, outputs, initializers),
        opset_imports=[helper.make_opsetid("", g.opset)],
        producer_name="imperative",
        producer_version=__version__,
    )
    if opset > g.opset:
        model = onnx.version_converter.convert_version(model, opset)
        model.ir_version = helper.find_min_ir_version_for(model.opset_import)
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise NotImplementedError(
            f"the model has no ONNX form in opset {opset}; try a later one, or other dtypes. "
            f"{error}"
        ) from None
    return model
