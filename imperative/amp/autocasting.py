"""`auto_cast`: blocks of code whose products run in half precision."""

import contextlib
from typing import Any

from imperative.static.amp import fp16_guard, warn_of_float32


def auto_cast(
    enable: bool = True,
    custom_white_list: Any = None,
    custom_black_list: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    use_promote: bool = True,
) -> contextlib._GeneratorContextManager[None]:
    """A block or a decorator that changes nothing."""
    if enable and level != "O0":
        warn_of_float32()
    return fp16_guard()


def autocast(
    device_type: str | None,
    dtype: Any = "float16",
    enabled: bool = True,
    cache_enabled: bool = True,
) -> contextlib._GeneratorContextManager[None]:
    """`auto_cast`, with PyTorch's arguments."""
    return auto_cast(enabled, dtype=dtype)


def is_autocast_enabled(device_type: Any = None) -> bool:
    """False, even under `auto_cast`, since no op reduces its precision."""
    return False


def get_autocast_dtype(device_type: Any = None) -> str:
    """The dtype that `auto_cast` asks for by default, as Paddle gives while autocast is off."""
    return "float16"


def is_float16_supported(device: Any = None) -> bool:
    """False, since no device computes in a 16-bit float."""
    return False


get_autocast_cpu_dtype = get_autocast_gpu_dtype = get_autocast_dtype
is_bfloat16_supported = is_float16_supported
