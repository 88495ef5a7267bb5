"""Cross-entropy over many classes stores no log-softmax, and gives what the plain way gives."""

import math

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative.nn.functional import loss

CLASSES = 1027
LABELS = np.array([[0, 1026, -100], [5, 5, 700]])


def results(scores, weighted=False, **options):
    x, weight = leaf(scores), paddle.arange(CLASSES, dtype="float32") / CLASSES
    out = F.cross_entropy(x, paddle.to_tensor(LABELS), weight if weighted else None, **options)
    return out.numpy(), paddle.grad(out, x)[0].numpy()


def compare(monkeypatch, scores, **options):
    got = results(scores, **options)
    monkeypatch.setattr(loss, "_MANY_CLASSES", math.inf)
    for each, want in zip(got, results(scores, **options), strict=True):
        np.testing.assert_allclose(each, want, rtol=1e-5, atol=1e-30, strict=True)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_options(reduction, weighted, monkeypatch):
    compare(monkeypatch, normal(2, 3, CLASSES) * 3 + 1e4, weighted=weighted, reduction=reduction)


@pytest.mark.parametrize("value", [-math.inf, math.inf, math.nan])
def test_scores_that_are_not_finite(value, monkeypatch):
    scores = normal(2, 3, CLASSES)
    scores[0, 2] = scores[1, 0, 5] = scores[1, 1, -1] = value  # ignored, at a label, elsewhere
    compare(monkeypatch, scores, reduction="none")


def test_no_log_softmax_is_stored_and_the_scores_may_be_overwritten(kernel_calls):
    x = leaf(normal(2, 3, CLASSES))
    out = F.cross_entropy(scores := x * 1, paddle.to_tensor(LABELS))
    scores.zero_()
    assert_close(paddle.grad(out, x)[0], results(x.numpy())[1])
    assert "pick_log_softmax" in kernel_calls and "log_softmax" not in kernel_calls


def test_a_label_out_of_range():
    with pytest.raises(IndexError, match="1027"):
        F.cross_entropy(paddle.zeros([1, CLASSES]), paddle.to_tensor([CLASSES]))
