"""CTC and the transducer's loss against a list of all alignments, and at their edges."""

import itertools
import math

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal
from support.references import log_softmax

import imperative as paddle
import imperative.nn.functional as F


def run(loss, scores, *target, **options):
    x = leaf(scores)
    out = loss(x, *(paddle.to_tensor(each) for each in target), **options)
    return out.numpy(), paddle.grad(out.sum(), x)[0].numpy()


def test_ctc_sums_over_every_path_that_spells_the_labels(device):
    logits, chances = normal(4, 3), {}
    for path in itertools.product(range(3), repeat=4):
        spelt = tuple(label for label, _ in itertools.groupby(path) if label)
        chances[spelt] = chances.get(spelt, 0) + np.exp(log_softmax(logits)[range(4), path].sum())
    targets = [each for n in range(5) for each in itertools.product([1, 2], repeat=n)]
    padded = [[*each, *[0] * (4 - len(each))] for each in targets]
    batch = np.stack([logits] * len(targets), 1), padded, [4] * len(targets), [*map(len, targets)]
    loss, grad = run(F.ctc_loss, *batch, reduction="none")
    assert_close(np.exp(-loss), [chances.get(each, 0) for each in targets])
    assert grad.any((0, 2)).tolist() == [each in chances for each in targets]


@pytest.mark.parametrize("norm_by_times", [False, True])
def test_ctc_with_no_frames_or_no_labels(norm_by_times, device):
    batch = np.zeros((2, 3, 2), "float32"), [[1]] * 3, [0, 0, 2], [0, 1, 0]
    loss, grad = run(F.ctc_loss, *batch, reduction="none", norm_by_times=norm_by_times)
    assert loss.tolist() == pytest.approx([0, math.inf, 2 * math.log(2)])
    assert_close(grad[0], np.array([[0, 0], [0, 0], [-0.5, 0.5]]) / (1 + norm_by_times))
    assert_close(run(F.ctc_loss, *batch, zero_infinity=True)[0], loss[2] / 3)


@pytest.mark.parametrize("shape", [(0, 2, 3), (2, 0, 3), (2, 2, 3)])
def test_ctc_of_empty_tensors(shape, device):
    frames, count, _ = shape
    target = np.zeros((count, 0), int), np.full(count, frames), np.zeros(count, int)
    loss, grad = run(F.ctc_loss, np.zeros(shape, "float32"), *target, reduction="sum")
    assert (loss, grad.shape) == (pytest.approx(frames * count * math.log(3)), shape)


def test_ctc_hides_padding_and_passes_on_nan(device):
    logits, target = normal(4, 2, 3), ([[1, 2, -9], [2, 2, 7]], [3, 4], [2, 2])
    want = run(F.ctc_loss, logits, *target, reduction="none")
    logits[3, 0] = logits[1, 1] = math.nan
    loss, grad = run(F.ctc_loss, logits, *target, reduction="none")
    np.testing.assert_array_equal(loss, [want[0][0], math.nan])
    np.testing.assert_array_equal(grad[:, 0], want[1][:, 0])
    assert np.isnan(grad[:, 1]).all()


def test_ctc_with_classes_that_are_ruled_out(device):
    logits, target = normal(4, 1, 3), ([[1, 2]], [4], [2])
    logits[1, 0, 0] = logits[2, 0, 1] = -1e4
    want = run(F.ctc_loss, logits, *target)
    for got, expected in zip(
        run(F.ctc_loss, np.where(logits < -99, -np.inf, logits), *target), want, strict=True
    ):
        assert_close(got, expected)


@pytest.mark.exhaustive_if_emulated
def test_ctc_keeps_its_digits_in_long_sequences(device):
    logits = 3 * normal(400, 1, 6)
    target = np.random.default_rng(0).integers(1, 6, (1, 140)), [400], [140]  # 281 states
    single = run(F.ctc_loss, logits, *target, reduction="sum")
    with paddle.core.devices.on("cpu"):
        double = run(F.ctc_loss, logits.astype(float), *target, reduction="sum")
    assert_close(single[0], double[0], 1e-6)
    assert_close(single[1], double[1], atol=5e-6)


def test_rnnt_sums_over_every_alignment():
    scores, labels, total = log_softmax(normal(1, 4, 4, 3).astype(float)), [2, 1], 0
    for emissions in itertools.combinations(range(4), 2):  # the fifth step is the last blank
        frame = done = logarithm = 0
        for step in range(5):
            emits = step in emissions
            logarithm += scores[0, frame, done, labels[done] if emits else 0]
            frame, done = frame + (not emits), done + emits
        total += np.exp(logarithm)
    scores[0, 3] = scores[0, :, 3] = math.nan
    loss, grad = run(F.rnnt_loss, scores, [[*labels, -1]], [3], [2], fastemit_lambda=0)
    assert_close(loss, -np.log(total), 1e-12)
    assert grad.sum() == pytest.approx(-5)


@pytest.mark.parametrize(
    ("target", "error", "clue"),
    [
        (([[1, 3]], [4], [2]), IndexError, "label 3 at position 1"),
        (([[-1, 1]], [4], [2]), IndexError, "label -1 at position 0"),
        (([[1, 2]], [5], [2]), IndexError, "input_length 5"),
        (([[1, 2]], [4], [3]), IndexError, "label_length 3"),
        (([[1, 2]], [4], [-1]), IndexError, "label_length -1"),
        (([[1, 2]], [4, 4], [2]), ValueError, "input_lengths must have shape"),
        (([1, 2], [4], [2]), ValueError, "longest"),
        (([[1.0, 2.0]], [4], [2]), TypeError, "must be integers"),
    ],
)
@pytest.mark.parametrize(("loss", "shape"), [(F.ctc_loss, (4, 1, 3)), (F.rnnt_loss, (1, 4, 3, 3))])
@pytest.mark.exhaustive_if_emulated
def test_bad_targets(loss, shape, target, error, clue, device):
    with pytest.raises(error, match=clue):
        run(loss, normal(*shape), *target)


def test_the_blank_is_a_class_and_no_label(device):
    with pytest.raises(IndexError, match="label != 2"):
        run(F.ctc_loss, normal(4, 1, 3), [[1, 2]], [4], [2], blank=2)
    with pytest.raises(ValueError, match="blank=3 is a class"):
        run(F.ctc_loss, normal(4, 1, 3), [[1, 2]], [4], [2], blank=3)


@pytest.mark.parametrize(
    ("kind", "shape", "batch"), [("CTCLoss", [4, 3, 3], 3), ("RNNTLoss", [-1, 4, 2, 3], -1)]
)
def test_a_saved_loss_checks_its_targets(kind, shape, batch, tmp_path):
    integers = [paddle.static.InputSpec(each, "int64") for each in ([batch, 1], [batch], [batch])]
    layer = getattr(paddle.nn, kind)()
    paddle.jit.save(layer, tmp_path / "model", [paddle.static.InputSpec(shape), *integers])
    loaded = paddle.jit.load(tmp_path / "model")
    x = paddle.randn([3 if size < 0 else size for size in shape])

    def targets(label=2, frames=3, length=1):
        return map(paddle.to_tensor, ([[1], [2], [label]], [4, 2, frames], [1, 0, length]))

    assert loaded(x, *targets()).item() == pytest.approx(layer(x, *targets()).item())
    for bad in {"label": 3}, {"label": -1}, {"frames": 5}, {"frames": -1}, {"length": 2}:
        with pytest.raises(IndexError, match="out of range"):
            loaded(x, *targets(**bad))
