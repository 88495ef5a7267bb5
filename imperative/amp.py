"""Paddle's mixed precision. There is no reduced precision here, so the code runs in float32."""

import contextlib
from collections.abc import Mapping
from typing import Any

from imperative.core.errors import not_offered
from imperative.core.tensor import Tensor
from imperative.optimizer import Optimizer
from imperative.static.amp import fp16_guard, warn_of_float32

__all__ = [
    "GradScaler",
    "auto_cast",
    "autocast",
    "decorate",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_enabled",
    "is_bfloat16_supported",
    "is_float16_supported",
]
__getattr__ = not_offered(__name__)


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


def decorate(
    models: Any,
    optimizers: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    save_dtype: str | None = None,
    master_grad: bool = False,
    excluded_layers: Any = None,
) -> Any:
    """The models, and the optimizers if there are any, as they are."""
    warn_of_float32()
    return models if optimizers is None else (models, optimizers)


class GradScaler:
    """float32 gradients need no scaling, so this only steps the optimizer."""

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 65536.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 2000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        if enable:
            warn_of_float32()

    def scale(self, var: Tensor) -> Tensor:
        return var

    def unscale_(self, optimizer: Optimizer) -> None:
        """Does nothing."""

    def step(self, optimizer: Optimizer) -> None:
        optimizer.step()

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        return optimizer.minimize(*args, **kwargs)

    def update(self) -> None:
        """Does nothing."""

    def is_enable(self) -> bool:
        return False

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Does nothing."""
