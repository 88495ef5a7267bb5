"""`fuse`: a function of tensors as one generated kernel."""

import functools
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from imperative.core import devices
from imperative.core.dtypes import get_default_dtype
from imperative.core.modes import modes
from imperative.core.op import Op, Spec
from imperative.core.tensor import Tensor, has_no_values, resolved, spec_of
from imperative.core.trees import leaves, outline
from imperative.jit.guards import PLAIN, GuardSet
from imperative.jit.python_state import PythonState
from imperative.nn import Layer
from imperative.ops.formulas import Fused
from imperative.ops.random import random_state
from imperative.ops.recording import Recorder, Recording

_MOST_KEYS, _MOST_TRIES = 256, 8
_NOT_IN_KEYS = "name", "is_leaf", "persistable"  # of what Python can learn of an argument


class _Shortcut(NamedTuple):
    """A recording that stands for the function while the Python state that it read is the same."""

    recording: Recording
    guards: GuardSet
    inputs: list[Any]  # a position among the arguments' tensors, or a tensor from outside
    outside: list[tuple[Tensor, Spec]]
    attributes: frozenset[Any]  # the names that the function read, of any object

    def holds(self, tensors: list[Tensor]) -> bool:
        return (
            all(self.attributes.isdisjoint(vars(x)) for x in tensors)
            and self.guards.holds()
            and all(spec_of(x) == spec for x, spec in self.outside)
        )


def _describe(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return type(leaf), leaf._data.shape, leaf._data.dtype, leaf._data.device, leaf.stop_gradient
    return type(leaf), repr(leaf)


class FusedFunction:
    """What `fuse` gives."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._name = function, getattr(function, "__name__", "function")
        self._shortcuts: dict[Any, _Shortcut] = {}
        self._tries: Counter[Any] = Counter()
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = list(leaves((args, kwargs)))
        tensors = [x for x in given if isinstance(x, Tensor)]
        # Fluid has other shapes and broadcasting, and keeps the gradient of every result.
        is_fluid = modes.dialect or any(getattr(x._data, "dialect", None) for x in tensors)
        if is_fluid or type(modes.builder) is Recorder:
            return self._function(*args, **kwargs)
        is_plain = len(tensors) + sum(type(x) in PLAIN for x in given) == len(given)
        if modes.builder is not None or not is_plain or any(map(has_no_values, tensors)):
            return self._run(args, kwargs)
        ids = list(map(id, tensors))
        setting = modes.grad, modes.autocast, modes.widened, get_default_dtype()
        key = outline((args, kwargs), _describe), *setting, *map(ids.index, ids)
        if (known := self._shortcuts.get(key)) and known.holds(tensors):
            return known.recording.run([tensors[x] if type(x) is int else x for x in known.inputs])
        if len(self._tries) >= _MOST_KEYS:
            self._tries, self._shortcuts = Counter(), {}
        self._tries[key] += 1
        self._shortcuts.pop(key, None)
        # Following the code is slow, and wasted on a call that will not come again.
        if not 1 < self._tries[key] <= _MOST_TRIES:
            return self._run(args, kwargs)
        return self._run_followed(args, kwargs, key, tensors)

    def _run(self, args: Any, kwargs: Any, before: Callable[..., None] | None = None) -> Any:
        recorder = Recorder(self._name, is_strict=True)
        return recorder.record(self._function, *args, **kwargs).run(recorder.inputs, before)

    def _run_followed(self, args: Any, kwargs: Any, key: Any, tensors: list[Tensor]) -> Any:
        recorder, ids = Recorder(self._name, is_strict=True), list(map(id, tensors))
        state = PythonState(recorder)
        state.reach.add(self._function)
        with state.following(args, kwargs):
            recording = recorder.record(self._function, *args, **kwargs)
        findings = [*state.argument_findings(), *state.findings()]
        is_repeatable = recorder.is_repeatable and recording.is_plain(PLAIN) and not findings
        inputs = [ids.index(id(x)) if id(x) in ids else x for x in recorder.inputs]
        outside = [(x, spec_of(x)) for x in inputs if isinstance(x, Tensor)]
        guarded, read = state.reach.paths.keys(), state.reach.attributes_read()
        is_repeatable &= all(id(x) in guarded or x is random_state() for x, _ in outside)
        # An argument that the code can also reach by a name may have been read either way.
        is_repeatable &= guarded.isdisjoint(ids) and read.isdisjoint(_NOT_IN_KEYS)
        if is_repeatable and all(read.isdisjoint(vars(x)) for x in tensors):
            self._shortcuts[key] = _Shortcut(recording, state.guards(), inputs, outside, read)
        return recording.run(recorder.inputs)

    def source(self, *args: Any, **kwargs: Any) -> str:
        """Call the function, and give the kernels that large tensors like these would get."""
        found = []

        def note(op: type[Op], inputs: tuple[Tensor, ...], attributes: dict[str, Any]) -> None:
            if op is Fused and inputs:
                arrays = [resolved(x)._data for x in inputs]
                found.append(devices.kernels_of(arrays[0]).fused_source(*arrays, **attributes))

        self._run(args, kwargs, note)
        return "\n".join(filter(None, found))

    def __get__(self, owner: object, kind: type | None = None) -> Any:
        """As a method, each object gets its own."""
        if owner is None or (bind := getattr(self._function, "__get__", None)) is None:
            return self
        bound, fields = bind(owner, kind), getattr(owner, "__dict__", {})
        own: Any = fields.get(name := f"_fused_{getattr(self, '__qualname__', '')}")
        if own is None or own.__wrapped__ != bound:  # it is the original's, after `copy.copy`
            own = FusedFunction(bound)
            if modes.builder is None and type(fields) is dict:
                fields[name] = own
        return own

    def __reduce__(self) -> Any:
        """By name if it has taken its function's, and otherwise with the function and its owner."""
        name = getattr(self, "__qualname__", "")
        is_global = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_global else (FusedFunction, (self._function,))


def fuse(function: Callable[..., Any]) -> Any:
    """Run a function of tensors and numbers as one kernel, and its gradients as one more.

    It may use elementwise ops, and sums, means, maxima and minima over the last axes. What it
    computes has no values until it returns. `source(*args)` of the result gives the kernel's code.
    A layer is changed in place and returned.

    >>> swiglu = fuse(lambda a, b: a * paddle.sigmoid(a) * b)
    >>> swiglu(to_tensor([0.0, 50.0]), 2).tolist()
    [0.0, 100.0]
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"fuse needs a function or a layer, got {function!r:.80}")
    if not isinstance(function, Layer):
        return FusedFunction(function)
    vars(function)["forward"] = FusedFunction(function.forward)
    return function
