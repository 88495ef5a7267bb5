"""Numbering the names of layers and parameters, such as `linear_0.w_0`.

Static programs share the parameters that have the same name.
"""

import contextlib
from collections.abc import Iterator

from imperative.core import names
from imperative.core.errors import not_offered

__all__ = ["generate", "guard", "switch"]
__getattr__ = not_offered(__name__)


def generate(key: str) -> str:
    """A name that is not taken yet: `key_0` at the first call, then `key_1`, and so on."""
    return names.unique_name(key)


def switch(new_generator: names.Namer | None = None) -> names.Namer:
    """Start numbering names from 0, or resume `new_generator`. It returns the former generator."""
    outer = names.current()
    names.switch(new_generator or names.Namer())
    return outer


@contextlib.contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """A `with` block in which names are numbered from 0 again, with a prefix if one is given."""
    outer = names.switch(names.Namer(new_generator or ""))
    try:
        yield
    finally:
        names.switch(outer)
