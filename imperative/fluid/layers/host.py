"""Ops that are Python functions of NumPy arrays. A program that has one cannot be saved."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from imperative.core.arguments import one_of
from imperative.core.dispatch import apply_all
from imperative.core.dtypes import DTypeLike, resolve
from imperative.core.modes import eagerly
from imperative.core.op import Op, Spec, are_as_promised
from imperative.core.symbolic_sizes import declared_shape
from imperative.core.tensor import Tensor, dtype_of, shape_of, size_of, spec_of, wrap
from imperative.fluid.layers.variables import defined_as
from imperative.fluid.mode import operator
from imperative.ops.creation import to_tensor, zeros_like

__all__ = ["Print", "py_func", "unique", "unique_with_counts"]

ArrayFunction: TypeAlias = Callable[..., Sequence[Any]]
# From the inputs, the results and the results' gradients to the inputs' gradients.
Backward: TypeAlias = Callable[..., Sequence[Tensor | None]]


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [] if items is None else [items]


def _as_array(returned: Any, spec: Spec) -> Any:
    """A number, such as a mean, fills a variable of shape [1]."""
    return np.atleast_1d(returned) if spec.shape else np.asarray(returned)


class HostCall(Op, abstract=True):
    """Calls `function`. `results` are the Specs of what that gives, in which -1 is any size."""

    is_opaque = True

    def infer(*inputs: Spec, results: tuple[Spec, ...], **_: Any) -> tuple[Spec, ...]:
        return results

    def compute(*arrays: Any, function: ArrayFunction, results: tuple[Spec, ...], **_: Any) -> Any:
        returned = eagerly(function, *(eagerly(Tensor.numpy, wrap(array)) for array in arrays))
        pairs = zip(returned, results, strict=True)
        tensors = [eagerly(to_tensor, _as_array(x, spec), spec.dtype) for x, spec in pairs]
        if not are_as_promised(real := list(map(spec_of, tensors)), results):
            raise ValueError(f"the function gave {real}, and its variables are {list(results)}")
        return tuple(x._data for x in tensors)

    def grad(
        douts: Any,  # noqa: N805
        inputs: tuple[Tensor, ...],
        backward: Backward | None,
    ) -> Sequence[Tensor | None]:
        douts = _listed(douts)  # a lone tensor, if only the first result can have a gradient
        return backward(inputs, douts) if backward else [None] * len(inputs)


def on_host(
    function: ArrayFunction,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Sequence[int], DTypeLike]],
    backward: Backward | None = None,
    has_effects: bool = False,
) -> tuple[Tensor, ...]:
    """`results` has the shape and dtype of each array that the function returns. If it
    `has_effects`, it runs even when nothing needs them."""
    specs = tuple(Spec(tuple(shape), resolve(dtype)) for shape, dtype in results)
    attributes = {"function": function, "results": specs, "backward": backward}
    outputs = apply_all(HostCall, tuple(inputs), attributes | {"has_effects": has_effects})
    return tuple(outputs if backward else [x.detach() for x in outputs])


@operator
def py_func(
    func: Callable[..., Any],
    x: Tensor | Sequence[Tensor] | None,
    out: Tensor | Sequence[Tensor] | None,
    backward_func: Callable[..., Any] | None = None,
    skip_vars_in_backward_input: Tensor | Sequence[Tensor] | None = None,
) -> Any:
    """Add an op that calls `func` on NumPy arrays in each run, and return `out`.

    A program that has such an op cannot be saved.

    Args:
        x: The tensor or tensors whose values are passed to `func`.
        out: The variable or variables that receive the results, which must have the shapes that
            they declare. With None, `func` runs only for its side effects.
        backward_func: Gets the inputs, the results and then the results' gradients, and returns a
            gradient or None for each input. Without it, no gradient passes.
        skip_vars_in_backward_input: The inputs and results to leave out of that call.
    """
    inputs, variables = _listed(x), _listed(out)
    skipped = set(map(id, _listed(skip_vars_in_backward_input)))
    is_passed = [id(each) not in skipped for each in inputs + variables]

    def forward(*arrays: Any) -> list[Any]:
        returned = func(*arrays)
        return _listed(returned) if variables else [0]

    def gradients(*arrays: Any) -> list[Any]:
        assert backward_func is not None
        passed = itertools.compress(arrays, is_passed + [True] * len(variables))
        pairs = zip(arrays[: len(inputs)], _listed(backward_func(*passed)), strict=True)
        return [
            np.full_like(array, grad or 0) if np.ndim(grad) == 0 else grad for array, grad in pairs
        ]

    def backward(saved: Sequence[Tensor], douts: Sequence[Tensor | None]) -> Sequence[Tensor]:
        grads = [
            zeros_like(y) if d is None else d for y, d in itertools.zip_longest(results, douts)
        ]
        return on_host(gradients, [*saved, *results, *grads], list(map(spec_of, saved)))

    specs = [(declared_shape(shape_of(each)), dtype_of(each)) for each in variables]
    results = on_host(
        forward, inputs, specs or [((), "bool")], backward_func and backward, not variables
    )
    for variable, result in zip(variables, results, strict=False):
        defined_as(variable, result)
    return out


@operator
def Print(  # noqa: N802 - Paddle's name
    input: Tensor,
    first_n: int = -1,
    message: str | None = None,
    summarize: int = 20,
    print_tensor_name: bool = True,
    print_tensor_type: bool = True,
    print_tensor_shape: bool = True,
    print_tensor_lod: bool = True,
    print_phase: str = "both",
) -> Tensor:
    """Return a copy of `input` that prints its values whenever it is computed.

    Args:
        first_n: Print only in so many runs. With -1 it prints in all.
        message: A line to print with the values.
        summarize: The most elements to print. With -1 it prints all.
        print_phase: `"forward"` for the values, `"backward"` for the gradient, or `"both"`.
    """
    phase = one_of(print_phase.lower(), "print_phase", ("forward", "backward", "both"))

    def printer(name: str, is_wanted: bool) -> ArrayFunction:
        runs = itertools.count()

        def show(array: Any) -> list[Any]:
            if is_wanted and (first_n <= 0 or next(runs) < first_n):
                lines = {
                    f"Variable: {name}": print_tensor_name,
                    f"  - message: {message}": message,
                    f"  - shape: {list(array.shape)}": print_tensor_shape,
                    f"  - dtype: {array.dtype}": print_tensor_type,
                    f"  - data: {array.ravel()[: None if summarize < 0 else summarize]}": True,
                }
                print(*itertools.compress(lines, lines.values()), sep="\n")
            return [array]

        return show

    show_gradient = printer(f"{input.name}@GRAD", phase != "forward")

    def backward(_: Any, douts: Sequence[Tensor]) -> Sequence[Tensor]:
        return on_host(show_gradient, douts, list(map(spec_of, douts)))

    show = printer(input.name, phase != "backward")
    return on_host(show, [input], [spec_of(input)], backward, has_effects=True)[0]


def _first_occurrences(x: Any) -> list[Any]:
    _, firsts, inverse, counts = np.unique(x, True, True, True)
    order = firsts.argsort()
    return [x.ravel()[firsts[order]], order.argsort()[inverse.ravel()], counts[order]]


@operator
def unique_with_counts(x: Tensor, dtype: DTypeLike = "int32") -> tuple[Tensor, ...]:
    """The distinct values of `x` in order of first occurrence, with an index and their counts.

    It returns `(values, index, counts)`, such that `values[index]` is the flattened `x`. `dtype` is
    that of the last two.
    """
    specs = [((-1,), dtype_of(x)), ((size_of(x),), dtype), ((-1,), dtype)]
    return on_host(_first_occurrences, [x], specs)


@operator
def unique(x: Tensor, dtype: DTypeLike = "int32") -> tuple[Tensor, ...]:
    """The distinct values of `x` in order of first occurrence, and each element's place among them.

    It returns `(values, index)`, with an index of `dtype`. Today's `unique` sorts the values
    instead.
    """
    return unique_with_counts(x, dtype)[:2]
