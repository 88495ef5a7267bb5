"""The questions that kernels ask of a dtype."""

from typing import Any

import numpy as np


def is_floating(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f"
