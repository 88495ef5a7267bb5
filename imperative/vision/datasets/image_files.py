"""Finding image files, and reading one as 8-bit RGB. Pillow does the decoding."""

import mimetypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from imperative.core.errors import warn_at_caller
from imperative.vision.pillow import is_deep, pillow

_BITS_PER_SAMPLE, _PHOTOMETRIC = 258, 262  # TIFF tags
_WHITE_IS_ZERO = 0


def entries(folder: Path) -> list[Path]:
    """In order, without such strays as .DS_Store, ._photo.jpg and .ipynb_checkpoints."""
    return sorted(x for x in folder.iterdir() if x.name[0] != "." and x.name != "__MACOSX")


def is_dangling(path: Path) -> bool:
    """Whether it is a link to nothing. A lack of permission raises, which `is_file` may hide."""
    try:
        path.stat()
    except PermissionError:
        raise
    except OSError:
        return True
    return False


def kind_of(path: Path | str) -> str | None:
    """What the name suggests, such as "image" or "text"."""
    media_type, _ = mimetypes.guess_type(f"file{Path(path).suffix}")
    return media_type and media_type.partition("/")[0]


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """With dangling links. A folder's own come first, and a link back up is not followed."""
    if (real := folder.resolve()) not in above:
        inside = entries(folder)
        yield from (entry for entry in inside if entry.is_file() or is_dangling(entry))
        for entry in filter(Path.is_dir, inside):
            yield from files_under(entry, (*above, real))


def _as_bytes(image: Any) -> Any:
    """Pillow's own conversion of these cuts off at 255, and rounds fractions to 0 or 1."""
    values = np.asarray(image)
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format in ("PPM", "PNG")):
        (bits,) = image.tag_v2[_BITS_PER_SAMPLE] if image.format == "TIFF" else (16,)
        return (values >> (bits - 8)).astype(np.uint8)
    low, high = values.min(), values.max()
    if image.mode == "F" and 0 <= low <= high <= 1:
        return np.rint(values * 255).astype(np.uint8)
    if 0 <= low <= high <= 255 and (values == np.rint(values)).all():
        return values.astype(np.uint8)
    raise ValueError(
        f"its {values.dtype} pixels go from {low} to {high}, and the file does not say which "
        "value is white. Pass loader=PIL.Image.open to keep the values, and scale them in transform"
    )


def load_rgb(path: str) -> Any:
    module = pillow()
    try:
        with module.open(path) as image:
            if image.width * image.height > (module.MAX_IMAGE_PIXELS or np.inf):
                warn_at_caller(f"{path} is very large: {image.width} by {image.height} pixels")
            image.load()
            if not is_deep(image):
                return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
    except (module.DecompressionBombError, module.DecompressionBombWarning) as error:
        raise OSError(
            f"the image {path} is too large ({error}); shrink it, or raise "
            "PIL.Image.MAX_IMAGE_PIXELS"
        ) from None
    except MemoryError:
        raise MemoryError(f"the image {path} does not fit in memory") from None
    except Exception as error:  # a decoder can raise nearly anything
        raise OSError(f"cannot read the image {path} ({error}); replace or remove it") from None
    try:
        grey = _as_bytes(image)
    except ValueError as error:
        raise ValueError(f"cannot read the image {path} as 8-bit RGB: {error}.") from None
    # As in X-rays. Pillow inverts these only up to 8 bits.
    is_inverted = image.format == "TIFF" and image.tag_v2.get(_PHOTOMETRIC) == _WHITE_IS_ZERO
    return module.fromarray(255 - grey if is_inverted else grey).convert("RGB")
