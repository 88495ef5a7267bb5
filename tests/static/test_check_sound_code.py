"""Code that researchers write: a check raises no false alarm on it, and loses nothing of it."""

import numpy as np
import pytest

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.autograd import CustomOp, Spec
from imperative.core.modes import modes
from kernels_cpu.formula import SMALL


def check_with_open_batch(code, *shapes, batches=(3, 1, 4)):
    first, *others = ([paddle.randn([n, *shape]) for shape in shapes] for n in batches)
    return paddle.check_trace(code, first, check_inputs=others, quick=True)


def step_of(model):
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    def step(x):
        model(x).mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    return step


class Net(nn.Layer):
    """`between` is called with the layer and the result of its first half."""

    def __init__(self, between):
        super().__init__()
        self.first, self.last, self.between = nn.Linear(4, 4), nn.Linear(4, 2), between

    def forward(self, x):
        return self.last(self.between(self, self.first(x)))


# Open sizes


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (F.cosine_similarity, [4]),
        (lambda a, b: F.scaled_dot_product_attention(a, b, b), [3, 2, 4]),
        (lambda a, b: paddle.stack([a, b]), [4]),
        (lambda a, b: a[:1].expand([b.shape[0], 4]) * b, [4]),
        (lambda a, b: a[b > 0], [4]),
    ],
)
def test_a_function_may_take_other_ops_for_an_open_size(function, shape):
    assert "passed" in check_with_open_batch(function, shape, shape).summary


@pytest.mark.parametrize(
    "function", [lambda a: a[:1].expand([len(a), 4]), lambda a: paddle.stack([a] * len(a))]
)
def test_a_baked_size_is_found_in_such_a_function(function):
    with pytest.raises(paddle.TraceMismatch, match="a size that was baked in"):
        check_with_open_batch(function, [4])


@pytest.mark.parametrize("batches", [(2, SMALL // 4), (SMALL // 4, 2)])
def test_an_open_size_may_cross_the_threshold_for_fusing(batches):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1D(4), nn.Silu())
    assert "passed" in check_with_open_batch(model, [4], batches=batches).summary
    assert modes.fuses


def test_grad_after_a_write_to_a_slice_holds_for_an_open_batch():
    def penalty(x):
        x.stop_gradient = False
        u = x * x
        u[:, 0] = u[:, 0] * x[:, 1]
        u.T[2] = 1
        return paddle.grad(u[:, :2], x, create_graph=True)[0].square()

    assert "passed" in check_with_open_batch(penalty, [4]).summary


def test_slices_that_only_happen_to_be_alike_keep_their_own_sizes():
    def slopes(x, y):
        x.stop_gradient = y.stop_gradient = False
        u, v = x * x, y * y
        u[:, 0], v[:, 0] = 0, 0
        return paddle.grad(u.sum() + v.sum(), [x, y])

    compiled = paddle.jit.to_static(
        slopes, [paddle.static.InputSpec([None, 2])] * 2, full_graph=True
    )
    for sizes in (3, 3), (3, 3), (2, 4), (4, 2):
        inputs = [paddle.randn([n, 2]) for n in sizes]
        for x, slope in zip(inputs, compiled(*inputs), strict=True):
            np.testing.assert_allclose(slope.numpy(), x.numpy() * [0, 2], rtol=1e-6)


# What the first call sets up


class Centre(nn.Layer):
    """It takes its first shift from the data. Then that learns, or else follows the data."""

    def __init__(self, follows):
        super().__init__()
        self.shift = self.create_parameter([4], is_bias=True)
        self.is_ready, self.follows = False, follows

    def forward(self, x):
        if not self.is_ready:
            self.shift.set_value(x.mean(0))
            self.is_ready = True
        elif self.follows:
            self.shift.set_value(0.5 * (self.shift + x.mean(0)))
        return x - self.shift


@pytest.mark.parametrize("follows", [False, True])
@pytest.mark.parametrize("as_step", [False, True])
def test_a_weight_that_the_first_call_sets_is_kept_and_no_update_is(as_step, follows):
    model, x = nn.Sequential(Centre(follows), nn.Linear(4, 2)), paddle.randn([5, 4]) + 3
    before = model[1].weight.numpy()
    paddle.check_trace(step_of(model) if as_step else model, [x], quick=True)
    np.testing.assert_allclose(model[0].shift.numpy(), x.numpy().mean(0), rtol=1e-6)
    np.testing.assert_array_equal(model[1].weight.numpy(), before)


# Mismatches


def mismatch_of(code):
    with pytest.raises(paddle.TraceMismatch) as caught:
        paddle.check_trace(code, [paddle.randn([5, 4])], quick=True)
    return caught.value


def test_a_mismatch_lists_the_findings():
    mismatch = mismatch_of(Net(lambda _, h: paddle.to_tensor(h.numpy())))
    assert [(x.kind, x.paths) for x in mismatch.findings] == [("no gradient", ("Net.first",))]
    assert "finding no gradient: Net.first" in str(mismatch)


def test_a_layer_that_a_step_makes_anew_is_named_with_its_line():
    def between(_, h):
        return nn.Linear(4, 4)(h)

    mismatch = mismatch_of(step_of(Net(between)))
    assert f"py:{between.__code__.co_firstlineno + 1} makes a parameter" in str(mismatch)
    assert [x.kind for x in mismatch.findings] == ["not registered"]
    assert "full_graph" not in str(mismatch)


@pytest.mark.parametrize(
    "drops", [lambda: paddle.rand([1]).item() < 1e-6, lambda: paddle.rand([]) < 1e-6]
)
def test_a_python_branch_on_a_random_tensor_is_always_found(drops):
    mismatch = mismatch_of(Net(lambda _, h: h if drops() else h.tanh()))
    assert "Python reads a random tensor" in str(mismatch)


def test_a_result_of_dropout_may_be_logged():
    def between(layer, h):
        h = F.dropout(h, 0.5, training=layer.training)
        layer.total = h.sum().item()
        return h

    assert len(paddle.check_trace(Net(between), [paddle.randn([5, 4])], quick=True).reads) == 1


def test_a_nan_behind_where_is_blamed_on_the_op_that_gives_it():
    model = Net(lambda _, h: paddle.where(h > 0, h.sqrt(), h))
    (finding,) = paddle.check_trace(model, [paddle.randn([5, 4])], quick=True).findings
    assert "the gradient of sqrt" in finding.problem


# An input that has no gradient


class LookUp(CustomOp):
    @staticmethod
    def infer(table, at):
        return Spec(at.shape, table.dtype)

    @staticmethod
    def cpu_kernel(table, at, out):
        out[:] = table[at.astype(int)]

    @staticmethod
    def cpu_grad_kernel(dout, at, dtable):
        dtable[:] = np.bincount(at.astype(int), dout, len(dtable))


@pytest.mark.parametrize("check", [paddle.check_trace, paddle.gradcheck])
def test_coordinates_need_no_gradient_rule_unless_they_ask_for_a_gradient(check):
    table, at = paddle.randn([4]), paddle.to_tensor([0.5, 2.5, 2.5])
    (note,) = check(LookUp.apply, [table, at], ranges={1: (0, 3)}).notes
    assert "not checked: the gradient of input_1" in note
    at.stop_gradient = False
    with pytest.raises(NotImplementedError, match="takes no dat"):
        check(LookUp.apply, [table, at], ranges={1: (0, 3)})
