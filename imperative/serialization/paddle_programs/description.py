"""One of Paddle's programs as plain data, whichever format it was read from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

PIR = "pd_op."  # how the types of Paddle 3's ops start


class Declaration(NamedTuple):
    """What a file says of a variable that is a tensor."""

    shape: tuple[int, ...]  # with -1 for an open size
    dtype: np.dtype[Any]
    is_stored: bool = False  # its values are among the weights
    is_trainable: bool | None = None  # of a stored one, unless it is no parameter


class Node(NamedTuple):
    """An op. Its variables are in slots, which are named in a legacy op and numbered in PIR."""

    type: str  # "conv2d", or in PIR "pd_op.conv2d", "builtin.combine" or "cf.yield"
    inputs: dict[Any, list[str]]  # an absent input has no slot
    outputs: dict[Any, list[str]]
    attributes: dict[str, Any]  # numbers, strings and lists of them; in PIR also dtypes
    blocks: tuple[Block, ...] = ()

    @property
    def is_pir(self) -> bool:
        return "." in self.type

    @property
    def has_modes(self) -> bool:
        """Whether Paddle's `TranslatedLayer.train()` switches it, which it does to none in PIR."""
        return "is_test" in self.attributes and not self.is_pir


class Block(NamedTuple):
    nodes: list[Node]
    arguments: tuple[str, ...] = ()  # of a loop's body in PIR

    def all_nodes(self) -> list[Node]:
        """Those of nested blocks too."""
        nested = (block for node in self.nodes for block in node.blocks)
        return self.nodes + [node for block in nested for node in block.all_nodes()]


class Description(NamedTuple):
    block: Block  # without the ops that feed, fetch and declare
    variables: dict[str, Declaration]
    feeds: list[str]
    fetches: list[tuple[str, str]]  # each result's name for users, and its variable

    def opened_for(self, shapes: Sequence[Sequence[int]]) -> Description:
        """With each size of a feed open that these shapes, of the same ranks, do not have."""
        variables = dict(self.variables)
        for name, given in zip(self.feeds, shapes, strict=True):
            sizes = zip(variables[name].shape, given, strict=True)
            shape = tuple(n if n == m else -1 for n, m in sizes)
            variables[name] = variables[name]._replace(shape=shape)
        return self._replace(variables=variables)

    def stored(self) -> list[str]:
        return [name for name, variable in self.variables.items() if variable.is_stored]
