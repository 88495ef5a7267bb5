"""Fluid's eager side. `conformance/` compares its numbers with Paddle 1.8.5's."""

import copy

import numpy as np
import pytest
from support.helpers import assert_close, normal

import imperative as paddle
from imperative import fluid
from imperative.fluid import dygraph, layers
from imperative.fluid.dygraph import to_variable
from imperative.jit.settings import settings


@pytest.fixture(autouse=True)
def _eager(fresh_programs):
    with dygraph.guard():
        yield


def test_names_go_on_after_an_inner_guard():
    first = dygraph.Linear(1, 1)
    with dygraph.guard():
        inner = dygraph.Linear(1, 1)
    names = [layer.full_name() for layer in (first, inner, dygraph.Linear(1, 1))]
    assert names == ["linear_0", "linear_0", "linear_1"]


def test_inputs_may_be_declared_and_join_no_program():
    assert fluid.data("x", [None, 3]).shape == layers.data("y", [3]).shape == [-1, 3]
    assert not fluid.default_main_program().inputs


def test_a_batch_is_true_but_a_comparison_of_one_is_an_error():
    labels = to_variable(np.int64([0, 0]))
    assert labels
    with pytest.raises(ValueError, match="not one number"):
        bool(labels > 0)


def test_the_tracer_has_the_mode_of_the_layer_that_was_switched_last():
    tracer, layer = fluid.framework._dygraph_tracer(), dygraph.Linear(1, 1)
    layer.eval()
    assert not tracer._train_mode
    tracer.train_mode()
    assert tracer._train_mode
    tracer.eval_mode()
    assert layers.dropout(to_variable(np.ones(4)), 0.5).tolist() == [0.5] * 4


def test_a_gradient_after_an_update_warns():
    layer, x = dygraph.Linear(1, 1), paddle.ones([1, 1], requires_grad=True)
    out = layer(x)
    layer.weight.set_value([[3.0]])
    with pytest.warns(UserWarning, match="call backward before minimize"):
        out.backward()
    assert x.gradient() == 3


def test_a_result_is_never_the_argument_itself():
    weight = dygraph.Linear(1, 1).weight
    for same in layers.cast(weight, "float32"), layers.sum([weight]), layers.dropout(weight, 0):
        same.stop_gradient = True
    assert not weight.stop_gradient


def test_a_script_may_change_a_convolution():
    conv, x = dygraph.Conv2D(1, 1, 2, stride=2, bias_attr=False), to_variable(normal(1, 1, 4, 4))
    assert (conv._stride, conv._filter_size) == ([2, 2], 2)
    conv._stride = [1, 1]
    del conv.weight
    conv.weight = paddle.ones([1, 1, 2, 2])
    assert_close(conv(x).numpy(), 4 * layers.pool2d(x, 2, "avg").numpy(), 1e-5, 1e-6)


@pytest.mark.parametrize(
    ("kind", "geometry"),
    [(dygraph.Conv2D, (2, 1, 1, 1)), (dygraph.Conv2DTranspose, (2, 1, 0, 1, 1, None))],
)
def test_a_convolution_that_an_earlier_release_pickled(kind, geometry):
    conv, x = kind(1, 1, 2, stride=2, padding=1), to_variable(normal(1, 1, 4, 4))
    old = copy.deepcopy(conv)
    for name in "_stride", "_padding", "_dilation", "_groups":
        delattr(old, name)
    old._geometry = geometry
    assert copy.copy(old)(x).tolist() == conv(x).tolist()


def test_ops_by_name():
    x, ops = to_variable(normal(1, 1, 2, 2)), fluid.core.ops
    attrs = {"strides": [1, 1], "paddings": [0, 0], "dilations": [1, 1], "groups": 1}
    (out,) = ops.conv2d({"Input": [x], "Filter": [x]}, attrs)["Output"]
    assert_close(out.numpy().ravel(), np.square(x.numpy()).sum().reshape(1), 1e-6)
    assert ops.reshape2(x, "shape", [4])[0].shape == [4]
    with pytest.raises(AttributeError, match="dropout"):
        ops.dropout(x)


def test_a_layer_appends_the_ops_of_sequence_labelling():
    scores, transitions = normal(1, 2, 2), normal(4, 2)
    helper, given = dygraph.Layer()._helper, {"Length": to_variable(np.int64([2]))}
    given |= {"Emission": [to_variable(scores)], "Transition": to_variable(transitions)}
    path, loss, recall = (helper.create_variable_for_type_inference("float32") for _ in range(3))
    helper.append_op("crf_decoding", given | {"Label": None}, {"ViterbiPath": [path]})
    helper.append_op("linear_chain_crf", given | {"Label": path}, {"LogLikelihood": loss})
    first, last = scores[0].astype(float) + transitions[:2]
    paths = first[:, None] + transitions[2:] + last
    assert path.tolist() == [list(np.unravel_index(paths.argmax(), (2, 2)))]
    assert_close(loss.numpy(), np.array([[np.log(np.exp(paths).sum()) - paths.max()]]), 1e-5, 1e-6)
    tags = to_variable(np.int64([[0, 1]]))
    given = {"Inference": tags, "Label": tags, "SeqLength": given["Length"]}
    attrs = {"chunk_scheme": "IOB", "num_chunk_types": 1}
    helper.append_op("chunk_eval", given, {"Recall": recall}, attrs)
    assert recall.tolist() == [1]


def test_nce_with_noise_that_has_one_likely_class():
    noise = np.array([1e-12, 1, 1e-12])
    nce = dygraph.NCE(3, 2, num_neg_samples=4, sampler="custom_dist", custom_dist=noise)
    x = normal(2, 2)
    model = 1 / (1 + np.exp(-x.astype(float) @ nce.weight.numpy().T))
    right = np.log1p(4 * noise / model)[[0, 1], [1, 2]]
    want = (right + 4 * np.log1p(model[:, 1] / 4)) / 5 * [1, 3]
    loss = nce(to_variable(x), to_variable(np.int64([[1], [2]])), to_variable(np.float32([1, 3])))
    assert_close(loss.numpy(), want[:, None], 1e-5)
    with pytest.raises(ValueError, match="must list 3 probabilities"):
        dygraph.NCE(3, 2, sampler="custom_dist", custom_dist=[1])


def test_a_checkpoint_has_names_and_the_state_of_a_decay(tmp_path):
    layer, decays = dygraph.Linear(1, 1), [dygraph.StepDecay(1.0, 1, 0.5) for _ in range(2)]
    saved, resumed = (fluid.optimizer.SGD(x, parameter_list=layer.parameters()) for x in decays)
    decays[0].epoch(2)
    for state in layer.state_dict(), saved.state_dict():
        fluid.save_dygraph(state, tmp_path / "m")
    weights, moments = fluid.load_dygraph(tmp_path / "m", keep_name_table=True)
    assert weights["StructuredToParameterName@@"]["bias"] == "linear_0.b_0"
    resumed.set_dict(moments)
    assert resumed.current_step_lr() == 0.25
    with pytest.raises(ValueError, match="lacks"):
        decays[1].set_dict({"step_num": 1})


class Scaled(dygraph.Layer):
    def __init__(self):
        super().__init__()
        self.linear = dygraph.Linear(3, 2)

    @dygraph.declarative
    def forward(self, x):
        return layers.dropout(self.linear(to_variable(x)), 0.25)


def test_the_translator_saves_the_latest_function_for_inference(tmp_path):
    net, x, translator = Scaled(), normal(2, 3), dygraph.ProgramTranslator()
    executor, want = fluid.Executor(), 0.75 * x @ net.linear.weight.numpy()
    net(x)
    translator.save_inference_model(tmp_path, fetch=[0])
    program, names, results = fluid.io.load_inference_model(tmp_path, executor)
    assert_close(executor.run(program, {names[0]: x}, results)[0], want, 1e-5, 1e-6)

    program, startup, inputs, results = translator.get_program(net.linear, x)
    executor.run(startup)
    assert_close(0.75 * executor.run(program, {inputs[0].name: x}, results)[0], want, 1e-5, 1e-6)


def test_the_translator_needs_a_function_to_save(tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "latest", None)
    with pytest.raises(RuntimeError, match="first call a @declarative function"):
        dygraph.ProgramTranslator().save_inference_model(tmp_path)
