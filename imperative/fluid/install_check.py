"""A check that the installation works, which many old tutorials begin with."""

from imperative.fluid.mode import guard
from imperative.fluid.namespaces import missing
from imperative.utils import environment

__all__ = ["run_check"]
__getattr__ = missing(__name__)


def run_check() -> None:
    """Check the installation as `utils.run_check` does, adding nothing to the default program."""
    with guard():
        environment.run_check()
