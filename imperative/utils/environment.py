"""For libraries: optional imports, required versions and retired functions."""

import functools
import importlib
import re
import sys
import warnings
from collections.abc import Callable
from types import ModuleType
from typing import Any, cast

from imperative.core.modes import Function, modes

_DISTRIBUTIONS = {"cv2": "opencv-python", "PIL": "pillow", "skimage": "scikit-image"}
_PADDLE = "3.3.1"  # whose API this is


def try_import(module_name: str, err_msg: str | None = None) -> ModuleType:
    """Import an optional dependency, or raise an ImportError that says how to install it.

    >>> try_import("math").sqrt(4)
    2.0
    """
    try:
        return importlib.import_module(module_name)
    except ImportError as error:
        top = module_name.partition(".")[0]
        advice = f"this needs {module_name}; try `pip install {_DISTRIBUTIONS.get(top, top)}`"
        raise ImportError(err_msg or advice, name=module_name) from error


def _parts(version: str) -> list[int]:
    if not isinstance(version, str):
        raise TypeError(f"a version must be a string such as '2.5.0', got {version!r}")
    if not re.fullmatch(r"\d+(\.\d+){0,3}", version):
        raise ValueError(f"a version must be numbers and dots, as in '2.5.0', got {version!r}")
    return [*map(int, version.split(".")), 0, 0, 0][:4]


def require_version(min_version: str, max_version: str | None = None) -> None:
    """Raise a RuntimeError unless the Paddle whose behaviour the script gets is in this range."""
    own = sys.modules["imperative"].__version__ if modes.follows_paddle else _PADDLE
    if not _parts(min_version) <= _parts(own) <= _parts(max_version or own):
        wanted = f"{min_version} to {max_version}" if max_version else f"{min_version} or later"
        raise RuntimeError(f"this code needs Paddle {wanted}, and imperative follows Paddle {own}")


def deprecated(
    update_to: str = "", since: str = "", reason: str = "", level: int = 0
) -> Callable[[Function], Function]:
    """A decorator that notes in a docstring that the function is retired.

    At `level` 1 a call also warns, and at 2 it raises a RuntimeError.
    """

    def decorate(function: Function) -> Function:
        notes = f"{function.__name__} is deprecated{since and f' since {since}'}", reason
        message = ". ".join(filter(None, [*notes, update_to and f"Use {update_to} instead"]))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if level == 2:
                raise RuntimeError(message)
            if level == 1:
                warnings.warn(message, DeprecationWarning, stacklevel=2)
            return function(*args, **kwargs)

        call.__doc__ = f"{message}.\n\n{function.__doc__ or ''}".rstrip()
        return cast(Function, call)

    return decorate


def run_check() -> None:
    """Take one gradient on the current device, and say whether it is right."""
    paddle = sys.modules["imperative"]
    x = paddle.to_tensor([[1.0, 2.0]], stop_gradient=False)
    with paddle.enable_grad():
        (grad,) = paddle.grad(x @ x.T, x)
    if grad.tolist() != [[2, 4]]:
        raise RuntimeError(f"a gradient is wrong on {paddle.get_device()}; see `imperative doctor`")
    print(f"imperative works on {paddle.get_device()}.")
