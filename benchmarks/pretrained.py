"""Download the pretrained ResNets, and compare their logits with a PyTorch forward pass."""

import sys

import numpy as np
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file

import imperative as paddle


def logits(state, x):
    def unit(x, conv, norm, stride=1):
        filters = state[f"{conv}.weight"]
        y = F.conv2d(x, filters, None, stride, filters.shape[2] // 2)
        names = "running_mean", "running_var", "weight", "bias"
        return F.batch_norm(y, *(state[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    blocks = {tuple(key.split(".")[:2]) for key in state if key.startswith("layer")}
    for stage, block in sorted(blocks, key=lambda pair: (pair[0], int(pair[1]))):
        name, stride = f"{stage}.{block}.", 2 if stage != "layer1" and block == "0" else 1
        strides = [1, stride, 1] if f"{name}conv3.weight" in state else [stride, 1]
        y = x
        for i, step in enumerate(strides, 1):
            y = unit(y.relu(), f"{name}conv{i}", f"{name}bn{i}", step)
        if f"{name}downsample.0.weight" in state:
            x = unit(x, f"{name}downsample.0", f"{name}downsample.1", stride)
        x = (x + y).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


def difference(name):
    state = load_file(hf_hub_download(f"timm/{name}.a1_in1k", "model.safetensors"))
    images = np.random.default_rng(0).standard_normal((8, 3, 224, 224), np.float32)
    with paddle.no_grad():
        ours = getattr(paddle.vision.models, name)(pretrained=True).eval()(paddle.to_tensor(images))
    largest = np.abs(ours.numpy() - logits(state, torch.from_numpy(images)).numpy()).max()
    print(f"{name}: the logits differ by at most {largest:.1e}")
    return largest


if __name__ == "__main__":
    sys.exit(int(not np.max([*map(difference, sys.argv[1:] or ["resnet18", "resnet50"])]) < 1e-3))
