"""Reading images into tensors."""

import io
from pathlib import Path

import numpy as np

from imperative.core.arguments import one_of
from imperative.core.errors import op_error
from imperative.core.tensor import Tensor, dtype_of
from imperative.ops.creation import tensor_on_device_of, to_tensor
from imperative.serialization.files import PathLike
from imperative.vision.pillow import pillow


def read_file(filename: PathLike, name: str | None = None) -> Tensor:
    """The bytes of a file, as a vector of uint8."""
    return to_tensor(np.frombuffer(Path(filename).read_bytes(), np.uint8))


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """The bytes of a JPEG file as a uint8 image of `[C, H, W]`. Pillow decodes it, on the CPU.

    `mode` is `"gray"` for one channel, `"rgb"` for three, or `"unchanged"` for whichever the file
    has.
    """
    one_of(mode, "mode", ("unchanged", "gray", "rgb"))
    if dtype_of(x) != np.uint8 or x.ndim != 1:
        raise op_error(TypeError, f"x must be a vector of uint8, got {dtype_of(x)}{list(x.shape)}")
    try:
        with pillow().open(io.BytesIO(x.numpy().tobytes()), formats=["JPEG"]) as image:
            is_grey = mode == "gray" or (mode == "unchanged" and image.mode == "L")
            image.draft("L" if is_grey else "RGB", None)  # the file's own luma, not a new mix
            pixels = np.atleast_3d(image.convert("L" if is_grey else "RGB"))
    except OSError as error:
        raise op_error(ValueError, f"x is not a whole JPEG file ({error})") from None
    return tensor_on_device_of(x, pixels.transpose(2, 0, 1))
