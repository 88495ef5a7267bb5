"""`paddle._legacy_C_ops`: `_C_ops`, called as `op(*inputs, "name", value, "other", value)`."""

import functools
from collections.abc import Callable
from typing import Any

from imperative.compat import c_ops


def __getattr__(name: str) -> Callable[..., Any]:
    op = getattr(c_ops, name)

    @functools.wraps(op)
    def call(*args: Any) -> Any:
        start = next((i for i, arg in enumerate(args) if isinstance(arg, str)), len(args))
        return op(*args[:start], **dict(zip(args[start::2], args[start + 1 :: 2], strict=True)))

    return call


def distribute_fpn_proposals(fpn_rois: Any, rois_num: Any, *args: Any) -> tuple[Any, ...]:
    """This form is first told the lengths of its two lists, and has them in another order."""
    rois, counts, order = __getattr__("distribute_fpn_proposals")(fpn_rois, rois_num, *args[2:])
    return rois, order, counts
