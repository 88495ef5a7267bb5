"""The API table: calls whose results and gradients the real Paddle has recorded.

`conformance/record_api.py` runs this very module with `imperative` standing for Paddle.
"""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import imperative as paddle

FOLDER = Path(__file__).parents[1] / "conformance" / "api"


@dataclass(frozen=True)
class Between:
    """An input that is uniform in a range."""

    low: float
    high: float
    shape: tuple = (3, 4)


@dataclass
class Row:
    """An input is a shape or a `Between`, for float32 that gets a gradient, or a constant array.

    The function returns a tensor, an array or a number, or a nest of lists and tuples of them.
    """

    id: str
    function: Callable
    inputs: list
    is_layer: bool = False  # the function makes a layer, which gets random weights and is called
    rtol: float = 1e-4
    atol: float = 1e-6
    recorded_grad: bool = True  # if Paddle has none, or a wrong one, say so in a comment
    differentiable: bool = True  # false where the gradient is not the slope, or there is none
    traces: bool = True  # false where values decide a shape, or are read in Python

    def prepared(self):
        """The function or layer and its inputs, and a generator for the outputs' weights."""
        random = np.random.RandomState(zlib.crc32(self.id.encode()))
        function = self.function() if self.is_layer else self.function
        for key, weight in sorted(function.state_dict().items()) if self.is_layer else ():
            drawn = random.standard_normal(weight.shape)
            weight.set_value(np.float32(1 + drawn**2 if "variance" in key else drawn / 2))
        return function, [self._tensor(spec, random) for spec in self.inputs], random

    def _tensor(self, spec, random):
        if isinstance(spec, np.ndarray):
            return paddle.to_tensor(spec)
        if isinstance(spec, Between):
            drawn = random.uniform(spec.low, spec.high, spec.shape)
        else:
            drawn = random.standard_normal(spec)
        return paddle.to_tensor(np.asarray(drawn, np.float32), stop_gradient=False)

    def results(self):
        """The outputs, and the gradients of a randomly weighted sum of them."""
        function, inputs, random = self.prepared()
        outputs = flattened(function(*inputs))
        found = {f"{self.id}:{i}": np.array(out) for i, out in enumerate(outputs)}
        leaves = [*enumerate(inputs), *(function.state_dict().items() if self.is_layer else ())]
        leaves = [(key, x) for key, x in leaves if not x.stop_gradient]
        if leaves and self.differentiable and self.recorded_grad:
            sum(
                (out * paddle.to_tensor(np.asarray(random.randn(*out.shape)), out.dtype)).sum()
                for out in real_parts(outputs)
            ).backward()
            for key, x in leaves:
                grad = paddle.zeros_like(x) if x.grad is None else x.grad
                found[f"{self.id}:grad:{key}"] = grad.numpy()
        return found


def flattened(out):
    return [x for each in out for x in flattened(each)] if isinstance(out, list | tuple) else [out]


def real_parts(outputs):
    """The float tensors among these, with a complex one as its two parts."""
    tensors = [out for out in flattened(outputs) if isinstance(out, paddle.Tensor)]
    tensors = [paddle.as_real(x) if "complex" in str(x.dtype) else x for x in tensors]
    return [x for x in tensors if x.is_floating_point()]


def rows_of(family):
    return importlib.import_module(f"conformance.api.{family}").ROWS


def families():
    return sorted(path.stem for path in FOLDER.glob("*.py"))
