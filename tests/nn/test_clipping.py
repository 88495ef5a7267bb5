"""Gradients are clipped to the limit whatever their size, eagerly, in programs and in traces."""

import numpy as np
import pytest
from support.helpers import assert_close

import imperative as paddle
from imperative import fluid, nn, static
from imperative.optimizer import SGD

DIRECTION = np.array([0.6, -0.48, 0.64])  # its norm is 1
CLIPS = [nn.ClipGradByGlobalNorm, nn.ClipGradByNorm]


def weight_for(grad):
    return paddle.create_parameter(
        grad.shape, grad.dtype, default_initializer=nn.initializer.Constant(0)
    )


def stepped(clip, grad, wrap=lambda step: step):
    weight = weight_for(grad)
    optimizer = SGD(1.0, [weight], grad_clip=clip)

    def step(x):
        (weight * x).sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    step = wrap(step)
    for x in 0 * DIRECTION.astype(grad.dtype), 0 * DIRECTION.astype(grad.dtype), grad:
        step(paddle.to_tensor(x))
    return -weight.numpy()


def traced(clip, grad):
    return stepped(clip, grad, lambda step: paddle.jit.to_static(step, full_graph=True))


def in_program(clip, grad, is_fluid=False):
    main, startup = static.Program(), static.Program()
    with static.program_guard(main, startup), static.scope_guard(static.Scope()):
        weight = weight_for(grad)
        loss = (weight * static.data("x", grad.shape, grad.dtype)).sum()
        if is_fluid:
            fluid.clip.set_gradient_clip(clip)
        (fluid.optimizer.SGD(1.0) if is_fluid else SGD(1.0, grad_clip=clip)).minimize(loss)
        executor = static.Executor()
        executor.run(startup)
        return -executor.run(main, {"x": grad}, [weight])[0]


WAYS = {
    "eager": stepped,
    "traced": traced,
    "static": in_program,
    "fluid": lambda clip, grad: in_program(clip, grad, is_fluid=True),
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
every_clip = pytest.mark.parametrize("clip", CLIPS)
every_size = pytest.mark.parametrize(
    ("dtype", "half_norm", "limit"),
    [
        ("float32", 0.1, 2),
        ("float32", 5, 2),
        ("float32", 1e21, 2),
        ("float32", 2e38, 1e-12),
        ("float32", 1e-25, 1e-30),
        ("float32", 1e-25, 0),
        ("float64", 1e200, 2),
        ("float64", 1e308, 2),
        ("float64", 1e-200, 1e-210),
        ("float64", 0, 0),
    ],
)


def check_clipped(run, dtype, half_norm, limit):
    got, norm = run((2 * DIRECTION * half_norm).astype(dtype)), min(2 * half_norm, limit)
    np.testing.assert_allclose(got, DIRECTION * norm, 1e-6)


@every_way
@every_clip
@every_size
def test_a_gradient_of_any_size(way, clip, dtype, half_norm, limit):
    check_clipped(lambda grad: way(clip(limit), grad), dtype, half_norm, limit)


@pytest.mark.parametrize(("half_norm", "limit"), [(2e38, 1e-12), (1e-25, 1e-30)])
def test_on_a_gpu(half_norm, limit, gpu):
    check_clipped(lambda grad: stepped(CLIPS[0](limit), grad), "float32", half_norm, limit)


@every_way
@pytest.mark.parametrize("clip", [*CLIPS, nn.ClipGradByValue])
@pytest.mark.parametrize("spoiler", [np.nan, np.inf])
def test_a_spoiled_element_does_not_switch_clipping_off(way, clip, spoiler):
    step = way(clip(1.0), np.float32([spoiler, 400, -400]))
    assert not (abs(step) > 1).any()
    assert step[0] != 0


def test_gradients_of_several_dtypes_and_an_empty_one_share_a_norm():
    grads = [np.float32([3e30]), np.float64([-4e30]), np.zeros(0)]
    pairs = nn.ClipGradByGlobalNorm(10)([(None, paddle.to_tensor(grad)) for grad in grads])
    assert [grad.dtype for _, grad in pairs] == [grad.dtype for grad in grads]
    assert_close(np.concatenate([grad.numpy() for _, grad in pairs]), [6, -8])


@every_size
@pytest.mark.parametrize("p", [1, 2, 3, np.inf])
def test_clipping_in_place(p, dtype, half_norm, limit):
    direction = DIRECTION / np.linalg.norm(DIRECTION, p)
    weight = weight_for(grad := (DIRECTION * 2 * half_norm).astype(dtype))
    weight.grad = paddle.to_tensor(grad)
    nn.utils.clip_grad_norm_(weight, limit, p)
    norm = min(float(np.linalg.norm(2 * DIRECTION, p)) * half_norm, limit)
    np.testing.assert_allclose(weight.grad.numpy(), direction * norm, 1e-6)
