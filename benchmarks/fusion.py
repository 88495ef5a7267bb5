"""Time chains of eight or more ops, plain and under `fuse`, forward with backward."""

import statistics
import time

from rounds import with_spread

import imperative as paddle

SIZES, ROUNDS, SECONDS = (2**16, 2**20, 2**23), 7, 0.05


def polynomial(x, y):
    return ((x * y + 0.3) * x - y) * (x + y) / 3 + x


def gate(x, y):
    return x * paddle.sigmoid(1.7 * x) * y + paddle.tanh(y * 0.3 + x) / 2


def focal(x, y):
    chance = paddle.sigmoid(x)
    right = (y > 0).where(chance, 1 - chance)
    return -0.25 * (1 - right) ** 2 * (right + 1e-6).log()


def seconds(function, x, y, dout):
    start, count = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < SECONDS:
        paddle.grad(function(x, y), [x, y], dout, allow_unused=True)
        count += 1
    return elapsed / count


if __name__ == "__main__":
    paddle.set_device("cpu")
    print("| Chain | Elements | Plain, ms | Fused, ms | Speed-up |\n|---|---|---|---|---|")
    for plain in polynomial, gate, focal:
        versions = plain, paddle.fuse(plain)
        for size in SIZES:
            x, y, dout = (paddle.randn([size // 256, 256]) for _ in range(3))
            x.stop_gradient = y.stop_gradient = False
            _, *rounds = [[seconds(f, x, y, dout) for f in versions] for _ in range(ROUNDS + 1)]
            times = [f"{1000 * statistics.median(each):.3g}" for each in zip(*rounds, strict=True)]
            cells = plain.__name__, f"{size:,}", *times, with_spread([a / b for a, b in rounds])
            print("|", " | ".join(cells), "|", flush=True)
