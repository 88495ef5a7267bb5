import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal
from support.networks import small_resnet
from support.programs import batch, building, classifier

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, static
from imperative.ir import drawing
from imperative.nn.initializer import Assign, Constant
from imperative.optimizer import SGD, Adam, AdamW, Momentum, lr

run = static.Executor().run


@pytest.fixture(autouse=True)
def _own_scope():
    with static.scope_guard(static.Scope()):
        yield


def weights(model):
    return [tensor.numpy().tobytes() for tensor in model.state_dict().values()]


@pytest.mark.parametrize(
    "make",
    [
        lambda rate, **kw: SGD(rate, weight_decay=paddle.regularizer.L1Decay(0.01), **kw),
        lambda rate, **kw: Momentum(rate, grad_clip=nn.ClipGradByGlobalNorm(0.5), **kw),
        lambda rate, **kw: Adam(rate, amsgrad=True, **kw),
        lambda rate, **kw: AdamW(rate, **kw),
        lambda rate, **kw: paddle.optimizer.RMSProp(rate, momentum=0.5, centered=True, **kw),
        lambda rate, **kw: paddle.optimizer.Adagrad(rate, **kw),
        lambda rate, **kw: paddle.optimizer.Adadelta(rate, **kw),
    ],
)
def test_one_layer_class_trains_to_the_same_bits_in_both_modes(make):
    feeds = [batch(4), batch(1), batch(7, side=11), batch(4)]
    schedule, model, losses = lr.StepDecay(0.05, 2), small_resnet(), []
    optimizer = make(schedule, parameters=model.parameters())
    for feed in feeds:
        loss = F.cross_entropy(model(paddle.to_tensor(feed["x"])), paddle.to_tensor(feed["label"]))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        losses.append(loss.item())
    predicted = model.eval()(paddle.to_tensor(feeds[0]["x"]))

    paddle.seed(0)
    schedule = lr.StepDecay(0.05, 2)
    main, twin, scores, loss = classifier(lambda: make(schedule))
    twin.forward = None  # the executor must not call it
    for feed, want in zip(feeds, losses, strict=True):
        assert run(main, feed, [loss]) == [want]
        schedule.step()
    assert weights(twin) == weights(model)
    for _ in range(2):
        (got,) = run(main.clone(for_test=True), {"x": feeds[0]["x"]}, [scores])
        np.testing.assert_array_equal(got, predicted)
    assert weights(twin) == weights(model)


def unpooled(x):
    return F.max_unpool2d(*F.max_pool2d(x, 2, return_mask=True), 2, output_size=paddle.shape(x))


def warped(x):
    theta = x.mean([2, 3])[:, :2].unsqueeze(2) * paddle.ones([3])
    return F.grid_sample(x, F.affine_grid(theta, paddle.shape(x)), padding_mode="reflection")


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.Conv2DTranspose(3, 2, (3, 4), 2, 1, (1, 0)),
        lambda: unpooled,
        lambda: warped,
        lambda: lambda x: F.interpolate(F.avg_pool2d(x, 2), paddle.shape(x)[2:], mode="bilinear"),
        lambda: nn.Upsample(scale_factor=1.5, mode="bicubic"),
        lambda: nn.Sequential(nn.Pad2D(2, "reflect"), nn.PReLU(3), nn.InstanceNorm2D(3)),
        lambda: nn.Sequential(nn.GroupNorm(1, 3), nn.Conv2D(3, 4, 1), nn.PixelShuffle(2)),
        lambda: (
            lambda x, block=nn.TransformerEncoderLayer(3, 1, 5, 0): block(  # noqa: B008
                x.flatten(2).transpose([0, 2, 1])
            )
        ),
    ],
)
def test_vision_layers_take_any_batch_and_image_size(make):
    with building() as main:
        x = static.data("x", [None, 3, None, None])
        x.stop_gradient = False
        out = make()(x)
        (grad,) = static.gradients(out.sin(), x)
    paddle.seed(0)
    layer = make()
    for images in normal(2, 3, 6, 8), normal(1, 3, 9, 5):
        want = layer(given := leaf(images))
        got = run(main, {"x": images}, [out, grad])
        assert_close(got[0], want)
        assert_close(got[1], paddle.grad(want.sin(), given)[0], atol=1e-6)


def test_default_programs_and_the_mode_belong_to_the_thread():
    seen = []
    paddle.enable_static()
    try:
        x = static.data("default_x", [-1, 2])
        out = nn.Linear(2, 1, Constant(2), Constant(1))(x)
        thread = threading.Thread(target=lambda: seen.append(paddle.in_dynamic_mode()))
        thread.start()
        thread.join()
        assert (seen, paddle.in_dynamic_mode(), out.shape) == ([True], False, [-1, 1])
        run(static.default_startup_program())
        assert run(feed={"default_x": [[1, 2]]}, fetch_list=[out.name])[0].tolist() == [[7]]
    finally:
        paddle.disable_static()
    doubled = out * 2  # a variable's ops go into its program in any mode
    assert run(feed={x: paddle.ones([1, 2])}, fetch_list=doubled)[0].tolist() == [[10]]


def test_gradients_by_variable_and_by_name_also_of_intermediates():
    with building() as main:
        x, y = static.data("x", [-1]), static.data("y", [-1])
        y.stop_gradient = False
        positive = F.relu(x)
        [(picked, grad)] = static.append_backward((positive * positive * y).sum(), [positive.name])
    assert (picked.name, grad.name) == (positive.name, f"{positive.name}@GRAD")
    got = run(main, {"x": [1, 2, -1], "y": [3]}, [grad, "y@GRAD"])
    assert [array.tolist() for array in got] == [[6, 12, 0], [5]]  # y turned out to broadcast


def test_gradients_can_be_differentiated_and_append_backwards_cannot():
    with building() as main:
        x, unused = static.data("x", [2]), static.data("unused", [1])
        slope, nothing = static.gradients(x**3, [x, unused], paddle.to_tensor([1.0, 10.0]))
        (curvature,) = paddle.grad(slope, x)
        [(_, final)] = static.append_backward(x.exp(), [x])
        count = len(main.ops)
        with pytest.raises(ValueError, match="cannot be differentiated"):
            static.gradients(final, x)
        assert len(main.ops) == count
    assert nothing is None
    assert [a.tolist() for a in run(main, {"x": [1, 2]}, [slope, curvature])] == [
        [3, 120],
        [6, 120],
    ]


def test_stop_gradient_no_grad_set_and_hooks():
    with building() as main:
        x = static.data("x", [1])
        x.stop_gradient = False
        stopped, excluded, hooked = x * 10, x * 100, x * 2
        with paddle.no_grad():
            constant = x * 1000
        loss = stopped + excluded + hooked + constant + x.detach()
        stopped.stop_gradient = True
        hooked.register_hook(lambda grad: grad * 3)
        assert static.append_backward(loss, no_grad_set={excluded}) == []
    assert run(main, {"x": [1]}, ["x@GRAD"]) == [6]


def test_writes_views_and_sizes_that_depend_on_values():
    def compute(x):
        y = x * 1
        row = y[0]
        y.T[1] = row[0] * 3
        picked = y[y > 0]
        return row.sum() + picked.mean() + y[:3].reshape([-1, 1]).mean() / picked.shape[0]

    with building() as main:
        x = static.data("x", [-1, 2])
        out = compute(x)
        (grad,) = static.gradients(out, x)
    for rows in 1, 2, 5:
        values = np.abs(normal(rows, 2)) * np.where(np.arange(rows) % 2, -1, 1)[:, None].astype("f")
        tensor = paddle.to_tensor(values, stop_gradient=False)
        want = compute(tensor)
        got = run(main, {"x": values}, [out, grad])
        assert_close(got[0], want)
        assert_close(got[1], paddle.grad(want, tensor)[0])
        np.testing.assert_array_equal(values, tensor)


def test_a_write_that_may_or_may_not_be_shared_is_refused():
    with building():
        flat = (static.data("x", [-1, 2]) * 1).T.reshape([-1])
        with pytest.raises(ValueError, match="cannot tell"):
            flat[0] = 1


def test_buffers_persist_between_runs():
    class Counting(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", paddle.zeros([1]))
            self.register_buffer("total", paddle.rand([1]) + 10)

        def forward(self, x):
            self.calls.add_(1)
            self.total = self.total + x
            return self.calls * 1

    with building() as main:
        layer = Counting()
        out = layer(static.data("x", [1]))
    start = layer.total.item()
    assert [run(main, {"x": [2]}, [out])[0].item() for _ in range(3)] == [1, 2, 3]
    assert layer.total.item() == pytest.approx(start + 6)


def test_scopes_hold_their_own_parameters_which_are_shared_by_name():
    main, startup, other = static.Program(), static.Program(), static.Scope()
    with static.program_guard(main, startup):
        first, second = (nn.Linear(1, 1, paddle.ParamAttr("w", Constant(3)), False) for _ in "ab")
        loss = second(first(paddle.ones([1, 1])))
        SGD(0.5).minimize(loss)
    assert [parameter.name for parameter in main.all_parameters()] == ["w"]
    run(startup)
    run(startup, scope=other)
    assert run(main, fetch_list=[loss, second.weight]) == [9, 0]
    assert np.array(other.find_var("w").get_tensor()) == 3
    other.find_var("w").get_tensor().set(np.full((1, 1), 2), paddle.CPUPlace())
    assert run(main, fetch_list=[loss], scope=other) == [4]
    assert other.find_var("absent") is None


def test_layers_cross_between_the_modes():
    eager = nn.Linear(1, 1, Constant(2), False)
    with building() as main:
        inner = nn.Linear(1, 1)
        inner.set_state_dict({"weight": [[5]], "bias": [0]})  # before startup has run
        SGD(0.25, [eager.weight]).minimize(inner(eager(static.data("x", [1, 1]))))
    run(main, {"x": [[1]]})
    assert (eager.weight.item(), inner.weight.item()) == (0.75, 5)
    with static.program_guard(static.Program()):
        inner.bias.set_value([1])
    assert inner(paddle.ones([1, 1])).item() == 6


def test_fc_takes_its_shape_from_a_variable():
    with building() as main:
        out = nn.FC(1, Constant(2), act="relu")(static.data("x", [-1, 2, 3]))
    assert run(main, {"x": np.ones((2, 2, 3), "float32")}, [out])[0].tolist() == [[12], [12]]


def test_a_loader_feeds_a_program():
    with building() as main:
        x = static.data("x", [-1], "int64")
        total = x.sum()
        loader = paddle.io.DataLoader(range(4), [x], return_list=False, batch_size=4, shuffle=True)
        assert [run(main, feed, [total]) for feed in loader] == [[6]]


def foreign():
    with building():
        return static.data("x", [1])


@pytest.mark.parametrize(
    ("feed", "fetch", "message"),
    [
        ({"x": batch(2)["x"]}, [], "lacks 'label'"),
        (
            batch(2) | {"x": normal(2, 5, 8, 8)},
            [],
            r"'x' must be float32\[-1, 3, -1, -1\].*\[2, 5, 8, 8\]",
        ),
        (batch(2) | {"x": normal(2, 3, 8, 8, dtype="float64")}, [], "'x' must be float32.*float64"),
        (batch(2) | {"label": np.arange(3)}, [], r"'x' \[2, 3, 8, 8\], 'label' \[3\]"),
        (batch(2) | {"label": np.array([0, 10])}, [], "label.*programs.py.*label 10"),
        (batch(0), [], "'x'.*is empty"),
        (batch(2), ["nothing"], "cannot fetch 'nothing'"),
        (batch(2), ["x@GRAD"], "cannot fetch 'x@GRAD'"),
        (batch(2), [foreign], "cannot fetch x.*another program"),
    ],
)
def test_a_bad_run_names_the_variable_and_changes_nothing(feed, fetch, message):
    main, model, _, _ = classifier()
    before = weights(model)
    with pytest.raises((ValueError, IndexError), match=message):
        run(main, feed, [item() if callable(item) else item for item in fetch])
    assert weights(model) == before


def test_mistakes_while_building():
    outsider, main = foreign(), static.Program()
    with static.program_guard(main, static.Program()):
        x = static.data("y", [-1, 2])
        layer = nn.Linear(2, 2, Assign(np.eye(2)))
        out = layer(x)
        for call, message in [
            (lambda: out + outsider, "x is a variable of another program"),
            (lambda: bool(out.sum() > 0), "Fetch it with Executor.run"),
            (out.backward, "append_backward"),
            (lambda: static.data("y", [1]), "already has a variable called 'y'"),
            (lambda: nn.Linear(3, 1)(x), r"Linear.*\[-1, 2\].*\[3, 1\]"),
            (lambda: len(x), r"y.shape\[0\] must be known"),
            (SGD(0.1, layer.parameters()).step, "minimize"),
        ]:
            with pytest.raises((ValueError, RuntimeError), match=message):
                call()
        half = x.split(2)[0]
    with pytest.raises(RuntimeError, match=f"{layer.weight.name} has no value.*startup"):
        run(main, {"y": normal(2, 2)}, [out])
    with pytest.raises(ValueError, match=r"'y' \[3, 2\].*relies on"):
        run(main, {"y": normal(3, 2)}, [half])
    with pytest.warns(UserWarning, match="no inputs.*typo"):
        run(main, {"y": normal(2, 2), "typo": 1}, [half])


@pytest.mark.parametrize("has_graphviz", [False, True])
def test_printing_and_drawing(monkeypatch, tmp_path, has_graphviz):
    with building() as main:
        x = static.data('x"', [-1, 2])
        SGD(0.1).minimize(nn.Linear(2, 3, "w", False)(x).mean())
    text = str(main)
    assert 'input x": float32[-1, 2]' in text
    assert "w@GRAD: float32[2, 3] = matmul(" in text
    assert "# test_static.py:" in text
    assert main.global_block().var("w@GRAD").shape == [2, 3]
    assert "w" in [variable.name for variable in main.list_vars()]
    assert main.to_dot().count("->") == sum(len(op.reads()) for op in main.ops)
    assert "<b>x&quot;</b>" in main.to_dot()
    stand_in = tmp_path / "dot"
    stand_in.write_text('#!/bin/sh\necho "<svg>$(grep -c matmul) matmul</svg>"')
    stand_in.chmod(0o755)
    monkeypatch.setattr(drawing.shutil, "which", lambda _: stand_in if has_graphviz else None)
    assert "matmul" in "".join(ElementTree.fromstring(main._repr_svg_()).itertext())
