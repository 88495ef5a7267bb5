"""The pass that has a large product by a matrix apply the elementwise op after it."""

import dataclasses
from collections.abc import Collection
from typing import Any

from imperative.core.dtypes import is_floating
from imperative.core.symbolic_sizes import is_same
from imperative.ir.program import BACKWARD, Operation, Program, Value
from imperative.ops.arithmetic import Add
from imperative.ops.fused_products import EPILOGUES, FusedMatmul, MatmulGelu
from imperative.ops.linalg import Matmul
from imperative.ops.unary import Gelu
from imperative.static.attention_patterns import Graph
from imperative.static.chains import is_large
from imperative.static.fusion import join, setting_of


def _is_large_product(operation: Operation) -> bool:
    if operation.op is not Matmul or operation.reads()[1].spec.ndim > 2:
        return False
    return is_floating(operation.outputs[0].spec.dtype) and is_large(operation.outputs[0])


def _with_epilogue(first: Operation, second: Operation) -> dict[str, Any] | None:
    if not _is_large_product(first) or second.op not in EPILOGUES.values() or second.buffer:
        return None
    (product,), inputs = first.outputs, second.reads()
    other = next((value for value in inputs if value is not product), None)
    if inputs[0] is not product and second.op is not Add:
        return None
    if other is not None and not is_same(other.spec.shape, product.spec.shape):
        return None
    attributes = first.attributes | {"epilogue": second.op.name}
    return {"op": FusedMatmul, "inputs": (*first.inputs, other), "attributes": attributes}


def _with_kept_product(program: Program) -> None:
    """For a GELU whose gradient reads the product too."""
    graph, replaced = Graph(program), dict[Operation, Operation | None]()
    for first in filter(_is_large_product, program.ops):
        (product,) = first.outputs
        readers = [each for each in graph.readers[product] if each.role != BACKWARD]
        if [each.op for each in readers] == [Gelu] and not product.hooks:
            (second,) = readers
            if setting_of(first) == setting_of(second):
                outputs = second.outputs[0], product
                replaced[first] = dataclasses.replace(first, op=MatmulGelu, outputs=outputs)
                replaced[second] = None
    program.ops = [new for each in program.ops if (new := replaced.get(each, each))]


def fuse_products(program: Program, keep: Collection[Value]) -> None:
    if any(operation.frees for operation in program.ops):
        return  # its memory is planned already, for the ops that it has
    join(program, keep, _with_epilogue)
    _with_kept_product(program)
