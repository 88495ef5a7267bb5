"""Automatic mixed precision: faster products in float16 or bfloat16.

Run the forward pass within `auto_cast`. With float16, also use a `GradScaler`, so that small
gradients do not round to 0.
"""

from imperative.amp import debugging
from imperative.amp.autocasting import (
    amp_guard,
    auto_cast,
    autocast,
    get_autocast_cpu_dtype,
    get_autocast_dtype,
    get_autocast_gpu_dtype,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
)
from imperative.amp.decoration import amp_decorate, decorate
from imperative.amp.grad_scaler import GradScaler
from imperative.core.errors import not_offered
from imperative.ops.amp_lists import black_list, white_list
from imperative.optimizer.loss_scaling import AmpScaler, OptimizerState

__all__ = [
    "AmpScaler",
    "GradScaler",
    "OptimizerState",
    "amp_decorate",
    "amp_guard",
    "auto_cast",
    "autocast",
    "black_list",
    "debugging",
    "decorate",
    "get_autocast_cpu_dtype",
    "get_autocast_dtype",
    "get_autocast_gpu_dtype",
    "is_autocast_enabled",
    "is_bfloat16_supported",
    "is_float16_supported",
    "white_list",
]
__getattr__ = not_offered(__name__)
