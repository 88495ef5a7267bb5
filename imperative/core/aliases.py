"""The other keywords that Paddle's functions take, mostly PyTorch's: `dim`, `input` and `out`."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, cast

from imperative.core.arguments import Function
from imperative.core.errors import did_you_mean

# A keyword that a function lacks stands for the first of these parameters that it has.
ALIASES = {
    "A": ("x",),
    "B": ("y",),
    "axis": ("dim", "axes"),
    "boundaries": ("sorted_sequence",),
    "dilation": ("dilations",),
    "dim": ("axis", "axes"),
    "dimension": ("axis",),
    "dims": ("repeat_times", "perm", "axis", "axes"),
    "elements": ("x",),
    "end": ("stop",),
    "end_dim": ("stop_axis",),
    "eps": ("epsilon",),
    "exponent": ("y",),
    "from": ("min", "from_"),
    "input": ("x", "arr", "values"),
    "kernel_size": ("kernel_sizes",),
    "lambd": ("lam", "threshold"),
    "m": ("num_columns",),
    "mat2": ("y",),
    "module": ("sublayer", "layer"),
    "modules": ("sublayers",),
    "n": ("num_rows",),
    "obj": ("x",),
    "ord": ("p",),
    "other": ("y",),
    "output_size": ("output_sizes",),
    "padding": ("paddings",),
    "persistent": ("persistable",),
    "recurse": ("include_sublayers",),
    "return_indices": ("return_mask",),
    "size": ("shape",),
    "sizes": ("shape",),
    "start_dim": ("start_axis",),
    "steps": ("num",),
    "stride": ("strides",),
    "target": ("label",),
    "tensors": ("x",),
    "test_elements": ("test_x",),
    "to": ("max",),
    "vec2": ("y",),
    "x": ("input",),
    "x1": ("x",),
    "x2": ("y",),
}
_SPECIAL = frozenset([*ALIASES, "out"])


def with_aliases(function: Function, store: Callable[[Any, Any], Any] | None = None) -> Function:
    """Let a function take the aliases of its parameters. Given `store(out, result)`, also `out`."""

    @functools.cache
    def _parameters() -> set[str]:
        return set(inspect.signature(function).parameters)

    foreign: frozenset[str] | None = None  # the aliases that are not its own parameters

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        nonlocal foreign
        out, foreign = None, foreign or _SPECIAL - _parameters()
        for alias in () if foreign.isdisjoint(kwargs) else foreign.intersection(kwargs):
            if alias == "out" and store is not None:
                out = kwargs.pop(alias)
            elif name := next((x for x in ALIASES.get(alias, ()) if x in _parameters()), None):
                if name in kwargs:
                    raise TypeError(f"{function.__name__}: give {name} or {alias}, not both")
                kwargs[name] = kwargs.pop(alias)
        try:
            result = function(*args, **kwargs)
        except TypeError as error:
            if found := re.search(r"unexpected keyword argument '(\w+)'$", str(error)):
                error.args = (f"{error}{did_you_mean(found[1], _parameters())}",)
            raise
        return result if out is None or store is None else store(out, result)

    return cast(Function, _call)
