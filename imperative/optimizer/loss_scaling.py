"""Loss scaling, for `amp.GradScaler` and for static programs.

The state is in tensors, and the optimizer skips a step by itself. So the host reads nothing, and a
whole step can be compiled.
"""

import enum
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from imperative.comm import world
from imperative.core.arguments import integer, number
from imperative.core.autocast import without_autocast
from imperative.core.dispatch import apply, apply_all
from imperative.core.dtypes import FLOAT32, FLOAT64, finfo
from imperative.core.errors import warn_at_caller
from imperative.core.modes import no_grad, note_graph_break
from imperative.core.names import unique_name
from imperative.core.tensor import Tensor, dtype_of, has_no_values
from imperative.core.trees import leaves, map_leaves
from imperative.ir.static_builder import Variable, blank_tensor, initializing, take_over
from imperative.ir.tracer import MAKES_STATE
from imperative.nn.clip import Pairs
from imperative.ops.clipping import ScaleLoss, Unscale
from imperative.ops.collective import all_sum
from imperative.ops.complex import as_complex, as_real
from imperative.ops.creation import full, zeros_like
from imperative.ops.indexing import Assign
from imperative.ops.optimizers import AdaptLossScale
from imperative.optimizer.optimizer import Optimizer

_LIMITS = finfo(FLOAT32)
_SETTINGS = "incr_ratio", "decr_ratio", "incr_every_n_steps", "decr_every_n_nan_or_inf"
_STEPPING = "step", "minimize", "_append_optimize_op", "_update"


class OptimizerState(enum.Enum):
    """How far an optimizer has come since the scaler's last `update`."""

    INIT, UNSCALED, STEPPED = range(3)


def _state(name: str, value: float, dtype: str = "float32") -> Tensor:
    tensor = blank_tensor(unique_name(name))
    with initializing():
        take_over(tensor, full([1], value, dtype))
    return tensor  # type: ignore[no-any-return]


def _checked_scale(scale: Any) -> float:
    return number(scale, "the loss scaling", _LIMITS.tiny, _LIMITS.max)


def _skips_by_itself(optimizer: Any) -> bool:
    """Anyone else's code may write to the weights in ways of its own."""
    modules = (getattr(getattr(optimizer, name, None), "__module__", "") for name in _STEPPING)
    return all(each.startswith(("imperative.optimizer", "imperative.fluid")) for each in modules)


def _held_by(wrapper: Any) -> list[Any]:
    return list(leaves(list(getattr(wrapper, "__dict__", {}).values())))


def optimizers_in(optimizer: Any) -> list[Optimizer]:
    """Itself, or those that it wraps."""
    if isinstance(optimizer, Optimizer):
        return [optimizer]
    if not callable(getattr(optimizer, "step", None) or getattr(optimizer, "minimize", None)):
        raise TypeError(f"optimizers must be objects with a step method, got {optimizer!r}")
    return [each for each in _held_by(optimizer) if isinstance(each, Optimizer)]


def _trained_by(optimizer: Any, listed: Any) -> list[Tensor]:
    """One that is written from scratch may keep its parameters under any name."""
    found: list[Tensor] = []
    for each in optimizers_in(optimizer):
        each._find_parameters(listed)  # noqa: SLF001
        found += each._parameter_list  # noqa: SLF001
    if not (found or isinstance(optimizer, Optimizer)):
        held = leaves(getattr(optimizer, "_parameter_list", None) or _held_by(optimizer))
        if not (found := [x for x in held if isinstance(x, Tensor) and not x.stop_gradient]):
            raise TypeError(
                f"to unscale its gradients, {type(optimizer).__name__} needs a _parameter_list"
            )
    return list(dict.fromkeys(found))


class AmpScaler:
    """`GradScaler` under its older name, with other defaults."""

    _enable = _is_dynamic = False  # released pickles hold nothing
    _is_distributed = False  # see `fleet.distributed_scaler`

    def __init__(
        self,
        enable: bool = True,
        init_loss_scaling: float = 32768.0,
        incr_ratio: float = 2.0,
        decr_ratio: float = 0.5,
        incr_every_n_steps: int = 1000,
        decr_every_n_nan_or_inf: int = 1,
        use_dynamic_loss_scaling: bool = True,
    ) -> None:
        self._enable, self._is_dynamic = bool(enable), bool(enable and use_dynamic_loss_scaling)
        self._init_loss_scaling = _checked_scale(init_loss_scaling) if enable else 1.0
        self._incr_ratio, self._incr_every_n_steps = incr_ratio, incr_every_n_steps
        self._decr_ratio, self._decr_every_n_nan_or_inf = decr_ratio, decr_every_n_nan_or_inf
        if not enable:
            return
        self._configure(self._settings())
        note_graph_break(MAKES_STATE)
        self._scale = _state("loss_scaling", self._init_loss_scaling)
        self._incr_count = _state("num_good_steps", 0)
        self._decr_count = _state("num_bad_steps", 0)
        # Whether the last `update` followed an overflow. Scripts read it under both names.
        self._found_inf = self._cache_found_inf = _state("found_inf", False, "bool")
        # Since that update, by optimizer: how far it has come, and whether it has overflowed.
        self._progress: dict[Any, tuple[OptimizerState, Tensor]] = {}

    # A step

    @without_autocast
    def scale(self, var: Any) -> Any:
        """Multiply the loss, or each of a list, by the scale, in at least float32.

        Call `backward` on the result, and then `step` and `update`.

        >>> scaler = paddle.amp.GradScaler(init_loss_scaling=8)
        >>> scaler.scale(to_tensor([0.5])).tolist()
        [4.0]
        """
        if not self._enable:
            return var
        for optimizer, (stage, overflow) in self._progress.items():
            if stage is OptimizerState.STEPPED:  # new gradients are coming
                self._progress[optimizer] = OptimizerState.INIT, overflow
        return map_leaves(self._scaled, var)

    def _scaled(self, var: Tensor) -> Tensor:
        if not isinstance(var, Tensor):
            raise TypeError(f"scale needs a Tensor, such as the loss; got {type(var).__name__}")
        self._follow(var)
        if var.is_complex():
            return as_complex(self._scaled(as_real(var)))
        var = var.astype(FLOAT64 if dtype_of(var) == FLOAT64 else FLOAT32)
        # A copy, since `update` may come before the backward pass that reads it.
        return apply(ScaleLoss, var, self._scale.reshape([]).astype(dtype_of(var)).clone())

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the optimizer's gradients by the scale now, so that they can be read or clipped.

        `step` then does not divide them again.
        """
        if not self._enable:
            return
        if (stage := self._stage(optimizer)) is not OptimizerState.INIT:
            raise RuntimeError(
                "unscale_() has already been called on this optimizer since the last update(); "
                "call it once, when all gradients have been added up"
                if stage is OptimizerState.UNSCALED
                else "unscale_() is being called after step(); call update() first"
            )
        self._unscale(optimizer)

    def _unscale(self, optimizer: Any, listed: Any = None) -> None:
        if optimizer in self._progress:
            warn_at_caller("the loss scale cannot adapt, since update() does not follow each step")
        parameters = _trained_by(optimizer, listed)
        nodes: list[Any] = [p._node for p in parameters if p._source() and p.grad is not None]
        grads, overflow = self._unscaled([node.grad for node in nodes])
        if world.joined().size > 1 and (self._is_distributed or any(x.is_averaged for x in nodes)):
            overflow = all_sum(overflow.astype(FLOAT32)) > 0
        for node, grad in zip(nodes, grads, strict=True):
            node.grad, node.is_averaged = grad, False
        self._progress[optimizer] = OptimizerState.UNSCALED, overflow

    def step(self, optimizer: Optimizer) -> None:
        """Unscale the gradients and call `optimizer.step()`, unless any is infinite or NaN.

        Call `update` once all optimizers have stepped.

        >>> w = to_tensor([1.0], stop_gradient=False)
        >>> scaler = paddle.amp.GradScaler(init_loss_scaling=8)
        >>> scaler.scale(2 * w).backward()
        >>> scaler.step(paddle.optimizer.SGD(0.25, [w]))
        >>> w.tolist()  # as without the scaler
        [0.5]
        """
        if not self._enable:
            return optimizer.step()
        if self._stage(optimizer) is OptimizerState.STEPPED:
            raise RuntimeError(
                "step() has already been called since the last update(); call update() after it"
            )
        self._unless_overflowed(optimizer, optimizer.step)
        if not self._is_dynamic:  # and so it needs no `update`
            self._adapt(self._progress.pop(optimizer)[1])
        return None

    def update(self) -> None:
        """End a step: shrink the scale after an overflow, or grow it after enough good steps.

        >>> w = to_tensor([1.0], stop_gradient=False)
        >>> scaler = paddle.amp.GradScaler(init_loss_scaling=8, incr_every_n_steps=1)
        >>> scaler.scale(2 * w).backward()
        >>> scaler.step(paddle.optimizer.SGD(0.25, [w]))
        >>> scaler.update()
        >>> scaler.state_dict()["scale"].tolist()
        [16.0]
        """
        if self._enable and self._progress:
            overflows = [overflow for _, overflow in self._progress.values()]
            self._adapt(functools.reduce(operator.or_, overflows))
            self._progress.clear()

    def minimize(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """`step` and `update` in one, by `optimizer.minimize(scaled_loss)`.

        In a static program it appends all that, and the backward pass.
        """
        minimize = functools.partial(optimizer.minimize, *args, **kwargs)
        if not self._enable:
            return minimize()
        if isinstance(args[0] if args else kwargs.get("loss"), Variable):
            inner = getattr(optimizer, "user_defined_optimizer", optimizer)  # within fleet's
            with inner._unscaling(self._append_unscaling):  # noqa: SLF001
                return minimize()
        listed = args[2] if len(args) > 2 else kwargs.get("parameter_list")  # as fluid's takes it
        result = self._unless_overflowed(optimizer, minimize, listed)
        self.update()
        return result or ([], [])

    def _stage(self, optimizer: Any) -> OptimizerState:
        return self._progress.get(optimizer, (OptimizerState.INIT,))[0]

    def _follow(self, x: Tensor) -> None:
        """Move the state to the device of `x`."""
        if not has_no_values(x) and x._data.device != self._scale._data.device:
            for state in self._scale, self._incr_count, self._decr_count, self._found_inf:
                with initializing(state):
                    take_over(state, state.to(x.place))

    @no_grad
    @without_autocast
    def _unscaled(self, grads: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
        """They take one op for each dtype and device. Also gives whether any has overflowed."""
        groups: dict[Any, list[int]] = defaultdict(list)
        for i, grad in enumerate(grads):
            groups[grad._data.dtype, grad._data.device].append(i)
        inverse = (1 / self._scale.reshape([])).astype(FLOAT64)
        results, overflow = list(grads), zeros_like(self._found_inf)
        for positions in groups.values():
            alike = [grads[i] for i in positions]
            first, *more = map(as_real, alike) if (is_complex := alike[0].is_complex()) else alike
            *outs, count = apply_all(Unscale, (first, inverse, *more), {})
            overflow = overflow | (count > 0)
            for i, out in zip(positions, outs, strict=True):
                results[i] = as_complex(out) if is_complex else out
        return results, overflow

    def _unless_overflowed(
        self, optimizer: Any, step: Callable[[], Any], listed: Any = None
    ) -> Any:
        if self._stage(optimizer) is OptimizerState.INIT:
            self._unscale(optimizer, listed)
        _, overflow = self._progress[optimizer]
        if _skips_by_itself(optimizer):
            with optimizer._unscaling(lambda pairs: (pairs, overflow)):  # noqa: SLF001
                result = step()
        else:
            result = None if overflow else step()
        self._progress[optimizer] = OptimizerState.STEPPED, overflow
        return result

    def _append_unscaling(self, pairs: Pairs) -> tuple[Pairs, Tensor]:
        grads, overflow = self._unscaled([grad for _, grad in pairs])
        self._adapt(overflow)
        return [(p, grad) for (p, _), grad in zip(pairs, grads, strict=True)], overflow

    @no_grad
    @without_autocast
    def _adapt(self, overflow: Tensor) -> None:
        apply(Assign, self._found_inf, overflow)
        if self._is_dynamic:
            state = self._scale, self._incr_count, self._decr_count
            apply(AdaptLossScale, *state, overflow.astype(FLOAT32), **self._settings())

    # Settings

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in _SETTINGS}

    def _configure(self, settings: Mapping[str, Any]) -> None:
        for name in _SETTINGS:
            getattr(self, f"set_{name}")(settings[name])

    def is_enable(self) -> bool:
        """Whether it scales at all. A disabled scaler only passes calls on to the optimizer."""
        return self._enable

    def is_use_dynamic_loss_scaling(self) -> bool:
        """Whether `update` adapts the scale."""
        return self._is_dynamic

    def get_init_loss_scaling(self) -> float:
        """The scale as it was last set or loaded. The current one is in `state_dict`."""
        return self._init_loss_scaling

    def set_init_loss_scaling(self, new_init_loss_scaling: float) -> None:
        """Set the current scale, from which it goes on adapting."""
        self._init_loss_scaling = _checked_scale(new_init_loss_scaling)
        if self._enable:
            self._scale.set_value(np.array([self._init_loss_scaling], FLOAT32))

    def get_incr_ratio(self) -> float:
        """The factor by which the scale grows."""
        return self._incr_ratio

    def set_incr_ratio(self, new_incr_ratio: float) -> None:
        """Set the factor by which the scale grows, which must be more than 1."""
        if not (ratio := number(new_incr_ratio, "incr_ratio")) > 1:
            raise ValueError(f"incr_ratio must be more than 1, got {new_incr_ratio}")
        self._incr_ratio = ratio

    def get_decr_ratio(self) -> float:
        """The factor by which the scale shrinks."""
        return self._decr_ratio

    def set_decr_ratio(self, new_decr_ratio: float) -> None:
        """Set the factor by which the scale shrinks, which must be between 0 and 1."""
        if not 0 < (ratio := number(new_decr_ratio, "decr_ratio")) < 1:
            raise ValueError(f"decr_ratio must be between 0 and 1, got {new_decr_ratio}")
        self._decr_ratio = ratio

    def get_incr_every_n_steps(self) -> int:
        """How many good steps in a row make the scale grow."""
        return self._incr_every_n_steps

    def set_incr_every_n_steps(self, new_incr_every_n_steps: int) -> None:
        """Set how many good steps in a row make the scale grow."""
        self._incr_every_n_steps = int(number(new_incr_every_n_steps, "incr_every_n_steps", 1))

    def get_decr_every_n_nan_or_inf(self) -> int:
        """How many overflows in a row make the scale shrink."""
        return self._decr_every_n_nan_or_inf

    def set_decr_every_n_nan_or_inf(self, new_decr_every_n_nan_or_inf: int) -> None:
        """Set how many overflows in a row make the scale shrink."""
        count = int(number(new_decr_every_n_nan_or_inf, "decr_every_n_nan_or_inf", 1))
        self._decr_every_n_nan_or_inf = count

    # Saving

    def state_dict(self) -> dict[str, Any]:
        """The scale, the settings and the counts, under Paddle's keys. Empty if it is disabled."""
        if not self._enable:
            return {}
        return {
            "scale": self._scale.numpy(),
            **self._settings(),
            "incr_count": int(self._incr_count),
            "decr_count": int(self._decr_count),
            "use_dynamic_loss_scaling": self._is_dynamic,
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore what `state_dict` gave. If it is empty or does not fit, nothing changes."""
        if not (self._enable and state_dict):
            return
        if missing := [key for key in self.state_dict() if key not in state_dict]:
            raise ValueError(f"the state of a {type(self).__name__} lacks {missing}")
        AmpScaler._configure(AmpScaler(False), state_dict)  # a check, before anything changes
        good, bad = (integer(state_dict[key], key, 0) for key in ("incr_count", "decr_count"))
        self.set_init_loss_scaling(np.asarray(state_dict["scale"]).item())
        self._configure(state_dict)
        self._incr_count.set_value(np.array([good], FLOAT32))
        self._decr_count.set_value(np.array([bad], FLOAT32))
        self._is_dynamic = bool(state_dict["use_dynamic_loss_scaling"])
