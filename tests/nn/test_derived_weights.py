"""`weight_norm` and `spectral_norm`. Their formulas are in the recordings."""

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import nn
from imperative.nn.initializer import Assign, Constant
from imperative.nn.utils import spectral_norm, weight_norm


def gain(layer):
    return np.linalg.norm(layer(paddle.eye(40)).numpy(), 2)


@pytest.mark.parametrize("seed", range(5))
def test_spectral_norm_before_any_training(seed):
    paddle.seed(seed)
    assert 0.999 < gain(spectral_norm(nn.Linear(40, 40, bias_attr=False)).eval()) < 1.15


def test_spectral_norm_of_zeros_is_zero_and_recovers():
    layer = spectral_norm(nn.Linear(40, 40, Constant(0), False), n_power_iterations=30)
    assert gain(layer) == 0
    layer.weight_orig.set_value(normal(40, 40))
    assert 0.999 < gain(layer) < 1.1


def test_an_initializer_reaches_a_new_spectral_norms_weight():
    layer = spectral_norm(nn.Linear(2, 2))
    Constant(3)(layer.weight)
    assert layer.weight_orig.tolist() == [[3, 3], [3, 3]]


def test_a_weight_that_is_read_without_a_call_is_current():
    """As when an output layer is tied to an embedding."""
    layer = weight_norm(nn.Embedding(1, 2, weight_attr=Assign([[3, 4]])))
    optimizer = paddle.optimizer.SGD(1, [layer.weight_g])
    for length in 5, 5 - 1.4, 5 - 2.8:
        assert_close(layer.weight, [[0.6 * length, 0.8 * length]])
        layer.weight.sum().backward()
        optimizer.step()
        optimizer.clear_grad()


def test_a_frozen_weight_stays_frozen():
    layer = nn.Linear(2, 2, paddle.ParamAttr(trainable=False), False)
    assert [p.trainable for p in weight_norm(layer).parameters()] == [False, False]


@pytest.mark.parametrize("derive", [weight_norm, spectral_norm])
def test_what_could_not_take_effect_is_refused(derive):
    with pytest.raises(TypeError, match="'weight' is made by"):
        derive(nn.Linear(2, 2)).weight = nn.Parameter(paddle.ones([2, 2]))
    with pytest.raises(ValueError, match="ParameterList"):
        derive(nn.ParameterList(nn.Linear(2, 2).parameters()), "0")
    with pytest.raises(ValueError, match="no shape yet"):
        derive(nn.FC(2))


def test_weight_norm_of_a_shaped_fc():
    layer, x = nn.FC(2), paddle.ones([1, 3])
    want = layer(x)
    assert_close(weight_norm(layer)(x), want)


@pytest.mark.parametrize("derive", [weight_norm, spectral_norm])
def test_a_traced_recurrent_layer_trains_as_the_eager_one(derive):
    def losses(wrap):
        paddle.seed(0)
        layer = derive(nn.GRU(2, 2), "weight_hh_l0")
        optimizer, x = paddle.optimizer.SGD(0.5, layer.parameters()), paddle.ones([1, 3, 2])
        layer(x)

        @wrap
        def step():
            loss = layer(x)[0].sum()
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss

        return [step().item() for _ in range(4)]

    assert_close(losses(paddle.jit.to_static(full_graph=True)), losses(lambda step: step))


def test_spectral_norm_in_a_static_program(fresh_programs):
    main, startup, executor = (
        paddle.static.Program(),
        paddle.static.Program(),
        paddle.static.Executor(),
    )
    with paddle.static.program_guard(main, startup):
        layer = spectral_norm(nn.Linear(40, 40, bias_attr=False)).eval()
        out = layer(paddle.eye(40))
    executor.run(startup)
    assert 0.999 < np.linalg.norm(executor.run(main, {}, [out])[0], 2) < 1.15
