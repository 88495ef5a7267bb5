"""Gradient checkpointing, and averaging gradients by hand."""

from imperative.core.errors import not_offered as _not_offered
from imperative.distributed.fleet.recompute import recompute
from imperative.distributed.fleet.utils import hybrid_parallel_util

__all__ = ["hybrid_parallel_util", "recompute"]
__getattr__ = _not_offered(__name__)
