"""Mixed precision for a program that is built already. Within `amp.auto_cast`, none is needed."""

from imperative.core.errors import not_offered
from imperative.static.amp import bf16
from imperative.static.amp.decorator import (
    AutoMixedPrecisionLists,
    CustomOpLists,
    decorate,
    fp16_guard,
)

__all__ = ["AutoMixedPrecisionLists", "CustomOpLists", "bf16", "decorate", "fp16_guard"]
__getattr__ = not_offered(__name__)
