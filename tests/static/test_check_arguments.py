"""The checks on nested and keyword arguments, and on inputs that have a valid range."""

import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from support.helpers import normal

import imperative as paddle
from imperative import TraceMismatch, check_trace, gradcheck, nn, static

X = normal(4, 3)


def tensor(*shape, seed=0):
    return paddle.to_tensor(normal(*shape, seed=seed))


class Pair(NamedTuple):
    k: object
    v: object


@dataclasses.dataclass(frozen=True, slots=True)
class Batch:
    x: object
    name: str = "train"


class GrowingCache:
    def __init__(self):
        self.keys, self.length = [], 0

    def update(self, key):
        self.keys.append(key)
        self.length += 1
        return paddle.concat(self.keys)


def test_the_code_gets_its_arguments_as_they_were_given():
    layer, seen = nn.Linear(3, 3), []

    def code(batch, cache, module, *rest, scale, mask=None):
        seen.append((type(batch), batch.name, type(cache[0]), module, rest, scale, mask))
        return Batch(module(batch.x) * cache[0].k * scale + cache[1]["v"])

    inputs = [Batch(X), [Pair(tensor(3), None), {"v": tensor(3, seed=1)}], layer, 7]
    report = check_trace(code, inputs, kwargs={"scale": 0.5}, numeric=True)
    assert "finite differences agree for 5 tensors" in report.summary
    assert set(seen) == {(Batch, "train", Pair, layer, (7,), 0.5, None)}
    assert "5 tensors" in gradcheck(code, inputs, kwargs={"scale": 0.5}).summary


def test_a_mismatch_names_an_input_by_its_path():
    def baked(x, cache):
        return x.sum() / int(cache[0].k.shape[0])

    def cut(batch):
        return batch["image"].detach() * batch["image"]

    with pytest.raises(TraceMismatch, match=r"cache\[0\].k.shape\[0\] == 2"):
        check_trace(
            baked,
            [X],
            kwargs={"cache": [Pair(tensor(2, 3), None)]},
            check_inputs=[[X, {"cache": [Pair(tensor(5, 3), None)]}]],
        )
    with pytest.raises(TraceMismatch, match=r"direction in batch\['image'\]"):
        gradcheck(cut, {"image": X, "file": "a.png"})


def test_each_call_gets_its_own_cache_and_what_it_stores_is_compared():
    def attend(x, cache):
        assert cache.length == 1
        return x @ cache.update(x).T

    def stores_a_read(x, cache):
        cache["scale"] = x.max().item()
        return x * 2

    cache = GrowingCache()
    cache.update(tensor(2, 3))
    assert "2 tensors" in check_trace(attend, [X, cache], numeric=True).summary
    assert (len(cache.keys), cache.length) == (1, 1)
    with pytest.raises(TraceMismatch, match="results that are not tensors differ"):
        check_trace(stores_a_read, [X, {}])


def test_attention_with_its_cache():
    layer, x = nn.MultiHeadAttention(4, 2), tensor(2, 1, 4)
    short, long = (layer.Cache(tensor(2, 2, n, 2), tensor(2, 2, n, 2, seed=1)) for n in (3, 5))
    report = check_trace(
        layer,
        [x, x, x],
        kwargs={"cache": short},
        check_inputs=[[x, x, x, {"cache": long}]],
        quick=True,
    )
    assert "passed" in report.summary


def test_a_tensor_that_is_passed_twice_is_one_input():
    seen, x = set(), tensor(4, 3)

    def code(query, key):
        seen.add(query is key)
        return query * key

    assert "1 tensor" in check_trace(code, [x, x], numeric=True).summary
    assert seen == {True}
    seen.clear()
    check_trace(code, [x, x], check_inputs=[[x, x + 1]])
    assert seen == {False}


def test_a_given_program_takes_the_tensors_in_the_order_of_the_parameters():
    def code(batch, shift=None, scale=None):
        return (batch["a"] - batch["b"]) * scale + shift

    x, kwargs = tensor(3), {"scale": tensor(3, seed=1), "shift": tensor(3, seed=2)}
    traced = paddle.jit.to_static(code)
    for batch in {"a": x, "b": x + 1}, {"a": x, "b": x}:
        traced(batch, **kwargs)
        report = check_trace(code, [batch], kwargs=kwargs, program=traced.main_program)
        assert "passed" in report.summary


def test_a_step_with_nested_inputs():
    model = nn.Linear(3, 1)
    optimizer = paddle.optimizer.SGD(0.1, parameters=model.parameters())

    def step(batch, *, weight):
        loss = (model(batch["x"]) - batch["y"]).square().mean() * weight
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return {"loss": loss}

    report = check_trace(step, [{"x": X, "y": normal(4, 1)}], kwargs={"weight": 2})
    assert "step check passed" in report.summary
    assert not report.notes
    report = check_trace(
        lambda batch: step({"x": batch.x, "y": 0}, weight=1), [Batch(X)], quick=True
    )
    assert "batch is a Batch" in report.notes[0]
    report = check_trace(
        lambda x, log: log.append(step({"x": x, "y": 0}, weight=1)), [X, []], quick=True
    )
    assert "changes a container" in report.notes[0]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"kwargs": [1]}, TypeError, "kwargs must be a dict"),
        ({"kwargs": {"x": X}}, TypeError, "'x' is given both"),
        ({"check_inputs": [[X]]}, ValueError, "a list of 2, got 1"),
        ({"check_inputs": [[X[0], [X, 1]]]}, ValueError, "x is a 1-D float32 tensor there"),
        ({"check_inputs": [[X, [X, 2]]]}, ValueError, r"rest\[1\] is 2 there and 1 in"),
        ({"check_inputs": [[X, [X]]]}, ValueError, r"rest\[1\] is absent"),
        ({"ranges": (0, 1)}, TypeError, "range of x must be a pair"),
        ({"ranges": [(0, 1)]}, TypeError, "for each of the 2 inputs"),
        ({"ranges": {"y": (0, 1)}}, ValueError, r"not among the input tensors: x, rest\[0\]"),
        ({"ranges": {2: (0, 1)}}, ValueError, "ranges names 2"),
        ({"ranges": {0: (1, 0)}}, ValueError, "low <= high"),
        ({"ranges": {0: (0, float("nan"))}}, ValueError, "low <= high"),
        ({"ranges": {0: ([0, 0], 9)}}, ValueError, "does not broadcast"),
        ({"ranges": {"rest": (0, None)}}, ValueError, r"rest\[0\] holds -.*from 0 to inf"),
        (
            {"ranges": {0: (-9, 9)}, "check_inputs": [[X * 100, [X, 1]]]},
            ValueError,
            r"x of check_inputs\[0\] holds",
        ),
    ],
)
def test_bad_arguments(options, kind, message):
    with pytest.raises(kind, match=message):
        check_trace(lambda x, rest: x + rest[0], [X, [X, 1]], **options)


POINTS = np.array([[1, 2], [3, 30], [1.5, 9]], "float32")


@pytest.mark.parametrize("quick", [False, True])
@pytest.mark.parametrize(
    "ranges",
    [
        {"points": ([1, 2], [3, 30]), "extra['ids']": (2, 4), 'extra["p"]': (0.1, None)},
        [([1, 2], [3, 30]), (0.1, 4)],
    ],
)
def test_every_made_up_input_stays_in_its_range(ranges, quick):
    seen = []

    def code(points, extra):
        seen.append([points.numpy(), extra["ids"].numpy(), extra["p"].numpy()])
        return points.sum() * extra["p"] + extra["ids"]

    specs = [static.InputSpec([None, 2])]
    inputs = [POINTS, {"ids": np.array([2, 4]), "p": np.array([0.1, 3], "float32")}]
    check_trace(paddle.jit.to_static(code, specs), inputs, ranges=ranges, numeric=True, quick=quick)
    points, ids, p = (np.concatenate(each) for each in zip(*seen, strict=True))
    assert (points.min(0) >= [1, 2]).all()
    assert (points.max(0) <= [3, 30]).all()
    assert set(ids) <= ({2, 3, 4} if isinstance(ranges, dict) else {1, 2, 3, 4})
    assert p.min() >= np.float32(0.1)
    assert len(np.unique(points.round(1))) > 12


def test_a_fault_inside_the_range_is_still_caught_and_one_outside_is_not():
    def branch(x):
        return x * 2 if x.mean() > 20 else x

    with pytest.raises(TraceMismatch, match="reads a tensor's value"):
        check_trace(branch, [POINTS], ranges={"x": (0, 31)})
    assert "passed" in check_trace(branch, [POINTS / 2], ranges={"x": (0, 19)}).summary


def test_without_fresh_inputs_the_code_sees_only_the_given_ones():
    seen = set()

    def code(x):
        seen.add(x.numpy().tobytes())
        return static.nn.cond(x.sum() > 0, lambda: x, lambda: -x)

    report = check_trace(code, [X], check_inputs=[[X * 2]], fresh_inputs=False)
    assert "2 input sets" in report.summary
    assert seen == {X.tobytes(), (X * 2).tobytes()}
