"""`decorate`: models whose weights are stored in half precision."""

from collections.abc import Iterable
from typing import Any

from imperative import nn
from imperative.core.dtypes import FLOAT32, is_floating, resolve, resolve_float
from imperative.core.tensor import Tensor, dtype_of
from imperative.nn.layer.conversion import convert, is_batch_norm
from imperative.ops.amp_lists import half_name, has_precision, is_float32, level_name
from imperative.optimizer.loss_scaling import optimizers_in

_NORMS = nn.LayerNorm, nn.GroupNorm, nn.InstanceNorm1D, nn.InstanceNorm2D, nn.InstanceNorm3D


def _listed(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def _layers(given: Any, name: str) -> list[nn.Layer]:
    if wrong := [each for each in _listed(given) if not isinstance(each, nn.Layer)]:
        raise TypeError(f"{name} must be one Layer or a list of them, got {wrong[0]!r}")
    return _listed(given)


def _kept_wide(layers: Iterable[nn.Layer], excluded: Any) -> set[Tensor]:
    kinds = [x for x in _listed(excluded) if isinstance(x, type) and issubclass(x, nn.Layer)]
    others = [x for x in _listed(excluded) if x not in kinds]
    kept = set[Tensor](p for x in _layers(others, "excluded_layers") for p in x.parameters())
    for layer in layers:
        if isinstance(layer, (*_NORMS, *kinds)) or is_batch_norm(layer):
            kept.update(layer.parameters(include_sublayers=False))
    return kept


def _keep_float32_grad(parameter: Tensor) -> None:
    grad = parameter.grad
    parameter._own_node().grad_dtype = FLOAT32  # noqa: SLF001
    parameter.grad = grad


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
    """At level `"O2"`, store the parameters in `dtype`, in place. Other levels change nothing.

    Those of norm layers stay as they are, and so do those of `excluded_layers`: layers with all
    that is within them, or classes of layers. On a device that lacks `dtype` all stay, with one
    warning. Unless `master_weight` is False, the optimizers update float32 copies. With
    `master_grad`, gradients are kept and added up in float32. `save_dtype` is that of the floats in
    a model's `state_dict`. Returns the models, and the optimizers too if there are any.

    >>> model = paddle.nn.Linear(2, 3)
    >>> optimizer = paddle.optimizer.Adam(parameters=model.parameters())
    >>> model, optimizer = decorate(model, optimizer, "O2", "bfloat16", save_dtype="float32")
    >>> model.state_dict()["weight"].dtype == paddle.float32
    True
    """
    level = "O0" if is_float32(dtype) else level_name(level)
    if level != "O0":
        half = resolve(half_name(dtype))
    if level == "O2":
        roots = _layers(models, "models")
        layers = [layer for root in roots for layer in root.sublayers(include_self=True)]
        trainers = [inner for each in _listed(optimizers) for inner in optimizers_in(each)]
        saved = None if save_dtype is None else resolve_float(save_dtype).name
        kept = _kept_wide(layers, excluded_layers)
        for p in dict.fromkeys(p for root in roots for p in root.parameters() if p not in kept):
            if is_floating(dtype_of(p)) and has_precision(p._data.device, half.name):
                convert(p, half)
                if master_grad:
                    _keep_float32_grad(p)
        for optimizer in trainers:
            optimizer._multi_precision = master_weight is not False  # noqa: SLF001
        for layer in layers if saved else ():
            layer._save_dtype = saved  # noqa: SLF001
    return models if optimizers is None else (models, optimizers)


amp_decorate = decorate
