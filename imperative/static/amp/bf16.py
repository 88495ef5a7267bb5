"""`static.amp` under Paddle's names for bfloat16."""

from collections.abc import Iterable
from typing import Any

from imperative.core.errors import not_offered
from imperative.ir.program import Program
from imperative.static.amp.decorator import (
    AutoMixedPrecisionLists,
    OptimizerWithMixedPrecision,
    fp16_guard,
)

__all__ = ["AutoMixedPrecisionListsBF16", "bf16_guard", "decorate_bf16", "rewrite_program_bf16"]
__getattr__ = not_offered(__name__)

bf16_guard = fp16_guard


class AutoMixedPrecisionListsBF16(AutoMixedPrecisionLists):
    """Which products keep float32 in a bfloat16 program.

    A product does if its type is in `custom_fp32_list`, or if it reads or makes a variable that is
    in `custom_fp32_varnames`.
    """

    def __init__(
        self,
        custom_bf16_list: Iterable[str] | None = None,
        custom_fp32_list: Iterable[str] | None = None,
        custom_fp32_varnames: Iterable[str] | None = None,
    ) -> None:
        super().__init__(custom_bf16_list, custom_fp32_list, custom_fp32_varnames, "bfloat16")


class _Bfloat16Optimizer(OptimizerWithMixedPrecision):
    def amp_init(  # type: ignore[override]
        self,
        place: Any,
        scope: Any = None,
        test_program: Program | None = None,
        use_bf16_test: bool = False,
    ) -> None:
        super().amp_init(place, scope, test_program, use_bf16_test)


def decorate_bf16(
    optimizer: Any,
    amp_lists: AutoMixedPrecisionLists | None = None,
    use_pure_bf16: bool = False,
    use_bf16_guard: bool | None = None,
) -> OptimizerWithMixedPrecision:
    """Wrap an optimizer for training in bfloat16, as `static.amp.decorate` does for float16.

    With `use_pure_bf16`, only the products within `bf16_guard` round their operands, unless
    `use_bf16_guard` is False.
    """
    uses_guard = use_pure_bf16 and use_bf16_guard in (None, True)
    return _Bfloat16Optimizer(optimizer, amp_lists, "O1", "bfloat16", uses_guard)


def rewrite_program_bf16(
    main_prog: Program, amp_lists: AutoMixedPrecisionLists | None = None
) -> None:
    """Let the products of a program's forward pass round their operands to bfloat16."""
    decorate_bf16(None, amp_lists).amp_init(None, None, main_prog, True)
