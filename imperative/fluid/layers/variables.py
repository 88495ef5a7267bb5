"""Inputs, constants, and variables that keep their values between runs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imperative import static
from imperative.core.arguments import Ints, integers
from imperative.core.dtypes import DTypeLike, is_floating, resolve
from imperative.core.modes import modes
from imperative.core.names import unique_name
from imperative.core.rebinding import rebind
from imperative.core.symbolic_sizes import declared_shape, is_same
from imperative.core.tensor import Tensor, dtype_of, shape_of
from imperative.fluid.dialect import FluidDialect
from imperative.fluid.mode import declaration, in_fluid_mode, operator, own_copy
from imperative.fluid.namespaces import LOD
from imperative.fluid.reader import GeneratorLoader
from imperative.ir.block_builder import outermost
from imperative.ir.static_builder import Variable, blank_tensor, initializing, is_state, take_over
from imperative.ops import creation, inplace, random
from imperative.static.blocks import assign_outer, is_outer
from imperative.static.staging import keeping_name

__all__ = [
    "assign",
    "create_global_var",
    "create_py_reader_by_data",
    "create_tensor",
    "data",
    "diag",
    "double_buffer",
    "eye",
    "fill_constant",
    "fill_constant_batch_size_like",
    "gaussian_random",
    "gaussian_random_batch_size_like",
    "increment",
    "linspace",
    "ones",
    "ones_like",
    "py_reader",
    "range",
    "read_file",
    "sampling_id",
    "uniform_random",
    "uniform_random_batch_size_like",
    "zeros",
    "zeros_like",
]


@declaration
def checked_data(
    name: str, shape: Sequence[int | None], dtype: DTypeLike = "float32", lod_level: int = 0
) -> Tensor:
    """Declare an input of the program, which `Executor.run` is fed under `name`.

    `shape` includes the batch axis, and a size of None or -1 may vary between runs. Unlike with
    `layers.data`, a fed array must fit the declaration. `lod_level` must be 0. Today's form is
    `static.data`.

    >>> from imperative import fluid
    >>> with fluid.program_guard(fluid.Program(), fluid.Program()):
    ...     images = fluid.data("images", [None, 3, 32, 32])
    >>> images.name, list(images.shape)
    ('images', [-1, 3, 32, 32])
    """
    if lod_level:
        raise NotImplementedError(f"data({name!r}) has lod_level={lod_level}. {LOD}.")
    wanted = tuple(-1 if size is None else size for size in shape), resolve(dtype)
    for value in getattr(getattr(modes.builder, "program", None), "inputs", ()):
        if (value.name, (declared_shape(value.spec.shape), value.spec.dtype)) == (name, wanted):
            return modes.builder.variable(value)  # type: ignore[no-any-return]
    return static.data(name, shape, dtype)


@declaration
def data(
    name: str,
    shape: Sequence[int | None],
    append_batch_size: bool = True,
    dtype: DTypeLike = "float32",
    lod_level: int = 0,
    *,
    stop_gradient: bool = True,
) -> Tensor:
    """Declare an input of the program by the shape of one sample, to be fed under `name`.

    With `append_batch_size`, an axis of -1 is put in front, unless a size is -1 or None already.
    Unlike with `fluid.data`, a feed is converted and reshaped to fit where possible. `lod_level`
    must be 0.

    >>> from imperative import fluid
    >>> with fluid.program_guard(fluid.Program(), fluid.Program()):
    ...     labels = fluid.layers.data("labels", [1], dtype="int64")
    >>> list(labels.shape)
    [-1, 1]
    """
    is_open = any(size is None or size < 0 for size in shape)
    x: Any = checked_data(
        name, [-1] * (append_batch_size and not is_open) + list(shape), dtype, lod_level
    )
    x._binding.value.dialect = FluidDialect(checks_feeds=False)
    if not stop_gradient:
        x.stop_gradient = False
    return x  # type: ignore[no-any-return]


@in_fluid_mode
def py_reader(
    capacity: int,
    shapes: Sequence[Sequence[int]],
    dtypes: Sequence[DTypeLike],
    lod_levels: Sequence[int] | None = None,
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """A loader that declares its own inputs, of `shapes` and `dtypes`. `read_file` returns them.

    Give it data with `decorate_paddle_reader` or `decorate_batch_generator`, and call `start()`. It
    then feeds each run, until that raises `core.EOFException`. Nothing is read ahead, so `capacity`
    and `use_double_buffer` have no effect.
    """
    specs = zip(shapes, dtypes, lod_levels or [0] * len(shapes), strict=True)
    inputs = [data(unique_name(name or "py_reader"), shape, False, *rest) for shape, *rest in specs]  # type: ignore[arg-type]
    return GeneratorLoader(inputs, iterable=False)


@in_fluid_mode
def create_py_reader_by_data(
    capacity: int,
    feed_list: Sequence[Tensor],
    name: str | None = None,
    use_double_buffer: bool = True,
) -> GeneratorLoader:
    """As `py_reader`, for the inputs in `feed_list`, which have been declared already."""
    return GeneratorLoader(feed_list, iterable=False)


def double_buffer(
    reader: GeneratorLoader, place: Any = None, name: str | None = None
) -> GeneratorLoader:
    """Return `reader` itself. In Paddle this read batches ahead, which changed no result."""
    return reader


def read_file(reader: GeneratorLoader) -> Any:
    """The variables that a `py_reader` feeds: a list, or the variable itself if it is alone."""
    return reader._variables[0] if len(reader._variables) == 1 else list(reader._variables)  # noqa: SLF001


@in_fluid_mode
def create_global_var(
    shape: Ints,
    value: float,
    dtype: DTypeLike,
    persistable: bool = False,
    force_cpu: bool = False,
    name: str | None = None,
) -> Tensor:
    """A variable that keeps its values between runs, and that `assign` can change.

    The startup program fills it with `value`. With `persistable`, it is saved with the program even
    if no op reads it.
    """
    variable: Tensor = blank_tensor(name or unique_name("global_var"))
    with initializing():
        take_over(variable, creation.full(shape, value, dtype))
    return declared(variable) if persistable else variable


def declared(state: Tensor) -> Tensor:
    """Make it the program's, so that it is saved and can be fetched even if no op reads it."""
    if is_state(state) and modes.builder is not None:
        outermost(modes.builder).capture(state)
    return state


@in_fluid_mode
def create_tensor(dtype: DTypeLike, name: str | None = None, persistable: bool = False) -> Tensor:
    """An empty variable for an op's `out`. It takes the shape of what is first stored in it."""
    variable = creation.zeros([0], dtype)
    variable.name = name or variable.name
    return variable


def stored_in(out: Tensor | None, value: Tensor) -> Tensor:
    if out is None:
        return value
    value = value if value.ndim else value.reshape([1])
    if is_outer(own_copy(out)):
        return assign_outer(value, out)
    if not is_same(shape_of(out), (0,)):
        with keeping_name(out):
            return inplace.assign(value, out)
    name = out.name
    fresh = value.astype(dtype_of(out)).clone()
    if is_state(out):  # from `create_var`, with no shape yet
        take_over(out, fresh)
        return out
    if isinstance(fresh, Variable) and modes.builder is not None:
        modes.builder.on_rebind(out, fresh)
    vars(out).update(vars(fresh))
    if isinstance(out, Variable):
        del out._builder.program.values[name]
        out.name = name
    return out


def defined_as(out: Tensor, result: Tensor) -> None:
    """`stored_in`, where `out` may come from `create_var`, and is then no longer an input."""
    program = getattr(modes.builder, "program", None)
    if isinstance(out, Variable) and program and out._binding.value in program.inputs:
        program.inputs.remove(program.values.pop(name := out.name))
        rebind(out, result.clone()).name = name
    else:
        stored_in(out, result)


@operator
def assign(input: Any, output: Tensor | None = None) -> Tensor:
    """A copy of a tensor or a NumPy array. With `output`, the values are written into that instead.

    This is how a program changes a variable, such as a loop's state or a `create_global_var`.
    """
    value = input if isinstance(input, Tensor) else creation.to_tensor(np.asarray(input))
    return value.clone() if output is None else stored_in(output, value)


@operator
def increment(x: Tensor, value: float = 1.0, in_place: bool = True) -> Tensor:
    """Add the number `value` to `x` and return it, or return a new tensor unless `in_place`.

    The dtype is kept, so for integers `value` is truncated.
    """
    return stored_in(
        x if in_place else None,
        (x + value).astype(dtype_of(x)) if is_floating(dtype_of(x)) else x + int(value),
    )


@operator
def fill_constant(
    shape: Ints,
    dtype: DTypeLike,
    value: float | Tensor,
    force_cpu: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """A tensor of `shape` and `dtype` that is filled with `value`: today's `full`."""
    sizes = shape.flatten() if isinstance(shape, Tensor) and shape.ndim > 1 else shape
    return stored_in(out, creation.full(sizes, value, dtype))


def _with_batch(x: Tensor, shape: Ints, own_axis: int, axis: int) -> list[int]:
    sizes = list(integers(shape, "shape"))
    sizes[axis] = shape_of(x)[own_axis]
    return sizes


@operator
def fill_constant_batch_size_like(
    input: Tensor,
    shape: Ints,
    dtype: DTypeLike,
    value: float,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    force_cpu: bool = False,
) -> Tensor:
    """`fill_constant`, with `shape[output_dim_idx]` replaced by `input.shape[input_dim_idx]`.

    By default, that gives the result the batch size of `input`, which a program does not know yet.
    """
    return creation.full(_with_batch(input, shape, input_dim_idx, output_dim_idx), value, dtype)


@operator
def uniform_random_batch_size_like(
    input: Tensor,
    shape: Ints,
    dtype: DTypeLike = "float32",
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    min: float = -1.0,
    max: float = 1.0,
    seed: int = 0,
) -> Tensor:
    """`uniform_random`, with `shape[output_dim_idx]` replaced by `input.shape[input_dim_idx]`."""
    return uniform_random(
        _with_batch(input, shape, input_dim_idx, output_dim_idx), dtype, min, max, seed
    )


@operator
def gaussian_random_batch_size_like(
    input: Tensor,
    shape: Ints,
    input_dim_idx: int = 0,
    output_dim_idx: int = 0,
    mean: float = 0.0,
    std: float = 1.0,
    seed: int = 0,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """`gaussian_random`, with `shape[output_dim_idx]` replaced by `input.shape[input_dim_idx]`."""
    return gaussian_random(
        _with_batch(input, shape, input_dim_idx, output_dim_idx), mean, std, seed, dtype
    )


@operator
def zeros(shape: Ints, dtype: DTypeLike, force_cpu: bool = False) -> Tensor:
    """A tensor of `shape` that is filled with 0. Unlike today, `dtype` is required."""
    return creation.zeros(shape, dtype)


@operator
def ones(shape: Ints, dtype: DTypeLike, force_cpu: bool = False) -> Tensor:
    """A tensor of `shape` that is filled with 1. Unlike today, `dtype` is required."""
    return creation.ones(shape, dtype)


@operator
def zeros_like(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Zeros with the shape and dtype of `x`. They are also stored in `out`, if given."""
    return stored_in(out, creation.zeros_like(x))


@operator
def ones_like(x: Tensor, out: Tensor | None = None) -> Tensor:
    """Ones with the shape and dtype of `x`. They are also stored in `out`, if given."""
    return stored_in(out, creation.ones_like(x))


@operator
def diag(diagonal: Any) -> Tensor:
    """A matrix `[n, n]` with this vector or array `[n]` as its diagonal. No gradient passes."""
    return assign(diagonal).detach().diagflat()


@operator
def eye(
    num_rows: int,
    num_columns: int | None = None,
    batch_shape: Sequence[int] | None = None,
    dtype: DTypeLike = "float32",
) -> Tensor:
    """An identity matrix `[num_rows, num_columns]`, by default square.

    With `batch_shape`, it is repeated along those leading axes.
    """
    return creation.eye(num_rows, num_columns, dtype).tile([*(batch_shape or ()), 1, 1])


range, linspace = operator(creation.arange), operator(creation.linspace)


@operator
def uniform_random(
    shape: Ints, dtype: DTypeLike = "float32", min: float = -1.0, max: float = 1.0, seed: int = 0
) -> Tensor:
    """A tensor of `shape` with uniform draws from `min` up to `max`: today's `uniform`.

    With a `seed` other than 0, every call and every run gives the same values.
    """
    return random.uniform(shape, dtype, min, max, seed)


@operator
def gaussian_random(
    shape: Ints, mean: float = 0.0, std: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Tensor:
    """A tensor of `shape` with normal draws of this `mean` and standard deviation `std`.

    With a `seed` other than 0, every call and every run gives the same values.
    """
    return random.draw(
        random.Normal, shape, dtype, random.state_for(seed), mean=float(mean), std=float(std)
    )


@operator
def sampling_id(
    x: Tensor, min: float = 0.0, max: float = 1.0, seed: int = 0, dtype: DTypeLike = "float32"
) -> Tensor:
    """Draw a class for each row of probabilities `[N, classes]`, giving int64 ids `[N]`.

    The id is where the row's running sum passes a uniform draw from `min` to `max`. A `seed` other
    than 0 fixes the draws, and `dtype` has no effect.
    """
    draws = random.uniform([shape_of(x)[0], 1], dtype_of(x), min, max, seed)
    return (x.cumsum(1)[:, :-1] <= draws).sum(1)
