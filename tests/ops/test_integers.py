"""Extreme integers: no function rounds them through a float, or lets a step on its way wrap."""

import array
import collections
import inspect

import numpy as np
import pytest
from support.op_table import FAMILIES, INTEGER_CASES

import imperative as paddle
import imperative.nn.functional as F

DTYPES = "uint8", "int8", "int16", "int32", "int64"
BIG = 2**53 + 1  # the first integer that float64 lacks
# These compute with no integers that a user gives, or only with sizes and labels.
WITHOUT_VALUES = {
    *["empty", "eye", "ones", "ones_like", "zeros", "zeros_like", "numel", "shape"],
    *["is_floating_point", "is_tensor", "one_hot"],
    *[name for family in FAMILIES for name in getattr(family, "WITHOUT_INTEGERS", ())],
}


def pairs(dtype):
    """x[i, j] and y[j, i] are the ith extreme: the ends, 0, and where each float first rounds."""
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    wanted = low, low + 1, -BIG, -1, 0, 1, 2, high // 2 + 1, 2**24 + 1, BIG, high - 1, high
    values = np.array(sorted({n for n in wanted if low <= n <= high}), object)
    return np.meshgrid(values, values, indexing="ij")


def joined(result):
    return paddle.stack(result) if isinstance(result, list) else result


def check(case, dtype):
    x, y = pairs(dtype)
    tensors = [paddle.to_tensor(each.astype(dtype)) for each in (x, y)]
    if case.reference is None:
        want = case.op(*[each.astype("float64") for each in tensors]).numpy()
        try:
            got = case.op(*tensors)
        except TypeError as error:
            assert "int" in str(error)
            assert "astype" in str(error)
            return
    else:
        with np.errstate(invalid="ignore"):
            want = np.array(case.reference(x, y), object)
        got = joined(case.op(*tensors))
    assert got.shape == list(want.shape)
    if got.is_floating_point():
        assert case.rounds, f"the result is {got.dtype}"
        with np.errstate(over="ignore"):
            want = want.astype(float).astype(got.dtype)
        np.testing.assert_allclose(got, want, 2e-6, 0 if case.reference else 1e-6)
    elif case.reference is None:
        np.testing.assert_array_equal(got.numpy().astype(float), want)
    else:
        if case.wraps:
            limits = paddle.iinfo(got.dtype)
            want = (want - limits.min) % 2**limits.bits + limits.min
        assert got.tolist() == np.array(want, object).tolist()


@pytest.mark.exhaustive_if_emulated  # it compiles each kernel for each dtype
@pytest.mark.parametrize("case", INTEGER_CASES, ids=lambda case: case.id)
def test_extreme_integers(case, device):
    for dtype in DTYPES if device == "cpu" else ("uint8", "int64"):
        check(case, dtype)


def test_every_function_has_a_row():
    def function(name):
        name = {"setitem": "__setitem__"}.get(name, name)
        home = F if name.startswith("F.") else paddle if hasattr(paddle, name) else paddle.Tensor
        return getattr(home, name.removeprefix("F."))

    checked = {function(case.id.partition("-")[0]) for case in INTEGER_CASES}
    families = [
        module for name, module in vars(paddle.ops).items() if name not in ("random", "dlpack")
    ]
    offered = [
        getattr(module, name)
        for module in (*families, F)
        for name in getattr(module, "__all__", ())
    ]
    offered += [paddle.Tensor.copy_, paddle.Tensor.fill_]
    # A form in place computes by the function that it wraps.
    checked = set(map(inspect.unwrap, checked))
    missed = {each.__name__ for each in offered if inspect.unwrap(each) not in checked}
    assert missed <= WITHOUT_VALUES


@pytest.mark.exhaustive_if_emulated
def test_large_integers_are_not_rounded(device):
    x = paddle.to_tensor([123456789, BIG, 5])
    assert paddle.scale(x).tolist() == [123456789, BIG, 5]
    assert x.masked_fill_(x == 5, -1.0).tolist() == [123456789, BIG, -1]


def test_masking_integers_with_infinity_gives_the_ends_of_their_range():
    x, mask = paddle.ones([1], "int32"), paddle.to_tensor(True)
    assert [x.masked_fill(mask, end).item() for end in (-np.inf, np.inf)] == [-(2**31), 2**31 - 1]


def test_masking_integers_with_a_stand_in_for_infinity():
    kinds = "uint8", "int32", "int64"
    got = [paddle.ones([1], kind).masked_fill(paddle.ones([1]), -1e10).item() for kind in kinds]
    assert got == [0, -(2**31), -(10**10)]


def test_isclose_of_booleans():
    assert paddle.to_tensor([True, False]).isclose(paddle.to_tensor(True)).tolist() == [True, False]


def test_isclose_of_an_integer_and_a_float():
    assert not paddle.to_tensor(2**24 + 1).isclose(paddle.to_tensor(2.0**24), 0.0)


def _bytes():
    return paddle.zeros([2], "uint8")


@pytest.mark.parametrize(
    ("call", "clue"),
    [
        (lambda: paddle.to_tensor([1, 300], "uint8"), "300 does not fit uint8"),
        (lambda: paddle.to_tensor(-1, "uint8"), "-1 does not fit uint8"),
        (lambda: paddle.to_tensor([2**63], "int64"), f"{2**63} does not fit int64"),
        (lambda: paddle.to_tensor([-1, 2**63]), f"{2**63} does not fit int64"),
        (lambda: paddle.to_tensor([np.nan], "int32"), "nan.* does not fit int32"),
        (lambda: paddle.to_tensor([1e30], "int64"), "30.* does not fit int64"),
        (lambda: paddle.to_tensor([1]) + 2**63, f"{2**63} does not fit int64"),
        (lambda: paddle.arange(300, dtype="uint8"), "299 does not fit uint8"),
        (lambda: paddle.arange(2**63 - 1, 2**63 + 1), f"{2**63} does not fit int64"),
        (lambda: paddle.linspace(-1, 5, 3, "uint8"), "-1 does not fit uint8"),
        (lambda: _bytes().masked_fill(_bytes() == 0, -1), "-1 does not fit uint8"),
        (lambda: paddle.arange(2).masked_fill(_bytes(), np.nan), "nan does not fit int64"),
        (lambda: _bytes().fill_(np.int64(256)), "256 does not fit uint8"),
        (lambda: _bytes().copy_(np.array([1, 256])), "256 does not fit uint8"),
        (lambda: _bytes().set_value([1, 256]), "256 does not fit uint8"),
    ],
)
def test_a_number_that_does_not_fit_is_refused(call, clue):
    with pytest.raises(ValueError, match=clue):
        call()


FINE = 1 + 1e-12


class WithArrayMethod:
    def __init__(self, dtype="float64"):
        self.values = np.array([FINE], dtype)

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)


class WithArrayInterface:
    values = np.array([FINE])
    __array_interface__ = values.__array_interface__


@pytest.mark.parametrize(
    "make",
    [
        lambda: paddle.to_tensor(WithArrayMethod()),
        lambda: paddle.to_tensor(WithArrayInterface()),
        lambda: paddle.to_tensor(array.array("d", [FINE])),
        lambda: paddle.to_tensor(memoryview(np.array([FINE]))),
        lambda: paddle.to_tensor([[paddle.to_tensor(FINE, "float64")]]),
        lambda: paddle.to_tensor([FINE], "float64"),
        lambda: paddle.Tensor(WithArrayMethod()),
        lambda: paddle.assign(WithArrayMethod()),
        lambda: paddle.assign([FINE], paddle.zeros([1], "float64")),
        lambda: paddle.where(paddle.to_tensor(True), FINE, np.zeros(1)),
        lambda: paddle.zeros([1], "float64").masked_fill(paddle.to_tensor(True), FINE),
        lambda: paddle.linspace(1e20, FINE, 3, "float64")[-1],
    ],
)
def test_float64_keeps_its_precision(make):
    assert make().item() == FINE


@pytest.mark.parametrize(
    "data", [[FINE], [np.array([FINE])], collections.deque([FINE]), WithArrayMethod("float16")]
)
def test_other_floats_get_the_default_dtype(data):
    assert paddle.to_tensor(data).dtype == "float32"
