"""Paddle's names for the results of layers, such as `fc_0.tmp_1`, by which scripts fetch them."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from imperative.core.modes import modes
from imperative.core.names import current, unique_name
from imperative.ir.static_builder import Variable, in_static_mode

Function = TypeVar("Function", bound=Callable[..., Any])

_STEMS = {
    "argmax": "arg_max",
    "argmin": "arg_min",
    "cross_entropy": "cross_entropy2",
    "reshape": "reshape2",
    "unsqueeze": "unsqueeze2",
}
# Paddle numbers all of a layer's variables, and these make some before their result.
_EARLIER = {
    "batch_norm": 2,
    "layer_norm": 2,
    "softmax_with_cross_entropy": 1,
    "square_error_cost": 1,
}
_WITH_BIAS = {"fc", "conv2d", "conv2d_transpose", "conv3d", "conv3d_transpose"}
_WITH_PARAMETERS = {*_WITH_BIAS, "batch_norm", "layer_norm"}


def _variable_count(kind: str, arguments: dict[str, Any]) -> int:
    count = 1 + _EARLIER.get(kind, 0) + bool(arguments.get("act"))
    if kind == "fc" and isinstance(inputs := arguments["input"], list | tuple) and len(inputs) > 1:
        count += len(inputs)
    return count + (kind in _WITH_BIAS and arguments.get("bias_attr") is not False)


def _owner(kind: str) -> str:
    """A count of its own for other layers, so that the names of their parameters stay the same."""
    if kind in _WITH_PARAMETERS:
        return unique_name(kind)
    return f"{_STEMS.get(kind, kind)}_{next(current().counters[f'{kind} results'])}"


def names_its_result(function: Function) -> Function:
    """For a layer. It acts in a program, unless another layer made the call."""
    kind, positional = function.__name__, list(inspect.signature(function).parameters)

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if modes.is_plain or not in_static_mode():
            return function(*args, **kwargs)
        given = dict(zip(positional, args, strict=False))
        owner = given.get("name") or kwargs.get("name") or _owner(kind)
        if kind in _WITH_PARAMETERS:
            args, kwargs = (), given | kwargs | {"name": owner}
        program = modes.builder.program
        first = len(program.ops)
        out = function(*args, **kwargs)
        names = [unique_name(f"{owner}.tmp") for _ in range(_variable_count(kind, given | kwargs))]
        if isinstance(out, Variable) and not (program.prefix or names[-1] in program.values):
            is_new = any(out._binding.value in step.outputs for step in program.ops[first:])
            # It may be an argument, or have been given a name.
            if is_new and not any(out is x for x in (*args, *kwargs.values())):
                out.name = names[-1]
        return out

    return cast(Function, _call)
