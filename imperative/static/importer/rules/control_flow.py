"""Rules for branches, loops and tensor arrays.

A legacy block acts by setting variables from outside it, and so does an op in place within one of
PIR's. Those variables become further results of `cond`, or variables of `while_loop`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.ir.static_builder import Variable
from imperative.ops.creation import zeros
from imperative.serialization.paddle_programs.description import Block, Node
from imperative.static import tensor_array
from imperative.static.control_flow import cond, while_loop
from imperative.static.importer.rules.registry import Frame, rule
from imperative.static.tensor_array import TensorArray


def _operands(node: Node, frame: Frame) -> list[Any]:
    return [frame[names[0]] for names in node.inputs.values()]


def _yielded(block: Block, after: Frame) -> list[Any]:
    ends = [node for node in block.nodes[-1:] if node.type == "cf.yield"]
    return _operands(ends[0], after) if ends else []


def _targets(node: Node) -> list[str]:
    """The variables that an op sets, new or not."""
    if not node.is_pir:
        return [name for names in node.outputs.values() for name in names]
    slot = 1 if node.type == "pd_op.assign_out_" else 0
    return node.inputs.get(slot, []) if node.type.endswith("_") and "norm" not in node.type else []


def _set_within(node: Node, frame: Frame) -> list[str]:
    """The outer variables that an op's blocks set. Arrays that they are first to write are made."""
    nested, listed = [x for b in node.blocks for x in b.all_nodes()], node.outputs.get("Out", ())
    for name in (x.outputs["Out"][0] for x in nested if x.type == "write_to_array"):
        if name in listed and name not in frame.values:
            frame.values[name] = TensorArray()
    return [
        name
        for name in dict.fromkeys(name for each in nested for name in _targets(each))
        if (isinstance(frame[name], Variable) if name in frame.values else name in listed)
    ]


def _blank(like: Any) -> Any:
    """The value of a variable on a path that does not set it."""
    if not isinstance(like, Tensor):
        return like
    return zeros([max(size, 0) for size in declared_shape(shape_of(like))], dtype_of(like))


def _is_number(x: Any) -> bool:
    return isinstance(x, Tensor) and declared_shape(shape_of(x)) in ((), (1,))


def _is_unset(x: Any, other: Any) -> bool:
    """Whether `x` has no value, or the number that Paddle puts in the place of one."""
    if not (_is_number(x) and isinstance(other, Tensor)):
        return x is None and other is not None
    is_other_rank = x.ndim != other.ndim and not _is_number(other)
    return is_other_rank or (x.dtype != other.dtype and x.is_floating_point())


def _like(x: Any, other: Any) -> Any:
    """`x`, for a path that meets the one of `other`. A number may have an axis on only one."""
    if _is_unset(x, other):
        is_kept = x is not None and x.dtype == other.dtype  # it may be the start of a sum
        return x.reshape([]).expand_as(_blank(other)) if is_kept else _blank(other)
    is_reshaped = _is_number(x) and _is_number(other) and x.ndim != other.ndim
    return x.reshape(shape_of(other)) if is_reshaped else x


@rule(pir="cf.yield")
def _yield(node: Node) -> None:
    """The op that holds the block reads its inputs."""


@rule(pir="assign_out_")
def _assign_out(x: Tensor, *, node: Node, frame: Frame) -> Tensor:
    frame.values[_targets(node)[0]] = x
    return x


@rule(pir="if")
def _if(pred: Tensor, *, node: Node, frame: Frame) -> tuple[Any, ...]:
    names = _set_within(node, frame)

    def branch(block: Block) -> Callable[[], Any]:
        def run() -> Any:
            after = frame.run(block, {})
            return _yielded(block, after), [after[name] for name in names]

        return run

    if_true, if_false = map(branch, node.blocks)
    results, written = cond(pred, if_true, if_false)
    frame.values.update(zip(names, written, strict=True))
    return tuple(results)


@rule(legacy="conditional_block conditional_block_infer")
def _conditional_block(node: Node, frame: Frame, *, is_scalar_condition: bool = False) -> None:
    if not is_scalar_condition:
        raise ValueError("a condition on LoD tensors is not supported")
    names, taken = _set_within(node, frame), dict[str, Any]()

    def run() -> dict[str, Any]:
        after = frame.run(node.blocks[0], {}).values
        taken.update({name: after[name] for name in names if name in after})
        return taken

    def skip() -> dict[str, Any]:
        return {name: _like(frame.values.get(name), x) for name, x in taken.items()}

    frame.values.update(cond(frame[node.inputs["Cond"][0]], run, skip))


@rule(legacy="select_input")
def _select_input(x: list[Tensor], mask: Tensor) -> Any:
    def from_position(i: int) -> Any:
        if i == len(x) - 1:
            return x[i]
        return cond(mask == i, lambda: x[i], lambda: from_position(i + 1))

    model = min(x, key=lambda each: any(_is_unset(each, other) for other in x))
    x = [_like(each, model) for each in x]
    return from_position(0)


@rule(pir="select_input")
def _select(mask: Tensor, if_false: Tensor, if_true: Tensor) -> Any:
    return _select_input([if_false, if_true], mask.astype("int32"))


class _FirstValuesError(Exception):
    """A loop's body has shown what its unset variables are like. The argument has first values."""


def _repeated(step: Callable[..., list[Any]], starts: Sequence[Any]) -> list[Any]:
    """The last values of a loop's variables, the first of which says whether to go on."""

    def body(*values: Any) -> list[Any]:
        ends = step(*values)
        if any(map(_is_unset, values, ends)):
            raise _FirstValuesError(ends)
        return list(map(_like, ends, values))

    def test(*values: Any) -> Any:
        return values[0]

    try:
        return while_loop(test, body, starts)
    except _FirstValuesError as found:
        pairs = zip(starts, found.args[0], strict=True)
        firsts = [_like(x, end) if _is_unset(x, end) else x for x, end in pairs]
        return while_loop(test, body, firsts)


@rule(pir="while")
def _while(node: Node, frame: Frame) -> tuple[Any, ...]:
    (block,), names = node.blocks, _set_within(node, frame)
    carried = [*block.arguments, *names]

    def step(_: Tensor, *values: Any) -> list[Any]:
        after = frame.run(block, dict(zip(carried, values, strict=True)))
        return [*_yielded(block, after), *(after[name] for name in names)]

    _, *ends = _repeated(step, [*_operands(node, frame), *(frame[name] for name in names)])
    frame.values.update(zip(names, ends[len(block.arguments) :], strict=True))
    return tuple(ends[: len(block.arguments)])


@rule(legacy="while")
def _legacy_while(node: Node, frame: Frame) -> None:
    names = list(dict.fromkeys([*node.inputs["Condition"], *_set_within(node, frame)]))

    def step(*values: Any) -> list[Any]:
        given = {name: x for name, x in zip(names, values, strict=True) if x is not None}
        return list(map(frame.run(node.blocks[0], given).values.get, names))

    ends = _repeated(step, list(map(frame.values.get, names)))
    frame.values.update({name: x for name, x in zip(names, ends, strict=True) if x is not None})


@rule(pir="create_array", ignores="dtype")
def _create_array() -> TensorArray:
    return TensorArray()


@rule(pir="array_write")
def _array_write(array: TensorArray, x: Tensor, i: Tensor) -> TensorArray:
    array[i] = x
    return array


@rule(legacy="write_to_array")
def _write_to_array(x: Tensor, i: Tensor, node: Node, frame: Frame) -> TensorArray:
    name = node.outputs["Out"][0]
    return _array_write(frame[name] if name in frame.values else TensorArray(), x, i)


@rule(pir="array_read slice_array_dense", legacy="read_from_array")
def array_read(x: TensorArray, i: Tensor) -> Tensor:
    """A negative position counts from the end."""
    position = i.reshape([]).astype("int64")
    return x[position + (position < 0).astype("int64") * x.length()]


@rule(pir="array_length", legacy="lod_array_length")
def _array_length(x: TensorArray) -> Any:
    return tensor_array.array_length(x)


@rule(pir="array_to_tensor", legacy="tensor_array_to_tensor", outputs="Out OutIndex")
def _array_to_tensor(x: TensorArray, *, axis: int, use_stack: bool = False) -> tuple[Tensor, ...]:
    return tensor_array.tensor_array_to_tensor(x, axis, use_stack)
