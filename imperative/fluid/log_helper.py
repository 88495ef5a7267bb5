"""The logger that fluid's own tools used."""

import logging

from imperative.fluid.namespaces import missing

__all__ = ["get_logger"]
__getattr__ = missing(__name__)


def get_logger(name: str, level: int, fmt: str | None = None) -> logging.Logger:
    """The logger `name`, set to write to stderr in the format `fmt`, from `level` up.

    Its messages do not reach the root logger. Each call adds another handler, so call it once.
    """
    logger, handler = logging.getLogger(name), logging.StreamHandler()
    handler.setFormatter(logging.Formatter(fmt))
    logger.setLevel(level)
    logger.addHandler(handler)
    logger.propagate = False
    return logger
