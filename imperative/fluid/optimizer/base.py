"""What fluid's optimizers share: its kinds of learning rate, and the halves of `minimize`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from imperative import optimizer as modern
from imperative.core.errors import warn_at_caller
from imperative.core.modes import building, note_graph_break
from imperative.core.tensor import Tensor
from imperative.fluid.backward import append_backward
from imperative.fluid.clip import clipped_as_set
from imperative.fluid.layers.base import living_parameters
from imperative.fluid.layers.schedules import LearningRateDecay
from imperative.fluid.layers.variables import create_global_var
from imperative.fluid.mode import in_dygraph_mode
from imperative.fluid.unique_name import generate
from imperative.ir.lookup import Named, program_of
from imperative.ir.program import Program
from imperative.ir.static_builder import StaticBuilder, Variable, default_builder
from imperative.nn.clip import Pairs
from imperative.ops.creation import full
from imperative.optimizer.optimizer import Clip, Decay
from imperative.regularizer import L1Decay, L2Decay

Rate = float | Tensor | LearningRateDecay
Listed = Iterable[Tensor] | None


class Optimizer(modern.Optimizer):
    """The base class of fluid's optimizers, which adds fluid's methods to today's `Optimizer`.

    Args:
        learning_rate: A number, a variable such as `layers.piecewise_decay` gives, or eagerly a
            `dygraph.LearningRateDecay`, which each `minimize` advances.
        parameter_list: The parameters to train. By default they are a program's trainable ones, or
            eagerly every fluid parameter that has a gradient.
        regularization: Weight decay from `fluid.regularizer`, which is today's `weight_decay`.
        grad_clip: A clip from `fluid.clip`, which is applied to the gradients first.
    """

    _latest: Any = None  # what a decay gave
    _rate_variable: Tensor | None = None
    _waiting: Mapping[str, Any] | None = None  # state for parameters that are not known yet

    def _set_up(
        self, rate: Rate, parameters: Listed, decay: Decay, clip: Clip, /, **own: Any
    ) -> None:
        if isinstance(parameters, L1Decay | L2Decay):  # which had this position up to Paddle 1.6
            parameters, decay = None, parameters
        plain = 0.0 if isinstance(rate, Tensor | LearningRateDecay) else rate
        settings = {"weight_decay": decay, "grad_clip": clip, **own}
        with building(default_builder()):  # where a modern one needs no parameters either
            super().__init__(plain, parameters=parameters, **settings)
        self._learning_rate: Any = rate

    def get_lr(self) -> float:
        """The rate of the latest eager update, or else of the first."""
        if not isinstance(self._learning_rate, LearningRateDecay):
            return float(self._learning_rate)
        return float(self._learning_rate.current() if self._latest is None else self._latest)

    current_step_lr = get_lr

    def _global_learning_rate(self, program: Program | None = None) -> Any:
        if isinstance(self._learning_rate, Tensor):
            return self._learning_rate
        return full([1], self.get_lr()) if in_dygraph_mode() else self._rate_variable

    def _static_rate(self, builder: StaticBuilder) -> Tensor:
        if isinstance(self._learning_rate, LearningRateDecay):
            raise TypeError("a program needs a decay from fluid.layers, made outside dygraph.guard")
        if not isinstance(self._learning_rate, Tensor) and self._rate_variable is None:
            name = generate("learning_rate")
            self._rate_variable = create_global_var([1], self.get_lr(), "float32", name=name)
        return self._global_learning_rate().astype("float64").reshape([])  # type: ignore[no-any-return]

    def _clipped(self, pairs: Pairs) -> Pairs:
        if isinstance(pairs[0][1], Variable) and self._defaults["grad_clip"] is None:
            return clipped_as_set(pairs[0][1]._builder.program, pairs)
        return super()._clipped(pairs)

    def _find_parameters(self, listed: Sequence[Named] | None) -> None:
        if not self._has_list or listed is not None:
            found = [p for p in listed or living_parameters() if isinstance(p, Tensor)]
            new = [p for p in found if p not in self._settings_of and p.grad is not None]
            self._add_group({"params": new}, self._defaults)

    def backward(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameter_list: Sequence[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
        callbacks: None = None,
    ) -> Pairs:
        """The first half of `minimize`: return a list of `(parameter, gradient)` pairs.

        In a program, it adds the backward pass. Eagerly, it collects the gradients that
        `loss.backward()` has already computed.
        """
        if not isinstance(loss, Variable):
            self._find_parameters(parameter_list)
            return [(p, p.grad) for p in self._settings_of if p.grad is not None]
        listed = (
            self._parameter_list if parameter_list is None and self._has_list else parameter_list
        )
        names = None if listed is None else {getattr(p, "name", p) for p in listed}
        trained = [p for p in program_of(loss, "loss").all_parameters() if not p.stop_gradient]
        chosen = [p for p in trained if names is None or p.name in names]
        return append_backward(loss, chosen, no_grad_set, callbacks)

    def apply_gradients(self, params_grads: Pairs) -> Any:
        """The second half of `minimize` in a program: add the updates for these pairs.

        The pairs are those of `backward`, whose gradients the script may have changed.
        """
        return self.apply_optimize(params_grads[0][1], None, params_grads)

    def apply_optimize(
        self, loss: Tensor, startup_program: Program | None, params_grads: Pairs
    ) -> Any:
        """As `apply_gradients`, but it also works eagerly, where it updates at once."""
        if isinstance(loss, Variable):
            startup = startup_program or loss._builder.startup
            return self._append_updates(program_of(loss, "loss"), params_grads, startup)
        for parameter, grad in params_grads:
            parameter.grad = grad
        return self.minimize(loss, parameter_list=[p for p, _ in params_grads])[0]

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameter_list: Sequence[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
        grad_clip: Clip = None,
    ) -> Any:
        """Add the backward pass and the updates to the program of `loss`, or eagerly take one step.

        In a program, call it once, and each run then trains. It returns the update ops and the
        `(parameter, gradient)` pairs. Eagerly, call it after each `loss.backward()`, in place of
        today's `step()`.

        Args:
            startup_program: The program that initializes the optimizer's state.
            parameter_list: Train only these parameters, which a program may also give by name.
            no_grad_set: In a program, variables or names through which no gradient passes.
            grad_clip: A clip that is applied before the optimizer's own.

        >>> from imperative import fluid
        >>> main, startup = fluid.Program(), fluid.Program()
        >>> with fluid.program_guard(main, startup):
        ...     eight = fluid.initializer.Constant(8)
        ...     w = fluid.layers.create_parameter([1], "float32", default_initializer=eight)
        ...     _ = fluid.optimizer.SGD(0.25).minimize(fluid.layers.mean(w * w))
        >>> executor = fluid.Executor(fluid.CPUPlace())
        >>> with fluid.scope_guard(fluid.Scope()):  # each step subtracts 0.25 * 2 * w
        ...     _ = executor.run(startup)
        ...     [executor.run(main, fetch_list=[w])[0].item() for _ in range(3)]
        [4.0, 2.0, 1.0]
        """
        if isinstance(loss, Variable):
            pairs = self.backward(loss, None, parameter_list, no_grad_set)
            if not pairs:
                warn_at_caller(f"{loss.name} depends on no trainable parameter, so none is trained")
                return [], []
            pairs = grad_clip(pairs) if grad_clip else pairs
            return self.apply_optimize(loss, startup_program, pairs), pairs
        if parameter_list is not None and not parameter_list:
            raise ValueError("parameter_list is empty; take it from a layer's parameters()")
        self._find_parameters(parameter_list)
        if self._waiting is not None:
            self.set_dict(self._waiting)
        if isinstance(self._learning_rate, LearningRateDecay):
            note_graph_break("advances a learning rate's decay")
            self._latest = self._learning_rate()
        if grad_clip is not None:
            for parameter, grad in grad_clip(
                [(p, p.grad) for p in self._settings_of if p.grad is not None]
            ):
                parameter.grad = grad
        return super().minimize(loss, None, parameter_list, no_grad_set)

    def get_opti_var_name_list(self) -> list[str]:
        """The names of the optimizer's state tensors, such as each parameter's moments."""
        return [tensor.name for state in self._state.values() for tensor in state.values()]

    def state_dict(self) -> dict[str, Any]:
        """The state by name, with the progress of an eager schedule, for `save_dygraph`."""
        state = super().state_dict()
        if isinstance(self._learning_rate, LearningRateDecay):
            state["LR_Scheduler"] = self._learning_rate.state_dict()
            state["global_step"] = np.array([self._learning_rate.step_num], "int32")
        return state

    def set_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restore the state that `state_dict` gave, and the progress of an eager schedule.

        If the optimizer has no `parameter_list`, the state is set in the next `minimize`, which
        finds the parameters.
        """
        self._waiting = None if self._settings_of else state_dict
        if self._waiting is None:
            super().set_state_dict({k: x for k, x in state_dict.items() if k != "global_step"})
        if isinstance(decay := self._learning_rate, LearningRateDecay):
            if "LR_Scheduler" in state_dict:
                decay.set_dict(state_dict["LR_Scheduler"])
            if "global_step" in state_dict:
                decay.step_num = np.asarray(state_dict["global_step"]).item()

    set_state_dict = set_dict
