"""What scripts do to programs, blocks and scopes, and the small helpers around them."""

import numpy as np
import pytest
from imperative.fluid.layer_helper import LayerHelper
from support.helpers import ROOT, assert_close, normal, python

from imperative import fluid
from imperative.fluid import dygraph, layers, metrics, optimizer
from imperative.fluid.executor import _fetch_var

pytestmark = pytest.mark.usefixtures("fresh_programs")
exe = fluid.Executor(fluid.CPUPlace())


def parameter(value, shape=(2,), **settings):
    attr = fluid.ParamAttr("w", fluid.initializer.Constant(value), **settings)
    return layers.create_parameter(shape, "float32", attr=attr)


def start():
    exe.run(fluid.default_startup_program())


def test_a_variable_of_a_block_is_fed_written_or_kept():
    block = fluid.default_main_program().current_block()
    x, y = (block.create_var(name, [-1, 2]) for name in "xy")
    kept = block.create_var("kept", [2], persistable=True)
    block.append_op("scale", {"X": x}, {"Out": y}, {"scale": 2.0})
    total = y + kept
    with pytest.raises(RuntimeError, match="kept has no value"):
        exe.run(feed={"x": np.ones((1, 2))}, fetch_list=[total])
    fluid.global_scope().new_scope().var("kept").get_tensor().set(np.float32([1, 2]))
    got = exe.run(feed={"x": np.ones((1, 2))}, fetch_list=["y", total])
    assert np.vstack(got).tolist() == [[2, 2], [3, 4]]
    assert (x.block, x.op, total.op.type) == (block, None, "add")


def test_a_tensor_with_no_shape_takes_that_of_its_feed():
    x = layers.create_tensor("float32", "x")
    doubled, mean = x + x, layers.mean(x)
    with pytest.raises(ValueError, match=r"'x' as float32\[3\]; declare that with fluid.data"):
        exe.run(feed={"x": np.ones(3)}, fetch_list=[mean])
    (got,) = exe.run(doubled.block._prune(doubled), {"x": np.ones((2, 1))}, [doubled])
    assert got.tolist() == [[2], [2]]


def test_an_unchecked_integer_input_takes_fractions():
    label = layers.reshape(layers.data("y", [1], dtype="int64"), [-1])
    optimizer.SGD(0.25).minimize(layers.reduce_sum(layers.square(parameter(0, [1]) - label)))
    start()
    got = [
        exe.run(feed={"y": np.float32([[y]])}, fetch_list=["w"])[0].item() for y in (1.5, 2, 0.5)
    ]
    assert got == [0.75, 1.375, 0.9375]


def test_a_layer_made_with_a_helper():
    helper, x = LayerHelper("mine", act="relu"), fluid.data("x", [None, 2, 3, 3])
    weight = helper.create_parameter(None, [4, 2, 3, 3])
    out = helper.create_variable_for_type_inference("float32")
    sizes = {"strides": [1, 1], "paddings": [0, 0], "dilations": [1, 1], "groups": 1}
    helper.append_op("conv2d", {"Input": x, "Filter": weight}, {"Output": out}, sizes)
    out = helper.append_activation(helper.append_bias_op(out, 1, 2))
    start()
    _fetch_var("mine_0.b_0", return_numpy=False).set(bias := normal(4))
    (got,) = exe.run(feed={"x": (images := normal(5, 2, 3, 3))}, fetch_list=[out])
    want = np.einsum("nchw,ochw->no", images, _fetch_var("mine_0.w_0")) + bias
    assert_close(got[..., 0, 0], want.clip(0), 1e-4, 1e-6)
    with pytest.raises(NotImplementedError, match="cannot append 'send'"):
        helper.append_op("send", {"X": x})
    with pytest.raises(ValueError, match="absent is not in the scope"):
        _fetch_var("absent")


def test_a_fluid_variable_is_true_and_a_comparison_warns():
    x = layers.data("x", [2])
    assert x
    with pytest.warns(UserWarning, match="whatever its value"):
        assert layers.mean(x) > 0


def test_lazy_adam_leaves_the_rows_that_were_not_read():
    ids = fluid.data("ids", [None], "int64")
    loss = layers.mean(fluid.embedding(ids, [3, 2], is_sparse=True, param_attr="w"))
    optimizer.Adam(0.1, lazy_mode=True).minimize(loss)
    start()
    first, second = (exe.run(feed={"ids": np.array([i])}, fetch_list=["w"])[0] for i in (0, 1))
    assert (first != second).any(1).tolist() == [False, True, False]


def test_ftrl_has_an_l2_of_its_own():
    optimizer.Ftrl(0.5, l2=2.0).minimize(3 * layers.reduce_sum(parameter(1)))
    start()
    assert_close(exe.run(fetch_list=["w"])[0], [(6 - 3) / (6 + 4)] * 2)


def test_dpsgd_adds_noise_to_each_element():
    optimizer.Dpsgd(1.0, 0.0, 4.0, 2.0).minimize(layers.mean(parameter(0, [4000])))
    start()
    assert exe.run(fetch_list=["w"])[0].std() == pytest.approx(0.5, rel=0.05)


@pytest.mark.parametrize("is_averaged", [True, False])
def test_applying_an_average_twice_gives_the_same(is_averaged):
    optimizer.SGD(1.0).minimize(layers.reduce_sum(parameter(0, do_model_average=is_averaged)))
    average = optimizer.ExponentialMovingAverage(0.5)
    average.update()
    start()
    exe.run(), exe.run()
    for _ in range(2):
        with average.apply(exe):
            assert_close(_fetch_var("w"), [-5 / 3 if is_averaged else -2] * 2)


def test_bad_settings_of_optimizers():
    with pytest.raises(ValueError, match="decay.*1.5"):
        optimizer.DecayedAdagrad(0.1, 1.5)
    with pytest.raises(ValueError, match="k.*0"):
        optimizer.LookaheadOptimizer(optimizer.SGD(0.1), k=0)
    with dygraph.guard(), pytest.raises(RuntimeError, match="for programs"):
        optimizer.ModelAverage(0.1)
    updates = optimizer.SGD(0.1).minimize(layers.mean(parameter(0)))
    with pytest.raises(ValueError, match="use_prune=True"):
        exe.run(fetch_list=[updates])


def test_a_run_leaves_the_learning_rate_in_the_scope():
    layers.piecewise_decay([1], [0.5, 0.25])
    start()
    assert _fetch_var("learning_rate") == 0
    assert [(exe.run(), _fetch_var("learning_rate").item()) for _ in "ab"] == [
        ([], 0.5),
        ([], 0.25),
    ]


def test_metrics():
    both = metrics.CompositeMetric()
    both.add_metric(metrics.Precision()), both.add_metric(metrics.Recall())
    both.update(np.array([[0.9], [0.8], [0.1], [0.2]]), np.array([[1], [0], [1], [1]]))
    assert both.eval() == [1 / 2, 1 / 3]
    chunks, distance, auc = metrics.ChunkEvaluator(), metrics.EditDistance(), metrics.Auc("auc")
    chunks.update(np.array([10]), 8, 4)
    distance.update(np.array([[0], [3]]), 2)
    auc.update(np.array([[0.9, 0.1], [0.6, 0.4], [0.7, 0.3], [0.2, 0.8]]), np.array([0, 0, 1, 1]))
    assert (chunks.eval(), distance.eval(), auc.eval()) == ((0.4, 0.5, 4 / 9), (1.5, 0.5), 0.75)
    distance.reset()
    with pytest.raises(ValueError, match="nothing to average"):
        distance.eval()


def test_the_profiler_forgets_what_came_before_a_reset(capsys):
    with dygraph.guard(), fluid.profiler.profiler("All"):
        x = layers.tanh(layers.ones([2], "float32"))
        fluid.profiler.reset_profiler()
        layers.exp(x)
    printed = capsys.readouterr().out
    assert ("exp" in printed, "tanh" in printed) == (True, False)


def test_a_loader_of_a_data_set_feeds_a_program():
    x = fluid.data("x", [None, 1])
    loader = fluid.io.DataLoader([(np.float32([i]),) for i in range(3)], [x], batch_size=2)
    fetched = [exe.run(feed=feed, fetch_list=[x], return_numpy=False)[0] for feed in loader()]
    assert [(y.shape(), y.lod(), np.argmax(y)) for y in fetched] == [
        ([2, 1], [], 1),
        ([1, 1], [], 0),
    ]


def test_a_result_has_one_name_in_two_programs():
    names, outs = [], []
    for uses_dropout in True, False:
        startup = fluid.Program()
        with fluid.program_guard(fluid.Program(), startup), fluid.unique_name.guard():
            x = layers.data("x", [2])
            out = layers.fc(layers.dropout(x, 0.5) if uses_dropout else x, 2, act="softmax")
            outs += [x, out]
            names.append([out.name, layers.mean(out).name, layers.softmax(out, name="s").name])
    assert names == [["fc_0.tmp_2", "mean_0.tmp_0", "s.tmp_0"]] * 2
    exe.run(startup)
    got = exe.run(out.block, {"x": np.ones((1, 2))}, outs)
    assert np.array_equal(got[:2], got[2:])


def test_unchecked_inputs_take_what_fits_exactly():
    flag, rate = layers.data("flag", [1], dtype="bool"), layers.data("rate", [1], False)
    got = exe.run(feed={"flag": np.float32([1, 0]), "rate": np.float32(2)}, fetch_list=[flag, rate])
    assert [x.tolist() for x in got] == [[[True], [False]], [2]]


def test_a_loader_may_be_called_before_it_has_data():
    loader = fluid.io.DataLoader.from_generator([layers.data("x", [1])])()
    loader.set_sample_generator(lambda: ([i] for i in range(2)), 1)
    assert [np.array(next(loader)[0]["x"]).item() for _ in loader()] == [0, 1]


def test_a_feeder_decorates_a_reader():
    feeder = fluid.DataFeeder([layers.data("x", [1])])
    batches = feeder.decorate_reader(lambda: ([(i,)] for i in range(5)), True, 2)
    assert [[feed["x"].item() for feed in step] for step in batches()] == [[0, 1], [2, 3]]


def test_the_cases_from_public_programs():
    cases = ROOT / "tests" / "conformance" / "fluid_cases.py"
    assert python("-m", "imperative", "run", cases).stdout.endswith("19 passed, 0 failed\n")
