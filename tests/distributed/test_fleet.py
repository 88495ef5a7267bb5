"""fleet in one process, and gradient checkpointing. `test_ranks.py` has it on several ranks."""

import gc
import weakref

import pytest
from numpy.testing import assert_array_equal

import imperative as paddle
from imperative import nn
from imperative.distributed import fleet
from imperative.distributed.fleet.utils import recompute


def test_one_worker_keeps_its_model_and_optimizer():
    strategy = fleet.DistributedStrategy()
    strategy.find_unused_parameters, strategy.fuse_all_reduce_ops, strategy.amp = True, True, False
    fleet.init(is_collective=True, strategy=strategy)
    model = nn.Linear(2, 2)
    optimizer = paddle.optimizer.SGD(0.1, model.parameters())
    assert fleet.distributed_model(model) is model
    assert fleet.distributed_optimizer(optimizer) is optimizer
    assert (fleet.worker_index(), fleet.worker_num(), fleet.is_first_worker()) == (0, 1, True)


@pytest.mark.parametrize(
    ("name", "value", "error", "words"),
    [
        ("sharding", True, NotImplementedError, "only data parallelism"),
        ("recompute", True, NotImplementedError, "use fleet.utils.recompute"),
        ("hybrid_configs", {"mp_degree": 2}, NotImplementedError, "mp_degree must be 1"),
        ("hybrid_configs", {"dp_degree": 2}, ValueError, "mpiexec -n 2"),
        ("shardng", True, AttributeError, "no setting 'shardng'"),
    ],
)
def test_other_strategies_are_refused(name, value, error, words):
    with pytest.raises(error, match=words):
        setattr(fleet.DistributedStrategy(), name, value)


def block():
    paddle.seed(0)
    return nn.Sequential(
        nn.Linear(4, 4), nn.BatchNorm1D(4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 4), nn.Tanh()
    )


CALLS = {
    "once": lambda call, net, x: call(net, x),
    "twice": lambda call, net, x: call(net, call(net, x)),
    "nested": lambda call, net, x: call(lambda y: call(net, y.exp()).sin(), x),
    "constant input": lambda call, net, x: call(net, x.detach()) + x,
    "closure and keywords": lambda call, net, x: call(lambda y: [net(y) * x, 3], y=x.exp())[0],
    "to_static": lambda call, net, x: call(paddle.jit.to_static(net), x),
    "view": lambda call, net, x: call(net, (x * x)[1:]),
}


@pytest.mark.parametrize("how", CALLS)
def test_recompute_gives_the_gradients_and_later_draws_of_a_plain_call(how):
    def results(call):
        net, x = block(), paddle.randn([5, 4])
        x.stop_gradient = False
        out = CALLS[how](call, net, x)
        (out * paddle.randn(out.shape)).sum().backward()
        return [x.grad, *(p.grad for p in net.parameters() if p.trainable), paddle.rand([2])]

    plain = results(lambda function, *args, **kwargs: function(*args, **kwargs))
    for got, expected in zip(results(recompute), plain, strict=True):
        assert_array_equal(got.numpy(), expected.numpy())


def test_recompute_frees_activations_and_leaves_no_cycle():
    x, arrays = paddle.to_tensor([0.5, 1.0], stop_gradient=False), []

    def function(y):
        hidden = y.exp()
        arrays.append(weakref.ref(hidden._data))
        return hidden.sin()

    gc.disable()
    try:
        out = recompute(function, x)
        assert [array() for array in arrays] == [None]
        out.sum().backward()
        assert [array() for array in arrays] == [None, None]
    finally:
        gc.enable()


def test_recompute_has_second_derivatives():
    x = paddle.to_tensor([2.0], stop_gradient=False)
    (slope,) = paddle.grad(recompute(lambda y: (y * y) * (y * y), x), x, create_graph=True)
    assert (slope.item(), paddle.grad(slope, x)[0].item()) == (32, 48)


def test_recompute_moves_running_statistics_twice_as_paddle_does():
    norm = nn.BatchNorm1D(2)
    recompute(norm, paddle.to_tensor([[1.0, 2], [3, 4]], stop_gradient=False)).sum().backward()
    assert norm._mean.tolist() == pytest.approx([0.38, 0.57])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda net, x: x.zero_(), "an argument has been changed in place"),
        (lambda net, x: net[4].weight.set_value(paddle.eye(4)), "since been changed in place"),
        (lambda net, x: net.eval(), "other ops or shapes"),
    ],
)
def test_recompute_refuses_a_call_that_it_cannot_repeat(spoil, words):
    net, x = block(), paddle.randn([5, 4])
    out = recompute(net, x)
    spoil(net, x)
    with pytest.raises(RuntimeError, match=words):
        out.sum().backward()
