"""An export warns of each branch on an open size, and of nothing else."""

import pytest
from support.networks import Attends, small_resnet

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.static import InputSpec

IMAGES, ROWS = InputSpec([None, 3, None, None]), InputSpec([None, None])


@pytest.fixture(params=[paddle.onnx.export, paddle.jit.save], ids=["onnx", "saved"])
def export(request, tmp_path):
    return lambda model, *specs: request.param(model, tmp_path / "model", specs)


BRANCHES = {
    "one size": lambda b, n: n == 7,
    "one batch": lambda b, n: b != 3,
    "a large size": lambda b, n: n == 123_457,
    "a far limit": lambda b, n: n > 10**9,
    "a narrow range": lambda b, n: 40 < n < 43,
    "a short input": lambda b, n: n < 4,
    "no rows": lambda b, n: not b,
    "a remainder": lambda b, n: n % 8 == 5,
    "a rare remainder": lambda b, n: (n + 5) % 1000 == 0,
    "a distance": lambda b, n: abs(n - 50_000) < 3,
    "a quotient": lambda b, n: int(n // 5000),
    "a product": lambda b, n: b * n == 6000,
    "a sum": lambda b, n: b + n < 2,
    "two sizes": lambda b, n: b == n,
    "a list": lambda b, n: n in (5, 9),
    "the lesser": lambda b, n: min(n, 512) is n,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_a_branch(name, export):
    with pytest.warns(UserWarning, match=r"only while .*x.shape.*test_size_branches.py:\d+"):
        export(lambda x: x * 2 if BRANCHES[name](*x.shape) else x * 1, ROWS)


def test_a_branch_on_a_whole_shape(export):
    with pytest.warns(UserWarning, match=r"only while x.shape\[0\] == y.shape\[0\]"):
        export(lambda x, y: x + y if x.shape == y.shape else x * 1, ROWS, ROWS)


def test_a_branch_to_where_the_traced_ops_would_fail(export):
    with pytest.warns(UserWarning, match=r"only while x.shape\[1\] > 5"):
        export(lambda x: x[:, 5] if x.shape[1] > 5 else x[:, 0], ROWS)


def test_a_branch_that_repeats_a_check_of_ours(export):
    def model(x):
        flat = x.reshape([x.shape[0], -1])
        return flat * 2 if x.shape[0] == 0 else flat

    with pytest.warns(UserWarning, match=r"only while not x.shape\[0\] == 0"):
        export(model, ROWS)


@pytest.mark.parametrize("threshold", [0, 1])
def test_a_branch_on_how_many_elements_were_chosen(threshold, export):
    def model(x):
        chosen = x[x > threshold]
        return x.sum() if chosen.shape[0] == 0 else chosen.sum()

    with pytest.warns(UserWarning, match="only while .*nonzero"):
        export(model, ROWS)


def test_a_branch_within_one_of_our_functions(export):
    with pytest.warns(UserWarning, match=r"only while not x.shape\[0\] == 1"):
        export(lambda x: x.squeeze(), ROWS)


def test_each_line_is_named_once(export):
    def model(x):
        for limit in 50, 60, 70:
            x = x + 1 if x.shape[1] < limit else x
        return x * 2 if x.shape[0] > 9 else x

    with pytest.warns(UserWarning, match="only while") as told:
        export(model, ROWS)
    assert [str(each.message).split("while ")[1].split(",")[0] for each in told] == [
        "x.shape[1] < 50",
        "not x.shape[0] > 9",
    ]


def pools():
    return nn.Sequential(nn.MaxPool2D(3, 2), nn.Conv2D(3, 2, 5), nn.AvgPool2D(2), nn.Flatten())


def attention():
    model = Attends().eval()
    return lambda ids: model(ids, 0.5)["scores"]


UNBRANCHED = {
    "resnet": (small_resnet, [IMAGES]),
    "pools": (pools, [IMAGES]),
    "attention": (attention, [InputSpec([None, None], "int64")]),
    "resizing": (lambda: lambda x: F.interpolate(x, [n // 2 for n in x.shape[2:]]), [IMAGES]),
    "stacking": (lambda: lambda x, y: paddle.stack([x, y]), [ROWS, ROWS]),
    "a loss": (lambda: F.binary_cross_entropy_with_logits, [ROWS, ROWS]),
    "what no size does": (lambda: lambda x: x * 2 if -1 in x.shape or x.size < 0 else x, [ROWS]),
    "equal sizes": (lambda: lambda x: x * (x[:, ::-1].shape[1] == x.shape[1]), [ROWS]),
}


@pytest.mark.parametrize("name", UNBRANCHED)
def test_no_false_alarm(name, export, recwarn):
    make, specs = UNBRANCHED[name]
    export(make(), *specs)
    assert not [str(each.message) for each in recwarn]
