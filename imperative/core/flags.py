"""Settings for the whole process, under Paddle's names."""

from collections.abc import Mapping, Sequence
from typing import Any

from imperative.core.arguments import integer, one_of

FLAGS: dict[str, Any] = {
    # How many of a value's consumers may add their gradients in place, with `enable_addto`.
    "FLAGS_max_inplace_grad_add": 8,
    # On a GPU, add scattered gradients in a fixed order. The CPU always does.
    "FLAGS_cudnn_deterministic": False,
}


def set_flags(flags: Mapping[str, Any]) -> None:
    """Change `FLAGS_max_inplace_grad_add` (8) or `FLAGS_cudnn_deterministic` (False)."""
    checked = {
        name: type(FLAGS[one_of(name, "a flag", FLAGS)])(integer(value, name, minimum=0))
        for name, value in flags.items()
    }
    FLAGS.update(checked)


def get_flags(flags: str | Sequence[str]) -> dict[str, Any]:
    names = [flags] if isinstance(flags, str) else flags
    return {name: FLAGS[one_of(name, "a flag", FLAGS)] for name in names}
