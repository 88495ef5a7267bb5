"""Seeing quickly that many objects still hold the very things that they held."""

import itertools
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any


class Snapshot:
    """It compares by identity, and in one pass of C loops. Add what it is to cover, then `take`."""

    def __init__(self) -> None:
        self._sized: list[Any] = []
        self._views: list[Any] = []  # which follow their containers
        self._named: list[Any] = []
        self._growing: list[Any] = []
        self._objects: list[Any] = []
        self._with_dicts: list[Any] = []
        # Functions and their arguments: those that give a tuple, and those that give one object.
        self._calls: tuple[tuple[list[Any], list[Any]], ...] = ([], []), ([], [])
        self._lengths: list[int] = []
        self._names: list[Any] = []
        self._then: list[Any] = []

    def add_items(self, container: Any) -> None:
        self._sized.append(container)
        if container:
            self._views += [
                container,
                *([container.values()] if isinstance(container, dict) else ()),
            ]

    def add_values(self, mapping: Any, keys: Sequence[Any]) -> None:
        """Its length, and what it has under these keys."""
        self._sized.append(mapping)
        if keys:
            self.add_call(operator.itemgetter(*keys), mapping, is_single=len(keys) == 1)

    def add_names(self, mapping: Any, only_grows: bool) -> None:
        """Its keys, which are compared as text. If none is ever deleted, a new one is the last."""
        (self._growing if only_grows and mapping else self._named).append(mapping)

    def add_object(self, holder: Any) -> None:
        """Its class, and which dict it keeps its attributes in, if it could be given another."""
        self._objects.append(holder)
        if type(holder).__dictoffset__ and not isinstance(holder, type | types.ModuleType):
            self._with_dicts.append(holder)

    def add_call(
        self, function: Callable[[Any], Any], argument: Any, is_single: bool = False
    ) -> None:
        functions, arguments = self._calls[is_single]
        functions.append(function)
        arguments.append(argument)

    def _contents(self) -> Iterator[Any]:
        tuples, singles = (map(operator.call, *calls) for calls in self._calls)
        dicts = map(object.__getattribute__, self._with_dicts, itertools.repeat("__dict__"))
        return itertools.chain(*self._views, *tuples, singles, map(type, self._objects), dicts)

    def _keys(self) -> list[Any]:
        return [*itertools.chain(*self._named), *map(next, map(reversed, self._growing))]

    def take(self) -> None:
        self._lengths = list(map(len, self._sized))
        self._names = self._keys()
        self._then = list(self._contents())

    def holds(self) -> bool:
        try:
            return (
                list(map(len, self._sized)) == self._lengths
                and self._keys() == self._names
                and all(map(operator.is_, self._contents(), self._then))
            )
        except (KeyError, AttributeError, ValueError):  # an attribute, slot or cell is gone
            return False
