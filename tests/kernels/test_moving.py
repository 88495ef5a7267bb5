"""The kernels that move data, on views with generated strides. NumPy gives the very same bits."""

import contextlib
import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.shapes import divided

from kernels_cpu import copying, gathering, indexing, kernels, layout, shuffling, tiles
from kernels_cpu.runtime import pool, simd
from kernels_cpu.runtime.simd import LANES

SIZES = [1, 2, 3, 5, LANES - 1, LANES, LANES + 1, 4 * LANES + 3]
shapes = st.lists(st.sampled_from(SIZES), min_size=1, max_size=4).map(tuple)
shapes = shapes.filter(lambda shape: math.prod(shape) < 30_000)
dtypes = st.sampled_from(["float32", "float32", "int32", "float64", "int64", "uint8"])
seeds, part_counts = st.integers(0, 10**6), st.integers(1, 5)


@contextlib.contextmanager
def in_small_tiles(parts):
    """Even the smallest job goes to a kernel, in several tiles."""
    with (
        divided(parts),
        mock.patch.multiple(copying, LEAST=1, SMALL=1, _LEAST_IN_ROWS=1),
        mock.patch.multiple(gathering, LEAST=1, SMALL=0.25, _LEAST_TO_ADD=1),
        mock.patch.multiple(indexing, SMALL=1),
        mock.patch.multiple(layout, LEAST=1, SMALL=1, _LEAST_FILL=2),
        mock.patch.multiple(tiles, TILE=48, _STRIDED_COLUMNS=16, _UNCACHED=0),
        mock.patch.multiple(shuffling, _LEAST_IN_STEP=2, _PASS=40),
        mock.patch.multiple(simd, HAS_SHUFFLE=True, HAS_MASKS=True),
        mock.patch.object(copying, "_plan", copying._plan.__wrapped__),
        mock.patch.object(gathering, "_plan", gathering._plan.__wrapped__),
    ):
        yield


def strided(random, shape, dtype):
    """Some memory, and a function that views it in any order, perhaps with gaps or backwards."""
    order, steps = random.permutation(len(shape)), random.choice([1] * 6 + [-1, 2], len(shape))
    sizes = [shape[axis] * abs(steps[axis]) + random.choice([0, 0, 1]) for axis in order]
    memory = (random.random(sizes) * 200).astype(dtype)

    def view(whole):
        stepped = whole.transpose(np.argsort(order))[(*[np.s_[::step] for step in steps], ...)]
        return stepped[(*map(slice, shape), ...)]

    return memory, view


def array(random, shape, dtype, broadcasts=False):
    shape = [1 if broadcasts and random.random() < 0.2 else size for size in shape]
    memory, view = strided(random, shape, dtype)
    return view(memory)


@settings(max_examples=150)
@given(shapes, dtypes, seeds, part_counts)
@example((3, 4 * LANES + 3, 2 * LANES + 1), "float32", 5, 2)
def test_a_copy_writes_its_elements_and_no_others(shape, dtype, seed, parts):
    random = np.random.default_rng(seed)
    (got, view), x = strided(random, shape, dtype), array(random, shape, dtype, broadcasts=True)
    want = got.copy()
    view(want)[...] = x
    with in_small_tiles(parts):
        kernels.assign(view(got), x)
    np.testing.assert_array_equal(got, want)


def launched(out, x):
    """The kernel that copies `x`, and whether it would skip the cache."""
    plan = copying._plan(out.size, out.dtype, out.shape, out.strides, x.shape, x.strides)
    return plan.launch.name, bool(plan.skips_cache)


@pytest.mark.parametrize(
    ("view", "kernel"),
    [
        (lambda x: x[:, :, ::-1], ("shuffle_blocks", False)),
        (lambda x: x[:, 1:, :3], ("shuffle_blocks", False)),
        (lambda x: x.reshape(-1)[:2001:2], ("shuffle_blocks", False)),
        (lambda x: x[:, :, 16:48], ("copy", True)),
        (lambda x: x[:, :, :1].repeat(64, 2)[:, ::-1], ("copy", True)),
        (lambda x: x.reshape(-1)[:2001], ("copy", True)),
        (lambda x: x[:, :, :33], ("copy", False)),
        (lambda x: x[:, :, :33].mT, ("transpose", LANES == 16)),
        (lambda x: x[:, :33].mT, ("transpose", False)),
    ],
)
def test_each_kind_of_copy(view, kernel):
    x = view(np.arange(3 * 48 * 80, dtype="float32").reshape(3, 48, 80))
    memory = pool.aligned(x.size + 1, x.dtype)
    for start in 0, 1:  # a store that skips the cache must be aligned
        memory[...] = -1
        out = memory[start : start + x.size].reshape(x.shape)
        with in_small_tiles(2):
            assert launched(out, x) == kernel
            copying.copy_into(out, x)
        np.testing.assert_array_equal(out, x)
        assert memory[start - 1] == -1


def test_a_gather_that_skips_the_cache():
    x, rows = np.arange(50 * 96, dtype="float32").reshape(50, 96), np.arange(200) % 47
    with in_small_tiles(2):
        np.testing.assert_array_equal(kernels.take(x, rows), x[rows])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_that_look_like_nans_keep_their_bits(dtype):
    infinity = np.array(np.inf, dtype.replace("int", "float")).view(dtype)
    x = (infinity + np.arange(1600, dtype=dtype)).reshape(40, 40)
    with in_small_tiles(1):
        for view in x, x.T, x[:, ::2], np.broadcast_to(x[:, 1:2], x.shape):
            np.testing.assert_array_equal(kernels.copy(view, order=(0, 1)), view)
            np.testing.assert_array_equal(kernels.take(view, np.arange(9)), view[:9])


def indices_for(random, shape):
    """Several that broadcast, or those of `take_along_axis`. Many positions repeat."""
    count = random.integers(1, len(shape) + 1)

    def index(selected, size):
        out = array(random, selected, random.choice(["int64", "int32"]), broadcasts=True)
        out[...] = random.integers(-size * random.integers(2), size, out.shape)
        return out

    if random.random() < 0.5:
        selected = random.choice([1, 3, 19], random.integers(3))
        return tuple(index(selected, size) for size in shape[:count])
    along, selected = random.integers(count), list(shape[:count])
    selected[along] = random.choice([1, 3, 19])
    indices = list(np.ix_(*map(np.arange, selected)))
    indices[along] = index(selected[random.integers(along + 1) :], shape[along])
    return tuple(indices)


@settings(max_examples=150)
@given(shapes, dtypes, seeds, part_counts)
def test_gathering_and_scattering(shape, dtype, seed, parts):
    random = np.random.default_rng(seed)
    (got, view), indices = strided(random, shape, dtype), indices_for(random, shape)
    want, sums = got.copy(), np.zeros(shape, dtype)
    taken = view(want)[indices]
    value = array(random, taken.shape, dtype, broadcasts=True)
    view(want)[tuple(index.copy() for index in indices)] = np.broadcast_to(
        value, taken.shape
    ).copy()
    np.add.at(
        sums, tuple(index.copy() for index in indices), np.broadcast_to(value, taken.shape).copy()
    )
    with in_small_tiles(parts):
        np.testing.assert_array_equal(kernels.take(view(got), *indices), taken, strict=True)
        np.testing.assert_array_equal(kernels.scatter_add(value, *indices, shape=shape), sums)
        kernels.put(view(got), value, *indices)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("bad", [5, -6, 2**62, -(2**63)])
@pytest.mark.parametrize("others", [[], [np.array([[0, 1]])], [np.array([[1, 1]])]])
def test_a_bad_index_is_found_before_anything_is_written(bad, others):
    x, indices = np.zeros((5, 2), "float32"), (np.array([[1], [bad]]), *others)
    one = np.ones((), "float32")
    for call in (
        lambda: kernels.take(x, *indices),
        lambda: kernels.put(x, one, *indices),
        lambda: kernels.scatter_add(one, *indices, shape=x.shape),
    ):
        with in_small_tiles(1), pytest.raises(IndexError, match=f"index {bad} is out of range"):
            call()
    assert not x.any()


def test_the_last_value_stays_if_the_index_runs_backwards_in_memory():
    index, value = np.zeros((2, 2), int)[::-1, ::-1], np.arange(4.0).reshape(2, 2)[::-1, ::-1]
    assert kernels.put(np.ones((1, 1)), value[..., None], index).tolist() == [[0]]


def test_a_value_may_overlap_its_target():
    x, rows = np.arange(60.0).reshape(6, 10), np.arange(6)
    with in_small_tiles(1):
        assert kernels.put(y := x.copy(), y, rows[::-1]).tolist() == x[::-1].tolist()
        assert kernels.assign(y, y[::-1]).tolist() == x.tolist()


@settings(max_examples=40)
@given(shapes, seeds, part_counts)
def test_splitting_and_joining(shape, seed, parts):
    random = np.random.default_rng(seed)
    axis, count = random.integers(len(shape)), random.integers(2, 4)
    sizes = tuple(random.choice([0, 1, shape[axis]], count)) if seed % 2 else (shape[axis],) * count
    pieces = [array(random, (*shape[:axis], n, *shape[axis + 1 :]), "float32") for n in sizes]
    with in_small_tiles(parts):
        whole = kernels.concat(*pieces, axis=axis)
        again = kernels.split(whole, axis=axis, sizes=sizes)
    np.testing.assert_array_equal(whole, np.concatenate(pieces, axis))
    for got, want in zip(again, pieces, strict=True):
        np.testing.assert_array_equal(got, want)
        assert kernels.fills_memory(got)


@pytest.mark.parametrize(
    "keys",
    [
        [np.s_[:, :2], np.s_[:, 2:]],
        [np.s_[:, ::2], np.s_[:, ::-2]],
        [np.s_[1], np.s_[None, -2]],
        [np.s_[:, :2], np.s_[:, 1:3]],  # as many elements as the whole, but some twice
        [np.s_[:1, :2], np.s_[1:, 2:]],
        [np.s_[:], np.s_[:]],
    ],
    ids=str,
)
@pytest.mark.parametrize("has_start", [False, True])
def test_adding_slices(keys, has_start):
    random, shape = np.random.default_rng(0), (2, 4, 19)
    start = array(random, shape, "float32") if has_start else None
    want, values, indices = np.zeros(shape, "float32") + (start if has_start else 0), [], []
    for key in keys:
        values.append(array(random, want[key].shape, "float32"))
        want[key] += values[-1]
        entries = np.index_exp[key]
        indices.append(tuple((e.start, e.stop, e.step) if type(e) is slice else e for e in entries))
    dirty = lambda shape, dtype, _: np.full(shape, np.nan, dtype)  # noqa: E731
    with in_small_tiles(2), mock.patch.object(layout, "empty", dirty):
        got = indexing.add_slices(start, *values, shape=shape, indices=tuple(indices))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [(50,), (3, 1, 7), (2, 3, 4, 5)])
def test_nonzero(shape):
    x = array(np.random.default_rng(0), shape, "int32") % 2
    with in_small_tiles(1):
        for each in x, x > 0, x * 0, np.where(x, np.nan, -0.0):
            np.testing.assert_array_equal(kernels.nonzero(each), np.argwhere(each), strict=True)
