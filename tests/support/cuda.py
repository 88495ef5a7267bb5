"""For tests that need numba-cuda, which has no wheel for some platforms.

A module that cannot even be imported without it calls `pytest.importorskip` with `NO_CUDA`.
"""

import importlib.util

import pytest

NO_CUDA = "numba-cuda is not installed"
HAS_CUDA = importlib.util.find_spec("numba_cuda") is not None

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason=NO_CUDA)
