"""Standing in for a release of Paddle: its version number, and the oddities that models rely on."""

import os
import sys

from imperative.core.modes import follow_paddle

MODERN, FLUID = "3.3.1", "1.8.5"
_VARIABLE = "IMPERATIVE_PADDLE_VERSION"


def follow(version: str) -> None:
    """For this process, and those that it starts."""
    os.environ[_VARIABLE] = vars(sys.modules["imperative"])["__version__"] = version
    follow_paddle()


def inherit() -> None:
    if version := os.environ.get(_VARIABLE):
        if version not in (MODERN, FLUID):
            raise ValueError(f"{_VARIABLE} must be {MODERN}, {FLUID} or unset; got {version!r}")
        follow(version)
