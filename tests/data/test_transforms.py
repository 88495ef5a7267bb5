"""Transforms keep the depth, channels and structure of what they are given."""

import collections
import pickle

import numpy as np
import pytest
from PIL import Image

import imperative as paddle
from imperative.vision import transforms as T

DEPTHS = np.array([[0, 300, 20000], [33000, 50000, 65535]], "uint16")
COLOURS = np.random.default_rng(0).integers(256, size=(4, 5, 3), dtype="uint8")
SIXTEEN_BITS = {
    "array": DEPTHS,
    "pillow": Image.fromarray(DEPTHS),
    "big-endian": Image.fromarray(DEPTHS.astype(">u2")),
}
sixteen_bits = pytest.mark.parametrize("image", SIXTEEN_BITS.values(), ids=SIXTEEN_BITS)


def on_tensor(transform, array):
    return transform(paddle.to_tensor(array.transpose(2, 0, 1))).numpy().transpose(1, 2, 0)


both_kinds = pytest.mark.parametrize(
    "applied", [lambda transform, array: transform(array), on_tensor], ids=["array", "tensor"]
)


@sixteen_bits
def test_sixteen_bits_become_int32_as_in_paddle(image):
    np.testing.assert_array_equal(T.ToTensor()(image).numpy(), np.int32([DEPTHS]), strict=True)


@pytest.mark.parametrize(
    "values",
    [np.int32([-7, 2**31 - 1]), np.uint32([0, 2**32 - 1]), np.float16([0.5, 300])],
    ids=str,
)
def test_other_pixels_keep_their_values(values):
    assert T.to_tensor(values[None]).tolist() == [[values.tolist()]]


@sixteen_bits
@pytest.mark.parametrize(
    ("transform", "want"),
    [
        (T.Grayscale(), DEPTHS),
        (T.hflip, DEPTHS[:, ::-1]),
        (T.Pad(1, 40000), np.pad(DEPTHS, 1, constant_values=40000)),
        (T.Resize((4, 6), "nearest"), DEPTHS.repeat(2, 0).repeat(2, 1)),
        (T.Resize((2, 6)), [np.interp(np.arange(6) / 2 - 0.25, range(3), row) for row in DEPTHS]),
    ],
    ids=["grey", "flip", "pad", "nearest", "bilinear"],
)
def test_sixteen_bits_stay(image, transform, want):
    got = np.asarray(transform(image))
    assert got.dtype.name == "uint16"
    assert np.abs(got.reshape(np.shape(want)) - np.float64(want)).max() <= 0.5


@pytest.mark.parametrize("order", "<>")
def test_rotating_sixteen_bits(order):
    rows, columns = np.indices((21, 21)) - 10
    plane = Image.fromarray((30000 + 1111 * columns).astype(f"{order}u2"))
    want = 30000 + 1111 * (columns * np.cos(np.pi / 6) - rows * np.sin(np.pi / 6))
    got = np.asarray(T.rotate(plane, 30, "bilinear", fill=40000))
    assert np.abs(got - want)[5:-5, 5:-5].max() <= 0.51
    assert got[0, 0] == 40000


@pytest.mark.parametrize("mode", ["I;16", "F", "P"])
def test_colours_that_pillow_cannot_change_are_refused(mode):
    with pytest.raises(ValueError, match=f"mode {mode}; convert it to RGB"):
        T.adjust_brightness(Image.new(mode, (2, 2)), 0.5)


def test_a_change_of_hue_keeps_the_alpha():
    assert T.adjust_hue(Image.new("RGBA", (1, 1), (255, 0, 0, 9)), 0.34).getpixel((0, 0))[3] == 9


def test_moving_pixels_keeps_a_palettes_transparency():
    image = Image.fromarray(np.uint8([[0, 1]]))
    image.putpalette([1, 2, 3, 4, 5, 6])
    image.info["transparency"] = 1
    assert np.asarray(T.hflip(image).convert("RGBA")).tolist() == [[[4, 5, 6, 0], [1, 2, 3, 255]]]


@both_kinds
@pytest.mark.parametrize(
    ("mode", "dtype", "level"), [("nearest", "int64", 2**60 + 1), ("bilinear", "int32", 2**30 + 1)]
)
def test_resizing_keeps_large_integers(applied, mode, dtype, level):
    got = applied(T.Resize(3, mode), np.full((2, 2, 1), level, dtype))
    np.testing.assert_array_equal(got, np.full((3, 3, 1), level, dtype), strict=True)


@both_kinds
def test_grey_stays_as_it_is(applied):
    levels = np.arange(256, dtype="uint8").reshape(16, 16, 1)
    for image in levels, levels.repeat(3, 2), levels.repeat(4, 2):
        np.testing.assert_array_equal(applied(T.Grayscale(3), image), levels.repeat(3, 2))


@both_kinds
def test_padding_with_a_colour(applied):
    want = np.tile(np.uint8([1, 2, 3]), (6, 7, 1))
    want[1:-1, 1:-1] = COLOURS
    np.testing.assert_array_equal(applied(T.Pad(1, (1, 2, 3)), COLOURS), want, strict=True)


@both_kinds
@pytest.mark.parametrize("fill", [-1, 0.5, (1, 2)])
def test_a_fill_that_does_not_fit_is_refused(applied, fill):
    with pytest.raises(ValueError, match="fill must be one value that uint8 holds"):
        applied(T.Pad(1, fill), COLOURS)


@both_kinds
@pytest.mark.parametrize("dtype", ["int32", "float64"])
def test_normalizing_subtracts_before_it_rounds(applied, dtype):
    got = applied(T.Normalize(10**9 + 1, 2), np.full((1, 1, 1), 10**9 + 2, dtype))
    assert got.item() == 0.5


def test_to_rgb_reverses_the_channels_wherever_they_are():
    planes = COLOURS.transpose(2, 0, 1)
    for image in planes, paddle.to_tensor(planes):
        np.testing.assert_array_equal(T.normalize(image, 0, 1, to_rgb=True), planes[::-1])


def test_a_setting_can_be_changed():
    resize = T.Resize((2, 2))
    resize.size = 3, 4
    assert pickle.loads(pickle.dumps(resize))(COLOURS).shape == (3, 4, 3)


def test_a_pickle_with_its_settings_in_one_tuple():
    old = T.Resize.__new__(T.Resize)
    vars(old).update(keys=("image",), _function=T.resize, _settings=((3, 4), "nearest"))
    assert pickle.loads(pickle.dumps(old))(COLOURS).shape == (3, 4, 3)


def test_a_named_tuple_keeps_its_fields():
    sample = collections.namedtuple("Sample", "image label")(COLOURS, 7)
    out = T.CenterCrop(2, keys="image")(sample)
    assert (type(out), out.image.shape, out.label) == (type(sample), (2, 2, 3), 7)


def test_a_mask_that_does_not_move_with_its_image_gets_a_warning():
    with pytest.warns(UserWarning, match="leaves the mask unchanged"):
        T.RandomHorizontalFlip(1, keys=("image", "mask"))((COLOURS, COLOURS[..., 0]))


WARPS = {
    "rotate": lambda image: T.rotate(image, 25, center=(3, 1), fill=7),
    "right-angle": lambda image: T.rotate(image, 90, expand=True),
    "affine": lambda image: T.affine(image, 20, (1, -1), 1.2, 10, fill=(1, 2, 3), center=(1, 2)),
    "perspective": lambda image: T.perspective(
        image, [(0, 0), (4, 0), (4, 3), (0, 3)], [(0.3, 1), (4, 0.2), (3.1, 3), (0, 2.6)]
    ),
}


@both_kinds
@pytest.mark.parametrize("dtype", ["uint8", "int32", "float32"])
@pytest.mark.parametrize("warp", WARPS.values(), ids=WARPS)
def test_every_kind_of_image_is_warped_alike(applied, dtype, warp):
    want = np.array(warp(Image.fromarray(COLOURS)), dtype)
    np.testing.assert_array_equal(applied(warp, COLOURS.astype(dtype)), want, strict=True)


@pytest.mark.exhaustive_if_emulated
def test_a_warp_blends_the_edge_with_the_fill_and_has_a_gradient(device):
    image = paddle.to_tensor([[[2.0, 4.0]]], stop_gradient=False)
    out = T.affine(image, 0, (0.5, 0), 1, 0, "bilinear", fill=10)
    assert out.tolist() == [[[6, 3]]]
    assert paddle.grad(out, image)[0].tolist() == [[[1, 0.5]]]


@pytest.mark.parametrize("quality", ["brightness", "contrast", "saturation"])
def test_a_tensor_of_bytes_changes_colour_as_pillows_image_does(quality):
    def adjusted(image):
        return getattr(T, f"adjust_{quality}")(image, 1.4)

    got = on_tensor(adjusted, COLOURS)
    assert got.dtype == np.uint8
    assert np.abs(got - np.int64(adjusted(COLOURS))).max() <= 1  # Pillow truncates


@pytest.mark.parametrize("kind", [np.array, Image.fromarray, T.to_tensor])
@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("pixels", [COLOURS, COLOURS[..., 0]], ids=["rgb", "grey"])
def test_erasing_with_noise(kind, inplace, pixels):
    np.random.seed(0)
    out = T.RandomErasing(1, (0.2, 0.2), (1, 1), "random", inplace)(image := kind(pixels))
    assert (out is image) == inplace
    assert np.sum(np.array(out) != np.array(kind(pixels))) == pixels.size // 5
    assert np.array_equal(image, kind(pixels)) != inplace


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: T.affine(COLOURS, 0, (0, 0), 0, 0), "scale must be above 0"),
        (lambda: T.affine(COLOURS, 0, (1, 2, 3), 1, 0), "translate must be two numbers"),
        (lambda: T.perspective(COLOURS, [(0, 0)], [(1, 1)]), "four points"),
        (lambda: T.rotate(paddle.ones([1, 2, 2]), 9, "bicubic"), "interpolation must be one of"),
        (lambda: T.adjust_hue(paddle.ones([2, 2, 2]), 0.1), "1 or 3 channels"),
        (lambda: T.erase(COLOURS, -1, 0, 1, 1, 0), "at least 0, got -1"),
        (lambda: T.RandomErasing(value="noise"), "got 'noise'"),
        (lambda: T.RandomErasing(1, value=(1, 2))(COLOURS), "3 channels"),
    ],
)
def test_bad_settings_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
