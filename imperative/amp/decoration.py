"""`decorate`: models whose weights are stored in half precision."""

from typing import Any

from imperative.static.amp import warn_of_float32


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
    warn_of_float32()
    return models if optimizers is None else (models, optimizers)
