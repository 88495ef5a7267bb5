"""Train a convolutional network on Fashion-MNIST: what `imperative demo` runs."""

import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

import imperative as paddle
import imperative.distributed as dist
import imperative.nn.functional as F
from imperative import nn
from imperative.io import DataLoader, Dataset, DistributedBatchSampler, Subset
from imperative.optimizer.lr import CosineAnnealingDecay, LinearWarmup
from imperative.vision.datasets import FashionMNIST

SAMPLE = Path(__file__).with_name("fashion_mnist")
BATCH_SIZE = 64
PEAK_RATE = 4e-3


class ConvNet(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2D(1, 32, 3, padding=1, bias_attr=False),  # BatchNorm has the bias
            nn.BatchNorm(32, act="relu"),
            nn.MaxPool2D(2),
            nn.Conv2D(32, 64, 3, padding=1, bias_attr=False),
            nn.BatchNorm(64, act="relu"),
            nn.MaxPool2D(2),
        )
        self.hidden = nn.FC(128, act="relu")  # FC finds its input's width by itself
        self.scores = nn.FC(10)

    def forward(self, images: paddle.Tensor) -> paddle.Tensor:
        scores: paddle.Tensor = self.scores(self.hidden(self.features(images)))
        return scores


def prepare(image: NDArray[np.uint8]) -> NDArray[np.float32]:
    """One channel, with the training set's mean and spread taken out."""
    return np.array((image[None] - 73.0) / 90, np.float32)


def load(folder: Path) -> tuple[Dataset, Dataset]:
    train_set = FashionMNIST(root=folder, mode="train", transform=prepare)
    test_set = FashionMNIST(root=folder, mode="test", transform=prepare)
    if train_set.images.shape[1:] != test_set.images.shape[1:] or not (train_set and test_set):
        shapes = f"{train_set.images.shape} and {test_set.images.shape}"
        raise ValueError(f"{folder} must hold training and test images of one size, not {shapes}")
    return train_set, test_set


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line)


def total_over_ranks(*numbers: float) -> list[float]:
    totals = paddle.to_tensor(numbers, "float64")
    dist.all_reduce(totals)
    return totals.tolist()  # type: ignore[no-any-return]


def train(model: nn.Layer, dataset: Dataset, epochs: int, amp: bool = False) -> None:
    share = max(BATCH_SIZE // dist.get_world_size(), 1)  # under mpiexec, ranks split each batch
    sampler = DistributedBatchSampler(dataset, share, shuffle=True)
    loader = DataLoader(dataset, batch_sampler=sampler)
    steps = epochs * len(loader)
    decay = CosineAnnealingDecay(PEAK_RATE, T_max=steps - steps // 4)
    schedule = LinearWarmup(decay, warmup_steps=steps // 4, start_lr=0, end_lr=PEAK_RATE)
    optimizer = paddle.optimizer.Adam(schedule, parameters=model.parameters())
    model = paddle.DataParallel(model).train()
    for epoch in range(1, epochs + 1):
        started, own_loss = time.perf_counter(), 0.0
        bar = tqdm(
            loader, f"epoch {epoch}", unit=" steps", leave=False, disable=dist.get_rank() > 0
        )
        for images, labels in bar:
            with paddle.amp.auto_cast(amp, dtype="bfloat16"):  # whose range needs no loss scaling
                loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            schedule.step()
            own_loss += loss.item() * len(images)
        total_loss, count = total_over_ranks(own_loss, sampler.num_samples)
        speed = count / (time.perf_counter() - started)
        report(f"epoch {epoch}: loss {total_loss / count:.4f}, {speed:.0f} images/s")


@paddle.no_grad()
def accuracy(model: nn.Layer, dataset: Dataset) -> float:
    model.eval()
    own = Subset(dataset, range(dist.get_rank(), len(dataset), dist.get_world_size()))
    correct = 0
    for images, labels in DataLoader(own, batch_size=BATCH_SIZE):
        correct += (model(images).argmax(axis=1, keepdim=True) == labels).sum().item()
    return total_over_ranks(correct)[0] / len(dataset)


def main(train_set: Dataset, test_set: Dataset, epochs: int, amp: bool = False) -> None:
    paddle.seed(0)
    model = ConvNet()
    train(model, train_set, epochs, amp)
    images, _ = next(iter(DataLoader(test_set, batch_size=8)))
    report(paddle.check_trace(model, [images]).summary)  # a static trace would compute the same
    report(f"test accuracy: {accuracy(model, test_set):.4f}")
