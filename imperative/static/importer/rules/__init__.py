"""What each of Paddle's ops computes, in our own functions. `registry` says how to write a rule.

The detection ops' rules are beside their functions, in `vision.ops.importing`.
"""

from imperative.static.importer.rules import (  # noqa: F401
    control_flow,
    creation,
    elementwise,
    indexing,
    losses,
    networks,
    quantization,
    recurrent,
    reduction,
    shaping,
)
from imperative.static.importer.rules.registry import rule_for

__all__ = ["rule_for"]
