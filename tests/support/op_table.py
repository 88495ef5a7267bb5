"""The op table: the `CASES` and `DRAWS` of every file in `ops/cases`, and ways to run them."""

import importlib

import numpy as np

import imperative as paddle
from support.helpers import TESTS

FAMILIES = [
    importlib.import_module(f"ops.cases.{path.stem}")
    for path in sorted((TESTS / "ops" / "cases").glob("*.py"))
]
CASES = [case for family in FAMILIES for case in getattr(family, "CASES", [])]
DRAWS = {name: row for family in FAMILIES for name, row in getattr(family, "DRAWS", {}).items()}


def weights_for(value, seed):
    drawn = np.random.default_rng(seed).standard_normal(value.shape)
    return np.asarray(drawn, np.float32).astype(np.float64)


def gradients(case, arrays, dtype, create_graph=False):
    """The inputs that get gradients, and those of a randomly weighted sum of the output."""
    tensors = case.tensors(arrays, dtype)
    out = case.op(*tensors)
    inputs = [x for x in tensors if not x.stop_gradient]
    # Weighting the output's square makes gradients depend on it, so the rules' own rules run too.
    out = out * out if create_graph else out
    seed = paddle.to_tensor(weights_for(out, 1), dtype)
    return inputs, paddle.grad(out, inputs, seed, create_graph=create_graph)


def run_table(dtype, create_graph=False, only=""):
    for case in [case for case in CASES if case.id.startswith(only)]:
        if not case.differentiable:
            case.op(*case.tensors(case.sample(), dtype))
            continue
        inputs, grads = gradients(case, case.sample(), dtype, create_graph)
        if create_graph:
            paddle.grad(grads, inputs, allow_unused=True)
    for draw, _ in DRAWS.values():
        draw(100_000)
