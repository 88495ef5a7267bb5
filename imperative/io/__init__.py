"""Data sets, and loading them in batches."""

from imperative.core.errors import not_offered as _not_offered
from imperative.io.collate import default_collate_fn
from imperative.io.dataset import Dataset, IterableDataset, Subset, TensorDataset, random_split
from imperative.io.loader import DataLoader
from imperative.io.sampler import BatchSampler, RandomSampler, Sampler, SequenceSampler
from imperative.io.workers import get_worker_info

__all__ = [
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequenceSampler",
    "Subset",
    "TensorDataset",
    "default_collate_fn",
    "get_worker_info",
    "random_split",
]
__getattr__ = _not_offered(__name__)
