"""Leaving an activation's gradient to the op before it, which saves passes over memory.

An activation's node has `absorbed_as` if its input is still what that op made.
"""

import weakref
from typing import Any

from imperative.core.grad_node import Node
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.op import Call

_joined: weakref.WeakKeyDictionary[Call, tuple[Any, Call]] = weakref.WeakKeyDictionary()


def absorbing_call(activation: Node, node: Node, is_seen: bool) -> Call | None:
    """The call whose gradient is that of both nodes, where the op of `node` absorbs activations.

    Nothing else may see the gradient between the two, or add to it.
    """
    if (call := node.call) is None or node is not activation.parents[0]:
        return None
    if is_seen or node.hooks or op_hooks or modes.grad or modes.builder is not None:
        return None
    how: Any = activation.absorbed_as
    known, joined = _joined.get(call, (None, call))
    if known is not how:
        joined = Call(call.op, call.inputs, call.attributes | how)
        _joined[call] = how, joined
    return joined
