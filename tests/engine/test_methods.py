"""Forms in place, keyword aliases and misspelt names."""

import builtins
import inspect
import pickle

import numpy as np
import pytest
from scipy import stats
from support.helpers import assert_close, leaf

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import flags, printing

IN_PLACE = [
    name
    for name, member in vars(paddle.Tensor).items()
    if member is getattr(paddle, name, None) and f"`{name[:-1]}`, in place." in str(member.__doc__)
]


def operands(function, dtype):
    """A tensor for each required parameter, or None if it needs something else."""
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    if any(p.name not in ("x", "y", "input", "weight") for p in required):
        return None
    shape = (3, 3, 3) if "bmm" in function.__name__ else (3, 3)
    values = np.random.default_rng(0).uniform(0.1, 0.9, (len(required), *shape))
    return [paddle.to_tensor(each * (1 if dtype == "float32" else 9), dtype) for each in values]


@pytest.mark.parametrize("name", [x for x in IN_PLACE if operands(getattr(paddle, x), "float32")])
def test_a_form_in_place_leaves_the_plain_result_in_the_tensor(name):
    is_integral = name.startswith(("bitwise", "gcd", "lcm", "ldexp"))
    x, *others = operands(getattr(paddle, name), "int64" if is_integral else "float32")
    x = x.float() if name == "ldexp_" else x
    others = [others[0][0]] if name == "fill_diagonal_tensor_" else others
    want = getattr(x.clone(), name[:-1])(*others)
    assert getattr(x, name)(*others) is x
    np.testing.assert_array_equal(x.numpy(), want.numpy(), strict=True)


def test_a_write_in_place_reaches_views_and_takes_keywords(device):
    x = paddle.ones([2, 2])
    row = x[0]
    assert paddle.multiply_(input=x, other=paddle.to_tensor([2.0, 3.0])) is x
    assert row.tolist() == [2, 3]


def test_a_reshaped_tensor_still_shares_its_memory(device):
    x = paddle.zeros([2, 3])
    column = x[:, 1]
    x.t_()[1, 0] = 5
    assert (x.shape, column.tolist()) == ([3, 2], [5, 0])


def test_an_earlier_view_keeps_its_gradient_when_its_base_is_transposed():
    a, b = leaf(np.ones((2, 2))), leaf(np.ones(2))
    x = a * 1
    row = x[0]
    x.t_()
    row.multiply_(3 * b)
    (x * paddle.to_tensor([[1, 10], [100, 1000]])).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[3, 300], [10, 1000]], [3, 300])


def test_a_trained_leaf_is_reshaped_only_without_gradients():
    weight = nn.Linear(2, 3).weight
    with pytest.raises(ValueError, match="t_: .*needs a gradient"):
        weight.t_()
    with paddle.no_grad():
        weight.t_()
    weight.sum().backward()
    assert weight.grad.shape == [3, 2]


def test_fractions_are_not_dropped_in_place():
    with pytest.raises(TypeError, match="sqrt_: cannot store float32 in int64"):
        paddle.arange(3).sqrt_()


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("uniform_", (1, 3), stats.uniform(1, 2)),
        ("normal_", (1, 3), stats.norm(1, 3)),
        ("log_normal_", (0, 0.5), stats.lognorm(0.5)),
        ("exponential_", (2,), stats.expon(scale=0.5)),
        ("cauchy_", (1, 3), stats.cauchy(1, 3)),
        ("geometric_", (0.3,), stats.geom(0.3)),
        ("bernoulli_", (0.3,), stats.bernoulli(0.3)),
        ("random_", (2, 7), stats.randint(2, 7)),
        ("random_", (7,), stats.randint(0, 7)),
    ],
)
def test_a_refill_follows_its_distribution(name, arguments, law):
    x = paddle.zeros([20_000])
    assert getattr(x, name)(*arguments) is x
    points = law.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    shares = (x.numpy()[:, None] <= points).mean(0)
    np.testing.assert_allclose(shares, law.cdf(points), atol=0.015)  # four standard errors


def test_detach_in_place():
    x = leaf([1.0]) * 2
    assert (x.detach_() is x, x.is_leaf, x.stop_gradient) == (True, True, True)
    (x.requires_grad_() * 3).backward()
    assert x.grad.tolist() == [3]


def reshaping(x):
    y = x * 2
    y.unsqueeze_(0)
    return y


def test_a_shape_changes_in_place_in_a_trace_and_a_program(fresh_programs):
    traced = paddle.jit.to_static(reshaping, full_graph=True)
    assert [traced(paddle.to_tensor([n])).tolist() for n in (1.0, 2.0)] == [[[2]], [[4]]]
    with pytest.raises(ValueError, match="its argument in place"):
        paddle.jit.to_static(lambda x: x.unsqueeze_(0))(paddle.ones([1]))
    with paddle.static.program_guard(program := paddle.static.Program()):
        out = reshaping(paddle.static.data("x", [-1]))
    (got,) = paddle.static.Executor().run(program, {"x": np.float32([1, 2])}, [out])
    assert got.tolist() == [[2, 4]]


def test_contiguous_copies_only_what_is_not():
    x = paddle.ones([2, 3])
    assert x.contiguous() is x
    assert x.T.contiguous().zero_().is_contiguous()
    assert x.min() == 1


def test_a_tensor_names_its_device(device):
    x = paddle.ones([1])
    want = ("cpu", None, -1) if device == "cpu" else ("cuda", device.index, device.index)
    assert (x.device.type, x.device.index, x.get_device()) == want
    assert paddle.zeros([1], device=x.device).place == x.cpu().to(x.device).place == x.place


def test_size_is_a_plain_number_to_other_code():
    x = paddle.ones([2, 3])
    assert type(pickle.loads(pickle.dumps(x.size))) is int
    assert (x / x.size).dtype == paddle.float32
    assert x.reshape([x.size]).shape == paddle.zeros(x.size).shape == [6]


def test_out_takes_several_results_and_an_empty_tensor_grows():
    out = paddle.empty([0]), paddle.zeros([1], "int64")
    assert paddle.topk(paddle.to_tensor([3.0, 7.0]), 1, out=out)[0] is out[0]
    assert [each.tolist() for each in out] == [[7], [1]]
    with pytest.raises(ValueError, match=r"must have shape \[1\]"):
        paddle.exp(paddle.ones([2]), out=paddle.zeros([1]))


def test_a_parameter_is_not_taken_for_an_alias():
    x = paddle.ones([1, 1, 2, 2])
    assert F.interpolate(input=x, size=[4, 4]).shape == [1, 1, 4, 4]
    assert_close(F.mse_loss(input=x, target=3 * x), 4)


@pytest.mark.parametrize(
    ("call", "hint"),
    [
        (lambda: paddle.cumsun, "cumsum"),
        (lambda: nn.BatchNorm2d, "BatchNorm2D"),
        (lambda: F.crossentropy, "cross_entropy"),
        (lambda: paddle.ones([1]).sum(keepdims=True), "keepdim"),
        (lambda: nn.Linear(1, 1, bias_atr=False), "bias_attr"),
    ],
)
def test_a_misspelt_name_suggests_the_nearest(call, hint):
    with pytest.raises((AttributeError, TypeError), match=f"Did you mean '{hint}'"):
        call()


@pytest.mark.parametrize("module", [paddle, F, paddle.linalg], ids=lambda module: module.__name__)
def test_every_function_pickles(module):
    for function in filter(inspect.isfunction, (getattr(module, x) for x in module.__all__)):
        assert pickle.loads(pickle.dumps(function)) is function


def test_a_star_import_hides_no_more_builtins_than_the_first_release_did():
    released = {"abs", "all", "any", "bool", "max", "min", "pow", "round", "slice", "sum"}
    assert set(paddle.__all__) & set(vars(builtins)) == released


def test_print_options(monkeypatch):
    monkeypatch.setattr(printing, "_options", {})
    x = paddle.arange(1, 8) / 3
    paddle.set_printoptions(2, threshold=4, edgeitems=1)
    assert "[0.33, ..., 2.33]" in repr(x)
    paddle.set_printoptions(sci_mode=True)
    assert "[3.33e-01, ..., 2.33e+00]" in repr(x)
    assert "..." not in repr(x.numpy())


def test_a_handle_saves_as_its_tensor(tmp_path):
    paddle.save({"w": paddle.arange(3).get_tensor()}, tmp_path / "w")
    assert paddle.load(tmp_path / "w")["w"].tolist() == [0, 1, 2]


def test_paddles_own_flags_are_remembered_or_refused(monkeypatch):
    monkeypatch.setattr(flags, "_HINTS", dict(flags._HINTS))
    paddle.set_flags({"FLAGS_cudnn_exhaustive_search": True})
    assert paddle.get_flags("FLAGS_cudnn_exhaustive_search").popitem()[1] is True
    with pytest.raises(ValueError, match="FLAGS_check_nan_inf must be one of False"):
        paddle.set_flags({"FLAGS_check_nan_inf": True})


def test_a_program_gives_its_parameters_apart_from_its_other_state(fresh_programs):
    with paddle.static.program_guard(program := paddle.static.Program()):
        loss = paddle.static.nn.fc(paddle.static.data("x", [1, 2]), 1, bias_attr=False).sum()
        paddle.optimizer.Momentum().minimize(loss)
    (weight,), others = program.state_dict("param"), program.state_dict("opt")
    assert f"{weight}_velocity_0" in others
    assert len(program.state_dict()) == len(others) + 1
