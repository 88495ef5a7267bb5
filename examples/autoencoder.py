"""An autoencoder with unpooling and transposed convolution learns to remove noise. It needs Pillow.

The picture's rows are the originals, what it is given, and what it makes.
"""

import argparse

from pictures import load, save_rows

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn


def noisy(images):
    return (images + 0.3 * paddle.randn(images.shape)).clip(0, 1)


class Autoencoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2D(1, 16, 3, padding=1), nn.PReLU(16))
        self.pool, self.unpool = nn.MaxPool2D(2, return_mask=True), nn.MaxUnPool2D(2)
        self.middle = nn.Sequential(
            *(nn.Conv2D(16, 32, 4, stride=2, padding=1), nn.GroupNorm(4, 32), nn.PReLU(32)),
            *(nn.Conv2DTranspose(32, 16, 4, stride=2, padding=1), nn.PReLU(16)),
        )
        self.last = nn.Conv2DTranspose(16, 1, 5, padding=2)

    def forward(self, images):
        peaks, positions = self.pool(self.first(images))
        return self.last(self.unpool(self.middle(peaks), positions)).sigmoid()


def main(data, epochs, picture):
    paddle.seed(0)
    (train, _), (test, _) = load("train", data), load("test", data)
    model = paddle.Model(Autoencoder())
    model.prepare(paddle.optimizer.Adam(3e-3, parameters=model.parameters()), nn.MSELoss())
    model.fit(
        paddle.io.TensorDataset([noisy(train), train]), batch_size=32, epochs=epochs, verbose=1
    )

    with paddle.no_grad():
        cleaned = model.network(given := noisy(test))
    print(f"error before: {F.mse_loss(given, test):.4f}, after: {F.mse_loss(cleaned, test):.4f}")
    save_rows([test[:14], given[:14], cleaned[:14]], picture)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with the IDX files (default: the package's slice)")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--picture", default="autoencoder.png")
    main(**vars(parser.parse_args()))
