"""Symbolic integers: the sizes in a program that are only known when it runs.

Arithmetic on a `Dim` builds an expression. Anything that needs a plain answer (a comparison, `int`,
`range`) gets one from the *hint*, the size's value while a trace was recorded, and leaves a `Guard`
in the program: the trace holds only while that answer does.

A static program has no hints, and nor has a size that changes in a loop. Only the framework's own
checks compare such an *unknown* size, and they get the benefit of the doubt: it is large, is
neither 0 nor 1, and equals what it should, or if a shape rule refuses that, it is 1. Each run
verifies this: shape rules run again with the real sizes, and a function that put sizes in order has
left a guard.
"""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeGuard

import numpy as np

from imperative.core.errors import Location, op_error
from imperative.core.modes import modes

_LARGE = 1 << 20  # stands in for a missing hint when sizes are put in order

_FUNCTIONS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "max": max,
    "signed": operator.sub,  # a number, from its positive and its negative part
    "broadcast": lambda a, b: b if a == 1 else a,
    "sliced": lambda size, *bounds: len(range(size)[slice(*bounds)]),
}
RELATIONS = {"==": operator.eq, "<": operator.lt, "<=": operator.le}
RELATIONS |= {">": operator.gt, ">=": operator.ge}

# Equal expressions are one object, so `is` tells whether two sizes are sure to be equal.
_expressions: weakref.WeakValueDictionary[Any, Dim] = weakref.WeakValueDictionary()


class Sizes(dict[str, int]):
    """The values of a program's symbols, by name, for one run."""

    def __init__(self, values: Mapping[str, int] | None = None) -> None:
        super().__init__(values or {})
        self._worked_out: dict[int, tuple[Dim, int]] = {}

    def knows(self, dim: Any) -> bool:
        return type(dim) is not Dim or dim.symbols <= self.keys()

    def of(self, dim: Any) -> Any:
        if type(dim) is not Dim:
            return dim
        if dim.function is None:
            return self[dim.operands[0]]
        if id(dim) not in self._worked_out:
            self._worked_out[id(dim)] = dim, self._apply(dim.function, *map(self.of, dim.operands))
        return self._worked_out[id(dim)][1]

    def _apply(self, function: str, *operands: Any) -> Any:
        return _FUNCTIONS[function](*operands)


class SymbolicSizes(Sizes):
    """The values are the sizes of another program, so they may be symbolic themselves."""

    def of(self, dim: Any) -> Any:
        """A program that was built on the other's sizes already has those."""
        is_outer = type(dim) is Dim and dim.function is None and dim.operands[0] not in self
        return dim if is_outer else super().of(dim)

    def _apply(self, function: str, *operands: Any) -> Any:
        return _expression(function, *operands)


class Guard(NamedTuple):
    left: Dim
    relation: str
    right: Any
    answer: bool
    location: Location | None
    is_users: bool = False  # the user's own code compared, not one of our functions

    def holds(self, sizes: Sizes) -> bool:
        return (
            bool(RELATIONS[self.relation](sizes.of(self.left), sizes.of(self.right))) == self.answer
        )

    def __str__(self) -> str:
        test = f"{self.left.formula()} {self.relation} {_formula(self.right)}"
        return test if self.answer else f"not {test}"


def is_symbolic(value: object) -> TypeGuard[Dim]:
    return type(value) is Dim


def is_unknown(value: object) -> bool:
    """Whether it is a size with no hint."""
    return type(value) is Dim and not value.has_hint


def declared_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """With -1 for each symbolic size."""
    return tuple(-1 if is_symbolic(size) else size for size in shape)


def _hint(value: Any) -> Any:
    return value.hint if type(value) is Dim else value


def _formula(value: Any, depth: int = 4) -> str:
    return value.formula(depth) if type(value) is Dim else str(value)


def _symbolic(function: str, is_reflected: bool = False) -> Callable[[Dim, Any], Any]:
    return lambda a, b: _combine(function, b, a) if is_reflected else _combine(function, a, b)


def _comparison(relation: str) -> Any:
    return lambda self, other: self._compare(relation, other)


def _forcing(function: Callable[[Any, Any], Any]) -> Callable[[Dim, Any], Any]:
    """An operator that has no symbolic form."""
    return lambda self, other: (
        function(int(self), other) if isinstance(other, int | float | np.number) else NotImplemented
    )


def _is_natural(function: str | None, operands: tuple[Any, ...]) -> bool:
    """Whether a size is sure not to be negative."""
    if function in (None, "sliced", "signed"):
        return function != "signed"
    signs = [x.is_natural if type(x) is Dim else x >= 0 for x in operands]
    return any(signs) if function == "max" else all(signs)


class Dim:
    """A symbol, with its name as the one operand, or a function of sizes."""

    def __init__(self, function: str | None, operands: tuple[Any, ...], hint: int) -> None:
        self.function, self.operands, self.hint = function, operands, hint
        dims = [operand for operand in operands if type(operand) is Dim]
        self.symbols: frozenset[str] = frozenset().union(*[dim.symbols for dim in dims])
        self.has_hint: bool = all(dim.has_hint for dim in dims)
        self.depends_on_values: bool = any(dim.depends_on_values for dim in dims)
        self.is_natural = _is_natural(function, operands)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that a traced script's `isinstance(size, int)` goes the way that it does eagerly."""
        return int

    def formula(self, depth: int = 4) -> str:
        if self.function is None:
            return str(self.operands[0])
        parts = [_formula(operand, depth - 1) if depth else "..." for operand in self.operands]
        if self.function == "signed":  # by the value that reads it
            return parts[0].partition(".shape")[0]
        if self.function.isalpha():
            return f"{self.function}({', '.join(parts)})"
        return f"({f' {self.function} '.join(parts)})"

    def __repr__(self) -> str:
        return str(self.hint if self.has_hint else -1)

    def __format__(self, spec: str) -> str:
        return format(int(repr(self)), spec)

    __add__, __mul__ = __radd__, __rmul__ = _symbolic("+"), _symbolic("*")
    __floordiv__, __rfloordiv__ = _symbolic("//"), _symbolic("//", is_reflected=True)
    __mod__, __rmod__ = _symbolic("%"), _symbolic("%", is_reflected=True)
    __eq__, __lt__, __le__, __gt__, __ge__ = map(_comparison, ["==", "<", "<=", ">", ">="])

    def __ne__(self, other: Any) -> Any:
        is_equal = self.__eq__(other)
        if is_equal is NotImplemented:
            return is_equal
        return not is_equal if type(is_equal) is bool else ~is_equal

    def __neg__(self) -> Any:
        return self * -1

    def __sub__(self, other: Any) -> Any:
        return self + -other if isinstance(other, int | float | np.number) else NotImplemented

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __abs__(self) -> Any:
        return maximum(self, -self)

    __truediv__, __pow__ = _forcing(operator.truediv), _forcing(operator.pow)
    __rtruediv__, __rpow__ = _forcing(lambda a, b: b / a), _forcing(lambda a, b: b**a)
    __and__, __or__ = _forcing(operator.and_), _forcing(operator.or_)
    __lshift__, __rshift__ = _forcing(operator.lshift), _forcing(operator.rshift)

    def _compare(self, relation: str, other: Any) -> Any:
        if not isinstance(other, int | float | np.number):
            return NotImplemented
        answer = bool(RELATIONS[relation](self.hint, _hint(other)))
        if other is self:
            return answer
        if is_unknown(self) or is_unknown(other):
            if modes.unknown_is_one:
                sides = (1 if is_unknown(side) else _hint(side) for side in (self, other))
                return bool(RELATIONS[relation](*sides))
            answer = is_symbolic(other) or bool(other > 1) if relation == "==" else answer
            if not is_symbolic(other) and self._is_sure(relation, other):
                return answer
        flag = modes.builder and modes.builder.assume(self, relation, other, answer)
        return answer if flag is None else flag

    def _is_sure(self, relation: str, number: Any) -> bool:
        is_below = number < 0 or (number == 0 and relation in ("<", ">="))
        return bool(abs(number) == math.inf or (self.is_natural and is_below))

    def __bool__(self) -> bool:
        return not self._compare("==", 0)

    def __index__(self) -> int:
        if not self.has_hint:
            raise op_error(
                ValueError, f"{self.formula()} must be known here, but is -1; declare its size"
            )
        if self.depends_on_values and modes.builder is not None:
            modes.builder.graph_break("reads a size that depends on a tensor's values", self.hint)
        self._compare("==", self.hint)
        return self.hint

    def __hash__(self) -> int:
        return hash(int(self))

    def __round__(self, digits: int | None = None) -> int:
        return round(int(self), digits)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def symbol(name: str, hint: int | None, depends_on_values: bool = False) -> Dim:
    dim = Dim(None, (name,), _LARGE if hint is None else hint)
    dim.symbols, dim.has_hint = frozenset([name]), hint is not None
    dim.depends_on_values = depends_on_values
    return dim


def _expression(function: str, *operands: Any) -> Any:
    try:
        hint = _FUNCTIONS[function](*map(_hint, operands))
    except (ZeroDivisionError, ValueError):
        if not any(map(is_unknown, operands[1:])):
            raise
        hint = _LARGE  # only the stand-in for the divisor or the step is 0
    if function == "signed" and is_unknown(operands[0]):
        hint = _LARGE
    if function == "sliced" and not hint and all(map(is_unknown, operands[:2])):
        hint = _LARGE  # only the stand-in for the start is past the end
    if Dim not in map(type, operands):
        return hint
    key = function, *[(id(operand),) if type(operand) is Dim else operand for operand in operands]
    return _expressions.setdefault(key, Dim(function, operands, hint))


def rebuilt(function: str | None, operands: list[Any]) -> Any:
    """A size as a file describes it."""
    if function is None:
        return symbol(str(operands[0]), None)
    if not {int, Dim, type(None)}.issuperset(map(type, operands)):
        raise ValueError(f"{operands} are not sizes")
    return _expression(function, *operands)


def _split(value: Any, function: str, neutral: int) -> tuple[Any, int]:
    """A size as (symbolic part or None, constant), the two being joined by `function`."""
    if type(value) is not Dim:
        return None, value
    if value.function == function and type(value.operands[1]) is int:
        return value.operands[0], value.operands[1]
    return value, neutral


def _combine(function: str, left: Any, right: Any) -> Any:
    """Constants are gathered, so that a padded convolution's output has the size of its input."""
    if isinstance(left, float | np.floating | list | tuple | str):
        return _FUNCTIONS[function](left, int(right))
    if isinstance(right, float | np.floating | list | tuple | str):
        return _FUNCTIONS[function](int(left), right)
    if not isinstance(left, int | np.integer) or not isinstance(right, int | np.integer):
        return NotImplemented
    left, right = (value if is_symbolic(value) else int(value) for value in (left, right))
    neutral = 0 if function == "+" else 1
    (a, m), (b, n) = (
        _split(value, "+" if function == "+" else "*", neutral) for value in (left, right)
    )
    if function in ("+", "*"):
        dim = a if b is None else b if a is None else _expression(function, a, b)
        constant = _FUNCTIONS[function](m, n)
        if function == "*" and constant == 0:
            return 0
        return dim if constant == neutral else _expression(function, dim, constant)
    if n and m % n == 0 and (b is None or b is a):  # it divides exactly
        return 0 if function == "%" else m // n if b is a else a * (m // n)
    return _expression(function, left, right)


def is_same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are equal whatever the symbols turn out to be."""
    if isinstance(a, tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    return a is b or (Dim not in (type(a), type(b)) and a == b)


def presumed(size: Any, relation: str, other: Any) -> bool:
    """A comparison that an unknown size is taken to satisfy, under a guard."""
    if not is_unknown(size):
        return bool(RELATIONS[relation](size, other))
    if modes.builder is not None:
        modes.builder.assume(size, relation, other, True)
    return True


def is_one(size: Any) -> bool:
    """Where the answer changes a result, which in a trace must be that of the eager code."""
    if is_unknown(size) and modes.builder is not None and modes.builder.is_in_trace:
        return presumed(size, "==", 1) if size.hint == 1 else not presumed(size, ">", 1)
    return bool(size == 1)


def maximum(a: Any, b: Any) -> Any:
    return _expression("max", a, b)


def signed(positive: Any, negative: Any) -> Any:
    return _expression("signed", positive, negative)


def sliced(size: Any, bounds: tuple[Any, Any, Any]) -> Any:
    """The length of a slice."""
    is_whole = all(bound is None for bound in bounds)
    return size if is_whole else _expression("sliced", size, *bounds)


def broadcast_size(a: Any, b: Any) -> Any:
    """Of two sizes that are equal or 1."""
    if type(a) is Dim and type(b) is Dim:
        return a if a is b else _expression("broadcast", a, b)
    fixed, other = (b, a) if type(a) is Dim else (a, b)
    return other if fixed == 1 else fixed


def substitute(value: Any, replace: Callable[[Any], Any]) -> Any:
    """Apply `replace` to everything within tuples and dicts."""
    if type(value) is dict:
        return {key: substitute(item, replace) for key, item in value.items()}
    if type(value) is Dim or not isinstance(value, tuple):
        return replace(value)
    items = [substitute(item, replace) for item in value]
    return value._make(items) if hasattr(value, "_make") else tuple(items)


def hints(value: Any) -> Any:
    """With each symbolic size replaced by its hint, and no guard."""
    return substitute(value, _hint)


def dims_in(value: Any) -> Iterator[Dim]:
    if type(value) is Dim:
        yield value
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from dims_in(item)


def symbols_in(value: Any) -> list[Dim]:
    """Those that the sizes within tuples and dicts are made of."""
    found: dict[int, Dim] = {}
    waiting = list(dims_in(value))
    while waiting:
        if id(dim := waiting.pop()) not in found:
            found[id(dim)] = dim
            waiting += dims_in(dim.operands)
    return [dim for dim in found.values() if dim.function is None]


class Unknown(int):
    """The -1 that a static variable shows for a size. Passed on as a size, it still means that."""

    dim: Dim


def shown(size: Any) -> Any:
    """A size as users see it."""
    if type(size) is not Dim or size.has_hint or modes.shows_symbols:
        return size
    unknown = Unknown(-1)
    unknown.dim = size
    return unknown
