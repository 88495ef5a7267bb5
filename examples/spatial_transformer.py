"""A spatial transformer learns to turn rotated images upright. It needs Pillow.

It is told no angle. It learns from a classifier's loss, and from the difference between its output
and the upright original. The picture's rows are the originals, what it is given, and what it makes.
"""

import argparse
import math

from pictures import load, save_rows

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn


def rotated(images, angles):
    cos, sin, zero = angles.cos(), angles.sin(), paddle.zeros_like(angles)
    theta = paddle.stack([cos, -sin, zero, sin, cos, zero], axis=1).reshape([-1, 2, 3])
    return F.grid_sample(images, F.affine_grid(theta, images.shape))


def tilted(images):
    return rotated(images, paddle.uniform([len(images)], min=-math.pi / 3, max=math.pi / 3))


def convolutions(outputs):
    return nn.Sequential(
        *(nn.Conv2D(1, 16, 5, stride=2, padding=2), nn.BatchNorm(16, act="relu")),
        *(nn.Conv2D(16, 32, 3, stride=2, padding=1), nn.BatchNorm(32, act="relu")),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, outputs)),
    )


class SpatialTransformer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.locate, self.classify = convolutions(6), convolutions(10)
        self.locate[-1].weight.set_value(paddle.zeros([64, 6]))  # it starts at the identity
        self.locate[-1].bias.set_value([1.0, 0, 0, 0, 1, 0])

    def forward(self, images):
        theta = self.locate(images).reshape([-1, 2, 3])
        upright = F.grid_sample(images, F.affine_grid(theta, images.shape))
        return upright, self.classify(upright)


def main(data, epochs, picture):
    paddle.seed(0)
    model, dataset = SpatialTransformer(), paddle.io.TensorDataset(load("train", data))
    loader = paddle.io.DataLoader(dataset, batch_size=64, shuffle=True)
    schedule = paddle.optimizer.lr.CosineAnnealingDecay(1e-3, epochs * len(loader))
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    for _ in range(epochs):
        for images, labels in loader:
            upright, scores = model(tilted(images))
            (F.cross_entropy(scores, labels) + 20 * F.mse_loss(upright, images)).backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()

    images, labels = load("test", data)
    with paddle.no_grad():
        upright, scores = model.eval()(given := tilted(images))
    print(
        f"error before: {F.mse_loss(given, images):.4f}, after: {F.mse_loss(upright, images):.4f}"
    )
    print(f"accuracy: {paddle.metric.accuracy(scores, labels):.3f}")
    save_rows([images[:14], given[:14], upright[:14]], picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with the IDX files (default: the package's slice)")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--picture", default="spatial_transformer.png")
    main(**vars(parser.parse_args()))
