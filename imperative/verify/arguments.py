"""Nested and keyword arguments. The rest of a check sees a function of a flat list of tensors."""

import copy
import dataclasses
import enum
import functools
import inspect
import operator
import types
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from imperative.autograd.jacobians import Jacobian
from imperative.core.errors import is_users
from imperative.core.modes import modes
from imperative.core.tensor import Tensor
from imperative.ir.program import Program
from imperative.jit.guards import is_same
from imperative.jit.observer import Observer
from imperative.nn import Parameter
from imperative.ops.creation import to_tensor
from imperative.verify.ranges import Range, ranges_by_path

_COLLECTIONS = list, tuple, dict, deque


def _is_record(node: Any) -> bool:
    """Whether it is an object that only holds data, as a key-value cache does. A layer, an
    optimizer or a function is not one, and every call gets the caller's own."""
    if callable(node) or isinstance(node, Tensor | enum.Enum):
        return False
    module = type(node).__module__
    is_library_data = module.startswith("imperative.distribution")
    if not (is_users(module) or is_library_data or isinstance(node, types.SimpleNamespace)):
        return dataclasses.is_dataclass(node) and module == "types"  # from `make_dataclass`
    return hasattr(node, "__dict__") or hasattr(node, "__slots__")


def _branches(node: Any, path: str) -> list[tuple[Any, str, Any]] | None:
    """The key, path and value of all that a container holds. A leaf gives None."""
    if isinstance(node, dict):
        return [(key, f"{path}[{key!r}]", value) for key, value in node.items()]
    if isinstance(node, _COLLECTIONS):
        steps = [f".{name}" for name in getattr(node, "_fields", ())]
        return [(i, path + (steps[i] if steps else f"[{i}]"), x) for i, x in enumerate(node)]
    if not _is_record(node):
        return None
    state: Any = object.__getstate__(node)  # with slots, it is a pair of dicts
    parts = filter(None, state if isinstance(state, tuple) else [state])
    return [(name, f"{path}.{name}", value) for part in parts for name, value in part.items()]


class _Leaf(NamedTuple):
    value: Any
    is_input: bool  # any other leaf is a constant of the trace


def _leaves(roots: Mapping[str, Any]) -> dict[str, _Leaf]:
    """By path. A container that occurs twice is entered once."""
    found, entered = {}, set()
    # A nested function that calls itself is a reference cycle, and would hold a result's graph.
    stack = [(root, name, True) for name, root in roots.items()][::-1]
    while stack:
        node, path, converts = stack.pop()
        if (branches := _branches(node, path)) is None:
            is_array = isinstance(node, np.ndarray) and node.dtype.kind not in "OSU"
            is_input = isinstance(node, Tensor) and not isinstance(node, Parameter)
            is_bare = path in roots and isinstance(node, Tensor | np.number | np.bool_)
            found[path] = _Leaf(node, is_input or is_bare or (is_array and converts))
        elif id(node) not in entered:
            entered.add(id(node))
            # An ordinary object's arrays are its own business, as the settings in a config are.
            converts &= isinstance(node, _COLLECTIONS) or dataclasses.is_dataclass(node)
            stack += [(value, inner, converts) for _, inner, value in reversed(branches)]
    return found


def _copied(node: Any, path: str, tensors: Mapping[str, Tensor], copies: dict[int, Any]) -> Any:
    """With new containers, which a call may change, and with the tensors for these paths."""
    if id(node) in copies:
        return copies[id(node)]
    if (branches := _branches(node, path)) is None:
        return tensors.get(path, node)
    if isinstance(node, tuple):
        items = [_copied(value, inner, tensors, copies) for _, inner, value in branches]
        return copies.setdefault(id(node), getattr(node, "_make", type(node))(items))
    new = copies[id(node)] = copy.copy(node)
    put: Any = operator.setitem if isinstance(node, _COLLECTIONS) else object.__setattr__
    for key, inner, value in branches:
        put(new, key, _copied(value, inner, tensors, copies))
    return new


def _plain(result: Any) -> list[Any]:
    """All the leaves of a result."""
    values = (leaf.value for leaf in _leaves({"result": result}).values())
    return [value[...] if isinstance(value, Jacobian) else value for value in values]


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    target = getattr(function, "forward", function)
    try:
        return list(
            inspect.signature(getattr(target, "dygraph_function", target)).parameters.values()
        )
    except (TypeError, ValueError):  # some built-in functions have no signature
        return []


def _listed(inputs: Any) -> list[Any]:
    return list(inputs) if isinstance(inputs, list | tuple) else [inputs]


def _sources(
    paths: list[str], sets: Sequence[Mapping[str, _Leaf]], program: Program | None
) -> dict[str, str]:
    """For each path, the one whose input the code gets there.

    They differ for a tensor that is passed twice in every set. A program that `to_static` traced
    from such a call reads only the last of its inputs for that tensor.
    """

    def identity(path: str) -> Any:
        values = [each[path].value for each in sets]
        return tuple(map(id, values)) if all(isinstance(x, Tensor) for x in values) else path

    if program is None:
        first = {identity(path): path for path in reversed(paths)}
        return {path: first[identity(path)] for path in paths}
    last = {identity(path): path for path in paths}
    read = {value for operation in program.ops for value in operation.reads()}
    unread = {path for path, value in zip(paths, program.inputs, strict=False) if value not in read}
    return {path: last[identity(path)] if path in unread else path for path in paths}


class FlatFunction:
    """The user's code as a function of the tensors among its arguments.

    It returns the leaves of the result, and then whatever the call has put in its arguments'
    containers. `tensors` are the given inputs, and `other_sets` those of `check_inputs`. A tensor
    that is passed twice is one input, except to a `program`, which has an input for each place.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        inputs: Any,
        kwargs: Mapping[str, Any] | None = None,
        check_inputs: Sequence[Any] = (),
        ranges: Any = None,
        program: Program | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"the check needs a layer or function, got {type(function).__name__}")
        self.function = getattr(function, "dygraph_function", function)
        args, parameters = _listed(inputs), _parameters(function)
        names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self._positional = [names[i] if i < len(names) else f"input_{i}" for i in range(len(args))]
        self._stores = False  # whether a call has put something in its arguments
        self._order = [each.name for each in parameters]
        self._roots = self._by_name(args, {} if kwargs is None else kwargs)
        given = self._leaves = _leaves(self._roots)
        sets = [given, *self._other_leaves(check_inputs)]
        self.paths = [path for path, leaf in given.items() if leaf.is_input]
        self._sources = _sources(self.paths, sets, program)
        self._own = (
            self.paths if program is not None else list(dict.fromkeys(self._sources.values()))
        )
        self.tensors, *self.other_sets = (
            [to_tensor(each[path].value) for path in self._own] for each in sets
        )
        self.are_stopped = [getattr(given[path].value, "stop_gradient", True) for path in self._own]
        self.detached: set[int] = set()  # the inputs that are not to be differentiated
        # A plain positional tensor is called what the printed program of `to_static` calls it.
        numbered = {name: f"input_{i}" for i, name in enumerate(self._positional)}
        self.names = [numbered.get(path, path) for path in self._own]
        limits = ranges_by_path(ranges, self._positional, self.paths)
        for path, limit in limits.items():
            for i, each in enumerate(sets):
                limit.expect(each[path].value, path + (f" of check_inputs[{i - 1}]" if i else ""))
        by_source = {self._sources[path]: limit for path, limit in limits.items()}
        self.ranges: list[Range | None] = [by_source.get(path) for path in self._own]

    def _by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Keywords are in the order of the parameters, which is that of a program's inputs."""
        if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
            raise TypeError(f"kwargs must be a dict of keyword arguments, got {kwargs!r:.80}")
        for name in kwargs.keys() & self._positional:
            raise TypeError(f"the argument {name!r} is given both in inputs and in kwargs")
        keywords = {name: kwargs[name] for name in (*self._order, *kwargs) if name in kwargs}
        return dict(zip(self._positional, args, strict=True)) | keywords

    def _other_leaves(self, check_inputs: Sequence[Any]) -> Iterator[dict[str, _Leaf]]:
        if not isinstance(check_inputs, list | tuple):
            raise TypeError(
                f"check_inputs must be a list of lists of inputs, got {type(check_inputs).__name__}"
            )
        count = len(self._positional)
        is_one_set = count > 1 and not any(isinstance(x, list | tuple) for x in check_inputs)
        for i, each in enumerate([check_inputs] if is_one_set and check_inputs else check_inputs):
            label, args = f"check_inputs[{i}]", _listed(each)
            kwargs = {name: x for name, x in self._roots.items() if name not in self._positional}
            if len(args) == count + 1 and isinstance(args[-1], dict):
                kwargs |= args.pop()
            if len(args) != count:
                raise ValueError(
                    f"{label} must be like the inputs, a list of {count}, got {len(args)}; "
                    "a dict of keyword arguments may follow them"
                )
            own = _leaves(self._by_name(args, kwargs))
            for path in self._leaves | own:
                _expect_alike(self._leaves.get(path), own.get(path), path, label)
            yield own

    def _arguments_of(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        by_path = dict(zip(self._own, tensors, strict=True))
        stand_ins = {path: by_path[source] for path, source in self._sources.items()}
        copies: dict[int, Any] = {}
        return {name: _copied(root, name, stand_ins, copies) for name, root in self._roots.items()}

    def at_each_path(self) -> list[Tensor]:
        """The given inputs as `input_spec` counts them: one that is passed twice is there twice."""
        return [self.tensors[self._own.index(self._sources[path])] for path in self.paths]

    def obstacle_to_compiling(self) -> str | None:
        """In words, what the check takes in these arguments and `to_static` does not."""
        if self._stores:
            return "it changes a container that it is given"
        stack, entered = list(self._roots.items()), set()
        while stack:
            path, node = stack.pop()
            if _is_record(node) and not isinstance(node, list | tuple | dict):
                return f"{path} is a {type(node).__name__}"
            if id(node) not in entered:
                entered.add(id(node))
                stack += [each[1:] for each in _branches(node, path) or ()]
        return None

    def __call__(self, *tensors: Tensor) -> list[Any]:
        keywords = self._arguments_of(
            [x.detach() if i in self.detached else x for i, x in enumerate(tensors)]
        )
        roots, before = dict(keywords), _leaves(keywords)
        args = [keywords.pop(name) for name in self._positional]
        call = functools.partial(self.function, *args, **keywords)
        result = modes.builder.watched(call) if isinstance(modes.builder, Observer) else call()
        stored = [
            leaf.value
            for path, leaf in _leaves(roots).items()
            if path not in before or before[path].value is not leaf.value
        ]
        self._stores |= bool(stored)
        return _plain(result) + stored


def _described(leaf: _Leaf | None) -> str:
    if leaf is None:
        return "absent"
    if not leaf.is_input:
        return f"{leaf.value!r:.60}"
    x = leaf.value if isinstance(leaf.value, Tensor) else to_tensor(leaf.value)
    return f"a {x.ndim}-D {x.dtype.dtype} tensor"


def _expect_alike(first: _Leaf | None, other: _Leaf | None, path: str, label: str) -> None:
    if first and other and not (first.is_input or other.is_input):
        are_arrays = isinstance(first.value, np.ndarray)
        is_alike = (np.array_equal if are_arrays else is_same)(first.value, other.value)
    else:
        is_alike = _described(first) == _described(other)
    if not is_alike:
        raise ValueError(
            f"{label} must be like the inputs, but {path} is {_described(other)} there and "
            f"{_described(first)} in the inputs. One trace takes other values and sizes, and "
            "nothing else; check this case in a call of its own"
        )


def input_name(function: Callable[..., Any], position: int) -> str:
    """What messages call one of a function's flat inputs, such as `cache[0].k`."""
    return function.names[position] if isinstance(function, FlatFunction) else f"input_{position}"


def detached_of(function: Callable[..., Any]) -> set[int]:
    return function.detached if isinstance(function, FlatFunction) else set()


def ranges_of(function: Callable[..., Any]) -> list[Range | None]:
    return function.ranges if isinstance(function, FlatFunction) else []
