"""What CUDA kernels are written with, and what runs them: memory, compilation and launches."""

import importlib
from unittest import mock

import numpy as np

# As it loads, numba-cuda registers an overload of this alias, which NumPy 2.5 removed.
if not hasattr(np, "row_stack"):
    with mock.patch.object(np, "row_stack", lambda arrays: np.vstack(arrays), create=True):
        importlib.import_module("numba.cuda.np.arrayobj")
