"""Settings for the whole process, under Paddle's names."""

from collections.abc import Mapping, Sequence
from typing import Any

from imperative.core.arguments import integer, one_of
from kernels_cpu import convolution

FLAGS: dict[str, Any] = {
    # How many of a value's consumers may add their gradients in place, with `enable_addto`.
    "FLAGS_max_inplace_grad_add": 8,
    # On a GPU, add scattered gradients in a fixed order. The CPU always does.
    "FLAGS_cudnn_deterministic": False,
    # On the CPU, let float32 convolutions use an algorithm that is faster and rounds more.
    "FLAGS_use_winograd": convolution.allows_winograd(),
}
# Paddle's switches for what always holds here: slices and transposes are views.
_ALWAYS_ON = ("FLAGS_use_stride_kernel",)


def set_flags(flags: Mapping[str, Any]) -> None:
    """Change `FLAGS_max_inplace_grad_add` (8), `FLAGS_cudnn_deterministic` (False) or
    `FLAGS_use_winograd` (True)."""
    for name in flags.keys() & _ALWAYS_ON:
        one_of(flags[name], name, [True])
    checked = {
        name: type(FLAGS[one_of(name, "a flag", FLAGS)])(integer(value, name, minimum=0))
        for name, value in flags.items()
        if name not in _ALWAYS_ON
    }
    FLAGS.update(checked)
    if "FLAGS_use_winograd" in checked:
        convolution.allow_winograd(FLAGS["FLAGS_use_winograd"])


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    names = [flags] if isinstance(flags, str) else flags
    return {name: name in _ALWAYS_ON or FLAGS[one_of(name, "a flag", FLAGS)] for name in names}
