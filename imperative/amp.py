"""Paddle's mixed precision. There is no reduced precision here, so the code runs in float32."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from imperative.core.errors import not_offered, warn_at_caller
from imperative.core.tensor import Tensor
from imperative.optimizer import Optimizer

__all__ = ["GradScaler", "auto_cast", "decorate"]
__getattr__ = not_offered(__name__)


@functools.cache
def _say_so() -> None:
    warn_at_caller("imperative has no reduced precision, so amp runs this code in float32")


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
        _say_so()
    return _unchanged()


@contextlib.contextmanager
def _unchanged() -> Iterator[None]:
    yield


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
    _say_so()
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
            _say_so()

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
