import gzip
import re
import struct

import numpy as np
import pytest
from support.datasets import IMAGES, LABELS, PIXELS

from imperative.cli.demo import SAMPLE
from imperative.vision.datasets import MNIST, FashionMNIST


def files(folder, images=IMAGES, labels=LABELS):
    (folder / "images").write_bytes(images)
    (folder / "labels").write_bytes(labels)
    return folder / "images", folder / "labels"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("backend", "dtype"), [(None, "uint8"), ("cv2", "float32"), ("pil", "uint8")]
)
def test_samples(tmp_path, pack, backend, dtype):
    dataset = MNIST(*map(str, files(tmp_path, pack(IMAGES), pack(LABELS))), backend=backend)
    image, label = dataset[2]
    np.testing.assert_array_equal(np.asarray(image), PIXELS[2].astype(dtype), strict=True)
    assert (len(dataset), label.tolist(), label.dtype) == (3, [9], np.int64)


def test_a_transform_cannot_change_the_data_set(tmp_path):
    dataset = MNIST(*files(tmp_path), transform=lambda image: np.add(image, 1, out=image))
    assert dataset[0][0][0, 0] == dataset[0][0][0, 0] == 1


def test_a_folder_with_unpacked_and_renamed_files(tmp_path):
    (tmp_path / "t10k-images.idx3-ubyte").write_bytes(IMAGES)
    (tmp_path / "t10k-labels-idx1-ubyte").write_bytes(LABELS)
    assert len(MNIST(mode="test", root=tmp_path)) == 3
    with pytest.raises(FileNotFoundError, match=re.escape(f"{tmp_path}/train-images-idx3-ubyte")):
        MNIST(root=tmp_path)
    with pytest.raises(FileNotFoundError, match="absent"):
        MNIST(tmp_path / "absent", mode="test", root=tmp_path)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (b"", LABELS, "images is truncated"),
        (IMAGES[:9], LABELS, "images is truncated: the header"),
        (IMAGES[:-1], LABELS, "images is truncated.*2352.*2351"),
        (gzip.compress(IMAGES)[:-30], LABELS, "images is truncated or damaged"),
        (gzip.compress(IMAGES)[:-8] + bytes(8), LABELS, "images is truncated or damaged"),
        (struct.pack(">4I", 0x803, *[2**32 - 1] * 3), LABELS, "images is truncated"),
        (IMAGES + b"\0", LABELS, "images goes on"),
        (b"<!DOCTYPE html>", LABELS, "images is not an IDX file"),
        (LABELS, IMAGES, "images holds.*wrong way round"),
        (IMAGES, struct.pack(">2I", 0x801, 1) + b"\0", "images has 3 images.*labels has 1"),
        (IMAGES, LABELS[:-1] + b"\x0a", "labels holds the label 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named(tmp_path, images, labels, message):
    with pytest.raises(ValueError, match=re.escape(f"{tmp_path}/") + message):
        MNIST(*files(tmp_path, images, labels))


def test_the_shipped_slice():
    train, test = FashionMNIST(root=SAMPLE), FashionMNIST(root=SAMPLE, mode="test")
    assert (len(train), len(test)) == (4000, 1000)
    assert train.labels[:5].ravel().tolist() == [9, 0, 0, 3, 0]
