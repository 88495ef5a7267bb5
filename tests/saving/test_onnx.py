"""Exported models, run by onnxruntime."""

import cProfile
import pstats
import runpy
from collections import Counter

import numpy as np
import onnx
import pytest
from support.exporting import exported
from support.helpers import ROOT, assert_close, normal
from support.networks import Attends, Doubles

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.cli import demo
from imperative.ir.program import Operation
from imperative.static import InputSpec


def example(name, kind):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples")
        return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))[kind]()


NETWORKS = {
    "demo": (demo.ConvNet, (1, 28, 28), 11),
    "resnet18": (paddle.vision.models.resnet18, (3, 64, 64), 13),
    "autoencoder": (lambda: example("autoencoder", "Autoencoder"), (1, 28, 28), 21),
    "transformer": (lambda: example("spatial_transformer", "SpatialTransformer"), (1, 28, 28), 17),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_networks_take_any_batch(name, tmp_path):
    make, shape, opset = NETWORKS[name]
    model = make()
    model(paddle.randn([4, *shape]))
    for parameter in model.parameters():
        parameter.set_value(parameter + 0.01 * paddle.rand(parameter.shape))
    run = exported(model, tmp_path, [InputSpec([None, *shape])], opset_version=opset)
    assert model.training
    for images in normal(1, *shape), normal(5, *shape):
        want = model.eval()(paddle.to_tensor(images))
        for got, one in zip(run(images), want if isinstance(want, tuple) else [want], strict=True):
            assert_close(got, one, 1e-4, atol=2e-5 if name in ("demo", "transformer") else 1e-6)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2D(3, 2, 4, 2, "SAME"),
        lambda: nn.Conv2DTranspose(3, 3, 3, 2, 1, 1, groups=3),
        lambda: nn.Sequential(nn.MaxPool2D(3, 2, 1, ceil_mode=True), nn.AvgPool2D(2, 1, 1)),
        lambda: nn.Sequential(nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(1, 3)),
        lambda: nn.Sequential(nn.Pad2D(2, "circular"), nn.Pad2D(1), nn.Upsample(scale_factor=1.5)),
        lambda: lambda x: F.interpolate(x[:, :, 1::2, ::-1], x.shape[2:], mode="bicubic"),
        lambda: lambda x: x.mean([1, 2, 3]) + x.flatten(1)[:, -x.shape[2] // 2],
        lambda: (
            lambda x: F.grid_sample(
                x, F.affine_grid(x[:, :2, 0, :3], x.shape), padding_mode="border"
            )
        ),
    ],
)
def test_open_image_sizes(make, tmp_path):
    layer = make()
    run = exported(layer, tmp_path, [InputSpec([None, 3, None, None])])
    for images in normal(1, 3, 7, 10), normal(3, 3, 12, 5):
        assert_close(run(images)[0], layer(paddle.to_tensor(images)), 2e-5, atol=1e-6)


def test_an_open_sequence_length(tmp_path):
    model, ids = Attends().eval(), paddle.randint(9, shape=[3, 5])
    run = exported(lambda x: model(x, 0.5)["scores"], tmp_path, [InputSpec([None, None], "int64")])
    assert_close(run(ids)[0], model(ids, 0.5)["scores"])


def test_what_onnx_cannot_say(tmp_path):
    spec, images = [InputSpec([None, 2])], paddle.ones([1, 2, 2, 2])
    with pytest.raises(NotImplementedError, match="Doubles.*test_onnx.py.*no ONNX form"):
        exported(lambda x: Doubles.apply(x), tmp_path, spec)
    with pytest.raises(NotImplementedError, match="grid_sample.*opset_version=16"):
        exported(lambda x: F.grid_sample(x, x), tmp_path, [images], opset_version=13)
    with pytest.raises(ValueError, match="from 11.*got 9"):
        exported(lambda x: x, tmp_path, spec, opset_version=9)
    assert not list(tmp_path.iterdir())


def node_kinds(model, folder, *specs):
    paddle.onnx.export(model, folder / "model", specs)
    return Counter(node.op_type for node in onnx.load(folder / "model.onnx").graph.node)


def test_a_convolutional_network_has_only_the_usual_nodes(tmp_path):
    model = nn.Sequential(
        *(nn.Conv2D(3, 4, 3), nn.BatchNorm2D(4), nn.ReLU(), nn.MaxPool2D(3, 2, 1)),
        *(nn.Conv2D(4, 4, 1), nn.Silu(), nn.AvgPool2D(2), nn.AdaptiveAvgPool2D(1)),
    )
    kinds = node_kinds(model, tmp_path, InputSpec([None, 3, 16, 16]))
    once = "BatchNormalization Relu MaxPool Sigmoid Mul AveragePool GlobalAveragePool Identity"
    assert kinds == Counter([*once.split(), "Conv", "Conv"])


def test_attention_has_no_nodes_for_rare_values(tmp_path):
    model = nn.TransformerEncoderLayer(4, 2, 8, activation="gelu")
    kinds = node_kinds(model, tmp_path, InputSpec([None, None, 4]))
    assert (kinds["MatMul"], kinds["Softmax"], kinds["Erf"]) == (8, 1, 1)
    assert not kinds.keys() & {"Where", "IsNaN", "Expand"}
    masked = node_kinds(model, tmp_path, InputSpec([2, 3, 4]), InputSpec([3, 3], "bool"))
    assert masked["MatMul"] == 8


def test_a_networks_small_probabilities_are_kept(tmp_path):
    model = nn.Sequential(nn.Linear(1, 1, nn.initializer.Constant(1), False), nn.Sigmoid())
    (got,) = exported(model, tmp_path, [InputSpec([1, 1])])(np.float32([[-30]]))
    np.testing.assert_allclose(got, np.exp(-30), 1e-5)


def test_a_size_that_took_many_steps(tmp_path):
    def shortened(x):
        for _ in range(400):
            x = x[1:]
        return x.reshape([1, -1])

    assert exported(shortened, tmp_path, [InputSpec([None])])(normal(403))[0].shape == (1, 3)


def test_work_grows_in_step_with_the_program(tmp_path, monkeypatch):
    """With many results, decomposed ops and open sizes. It is counted in calls."""
    monkeypatch.setattr(Operation, "__eq__", lambda a, b: a is b)  # so that a search counts too

    def calls(length):
        def model(x):
            for _ in range(length):
                chosen = x[x > 0]
                x = x / x.norm(2, 1, True) + chosen.reshape([chosen.shape[0], 1]).sum()
                yield x

        with cProfile.Profile() as profile:
            paddle.onnx.export(lambda x: [*model(x)], tmp_path / "model", [InputSpec([None, 4])])
        return pstats.Stats(profile).total_calls

    _, first, second, third = map(calls, (1, 4, 8, 12))
    assert third - second < 1.01 * (second - first)
