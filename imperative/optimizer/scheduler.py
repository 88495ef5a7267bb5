"""The base of the learning-rate schedules, which `lr` lists."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any, cast

from imperative.core.arguments import Function, integer, number
from imperative.core.modes import modes, note_graph_break


def seen_by_traces(method: Function) -> Function:
    """For a method that reads or changes a learning rate, which a traced step must follow."""
    changes = method.__name__.startswith(("step", "set_"))

    @functools.wraps(method)
    def _call(self: Any, *args: Any, **kwargs: Any) -> Any:
        call = functools.partial(method, self, *args, **kwargs)
        return call() if modes.builder is None else modes.builder.on_schedule(self, call, changes)

    return cast(Function, _call)


class LRScheduler:
    """The base of the learning-rate schedules.

    Pass a schedule as an optimizer's `learning_rate`, and call its `step` yourself. Calling the
    schedule gives the current rate. A subclass sets its own attributes, then calls this
    constructor, and defines `get_lr` from `self.base_lr` and `self.last_epoch`.

    Args:
        learning_rate: The initial rate, which is kept as `base_lr`.
        last_epoch: The epoch before the first. Pass a later one to resume from there.
        verbose: Print the rate at each step.

    >>> class Halving(paddle.optimizer.lr.LRScheduler):
    ...     def get_lr(self):
    ...         return self.base_lr / 2**self.last_epoch
    >>> schedule = Halving(1.0)
    >>> schedule.step()
    >>> schedule()
    0.5
    """

    def __init__(
        self, learning_rate: float = 0.1, last_epoch: int = -1, verbose: bool = False
    ) -> None:
        self.base_lr = self.last_lr = number(learning_rate, "learning_rate", low=0)
        self.last_epoch, self.verbose = integer(last_epoch, "last_epoch", minimum=-1), verbose
        self.step()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & {"__call__", "get_lr", "step"}:
            if inspect.isfunction(vars(cls)[name]):
                setattr(cls, name, seen_by_traces(vars(cls)[name]))

    @seen_by_traces
    def __call__(self) -> float:
        """The current rate."""
        return self.last_lr

    def get_lr(self) -> float:
        """The rate for epoch `self.last_epoch`, given the initial one in `self.base_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    @seen_by_traces
    def step(self, epoch: int | None = None) -> None:
        """Move to the next epoch, or to `epoch`, and compute its rate.

        The optimizer does not call this. Call it after each batch or after each pass over the data,
        whichever the schedule's lengths count.

        >>> schedule = paddle.optimizer.lr.ExponentialDecay(1.0, gamma=0.5)
        >>> optimizer = paddle.optimizer.SGD(schedule, nn.Linear(2, 1).parameters())
        >>> schedule.step()
        >>> optimizer.get_lr()
        0.5
        """
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.last_lr = self.get_lr()
        self._report()

    def _report(self) -> None:
        if self.verbose:
            print(f"epoch {self.last_epoch}: {type(self).__name__} gives rate {self.last_lr}")

    def state_keys(self) -> None:
        """Set `self.keys` to the attributes that `state_dict` holds."""
        self.keys = ["last_epoch", "last_lr"]

    def state_dict(self) -> dict[str, Any]:
        """The schedule's position, by default its epoch and rate, but not its settings."""
        self.state_keys()
        return {key: getattr(self, key) for key in self.keys}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Move to the position that `state_dict` gave."""
        note_graph_break("loads a schedule's state")
        self.state_keys()
        if missing := [key for key in self.keys if key not in state_dict]:
            raise ValueError(f"the state of a {type(self).__name__} lacks {missing}")
        for key in self.keys:
            setattr(self, key, state_dict[key])
