"""Rules for the ops of quantized models, which are computed in floats, as Paddle's CPU does.

Training passes gradients straight through the rounding, and keeps the stored scales.
"""

from imperative.core.tensor import Tensor, dtype_of
from imperative.static.importer.rules.elementwise import round_away
from imperative.static.importer.rules.registry import rule

_AVERAGING = "InAccum InState moving_rate"


def _top(bit_length: int) -> float:
    return 2.0 ** (bit_length - 1) - 1


def _along(scale: Tensor, axis: int, x: Tensor) -> Tensor:
    """A negative axis means one scale for all."""
    return scale.reshape([] if axis < 0 else [-1, *[1] * (x.ndim - axis - 1)]).detach()


def _levels(x: Tensor, scale: Tensor, bit_length: int, round_type: int) -> Tensor:
    """Type 0 rounds ties to even, and type 1 away from 0, within a symmetric range."""
    top = _top(bit_length)
    exact = x * (top / scale.clip(1e-30))
    rounded = round_away(exact).clip(-top, top) if round_type else exact.round().clip(-top - 1, top)
    return rounded.detach() + (exact - exact.detach())


@rule(legacy="quantize_linear", outputs="Y", ignores=f"ZeroPoint {_AVERAGING}")
def _quantize(
    x: Tensor,
    scale: Tensor,
    *,
    quant_axis: int,
    bit_length: int,
    round_type: int = 0,
    only_observer: bool = False,
) -> Tensor:
    return x if only_observer else _levels(x, _along(scale, quant_axis, x), bit_length, round_type)


@rule(legacy="dequantize_linear", outputs="Y", ignores=f"ZeroPoint round_type {_AVERAGING}")
def _dequantize(
    x: Tensor, scale: Tensor, *, quant_axis: int, bit_length: int, only_observer: bool = False
) -> Tensor:
    if only_observer:
        return x
    return x.astype(dtype_of(scale)) * (_along(scale, quant_axis, x) / _top(bit_length))


@rule(
    legacy="fake_quantize_dequantize_moving_average_abs_max fake_quantize_dequantize_abs_max "
    "fake_channel_wise_quantize_dequantize_abs_max",
    ignores=_AVERAGING,
)
def _simulate(
    x: Tensor,
    in_scale: Tensor | None = None,
    *,
    bit_length: int,
    quant_axis: int = -1,
    round_type: int = 1,
) -> Tensor:
    others = [axis for axis in range(x.ndim) if axis != quant_axis]
    scale = _along(x.abs().max(others) if in_scale is None else in_scale, quant_axis, x)
    return _levels(x, scale, bit_length, round_type) * (scale / _top(bit_length))


@rule(legacy="moving_average_abs_max_scale", ignores=_AVERAGING)
def _observe(x: Tensor) -> Tensor:
    return x
