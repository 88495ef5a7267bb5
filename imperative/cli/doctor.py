"""`imperative doctor`: what is installed, which devices there are, and whether they work."""

from collections.abc import Callable
from typing import Any

import numpy as np

import imperative as paddle
import imperative.nn.functional as F
from imperative.comm import world
from imperative.core import devices
from imperative.ops.amp_lists import describe_precisions
from kernels_cpu.runtime import info

_TOLERANCE = 1e-4  # of the largest value


def _normalized(x: paddle.Tensor) -> paddle.Tensor:
    return F.batch_norm(x, paddle.zeros([x.shape[1]]), paddle.ones([x.shape[1]]), training=True)


# Each has a function, and the shapes of its inputs.
_TRIALS: dict[str, tuple[Callable[..., paddle.Tensor], list[tuple[int, ...]]]] = {
    "elementwise": (lambda x, y: (x * y).tanh(), [(33, 70), (70,)]),
    "matmul": (paddle.matmul, [(150, 300), (300, 70)]),
    "convolution": (lambda x, w: F.conv2d(x, w, None, 2, 1), [(4, 6, 13, 13), (10, 6, 3, 3)]),
    "batch norm": (_normalized, [(8, 5, 9, 9)]),
    "softmax": (F.softmax, [(9, 300)]),
}


def _results(name: str, device: devices.Device) -> list[Any]:
    """The output and the gradients."""
    (function, shapes), random = _TRIALS[name], np.random.default_rng(0)
    with devices.on(device):
        inputs = [paddle.to_tensor(random.normal(size=n), "float32", None, False) for n in shapes]
        out = function(*inputs)
        out.backward(paddle.to_tensor(random.normal(size=out.shape), "float32"))
        return [out.numpy(), *(x.gradient() for x in inputs)]


def _verdict(name: str, gpu: devices.Device) -> tuple[bool, str]:
    try:
        pairs = zip(_results(name, gpu), _results(name, devices.CPU), strict=True)
    except Exception as error:  # whatever it is, the report should go on
        return False, f"FAILS with {type(error).__name__}: {error}"
    gap = np.max([np.abs(own - cpu).max() / np.abs(cpu).max() for own, cpu in pairs])
    agrees = bool(gap <= _TOLERANCE)
    return agrees, f"{'agrees with' if agrees else 'DIFFERS from'} the CPU (by {gap:.0e})"


def _show(label: str, text: str) -> None:
    ranks = world.joined()
    print(f"{f'rank {ranks.rank}: ' * (ranks.size > 1)}{label:<16}{text}", flush=True)


def main() -> int:
    """1 if a GPU that should work does not, or MPI under a launcher."""
    try:
        ranks = world.current()  # first, since ranks share their machine's threads
    except (ImportError, RuntimeError, ValueError) as error:
        _show("job", str(error))
        return 1
    _show("job", ranks.description())
    _show("imperative", paddle.__version__)
    for label, text in info.facts().items():
        _show(label, text)
    try:
        gpus, problem, is_broken = devices.survey()
    except (ValueError, RuntimeError) as error:
        _show("devices", str(error))
        return 1
    is_well = not is_broken and (any(gpus) or devices.setting() != "gpu")
    _show("devices", ", ".join(map(str, [devices.CPU, *filter(None, gpus)])))
    _show("cpu precision", describe_precisions(devices.CPU))
    if problem:
        _show("unusable GPU" if any(gpus) else "no GPU", problem)
    for gpu in filter(None, gpus):
        _show(str(gpu), gpu.description())
        _show("  precision", describe_precisions(gpu))
        for name in _TRIALS:
            agrees, verdict = _verdict(name, gpu)
            _show(f"  {name}", verdict)
            is_well &= agrees
    return 0 if is_well else 1
