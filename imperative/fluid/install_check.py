"""The first line of many tutorials."""

from imperative.fluid.mode import guard
from imperative.utils import environment

__all__ = ["run_check"]


def run_check() -> None:
    """`utils.run_check`, which adds nothing to the default program."""
    with guard():
        environment.run_check()
