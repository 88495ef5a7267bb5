"""The programs of fluid and Paddle 2, `__model__` and `.pdmodel`: a protobuf message."""

import functools
from collections.abc import Iterable
from typing import Any

from imperative.serialization.files import FormatError
from imperative.serialization.paddle_programs.description import (
    Block,
    Declaration,
    Description,
    Node,
)
from imperative.serialization.tensor_streams import dtype_numbered

# The fields that are used, as "number name type". A star marks one that repeats.
_SCHEMA = {
    "Program": "1 blocks Block*",
    "Block": "3 variables Variable*, 4 ops Op*",
    "Variable": "1 name string, 2 type Type, 3 persistable bool, 5 is_parameter bool, "
    "6 stop_gradient bool",
    "Type": "1 kind int32, 3 dense Dense",
    "Dense": "1 tensor Tensor, 2 lod_level int32",
    "Tensor": "1 dtype int32, 2 shape int64*",
    "Op": "1 inputs Slot*, 2 outputs Slot*, 3 type string, 4 attributes Attribute*",
    "Slot": "1 name string, 2 variables string*",
    "Attribute": "1 name string, 2 kind int32, 3 int int32, 4 float float, 5 string bytes, "
    "6 ints int32*, 7 floats float*, 8 strings bytes*, 10 bool bool, 11 bools bool*, "
    "12 block int32, 13 long int64, 14 blocks int32*, 15 longs int64*, 16 doubles double*, "
    "17 variable string, 18 variables string*, 19 double double, 20 scalar Scalar, "
    "21 scalars Scalar*",
    "Scalar": "1 kind int32, 2 bool bool, 3 long int64, 4 double double, 5 complex Complex",
    "Complex": "1 real double, 2 imag double",
}
# The field that has the value, by the number in `kind`.
_ATTRIBUTE_FIELDS = dict(
    enumerate(
        "int float string ints floats strings bool bools block long blocks longs doubles "  # noqa: SIM905
        "variable variables double scalar scalars".split()
    )
)
_SCALAR_FIELDS = {1: "bool", 2: "long", 3: "double", 4: "complex"}
_DENSE_TENSOR = 7


@functools.cache
def _program_class() -> Any:
    try:
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
    except ImportError:
        raise ImportError(
            "reading a __model__ or .pdmodel needs protobuf: pip install 'imperative[paddle]'"
        ) from None
    file, kinds = descriptor_pb2.FileDescriptorProto(name="f"), descriptor_pb2.FieldDescriptorProto
    for title, fields in _SCHEMA.items():
        message = file.message_type.add(name=title)
        for number, name, kind in map(str.split, fields.split(",")):
            field = message.field.add(name=name, number=int(number))
            field.label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            if (kind := kind.removesuffix("*")) in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Program"))


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, int | float | str):
        return value
    if hasattr(value, "real"):
        return complex(value.real, value.imag)
    if hasattr(value, "kind"):
        return _plain(getattr(value, _SCALAR_FIELDS[value.kind]))
    return [_plain(item) for item in value]


def _slots(slots: Iterable[Any]) -> dict[Any, list[str]]:
    return {slot.name: list(slot.variables) for slot in slots if slot.variables}


def _node(op: Any, unread: dict[int, Any]) -> Node:
    inputs, attributes, blocks = _slots(op.inputs), {}, []
    for attribute in op.attributes:
        field = _ATTRIBUTE_FIELDS[attribute.kind]
        value = _plain(getattr(attribute, field))
        listed = value if isinstance(value, list) else [value]
        if field.startswith("variable"):
            inputs[attribute.name] = listed
        elif field.startswith("block"):
            blocks += [_block(number, unread) for number in listed]
        else:
            attributes[attribute.name] = value
    return Node(op.type, inputs, _slots(op.outputs), attributes, tuple(blocks))


def _block(number: int, unread: dict[int, Any]) -> Block:
    """Each is read once, so that none can hold itself."""
    if number not in unread:
        raise FormatError(f"is truncated or damaged: it lacks block {number}. Use another copy.")
    return Block([_node(op, unread) for op in unread.pop(number).ops])


def _declaration(variable: Any) -> Declaration:
    tensor = variable.type.dense.tensor
    dtype, is_trainable = dtype_numbered(tensor.dtype), None
    # Fluid did not say which are parameters.
    if variable.is_parameter if variable.HasField("is_parameter") else dtype.kind == "f":
        is_trainable = not variable.stop_gradient
    return Declaration(tuple(tensor.shape), dtype, variable.persistable, is_trainable)


def _columns(nodes: list[Node], kind: str) -> list[Node]:
    return sorted((x for x in nodes if x.type == kind), key=lambda x: x.attributes["col"])


def read(content: bytes) -> Description:
    program = _program_class().FromString(content)
    nodes = _block(0, dict(enumerate(program.blocks))).nodes
    feeds = [node.outputs["Out"][0] for node in _columns(nodes, "feed")]
    fetches = [node.inputs["X"][0] for node in _columns(nodes, "fetch")]
    tensors = [
        x for block in program.blocks for x in block.variables if x.type.kind == _DENSE_TENSOR
    ]
    if ragged := [x.name for x in tensors if x.name in feeds and x.type.dense.lod_level]:
        raise FormatError(f"takes {ragged} as LoD tensors, which are not supported")
    return Description(
        Block([node for node in nodes if node.type not in ("feed", "fetch")]),
        {x.name: _declaration(x) for x in tensors},
        feeds,
        [(name, name) for name in fetches],
    )
