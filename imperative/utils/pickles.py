"""Reading pickles from elsewhere without running their code."""

import pickle
from typing import IO, Any

import numpy as np

_reconstruct = np.empty(0).__reduce__()[0]
_ALLOWED = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    ("numpy.core.multiarray", "_reconstruct"): _reconstruct,
    ("numpy._core.multiarray", "_reconstruct"): _reconstruct,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: text.encode("latin-1")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only arrays are read")
        return _ALLOWED[module, name]


def load_plain(file: IO[bytes]) -> Any:
    """Arrays, numbers, strings and plain containers. Python 2's strings become bytes."""
    return _Unpickler(file, encoding="bytes").load()
