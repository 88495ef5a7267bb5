"""Paddle's deployment API. Packages import it beside their models; the predictor is not offered."""

import enum
from typing import Any, NoReturn

from imperative.core.errors import not_offered

__all__ = ["Config", "PrecisionType", "create_predictor"]
__getattr__ = not_offered(__name__)

_REFUSAL = (
    "paddle.inference has no predictor yet. Load a model that jit.save wrote with jit.load, and "
    "call it; or export it with onnx.export, for another runtime."
)


class PrecisionType(enum.Enum):
    """The arithmetic that a `Config` may ask for."""

    Float32 = 0
    Int8 = 1
    Half = 2
    Bfloat16 = 3


class Config:
    """Not offered: making one raises NotImplementedError."""

    Precision = PrecisionType

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(_REFUSAL)


def create_predictor(config: Config) -> NoReturn:
    """Not offered: it raises NotImplementedError."""
    raise NotImplementedError(_REFUSAL)
