"""What each of Paddle's ops computes, in our own functions. `registry` says how to write a rule."""

import functools
import importlib
from collections.abc import Mapping

from imperative.serialization.paddle_programs.description import Node
from imperative.static.importer.rules.registry import RULES, Rule

_FAMILIES = (
    *("control_flow", "creation", "elementwise", "indexing", "losses", "networks"),
    *("quantization", "recurrent", "reduction", "shaping"),
)
# Few programs need rules, so these are imported on demand. `vision.ops` adds the detection ops'.
MODULES = [f"{__name__}.{family}" for family in _FAMILIES]


@functools.cache
def all_rules() -> Mapping[str, Rule]:
    """By op type."""
    for module in MODULES:
        importlib.import_module(module)
    return RULES


def rule_for(node: Node) -> Rule:
    rules = all_rules()
    return rules.get(node.type) or rules[node.type.removesuffix("_") if node.is_pir else node.type]
