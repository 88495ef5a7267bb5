"""A batch keeps the classes and the values of its samples."""

import collections

import numpy as np
import pytest

import imperative as paddle
from imperative import io

Pair = collections.namedtuple("Pair", "image label")
ROWS = np.arange(6, dtype="float32").reshape(3, 2)

both_ways = pytest.mark.parametrize("workers", [0, 1])


class Attributes(dict):
    def __init__(self, *args):
        super().__init__(*args)
        self.__dict__ = self


def only_batch(samples, **options):
    (batch,) = io.DataLoader(samples, batch_size=len(samples), **options)
    return batch


def as_pair(rows):
    return Pair(np.stack(rows), np.arange(len(rows)))


@both_ways
def test_a_named_tuple_from_collate_fn_reaches_the_loop(workers):
    batch = only_batch(list(ROWS), collate_fn=as_pair, num_workers=workers)
    assert (type(batch), type(batch.image)) == (Pair, paddle.Tensor)
    assert batch.image.tolist() == ROWS.tolist()


@both_ways
def test_named_tuples_are_stacked_by_field(workers):
    (batch,) = only_batch([(Pair(row, i),) for i, row in enumerate(ROWS)], num_workers=workers)
    assert (type(batch), batch.label.tolist()) == (Pair, [0, 1, 2])


def test_classes_that_cannot_be_pickled_still_leave_a_worker():
    local = collections.namedtuple("Local", "image label")
    samples = [collections.defaultdict(lambda: 0, pair=local(row, 1)) for row in ROWS]
    assert only_batch(samples, num_workers=1)["pair"].image.tolist() == ROWS.tolist()


@pytest.mark.parametrize(
    "make",
    [
        collections.OrderedDict,
        Attributes,
        lambda items: collections.defaultdict(list, items),
    ],
)
def test_a_dict_keeps_its_class(make):
    samples = [make({"image": row}) for row in ROWS]
    batch = only_batch(samples)
    assert (type(batch), batch["image"].tolist()) == (type(samples[0]), ROWS.tolist())
    assert getattr(batch, "image", batch["image"]) is batch["image"]
    assert samples[0]["image"].shape == (2,)


def test_another_mapping_becomes_a_dict():
    assert type(only_batch([collections.UserDict(image=row) for row in ROWS])) is dict


def test_a_named_tuple_is_a_feed():
    with paddle.static.program_guard(paddle.static.Program()):
        inputs = [paddle.static.data(name, [None]) for name in "xy"]
    feed = only_batch([Pair(0.5, 7.0)], feed_list=inputs, return_list=False)
    assert {name: x.tolist() for name, x in feed.items()} == {"x": [0.5], "y": [7]}


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([1, None], "NoneType samples, such as sample 1"),
        ([1, "2"], "str samples, such as sample 1"),
        ([0.5, 2**53 + 1], "sample 1 .* float64.* would round"),
        ([-1, 2**63 + 1], "sample 1 .* float64.* would round"),
        ([Pair(1, 2), collections.namedtuple("Pair", "label image")(2, 1)], "differ in fields"),
    ],
)
def test_samples_that_stacking_would_change_are_refused(samples, message):
    with pytest.raises((TypeError, ValueError), match=message):
        only_batch(samples)
