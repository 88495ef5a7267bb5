"""Holding back Ctrl-C."""

import _signal  # type: ignore[import-not-found]
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])


class HeldCtrlC:
    """A Ctrl-C waits until the `with` block ends, unless a second comes.

    Each compiled step enters one. `signal` would look up every handler in an enum and fail, which
    takes as long as a small layer, so this calls the module beneath it.
    """

    _usual: Any = None
    _held: Any = None

    def __enter__(self) -> None:
        usual = self._usual = _signal.getsignal(_signal.SIGINT)
        try:
            if callable(usual):
                _signal.signal(_signal.SIGINT, self._hold)
        except ValueError:  # only the main thread gets signals
            self._usual = None

    def _hold(self, *event: Any) -> None:
        first, self._held = self._held, None if self._held else event
        if first:
            self._usual(*first)

    def __exit__(self, *_: object) -> None:
        if callable(self._usual):
            _signal.signal(_signal.SIGINT, self._usual)
            if self._held:
                self._usual(*self._held)


def holding_ctrl_c(function: Function) -> Function:
    """Inside Numba and LLVM, a Ctrl-C can be swallowed by a callback, or break the compiler."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        with HeldCtrlC():
            return function(*args, **kwargs)

    return cast(Function, call)
