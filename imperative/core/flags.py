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
    # On a GPU with tensor cores, let float32 convolutions round their operands to TF32.
    "FLAGS_cudnn_allow_tf32": False,
    # The same for all other products.
    "FLAGS_cublas_allow_tf32": False,
    # On the CPU, let float32 convolutions use an algorithm that is faster and rounds more.
    "FLAGS_use_winograd": convolution.allows_winograd(),
}
# Paddle's switches for what cannot be changed here: views share memory, and `detect_anomaly` is
# what looks for NaN.
_FIXED = {"FLAGS_use_stride_kernel": True, "FLAGS_check_nan_inf": False}
# These tune Paddle's allocator and cuDNN, and change no result. They are only remembered.
_HINTS: dict[str, Any] = {
    "FLAGS_allocator_strategy": "auto_growth",
    "FLAGS_conv_workspace_size_limit": 512,
    "FLAGS_cudnn_batchnorm_spatial_persistent": False,
    "FLAGS_cudnn_exhaustive_search": False,
    "FLAGS_eager_delete_tensor_gb": 0.0,
    "FLAGS_fraction_of_gpu_memory_to_use": 0.92,
}


def _checked(name: str, value: Any) -> Any:
    if name in _FIXED:
        return one_of(value, name, [_FIXED[name]])
    if name in _HINTS:
        return value
    return type(FLAGS[one_of(name, "a flag", FLAGS)])(integer(value, name, minimum=0))


def set_flags(flags: Mapping[str, Any]) -> None:
    """Change settings of the whole process, given as a dict from names to values.

    - `FLAGS_cudnn_deterministic` (False): on a GPU, add scattered gradients in a fixed order, so
      that results repeat bit for bit.
    - `FLAGS_cudnn_allow_tf32` (False): on a GPU with tensor cores, let float32 convolutions round
      their operands to TF32.
    - `FLAGS_cublas_allow_tf32` (False): the same for all other products.
    - `FLAGS_use_winograd` (True): on the CPU, let float32 convolutions use Winograd's algorithm,
      which is faster and rounds more.
    - `FLAGS_max_inplace_grad_add` (8): how many of a value's consumers may add their gradients in
      place, in a program built with `enable_addto`.

    Paddle's flags that tune its allocator and cuDNN are accepted, and do nothing.
    """
    checked = {name: _checked(name, value) for name, value in flags.items()}
    for table in FLAGS, _HINTS:
        table.update({name: checked[name] for name in checked.keys() & table.keys()})
    if "FLAGS_use_winograd" in checked:
        convolution.allow_winograd(FLAGS["FLAGS_use_winograd"])


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    """The values of one flag or several, as a dict by name. `set_flags` lists the flags.

    >>> paddle.get_flags("FLAGS_cudnn_allow_tf32")
    {'FLAGS_cudnn_allow_tf32': False}
    """
    names, others = [flags] if isinstance(flags, str) else flags, _FIXED | _HINTS
    return {x: others[x] if x in others else FLAGS[one_of(x, "a flag", FLAGS)] for x in names}
