"""`imperative warmup`: compile the CPU's kernels now, so that no later run waits for them."""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from tqdm import tqdm

import imperative as paddle
from imperative import nn, optimizer
from imperative.nn import functional as F
from kernels_cpu.runtime import info

_SHAPE = 2, 32, 32, 32  # large enough for generated kernels
_AFTER_NORM = F.silu, F.hardswish, F.relu6, F.leaky_relu, F.gelu
_UNARY = (
    *(*_AFTER_NORM, F.sigmoid, F.tanh, F.elu, F.selu, F.softplus, F.mish, F.hardsigmoid),
    *(F.hardtanh, F.log_sigmoid, functools.partial(F.gelu, approximate=True), F.dropout),
    *(paddle.abs, paddle.neg, paddle.exp, paddle.log, paddle.sqrt, paddle.erf, paddle.sin),
    *(paddle.square, paddle.rsqrt, lambda x: 1 / x),
    *(lambda x: x.clip(0.1, 0.9), lambda x: x**3, lambda x: x**4, lambda x: x**1.5),
    lambda x: F.prelu(x, x[0, :, 0, 0]),
    lambda x: x * x[:, :, :1, :1].clone() + x[:, :1].clone(),
    lambda x: x.maximum(x.detach()),
)
_OF_ROWS = (
    *(F.softmax, F.normalize, lambda x: x.max(-1), lambda x: x.var(-1), lambda x: x.logsumexp(-1)),
    lambda x: F.cosine_similarity(x, x + 1),
)
_LOSSES = (
    *(F.mse_loss, F.l1_loss, F.smooth_l1_loss, F.kl_div),
    *(F.binary_cross_entropy, F.binary_cross_entropy_with_logits),
)
_OPTIMIZERS = optimizer.SGD, optimizer.Momentum, optimizer.Adam, optimizer.AdamW


def _image(dtype: str) -> paddle.Tensor:
    """Channels-last, as from a convolution."""
    x: paddle.Tensor = F.max_pool2d(paddle.full(_SHAPE, 0.5, dtype), 1)
    x.stop_gradient = False
    return x


def _differentiate(dtype: str, function: Callable[..., Any]) -> None:
    out = function(x := _image(dtype))
    paddle.grad(out, x, out.detach().clone())


def _after_norm(activation: Callable[..., Any], x: paddle.Tensor) -> Any:
    return activation(nn.BatchNorm(_SHAPE[1], dtype=x.dtype)(x))


def _of_rows(function: Callable[..., Any], x: paddle.Tensor) -> Any:
    return function(x.reshape([-1, 256]))


def _against_itself(loss: Callable[..., Any], x: paddle.Tensor) -> Any:
    return loss(x, x.detach())


def _step(dtype: str, kind: Any, decay: float) -> None:
    (weight := _image(dtype)).sum().backward()
    kind(0.1, parameters=[weight], weight_decay=decay).step()


def _formulas(dtype: str) -> list[Callable[[], None]]:
    """Generated kernels are compiled by using them, with their usual arguments."""
    functions: list[Any] = [*_UNARY, *(functools.partial(_after_norm, f) for f in _AFTER_NORM)]
    functions += [functools.partial(_against_itself, loss) for loss in _LOSSES]
    functions += [functools.partial(_of_rows, function) for function in _OF_ROWS]
    return [
        *(functools.partial(_differentiate, dtype, function) for function in functions),
        *(functools.partial(_step, dtype, kind, n) for kind in _OPTIMIZERS for n in (0.0, 0.01)),
    ]


def main(dtypes: Sequence[str]) -> int:
    started = time.perf_counter()
    if problem := info.cache_problem():
        sys.exit(f"imperative warmup: {problem}. Set IMPERATIVE_CACHE_DIR to a writable folder.")
    paddle.set_device("cpu")
    kernels = info.compilations(dtypes)
    formulas = [each for dtype in dtypes for each in _formulas(dtype)]
    compilations = kernels + formulas
    for compile_one in tqdm(compilations, "compiling", unit="kernel", leave=False, disable=None):
        compile_one()
    seconds, folder = time.perf_counter() - started, info.facts()["kernel cache"]
    counts = f"{len(formulas)} formulas and {len(kernels)} kernels"
    print(f"{counts} are ready in {folder} ({seconds:.0f} s)")
    return 0
