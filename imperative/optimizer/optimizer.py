"""What all optimizers share: parameter groups, rates, decay, clipping and state."""

import functools
import itertools
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

from imperative.autograd import engine
from imperative.autograd.api import append_backward
from imperative.core import devices
from imperative.core.arguments import number
from imperative.core.autocast import without_autocast
from imperative.core.dtypes import FLOAT64, NumpyDType, computed_in, real_of
from imperative.core.modes import eagerly, modes, no_grad, note_graph_break
from imperative.core.op import Spec
from imperative.core.tensor import Tensor, is_statistic, wrap
from imperative.ir.lookup import Named, program_of
from imperative.ir.program import OPTIMIZE, Operation, Program
from imperative.ir.run import current_rate
from imperative.ir.static_builder import (
    StaticBuilder,
    Variable,
    appending,
    blank_tensor,
    in_static_mode,
    initializing,
    take_over,
)
from imperative.ir.tracer import MAKES_STATE
from imperative.nn.clip import Pairs
from imperative.ops.creation import on_device_of, to_tensor
from imperative.optimizer.mixed_precision import MASTERS_KEY, MixedPrecision, plain_name
from imperative.optimizer.scheduler import LRScheduler, seen_by_traces
from imperative.optimizer.setting import Setting
from imperative.regularizer import L1Decay, L2Decay

Parameters: TypeAlias = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Decay: TypeAlias = float | L1Decay | L2Decay | None
Clip: TypeAlias = Callable[[Pairs], Pairs] | None
Settings: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Tensor]
# Parameters of one dtype and device that have equal settings, each with its gradient and rate.
Batch: TypeAlias = list[tuple[Tensor, Tensor, Tensor]]

_SCHEDULE_KEY, _MASK_KEY = "LR_Scheduler", "parameters_with_state"
_REGULARIZERS = L1Decay, L2Decay, type(None)
_NOT_FOR_RULES = "learning_rate", "weight_decay", "grad_clip"


def _tensors(parameters: Any) -> list[Any]:
    if isinstance(parameters, Tensor | Mapping) or not isinstance(parameters, Iterable):
        raise TypeError(
            f"parameters must be a list like model.parameters(), got {type(parameters).__name__}; "
            "only an optimizer that is made in static mode finds them by itself"
        )
    return list(parameters)


def _state_dtype(parameter: Tensor) -> NumpyDType:
    """In half precision, moments would underflow and their decay would round to 1."""
    return computed_in(real_of(parameter._data.dtype))


def _among(items: Iterable[Named]) -> Callable[[Tensor], bool]:
    keys = {item if isinstance(item, str) else id(item) for item in list(items)}
    return lambda parameter: id(parameter) in keys or parameter._name in keys  # noqa: SLF001


class Optimizer(MixedPrecision):
    """The base of the optimizers, with the arguments and methods that they share.

    The optimizers that take `multi_precision` can keep a float32 master copy of each float16 or
    bfloat16 parameter, in which small updates add up.

    Args:
        learning_rate: A number, or a schedule from `optimizer.lr`.
        parameters: The tensors to train, such as `model.parameters()`. It may instead list groups:
            dicts that hold tensors under `"params"`, and may override the other settings. A group's
            `"learning_rate"` multiplies the optimizer's.
        weight_decay: A number `c`, which adds `c * weight` to each gradient, or a regularizer.
        grad_clip: Clips the gradients before the decay is added, as `nn.ClipGradByGlobalNorm` does.
    """

    _state_names: ClassVar[tuple[str, ...]] = ()
    _grad_clip, regularization = Setting("grad_clip"), Setting("weight_decay")

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: Clip = None,
        name: str | None = None,
        **settings: Any,
    ) -> None:
        settings |= {"weight_decay": weight_decay, "grad_clip": grad_clip}
        if not isinstance(learning_rate, LRScheduler):
            learning_rate = number(learning_rate, "learning_rate", low=0)
        note_graph_break(MAKES_STATE)
        self._learning_rate = learning_rate
        self._state: dict[Tensor, State] = {}
        self._settings_of: dict[Tensor, Settings] = {}
        self._defaults, self._has_list = settings, parameters is not None
        if parameters is None and in_static_mode():
            self._check(dict(settings))
            return  # `minimize` will find them
        groups = _tensors(parameters)
        if not all(isinstance(group, Mapping) for group in groups):
            groups = [{"params": groups}]
        for group in groups:
            self._add_group(group, settings)
        if not self._settings_of:
            raise ValueError("parameters is empty; are the model's layers in a LayerList?")

    def _add_group(self, group: Mapping[str, Any], defaults: Settings) -> None:
        allowed = ["params", "learning_rate", *defaults]
        if "params" not in group or not group.keys() <= set(allowed):
            raise ValueError(f"a group needs 'params' and may hold {allowed}, got {list(group)}")
        settings = {**defaults, **group}
        members = settings.pop("params")
        self._check(settings)
        for parameter in [members] if isinstance(members, Tensor) else _tensors(members):
            if not isinstance(parameter, Tensor):
                raise TypeError(f"parameters must be tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError(f"{parameter.name} is the result of an op; train a leaf instead")
            if self._settings_of.setdefault(parameter, settings) is not settings:
                raise ValueError(f"{parameter.name} is in two groups; keep it in one")

    def _check(self, settings: Settings) -> None:
        """Refuse bad settings, and bring good ones into the form that `_update` reads."""
        if "learning_rate" in settings:
            settings["learning_rate"] = number(settings["learning_rate"], "learning_rate", low=0)
        if not isinstance(settings["weight_decay"], _REGULARIZERS):
            settings["weight_decay"] = L2Decay(number(settings["weight_decay"], "weight_decay"))
        if settings["grad_clip"] is not None and not callable(settings["grad_clip"]):
            raise TypeError(f"grad_clip must be an nn.ClipGradBy..., got {settings['grad_clip']!r}")

    def _new_state(self, parameter: Tensor, settings: Settings) -> State:
        return {}

    def _update(self, batch: Batch, l2: float, settings: Settings) -> None:
        raise NotImplementedError

    @property
    def _parameter_list(self) -> Sequence[Tensor]:
        """A tuple, since a change to it would have no effect."""
        return tuple(self._settings_of)

    def _find_parameters(self, listed: Sequence[Named] | None) -> None:
        """Before an eager update, fluid's optimizers take on those that have gradients."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "_param_groups" and type(self).step is Optimizer.step:
            raise AttributeError(
                "_param_groups is not offered; make a new optimizer with the groups"
            )
        super().__setattr__(name, value)

    def _first_state(self, parameter: Tensor) -> State:
        """That of a complex parameter is for its pairs of floats."""
        like = parameter.detach().as_real() if parameter.is_complex() else parameter
        if like._data.dtype != (dtype := _state_dtype(parameter)):
            like = like.detach().astype(dtype)
        return self._new_state(like, self._settings_of[parameter])

    def _state_of(self, parameter: Tensor) -> State:
        if (state := self._state.get(parameter)) is None:
            with initializing(parameter), devices.on(parameter._data.device):
                values, state = self._first_state(parameter), {}
                for name, value in values.items():
                    state[name] = blank_tensor(f"{parameter.name}_{name}_0")
                    take_over(state[name], value)
            self._state[parameter] = state
        own = parameter._data
        for tensor in state.values():  # all of it follows the parameter after `Layer.to`
            data = tensor._data
            if data.device == own.device and (
                data.dtype == own.dtype or data.dtype == _state_dtype(parameter)
            ):
                break
            with initializing(parameter):
                take_over(tensor, tensor.to(parameter.place, _state_dtype(parameter)))
        return state

    @seen_by_traces
    def get_lr(self) -> float:
        """The current learning rate, whether it is fixed or follows a schedule.

        >>> paddle.optimizer.SGD(0.1, nn.Linear(2, 1).parameters()).get_lr()
        0.1
        """
        rate = self._learning_rate
        return rate() if isinstance(rate, LRScheduler) else rate

    @seen_by_traces
    def set_lr(self, value: float) -> None:
        """Set a new fixed learning rate. It is an error if the rate follows a schedule."""
        if isinstance(self._learning_rate, LRScheduler):
            raise RuntimeError("the learning rate follows a schedule; use set_lr_scheduler")
        self._learning_rate = number(value, "the learning rate", low=0)

    @seen_by_traces
    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Have the learning rate follow this schedule from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"expected an LRScheduler, got {scheduler!r}; use set_lr for a number")
        self._learning_rate = scheduler

    def _clipped(self, pairs: Pairs) -> Pairs:
        if not any(map(operator.itemgetter("grad_clip"), self._settings_of.values())):
            return pairs
        groups: dict[int, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for pair in pairs:
            groups[id(self._settings_of[pair[0]])].append(pair)
        clipped: list[tuple[Tensor, Tensor]] = []
        for own in groups.values():
            clip = self._settings_of[own[0][0]]["grad_clip"]
            clipped += clip(own) if clip else own
        return clipped

    @no_grad
    @without_autocast
    def _apply(self, pairs: Pairs, base_rate: Tensor) -> None:
        rates = {1.0: base_rate}  # by factor
        for parameter, _ in pairs:  # before any is updated
            if not isinstance(decay := getattr(parameter, "regularizer", None), _REGULARIZERS):
                raise TypeError(
                    f"the regularizer of {parameter.name} must be L1Decay or L2Decay, got {decay!r}"
                )
        pairs = self._clipped(self._unscaled(pairs))
        if getattr(self._append_optimize_op, "__func__", None) is Optimizer._append_optimize_op:
            self._update_all(rates, pairs)
        else:
            for pair in pairs:
                self._append_optimize_op(rates, pair)

    def _rate_factor(self, parameter: Tensor) -> Any:
        """Its group's multiple of the learning rate, or else its `ParamAttr`'s."""
        own = getattr(parameter, "optimize_attr", {}).get("learning_rate", 1.0)
        return self._settings_of[parameter].get("learning_rate", own)

    def _append_optimize_op(self, block: Any, param_and_grad: tuple[Tensor, Tensor]) -> None:
        """Update one parameter. Subclasses wrap this, as in Paddle, and hand on `block`."""
        self._update_all(block, [param_and_grad])

    def _update_all(self, rates: dict[Any, Tensor], pairs: Pairs) -> None:
        batches: dict[tuple[Any, ...], Batch] = defaultdict(list)
        last = None
        for parameter, grad in pairs:
            if (settings := self._settings_of[parameter]) is not last:  # another group
                last, rescale = settings, settings.get("rescale_grad", 1)
                rule = repr([item for item in settings.items() if item[0] not in _NOT_FOR_RULES])
            if (factor := self._rate_factor(parameter)) not in rates:
                rates[factor] = rates[1.0] * factor
            if rescale != 1:
                grad = grad * rescale
            decay, l2 = getattr(parameter, "regularizer", None) or settings["weight_decay"], 0.0
            if isinstance(decay, L1Decay):
                grad = grad + decay.coeff * parameter.sign()
            elif decay is not None:
                l2 = decay.coeff
            data = parameter._data
            kind = l2, rule, data.dtype, grad._data.dtype, data.device
            batches[kind].append((parameter, grad, rates[factor]))
        for (l2, *_), batch in batches.items():
            self._update(batch, l2, self._settings_of[batch[0][0]])

    def _step(self, parameters: Iterable[Tensor]) -> Pairs:
        if in_static_mode():
            raise RuntimeError("step() is for eager code; in a static program, use minimize(loss)")
        pairs = [(p, grad) for p in parameters if p._source() and (grad := p.grad) is not None]
        if not pairs:
            return pairs
        if (builder := modes.builder) is None:
            kernels = devices.kernels_of(pairs[0][0]._data)
            self._apply(pairs, wrap(kernels.scalar(float(self.get_lr()), FLOAT64)))
            return pairs
        with on_device_of(pairs[0][0]):
            rate = builder.learning_rate(self, functools.partial(current_rate, self))
        with builder.in_role(OPTIMIZE):
            self._apply(pairs, rate)
        return pairs

    def _configuration(self) -> list[Any]:
        """All that a step depends on besides tensors and the rate, for a trace to compare."""

        def plain(setting: Any) -> Any:
            return setting, dict(getattr(setting, "__dict__", ()))

        groups = {id(settings): settings for settings in self._settings_of.values()}
        found: list[Any] = [[*map(plain, settings.values())] for settings in groups.values()]
        for p in self._settings_of:
            decay = getattr(p, "regularizer", None)
            found += id(p), p._source() is None, decay and plain(decay)
            found += getattr(p, "need_clip", True), {**getattr(p, "optimize_attr", {})}
        return [*found, self._multi_precision]

    def step(self) -> None:
        """Update each parameter that has a gradient, in place.

        Call it after `loss.backward()`, and then call `clear_grad`, since gradients add up.

        >>> w = to_tensor([1.0], stop_gradient=False)
        >>> optimizer = paddle.optimizer.SGD(0.25, [w])
        >>> (2 * w).backward()
        >>> optimizer.step()
        >>> w.tolist()
        [0.5]
        """
        self._step(self._settings_of)

    def minimize(
        self,
        loss: Tensor,
        startup_program: Program | None = None,
        parameters: Sequence[Named] | None = None,
        no_grad_set: Iterable[Named] | None = None,
    ) -> tuple[list[Operation], Pairs]:
        """In a static program, append the backward pass of `loss` and the parameters' updates.

        In eager code it only does what `step` does, so as in Paddle `loss.backward()` must come
        first. It returns the update ops, and the `(parameter, gradient)` pairs. `parameters` and
        `no_grad_set` narrow down what is trained.
        """
        if not isinstance(loss, Variable):
            is_chosen = _among(self._settings_of if parameters is None else parameters)
            is_barred = _among(no_grad_set or ())
            return [], self._step(
                [p for p in self._settings_of if is_chosen(p) and not is_barred(p)]
            )
        program = program_of(loss, "loss")
        if parameters is None:  # those of the optimizer that this program uses, or else all
            used = {p.name for p in program.all_parameters()}
            own = [p for p in self._settings_of if p.name in used] if self._has_list else None
            parameters = [
                p for p in (program.all_parameters() if own is None else own) if not p.stop_gradient
            ]
        pairs = append_backward(loss, parameters, no_grad_set)
        if not pairs or any(isinstance(parameter, Variable) for parameter, _ in pairs):
            raise ValueError(f"minimize needs trainable parameters that {loss.name} depends on")
        return self._append_updates(program, pairs, startup_program or loss._builder.startup), pairs

    def _static_rate(self, builder: StaticBuilder) -> Tensor:
        program = builder.program
        rate = program.new_value("learning_rate", Spec((), FLOAT64))
        program.rates[rate] = self
        return builder.variable(rate)

    def _append_updates(
        self, program: Program, pairs: Pairs, startup: Program | None
    ) -> list[Operation]:
        by_name = {p.name: settings for p, settings in self._settings_of.items()}
        self._settings_of |= {p: by_name[p.name] for p, _ in pairs if p.name in by_name}
        self._add_group({"params": [p for p, _ in pairs if p.name not in by_name]}, self._defaults)
        first = len(program.ops)
        with appending(program, OPTIMIZE, startup) as builder:
            self._apply(pairs, self._static_rate(builder))
        return program.ops[first:]

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Reset the parameters' gradients, to which each `backward` would otherwise add.

        They become zeros. With `set_to_zero=False` they become None, so that `step` skips a
        parameter, and its momentum and decay, until it gets a new gradient.

        >>> w = to_tensor([1.0], stop_gradient=False)
        >>> (2 * w).backward()
        >>> paddle.optimizer.SGD(0.1, [w]).clear_grad()
        >>> w.grad.tolist()
        [0.0]
        """
        engine.clear(self._settings_of, set_to_zero)

    clear_gradients = clear_grad

    def _with_state(self) -> list[Tensor]:
        return [
            p for p in self._settings_of if p in self._state or (p.size and not p.stop_gradient)
        ]

    def _candidates(self) -> list[Tensor]:
        return [p for p in self._settings_of if not is_statistic(p)]

    def state_dict(self) -> dict[str, Any]:
        """The optimizer's state and its schedule's, to pass to `save` or `set_state_dict`.

        The keys are Paddle's, made from the parameters' names. The values are the tensors
        themselves, not copies. If some parameters are frozen and have no state, one more entry says
        which.

        >>> w = paddle.create_parameter([2], "float32", name="w")
        >>> list(paddle.optimizer.Momentum(0.1, parameters=[w]).state_dict())
        ['w_velocity_0']
        """
        names = Counter(parameter.name for parameter in self._with_state())
        masters = self._saved_masters(self._with_state())
        if (self._state_names or masters) and (repeated := [x for x in names if names[x] > 1]):
            raise ValueError(
                f"state is saved by name, and several parameters are called {repeated}"
            )
        state: dict[str, Any] = {
            f"{self._saved_name(parameter)}_{name}_0": tensor
            for parameter in self._with_state()
            for name, tensor in self._state_of(parameter).items()
        }
        having = set(self._with_state())
        if state and not having.issuperset(self._candidates()):
            state[_MASK_KEY] = eagerly(to_tensor, [p in having for p in self._candidates()])
        if masters:
            state[MASTERS_KEY] = masters
        if isinstance(self._learning_rate, LRScheduler):
            state[_SCHEDULE_KEY] = self._learning_rate.state_dict()
        return state

    def _by_parameter(self, state_dict: Mapping[str, Any]) -> dict[Tensor, dict[str, Any]]:
        saved: dict[str, dict[str, Any]] = {}
        for key, value in state_dict.items():
            name = next((name for name in self._state_names if key.endswith(f"_{name}_0")), None)
            if name is not None:
                saved.setdefault(plain_name(key.removesuffix(f"_{name}_0")), {})[name] = value
            elif key not in (_SCHEDULE_KEY, _MASK_KEY, MASTERS_KEY):
                raise ValueError(f"set_state_dict: {key!r} is not state of {type(self).__name__}")
        named = {parameter.name: parameter for parameter in self._settings_of}
        if saved.keys() <= named.keys():
            return {named[name]: values for name, values in saved.items()}
        # A model that is built again in the same process numbers its layers further on.
        own, mask = self._candidates(), np.asarray(state_dict.get(_MASK_KEY, ()))
        if mask.shape == (len(own),):
            own = list(itertools.compress(own, mask))
        elif len(own) != len(saved):  # it is Paddle's, or its parameters were chosen otherwise
            is_for_all = len(saved) == len(self._settings_of)
            own = list(self._settings_of) if is_for_all else self._with_state()
        if len(own) != len(saved):
            raise ValueError(
                f"set_state_dict: the state is for {len(saved)} parameters with other names, and "
                f"this optimizer trains {len(own)}. Load the model's own state first, "
                "and give it the same parameters."
            )
        return dict(zip(own, saved.values(), strict=True))

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` gave, to resume training.

        State is matched to parameters by name, or else by order. If it does not fit, this raises an
        error and changes nothing.

        >>> w = paddle.create_parameter([2], "float32", name="w")
        >>> optimizer = paddle.optimizer.Momentum(0.1, parameters=[w])
        >>> optimizer.set_state_dict({"w_velocity_0": to_tensor([1.0, 2.0])})
        >>> optimizer.state_dict()["w_velocity_0"].tolist()
        [1.0, 2.0]
        """
        note_graph_break("loads an optimizer's state")
        eagerly(self._load, state_dict)

    def _converted(self, saved: dict[str, Any]) -> dict[str, Any]:
        """One parameter's saved state, which may be Paddle's, in the form that is kept here."""
        return saved

    def _load(self, state_dict: Mapping[str, Any]) -> None:
        loaded = {}
        for parameter, saved in self._by_parameter(state_dict).items():
            values = self._converted(saved)
            state = loaded[parameter] = self._first_state(parameter)
            expected = {name: tensor.shape for name, tensor in state.items()}
            given = {name: list(np.shape(value)) for name, value in values.items()}
            if given != expected:
                raise ValueError(
                    f"set_state_dict: {parameter.name} needs {expected}, got {given}. "
                    "Nothing was loaded; load the model's own state first."
                )
            for name, value in values.items():
                state[name].set_value(value)
        masters = self._matched_masters(state_dict.get(MASTERS_KEY, {}), self._with_state())
        if isinstance(self._learning_rate, LRScheduler) and _SCHEDULE_KEY in state_dict:
            self._learning_rate.set_state_dict(state_dict[_SCHEDULE_KEY])
        for parameter in self._state.keys() - loaded.keys():
            loaded[parameter] = self._first_state(parameter)
        for parameter, values in loaded.items():  # in place, since programs hold these tensors
            for name, tensor in self._state_of(parameter).items():
                tensor.set_value(values[name])
        for master, value in masters:
            master.set_value(value)
