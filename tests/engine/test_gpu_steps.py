"""Training on a GPU, eagerly from plans and compiled into graphs, against the CPU."""

import numpy as np
import pytest
from support.cuda import NO_CUDA
from support.helpers import assert_close, normal

pytest.importorskip("numba_cuda", reason=NO_CUDA)

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import devices
from kernels_cuda.recorder import Graph

pytestmark = pytest.mark.exhaustive_if_emulated


class Trainer:
    """It has statistics, draws, a schedule, clipping, and a last batch that is short."""

    def __init__(self, is_compiled):
        paddle.seed(3)
        self.model = nn.Sequential(
            *(nn.Conv2D(4, 4, 3, bias_attr=False), nn.BatchNorm2D(4), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(0.25), nn.Linear(36, 5)),
        )
        self.schedule = paddle.optimizer.lr.ExponentialDecay(0.1, 0.8)
        self.optimizer = paddle.optimizer.Momentum(
            self.schedule, 0.9, self.model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
        )
        self.step = paddle.jit.to_static(self._step, full_graph=True) if is_compiled else self._step

    def _step(self, images, labels):
        loss = F.cross_entropy(self.model(images), labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def train(self, sizes):
        losses = []
        for i, size in enumerate(sizes):
            losses.append(self.step(*batch(size, i)))
            self.schedule.step()
        return [loss.item() for loss in losses]  # none was overwritten by a later step

    def state(self):
        tensors = [*self.model.state_dict().values(), *self.optimizer.state_dict().values()]
        return [x.numpy() for x in tensors if isinstance(x, paddle.Tensor)]


def batch(size, seed, shift=0):
    labels = (np.arange(size) + seed) % 5 + shift
    return paddle.to_tensor(normal(size, 4, 5, 5, seed=seed)), paddle.to_tensor(labels)


@pytest.fixture
def graph_runs(monkeypatch):
    runs, run = [], Graph.run
    monkeypatch.setattr(Graph, "run", lambda graph, x: runs.append(graph) or run(graph, x))
    return runs


@pytest.mark.parametrize("is_compiled", [False, True])
def test_training_gives_the_weights_of_the_cpu(is_compiled, gpu, graph_runs):
    sizes = [6] * 6 + [3, 6]
    with devices.on("cpu"):
        want = (expected := Trainer(False)).train(sizes)
    assert_close((trainer := Trainer(is_compiled)).train(sizes), want, rtol=1e-4)
    for got, array in zip(trainer.state(), expected.state(), strict=True):
        assert_close(got, array, rtol=1e-4, atol=1e-6)
    assert len(graph_runs) >= 3 if is_compiled else not graph_runs
    assert all(graph.python_calls == 1 for graph in graph_runs)  # the draw


def test_a_compiled_step_with_a_bad_label_stores_nothing(gpu, graph_runs):
    (trainer := Trainer(True)).train([6] * 4)
    before, count = trainer.state(), len(graph_runs)
    trainer.step(*batch(6, 0, shift=1))
    trainer.step(*batch(6, 1))  # the error has yet to be raised
    with pytest.raises(IndexError, match="label 5"):
        paddle.device.synchronize()
    assert len(graph_runs) == count + 2
    for got, array in zip(trainer.state(), before, strict=True):
        np.testing.assert_array_equal(got, array)
    trainer.train([6])
    assert not any(map(np.array_equal, trainer.state(), before))


def test_ops_that_need_the_host_run_between_graphs(gpu, graph_runs):
    def run(wrap):
        paddle.seed(5)
        total = paddle.zeros([1, 4, 2, 4])

        def step(x):
            mixed = F.scaled_dot_product_attention(x + x, x, x, dropout_p=0.5)
            total.add_(paddle.lgamma(mixed + 9).astype("float16").astype("float32"))
            return total + x

        step = wrap(step)
        with paddle.no_grad():
            return [step(paddle.to_tensor(normal(1, 4, 2, 4, seed=i))) for i in range(5)]

    want = run(lambda step: step)
    got = run(lambda step: paddle.jit.to_static(step, full_graph=True))
    np.testing.assert_array_equal(got, want)
    assert graph_runs
