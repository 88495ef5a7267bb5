import multiprocessing
import os
import time

import numpy as np
import pytest

import imperative as paddle
from imperative import io


class Records(io.Dataset):
    def __init__(self, on_five=None):
        self.on_five = on_five

    def __len__(self):
        return 7

    def __getitem__(self, index):
        if index == 5 and self.on_five:
            self.on_five()
        return np.full(2, index, "float32"), index, {"name": f"n{index}", "noise": np.random.rand()}


class Stream(io.IterableDataset):
    def __iter__(self):
        info = io.get_worker_info()
        return iter(range(info.id, 7, info.num_workers) if info else range(7))


def order(loader):
    return [batch[1].tolist() for batch in loader]


both_ways = pytest.mark.parametrize("workers", [0, 2])


@both_ways
def test_batches_keep_order_structure_and_dtypes(workers):
    loader = io.DataLoader(Records(), batch_size=3, num_workers=workers)
    assert (order(loader()), len(loader)) == ([[0, 1, 2], [3, 4, 5], [6]], 3)
    values, indices, extra = next(iter(loader))
    assert (values.shape, values.dtype, indices.dtype) == ([3, 2], paddle.float32, paddle.int64)
    assert extra["name"] == ["n0", "n1", "n2"]
    assert not multiprocessing.active_children()


def test_drop_last_samplers_and_collation():
    loader = io.DataLoader(Records(), batch_size=3, drop_last=True)
    assert (order(loader), len(loader)) == ([[0, 1, 2], [3, 4, 5]], 2)
    sampler = io.BatchSampler(sampler=[6, 1, 4], batch_size=2)
    assert order(io.DataLoader(Records(), batch_sampler=sampler)) == [[6, 1], [4]]
    assert list(io.DataLoader(Records(), batch_size=4, collate_fn=len)) == [4, 3]
    assert [sample[0].shape for sample in io.DataLoader(Records(), batch_size=None)] == [[2]] * 7
    pairs = io.TensorDataset([paddle.ones([3, 2]), paddle.arange(3)])
    assert order(io.DataLoader(pairs, batch_size=2)) == [[0, 1], [2]]


def test_shuffling_changes_each_epoch_and_follows_the_seed():
    loader = io.DataLoader(Records(), batch_size=7, shuffle=True)
    first, second = order(loader), order(loader)
    paddle.seed(0)
    assert first != second
    assert order(io.DataLoader(Records(), batch_size=7, shuffle=True, num_workers=1)) == first
    paddle.seed(0)
    assert (order(loader), sorted(first[0])) == (first, list(range(7)))


def test_random_split():
    parts = io.random_split(range(10), [0.25, 0.75])
    assert [len(part) for part in parts] == [3, 7]
    assert sorted([*parts[0], *parts[1]]) == list(range(10))


@both_ways
def test_a_stream(workers):
    batches = [
        batch.tolist() for batch in io.DataLoader(Stream(), batch_size=3, num_workers=workers)
    ]
    assert batches == ([[0, 2, 4], [1, 3, 5], [6]] if workers else [[0, 1, 2], [3, 4, 5], [6]])


def test_workers_have_distinct_repeatable_seeds():
    def noise(**options):
        loader = io.DataLoader(Records(), num_workers=2, **options)
        return [batch[2]["noise"].item() for batch in loader]

    first, second = noise(), noise()
    paddle.seed(0)
    assert noise() == first
    assert len(set(first + second)) == 14
    assert noise(worker_init_fn=np.random.seed)[1] == np.random.RandomState(1).rand()


def damaged():
    raise KeyError("record 90517")


@both_ways
def test_the_data_sets_own_error_reaches_the_loop(workers):
    with pytest.raises(KeyError, match="90517"):
        list(io.DataLoader(Records(damaged), num_workers=workers))


def die():
    os._exit(3)


def hang():
    time.sleep(600)


@pytest.mark.parametrize(
    ("fault", "timeout", "message"), [(die, 0, "1 died with exit code 3"), (hang, 2, "within 2")]
)
def test_a_lost_worker_is_an_error_and_none_is_left(fault, timeout, message):
    with pytest.raises(RuntimeError, match=message):
        list(io.DataLoader(Records(fault), num_workers=2, timeout=timeout))
    assert not multiprocessing.active_children()


def test_weighted_sampling():
    drawn = list(io.WeightedRandomSampler([1, 0, 3], 4000))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.25, 0, 0.75], atol=0.03)
    assert sorted(io.WeightedRandomSampler([1, 0, 3], 2, replacement=False)) == [0, 2]


def test_ranks_share_the_samples_evenly():
    shares = [list(io.DistributedBatchSampler(range(7), 3, 2, rank)) for rank in (0, 1)]
    assert shares == [[[0, 1, 2], [6]], [[3, 4, 5], [0]]]


def test_a_samplers_generator_gives_its_indices():
    sampler = io.RandomSampler(range(9), num_samples=3, generator=iter([4, 4, 1, 0, 8]))
    assert [list(sampler), list(sampler)] == [[4, 4, 1], [0, 8]]


def test_a_random_generator_is_refused_and_not_ignored():
    with pytest.raises(TypeError, match="iterator of indices.*call seed"):
        io.RandomSampler(range(9), generator=np.random.default_rng(0))
    with pytest.raises(ValueError, match="leave out generator"):
        io.random_split(range(9), [4, 5], np.random.default_rng(0))


def test_a_samplers_length_can_be_set():
    sampler = io.RandomSampler(range(9))
    sampler.num_samples = 4
    assert len(list(sampler)) == len(sampler) == 4
