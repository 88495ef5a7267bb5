"""Every registered op has a row in the op table, and is what it declares itself to be."""

import numpy as np
import pytest
from support.cuda import needs_cuda
from support.helpers import assert_close
from support.op_table import run_table

import imperative as paddle
import kernels_cpu
from imperative.core import dispatch
from imperative.core.op import OPS, Call, Spec, are_as_promised
from imperative.core.tensor import wrap

BUILT_IN = {name: op for name, op in OPS.items() if op.__module__.startswith("imperative.")}
# These have no arithmetic to compare with NumPy.
TESTED_ELSEWHERE = {
    *["constant", "detach", "replace_values", "run_hooks", "py_forward", "py_backward"],  # static/
    *["all_gather", "broadcast_from", "start_average", "finish_average"],  # distributed/
    *["cond", "while", "control_grad", "read_size"],  # static/test_control_flow.py
    "average_gradients",  # distributed/test_ranks.py
    "transfer",  # engine/test_devices.py
    "reserve_draw",  # nn/test_tiled_attention.py
}


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


@pytest.fixture(scope="module")
def table():
    """The ops that the table applies, and each op's kernel calls: arrays, attributes and result."""
    applied, calls, run_kernel, describe = set(), {}, dispatch.run_kernel, dispatch.describe

    def record_call(op, arrays, attributes, *rest):
        result = run_kernel(op, arrays, attributes, *rest)
        specs = [None if x is None else Spec(x.shape, x.dtype) for x in (*arrays, *listed(result))]
        assert are_as_promised(
            specs[len(arrays) :], Call(op, specs[: len(arrays)], attributes).outputs
        ), op
        if op.decompose or (op.is_elementwise and len(calls.get(op, ())) < 5):
            copies = [None if x is None else np.array(x) for x in (*arrays, *listed(result))]
            calls.setdefault(op, []).append(
                (copies[: len(arrays)], attributes, copies[len(arrays) :])
            )
        return result

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "run_kernel", record_call)
        patch.setattr(
            dispatch, "describe", lambda op, *rest: applied.add(op) or describe(op, *rest)
        )
        patch.setattr(dispatch, "_calls", {})
        run_table("float64")
        run_table("float64", create_graph=True)
    return applied, calls


def tensors(arrays):
    return tuple(None if x is None else wrap(x) for x in arrays)


def test_the_table_reaches_every_op_and_shape_rules_tell_the_truth(table):
    missed = {name for name, op in BUILT_IN.items() if op not in table[0]}
    assert missed - TESTED_ELSEWHERE == set()


@needs_cuda
def test_every_op_runs_on_both_devices():
    import kernels_cuda

    for op in BUILT_IN.values():
        has_cpu, has_cuda = (
            hasattr(each.kernels, op.kernel) for each in (kernels_cpu, kernels_cuda)
        )
        assert (has_cpu and has_cuda != op.on_host) or op.compute or op.decompose, op


def test_a_kernel_gives_what_its_decomposition_does(table):
    decomposable = {
        op for op in BUILT_IN.values() if op.decompose and op.name not in TESTED_ELSEWHERE
    }
    for op in decomposable:
        for arrays, attributes, results in table[1][op]:
            parts = dispatch.decomposed(op, tensors(arrays), attributes)
            for got, want in zip(results, parts, strict=True):
                for part in np.real, np.imag:
                    assert_close(part(got), part(np.asarray(want)), 1e-10)


def test_an_elementwise_op_does_not_look_at_positions(table):
    for op in (op for op in BUILT_IN.values() if op.is_elementwise):
        for arrays, attributes, results in table[1][op]:
            with paddle.no_grad():
                flipped = dispatch.apply_all(
                    op, tensors(np.array(np.flip(x)) for x in arrays), attributes
                )
            for got, want in zip(flipped, results, strict=True):
                for part in np.real, np.imag:
                    assert_close(part(got.numpy()), part(np.flip(want)), 1e-10)
