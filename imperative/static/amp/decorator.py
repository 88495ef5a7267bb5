"""`decorate`: an optimizer that gives a program its precision and loss scaling."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from imperative.core import devices
from imperative.core.tensor import Tensor
from imperative.ir.lookup import program_of
from imperative.ir.program import FORWARD, Operation, Program
from imperative.ir.static_builder import (
    Variable,
    default_main_program,
    default_startup_program,
    program_guard,
)
from imperative.ops.amp_lists import fitted_to, half_name, name_set, policy_for
from imperative.optimizer.loss_scaling import AmpScaler

_guarded = weakref.WeakSet[Operation]()


class AutoMixedPrecisionLists:
    """Which products keep float32 under `decorate`.

    A product does if its type is in `custom_black_list`, or if it reads or makes a variable that is
    in `custom_black_varnames`.
    """

    def __init__(
        self,
        custom_white_list: Iterable[str] | None = None,
        custom_black_list: Iterable[str] | None = None,
        custom_black_varnames: Iterable[str] | None = None,
        dtype: str = "float16",
    ) -> None:
        self.white_list = name_set(custom_white_list, "custom_white_list")
        self.black_list = name_set(custom_black_list, "custom_black_list")
        self.black_varnames = name_set(custom_black_varnames, "custom_black_varnames")
        self.amp_dtype = half_name(dtype)
        policy_for("O1", dtype, self.white_list, self.black_list, True)  # which checks them


CustomOpLists = AutoMixedPrecisionLists


@contextlib.contextmanager
def fp16_guard() -> Iterator[None]:
    """A `with` block that marks the ops that are appended within it.

    If `decorate` is told to use guards, only marked ops run in half precision.
    """
    program = default_main_program()
    start = len(program.ops)
    yield
    _guarded.update(program.ops[start:])


class OptimizerWithMixedPrecision:
    """What `decorate` gives. It has all the attributes of the optimizer."""

    def __init__(
        self,
        optimizer: Any,
        lists: AutoMixedPrecisionLists | None,
        level: str,
        dtype: str,
        uses_guard: bool,
        **scaling: Any,
    ) -> None:
        if not isinstance(lists := lists or CustomOpLists(), AutoMixedPrecisionLists):
            raise TypeError(f"amp_lists must be an AutoMixedPrecisionLists, got {lists!r}")
        policy = policy_for(level, dtype, lists.white_list, lists.black_list, True)
        self._optimizer, self._policy = optimizer, fitted_to(devices.current(), policy)
        self._black_varnames, self._uses_guard = lists.black_varnames, uses_guard
        # Only float16 has too small a range for gradients.
        self._scaling = {"enable": bool(policy and policy.dtype == "float16"), **scaling}
        self._scaler = AmpScaler(False)  # until `minimize` knows the program
        self._scaled_loss: Tensor | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_optimizer"), name)

    def _permit_rounding(self, program: Program, is_guarded: bool = False) -> Program:
        for operation in program.ops:
            if self._uses_guard and not (is_guarded or operation in _guarded):
                continue
            operation.replace_blocks(
                lambda block: block.with_program(self._permit_rounding(block.program.clone(), True))
            )
            names = {value.name for value in (*operation.reads(), *operation.outputs)}
            is_chosen = operation.op.is_product and names.isdisjoint(self._black_varnames)
            if self._policy and is_chosen and operation.role == FORWARD:
                like = operation.outputs[0].spec
                operation.attributes = self._policy.permit(operation.op, like, operation.attributes)
        return program

    def minimize(
        self, loss: Tensor, startup_program: Program | None = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Let the program's products round their operands, and then append the backward pass and
        the updates. In float16 it scales the loss, and skips a step that overflows."""
        if not isinstance(loss, Variable):
            return self._optimizer.minimize(loss, startup_program, *args, **kwargs)
        program = self._permit_rounding(program_of(loss, "loss"))
        startup = startup_program or loss._builder.startup or default_startup_program()
        with program_guard(program, startup):
            self._scaler = AmpScaler(**self._scaling)
            scaled = self._scaled_loss = self._scaler.scale(loss)
            return self._scaler.minimize(self._optimizer, scaled, startup, *args, **kwargs)

    def get_scaled_loss(self) -> Tensor | None:
        """The variable whose gradients `minimize` took."""
        return self._scaled_loss

    def get_loss_scaling(self) -> Tensor | None:
        """The variable that holds the scale, if `minimize` has made one."""
        return getattr(self._scaler, "_scale", None)

    def amp_init(
        self,
        place: Any,
        scope: Any = None,
        test_program: Program | None = None,
        use_fp16_test: bool = False,
        rewrite_master_weight: bool = False,
    ) -> None:
        """With `use_fp16_test`, let the products of `test_program` round too. No weight needs
        converting, since they stay float32 and so are their own master weights."""
        if test_program is not None and use_fp16_test:
            self._permit_rounding(test_program)


def _with_flags(
    optimizer: Any,
    amp_lists: Any = None,
    init_loss_scaling: float = 2**15,
    incr_every_n_steps: int = 1000,
    decr_every_n_nan_or_inf: int = 2,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.8,
    use_dynamic_loss_scaling: bool = True,
    use_pure_fp16: bool = False,
    use_fp16_guard: bool | None = None,
    use_bf16: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    return OptimizerWithMixedPrecision(
        *(optimizer, amp_lists, "O1", "bfloat16" if use_bf16 else "float16"),
        uses_guard=use_pure_fp16 and use_fp16_guard in (None, True),
        init_loss_scaling=init_loss_scaling,
        incr_every_n_steps=incr_every_n_steps,
        decr_every_n_nan_or_inf=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
        use_dynamic_loss_scaling=use_dynamic_loss_scaling,
    )


def _with_level(
    optimizer: Any,
    amp_lists: Any = None,
    level: str = "O1",
    dtype: str = "float16",
    master_weight: bool | None = None,
    master_grad: bool = False,
    init_loss_scaling: float = 2**16,
    incr_every_n_steps: int = 2000,
    decr_every_n_nan_or_inf: int = 1,
    incr_ratio: float = 2.0,
    decr_ratio: float = 0.5,
    use_dynamic_loss_scaling: bool | None = None,
    use_amp_guard: bool = False,
    use_promote: bool = False,
) -> OptimizerWithMixedPrecision:
    return OptimizerWithMixedPrecision(
        *(optimizer, amp_lists, level, dtype, use_amp_guard),
        init_loss_scaling=init_loss_scaling,
        incr_every_n_steps=incr_every_n_steps,
        decr_every_n_nan_or_inf=decr_every_n_nan_or_inf,
        incr_ratio=incr_ratio,
        decr_ratio=decr_ratio,
        use_dynamic_loss_scaling=use_dynamic_loss_scaling in (None, True),
    )


def decorate(optimizer: Any, *args: Any, **kwargs: Any) -> OptimizerWithMixedPrecision:
    """An optimizer whose `minimize` also lets the program's products round their operands.

    It takes either of Paddle's sets of arguments: `amp_lists` and the settings of loss scaling,
    with `level`, `dtype` and `use_amp_guard`, or else with `use_bf16`, `use_pure_fp16` and
    `use_fp16_guard`. At every level, weights, gradients and all other ops stay float32.
    """
    newer = kwargs.keys() & {"level", "dtype", "master_weight", "master_grad", "use_amp_guard"}
    has_level = newer or any(isinstance(argument, str) for argument in args)
    return (_with_level if has_level else _with_flags)(optimizer, *args, **kwargs)
