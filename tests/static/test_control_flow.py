"""`cond`, `while_loop`, `case` and `switch_case`, and sizes that are given as tensors."""

import json
import signal
import subprocess
import sys
import types

import numpy as np
import pytest
from support.exporting import exported, reloaded
from support.helpers import assert_close

import imperative as paddle
from imperative import fluid, jit, nn, static
from imperative.nn import functional as F
from imperative.serialization import programs
from imperative.static import InputSpec
from imperative.static.nn import case, cond, switch_case, while_loop

pytestmark = pytest.mark.filterwarnings("error")


def floats(*values):
    return np.array(values, "float32")


def counter():
    return paddle.zeros([], "int64")


def safe_root(x):
    return cond(x.min() > 0, lambda: x.sqrt(), lambda: x * x)


def newton(a):
    def is_far(x):
        return (x * x - a).abs().max() > 1e-5

    return while_loop(is_far, lambda x: (x + a / x) / 2, [paddle.ones_like(a)])[0]


def nested(x):
    def body(i, state):
        total, rows = state["total"], state["rows"]
        row = cond(x[i] > 0, lambda: x[i].exp(), lambda: repeated(x[i]))
        return i + 1, {"rows": paddle.concat([rows, row[None]]), "total": total + row}

    def repeated(y):
        return while_loop(lambda n, z: n < 2, lambda n, z: (n + 1, z * y), [0, y])[1]

    start = {"total": paddle.zeros([]), "rows": paddle.zeros([0])}
    _, state = while_loop(lambda i, _: i < paddle.shape(x)[0], body, [counter(), start])
    return state["rows"] * state["total"]


def other_sizes(x):
    count = x.shape[0]
    return cond(x.sum() > 0, lambda: paddle.ones([count, 2]), lambda: x[x < 0][:, None]) * x[0]


def written(x):
    y, steps = x * 1, counter()

    def body(i, out):
        out[i] = x[i] * y.sum()
        cond(x[i] > 0, lambda: y.scale_(0.5) is None, lambda: paddle.increment(steps) is None)
        return paddle.increment(i), out

    i, out = counter(), paddle.zeros_like(x)
    while_loop(lambda i, _: i < x.shape[0], body, [i, out])
    return out + y + steps + i


def chosen(x):
    index = (x > 0).sum()
    first = case([(x[0] > 2, lambda: x * 2), (x[0] > 0, lambda: x.sin())], lambda: -x)
    return switch_case(index, [(0, lambda: first + 1), (2, lambda: first * x)])


def stopped(x):
    def scaled():
        scale = x * 2
        scale.stop_gradient = True
        return x * scale

    return cond(x.sum() > 0, scaled, lambda: x) + number(x)


def number(x):
    return cond(x[0] > 2, lambda: x[0], lambda: cond(x[0] > 0, lambda: 1, lambda: 2.5))


def sized(x):
    n = (x > 0).sum() + 1
    images = x[None, None, None].expand([1, 1, n, -1])
    parts = [
        x[:n],
        x[-n:],
        paddle.arange(n) * x[n - 2],
        paddle.full([n, 2], 3.0) + paddle.zeros(paddle.stack([n, n // n])),
        x.tile([n]).reshape([n, -1]),
        x.tile([2]).reshape(paddle.concat([paddle.shape(x) * 1, paddle.to_tensor([-1])])),
        F.interpolate(images, paddle.stack([n * 2, n + 1])),
    ]
    return paddle.concat([part.flatten() for part in parts])


MIXED = floats(3, 1, -2), floats(-1, -2), floats(0.5, 1, 2, 4)
POSITIVE = floats(2, 9), floats(0.7), floats(0.5, 30, 4)
every_function = pytest.mark.parametrize(
    ("function", "arrays"),
    [
        pytest.param(f, POSITIVE if f is newton else MIXED, id=f.__name__)
        for f in (safe_root, newton, nested, other_sizes, written, chosen, stopped, sized)
    ],
)
OPEN = [InputSpec([None])]


def with_gradient(function, array):
    x = paddle.to_tensor(array, stop_gradient=False)
    y = function(x)
    return y, paddle.grad(y.square(), x)[0]


def assert_agrees(function, eager, arrays):
    for array in arrays:
        for got, want in zip(function(array), with_gradient(eager, array), strict=True):
            assert np.isfinite(np.asarray(got)).all()
            assert_close(got, want, 1e-5, 1e-6)


@pytest.fixture
def main():
    program = static.Program()
    with static.program_guard(program, static.Program()), static.scope_guard(static.Scope()):
        yield program


@pytest.mark.exhaustive_if_emulated
@every_function
def test_in_a_program(function, arrays, device):
    with static.program_guard(main := static.Program()):
        x = static.data("x", [-1])
        y = function(x)
        fetches = [y, *static.gradients(y.square(), x)]
    executor = static.Executor()
    assert_agrees(lambda array: executor.run(main, {"x": array}, fetches), function, arrays)


@every_function
def test_one_trace_serves_all_values_and_sizes(function, arrays):
    traced = jit.to_static(function, OPEN, full_graph=True)
    assert_agrees(lambda array: with_gradient(traced, array), function, arrays[:1])
    first = traced.main_program
    assert_agrees(lambda array: with_gradient(traced, array), function, arrays)
    assert traced.main_program is first


@every_function
def test_saved_and_saved_again(function, arrays, tmp_path):
    loaded = reloaded(reloaded(function, tmp_path, OPEN), tmp_path)
    assert_agrees(lambda array: with_gradient(loaded, array), function, arrays)


@every_function
@pytest.mark.parametrize("opset", [11, 17])
def test_exported(function, arrays, opset, tmp_path):
    run = exported(function, tmp_path, OPEN, opset_version=opset)
    for array in arrays:
        assert_close(run(array)[0], function(paddle.to_tensor(array)), 1e-5, 1e-6)


@every_function
def test_checked(function, arrays):
    report = paddle.check_trace(
        function, arrays[:1], check_inputs=arrays[1:2], numeric=function not in (stopped, newton)
    )
    assert not report.reads


def test_second_derivatives():
    def cubed(x):
        return while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), [0, x])[1]

    with static.program_guard(main := static.Program()):
        x = static.data("x", [2])
        (curvature,) = static.gradients(static.gradients(cubed(x), x), x)
    assert static.Executor().run(main, {"x": floats(1, 2)}, curvature)[0].tolist() == [6, 12]
    traced = jit.to_static(cubed, full_graph=True)
    for _ in range(2):
        x = paddle.to_tensor([1.0, 2.0], stop_gradient=False)
        (slope,) = paddle.grad(traced(x), x, create_graph=True)
        assert paddle.grad(slope, x)[0].tolist() == [6, 12]


class Decoder(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7)

    def forward(self, ids, limit):
        def goes_on(ids, cache):
            return (paddle.shape(ids)[1] < limit) & (ids[:, -1] != 0).any()

        def step(ids, cache):
            last = self.embed(ids[:, -1:]) + (ids.shape[1] - 1)
            cache = paddle.concat([cache, last.sin()], 1)
            mixed = F.softmax(last @ cache.transpose([0, 2, 1])) @ cache
            return paddle.concat([ids, self.head(mixed).argmax(-1)], 1), cache

        return while_loop(goes_on, step, [ids, self.embed(ids)])[0]


def test_a_greedy_decoder(tmp_path):
    paddle.seed(1)
    model, spec = Decoder(), [InputSpec([None, None], "int64"), InputSpec([], "int64")]
    model.head.bias.set_value(floats(-9, 0, 0, 0, 0, 0, 0))
    traced = jit.to_static(model.forward, spec, full_graph=True)
    loaded, onnx = reloaded(model, tmp_path, spec), exported(model, tmp_path, spec)
    for ids, limit, length in ([[1], [2]], 6, 6), ([[3, 4, 5]], 9, 9), ([[1, 0]], 9, 2):
        inputs = paddle.to_tensor(ids), paddle.to_tensor(limit)
        want = model(*inputs)
        assert want.shape[1] == length
        for got in traced(*inputs), loaded(*inputs), onnx(*inputs)[0]:
            assert got.tolist() == want.tolist()


class Gated(nn.Layer):
    def __init__(self):
        super().__init__()
        self.left = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1D(2), nn.Dropout(0.3))
        self.right = nn.Linear(3, 2)

    def forward(self, x):
        noise = paddle.rand([]) * self.training
        return cond(x.sum() > 0, lambda: self.left(x), lambda: self.right(x)) + noise


BATCHES = [np.linspace(0, 1, 12, dtype="float32").reshape(4, 3) ** 2 * k for k in (1, -1, 2, 3)]


def trained(make_step):
    paddle.seed(0)
    model = Gated()
    step = make_step(model, paddle.optimizer.SGD(0.1, model.parameters()))
    paddle.seed(1)
    losses = [float(step(paddle.to_tensor(batch))) for batch in BATCHES]
    return [losses, paddle.rand([]), *model.state_dict().values()]


def eager_step(model, optimizer):
    def step(x):
        loss = model(x).tanh().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return step


def static_step(model, optimizer):
    with static.program_guard(main := static.Program(), startup := static.Program()):
        loss = model(static.data("x", [-1, 3])).tanh().square().mean()
        optimizer.minimize(loss)
    static.Executor().run(startup)
    return lambda x: static.Executor().run(main, {"x": x}, loss)[0]


@pytest.mark.parametrize(
    "make_step",
    [
        static_step,
        lambda model, optimizer: eager_step(jit.to_static(model, full_graph=True), optimizer),
        lambda *both: jit.to_static(eager_step(*both), full_graph=True),
    ],
    ids=["program", "trace", "whole step"],
)
def test_training_with_statistics_and_dropout_in_a_branch(make_step):
    for got, want in zip(trained(make_step), trained(eager_step), strict=True):
        assert_close(got, want, 1e-5, 1e-6)


@pytest.mark.parametrize("set_to_zero", [True, False])
def test_a_whole_step_skips_the_parameters_that_eager_code_does(set_to_zero):
    def weights(compiled):
        paddle.seed(0)
        before, left, right = layers = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])
        optimizer = paddle.optimizer.Momentum(0.1, 0.9, layers.parameters(), weight_decay=0.5)

        def step(x):
            y = before(x)
            cond(x.sum() > 0, lambda: left(x), lambda: right(y)).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad(set_to_zero)

        step = compiled(step)
        for sign in 1, 1, 1, -1, 1, -1, -1, 1, 1:
            step(paddle.to_tensor(sign * BATCHES[0]))
            yield from (each.numpy() for each in layers.parameters())

    traced = list(weights(jit.to_static(full_graph=True)))
    for got, want in zip(traced, list(weights(lambda step: step)), strict=True):
        assert_close(got, want, 1e-5, 1e-6)


def test_a_program_gives_the_other_branch_zeros_as_paddle_does(main):
    x, weight = static.data("x", [1]), paddle.ones([1])
    weight.stop_gradient = False
    grads = static.gradients(cond(x > 0, lambda: x * weight, lambda: x), weight)
    assert [static.Executor().run(main, {"x": floats(n)}, grads)[0] for n in (2, -2)] == [2, 0]


def test_hundreds_of_branches(tmp_path):
    def function(i):
        by_number = switch_case(i, {2 * n: lambda n=n: n for n in range(150)}, lambda: -1)
        return by_number, case([(i < n, lambda n=n: n) for n in range(30)])

    loaded = reloaded(function, tmp_path, [InputSpec([], "int32")])
    for i, want in (0, [0, 1]), (14, [7, 15]), (27, [-1, 28]), (298, [149, 29]), (-2, [-1, 0]):
        for run in function, loaded:
            assert list(map(int, run(paddle.to_tensor(i, "int32")))) == want


def test_a_case_with_plain_predicates(main):
    x = static.data("x", [1])
    y = case([(False, x.sin), (x > 0, lambda: x / 2), (True, lambda: x), (x < 0, x.cos)], x.exp)
    assert [static.Executor().run(main, {"x": floats(n)}, y)[0] for n in (2, -2)] == [1, -2]


def test_a_python_number_takes_the_dtype_that_the_body_gives_it():
    @jit.to_static(full_graph=True)
    def function(x):
        return while_loop(lambda i, s, e: i < 3, lambda i, s, e: (i + 1, s + x, s), [0, 0, 0.1])

    for _ in range(2):
        _, total, before = function(paddle.to_tensor(0.1, "float64"))
        assert (total.item(), before.item()) == (0.1 + 0.1 + 0.1, 0.2)


def test_numpys_values_as_loop_variables_and_numbers_of_branches(main):
    x, start = static.data("x", [2]), [np.int64(0), floats(1, 2)]
    _, y = while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * x), start)
    y = switch_case(x.argmax(), dict(zip(np.arange(2), [y.sin, y.neg], strict=True)))
    assert static.Executor().run(main, {"x": floats(2, 3)}, y)[0].tolist() == [-4, -18]


def test_a_loop_names_the_op_that_cannot_run(tmp_path):
    def total(x, count):
        def add(i, y):
            return i + 1, cond(i < 0, lambda: y, lambda: y + x[i])

        return while_loop(lambda i, _: i < count, add, [0, 0.0])[1]

    loaded, x = reloaded(total, tmp_path, [*OPEN, InputSpec([], "int64")]), paddle.ones([3])
    with pytest.raises(ValueError, match=r"test_control_flow.py:\d+, cannot run: index 3"):
        loaded(x, paddle.to_tensor(4))
    assert loaded(x, paddle.to_tensor(3)).item() == 3


def test_a_layer_with_a_branch_is_checked_and_left_unchanged():
    model = Gated()
    assert "passed" in paddle.check_trace(model, BATCHES[:1]).summary
    assert model.left[1]._mean.tolist() == [0, 0]


def test_a_trace_leaves_the_other_branch_without_a_gradient():
    model = jit.to_static(Gated(), full_graph=True)
    for _ in range(2):
        model(paddle.to_tensor(BATCHES[0])).sum().backward()
        assert model.right.weight.grad is None


def test_a_clone_for_testing_and_its_saved_model(main, tmp_path):
    x = static.data("x", [-1, 3])

    def normalized():
        return F.dropout(static.nn.batch_norm(x), 0.5)

    y = cond(x.sum() > 0, lambda: cond(x.max() > 0, normalized, lambda: x), lambda: -x)
    executor, feed = static.Executor(), {"x": BATCHES[0]}
    executor.run(static.default_startup_program())
    static.save_inference_model(tmp_path / "m", x, y)
    loaded, _, (target,) = static.load_inference_model(tmp_path / "m")
    for program, fetch in [(main.clone(for_test=True), y), (loaded, target)] * 2:
        assert_close(executor.run(program, feed, fetch)[0], BATCHES[0], 1e-4)
    executor.run(main, feed, y)
    assert not np.allclose(executor.run(main.clone(for_test=True), feed, y)[0], BATCHES[0])


def test_draws_in_a_loop_and_its_test(tmp_path):
    def walk(x):
        return while_loop(lambda y: paddle.rand([]) < 0.8, lambda y: y * paddle.randn([2]), [x])[0]

    def results(function):
        paddle.seed(3)
        return [each.tolist() for _ in range(4) for each in with_gradient(function, floats(1, 2))]

    want = results(walk)
    assert results(jit.to_static(walk, full_graph=True)) == want
    assert results(reloaded(walk, tmp_path, [InputSpec([2])])) == want
    assert exported(walk, tmp_path, [InputSpec([2])])(floats(0, 0))[0].tolist() == [0, 0]


def test_a_branch_that_is_not_taken_is_not_run():
    @jit.to_static(full_graph=True)
    def entry(x, i):
        return cond(i < 2, lambda: x[i], lambda: -1.0)

    x = paddle.to_tensor([4.0, 5.0])
    assert [float(entry(x, paddle.to_tensor(i))) for i in (9, 1, 2)] == [-1, 5, -1]


def test_python_state_that_a_nested_branch_reads_is_guarded():
    settings = types.SimpleNamespace(scale=2.0)

    @jit.to_static(full_graph=True)
    def function(x):
        return case([(x < 0, x.sin), (x < 1, x.cos)], lambda: x * settings.scale)

    for settings.scale in 2.0, 3.0:
        assert function(paddle.to_tensor(5.0)).item() == 5 * settings.scale


def test_a_branch_may_need_sizes_that_the_other_lacks(tmp_path):
    def function(x):
        return cond(paddle.shape(x)[2] > 3, lambda: F.max_pool1d(x, 4), lambda: x)

    spec = [InputSpec([1, 1, None])]
    for run in (
        reloaded(function, tmp_path, spec),
        lambda x: exported(function, tmp_path, spec)(x)[0],
    ):
        assert [run(paddle.ones([1, 1, n])).shape[2] for n in (2, 8)] == [2, 2]


def test_an_export_warns_of_pythons_branch_on_a_size_within_a_block(tmp_path):
    def function(x):
        return cond(x.sum() > 0, lambda: x * 2 if x.shape[0] > 1 else x, lambda: x)

    with pytest.warns(UserWarning, match=r"only while x.shape\[0\] > 1"):
        exported(function, tmp_path, OPEN)
    with pytest.raises(ValueError, match="as a plain number"):
        exported(lambda x: cond(x.sum() > 0, lambda: x * len(x), lambda: x), tmp_path, OPEN)


def test_sampling_in_a_loop():
    def sample(weights):
        def step(ids):
            return paddle.concat([ids, paddle.multinomial(weights)])

        return while_loop(lambda ids: ids.numel() < 9, step, [paddle.to_tensor([0])])[0]

    results = []
    for function in sample, jit.to_static(sample, full_graph=True):
        paddle.seed(0)
        results.append([function(paddle.ones([5])).tolist() for _ in range(2)])
    assert results[0] == results[1]


def test_passes_reach_into_blocks(main):
    x = static.data("x", [-1, 1, 4, 4])
    y = cond(x.sum() > 0, lambda: static.nn.conv2d(x, 1, 1, act="relu"), lambda: x)
    assert "relu(" in str(main)
    assert "relu(" not in str(static.CompiledProgram(main).optimized(y))


def test_printing(main):
    x = static.data("x", [-1])
    while_loop(lambda y: y.sum() < 9, lambda y: paddle.concat([y, x]), [x * 2])
    assert [line.split("  #")[0] for line in str(main).splitlines()[5:-1]] == [
        "  while_3: float32[-1] = while(multiply_2, x)",
        "    test(test/input_0: float32[-1], x: float32[-1]):",
        "      test/reduce_sum_1: float32[] = reduce_sum(test/input_0, axes=(0,), keepdim=False)",
        "      test/full_2: float32[] = full(shape=(), value=9, dtype=float32)",
        "      test/less_than_3: bool[] = less_than(test/reduce_sum_1, test/full_2)",
        "      return test/less_than_3, test/input_0",
        "    body(body/input_0: float32[-1], x: float32[-1]):",
        "      body/concat_2: float32[-1] = concat(body/input_0, x, axis=0)",
        "      return body/concat_2",
    ]


def test_fluid_has_them(main):
    layers = fluid.layers
    i, ten = (layers.fill_constant([1], "int64", n) for n in (0, 10))
    (end,) = layers.while_loop(lambda i: layers.less_than(i, ten), layers.increment, [i])
    out = layers.cond(end == ten, lambda: layers.switch_case(end, {10: lambda: ten * 2}), lambda: i)
    assert static.Executor().run(main, fetch_list=out)[0].tolist() == [20]


# What check_trace finds


def test_a_fault_in_a_branch_that_no_input_takes_is_found():
    def function(x):
        scale = 2.0 if paddle.in_dynamic_mode() else 3.0
        return cond(x[0] == 7, lambda: x * scale, lambda: x + 1)

    with pytest.raises(paddle.TraceMismatch, match=r"(?s)\(cond\).*forced to true"):
        paddle.check_trace(function, [floats(1, 2)])


# What is refused


def leaks(x):
    kept = []
    cond(x.sum() > 0, lambda: kept.append(x * 2))
    return kept[0] + 1


def assigns_another_shape(x):
    out = fluid.layers.zeros([3], "float32")
    return cond(x[0] > 0, lambda: fluid.layers.assign(x, out), lambda: x)


def writes_beside_a_view(x):
    y = x * 1
    first = y[0]
    return cond(x.sum() > 0, lambda: y.scale_(2) * first, lambda: y)


def grown(x, body):
    return while_loop(lambda y: y.sum() < 9, body, [x * 1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: cond(x > 0, lambda: x, lambda: x), "must have one element"),
        (lambda x: cond(x[0] > 0, lambda: x, lambda: x.sum()), r"float32\[2\] and float32\[\]"),
        (lambda x: cond(x[0] > 0, lambda: (x, x), lambda: x), "agree in nesting"),
        (lambda x: cond(x[0] > 0, lambda: x), r"float32\[2\] and None"),
        (lambda x: cond(x[0] > 0, x, x), "true_fn must be a function"),
        (lambda x: cond(x[0] > 0, lambda: x.reshape_([2, 1])), "shape or dtype in place"),
        (lambda x: cond(x[0] > 0, lambda: static.append_backward(x.sum())), "cannot train"),
        (assigns_another_shape, r"shape \[2\] in the place of \[3\]"),
        (leaks, "made in a branch or loop body"),
        (writes_beside_a_view, "take views inside"),
        (lambda x: grown(x, lambda y: y.astype("int32")), r"float32\[2\] and int32\[2\]"),
        (lambda x: grown(x, lambda y: (y, y)), "must return 1 loop variables, got 2"),
        (lambda x: grown(x, lambda y: y.scale_(2) + 1), "changed in place, and then replaced"),
        (lambda x: while_loop(lambda y: True, abs, [x]), "cond must give a tensor"),
        (lambda x: while_loop(lambda y: y.shape[0] > 1, lambda y: y[1:], [x]), "use paddle.shape"),
        (lambda x: switch_case(x.argsort(), [x.sin, x.cos]), "must have one element"),
        (lambda x: cond(x[0] > 0, lambda: 2, lambda: x[0] > 1), r"int64\[\] and bool\[\]"),
        (lambda x: grown(x, lambda y: y if y[0] > 0 and y[1] > 0 else -y), r"as &, \| and ~"),
        (lambda x: while_loop(len, lambda ys: [[*ys, x]], [[]]), "a list cannot grow"),
        (lambda x: while_loop(abs, abs, []), "is empty"),
        (lambda x: while_loop(abs, abs, x), "must be a list"),
        (lambda x: case([x[0] > 0]), "list of .predicate, function. pairs"),
        (lambda x: switch_case(x[0], [x.sin]), "one integer"),
        (lambda x: switch_case(x.argmax(), [(1, x.sin), (1, x.cos)]), "a number of its own"),
    ],
)
def test_refused_in_a_program(function, message, main):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        function(static.data("x", [2]))


def reads_in_a_branch(x):
    return cond(x.sum() > 0, lambda: x * float(x[0]), lambda: x)


def branches_on_a_growing_size(x):
    return grown(x, lambda y: paddle.concat([y, y + 1 if y.shape[0] == 1 else y]))[0]


def counts_in_python(x):
    count, rows = 0, []

    def doubled(y):
        nonlocal count
        count += 1
        rows.append(y)
        return y * 2

    return grown(x, doubled)[0] * count + sum(rows)


def gives_two_ranks(x):
    return cond(x.sum() > 0, lambda: x, lambda: x.sum())


@pytest.mark.parametrize(
    "function", [reads_in_a_branch, branches_on_a_growing_size, counts_in_python, gives_two_ranks]
)
def test_what_cannot_be_an_op_runs_eagerly(function):
    traced, x = jit.to_static(function), paddle.to_tensor([2.0])
    with pytest.warns(UserWarning, match="with code that cannot be traced"):
        assert traced(x).tolist() == function(x).tolist()
    assert traced(x + 1).tolist() == function(x + 1).tolist()


def test_pythons_own_branch_is_told_how_to_write_it(tmp_path):
    def function(x):
        return x if x.sum() > 0 else -x

    advice = r"static\.nn\.cond\(.*static\.nn\.while_loop\("
    with pytest.warns(UserWarning, match=advice):
        jit.to_static(function)(paddle.ones([2]))
    with pytest.raises(RuntimeError, match=advice):
        jit.save(function, tmp_path / "m", OPEN)
    with static.program_guard(static.Program()), pytest.raises(RuntimeError, match=advice):
        function(static.data("x", [2]))


# Unknown sizes


def test_an_open_axis_may_be_longer_than_any_stand_in(main):
    x = static.data("x", [-1], "uint8")
    feed = {"x": np.full(3_000_000, 7, "uint8")}
    assert static.Executor().run(main, feed, x[2_500_000])[0] == 7


@pytest.mark.parametrize(
    "function",
    [
        lambda x: paddle.fft.rfft(x, 3).abs(),
        lambda x: x[:1].put_along_axis(paddle.zeros_like(x, "int64"), x, 0, "mul"),
        lambda x: paddle.topk(paddle.arange(9.0), (x > 0).sum() + 1)[0],
    ],
)
def test_no_result_rests_on_how_large_a_size_is(function):
    with static.program_guard(main := static.Program()):
        y = function(static.data("x", [-1]))
    for array in MIXED:
        got = static.Executor().run(main, {"x": array}, y)[0]
        assert_close(got, function(paddle.to_tensor(array)), 1e-5, 1e-6)


def test_a_size_that_a_function_would_refuse_is_refused_in_the_run(main):
    zeros = paddle.zeros([static.data("n", [], "int64")])
    assert static.Executor().run(main, {"n": 2}, zeros)[0].tolist() == [0, 0]
    with pytest.raises(ValueError, match=r"relies on not .* < 0"):
        static.Executor().run(main, {"n": -2}, zeros)


def test_comparing_a_size_that_grows(tmp_path):
    def function(x):
        def step(y):
            more = cond(y.shape[0] % 2 != 0, lambda: y[-1:] + 1, lambda: y[-1:] * 3)
            return paddle.concat([y, more])

        return while_loop(lambda y: (y.shape[0] < 6) & (y.shape[0] <= 2 * x.shape[0]), step, [x])[0]

    onnx = exported(function, tmp_path, OPEN)
    traced, loaded = (
        jit.to_static(function, OPEN, full_graph=True),
        reloaded(function, tmp_path, OPEN),
    )
    for start, want in ([1], [1, 2, 6]), ([0, 0, 1], [0, 0, 1, 2, 6, 7]), ([5] * 7, [5] * 7):
        for run in function, traced, loaded, lambda x: onnx(x)[0]:
            assert run(paddle.to_tensor(floats(*start))).tolist() == want


def test_cutting_at_a_size_that_is_fed(main):
    x, n = paddle.arange(4), static.data("n", [], "int64")
    parts = [*paddle.split(x, [n, -1]), paddle.crop(x, [n], [1])]
    got = static.Executor().run(main, {"n": 3}, parts)
    assert [each.tolist() for each in got] == [[0, 1, 2], [3], [1, 2, 3]]
    with pytest.raises(ValueError, match=r"relies on .*read_size_\d+ .* >= 0"):
        static.Executor().run(main, {"n": 4}, parts)


def test_squeezing_a_size_that_grows():
    def step(y):
        return paddle.concat([y, y[-1:].squeeze()[None] + y.squeeze().ndim])

    function = jit.to_static(lambda x: grown(x, step)[0])
    assert function(paddle.to_tensor([1.0, 1.0])).tolist() == [1, 1, 2, 3, 4]
    with pytest.warns(UserWarning, match="relies on"):
        assert function(paddle.to_tensor([2.0])).tolist() == [2, 2, 3, 4]


def test_an_unknown_size_as_an_operand_of_integers(main):
    x = static.data("x", [-1, -1], "uint8")
    results = x + x.shape[0], x.astype("int32") + x.size
    got = static.Executor().run(main, {"x": np.ones((2, 1), "uint8")}, results)
    assert [each.tolist() for each in got] == [[[3], [3]]] * 2


# Files


def edited(path, edit):
    content = json.loads(path.read_text())
    edit(next(op for op in content["graphs"]["eval"]["ops"] if op["op"] == "while"))
    content["crc32"] = programs._checksum({key: content[key] for key in ("stamp", "graphs")})
    path.write_text(json.dumps(content))


def body_of(op):
    return op["attributes"]["body"]["block"]


@pytest.mark.parametrize(
    "edit",
    [
        lambda op: op["inputs"].pop(),
        lambda op: op["attributes"].update(body=3),
        lambda op: op["attributes"].update(body=op["attributes"]["test"]),
        lambda op: op["attributes"].update(test=op["attributes"]["body"]),
        lambda op: body_of(op).update(outputs=[]),
        lambda op: body_of(op).update(outputs=[1]),
        lambda op: body_of(op).update(state=[["g", "int64", [2], None]]),
        lambda op: body_of(op)["ops"][0].update(op="conv2d_weight_grad"),
        lambda op: body_of(op)["ops"][0].update(inputs=["a", "nowhere"]),
        lambda op: body_of(op)["ops"][0].update(attributes={"axis": 5}),
        lambda op: body_of(op)["ops"][-1]["outputs"][0].__setitem__(2, [900]),
        lambda op: op["outputs"][0].__setitem__(2, [900]),
    ],
)
def test_an_edited_block_is_refused(edit, tmp_path):
    jit.save(newton, tmp_path / "m", [InputSpec([2])])
    edited(tmp_path / "m.json", edit)
    with pytest.raises(ValueError, match=r"m\.json|cannot run|turns out"):
        jit.load(tmp_path / "m")(paddle.to_tensor([2.0, 3.0]))


_ENDLESS = """
import signal, sys
import imperative as paddle
from imperative.autograd import control_ops

signal.signal(signal.SIGINT, signal.default_int_handler)
model, count = paddle.jit.load(sys.argv[1]), control_ops.iterations
control_ops.iterations = lambda: print("looping", flush=True) or count()
try:
    model(paddle.to_tensor([-1.0]))
except KeyboardInterrupt:
    print(model(paddle.to_tensor([1.0])).item())
"""


def test_ctrl_c_stops_a_loaded_loop(tmp_path):
    jit.save(
        lambda x: while_loop(lambda y: y < 0, lambda y: y, [x])[0], tmp_path / "m", [InputSpec([1])]
    )
    command = [sys.executable, "-c", _ENDLESS, str(tmp_path / "m")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "looping\n"
            child.send_signal(signal.SIGINT)
            assert child.communicate(timeout=60)[0].split() == ["looping", "1.0"]
        finally:
            child.kill()
