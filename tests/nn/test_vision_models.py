"""The networks of `vision.models` take Paddle's checkpoints, and give Paddle's results."""

import numpy as np
import pytest
from conformance import vision_models

import imperative as paddle
from imperative.vision import models


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", vision_models.NETWORKS)
def test_keys_initial_weights_and_outputs_are_paddles(name):
    got = vision_models.results(paddle, name)
    keys, spreads, outputs = got.values()
    with np.load(vision_models.RECORDING) as recording:
        want_keys, want_spreads, want_outputs = (recording[key] for key in got)
    assert keys == want_keys
    np.testing.assert_allclose(spreads, want_spreads, 0.2)
    np.testing.assert_allclose(outputs, want_outputs, 0, 1e-4 * abs(want_outputs).max())


def test_pretrained_weights_that_are_not_offered_come_from_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="no pretrained weights are offered for squeezenet"):
        models.squeezenet1_1(pretrained=True)
    state = models.squeezenet1_1().state_dict()
    paddle.save(state, path := tmp_path / ".cache/paddle/hapi/weights/squeezenet1_1.pdparams")
    for source in True, path:
        loaded = models.squeezenet1_1(source).state_dict()
        assert loaded["_conv9.weight"].equal_all(state["_conv9.weight"])
    with pytest.raises(ValueError, match="is not for this squeezenet1_0"):
        models.squeezenet1_0(path)


def test_a_size_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="scale must be one of 0.25"):
        models.ShuffleNetV2(0.75)


def test_a_subclass_of_resnet_may_make_its_own_stages():
    class Dilated(models.ResNet):
        def _make_layer(self, block, planes, blocks, stride=1, dilate=False):
            return super()._make_layer(block, planes // 16, 2, stride, dilate=planes == 512)

    model = Dilated(models.resnet.BottleneckBlock, num_classes=0)
    assert [(x.conv2._dilation[0], x.stride) for x in model.layer4] == [(1, 1), (1, 1)]
    assert (model.inplanes, model.dilation) == (128, 2)
