"""Time single layers on the CPU beside PyTorch, forward and backward, and print a Markdown table.

The two take turns in one process. Images are channels-last for us, as they are between layers, and
PyTorch is credited with the better of its two memory formats. Inference is forward alone.
"""

import copy
import statistics
import sys
import time

import numpy as np
import torch
from kits import Imperative, Torch

import imperative as paddle

paddle.set_device("cpu")
P, T = paddle.nn, torch.nn


def unpool(functional, **options):
    return lambda x: functional.max_unpool2d(*functional.max_pool2d(x, 2, **options), 2)


def warp(functional):
    return lambda x, theta: functional.grid_sample(
        x, functional.affine_grid(theta, x.shape, align_corners=True), align_corners=True
    )


def recurrent(name, batch, length, width, both=False):
    own = getattr(P, name)(width, width, direction="bidirect" if both else "forward")
    peer = getattr(T, name.removeprefix("Simple"))
    return own, peer(width, width, batch_first=True, bidirectional=both), (batch, length, width)


IMAGES = 16, 64, 32, 32
# Ours, PyTorch's, and the inputs' shapes.
LAYERS = {
    "Conv2DTranspose 128 to 64, 4x4/2": (
        P.Conv2DTranspose(128, 64, 4, 2, 1),
        T.ConvTranspose2d(128, 64, 4, 2, 1),
        (32, 128, 8, 8),
    ),
    "Conv2DTranspose 32 to 3, 4x4/2": (
        P.Conv2DTranspose(32, 3, 4, 2, 1),
        T.ConvTranspose2d(32, 3, 4, 2, 1),
        (32, 32, 32, 32),
    ),
    "max pool and unpool": (
        unpool(P.functional, return_mask=True),
        unpool(T.functional, return_indices=True),
        IMAGES,
    ),
    "affine_grid and grid_sample": (warp(P.functional), warp(T.functional), IMAGES, (16, 2, 3)),
    "the same, 3 channels": (warp(P.functional), warp(T.functional), (8, 3, 224, 224), (8, 2, 3)),
    "bilinear, doubling": (
        P.Upsample(scale_factor=2, mode="bilinear"),
        T.Upsample(scale_factor=2, mode="bilinear"),
        IMAGES,
    ),
    "reflected padding": (P.Pad2D(1, "reflect"), T.ReflectionPad2d(1), IMAGES),
    "PReLU": (P.PReLU(64), T.PReLU(64), IMAGES),
    "GroupNorm": (P.GroupNorm(8, 64), T.GroupNorm(8, 64), IMAGES),
    "InstanceNorm2D": (P.InstanceNorm2D(64), T.InstanceNorm2d(64, affine=True), IMAGES),
    "LayerNorm": (P.LayerNorm(256), T.LayerNorm(256), (32, 128, 256)),
    "GELU": (P.GELU(), T.GELU(), (32, 128, 256)),
    "TransformerEncoderLayer": (
        P.TransformerEncoderLayer(256, 4, 1024, 0.0),
        T.TransformerEncoderLayer(256, 4, 1024, 0.0, batch_first=True),
        (16, 128, 256),
    ),
    "LSTM": recurrent("LSTM", 32, 50, 128),
    "LSTM, wide": recurrent("LSTM", 16, 20, 1024),
    "LSTM, narrow and bidirectional": recurrent("LSTM", 32, 100, 16, both=True),
    "LSTM, one sequence": recurrent("LSTM", 1, 200, 64),
    "LSTM, one wide sequence": recurrent("LSTM", 1, 50, 512),
    "LSTM, inference": recurrent("LSTM", 32, 50, 128),
    "LSTM, one sequence, inference": recurrent("LSTM", 1, 200, 64),
    "GRU": recurrent("GRU", 32, 50, 128),
    "SimpleRNN": recurrent("SimpleRNN", 32, 50, 256),
}


def passes(kit, layer, shapes, is_inference):
    arrays = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    arrays[1:] = [np.eye(2, 3, dtype=np.float32) + array / 10 for array in arrays[1:]]
    inputs = [kit.tensor(array, needs_grad=True) for array in arrays]
    wanted = inputs + list(kit.placed(layer).parameters() if hasattr(layer, "parameters") else [])

    def forward():
        return out[0] if isinstance(out := layer(*inputs), tuple) else out

    if is_inference:
        return (torch if isinstance(kit, Torch) else paddle).no_grad()(forward)
    dout = forward().detach()
    return lambda: kit.grad(forward(), wanted, dout)


def seconds(run):
    time.sleep(0.02)  # until the other's threads have stopped spinning
    run()
    start = time.perf_counter()
    for _ in range(3):
        run()
    return (time.perf_counter() - start) / 3


def main(names):
    print("| Layer | Input | imperative, ms | PyTorch, ms | Speed-up |\n|---|---|---|---|---|")
    for name, (own, peer, *shapes) in LAYERS.items():
        if names and not any(part in name for part in names):
            continue
        how = shapes, name.endswith("inference")
        runs = [passes(Imperative(), own, *how)]
        runs += [passes(Torch(last), copy.deepcopy(peer), *how) for last in (False, True)]
        rounds = [[seconds(run) for run in runs] for _ in range(9)]
        ours, *theirs = (1000 * statistics.median(each) for each in zip(*rounds, strict=True))
        cells = name, "x".join(map(str, shapes[0])), f"{ours:.2f}", f"{min(theirs):.2f}"
        print(f"| {' | '.join(cells)} | {min(theirs) / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
