"""Counting traces and replays, which code that counts its own calls would disturb."""

import contextlib
from unittest import mock

from imperative.jit.trace import Trace


@contextlib.contextmanager
def _calls(method, count):
    real, completed = getattr(Trace, method), []

    def counted(*args):
        result = real(*args)
        completed.append(method)
        return result

    with mock.patch.object(Trace, method, counted):
        yield
    assert len(completed) == count, completed


def replays(count):
    return _calls("replay", count)


def traces(count):
    return _calls("__init__", count)
