"""Paddle's private names, used as its published suites use them."""

import importlib

import numpy as np
import pytest
from support.helpers import assert_close, leaf, python, script

import imperative as paddle
from imperative import nn
from imperative.compat.paths import _SOURCES


@pytest.mark.parametrize("path", [x for x in _SOURCES if not x.startswith("distribution.")])
def test_each_path_imports_and_is_an_attribute(path):
    found = paddle
    for name in path.split("."):
        found = getattr(found, name)
    assert found is importlib.import_module(f"imperative.{path}")
    with pytest.raises(AttributeError, match="nonsense"):
        _ = found.nonsense


def test_paths_lead_to_the_public_objects():
    assert nn.layer.rnn.LSTM is nn.LSTM
    assert nn.layer.Softmax is nn.Softmax
    assert nn.layer.common.Upsample is nn.Upsample
    assert nn.functional.common.interpolate is nn.functional.interpolate
    assert paddle.tensor.math.add is paddle.add
    assert paddle.vision.transforms.transforms.Compose is paddle.vision.transforms.Compose
    assert paddle.optimizer.adamw.AdamW is paddle.optimizer.AdamW
    assert isinstance(nn.Conv1D(1, 1, 1), nn.layer.conv._ConvNd)
    assert paddle.ones([1]).dtype == paddle.base.core.VarDesc.VarType.FP32
    assert "base" not in paddle.__all__


def test_scripts_import_them_under_paddles_name(tmp_path):
    source = """
        import paddle._legacy_C_ops as C_ops
        from paddle.common_ops_import import LayerHelper, Variable, check_type
        from paddle.io.dataloader.collate import default_collate_fn
        from paddle.nn.layer.rnn import *
        from paddle.tensor.manipulation import concat
        from paddle.base import core
        import paddle, sys
        print(LSTM is paddle.nn.LSTM, isinstance(paddle.ones([1]), Variable))
        print("imperative.fluid" in sys.modules)
    """
    result = python("-m", "imperative", "run", script(tmp_path, source))
    assert result.stdout.split() == ["True", "True", "False"]


def test_an_initializer_takes_a_parameters_block():
    weight = nn.Linear(1, 2).weight
    nn.initializer.Constant(3)(weight, weight.block)
    assert weight.tolist() == [[3, 3]]


def test_a_parameter_from_a_tensor():
    make = paddle.base.framework.EagerParamBase.from_tensor
    layer = nn.Layer()
    layer.scale = make(tensor=paddle.ones([2]), trainable=True)
    assert [(x.tolist(), x.trainable) for x in layer.parameters()] == [([1, 1], True)]


def test_a_subclass_reads_its_bases_private_settings():
    pool = nn.AdaptiveAvgPool2D(2)
    assert (pool._output_size, pool._data_format, pool._name) == (2, "NCHW", None)


def test_a_legacy_op_takes_attributes_in_pairs():
    x = leaf([1.0, 3, 2])
    values, order = paddle._legacy_C_ops.argsort(x, "axis", 0, "descending", True)
    (values * paddle.arange(3)).sum().backward()
    assert (values.tolist(), order.tolist(), x.grad.tolist()) == ([3, 2, 1], [1, 2, 0], [2, 0, 1])
    with pytest.raises(TypeError, match="upwards"):
        paddle._legacy_C_ops.argsort(x, "upwards", True)


@pytest.mark.parametrize("is_traced", [False, True])
def test_a_layers_helper_appends_an_op(is_traced):
    layer = nn.SpectralNorm([2, 2])

    def normalized(weight):
        out = layer._helper.create_variable_for_type_inference("float32")
        inputs = {"Weight": weight, "U": layer.weight_u, "V": layer.weight_v}
        layer._helper.append_op("spectral_norm", inputs, {"Out": out}, {"power_iters": 20})
        return out

    normalized = paddle.jit.to_static(normalized, full_graph=True) if is_traced else normalized
    for largest in 2.0, 4.0:
        out = normalized(weight := leaf([[largest, 0], [0, 1]]))
        assert_close(out, [[1, 0], [0, 1 / largest]], atol=1e-6)
        assert_close(
            paddle.grad(out, weight)[0], np.array([[-1 / largest, 1], [1, 1]]) / largest, atol=1e-6
        )


def test_attributes_that_follow_from_a_layers_weights():
    attention, x = nn.MultiHeadAttention(4, 2, vdim=3), paddle.ones([1, 5, 4])
    assert (attention.kdim, attention.vdim, nn.Embedding(7, 2)._num_embeddings) == (4, 3, 7)
    assert [part.shape for part in attention._prepare_qkv(x, x, x[..., :3])] == [[1, 2, 5, 2]] * 3
    attention.kdim = own = nn.ReLU()
    assert attention.kdim is own


def test_a_layer_helper_keeps_arguments_and_refuses_other_ops():
    helper = paddle.common_ops_import.LayerHelper("mine", input=leaf([-1.0]), act="relu")
    assert helper.append_activation(helper.kwargs["input"]).item() == 0
    assert helper.input_dtype() == helper.kwargs["input"].dtype
    assert helper.create_parameter(None, [2], is_bias=True).name == "mine_0.b_0"
    with pytest.raises(NotImplementedError, match="'mine'"):
        helper.append_op("mine", {}, {})


def test_argument_checks_apply_to_programs_only():
    check = paddle.base.data_feeder.check_variable_and_dtype
    check(paddle.ones([1]), "x", ["int64"], "mine")
    with paddle.static.program_guard(paddle.static.Program()):
        with pytest.raises(TypeError, match="mine: x must be.*int64.*float32"):
            check(paddle.static.data("x", [1]), "x", ["int64"], "mine")
        with pytest.raises(TypeError, match="got list"):
            check([], "x", ["int64"], "mine")


def test_an_attention_mask_becomes_additive():
    convert = nn.layer.transformer._convert_attention_mask
    assert convert(paddle.to_tensor([True, False]), "float32").tolist() == [0, -1e9]
    assert convert(paddle.to_tensor([0.5], "float64"), "float32").tolist() == [0.5]
    assert convert(None, "float32") is None


def test_the_transforms_helpers():
    transforms = paddle.vision.transforms
    check = transforms.transforms._check_input
    assert [check(1.5, "hue"), check(0, "hue"), check([1, 2], "hue")] == [[0, 2.5], None, [1, 2]]
    assert check(0.2, "hue", 0, (-0.5, 0.5), False) == [-0.2, 0.2]
    for bad in -1, [2, 1]:
        with pytest.raises(ValueError, match="hue"):
            check(bad, "hue")
    images = np.ones((2, 2)), np.ones(2), paddle.ones([1])
    assert list(map(transforms.functional._is_numpy_image, images)) == [True, False, False]
    assert list(map(transforms.functional._is_tensor_image, images)) == [False, False, True]


def test_one_endpoint_for_each_host():
    assert paddle.utils.download._get_unique_endpoints(["b:2", "a:3", "b:1"]) == {"a:3", "b:1"}


def test_a_layer_says_how_its_parameters_are_trained():
    layer = nn.Conv2D(1, 1, 1, weight_attr=paddle.ParamAttr(learning_rate=2), bias_attr=False)
    twin = nn.Conv2D(1, 1, 3, weight_attr=layer._param_attr, bias_attr=layer._bias_attr)
    assert (twin.weight.optimize_attr, twin.bias) == ({"learning_rate": 2}, None)


def test_nests():
    nest = {"b": [1, (2,)], "a": 3}
    assert paddle.utils.flatten(nest) == [3, 1, 2]
    assert paddle.utils.map_structure(max, nest, {"a": 4, "b": [0, [5]]}) == {
        "b": [1, (5,)],
        "a": 4,
    }


def values(results):
    return paddle.utils.map_structure(paddle.Tensor.tolist, list(results))


def test_the_detection_ops_order_their_arguments_and_results():
    old, new, ops = paddle._legacy_C_ops, paddle._C_ops, paddle.vision.ops
    boxes, count = paddle.to_tensor([[0.0, 0, 60, 60], [0, 0, 9, 9]]), paddle.full([1], 2, "int32")
    levels = "min_level", 2, "max_level", 3, "refer_level", 3, "refer_scale", 32
    rois, order, counts = values(old.distribute_fpn_proposals(boxes, count, 2, 2, *levels))
    assert (rois, order, counts) == ([[[0, 0, 9, 9]], [[0, 0, 60, 60]]], [[1], [0]], [[1], [1]])
    assert values(new.distribute_fpn_proposals(boxes, count, *levels[1::2])) == [
        rois,
        counts,
        order,
    ]

    scores = paddle.to_tensor([[[0.0, 0], [0.25, 0.5]]])
    limits = "score_threshold", 0.1, "nms_top_k", 5, "keep_top_k", 1
    want = [[[1, 0.5, 0, 0, 9, 9]], [[1]], [1]]
    assert values(old.matrix_nms(boxes[None], scores, *limits)) == want
    assert values(old.multiclass_nms3(boxes[None], scores, None, *limits)) == want

    coded = old.box_coder(boxes, None, boxes + 1, "variance", [0.5] * 4)
    assert coded.tolist() == ops.box_coder(boxes, [0.5] * 4, boxes + 1).tolist()
    x = paddle.ones([1, 1, 2, 2])
    priors = old.prior_box(x, x, "min_sizes", [1.0], "step_w", 2.0, "step_h", 3.0, "clip", False)
    assert values(priors) == values(ops.prior_box(x, x, [1.0], steps=[2.0, 3.0]))
