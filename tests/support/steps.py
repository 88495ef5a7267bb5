"""Comparing a traced training step with the eager one, bit for bit."""

import numpy as np

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, optimizer
from imperative.jit import to_static
from support import tracing
from support.helpers import normal


class Job:
    """A model with its optimizer."""

    def __init__(self, make_model, make_optimizer):
        paddle.seed(1)
        self.model = make_model()
        self.optimizer = make_optimizer(self.model.parameters())

    def state(self):
        moments = [x for x in self.optimizer.state_dict().values() if paddle.is_tensor(x)]
        # Reading `grad` would make zeros of a cleared one, which the next step then adds to.
        nodes = filter(None, (p._node for p in self.model.parameters()))
        grads = [node.is_cleared if node.grad is None else node.grad for node in nodes]
        return [*self.model.state_dict().values(), *moments, *grads, paddle.get_rng_state()[0]]


def bits(tree):
    if isinstance(tree, list | tuple):
        return [bits(each) for each in tree]
    if tree is None:
        return None
    array = np.asarray(tree)
    return array.shape, array.tobytes(), getattr(tree, "stop_gradient", None)


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Dropout(0.25), nn.Linear(8, 3))


def adam(parameters):
    return optimizer.Adam(0.01, parameters=parameters)


def rows(i, count=5):
    labels = np.random.default_rng(i).integers(0, 3, count)
    return paddle.to_tensor(normal(count, 6, seed=i)), paddle.to_tensor(labels)


def usual(job, x, y):
    loss = F.cross_entropy(job.model(x), y)
    loss.backward()
    job.optimizer.step()
    job.optimizer.clear_grad()
    return loss


def compare(step, model=mlp, make=adam, batch=rows, between=None, traces=1, steps=6, spec=None):
    """Results, weights, gradients, optimizer state and random state, after each step."""

    def history(wrap):
        job = Job(model, make)
        run, seen = wrap(lambda *inputs: step(job, *inputs)), []
        for i in range(steps):
            inputs = batch(i)
            result = run(*inputs)
            seen.append(bits([result, [x.grad for x in inputs]]))
            if between:
                between(job, i)
            seen.append(bits(job.state()))
        return seen

    want = history(lambda function: function)
    with tracing.traces(traces), tracing.replays(steps - traces):
        got = history(lambda function: to_static(function, spec, full_graph=True))
    assert [i for i, (a, b) in enumerate(zip(got, want, strict=True)) if a != b] == []
    assert want[1] != want[-1], "nothing was trained"


def images(i, count=4):
    return paddle.to_tensor(normal(count, 3, 8, 8, seed=i)), rows(i, count)[1]
