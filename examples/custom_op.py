"""An op of one's own, from a Numba kernel, a shape rule and a gradient rule."""

import math

from numba import njit

import imperative as paddle
from imperative.autograd import CustomOp


class Softplus(CustomOp):
    """log(1 + exp(beta * x)) / beta."""

    @staticmethod
    def infer(x, *, beta):
        if x.dtype.kind != "f":
            raise TypeError(f"Softplus needs floats, got {x}")
        return x  # the result's shape and dtype

    @staticmethod
    @njit
    def cpu_kernel(x, out, beta):
        for i, value in enumerate(x.flat):
            out.flat[i] = max(value, 0) + math.log1p(math.exp(-beta * abs(value))) / beta

    @staticmethod
    def grad_x(dout, x, beta):
        return dout * paddle.sigmoid(beta * x)


if __name__ == "__main__":
    x = paddle.to_tensor([-1.0, 0.0, 2.0], stop_gradient=False)
    Softplus.apply(x, beta=2.0).sum().backward()
    print(x.grad)
    print(paddle.check_trace(lambda x: Softplus.apply(x, beta=2.0), [x], numeric=True))
