"""Each pass alone: it acts, and it changes no bit."""

import copy

import numpy as np
import pytest
from support.helpers import leaf, normal
from support.networks import small_resnet

import imperative as paddle
import imperative.nn.functional as F
import kernels_cpu
from imperative import nn, static
from imperative.ops import fused
from kernels_cpu.runtime import pool

PASSES = ["remove_dead_ops", "enable_addto", "fold_batch_norm", "fuse_epilogues", "memory_optimize"]
PASSES += ["fuse_elementwise"]


def only(main, *names):
    options = dict.fromkeys(PASSES, False)
    return static.CompiledProgram(
        main, static.BuildStrategy(**options | dict.fromkeys(names, True))
    )


@pytest.fixture
def large_buffers(monkeypatch):
    """A pool of its own, which also counts how many images it is asked for."""
    memory = pool.Pool()
    memory.images = 0

    def empty(shape, dtype, strides=None):
        memory.images += len(shape) == 4 and shape[0] == 16
        return memory.empty(shape, dtype, strides)

    monkeypatch.setattr(pool, "empty", empty)
    return memory


@pytest.fixture
def flag():
    before = paddle.get_flags("FLAGS_max_inplace_grad_add")
    yield lambda value: paddle.set_flags({"FLAGS_max_inplace_grad_add": value})
    paddle.set_flags(before)


def test_dead_ops_do_not_run_but_updates_do(kernel_calls):
    norm, main = nn.BatchNorm1D(2), static.Program()
    with static.program_guard(main):
        x = static.data("x", [2, 2])
        wanted, _ = x.exp(), norm(x).sin()
    for names, dead in ((), 1), (["remove_dead_ops"], 0):
        kernel_calls.clear()
        static.Executor().run(only(main, *names), {"x": normal(2, 2)}, [wanted])
        counts = [kernel_calls[name] for name in ("exp", "moving_average", "batch_norm", "sin")]
        assert counts == [1, 2, dead, dead]


def test_buffers_are_reused_but_not_those_that_are_still_needed(large_buffers):
    main, image = static.Program(), paddle.to_tensor(normal(16, 8, 16, 16))
    with static.program_guard(main):
        y = x = static.data("x", image.shape)
        for i in range(10):
            y = F.relu(y * 1.5 + x).tanh()
            if i == 4:
                kept = y[1:]
        y = y + y.transpose([0, 1, 3, 2])
    results, peaks = [], []
    for names in ["memory_optimize"], []:
        large_buffers.images = 0
        results.append(static.Executor().run(only(main, *names), {"x": image}, [y, kept]))
        peaks.append((large_buffers.peak_bytes // (image.size * 4), large_buffers.images))
    assert peaks[0][0] <= 7 < 40 < peaks[1][0]
    assert peaks[0][1] <= peaks[1][1] - 20
    np.testing.assert_equal(*results)
    np.testing.assert_array_equal(image, normal(16, 8, 16, 16))


@pytest.mark.parametrize(("limit", "fused"), [(0, 0), (2, 1), (3, 2), (8, 3)])
def test_addto_removes_sums_and_their_buffers(limit, fused, flag, kernel_calls, large_buffers):
    convs, main = [nn.Conv2D(8, 8, 3, padding=1) for _ in range(4)], static.Program()
    with static.program_guard(main):
        x = static.data("x", [16, 8, 16, 16])
        x.stop_gradient = False
        static.append_backward(paddle.concat([conv(x) for conv in convs]).tanh().sum())
    flag(limit)
    results, images = [], []
    for compiled, sums in (only(main), 3), (only(main, "enable_addto"), 3 - fused):
        kernel_calls.clear()
        large_buffers.images = 0
        results += static.Executor().run(compiled, {"x": normal(*x.shape)}, ["x@GRAD"])
        images.append(large_buffers.images)
        assert [op.type for op in compiled.optimized("x@GRAD").ops].count("add") == sums
    assert images[0] - images[1] == 2 * fused  # the convolution's own result, and the sum's
    np.testing.assert_array_equal(*results)


def test_addto_leaves_a_gradient_that_is_fetched():
    conv, main = nn.Conv2D(2, 2, 1), static.Program()
    with static.program_guard(main):
        x = static.data("x", [1, 2, 3, 3])
        x.stop_gradient = False
        total = conv(x) + x
        static.append_backward(total.sin())
    fetches = ["x@GRAD", f"{total.name}@GRAD"]
    feed = {"x": normal(1, 2, 3, 3)}
    on, off = (static.Executor().run(only(main, *n), feed, fetches) for n in (["enable_addto"], []))
    np.testing.assert_equal(on, off)


def test_training_is_bit_identical_under_every_choice_of_passes():
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup):
        loss = small_resnet()(static.data("x", [-1, 3, 32, 32])).square().mean()
        paddle.optimizer.Momentum(0.01).minimize(loss)
    assert str(only(main, "enable_addto").optimized()).count("accumulate=") == 2
    results = []
    for chosen in [], *[[name] for name in PASSES], PASSES:
        paddle.seed(1)
        executor, scope = static.Executor(), static.Scope()
        executor.run(startup, scope=scope)
        for _ in range(3):
            feed, fetches = {"x": normal(4, 3, 32, 32)}, [loss, *main.all_parameters()]
            got = executor.run(only(main, *chosen), feed, fetches, scope=scope)
        results.append([array.tobytes() for array in got])
    assert all(result == results[0] for result in results)


def settled_resnet():
    """With running statistics and scales that are not the neutral ones."""
    model = small_resnet()
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.set_value(paddle.rand(parameter.shape) + 0.1)
    return model.eval()


@pytest.mark.parametrize("names", [["fold_batch_norm"], ["fuse_epilogues"], PASSES])
def test_fusions_remove_ops_from_inference(names, device):
    model, main, x = settled_resnet(), static.Program(), normal(2, 3, 12, 12)
    with static.program_guard(main):
        out = model(static.data("x", [-1, 3, 12, 12]))
    kinds = [op.type for op in only(main, *names).optimized(out).ops]
    assert ("batch_norm" in kinds) == ("fold_batch_norm" not in names)
    assert ("relu" in kinds) == ("fuse_epilogues" not in names)
    (got,) = static.Executor().run(only(main, *names), {"x": x}, [out])
    np.testing.assert_array_equal(got, model(paddle.to_tensor(x)))


def test_a_value_that_is_fetched_is_not_fused_away():
    conv, norm, main = nn.Conv2D(2, 2, 1), nn.BatchNorm2D(2).eval(), static.Program()
    with static.program_guard(main):
        between = conv(static.data("x", [1, 2, 3, 3]))
        out = F.relu(norm(between))
    kinds = [op.type for op in static.CompiledProgram(main).optimized([between, out]).ops]
    assert ("conv2d" in kinds, "batch_norm" in kinds, "relu" in kinds) == (True, True, False)


def test_a_folded_trace_follows_the_weights_and_still_has_gradients(kernel_calls):
    model, x = settled_resnet(), paddle.randn([2, 3, 12, 12])
    traced = paddle.jit.to_static(copy.deepcopy(model))
    for _ in range(3):
        with paddle.no_grad():
            kernel_calls.clear()
            got = traced(x)
            folded = kernel_calls["fused_conv2d"], kernel_calls["batch_norm"]
            np.testing.assert_array_equal(got, model(x))
        for each in traced, model:
            each(x).square().sum().backward()
            paddle.optimizer.SGD(1e-6, each.parameters()).step()
            each.train()(x)
            each.eval()
        np.testing.assert_equal(*[[p.numpy() for p in m.parameters()] for m in (traced, model)])
    assert folded[0] > folded[1] == 0


def test_check_trace_holds_the_folding_to_its_word(monkeypatch):
    model, x = settled_resnet(), paddle.randn([2, 3, 8, 8])
    assert "after 8 passes" in paddle.check_trace(model, [x]).summary
    kernel = getattr(kernels_cpu.kernels, name := fused.FusedConv2d.kernel)
    monkeypatch.setattr(
        kernels_cpu.kernels, name, lambda *a, **k: kernel(*a, **k | {"epsilon": 1e-3})
    )
    with pytest.raises(paddle.TraceMismatch, match="the pass fold_batch_norm"):
        paddle.check_trace(model, [x])


def test_fusions_keep_the_order_in_which_gradients_are_added():
    conv, norm = nn.Conv2D(3, 3, 1), nn.BatchNorm2D(3).eval()

    def function(x):
        total, mixed, others = x + 1, conv(x), (x.sin(), x.tanh())
        return F.relu(total) * F.relu(norm(mixed)) + others[0] + others[1]

    traced, x = paddle.jit.to_static(function), leaf(normal(4, 3, 9, 9))
    want, *got = (paddle.grad(each(x), x)[0].tolist() for each in (function, traced, traced))
    assert got == [want, want]


def test_a_replay_that_fails_moves_no_statistics():
    norm = nn.BatchNorm1D(2)
    loss = paddle.jit.to_static(lambda x, labels: F.cross_entropy(norm(x), labels))
    x = paddle.ones([1, 2]) * paddle.arange(1.0, 4.0)[:, None]
    for _ in range(2):
        loss(x, paddle.to_tensor([0, 1, 1]))
    with pytest.raises(IndexError, match="label"):
        loss(x, paddle.to_tensor([0, 1, 5]))
    np.testing.assert_allclose(norm._mean, [2 * (1 - 0.9**2)] * 2, 1e-6)


def test_addto_moves_no_op_past_a_write_to_what_it_reads():
    """The gradient of `total` is read for `second`, and is also where that of `first` adds up."""
    convs, main = [nn.Conv2D(2, 2, 1) for _ in range(2)], static.Program()
    with static.program_guard(main):
        x = static.data("x", [1, 2, 3, 3])
        x.stop_gradient = False
        first, second = (F.max_pool2d(x, 1) for _ in range(2))  # in the kernels' layout
        early = second[...]
        side = convs[0](first)
        total = first + convs[1](second)
        static.append_backward(side.square().sum() + total.square().sum() + early.sum())
    feed = {"x": normal(1, 2, 3, 3)}
    runs = (static.Executor().run(only(main, *n), feed, ["x@GRAD"]) for n in (["enable_addto"], []))
    np.testing.assert_equal(*runs)
