"""What `auto_cast` does to a call, before dispatch checks it or any program sees it.

A policy applies once, to the calls that users' code makes. Gradient rules, decompositions and the
ops of a finished program run without one, since their attributes already say what it chose.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from imperative.core.dtypes import FLOAT32
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import Function, Result, modes
from imperative.core.op import Op
from imperative.core.tensor import Tensor
from kernels_cpu.dtypes import HALVES

_NARROW = frozenset({FLOAT32.char, *HALVES})


def _has_half(args: Sequence[Any]) -> bool:
    for x in args:  # noqa: SIM110, since a generator would take twice as long
        if isinstance(x, Tensor) and x._data.dtype.char in HALVES:
            return True
    return False


class Policy(NamedTuple):
    """The lists hold the names of ops, and of functions that count as one."""

    dtype: str
    white: frozenset[str] = frozenset()  # these run in `dtype`
    black: frozenset[str] = frozenset()  # and these in float32
    is_idle_on_cpu: bool = False  # the CPU lacks `dtype`

    def governs(self, op: type[Op], inputs: Sequence[Any]) -> bool:
        """Whether its inputs may need casts, or its kernel, being Python, may call other ops."""
        if op.compute is not None or op.name in self.white:
            return True
        return op.name in self.black and (op.is_product or _has_half(inputs))

    def lists(self, name: str) -> bool:
        return name in self.black or name in self.white

    def permit(self, op: type[Op], first: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        """A product's attributes, with its `precision`. `first` is its first input's data."""
        if self.is_idle_on_cpu and type(first) is np.ndarray and not (modes.builder or op_hooks):
            return attributes  # nothing would read it
        is_narrow = first is not None and first.dtype.char in _NARROW
        if is_narrow and op.name not in self.black and not modes.widened:
            return {"precision": self.dtype, **attributes}
        return attributes

    def converted(self, name: str, args: Sequence[Any], count: int | None = None) -> Any:
        """The arguments, or that many of them, in the dtype that `name` is listed for."""
        if name in self.black:
            sources, target = HALVES, "float32"
        elif name in self.white and not modes.widened:
            sources, target = FLOAT32.char, self.dtype
        else:
            return args
        tensors = [x for x in args[:count] if isinstance(x, Tensor)]
        due = {id(x): x for x in tensors if x._data.dtype.char in sources}
        copies = {key: x.astype(target) for key, x in due.items()}
        return tuple([copies.get(id(x), x) for x in args]) if due else args

    def adapted(self, op: type[Op], inputs: Any, attributes: dict[str, Any]) -> tuple[Any, Any]:
        """The inputs and attributes to call an op with. A norm's weights are not narrowed."""
        if op.is_product and op.name not in self.black:
            return inputs, self.permit(op, getattr(inputs[0], "_data", None), attributes)
        count = None if op.is_elementwise or op.name in self.black else 1
        return inputs if op.writes else self.converted(op.name, inputs, count), attributes


# All that have been in force. While there is none, dispatch need not look at the thread's mode.
policies: set[Policy] = set()


def set_policy(policy: Policy | None) -> None:
    if policy is not None:
        policies.add(policy)
    modes.autocast = policy


def call_under(
    policy: Policy | None, function: Callable[..., Result], /, *args: Any, **kwargs: Any
) -> Result:
    """Call a function with this policy in force, or with none."""
    outer = modes.autocast
    try:
        set_policy(policy)
        return function(*args, **kwargs)
    finally:
        modes.autocast = outer


def without_autocast(function: Function) -> Function:
    """For a function that runs ops whose precision has been chosen already."""

    @functools.wraps(function)
    def _call(*args: Any, **kwargs: Any) -> Any:
        if policies and modes.autocast:
            return call_under(None, function, *args, **kwargs)
        return function(*args, **kwargs)

    return cast(Function, _call)


def is_black(name: str) -> bool:
    """Whether the policy in force wants a float32 result from a function of this name."""
    return modes.autocast is not None and name in modes.autocast.black


def call_as_op(
    name: str, function: Callable[..., Result], args: Sequence[Any], /, **kwargs: Any
) -> Result:
    """Call a composed function, to which the policy in force applies as a whole, by `name`."""
    if not (name in modes.autocast.white or _has_half((*args, *kwargs.values()))):
        return call_under(None, function, *args, **kwargs)
    given = call_under(None, modes.autocast.converted, name, (*args, *kwargs.values()))
    named = dict(zip(kwargs, given[len(args) :], strict=True))
    return call_under(None, function, *given[: len(args)], **named)
