"""Rules for the ops that read and write parts of tensors."""

from typing import Any

from imperative.core.schema import Shape
from imperative.core.symbolic_sizes import is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.nn import functional as F
from imperative.ops import gathering, indexing, scattering, searching, slicing
from imperative.ops.creation import arange, full
from imperative.static.importer.rules.control_flow import array_read
from imperative.static.importer.rules.creation import assign_value
from imperative.static.importer.rules.registry import DType, namesakes, rule
from imperative.static.tensor_array import TensorArray

namesakes(gathering, "gather_nd index_sample scatter_nd_add masked_select")
namesakes(searching, "searchsorted")
rule("scatter", index="Ids")(gathering.scatter)
rule(pir="masked_fill")(gathering.masked_fill)
rule("index_select", axis="dim")(indexing.index_select)
rule(pir="nonzero", legacy="where_index", x="Condition")(indexing.nonzero)

_NO_BOUND = 10**9  # Paddle writes this or more for a bound that was left out
_BOUNDS = {
    "x": "Input",
    "starts": "StartsTensor StartsTensorList",
    "ends": "EndsTensor EndsTensorList",
    "steps": "StridesTensor StridesTensorList StepsTensorList strides",
    "dropped": "decrease_axis decrease_axes",
}


def _key(
    x: Tensor, axes: Shape, starts: Shape, ends: Shape, steps: Shape, dropped: Shape
) -> tuple[Any, ...]:
    """A whole axis gets no bounds, so that an open size stays the same symbol."""
    key: list[Any] = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        is_back = type(step) is int and step < 0
        is_first = type(start) is int and (start >= _NO_BOUND if is_back else start == 0)
        is_last = type(end) is int and (
            end == -1 or end <= -_NO_BOUND if is_back else end >= _NO_BOUND
        )
        bounds = None if is_first else start, None if is_last else end
        key[axis] = start if axis in dropped else slice(*bounds, None if is_same(step, 1) else step)
    return tuple(key)


def _array_entry(array: TensorArray, position: int, dropped: Shape) -> Tensor:
    if not dropped:
        raise ValueError("a range of a tensor array is not supported")
    return array_read(array, full([], position, "int64"))


@rule("slice strided_slice", **_BOUNDS)
def _slice(
    x: Tensor, starts: Shape, ends: Shape, steps: Shape = (), *, axes: Shape, dropped: Shape = ()
) -> Tensor:
    if isinstance(x, TensorArray):
        return _array_entry(x, starts[0], dropped)
    return x[_key(x, axes, starts, ends, steps, dropped)]


@rule(pir="set_value_with_tensor", **_BOUNDS)
def _set_to_tensor(
    x: Tensor,
    value: Tensor,
    starts: Shape,
    ends: Shape,
    steps: Shape = (),
    *,
    axes: Shape,
    dropped: Shape = (),
    none_axes: Shape = (),
) -> Tensor:
    out, key = x.clone(), list(_key(x, axes, starts, ends, steps, dropped))
    for axis in reversed(none_axes):  # each is before that axis of x
        key.insert(axis, None)
    out[tuple(key)] = value
    return out


@rule(
    "set_value",
    **_BOUNDS,
    value="ValueTensor",
    values="values fp32_values fp64_values int32_values int64_values bool_values",
    ignores="dtype",
)
def _set_value(
    x: Tensor,
    starts: Shape,
    ends: Shape,
    steps: Shape = (),
    *,
    axes: Shape,
    dropped: Shape = (),
    none_axes: Shape = (),
    value: Tensor | None = None,
    values: Any = (),
    shape: Shape = (),
) -> Tensor:
    if value is None:
        value = assign_value(shape=shape, dtype=dtype_of(x), values=values)
    return _set_to_tensor(
        x, value, starts, ends, steps, axes=axes, dropped=dropped, none_axes=none_axes
    )


@rule(
    pir="crop",
    legacy="crop crop_tensor",
    shape="Shape ShapeTensor",
    offsets="Offsets OffsetsTensor",
)
def _crop(x: Tensor, shape: Shape, offsets: Shape) -> Tensor:
    return slicing.crop(x, shape, offsets or None)


@rule("gather", axis="Axis", ignores="overwrite")
def _gather(x: Tensor, index: Tensor, axis: int = 0) -> Tensor:
    return indexing.gather(x, index.flatten() if index.ndim > 1 else index, axis)


@rule("take_along_axis", x="Input")
def _take_along_axis(x: Tensor, index: Tensor, *, axis: int) -> Tensor:
    return gathering.take_along_axis(x, index, axis, broadcast=False)


@rule("put_along_axis", x="Input")
def _put_along_axis(
    x: Tensor, index: Tensor, value: Tensor, *, axis: int, reduce: str, include_self: bool = True
) -> Tensor:
    return gathering.put_along_axis(x, index, value, axis, reduce, include_self, broadcast=False)


@rule("index_put")
def _index_put(x: Tensor, indices: list[Tensor], value: Tensor, *, accumulate: bool) -> Tensor:
    return scattering.index_put(x, indices, value, accumulate)


@rule("index_add")
def _index_add(x: Tensor, index: Tensor, add_value: Tensor, *, axis: int) -> Tensor:
    return scattering.index_add(x, index, axis, add_value)


@rule(
    "unique",
    outputs="Out Indices Index Counts",
    ignores="return_index return_inverse return_counts",
)
def _unique(
    x: Tensor, *, dtype: DType, axis: Shape = (), is_sorted: bool = False
) -> tuple[Tensor, ...]:
    """The distinct values, where each first is, which each element is, and how many each has."""
    if axis and x.ndim > 1:
        raise ValueError("distinct slices along an axis are not supported")
    flat = x.flatten()
    order = flat.argsort(stable=True)
    ranked = flat[order]
    is_new = (ranked != ranked.roll(1)) | (arange(shape_of(flat)[0]) == 0)
    starts = indexing.nonzero(is_new).flatten()
    values, firsts = ranked[starts], order[starts]
    inverse = (is_new.astype("int64").cumsum() - 1)[order.argsort()]
    counts = (starts.roll(-1) - starts - 1) % shape_of(flat)[0] + 1  # the last runs to the end
    if not is_sorted:  # fluid's are in order of appearance
        order = firsts.argsort()
        values, firsts, counts = values[order], firsts[order], counts[order]
        inverse = order.argsort()[inverse]
    return values, firsts.astype(dtype), inverse.astype(dtype), counts.astype(dtype)


# These say how a table was trained, and on which servers.
_TRAINING = "sparse is_sparse is_distributed remote_prefetch grad_inplace trainer_id slot entry"


@rule(pir="embedding", legacy="lookup_table_v2", ignores=_TRAINING)
def _embedding(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    return F.embedding(ids, w, None if padding_idx == -1 else padding_idx)


@rule(legacy="lookup_table", ignores=f"{_TRAINING} entry_config table_class")
def _embedding_of_column(ids: Tensor, w: Tensor, *, padding_idx: int = -1) -> Tensor:
    return _embedding(ids.squeeze(-1), w, padding_idx=padding_idx)
