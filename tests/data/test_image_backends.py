"""Reading one image, as each kind of object."""

import pickle

import numpy as np
import pytest
from PIL import Image

import imperative as paddle
from imperative import vision
from imperative.vision.ops import decode_jpeg, read_file

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype="uint8")
ORIENTATION, CLOCKWISE = 274, 6  # in EXIF


@pytest.fixture
def path(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "image.png")
    yield tmp_path / "image.png"
    vision.set_image_backend("pil")


@pytest.mark.parametrize(
    ("backend", "kind", "loaded", "in_folder"),
    [
        ("pil", Image.Image, PIXELS, PIXELS),
        ("cv2", np.ndarray, PIXELS[..., ::-1], PIXELS),
        ("tensor", paddle.Tensor, PIXELS.transpose(2, 0, 1), PIXELS.transpose(2, 0, 1)),
    ],
)
def test_backends(path, backend, kind, loaded, in_folder):
    images = [vision.image_load(path, backend)]
    vision.set_image_backend(backend)
    assert vision.get_image_backend() == backend
    images += [vision.image_load(path), *vision.datasets.ImageFolder(path.parent)[0]]
    for image, want in zip(images, [loaded, loaded, in_folder], strict=True):
        assert isinstance(image, kind)
        np.testing.assert_array_equal(np.array(image), want, strict=True)


def test_an_unknown_backend_is_refused():
    with pytest.raises(ValueError, match="one of 'pil', 'cv2', 'tensor', got 'opencv'"):
        vision.set_image_backend("opencv")


def test_cv2_turns_a_photo_upright(path):
    exif = Image.Exif()
    exif[ORIENTATION] = CLOCKWISE
    Image.fromarray(PIXELS).save(path, exif=exif)
    np.testing.assert_array_equal(vision.image_load(path, "cv2"), np.rot90(PIXELS, -1)[..., ::-1])


def test_cifar100_has_the_fine_labels_and_follows_the_backend(path):
    batch = {
        b"data": np.zeros((2, 3072), "uint8"),
        b"fine_labels": [99, 3],
        b"coarse_labels": [1, 2],
    }
    path.with_name("train").write_bytes(pickle.dumps(batch))
    vision.set_image_backend("cv2")
    samples = list(vision.datasets.Cifar100(path.parent))
    assert [(image.dtype, int(label)) for image, label in samples] == [("f4", 99), ("f4", 3)]
    with pytest.raises(ValueError, match="no test batch; give CIFAR-100's"):
        vision.datasets.Cifar100(path.parent, "test")


@pytest.mark.parametrize(
    ("stored", "mode", "channels"),
    [("RGB", "unchanged", 3), ("L", "unchanged", 1), ("L", "rgb", 3), ("RGB", "gray", 1)],
)
def test_decoding_a_jpeg(tmp_path, stored, mode, channels):
    Image.new(stored, (6, 4), "#505050").save(path := tmp_path / "grey.jpg")
    assert bytes(read_file(path).tolist()) == path.read_bytes()
    want = np.full((channels, 4, 6), 80, "uint8")
    np.testing.assert_array_equal(decode_jpeg(read_file(path), mode).numpy(), want, strict=True)


def test_what_is_no_jpeg_is_refused(path):
    with pytest.raises(ValueError, match="not a whole JPEG file"):
        decode_jpeg(read_file(path))
    with pytest.raises(TypeError, match="vector of uint8, got float32"):
        decode_jpeg(paddle.ones([3]))
