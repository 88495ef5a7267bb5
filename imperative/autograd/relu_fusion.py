"""Leaving a ReLU's gradient to the op before it, which saves a pass over memory.

`relu` marks its node with `can_defer` if its input is still what that op made.
"""

import weakref

from imperative.core.grad_node import Node
from imperative.core.instrumentation import op_hooks
from imperative.core.modes import modes
from imperative.core.op import Call

_with_relu: weakref.WeakKeyDictionary[Call, Call] = weakref.WeakKeyDictionary()


def absorbing_call(relu: Node, node: Node, is_seen: bool) -> Call | None:
    """The call whose gradient is that of both nodes, where the op of `node` `absorbs_relu`.

    Nothing else may see the gradient between the two, or add to it.
    """
    if (call := node.call) is None or node is not relu.parents[0]:
        return None
    if is_seen or node.hooks or op_hooks or modes.grad or modes.builder is not None:
        return None
    if call not in _with_relu:
        _with_relu[call] = Call(call.op, call.inputs, call.attributes | {"relu": True})
    return _with_relu[call]
