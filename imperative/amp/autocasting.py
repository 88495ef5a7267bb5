"""`auto_cast`: blocks of code whose products run in half precision."""

import contextlib
from collections.abc import Iterable
from typing import Any

from imperative.core import devices, place
from imperative.core.autocast import Policy, set_policy
from imperative.core.dtypes import DTypeLike
from imperative.core.modes import modes
from imperative.ops.amp_lists import fitted_to, policy_for


class _Block(contextlib.ContextDecorator):
    """It holds no state, so threads may share it and it may be entered again."""

    def __init__(self, policy: Policy | None) -> None:
        self._policy = policy

    def __enter__(self) -> None:
        policy = fitted_to(devices.current(), self._policy)
        modes.outer_autocasts += (modes.autocast,)
        set_policy(policy)

    def __exit__(self, *_: object) -> None:
        if outer := modes.outer_autocasts:  # a generator may change threads
            modes.outer_autocasts, modes.autocast = outer[:-1], outer[-1]


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> _Block:
    """A `with` block or a decorator, in which products may round their operands to `dtype`.

    Matrix products, convolutions, attention and recurrent layers then use the device's faster
    half-precision instructions, as do their gradients. They add up in float32, and float32 inputs
    give float32 results. A device that lacks `dtype` keeps float32, and warns once.

    Args:
        enable: False turns mixed precision off within the block.
        custom_white_list: Paddle's names of further ops that run in `dtype`.
        custom_black_list: Paddle's names of ops that run in float32.
        level: `"O1"`, or `"O2"` for a model whose weights `decorate` has converted, `"OD"` to widen
            the inputs of all ops but products, or `"O0"` for no effect.
        dtype: `"float16"` or `"bfloat16"`.
        use_promote: At `"O2"`, False also narrows the inputs of arithmetic, activations and norms.

    >>> with auto_cast(enable=is_bfloat16_supported(), dtype="bfloat16"):
    ...     (paddle.ones([2, 3]) @ paddle.ones([3, 1])).tolist()
    [[3.0], [3.0]]
    """
    lists = custom_white_list, custom_black_list
    return _Block(policy_for(level, dtype, *lists, use_promote) if enable else None)


def autocast(
    device_type: str | None,
    dtype: DTypeLike | None = "float16",
    enabled: bool = True,
    cache_enabled: bool = True,
) -> _Block:
    """`auto_cast`, with PyTorch's arguments. As in Paddle, it applies on every device."""
    return auto_cast(enabled, dtype="float16" if dtype is None else dtype)


def is_autocast_enabled(device_type: Any = None) -> bool:
    """Whether this thread is within an `auto_cast` that is enabled."""
    return modes.autocast is not None


def get_autocast_dtype(device_type: Any = None) -> str:
    """The dtype of the `auto_cast` that this thread is within, or else `"float16"`."""
    return "float16" if modes.autocast is None else str(modes.autocast.dtype)


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype
amp_guard = auto_cast


def _precisions(device: Any) -> frozenset[str]:
    return frozenset(devices.kernels_on(place.resolve(device)).precisions())


def is_float16_supported(device: Any = None) -> bool:
    """Whether a device, by default the current one, multiplies faster in float16."""
    return "float16" in _precisions(device)


def is_bfloat16_supported(device: Any = None) -> bool:
    """Whether a device, by default the current one, multiplies faster in bfloat16."""
    return "bfloat16" in _precisions(device)
