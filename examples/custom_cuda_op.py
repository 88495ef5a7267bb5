"""An op with a CUDA kernel of one's own. Without a card: IMPERATIVE_DEVICE=emulator python ..."""

from numba import cuda

import imperative as paddle
from imperative.autograd import CustomOp, Spec

THREADS = 128


class RowSquares(CustomOp):
    """The sum of the squares of each row."""

    @staticmethod
    def infer(x):
        if x.ndim != 2 or x.dtype.kind != "f":
            raise TypeError(f"RowSquares needs a matrix of floats, got {x}")
        return Spec(x.shape[:1], x.dtype)

    @staticmethod
    def cpu_kernel(x, out):
        out[:] = (x * x).sum(1)

    @staticmethod
    @cuda.jit
    def cuda_kernel(x, out):
        """A block has one row. Its threads each sum a part, and then halve the parts."""
        parts = cuda.shared.array(THREADS, out.dtype)
        row, thread = cuda.blockIdx.x, cuda.threadIdx.x
        parts[thread] = 0
        for column in range(thread, x.shape[1], THREADS):
            parts[thread] += x[row, column] * x[row, column]
        half = THREADS // 2
        while half:
            cuda.syncthreads()  # take this out, and the emulator reports a race
            if thread < half:
                parts[thread] += parts[thread + half]
            half //= 2
        if thread == 0:
            out[row] = parts[0]

    @staticmethod
    def cuda_launch(x, out):
        return x.shape[0], THREADS

    @staticmethod
    def grad_x(dout, x):
        return 2 * x * dout.unsqueeze(1)


if __name__ == "__main__":
    x = paddle.randn([3, 300])
    x.stop_gradient = False
    print(RowSquares.apply(x).place)
    print(paddle.check_trace(RowSquares.apply, [x], numeric=True))
