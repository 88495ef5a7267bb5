"""Exported functions at edge values and empty sizes, with no allowance for cancellation."""

import itertools
import operator

import numpy as np
import pytest
from support.exporting import assert_same_as_eager, exported, extreme_integers
from support.helpers import normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.static import InputSpec

OPSETS = pytest.mark.parametrize(
    "opset", [11, 17, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (12, 13, 14, 21))]
)


def extremes(dtype):
    if np.dtype(dtype).kind != "f":
        return np.array([False, True]) if dtype == "bool" else extreme_integers(dtype)
    limits = np.finfo(dtype)
    small = 0, 1000 * limits.tiny, 1e-30, 1e-15, 1e-8, 1e-6, 1e-4, 0.1, 0.5, 1 - limits.eps
    sizes = *small, 1, 1.5, 2.5, 3, 10, 17, 30, 80, 700, 1e6, 2**24 + 2, 1e30, limits.max, np.inf
    return np.array([*sizes, *(-float(n) for n in sizes), np.nan], dtype)


def check(functions, arrays, folder, opset=17):
    """All in one model, which saves time. `functions` has them by name."""
    inputs = [paddle.to_tensor(x, x.dtype) for x in arrays]
    run = exported(
        lambda *x: [each(*x) for each in functions.values()], folder, inputs, opset_version=opset
    )
    for (name, function), got in zip(functions.items(), run(*arrays), strict=True):
        assert_same_as_eager([got], [function(*inputs).numpy()], name)


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def pairs(dtype):
    return [each.ravel() for each in np.meshgrid(extremes(dtype), extremes(dtype))]


FLOATS = "float32", "float64"
INTEGERS = "int64", "int32", "int16", "int8", "uint8"
EXACT = named(paddle, "abs neg sign floor ceil round") | named(F, "relu")
SMOOTH = named(paddle, "exp expm1 log log1p log2 log10 sqrt rsqrt sin cos tanh sigmoid")
SMOOTH |= named(F, "elu selu softplus log_sigmoid mish swish hardswish leaky_relu relu6")
SMOOTH |= {"gelu by tanh": lambda x: F.gelu(x, True), "no leak": lambda x: F.leaky_relu(x, 0.0)}


@OPSETS
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_functions_of_one_operand(dtype, opset, tmp_path):
    check(EXACT | (SMOOTH if dtype in FLOATS else {}), [extremes(dtype)], tmp_path, opset)


def test_erf_and_gelu(tmp_path):
    """From -3 to -6, gelu is 1 + erf of nearly -1, in onnxruntime as here."""
    values = extremes("float32")
    check({"erf": paddle.erf, "gelu": F.gelu}, [values[values != -3]], tmp_path)


def test_log1p_of_a_small_value(tmp_path):
    (got,) = exported(paddle.log1p, tmp_path, [InputSpec([1])])(np.float32([1e-8]))
    np.testing.assert_allclose(got, 1e-8, 1e-6)


@OPSETS
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, "bool"])
def test_functions_of_two_operands(dtype, opset, tmp_path):
    functions = named(operator, "add mul eq ne lt le") | named(paddle, "maximum minimum")
    functions["where"] = lambda x, y: paddle.where(x > y, x, y)
    check(
        functions | ({} if dtype == "bool" else {"sub": operator.sub}),
        pairs(dtype),
        tmp_path,
        opset,
    )


@OPSETS
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_division_is_numpys(dtype, opset, tmp_path):
    x, y = pairs(dtype)
    x, y = (x, y) if dtype in FLOATS else (x[y != 0], y[y != 0])
    specs = [InputSpec([None], dtype)] * 2
    run = exported(lambda x, y: (x // y, x % y), tmp_path, specs, opset_version=opset)
    with np.errstate(all="ignore"):
        for got, want in zip(run(x, y), (x // y, x % y), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_powers(dtype, tmp_path):
    x, y = pairs(dtype)
    arrays = (x, y) if dtype in FLOATS else (x[y >= 0], y[y >= 0])
    fixed = {f"to {n}": lambda x, _, n=n: x**n for n in (0, 1, 3, 39)}
    check({"power": operator.pow, **fixed}, arrays, tmp_path)


@OPSETS
@pytest.mark.parametrize("dtype", FLOATS + INTEGERS)
def test_ordering(dtype, opset, tmp_path):
    functions = {
        f"{name} along {axis}": lambda x, name=name, axis=axis: getattr(
            x.T if axis == 0 else x, name
        )(axis)
        for name in ("max", "min", "argmax", "argmin", "argsort", "sort", "cumsum")
        for axis in (0, 1)
    }
    functions["descending"] = lambda x: x.argsort(1, descending=True)
    functions["topk"] = lambda x: x.topk(2)[1]
    functions["all at once"] = lambda x: x.argmax()
    x, y = pairs(dtype)
    check(functions, [np.stack([x, y, x], 1)], tmp_path, opset)


@OPSETS
@pytest.mark.parametrize("dtype", INTEGERS)
def test_sums_of_integers(dtype, opset, tmp_path):
    x = np.stack(pairs(dtype), 1).reshape(-1, len(extremes(dtype)), 2)
    functions = {f"over {axes}": lambda x, a=axes: x.sum(a) for axes in (0, 2, (0, 2), None)}
    functions["in its own dtype"] = lambda x: x.sum(1, dtype, keepdim=True)
    check(functions | {"matmul": lambda x: x[0] @ x[1].T}, [x], tmp_path, opset)


@pytest.mark.parametrize("dtype", FLOATS)
def test_softmax_of_infinities_and_nan(dtype, tmp_path):
    rows = np.array(list(itertools.product([0, -50, np.inf, -np.inf, np.nan], repeat=3)), dtype)
    check(named(F, "softmax log_softmax"), [rows], tmp_path)


def test_a_running_sum_keeps_small_terms(tmp_path):
    x = np.float32([2**24, *[1] * 1000])
    assert exported(paddle.cumsum, tmp_path, [x])(x)[0][-1] == 2**24 + 1000


@OPSETS
def test_max_pooling_of_infinities_and_nan(opset, tmp_path):
    windows = itertools.product([1, np.finfo("f").min, np.inf, -np.inf, np.nan], repeat=3)
    functions = {
        "plain": lambda x: F.max_pool2d(x, (1, 3)),
        "padded": lambda x: F.max_pool2d(x, (1, 2), 1, (0, 1)),
        "beyond the image": lambda x: F.max_pool2d(x, (1, 2), 1, (0, 2)),
        "global": lambda x: F.adaptive_max_pool2d(x, 1),
    }
    x = np.float32(list(windows))[:, None, None]
    check(functions, [x], tmp_path, opset)
    mask = {"mask": lambda x: F.max_pool2d(x, (1, 3), return_mask=True)[1]}
    check(mask, [x[~(x == np.finfo("f").min).any(3).ravel()]], tmp_path, opset)


def test_the_last_write_to_a_position_stays(tmp_path):
    """With enough of them for onnxruntime to start threads."""
    rows = np.random.default_rng(0).integers(0, 4, 300_000)
    values = np.arange(len(rows), dtype="float32")
    run = exported(lambda i, v: paddle.scatter(paddle.zeros([4]), i, v), tmp_path, [rows, values])
    for _ in range(5):
        assert run(rows, values)[0].tolist() == [values[rows == i][-1] for i in range(4)]


@OPSETS
def test_slices_are_pythons(opset, tmp_path):
    bounds = None, -9, -2, 0, 1, 9
    keys = [slice(*each) for each in itertools.product(bounds, bounds, (1, -1, -2))]
    run = exported(
        lambda x: [x[k] for k in keys], tmp_path, [InputSpec([None])], opset_version=opset
    )
    for x in normal(0), normal(1), normal(4):
        assert [got.tolist() for got in run(x)] == [x[key].tolist() for key in keys]


def shifted(x):
    y = x * 1
    y[:, 1:] = x[:, :-1]
    return y


def with_positives_zeroed(x):
    y = x * 1
    y[x > 9] = 0
    return y


@pytest.mark.parametrize("opset", [11, 13, 14])
def test_empty_tensors_and_slices(opset, tmp_path):
    functions = [
        shifted,
        with_positives_zeroed,
        lambda x: x.transpose([2, 0, 1]).flatten(1),
        lambda x: x.flatten().reshape([3, x.shape[1], x.shape[0]]),
        lambda x: x[:, :0].unsqueeze(0).sort(2),
        lambda x: x[x > 9].reshape([1, -1]),
        lambda x: x.sum(1) + x.norm(2, 1) + (x > 0).sum(1),
        lambda x: x.roll(1, 1),
        lambda x: x[..., :1].expand([-1, -1, 0]),
        lambda x: x.sum().nonzero(),
    ]
    spec = [InputSpec([None, None, 3])]
    run = exported(lambda x: [each(x) for each in functions], tmp_path, spec, opset_version=opset)
    for sizes in (2, 1), (2, 0), (0, 2), (0, 0), (2, 4):
        x = normal(*sizes, 3)
        want = [each(paddle.to_tensor(x)).numpy() for each in functions]
        assert_same_as_eager(run(x), want, f"at {sizes}", [1e-6] * len(want))
