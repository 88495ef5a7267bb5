"""Giving a function stand-ins for its arguments, within the caller's own lists and dicts."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from imperative.core.symbolic_sizes import hints


def containers(tree: Any) -> Iterator[Any]:
    """The lists and dicts in a tree."""
    if isinstance(tree, list | tuple | dict):
        yield from () if isinstance(tree, tuple) else [tree]
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from containers(branch)


def _swapped(tree: Any, swap: Callable[[Any], Any]) -> Any:
    """Lists and dicts are changed in place, and a tuple is made anew only if it must be."""
    if isinstance(tree, tuple):
        branches = [_swapped(branch, swap) for branch in tree]
        is_kept = all(new is old for new, old in zip(branches, tree, strict=True))
        return tree if is_kept else getattr(tree, "_make", type(tree))(branches)
    if not isinstance(tree, list | dict):
        return swap(tree)
    for key, old in list(tree.items() if isinstance(tree, dict) else enumerate(tree)):
        if (new := _swapped(old, swap)) is not old:
            tree[key] = new
    return tree


def with_plain_sizes(tree: Any) -> Any:
    return _swapped(tree, hints)


@contextlib.contextmanager
def substituted(arguments: Any, originals: list[Any], stand_ins: list[Any]) -> Iterator[Any]:
    """Copies of the containers would lose what the function writes to them."""
    there = dict(zip(map(id, originals), stand_ins, strict=True))
    back = dict(zip(map(id, stand_ins), originals, strict=True))
    changed = list(containers(arguments))
    try:
        yield _swapped(arguments, lambda leaf: there.get(id(leaf), leaf))
    finally:
        _swapped(changed, lambda leaf: back.get(id(leaf), hints(leaf)))
