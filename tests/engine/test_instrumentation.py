"""The profiler and the anomaly mode."""

import itertools
import re

import pytest
from support.helpers import leaf

import imperative as paddle
from imperative import nn, profiler, static
from imperative.autograd import detect_anomaly


def rows(report):
    return {cells[0]: cells[1:] for line in report.splitlines() if (cells := re.split("  +", line))}


def test_time_goes_to_ops_and_layers(capsys, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(profiler.time, "perf_counter", lambda: next(ticks))  # each op takes 1 s
    model, x = nn.Sequential(nn.Linear(2, 3, bias_attr=False), nn.ReLU()), leaf([[1.0, 2.0]])
    with profiler.Profiler(scheduler=(1, 3)) as session:
        for _ in range(4):
            model(x).sum().backward()
            model.clear_gradients()
            session.step()
    model(x)
    session.summary(time_unit="s")
    table = rows(capsys.readouterr().out)
    assert table["linear"][:4] == ["6", "2.00", "4.00", "6.00"]
    assert next(cells for name, cells in table.items() if "ReLU" in name)[:2] == ["4", "2.00"]


def root_of_less(x):
    return (x - 2).sqrt()


def root_times_zero(x):
    return (x - 1).sqrt() * 0


def test_a_forward_nan(device):
    x = leaf([1.0, 3.0])
    with detect_anomaly(), pytest.raises(FloatingPointError, match=r"sqrt made a NaN\n.*x - 2"):
        root_of_less(x) + 1
    assert root_of_less(x).isnan().tolist() == [True, False]


@pytest.mark.parametrize("wrap", [lambda function: function, paddle.jit.to_static])
def test_a_backward_nan(wrap):
    function = wrap(root_times_zero)
    with detect_anomaly():
        function(leaf([5.0])).backward()
        out = function(leaf([1.0]))
        with pytest.raises(FloatingPointError, match=r"gradient of sqrt made a NaN\n.*x - 1"):
            out.backward()


def test_a_nan_in_a_program():
    with static.program_guard(program := static.Program()):
        out = root_of_less(static.data("x", [None]))
    feed = {"x": paddle.ones([2]).numpy()}
    with detect_anomaly(), pytest.raises(FloatingPointError, match=r"sqrt made a NaN\n.*x - 2"):
        static.Executor().run(program, feed, [out])


def test_a_nan_in_the_data_names_the_layer():
    x = paddle.to_tensor([[float("nan")]])
    with detect_anomaly(), pytest.raises(FloatingPointError, match="(?s)check the data.*Linear"):
        nn.Sequential(nn.Linear(1, 1))(x)
