"""What Paddle's recordings cannot show of `fluid.layers`: draws, printing, lengths and errors."""

import itertools
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import fluid
from imperative.fluid import layers

pytestmark = pytest.mark.usefixtures("fresh_programs")


def run(*fetches, **feed):
    return fluid.Executor().run(feed=feed, fetch_list=fetches)


def test_a_crf_takes_any_number_of_steps_and_agrees_with_all_paths():
    weight = normal(4, 2)
    attr = fluid.ParamAttr("crf", fluid.initializer.NumpyArrayInitializer(weight))
    x, tags = fluid.data("x", [-1, -1, 2]), fluid.data("tags", [-1, -1, 1], "int64")
    lengths = fluid.data("lengths", [-1], "int64")
    loss = layers.linear_chain_crf(x, tags, attr, lengths)
    best = layers.crf_decoding(x, attr, length=lengths)
    fluid.Executor().run(fluid.default_startup_program())
    for steps in 1, 3:
        scores, paths = normal(steps, 2), np.array(list(itertools.product([0, 1], repeat=steps)))
        totals = scores[np.arange(steps), paths].sum(1) + weight[0, paths[:, 0]]
        totals += weight[1, paths[:, -1]] + weight[2 + paths[:, :-1], paths[:, 1:]].sum(1)
        feed = {"x": np.stack([scores] * len(paths)), "tags": paths[..., None]}
        losses, decoded = run(loss, best, **feed, lengths=np.full(len(paths), steps))
        assert_close(np.exp(-losses[:, 0]), np.exp(totals) / np.exp(totals).sum(), 1e-4)
        assert (decoded == paths[totals.argmax()]).all()


def test_unpadded_rows_and_missing_lengths():
    x, lengths = paddle.arange(6.0).reshape([2, 3]), paddle.to_tensor([[2], [1]])
    assert layers.sequence_unpad(x, lengths).tolist() == [[0], [1], [3]]
    with pytest.raises(IndexError, match="length"):
        layers.sequence_unpad(x, lengths + 2)
    with pytest.raises(NotImplementedError, match="Pad the sequences, and give `input_length`"):
        layers.warpctc(x, lengths)


def test_print_shows_a_value_and_its_gradient_in_the_first_runs(capsys):
    x = fluid.data("x", [-1])
    x.stop_gradient = False
    loss = layers.reduce_sum(layers.Print(x, 1, "look", 2) * 3)
    (grad,) = fluid.gradients(loss, x)
    for _ in range(2):
        values = run(loss, grad, x=np.float32([1, 2, 4]))
    assert [each.tolist() for each in values] == [[21], [3, 3, 3]]
    printed = capsys.readouterr().out
    assert [printed.count(text) for text in ("look", "x@GRAD", "[1. 2.]", "[3. 3.]")] == [
        2,
        1,
        1,
        1,
    ]


def test_py_func_must_fill_its_variable():
    out = fluid.default_main_program().current_block().create_var("out", [-1, 2])
    layers.py_func(np.transpose, fluid.data("x", [-1, -1]), out)
    assert run("out", x=np.ones((2, 5), "float32"))[0].shape == (5, 2)
    with pytest.raises(ValueError, match=r"gave.*\[5, 3\].*variables are"):
        run("out", x=np.ones((3, 5), "float32"))


def test_draws_follow_their_distributions():
    with fluid.dygraph.guard():
        chances = paddle.to_tensor([[0.25, 0, 0.75]]).tile([4000, 1])
        shares = np.bincount(layers.sampling_id(chances, seed=1).numpy()) / 4000
        np.testing.assert_allclose(shares, [0.25, 0, 0.75], atol=0.03)
        assert set(layers.randint(-1, 2, [100], seed=1).tolist()) == {-1, 0, 1}
        assert sorted(layers.randperm(5).tolist()) == [0, 1, 2, 3, 4]
        samples = layers.Normal([0.0, 10.0], 2.0).sample([4000], seed=1).numpy()
        np.testing.assert_allclose([samples.mean(0), samples.std(0)], [[0, 10], [2, 2]], atol=0.15)
        crops = layers.random_crop(paddle.arange(4).tile([100, 1]), [2], seed=1)
        assert set(map(tuple, crops.tolist())) == {(0, 1), (1, 2), (2, 3)}


def test_the_bias_of_nce_is_there_by_default():
    layers.nce(fluid.data("x", [-1, 3]), fluid.data("ids", [-1, 1], "int64"), 5)
    assert [p.shape for p in fluid.default_main_program().all_parameters()] == [[5, 3], [5, 1]]


def test_state_that_no_op_reads_can_be_fetched():
    made = (
        layers.create_global_var([1], 2, "int64", True),
        layers.create_parameter([1], "float32", is_bias=True),
    )
    fluid.Executor().run(fluid.default_startup_program())
    assert [each.tolist() for each in run(*made)] == [[2], [0]]


def test_memory_usage_counts_each_result():
    layers.relu(layers.exp(fluid.data("x", [-1, 256])))
    low, high, unit = fluid.contrib.memory_usage(fluid.default_main_program(), 10)
    assert (low, high, unit) == (pytest.approx(21), pytest.approx(22), "KB")


def test_decoupled_weight_decay_eagerly():
    with fluid.dygraph.guard():
        weight = layers.create_parameter([1], "float32", attr=fluid.initializer.Constant(4))
        kind = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.SGD)
        (loss := layers.reduce_sum(weight)).backward()
        kind(0.25, learning_rate=1.0, parameter_list=[weight]).minimize(loss)
        assert weight.tolist() == [4 * 0.75 - 1]


def test_a_sampled_softmax_is_near_the_whole_one():
    logits, label = paddle.to_tensor(normal(2, 400)), paddle.to_tensor([[0], [3]])
    sampled = layers.sampled_softmax_with_cross_entropy(logits, label, 300, seed=1)
    np.testing.assert_allclose(sampled, layers.softmax_with_cross_entropy(logits, label), atol=0.2)


def test_shuffle_batch_keeps_the_rows():
    rows = paddle.arange(40).reshape([20, 2])
    shuffled = fluid.contrib.layers.shuffle_batch(rows, seed=1).tolist()
    assert shuffled != sorted(shuffled) == rows.tolist()


def test_a_ploter_draws_the_curves_that_have_points(monkeypatch):
    pyplot, figure, axes = Mock(), Mock(), Mock()
    pyplot.subplots.return_value = figure, axes
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", pyplot)
    monkeypatch.delenv("DISABLE_PLOT", raising=False)
    ploter = paddle.utils.plot.Ploter("train", "test")
    ploter.append("train", 0, 2.0)
    ploter.append("train", 1, 1.5)
    ploter.plot("curve.png")
    axes.plot.assert_called_once_with((0, 1), (2.0, 1.5), label="train")
    figure.savefig.assert_called_once_with("curve.png")
    with pytest.raises(ValueError, match="title must be one of 'train', 'test'"):
        ploter.append("other", 0, 0)


def test_print_and_py_func_run_without_a_fetch(capsys):
    x = fluid.data("x", [-1])
    layers.Print(x, message="first")
    layers.py_func(lambda array: print("second", array), x, None)
    run(x=np.float32([1, 2]))
    printed = capsys.readouterr().out
    assert ("first" in printed, "second [1. 2.]" in printed) == (True, True)


def test_importing_a_path_keeps_the_function_of_its_name(run_as_paddle, tmp_path):
    (script := tmp_path / "script.py").write_text("from paddle.fluid.layers.rnn import RNNCell")
    run_as_paddle(script)
    assert callable(layers.rnn)
