"""`core.ops` and `dygraph_utils`, which scripts call in their copies of Paddle's layers.

An op is called as `op(*inputs, "name", value, ...)`, or as `op(inputs, attrs)` up to Paddle 1.7.
`matmul` also takes a third tensor, which becomes its result.
"""

import functools
from collections.abc import Callable
from typing import Any

from imperative.core.rebinding import rebind
from imperative.core.tensor import Tensor
from imperative.fluid.custom_layers import LayerHelper
from imperative.fluid.layers.elementwise import activated, elementwise_add
from imperative.fluid.namespaces import missing
from imperative.static.importer.rules import all_rules

# How many more results these give in Paddle, for their gradients' use. Here they are None.
_EXTRA_RESULTS = dict.fromkeys(["flatten2", "reshape2", "squeeze2", "transpose2", "unsqueeze2"], 1)
_EXTRA_RESULTS |= dict.fromkeys(["group_norm", "instance_norm", "layer_norm"], 2)
# The rules for these have the defaults and the order of inputs of a model that only infers.
_LAYERS = {"batch_norm", "dropout", "rnn", "sync_batch_norm"}


def _results(kind: str, inputs: Any, attrs: Any) -> dict[str, Tensor]:
    helper = LayerHelper(kind)
    slots = ["Output"] if "conv" in kind else all_rules()[kind].outputs
    outputs = {slot: helper.create_variable_for_type_inference(None) for slot in slots}
    helper.append_op(kind, inputs, outputs, attrs)
    return outputs


def _call(kind: str, *args: Any) -> Any:
    if args and isinstance(args[0], dict):
        return {slot: [x] for slot, x in _results(kind, args[0], dict(*args[1:])).items()}
    start = next((i for i, arg in enumerate(args) if isinstance(arg, str)), len(args))
    attrs = dict(zip(args[start::2], args[start + 1 :: 2], strict=True))
    inputs = args[:start]
    inputs, given = (inputs[:2], inputs[2:]) if kind == "matmul" else (inputs, ())
    results = list(_results(kind, dict(enumerate(inputs)), attrs).values())
    results[: len(given)] = map(rebind, given, results)
    extra = [None] * _EXTRA_RESULTS.get(kind, 0)
    return (*results, *extra) if results[1:] or extra else results[0]


def __getattr__(name: str) -> Callable[..., Any]:
    if name not in all_rules() or name in _LAYERS:
        return missing(__name__)(name)  # type: ignore[no-any-return]
    return functools.partial(_call, name)


def _append_bias_in_dygraph(input: Tensor, bias: Tensor | None = None, axis: int = 1) -> Tensor:
    return input if bias is None else elementwise_add(input, bias, axis)


def _append_activation_in_dygraph(
    input: Tensor,
    act: str | None = None,
    use_cudnn: bool | None = None,
    use_mkldnn: bool | None = None,
) -> Tensor:
    return activated(input, act)
