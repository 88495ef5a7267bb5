"""Downloads, CIFAR-10, folders of images, and what transforms do to arrays."""

import hashlib
import tarfile

import numpy as np
import pytest
from PIL import Image
from support.datasets import PHOTOS, PIXELS, archive

import imperative as paddle
from imperative.dataset import uci_housing
from imperative.vision import transforms
from imperative.vision.datasets import (
    MNIST,
    Cifar10,
    DatasetFolder,
    FashionMNIST,
    ImageFolder,
)


@pytest.mark.parametrize(
    ("kind", "image", "files"),
    [
        (MNIST, PIXELS[1], 2),
        (FashionMNIST, PIXELS[1], 2),
        (Cifar10, PHOTOS[1].transpose(1, 2, 0), 1),
    ],
)
def test_a_data_set_is_downloaded_once(server, kind, image, files):
    with pytest.raises(FileNotFoundError, match="download=True"):
        kind(download=False)
    for _ in range(2):
        np.testing.assert_array_equal(kind(mode="test")[1][0], image)
    assert len(server.asked) == files


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda server: server.files.clear(), "404"),
        (lambda server: server.files.update({"/cifar.tar.gz": b"<html>"}), "its MD5 is"),
        (lambda server: setattr(server, "lost", 9), "it ended after"),
    ],
)
def test_a_failed_download_leaves_no_file(server, tmp_path, fault, message):
    fault(server)
    with pytest.raises(FileNotFoundError, match=f"cifar.tar.gz: .*{message}.*put the file at"):
        Cifar10()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


HOUSING = "".join(f" {i}  {10 * i}\n" for i in range(5))


@pytest.fixture
def housing(server, tmp_path, monkeypatch):
    """Where the file belongs. The server does not have it."""
    monkeypatch.setattr(uci_housing, "URL", f"http://127.0.0.1:{server.server_port}/housing.data")
    monkeypatch.setattr(uci_housing, "MD5", hashlib.md5(HOUSING.encode()).hexdigest())
    (folder := tmp_path / ".cache/paddle/dataset/uci_housing").mkdir(parents=True)
    return folder / "housing.data"


@pytest.mark.parametrize(
    "text",
    [HOUSING.replace("\n", end) for end in ("\r\n", "\r", " \n\n")] + ["\ufeff" + HOUSING[:-1]],
    ids=["CRLF", "CR", "blank lines", "BOM and no last line end"],
)
def test_housing_data_with_other_line_ends(housing, text):
    housing.write_bytes(text.encode())
    assert np.array(list(uci_housing.test()())).tolist() == [[[0.5], [40]]]


def test_a_file_that_differs_is_named_as_the_cause(housing):
    housing.write_text(HOUSING[:-3])
    with pytest.raises(FileNotFoundError, match="housing.data differs from the published file"):
        uci_housing.test()
    assert housing.read_text() == HOUSING[:-3]


def test_cifar_from_an_archive_or_a_folder(tmp_path):
    (tmp_path / "cifar.tgz").write_bytes(archive())
    with tarfile.open(tmp_path / "cifar.tgz") as tar:
        tar.extractall(tmp_path / "unpacked", filter="data")
    for source in "cifar.tgz", "unpacked":
        assert [int(label) for _, label in Cifar10(tmp_path / source)] == [1, 2, 3, 4]
    next(tmp_path.rglob("data_batch_1")).unlink()
    with pytest.warns(UserWarning, match="unpacked lacks data_batch_1"):
        Cifar10(tmp_path / "unpacked")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (archive()[:4000], "damaged"),
        (archive(labels=[0, 10]), "0 to 10"),
        (archive(labels=[0]), "1 labels"),
        (archive(extra=print), "print"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_archive_is_named(tmp_path, content, message):
    (tmp_path / "cifar.tgz").write_bytes(content)
    with pytest.raises(ValueError, match=f"cifar.tgz.*{message}"):
        Cifar10(tmp_path / "cifar.tgz")


def test_folders_of_images(tmp_path):
    palette = Image.new("P", (3, 2), 1)
    palette.putpalette([0, 0, 0, 7, 8, 9])
    images = {
        "cats/a.PNG": (Image.new("L", (3, 2), 40), [40] * 3),
        "cats/b.Png": (palette, [7, 8, 9]),
        "cats/more/c.png": (Image.new("RGBA", (3, 2), (1, 2, 3, 4)), [1, 2, 3]),
        "dogs/d.png": (Image.new("I;16", (3, 2), 0x1234), [0x12] * 3),
    }
    strays = "notes.txt", "cats/._a.PNG", "dogs/Thumbs.db", ".ipynb_checkpoints/x.png"
    for name in *images, *strays:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        images[name][0].save(tmp_path / name) if name in images else (tmp_path / name).touch()
    dataset = DatasetFolder(tmp_path, transform=np.asarray)
    assert [image[1, 2].tolist() for image, _ in dataset] == [rgb for _, rgb in images.values()]
    assert (dataset.classes, dataset.targets) == (["cats", "dogs"], [0, 0, 0, 1])
    assert [sample[0].size for sample in ImageFolder(tmp_path)] == [(3, 2)] * 4
    (tmp_path / "dogs" / "d.png").write_bytes(b"not a picture")
    with pytest.raises(OSError, match="d.png.*replace or remove"):
        dataset[3]
    with pytest.raises(RuntimeError, match="a folder for each class"):
        DatasetFolder(tmp_path / "dogs")


@pytest.mark.parametrize(
    "transform",
    [
        transforms.CenterCrop((5, 8)),
        transforms.Pad((1, 2, 3, 4), 7),
        transforms.Pad(2, padding_mode="reflect"),
        transforms.RandomHorizontalFlip(1),
        transforms.RandomVerticalFlip(1),
        transforms.Resize((64, 96)),
        transforms.Grayscale(3),
    ],
    ids=lambda transform: type(transform).__name__,
)
def test_arrays_and_tensors_change_as_pillow_images_do(transform):
    array = PHOTOS[0].transpose(1, 2, 0)
    want = np.asarray(transform(Image.fromarray(array))).astype(int)
    rounding = isinstance(transform, transforms.Resize | transforms.Grayscale)
    for got in transform(array), transform(paddle.to_tensor(PHOTOS[0])).numpy().transpose(1, 2, 0):
        assert (got.dtype, got.shape) == (np.uint8, want.shape)
        assert np.abs(got - want).max() <= rounding
