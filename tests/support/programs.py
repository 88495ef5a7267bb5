"""Static programs that several test modules build."""

import contextlib

import numpy as np

import imperative.nn.functional as F
from imperative import static
from imperative.optimizer import SGD
from support.helpers import normal
from support.networks import small_resnet


@contextlib.contextmanager
def building():
    """Yields the main program, and runs the startup one at the end."""
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        yield main
    static.Executor().run(startup)


def batch(size, side=8):
    return {"x": normal(size, 3, side, side), "label": np.arange(size) % 10}


def classifier(optimizer=lambda: SGD(0.1)):
    with building() as main:
        x, label = static.data("x", [None, 3, None, None]), static.data("label", [-1], "int64")
        model = small_resnet()
        scores = model(x)
        loss = F.cross_entropy(scores, label)
        optimizer().minimize(loss)
    return main, model, scores, loss
