"""What `freeze.py` records of a release, and how the tests replay it."""

import lzma
import pickle
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import imperative as paddle

SAVED = Path(__file__).parents[2]
RELEASES = sorted(path.parent for path in SAVED.glob("*/api.txt"))


def read(path):
    return pickle.loads(lzma.decompress(path.read_bytes()))


def write(path, value):
    path.write_bytes(lzma.compress(pickle.dumps(value, protocol=4)))


def flattened(value, key="result"):
    """Nested results as arrays, by their place in the nest."""
    if isinstance(value, Mapping | list | tuple) and len(value):
        items = value.items() if isinstance(value, Mapping) else enumerate(value)
        return {k: x for i, item in items for k, x in flattened(item, f"{key}/{i}").items()}
    array = np.array(value.numpy() if paddle.is_tensor(value) else value)
    return {key: np.array(repr(value)) if array.dtype == object else array}


def assert_same(result, recorded):
    got = flattened(result)
    assert got.keys() == recorded.keys()
    for key, expected in recorded.items():
        if expected.dtype.kind == "f":
            # Kernels add in an order that depends on the processor.
            assert (got[key].shape, got[key].dtype) == (expected.shape, expected.dtype), key
            np.testing.assert_allclose(got[key], expected, rtol=1e-4, atol=1e-6, err_msg=key)
        else:
            np.testing.assert_array_equal(got[key], expected, err_msg=key, strict=True)
