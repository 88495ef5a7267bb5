"""The numbers in names such as `fc_0.w_0`. Programs share parameters that have one name."""

import contextlib
from collections.abc import Iterator

from imperative.core import names
from imperative.fluid.namespaces import missing

__all__ = ["generate", "guard"]
__getattr__ = missing(__name__)


def generate(key: str) -> str:
    return names.unique_name(key)


@contextlib.contextmanager
def guard(new_generator: str | None = None) -> Iterator[None]:
    """Count from 0 again for a while, with a prefix if one is given."""
    outer = names.switch(names.Namer(new_generator or ""))
    try:
        yield
    finally:
        names.switch(outer)
