"""Only large tensors get the built-in formulas. Here every row of the op table gets them, and must
give what it gives op by op, which the other tests compare with NumPy."""

import numpy as np
import pytest
from support.op_table import CASES, gradients_of

from imperative.ops import formulas
from kernels_cpu import formula

ROWS = [case for case in CASES if case.differentiable]
EDGES = [np.nan, np.inf, -np.inf, 0.0, 1.0, -1e30]


def with_edges(case):
    arrays, random = case.sample(), np.random.default_rng(0)
    for spec, x in zip(case.inputs, arrays, strict=True):
        if isinstance(spec, tuple) and x.size > len(EDGES):
            x.flat[random.choice(x.size, len(EDGES), replace=False)] = EDGES
    return arrays


def results(case, arrays):
    tensors = case.tensors(arrays, "float64")
    try:
        return [x.numpy() for x in (*case.run(*tensors), *gradients_of(case, tensors))]
    except ValueError as error:  # such as a probability of -1e30
        return [np.array(str(error))]


@pytest.mark.parametrize("is_generated", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_formulas_give_what_their_ops_do(is_generated, monkeypatch):
    used, run = [], formulas._run_pure
    monkeypatch.setattr(formulas, "_run_pure", lambda *args: used.append(args[1]) or run(*args))
    for case in (case for case in ROWS if sum(x.size for x in case.sample()) < 1000):
        for arrays in case.sample(), with_edges(case):
            before = len(used)
            with monkeypatch.context() as patch:
                patch.setattr(formulas, "SMALL", 1)
                patch.setattr(formula, "SMALL", 1 if is_generated else formula.SMALL)
                got = results(case, arrays)
            if len(used) == before:
                break
            for own, want in zip(got, results(case, arrays), strict=True):
                if want.dtype.kind == "f":
                    np.testing.assert_allclose(own, want, 1e-10, 1e-13, err_msg=case.id)
                else:
                    np.testing.assert_array_equal(own, want, case.id)
    assert {"swish", "swish_grad", "mish_grad", "huber_grad", "tanh_grad_x"} <= set(used)
