"""Every row of the op table at extreme values, by onnxruntime beside the eager call."""

import contextlib
import re

import numpy as np
import pytest
from support.exporting import assert_same_as_eager, exported, extreme_integers
from support.op_table import CASES, rows

import imperative as paddle
from imperative.core.trees import leaves
from imperative.static import InputSpec

EXPORTED = [
    case for case in CASES if not (case.is_update or case.onnx_lacks or "-output" in case.id)
]
SMALL = [case for case in EXPORTED if sum(x.size for x in case.sample()) < 4000]
SHORTER = "int32", "int16", "int8", "uint8"


def scaled(factor):
    return lambda x, random: x * factor


def with_some(*values):
    """In so few places that most sums miss them."""

    def change(x, random):
        out, count = x.copy(), min(x.size, len(values) * min(x.size // 10 + 1, 3))
        out.flat[random.choice(x.size, count, replace=False)] = np.resize(values, count)
        return out

    return change


# For all inputs at once.
MILD = {f"times {factor:g}": scaled(factor) for factor in (1e-15, 1e-7, 30, 1e7)}
MILD["signed zeros"] = lambda x, random: np.where(random.random(x.shape) < 0.7, x * 0, x)
# For one input at a time, since a sum that overflows is inf or NaN by the order of its terms.
WILD = {f"times {factor:g}": scaled(factor) for factor in (1e-30, 1e15, 1e30)}
WILD |= {"inf": with_some(np.inf), "-inf": with_some(-np.inf), "nan": with_some(np.nan)}
WILD |= {"inf and nan": with_some(np.nan, np.inf, -np.inf)}
WILD |= {"all inf": lambda x, random: np.full_like(x, -np.inf)}

# Where onnxruntime gives another result: the rows, the inputs, and why. docs/saving.md lists these.
LIMITS = [
    (
        "conv|batch_norm|fused-(?!add)",
        "input [1-9].*(inf|nan)",
        "it folds weights, and skips padding",
    ),
    (
        "interpolate-\\(|grid_sample.*bilinear|roi_align",
        "input 0.*(inf|nan)",
        "it reads pixels of weight 0",
    ),
    ("(group|instance|layer)_norm", r"input 0: times 1e\+30", "the squares overflow float32"),
    ("log_softmax", "times 30", "here and there, the log of a sum near 1 is only good to 1e-7"),
    ("recurrent|lstm", r"inf|nan", "its recurrent nodes clip their gates, which drops NaN"),
    ("recurrent-(gru|relu)", r"input [24]: times 1e\+", "the same, for huge recurrent weights"),
    ("recurrent-(tanh|wide)", "^times 1e-", "the tanh of its RNN is only good to 1e-7"),
    (
        "attention-(masked|grouped|packed|causal)",
        "input [02]: .*inf",
        "a query that sees one infinite value and not another gets NaN",
    ),
    ("attention$", "input 0: inf and nan", "with no mask, scores that are all -inf give NaN"),
    ("moments", "all inf", "the kernel's mean of infinities is NaN, as their variance is"),
]


def is_limit(case, extreme):
    return any(re.match(row, case.id) and re.search(at, extreme) for row, at, _ in LIMITS)


def eager(case, arrays):
    with paddle.no_grad():
        return [out.numpy() for out in case.run(*case.tensors(arrays, "float32"))]


def floats(arrays):
    return [i for i, x in enumerate(arrays) if x.dtype.kind == "f"]


def changed(arrays, positions, change):
    random = np.random.default_rng(0)
    return [np.asarray(change(x, random)) if i in positions else x for i, x in enumerate(arrays)]


def extremes(arrays):
    for name, change in MILD.items():
        yield name, changed(arrays, floats(arrays), change)
    for i in floats(arrays):
        for name, change in WILD.items():
            yield f"input {i}: {name}", changed(arrays, [i], change)


def largest(x):
    return float(abs(x[np.isfinite(x)]).max(initial=0))


def cancellation(case, arrays, results):
    """What terms that cancel may cost, with no fixed tolerance under which small values hide.

    It is how far each result moves if the inputs are off by 2e-5 of themselves, and the row's own
    `atol`, in proportion to the results.
    """
    random, own = np.random.default_rng(0), case.atol + case.onnx_atol
    moves = [np.zeros(out.shape) for out in results]
    for _ in range(4):
        nudged = changed(arrays, floats(arrays), lambda x, _: x * random.normal(1, 2e-5, x.shape))
        for move, out, moved in zip(moves, results, eager(case, nudged), strict=True):
            if out.dtype.kind == "f" and moved.shape == out.shape:
                np.maximum(move, np.nan_to_num(abs(moved.astype(float) - out), posinf=0), out=move)
    usual = eager(case, case.sample())
    return [
        move + (own and own * largest(out) / largest(plain))
        for move, out, plain in zip(moves, results, usual, strict=True)
    ]


def compare(case, run, arrays, what):
    got, want = run(*case.tensors(arrays, "float32")), eager(case, arrays)
    with contextlib.suppress(AssertionError):  # most agree with no allowance, which takes long
        return assert_same_as_eager(got, want, what)
    return assert_same_as_eager(got, want, what, cancellation(case, arrays, want))


@rows(EXPORTED, usual=())
@np.errstate(all="ignore")
def test_extreme_floats(case, tmp_path):
    run = exported(lambda *x: case.op(*x), tmp_path, case.tensors(case.sample(), "float32"))
    for name, arrays in extremes(case.sample()):
        if not is_limit(case, name):
            compare(case, run, arrays, name)


def integer_inputs(case, dtype):
    """In place of the floats. The row's own integers are mostly indices, and stay."""
    random, values = np.random.default_rng(0), extreme_integers(dtype)
    return [random.choice(values, x.shape) if x.dtype.kind == "f" else x for x in case.sample()]


@pytest.mark.parametrize(
    "dtype", ["int64", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in SHORTER)]
)
def test_extreme_integers(dtype, tmp_path):
    """Of each row that takes integers and gives them."""
    count = 0
    for case in SMALL:
        inputs = [
            paddle.to_tensor(x, x.dtype) for x in map(np.asarray, integer_inputs(case, dtype))
        ]
        try:
            want = [out.numpy() for out in case.run(*inputs)]
        except (TypeError, ValueError, ZeroDivisionError):
            continue
        if not floats(want):
            run = exported(lambda *x, op=case.op: op(*x), tmp_path, inputs)
            assert_same_as_eager(run(*inputs), want, case.id)
            count += 1
    assert count > 60


def emptied(case):
    """Each size of a row, with the inputs in which it is 0, if the op takes those."""
    arrays = case.sample()
    for size in sorted({n for x in arrays for n in x.shape if n > 1}):
        cut = [x[(*(slice(0 if n == size else None) for n in x.shape), ...)] for x in arrays]
        inputs = case.tensors(cut, "float32")
        with contextlib.suppress(ValueError, IndexError, ZeroDivisionError):
            if results := [out.numpy() for out in leaves(case.op(*inputs))]:
                yield size, inputs, results


# An opset too old for the op, and a size that cannot be left open.
REFUSALS = "needs opset|leaves open|as a plain number|Give every size that is fixed"


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:the ONNX model is right only while")
@pytest.mark.parametrize("opset", [11, 13, 21])
@rows(SMALL)
def test_empty_inputs(case, opset, tmp_path):
    """With the size fixed at 0, and with it open."""
    for size, inputs, want in emptied(case):
        shapes = [[None if n == size else n for n in x.shape] for x in case.sample()]
        open_specs = [InputSpec(shape, x.dtype) for shape, x in zip(shapes, inputs, strict=True)]
        # onnxruntime refuses to pool images that turn out to have no channels.
        is_refused = re.search("pool|adaptive", case.id) and inputs[0].shape[1] == 0
        for specs in [inputs] if is_refused else [inputs, open_specs]:
            try:
                run = exported(lambda *x: case.op(*x), tmp_path, specs, opset_version=opset)
            except (NotImplementedError, ValueError, IndexError) as error:
                assert re.search(REFUSALS, " ".join([str(error), *getattr(error, "__notes__", [])]))
                continue
            assert_same_as_eager(run(*inputs), want, f"with {size} as 0", [1e-6] * len(want))
