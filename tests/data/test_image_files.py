"""Folders of images as users have them: broken links, deep pixels and unreadable files."""

import os
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from imperative.vision.datasets import DatasetFolder, ImageFolder

RAMP = np.linspace(0, 1, 32)[None]


def put(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (3, 2)).save(path, **options)
    return path


def pgm(most):
    return b"P5 32 1 %d\n" % most + np.rint(RAMP * most).astype(">u2").tobytes()


def twelve_bit_tiff():
    pixels = bytes.fromhex("".join(f"{round(4095 * x):03x}" for x in RAMP[0]))
    tags = {256: 32, 257: 1, 258: 12, 259: 1, 262: 1, 273: 8, 278: 1, 279: len(pixels)}
    table = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    return start + pixels + struct.pack("<H", len(tags)) + table + bytes(4)


RAMPS = {
    "16-bit.pgm": pgm(65535),
    "10-bit.pgm": pgm(1023),
    "12-bit.tif": twelve_bit_tiff(),
    "16-bit.png": np.rint(RAMP * 65535).astype("<u2"),
    "big-endian.tif": np.rint(RAMP * 65535).astype(">u2"),
    "fractions.tif": RAMP.astype("float32"),
    "bytes-as-floats.tif": np.rint(RAMP * 255).astype("float32"),
    "bytes-as-int32.tif": np.rint(RAMP * 255).astype("int32"),
}


@pytest.mark.parametrize("name", RAMPS)
def test_a_deep_ramp_goes_from_black_to_white(name, tmp_path):
    ramp, path = RAMPS[name], tmp_path / name
    path.write_bytes(ramp) if isinstance(ramp, bytes) else Image.fromarray(ramp).save(path)
    (image,) = ImageFolder(tmp_path)[0]
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image) - 255 * RAMP[..., None]).max() < 1


@pytest.mark.parametrize(
    "values",
    [np.int32([0, 70_000]), np.int32([-1000, 40]), np.float32([0, 2.5]), np.float32([0, np.nan])],
    ids=str,
)
def test_pixels_with_no_known_white_need_a_loader(values, tmp_path):
    Image.fromarray(values[None]).save(tmp_path / "depth.tif")
    with pytest.raises(ValueError, match=f"depth.tif.*{values.dtype} pixels.*loader="):
        ImageFolder(tmp_path)[0]
    (kept,) = ImageFolder(tmp_path, Image.open, transform=np.array)[0]
    np.testing.assert_array_equal(kept, values[None], strict=True)


def test_sixteen_bits_in_which_zero_is_white(tmp_path):
    Image.fromarray(np.uint16([[0, 65535]])).save(tmp_path / "x-ray.tif", tiffinfo={262: 0})
    assert np.asarray(ImageFolder(tmp_path)[0][0])[0, :, 0].tolist() == [255, 0]


def test_an_exif_orientation_is_not_applied(tmp_path):
    (exif := Image.Exif())[0x0112] = 6  # a quarter turn
    put(tmp_path / "photo.jpg", exif=exif)
    assert ImageFolder(tmp_path)[0][0].size == (3, 2)
    assert ImageFolder(tmp_path, transform=ImageOps.exif_transpose)[0][0].size == (2, 3)


@pytest.mark.parametrize("target", ["gone/2.png", "2.png"], ids=["to nothing", "to itself"])
@pytest.mark.parametrize("kind", [ImageFolder, DatasetFolder])
def test_a_dangling_image_is_an_error(kind, target, tmp_path):
    put(tmp_path / "cats" / "1.png").with_name("2.png").symlink_to(target)
    with pytest.raises(FileNotFoundError, match=f"cats/2.png: a dangling link, to {target}"):
        kind(tmp_path)
    assert len(kind(tmp_path, extensions=".png", is_valid_file=os.path.exists)) == 1


@pytest.mark.parametrize("link", ["001.bats", "cats/more"])
@pytest.mark.parametrize("kind", [ImageFolder, DatasetFolder])
def test_a_dangling_link_that_may_be_a_folder_gets_a_warning(kind, link, tmp_path):
    put(tmp_path / "cats" / "1.png").with_name("notes.txt").symlink_to("gone")
    (tmp_path / link).symlink_to("unmounted")
    with pytest.warns(UserWarning, match=f"dangling link {tmp_path / link}. If"):
        assert len(kind(tmp_path)) == 1


def test_images_with_other_extensions_get_a_warning(tmp_path):
    for name in "1.png", "2.gif", "3.gif":
        put(tmp_path / name)
    with pytest.warns(UserWarning, match="2.gif and 1 more, by extension"):
        assert len(ImageFolder(tmp_path)) == 1
    assert len(ImageFolder(tmp_path, extensions=".png")) == 1


@pytest.mark.parametrize("refused", ["iterdir", "stat"])
def test_a_folder_without_permission_is_an_error(refused, tmp_path, monkeypatch):
    """Modes would not stop root, so the system's answer is planted."""
    put(tmp_path / "cats" / "1.png")
    hidden = put(tmp_path / "dogs" / "2.png")
    usual = getattr(Path, refused)

    def guarded(path, **options):
        if path == (hidden if refused == "stat" else hidden.parent):
            raise PermissionError(13, "Permission denied", str(path))
        return usual(path, **options)

    monkeypatch.setattr(Path, refused, guarded)
    with pytest.raises(PermissionError, match="dogs"):
        DatasetFolder(tmp_path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_oversized_image_is_named(tmp_path, monkeypatch):
    put(tmp_path / "huge.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 5)
    with pytest.warns(UserWarning, match="huge.png is very large: 3 by 2"):
        ImageFolder(tmp_path)[0]
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 2)
    with pytest.raises(OSError, match="huge.png is too large.*MAX_IMAGE_PIXELS"):
        ImageFolder(tmp_path)[0]


def test_the_error_of_a_users_loader_or_transform_names_the_file(tmp_path):
    put(tmp_path / "odd.png")
    for how in "loader", "transform":
        with pytest.raises(ZeroDivisionError, match="The image is .*odd.png"):
            ImageFolder(tmp_path, **{how: lambda _: 1 / 0})[0]
