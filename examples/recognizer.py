"""A recogniser learns to read strips of Fashion-MNIST items, as it would a line of text.

A spatial transformer straightens the strip, convolutions turn it into columns, and a bidirectional
LSTM labels those. With CTC it is told which items there are, but not where. It learns on narrow
strips, and then reads wider ones through ONNX. It needs Pillow, onnx and onnxruntime.
"""

import argparse
import itertools

import numpy as np
import onnxruntime
from pictures import load

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn

BLANK = 10
HEIGHT, PITCH = 32, 32  # of a strip, and the width that it has for each item


def strips(data, count, slots):
    """Images of up to `slots` random items each, with their labels and how many there are."""
    chosen = np.random.randint(len(data[0]), size=(count, slots))
    lengths = np.random.randint(slots // 2, slots + 1, count)
    images = np.zeros((count, 1, HEIGHT, slots * PITCH), np.float32)
    for image, items, length in zip(images, data[0][chosen], lengths, strict=True):
        gaps = np.sort(np.random.randint(slots * PITCH - 28 * length, size=length))
        for item, left in zip(items, gaps + 28 * np.arange(length), strict=False):
            image[:, 2:30, left : left + 28] = item
    jitter = np.random.uniform([0, -0.2], [0.3, 0.2], (count, 2))
    images = stretched(paddle.to_tensor(images), paddle.to_tensor(jitter, "float32"))
    return images, data[1][chosen, 0], lengths


def stretched(images, amounts):
    """Each scaled and shifted vertically, which means the same at any width."""
    scale, shift = amounts.unbind(1)
    zero = paddle.zeros_like(scale)
    theta = paddle.stack([zero + 1, zero, zero, zero, 1 + scale, shift], axis=1).reshape([-1, 2, 3])
    return F.grid_sample(images, F.affine_grid(theta, images.shape))


def block(inputs, outputs, stride):
    return nn.Conv2D(inputs, outputs, 3, stride, padding=1), nn.BatchNorm(outputs, act="relu")


class Recognizer(nn.Layer):
    def __init__(self):
        super().__init__()
        self.locate = nn.Sequential(nn.Linear(HEIGHT, 32), nn.ReLU(), nn.Linear(32, 2))
        self.locate[-1].weight.set_value(paddle.zeros([32, 2]))  # it starts at the identity
        self.features = nn.Sequential(
            *block(1, 16, 2), *block(16, 32, 2), *block(32, 32, 1), *block(32, 64, 2)
        )
        self.lstm = nn.LSTM(64 * HEIGHT // 8, 64, direction="bidirectional")
        self.classify = nn.Linear(2 * 64, BLANK + 1)

    def forward(self, images):
        """Scores of [batch, width / 8, classes]."""
        straight = stretched(images, self.locate(images.mean([1, 3])))
        columns = self.features(straight).transpose([0, 3, 2, 1]).flatten(2)
        return self.classify(self.lstm(columns)[0])


def train(model, data, steps):
    schedule = paddle.optimizer.lr.OneCycleLR(4e-3, steps)
    optimizer = paddle.optimizer.AdamW(schedule, parameters=model.parameters())
    for step in range(1, steps + 1):
        images, labels, lengths = strips(data, 32, slots=4)
        scores = model(images).transpose([1, 0, 2])
        targets = map(paddle.to_tensor, (labels, [len(scores)] * len(labels), lengths))
        loss = F.ctc_loss(scores, *targets, blank=BLANK)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def edit_distance(a, b):
    row = range(len(b) + 1)
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b):
            row.append(min(above[j] + (x != y), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def accuracy(scores, labels, lengths):
    """Greedy decoding takes each column's best class, merges runs, and drops the blanks."""
    errors = 0
    for best, wanted, length in zip(scores.argmax(2), labels, lengths, strict=True):
        read = [label for label, _ in itertools.groupby(best) if label != BLANK]
        errors += edit_distance(read, wanted[:length])
    return 1 - errors / lengths.sum()


def main(data, steps, path):
    paddle.seed(0)
    np.random.seed(0)
    training, test = ([x.numpy() for x in load(mode, data)] for mode in ("train", "test"))
    train(model := Recognizer(), training, steps)

    images, *truth = strips(test, 200, slots=4)
    with paddle.no_grad():
        print(f"up to 4 items: accuracy {accuracy(model.eval()(images).numpy(), *truth):.3f}")

    paddle.onnx.export(model, path, [paddle.static.InputSpec([None, 1, HEIGHT, None], name="x")])
    images, *truth = strips(test, 200, slots=10)
    (scores,) = onnxruntime.InferenceSession(f"{path}.onnx").run(None, {"x": images.numpy()})
    print(f"up to 10 items, through {path}.onnx: accuracy {accuracy(scores, *truth):.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="a folder with the IDX files (default: the package's slice)")
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--path", default="recognizer", help="of the ONNX file, without .onnx")
    main(**vars(parser.parse_args()))
