"""Following the user's code with `sys.settrace`, beside a debugger or a coverage tool."""

import contextlib
import gc
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any


class Follower:
    """A subclass's `_on_call` is the trace function. It passes each call on with `_pass_on`, and a
    frame's later events to what that returns, so the earlier trace function misses nothing."""

    _outer: Any = None  # the earlier trace function

    def _on_call(self, frame: FrameType, event: str, _: Any) -> Any:
        raise NotImplementedError

    def _is_installed(self) -> bool:
        return bool(sys.gettrace() == self._on_call)

    @contextlib.contextmanager
    def _installed(self) -> Iterator[None]:
        """A debugger that the code starts meanwhile stays on. The garbage collector waits, or its
        callbacks would seem to be part of the code."""
        self._outer, was_collecting = sys.gettrace(), gc.isenabled()
        try:
            gc.disable()
            sys.settrace(self._on_call)
            yield
        except BaseException:
            if sys.gettrace() is None:  # Python drops a trace function in which a Ctrl-C lands
                sys.settrace(self._outer)
            raise
        finally:
            if self._is_installed():
                sys.settrace(self._outer)
            if was_collecting:
                gc.enable()

    def _pass_on(self, frame: FrameType, event: str) -> Any:
        for_frame = self._outer(frame, event, None)
        sys.settrace(self._on_call)  # a tracer in C puts itself back when it is called
        return for_frame

    def unfollowed(self, function: Callable[..., Any], /, *args: Any) -> Any:
        """Call a function at full speed."""
        if sys.gettrace() != self._on_call:
            return function(*args)
        sys.settrace(self._outer)
        try:
            return function(*args)
        finally:
            self._outer = sys.gettrace()
            sys.settrace(self._on_call)
