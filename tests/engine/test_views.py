"""Indexing, views and writes behave as in NumPy, whatever layout is hidden underneath."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from support.helpers import leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn
from imperative.core import devices

SHAPE = 2, 3, 4, 5


def channels_last(x):
    out = F.max_pool2d(x, 1)
    assert not devices.kernels_of(out._data).can_view(out._data, (out.size,))
    return out


index_arrays = arrays.arrays(
    "int64", st.sampled_from([(2,), (1,), (3, 1)]), elements=st.integers(-2, 1)
)
masks = arrays.arrays(bool, st.sampled_from([(), (2,), (3,), (2, 3), (4, 5), (5,)]))
entries = st.one_of(st.integers(-3, 3), st.slices(5), st.none(), st.just(...), index_arrays, masks)
keys = st.lists(entries, max_size=5).map(tuple)


def integers_first(key):
    """NumPy counts an integer beside an index array as one more array. Paddle applies it first."""
    if sum(k is ... for k in key) > 1:
        raise IndexError
    used = [k.ndim if isinstance(k, np.ndarray) and k.dtype == bool else k is not None for k in key]
    spare = len(SHAPE) - sum(n for n, k in zip(used, key, strict=True) if k is not ...)
    if spare < 0:
        raise IndexError
    basic, fancy = [], []
    for k, count in zip(key, used, strict=True):
        basic += [k] if type(k) is int else [slice(None)] * (spare if k is ... else count)
        fancy += [] if type(k) is int else [slice(None)] * spare if k is ... else [k]
    return (*basic, ...), (*fancy, ...)


@pytest.mark.exhaustive_if_emulated
@settings(max_examples=1000)
@given(key=keys, broadcast=st.booleans())
def test_any_key_reads_and_writes_as_in_numpy(device, key, broadcast):
    array = normal(*SHAPE)
    source = leaf(array)
    x = channels_last(source)
    given_key = tuple(paddle.to_tensor(k) if isinstance(k, np.ndarray) else k for k in key)
    try:
        basic, fancy = integers_first(key)
        want = array[basic][fancy]
    except IndexError:
        with pytest.raises((IndexError, ValueError)):
            x[given_key]
        return
    np.testing.assert_array_equal(x[given_key], want, strict=True)

    value = leaf(normal(*want.shape[broadcast:], seed=1))
    origins = np.arange(array.size).reshape(SHAPE)  # which input element ends up where
    origins[basic][fancy] = array.size + np.arange(value.size).reshape(value.shape)
    x[given_key] = value
    np.testing.assert_array_equal(x, np.append(array, value)[origins])
    dout = normal(*SHAPE, seed=2)
    x.backward(paddle.to_tensor(dout))
    expected = np.bincount(origins.ravel(), dout.ravel(), array.size + value.size)
    np.testing.assert_allclose(np.append(source.grad, value.grad), expected, atol=1e-5)


VIEWS = [
    lambda x: x.reshape([-1]),
    lambda x: x.reshape([x.shape[0], -1]),
    lambda x: x.reshape([1, *x.shape]),
    lambda x: x.T,
    lambda x: x[::-1],
    lambda x: x[..., ::2],
    lambda x: x[len(x) // 2 :],
    lambda x: x[0] if x.ndim > 1 else x[:],
]
picks = st.integers(0, 20)


@pytest.mark.exhaustive
@pytest.mark.slow
def test_any_mix_of_views_and_writes_matches_numpy():
    programs = st.lists(st.tuples(picks, st.sampled_from(VIEWS) | picks), min_size=2, max_size=12)
    settings(max_examples=200)(given(programs)(check_views_and_writes))()


def check_views_and_writes(program):
    """Each step makes a view of an earlier tensor, or adds another's first element to one."""

    def run(root):
        alive = [root]
        for target, action in program:
            x = alive[target % len(alive)]
            if callable(action):
                alive.append(action(x))
            else:
                other = alive[action % len(alive)]
                x[...] = x * 0.5 + other[(0,) * other.ndim]
        return alive

    def traced(x):
        return run(F.max_pool2d(x, 1))

    assert "passed" in paddle.check_trace(traced, [normal(*SHAPE, dtype="float64")]).summary
    array, direction = normal(*SHAPE, dtype="float64"), normal(*SHAPE, seed=1, dtype="float64")
    source = leaf(array)
    tensors = run(channels_last(source))
    # The program is linear, so running it on a direction gives the slope in that direction.
    for tensor, want, slope in zip(tensors, run(array), run(direction.copy()), strict=True):
        np.testing.assert_allclose(tensor, want)
        weights = normal(*want.shape, seed=2, dtype="float64")
        (grad,) = paddle.grad(tensor, source, paddle.to_tensor(weights), retain_graph=True)
        assert np.sum(grad.numpy() * direction) == pytest.approx(np.sum(slope * weights))


def test_a_buffer_filled_through_views_joins_the_graph():
    x, buffer = leaf([1.0, 2.0]), paddle.zeros([2, 2])
    column = buffer[:, 1]
    buffer[0][:] = x * 3
    buffer[1] += x
    column.sum().backward()
    assert (column.tolist(), x.grad.tolist()) == ([6, 2], [0, 4])


def test_a_view_keeps_its_hook_gradient_and_flag_when_its_base_is_written():
    x = leaf([[1.0], [2.0], [3.0]])
    base = x * 1
    hooked, kept, plain = base[0], base[1], paddle.zeros([1])
    frozen = plain[:]
    hooked.register_hook(lambda grad: grad * 5)
    kept.retain_grads()
    frozen.stop_gradient = True
    early = kept * 3
    base[2] = 0
    plain[:] = x[0]
    (hooked + early).backward()
    assert x.grad.tolist() == [[5], [3], [0]]
    assert (kept.stop_gradient, kept.grad.item(), frozen.stop_gradient) == (False, 3, True)


def test_a_detached_copying_reshape_still_writes_back(device):
    images = channels_last(paddle.zeros(SHAPE))
    flat = images.flatten().detach()
    flat[1] = 7
    images[0, 0, 0, 2] = 8
    assert images[0, 0, 0, :3].tolist() == flat[:3].tolist() == [0, 7, 8]


@pytest.mark.parametrize(
    "copy",
    [
        lambda x: x.clone(),
        lambda x: x.cast("float32"),
        lambda x: F.dropout(x, training=False),
        paddle.assign,
        lambda x: x.expand([2, 2, 3]),
        lambda x: x.split(2)[0],
        lambda x: x[[0, 1]],
        lambda x: x.numpy(),
        lambda x: np.asarray(x),
        paddle.to_tensor,
    ],
)
def test_copies_are_independent(copy):
    x = paddle.zeros([2, 3])
    copy(x)[...] = 1
    assert not x.any()


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.add_(1),
        lambda x: x.zero_(),
        lambda x: x.__setitem__([0], 1),
        lambda x: x.reshape([-1])[1:].fill_(2),
    ],
)
def test_a_leaf_that_needs_a_gradient_is_written_only_under_no_grad(write):
    x = leaf([[5.0, 5.0]])
    with pytest.raises(ValueError, match="leaf.*no_grad"):
        write(x)
    assert x.tolist() == [[5, 5]]
    with paddle.no_grad():
        write(x)
    assert x.tolist() != [[5, 5]]
    assert x.is_leaf
    assert not x.stop_gradient


@pytest.mark.parametrize(
    "write",
    [
        lambda x: x.scale_(2),
        lambda x: x[0].zero_(),
        lambda x: x.detach().fill_(1),
        lambda x: x.flatten().clip_(0, 1),
        lambda x: x.set_value(np.zeros(SHAPE)),
    ],
)
def test_overwriting_a_saved_value_is_an_error_that_names_the_op(write):
    hidden = channels_last(leaf(normal(*SHAPE)))
    loss = hidden.sin().sum()
    write(hidden)
    with pytest.raises(RuntimeError, match="gradient of sin.*in place"):
        loss.backward()


def test_an_optimizer_step_before_backward_is_caught():
    layer, x = nn.Linear(2, 2), leaf([[1.0, 2.0]])
    layer(x).sum().backward()
    loss = layer(x).sum()
    paddle.optimizer.SGD(0.1, layer.parameters()).step()
    assert paddle.grad(loss, layer.weight, retain_graph=True)[0].tolist() == [[1, 1], [2, 2]]
    with pytest.raises(RuntimeError, match="linear.*optimizer step"):
        loss.backward()


def test_overlapping_assignment_reads_the_old_values(device):
    x = paddle.arange(5)
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]
    x[x] = x + 1
    assert x.tolist() == [1, 2, 3, 4, 3]
