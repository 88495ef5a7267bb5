"""`GradScaler`: loss scaling, which keeps small float16 gradients from vanishing."""

from collections.abc import Mapping
from typing import Any

from imperative.core.tensor import Tensor
from imperative.optimizer import Optimizer
from imperative.static.amp import warn_of_float32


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
