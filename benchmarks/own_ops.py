"""Time the three steps of docs/own-ops.md, in CPU time on one thread."""

import contextlib
import io
import os
import re
import time
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "IMPERATIVE_DEVICE": "cpu"}

import imperative as paddle

SHAPES = (256, 256), (4096, 1024)
ROUNDS, SECONDS = 7, 0.05


def tutorial():
    page = (Path(__file__).parents[1] / "docs" / "own-ops.md").read_text()
    names = {"__name__": "tutorial"}
    with contextlib.redirect_stdout(io.StringIO()):
        for block in re.findall(r"^```python\n(.*?)^```", page, re.M | re.S):
            if "import cuda" not in block:
                exec(block, names)
    return names


def calls(function, shape):
    x, weight, dout = paddle.randn(shape), paddle.randn(shape[-1:]), paddle.randn(shape)
    x.stop_gradient = weight.stop_gradient = False
    return (
        paddle.no_grad(lambda: function(x, weight)),
        lambda: paddle.grad(function(x, weight), [x, weight], dout),
    )


def milliseconds(call):
    start, count = time.process_time(), 0
    while (elapsed := time.process_time() - start) < SECONDS:
        call()
        count += 1
    return 1000 * elapsed / count


if __name__ == "__main__":
    names = tutorial()
    steps = names["rms_norm"], names["fused"], names["RMSNorm"].apply
    print("| Shape | Pass | Plain ops, ms | `fuse`, ms | By hand, ms |\n|---|---|---|---|---|")
    for shape in SHAPES:
        rows = zip(*(calls(step, shape) for step in steps), strict=True)
        for name, row in zip(("forward", "and backward"), rows, strict=True):
            rounds = [[milliseconds(call) for call in row] for _ in range(ROUNDS)]
            best = " | ".join(f"{min(each):.3g}" for each in zip(*rounds, strict=True))
            print(f"| {shape[0]} x {shape[1]} | {name} | {best} |", flush=True)
