"""Seeing which precision ops run in, and whether a tensor has overflowed."""

import contextlib
import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from imperative.core.dtypes import is_floating
from imperative.core.errors import not_offered
from imperative.core.instrumentation import Origin, op_hooks
from imperative.core.op import Op
from imperative.core.tensor import Tensor
from imperative.ops.creation import to_tensor

__all__ = [
    "DebugMode",
    "check_numerics",
    "collect_operator_stats",
    "disable_operator_stats_collection",
    "enable_operator_stats_collection",
]
__getattr__ = not_offered(__name__)

_COLUMNS = "float16", "bfloat16", "float32", "other"
_counts: dict[str, Counter[str]] = defaultdict(Counter)


class DebugMode(enum.Enum):
    """Whether `check_numerics` raises or prints on a NaN or an infinity, or always prints."""

    CHECK_NAN_INF_AND_ABORT, CHECK_NAN_INF, CHECK_ALL = 0, 1, 3


def check_numerics(
    tensor: Tensor,
    op_type: str,
    var_name: str,
    debug_mode: DebugMode = DebugMode.CHECK_NAN_INF_AND_ABORT,
) -> tuple[Tensor, Tensor]:
    """Look for NaNs and infinities in a tensor, and raise or print as `debug_mode` says.

    It returns two tensors: the counts of NaNs, infinities and zeros, and the maximum, minimum and
    mean. `op_type` and `var_name` label the report.
    """
    mode, x = DebugMode(debug_mode), tensor.detach().astype("float64")
    nans, infinities, zeros = (int(found.sum()) for found in (x.isnan(), x.isinf(), x == 0))
    values = [float(each) for each in (x.max(), x.min(), x.mean())] if x.size else [0.0] * 3
    report = f"{var_name} of {op_type} has {nans} NaNs, {infinities} infinities and {zeros} zeros"
    if (nans or infinities) and mode is DebugMode.CHECK_NAN_INF_AND_ABORT:
        raise FloatingPointError(report)
    if nans or infinities or mode is DebugMode.CHECK_ALL:
        print(report)
    return to_tensor([nans, infinities, zeros]), to_tensor(values, "float32")


def _count(op: type[Op], arrays: Sequence[Any], origin: Origin, run: Callable[[], Any]) -> Any:
    floats = (x.dtype.name for x in arrays if x is not None and is_floating(x.dtype))
    dtype = origin.precision or next(floats, "other")
    _counts[op.kernel][dtype if dtype in _COLUMNS else "other"] += 1
    return run()


def enable_operator_stats_collection() -> None:
    """Count each op's calls by dtype, in all threads. A product counts by its `precision`."""
    if _count not in op_hooks:
        _counts.clear()
        op_hooks.append(_count)


def disable_operator_stats_collection() -> None:
    """Stop counting, and print the counts."""
    if _count in op_hooks:
        op_hooks.remove(_count)
        rows = {name: [counts[each] for each in _COLUMNS] for name, counts in _counts.items()}
        for name, cells in [("op", _COLUMNS), *sorted(rows.items())]:
            print(f"{name:<24}" + "".join(f"{cell:>10}" for cell in cells))


@contextlib.contextmanager
def collect_operator_stats() -> Iterator[None]:
    """Count the ops of a `with` block by dtype, and print the counts at its end."""
    enable_operator_stats_collection()
    try:
        yield
    finally:
        disable_operator_stats_collection()
