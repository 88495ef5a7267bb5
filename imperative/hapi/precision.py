"""Mixed precision for a `Model`, as its `amp_configs` describe it."""

import contextlib
from collections.abc import Mapping
from typing import Any

from imperative import amp
from imperative.core.errors import warn_at_caller
from imperative.ops.amp_lists import half_name, level_name

_CASTING = "custom_white_list", "custom_black_list", "use_promote"
_SCALING = (
    *("init_loss_scaling", "incr_ratio", "decr_ratio", "use_dynamic_loss_scaling"),
    *("incr_every_n_steps", "decr_every_n_nan_or_inf"),
)
_KEYS = "level", "dtype", *_CASTING, *_SCALING


class Precision:
    """How the network is called, and the scaler for its loss."""

    def __init__(self, configs: str | Mapping[str, Any] | None = None) -> None:
        if not isinstance(configs, str | Mapping | None):
            raise TypeError(f'amp_configs must be a level such as "O1", or a dict; got {configs!r}')
        configs = configs or "O0"
        given: Mapping[str, Any] = {"level": configs} if isinstance(configs, str) else configs
        if unknown := [key for key in given if key not in _KEYS]:
            warn_at_caller(f"amp_configs may hold {list(_KEYS)}, so {unknown} have no effect")
        self.level = level_name(given.get("level", "O1"))
        self.dtype = half_name(given.get("dtype", "float16"))
        casting = {key: given[key] for key in _CASTING if key in given}
        self._auto_cast = amp.auto_cast(level=self.level, dtype=self.dtype, **casting)
        scaling = {key: given[key] for key in _SCALING if key in given}
        is_scaled = self.dtype == "float16" or bool(scaling)  # bfloat16 has float32's range
        self.scaler = amp.GradScaler(self.level != "O0" and is_scaled, **scaling)

    def forward(self, is_training: bool) -> contextlib.AbstractContextManager[None]:
        """As in Paddle, a model at "O1" is evaluated in float32."""
        is_cast = self.level == "O2" or (self.level != "O0" and is_training)
        return self._auto_cast if is_cast else contextlib.nullcontext()


FULL = Precision()
