"""Nested lists, tuples and dicts, as arguments and results come in."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any


def leaves(tree: Any) -> Iterator[Any]:
    if isinstance(tree, list | tuple | dict):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        mapped = tree.copy()
        mapped.update({key: map_leaves(function, branch) for key, branch in tree.items()})
        return mapped
    if isinstance(tree, list | tuple):
        branches = [map_leaves(function, branch) for branch in tree]
        return getattr(tree, "_make", type(tree))(branches)
    return function(tree)


def replace_leaves(tree: Any, kind: type, replacements: Iterable[Any]) -> Any:
    """With the leaves of one kind replaced, in order."""
    remaining = iter(replacements)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, kind) else leaf, tree)


def outline(tree: Any, describe: Callable[[Any], Any]) -> Any:
    """A hashable description of the nesting and the leaves."""
    if isinstance(tree, dict):
        return type(tree), *[(key, outline(branch, describe)) for key, branch in tree.items()]
    if isinstance(tree, list | tuple):
        return type(tree), *[outline(branch, describe) for branch in tree]
    return describe(tree)
