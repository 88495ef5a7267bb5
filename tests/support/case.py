"""What a row of the op table is, and the shorthands that its families share."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

import imperative as paddle

HALVES = "float16", "bfloat16"


class Positive(tuple):
    """The shape of an input with values from 0.5 to 2."""


class Last(tuple):
    """The shape of an input that is channels-last in memory."""


@dataclass
class Case:
    """An input is a shape, for random floats that get gradients, or an array to use as it is.

    The op and its reference return one result, or a sequence of as many as `outputs` says.
    """

    id: str
    op: Callable
    reference: Callable
    inputs: list
    differentiable: bool = True
    outputs: int = 1
    allow_unused: bool = False  # an input may get no gradient
    is_linear: bool = False  # only sums of products, so absolute values bound its rounding
    # What terms that cancel leave of float32's rounding, beyond that: about twice what was seen.
    atol: float = 0
    grad_atol: float = 0  # added for gradients
    onnx_atol: float = 0  # added for onnxruntime
    saved_atol: float = 0  # for a kernel that rounds otherwise than its saved decomposition
    halves: tuple[str, ...] = HALVES  # those that can hold this problem
    widens_half: bool = False  # it gives float32, by way of complex numbers
    is_update: bool = False  # an optimizer's step, which no saved model can hold
    onnx_lacks: str = ""  # the op that makes an export of this row fail

    def sample(self):
        """Values that float32 holds exactly, so that both dtypes are given the same problem."""
        random = np.random.default_rng(list(self.id.encode()))

        def values(spec):
            if isinstance(spec, np.ndarray):
                return spec
            is_positive = isinstance(spec, Positive)
            drawn = random.uniform(0.5, 2, spec) if is_positive else random.standard_normal(spec)
            return np.asarray(drawn, np.float32).astype(np.float64)

        return [values(spec) for spec in self.inputs]

    def tensors(self, arrays, dtype):
        def tensor(spec, array):
            if isinstance(spec, np.ndarray):
                return paddle.to_tensor(array, dtype if array.dtype.kind == "f" else None)
            result = paddle.to_tensor(array, dtype)
            if isinstance(spec, Last):
                result = result.transpose([0, 2, 3, 1]).numpy()
                result = paddle.to_tensor(result).transpose([0, 3, 1, 2]).clone()
            result.stop_gradient = not self.differentiable
            return result

        return [tensor(spec, array) for spec, array in zip(self.inputs, arrays, strict=True)]

    def run(self, *tensors):
        return self._listed(self.op(*tensors))

    def expected(self, arrays):
        return [np.asarray(each) for each in self._listed(self.reference(*arrays))]

    def _listed(self, result):
        results = list(result) if isinstance(result, tuple | list) else [result]
        assert len(results) == self.outputs
        return results

    def with_each_output_alone(self):
        """This row, and if it has several outputs, a row for each that drops the others."""
        yield self
        for i, want in enumerate(self.expected(self.sample()) if self.outputs > 1 else []):
            yield replace(
                self,
                id=f"{self.id}-output{i}",
                op=lambda *tensors, i=i: self.op(*tensors)[i],
                reference=lambda *arrays, i=i: self.reference(*arrays)[i],
                differentiable=self.differentiable and want.dtype.kind == "f",
                outputs=1,
                allow_unused=True,
            )


@dataclass
class IntegerCase:
    """A call on x and y, square matrices that hold every pair of a dtype's extreme integers.

    The reference gets them as arrays of Python's integers. Without one, the same call on float64
    tensors takes its place, and the call may refuse integers instead.
    """

    id: str  # the function's name, and perhaps a dash and more
    op: Callable
    reference: Callable | None = None
    wraps: bool = False  # arithmetic in the result's dtype, which is exact modulo its range
    rounds: bool = False  # the result is a float


def alike(name, function, *inputs, **options):
    """For an expression that means the same for tensors and for arrays."""
    return Case(name, function, function, list(inputs), **options)


def step(name, op, reference, *inputs, **options):
    return Case(name, op, reference, list(inputs), differentiable=False, **options)


def exact(array):
    """The nearest values that both half types hold."""
    if array.dtype.kind != "f":
        return array
    return array.astype(paddle.bfloat16.dtype).astype("f").astype("e").astype(array.dtype)


def labels(classes, *shape):
    return np.random.default_rng(0).integers(0, classes, shape)


LARGE = 5, 37, 19, 23  # enough for the threaded kernels, and no multiple of any vector
BOX = 3, 4, 5
SAME = 1, 1, 1, 1  # the padding that keeps the size under a 3 x 3 kernel
