"""Weights in timm's form. `benchmarks/pretrained.py` compares the published ones with PyTorch."""

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image
from support.helpers import ROOT, assert_close, normal, python

import imperative as paddle
from imperative.vision.models import resnet18, resnet50


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Random weights for ResNet-18, under timm's names."""
    random, state = np.random.default_rng(0), {}

    def add(conv, norm, filters, channels, size):
        weight = random.standard_normal((filters, channels, size, size), "float32")
        state[f"{conv}.weight"] = weight / np.float32(size * channels**0.5)
        for name in "weight", "bias", "running_mean", "running_var":
            state[f"{norm}.{name}"] = random.uniform(0.5, 1.5, filters).astype("float32")
        state[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", 64, 3, 7)
    for stage, block in np.ndindex(4, 2):
        name, width, is_first = f"layer{stage + 1}.{block}", 64 << stage, bool(stage and not block)
        add(f"{name}.conv1", f"{name}.bn1", width, width >> is_first, 3)
        add(f"{name}.conv2", f"{name}.bn2", width, width, 3)
        if is_first:
            add(f"{name}.downsample.0", f"{name}.downsample.1", width, width // 2, 1)
    state |= {"fc.weight": normal(1000, 512), "fc.bias": normal(1000)}
    safetensors.numpy.save_file(
        state, (path := tmp_path_factory.mktemp("timm")) / "model.safetensors"
    )
    return path


def logits(state, x):
    def windows(x, size, stride):
        padded = np.pad(x, [(0, 0), *[(size // 2,) * 2] * 2])
        return sliding_window_view(padded, (size, size), (1, 2))[:, ::stride, ::stride]

    def unit(x, conv, norm, stride=1):
        filters = state[f"{conv}.weight"]
        y = np.tensordot(windows(x, filters.shape[2], stride), filters, ([0, 3, 4], [1, 2, 3]))
        y = (y - state[f"{norm}.running_mean"]) / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        return (y * state[f"{norm}.weight"] + state[f"{norm}.bias"]).transpose(2, 0, 1)

    x = windows(unit(x, "conv1", "bn1", 2).clip(0), 3, 2).max((3, 4))
    for stage, block in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{block}.", 2 if stage and not block else 1
        y = unit(
            unit(x, name + "conv1", name + "bn1", stride).clip(0), name + "conv2", name + "bn2"
        )
        x = (
            y + (x if stride == 1 else unit(x, name + "downsample.0", name + "downsample.1", 2))
        ).clip(0)
    return state["fc.weight"] @ x.mean((1, 2)) + state["fc.bias"]


def test_from_the_hub_or_a_folder(folder, monkeypatch):
    files = {("timm/resnet18.a1_in1k", "model.safetensors"): folder / "model.safetensors"}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *name: files[name])
    image = normal(3, 40, 40)
    want = logits(safetensors.numpy.load_file(folder / "model.safetensors"), image.astype(float))
    for source in True, folder:
        assert_close(
            resnet18(source).eval()(paddle.to_tensor(image[None]))[0], want, 1e-4, atol=5e-5
        )
    with pytest.raises(OSError, match="timm/resnet50.a1_in1k.*a folder"):
        resnet50(True)


def test_another_head_or_another_network(folder):
    with pytest.warns(UserWarning, match="1000 classes"):
        model = resnet18(folder, num_classes=7)
    assert (
        model.bn1._mean.tolist() == resnet18(folder, num_classes=0).bn1._mean.tolist() != [0] * 64
    )
    with pytest.raises(ValueError, match="model.safetensors is not for this resnet50"):
        resnet50(folder)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_the_example(folder, tmp_path):
    for i in range(12):
        (tmp_path / "photos" / f"kind{i % 2}").mkdir(parents=True, exist_ok=True)
        path = tmp_path / "photos" / f"kind{i % 2}" / f"{i}.jpg"
        Image.new("RGB", (50, 40), (255 * (i % 2), i, 0)).save(path)
    options = "--weights", folder, "--data", "photos", "--size", 64
    printed = python(ROOT / "examples" / "pretrained.py", path, *options, cwd=tmp_path).stdout
    assert (printed.count("%  class "), printed.splitlines()[-2]) == (5, "held-out accuracy: 1.000")
    assert paddle.load(tmp_path / "fine_tuned.pdparams")["fc.bias"].shape == [2]
