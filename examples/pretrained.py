"""Classify a photo with a ResNet-18 trained on ImageNet, and train a new head.

It needs the extras `vision` and `hub`, and downloads 47 MB once.
"""

import argparse
import json
from pathlib import Path

from PIL import Image

import imperative as paddle
from imperative import nn
from imperative.cli.demo import SAMPLE
from imperative.vision import datasets, models, transforms


def preparation(size):
    return transforms.Compose(
        [
            lambda image: image.convert("RGB"),
            transforms.Resize(round(size / 0.95), "bicubic"),
            transforms.CenterCrop(size),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )


def imagenet_names():
    from huggingface_hub import hf_hub_download

    config = json.loads(Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text())
    return [config["id2label"][str(i)] for i in range(1000)]


def classify(network, image, names):
    chances, classes = nn.functional.softmax(network(image[None])[0]).topk(5)
    for chance, i in zip(chances.tolist(), classes.tolist(), strict=True):
        print(f"{chance:6.1%}  {names[i]}")


def fine_tune(network, dataset):
    """The rest of the network stays as it is, so each image needs to pass through it only once."""
    network.fc = nn.Identity()
    with paddle.no_grad():
        batches = [
            (network(x), y.flatten()) for x, y in paddle.io.DataLoader(dataset, batch_size=16)
        ]
    features, labels = (paddle.concat(each) for each in zip(*batches, strict=True))
    train, held_out = paddle.io.random_split(
        paddle.io.TensorDataset([features, labels]), [0.8, 0.2]
    )

    network.fc = nn.Linear(features.shape[1], int(labels.max()) + 1)
    head = paddle.Model(network.fc)
    adam = paddle.optimizer.Adam(3e-3, parameters=head.parameters())
    head.prepare(adam, nn.CrossEntropyLoss(), paddle.metric.Accuracy())
    head.fit(train, batch_size=32, epochs=40, verbose=0)
    print(f"held-out accuracy: {head.evaluate(held_out, 32, verbose=0)['acc']:.3f}")


def main(photo, data, weights, size):
    paddle.seed(0)
    network, prepare = models.resnet18(pretrained=weights or True).eval(), preparation(size)
    names = [f"class {i}" for i in range(1000)] if weights else imagenet_names()
    with Image.open(photo) as image:
        classify(network, prepare(image), names)

    if data:
        fine_tune(network, datasets.DatasetFolder(data, transform=prepare))
    else:
        fine_tune(
            network,
            datasets.FashionMNIST(mode="test", root=SAMPLE, backend="pil", transform=prepare),
        )
    paddle.save(network.state_dict(), "fine_tuned.pdparams")
    print("saved fine_tuned.pdparams")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--data", help="a folder for each class (default: 1,000 of Fashion-MNIST)")
    parser.add_argument("--weights", help="a folder with timm's model.safetensors, to work offline")
    parser.add_argument("--size", type=int, default=224)
    main(**vars(parser.parse_args()))
