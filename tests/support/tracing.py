"""Counting traces and replays, which code that counts its own calls would disturb."""

import contextlib
from unittest import mock

from imperative.ir.recording import Graph, Recording
from imperative.jit.trace import Trace


@contextlib.contextmanager
def _calls(method, count, owner=Trace):
    real, completed = getattr(owner, method), []

    def counted(*args):
        result = real(*args)
        completed.append(method)
        return result

    with mock.patch.object(owner, method, counted):
        yield
    assert len(completed) == count, completed


def replays(count):
    return _calls("replay", count)


def traces(count):
    return _calls("__init__", count)


def recordings(count):
    return _calls("finish", count, Recording)


def graph_runs(count):
    return _calls("run", count, Graph)
