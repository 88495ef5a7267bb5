"""Walking a program, and writing each op as ONNX nodes."""

import math
from typing import Any

import onnx
from onnx import helper

from imperative._version import __version__
from imperative.core.program import Operation, Program, Value
from imperative.core.symbols import is_symbolic
from imperative.core.trees import leaves
from imperative.onnx import arithmetic, images, indexing
from imperative.onnx.graph import GraphBuilder, NoFormError, Wire, element_type
from imperative.ops.sampling import random_state
from imperative.serialization.op_forms import NAMES
from imperative.serialization.programs import Graph

RULES: dict[str, Any] = {**arithmetic.RULES, **images.RULES, **indexing.RULES}

# The rules write for these opsets. The onnx package converts to later ones.
_OLDEST, _NEWEST = 11, 17
_MOST_BYTES = 2**31 - 2**24  # of weights, in one protocol buffer


def _declared(name: str, value: Value) -> Any:
    def size(n: Any) -> Any:
        return n if not is_symbolic(n) else n.formula() if n.function is None else None

    shape = [size(n) for n in value.spec.shape]
    return helper.make_tensor_value_info(name, element_type(value.spec.dtype), shape)


def _convert(g: GraphBuilder, operation: Operation, wanted: set[Value]) -> None:
    name = NAMES.get(operation.op, operation.type)
    g.results = [value.spec for value in operation.outputs]
    g.are_wanted = [value in wanted for value in operation.outputs]
    try:
        if name not in RULES or (operation.op not in NAMES and name != "transfer"):
            raise NoFormError("there is no rule for it")
        inputs = [value and Wire(g.names[value], value.spec) for value in operation.inputs]
        made = RULES[name](g, *inputs, **operation.attributes)
    except NoFormError as error:
        raise NotImplementedError(
            f"{operation.call_text()!s:.200}, from {operation.location}, has no ONNX form: {error}"
        ) from None
    g.names |= zip(operation.outputs, made if isinstance(made, list) else [made], strict=False)
    g.names |= {new: "" for new in operation.updated.values() if new not in g.names}


def _check_state(program: Program) -> None:
    written = [
        v.name
        for v, x in program._state.items()
        if v in program._updates and x is not random_state()
    ]
    if written:
        raise NotImplementedError(f"the model changes {written}, and an ONNX graph has no state")
    specs = [value.spec for value in program._state]
    if (size := sum(math.prod(s.shape) * s.dtype.itemsize for s in specs)) > _MOST_BYTES:
        raise ValueError(f"the weights take {size:,} bytes, and one ONNX file holds under 2 GiB")


def converted(graph: Graph, opset: int) -> Any:
    program, results = graph.program, [x for x in leaves(graph.outputs) if isinstance(x, Value)]
    if not _OLDEST <= opset <= onnx.defs.onnx_opset_version():
        raise ValueError(
            f"opset_version must be from {_OLDEST} to {onnx.defs.onnx_opset_version()}, got {opset}"
        )
    if not results or any(not isinstance(x, Value | None) for x in leaves(graph.outputs)):
        raise ValueError(f"an ONNX model gives only tensors, and this one gives {graph.outputs}")
    _check_state(program)
    g = GraphBuilder(program, min(opset, _NEWEST))
    wanted = {*results, *(value for operation in program.ops for value in operation.reads())}
    for operation in program.ops:
        _convert(g, operation, wanted)
    outputs = [_declared(g.output(value, f"output_{i}"), value) for i, value in enumerate(results)]
    inputs = [_declared(value.name, value) for value in program._inputs]
    model = helper.make_model_gen_version(
        helper.make_graph(g.nodes, "model", inputs, outputs, g.initializers),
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
