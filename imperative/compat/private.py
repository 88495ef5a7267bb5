"""Private functions and classes of Paddle's public modules."""

# ruff: noqa: SLF001

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from imperative import nn
from imperative.core.dtypes import DTypeLike
from imperative.core.tensor import Tensor
from imperative.nn.layer import norm
from imperative.vision.pillow import is_pillow_image

_BatchNormBase = norm._BatchNormBase
_ConvNd = nn.Conv2D.__base__
_InstanceNormBase = nn.InstanceNorm2D.__base__
_is_pil_image = is_pillow_image


def _is_tensor_image(img: Any) -> bool:
    return isinstance(img, Tensor)


def _is_numpy_image(img: Any) -> bool:
    return isinstance(img, np.ndarray) and img.ndim in (2, 3)


def _check_input(
    value: Any,
    name: str,
    center: float = 1,
    bound: tuple[float, float] = (0, float("inf")),
    clip_first_on_zero: bool = True,
) -> Sequence[float] | None:
    """The range of a colour's factor, from a range or its radius. None if it changes nothing."""
    if isinstance(value, int | float):
        if value < 0:
            raise ValueError(f"{name} must not be negative, got {value}")
        low = center - value
        value = [max(low, 0) if clip_first_on_zero else low, center + value]
    elif not isinstance(value, list | tuple) or len(value) != 2:
        raise TypeError(f"{name} must be a number or a pair, got {value!r}")
    elif not bound[0] <= value[0] <= value[1] <= bound[1]:
        raise ValueError(f"{name} must be a range within {bound}, got {value}")
    return None if value[0] == value[1] == center else value


def _convert_attention_mask(attn_mask: Tensor | None, dtype: DTypeLike) -> Tensor | None:
    """What to add to the scores: a float mask itself, or -1e9 where another is 0."""
    if attn_mask is None:
        return None
    converted = attn_mask.astype(dtype)
    return converted if attn_mask.is_floating_point() else (converted - 1) * 1e9


def _convert_param_attr_to_list(param_attr: Any, n: int) -> list[Any]:
    attrs = list(param_attr) if isinstance(param_attr, list | tuple) else [param_attr] * n
    if len(attrs) != n:
        raise ValueError(f"expected one ParamAttr or {n}, got {len(attrs)}")
    return attrs


def _get_unique_endpoints(trainer_endpoints: Sequence[str]) -> set[str]:
    """The first "host:port" of each host."""
    ordered = sorted(trainer_endpoints, reverse=True)
    return set({endpoint.partition(":")[0]: endpoint for endpoint in ordered}.values())


def is_url(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def flatten(nest: Any) -> list[Any]:
    """What lists, tuples and dicts hold, at any depth. A dict goes in the order of its keys."""
    nest = [nest[key] for key in sorted(nest)] if isinstance(nest, dict) else nest
    return [x for part in nest for x in flatten(part)] if isinstance(nest, list | tuple) else [nest]


def map_structure(func: Callable[..., Any], *structure: Any) -> Any:
    """Call `func` on what several nests have in each place, and nest the results alike."""
    first = structure[0]
    if isinstance(first, dict):
        return type(first)({k: map_structure(func, *(x[k] for x in structure)) for k in first})
    if not isinstance(first, list | tuple):
        return func(*structure)
    parts = [map_structure(func, *each) for each in zip(*structure, strict=True)]
    return getattr(first, "_make", type(first))(parts)
