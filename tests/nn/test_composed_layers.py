"""What the API table cannot hold: random layers, what Paddle lacks or gets wrong, and errors."""

import math
import pickle

import numpy as np
import pytest
from support.helpers import assert_close, leaf, normal

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn, to_tensor
from imperative.core import devices
from kernels_cpu.formula import SMALL


@pytest.mark.parametrize(
    ("drop", "shape", "within"),
    [
        (F.dropout1d, [60, 3], (1,)),
        (F.dropout1d, [6, 10, 3], (2,)),
        (nn.Dropout3D(), [6, 10, 2, 1, 2], (2, 3, 4)),
        (nn.Dropout3D(data_format="NDHWC"), [6, 2, 1, 2, 10], (1, 2, 3)),
        (nn.FeatureAlphaDropout(), [6, 10, 3], (2,)),
    ],
)
def test_whole_channels_are_dropped(drop, shape, within):
    paddle.seed(0)
    out = drop(paddle.ones(shape)).numpy()
    assert not np.ptp(out, within).any()
    assert 0.3 < np.mean(out > 0) < 0.7


def test_alpha_dropout_keeps_the_moments():
    paddle.seed(0)
    out = nn.AlphaDropout(0.3)(paddle.randn([20_000])).numpy()
    assert abs(out.mean()) < 0.03
    assert abs(out.std() - 1) < 0.03
    assert np.isclose(out, -1.0595481).mean() == pytest.approx(0.3, abs=0.02)
    assert F.alpha_dropout(paddle.ones([2]), 1.0).tolist() == [0, 0]


def test_rrelu_draws_a_slope_for_each_element():
    paddle.seed(0)
    x = leaf(np.float32([-2] * 999 + [3]))
    out = nn.RReLU(0.2, 0.4)(x)
    out.sum().backward()
    slopes = x.grad.numpy()
    assert_close(out, slopes * x.numpy())
    assert (slopes[:-1].min(), slopes[:-1].max(), slopes[-1]) == pytest.approx((0.2, 0.4, 1), 0.02)


def test_gumbel_softmax_draws_by_the_logits():
    logits = leaf(np.log(np.float32([[0.2], [0.8]])) + np.zeros((2, 2000), np.float32))
    grads = []
    for hard in False, True:
        paddle.seed(0)
        out = F.gumbel_softmax(logits, 0.5, hard, axis=0)
        grads += paddle.grad(out[0].sum(), logits)
    assert set(out.flatten().tolist()) == {0, 1}
    assert out.mean(1).tolist() == pytest.approx([0.2, 0.8], abs=0.03)
    assert_close(*grads)


@pytest.mark.parametrize("rows", [2, pytest.param(9000, marks=pytest.mark.exhaustive)])
def test_rms_norm(rows, device):
    x, weight = normal(rows, 3, 4), normal(3, 4)
    inverse = (np.square(x, dtype=float).mean((1, 2), keepdims=True) + 0.1) ** -0.5
    got = F.rms_norm(to_tensor(x), [3, 4], to_tensor(weight), 0.1)
    assert_close(got[0], x * inverse * weight)
    assert_close(got[1], inverse.ravel())
    paddle.gradcheck(lambda x, w: F.rms_norm(x, [3, 4], w), [leaf(x), leaf(weight)])


def test_activations_have_their_limits():
    ends = to_tensor([-math.inf, math.inf, math.nan])
    limits = {F.softsign: [-1, 1], F.celu: [-1, math.inf], F.thresholded_relu: [0, math.inf]}
    limits |= dict.fromkeys([F.hardshrink, F.softshrink, F.tanhshrink], (-math.inf, math.inf))
    for function, want in limits.items():
        np.testing.assert_array_equal(function(ends), [*want, math.nan])


def test_spectral_norm_converges_to_the_singular_value():
    weight = normal(3, 4)
    assert_close(
        nn.SpectralNorm([3, 4], 1, 50)(to_tensor(weight)), weight / np.linalg.norm(weight, 2)
    )


def test_multi_label_margin_loss_of_scores_that_are_not_finite():
    scores = to_tensor([[0, -math.inf, -math.inf, 1], [math.nan, 0, 0, 0], [0, math.inf, 0, 0]])
    loss = F.multi_label_margin_loss(scores, to_tensor([[0, -1, 0, 0]] * 3), "none")
    np.testing.assert_array_equal(loss, [0.5, math.nan, math.inf])


@pytest.mark.parametrize("margins", [(1, 0.5, 0), (1, 0, 0.4), (1.3, 0.2, 0.1)])
def test_margin_cross_entropy(margins):
    cosines, own = np.tanh(normal(3, 4, dtype=float)), ([0, 1, 2], [2, 0, 3])
    scores = cosines.copy()
    scores[own] = np.cos(margins[0] * np.arccos(cosines[own]) + margins[1]) - margins[2]
    chances = np.exp(8 * scores) / np.exp(8 * scores).sum(1, keepdims=True)

    def run(x):
        return F.margin_cross_entropy(x, to_tensor(own[1]), *margins, 8, None, True, None)

    loss, softmax = run(to_tensor(cosines))
    assert_close(loss, -np.log(chances[own])[:, None])
    assert_close(softmax, chances)
    paddle.gradcheck(run, [leaf(cosines)])


def test_margin_cross_entropy_of_cosines_at_their_ends():
    cosines = leaf([[1.0, 1.0], [-1.0000001, 0.0]])
    loss = F.margin_cross_entropy(cosines, to_tensor([0, 0]), reduction="sum")
    assert loss.item() == pytest.approx(64, abs=1e-3)
    assert paddle.grad(loss, cosines)[0].isfinite().all()


def test_an_embedding_from_a_table():
    layer = nn.Embedding(2, 1, _weight=to_tensor([[3.0], [4.0]]), _freeze=True)
    out = layer(to_tensor([1, 0]))
    assert (out.tolist(), out.stop_gradient) == ([[4], [3]], True)


@pytest.mark.exhaustive_if_emulated
@pytest.mark.parametrize("make", [nn.Embedding, nn.LayerNorm, nn.GroupNorm])
def test_a_layer_is_made_on_its_device(make, device):
    with devices.on("cpu"):
        layer = make(2, 2, device=str(device))
    assert {str(p.place) for p in layer.parameters()} == {f"Place({device})"}


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "function",
    [
        *(F.celu, F.hardshrink, F.softshrink, F.softsign, F.tanhshrink, F.thresholded_relu),
        F.swiglu,
        lambda x: F.local_response_norm(x, 3, 0.5),
        lambda x: F.soft_margin_loss(x, x.detach().sign(), "none"),
        lambda x: F.hinge_embedding_loss(x, x.detach().round(), reduction="none"),
        lambda x: F.poisson_nll_loss(x, x.square(), full=True, reduction="none"),
        lambda x: F.gaussian_nll_loss(x, x.flip(1), x.abs(), epsilon=0.1, reduction="none"),
        lambda x: F.log_loss(x.sigmoid(), x.flip(1).sigmoid()),
        lambda x: F.multi_margin_loss(x, x.argmin(1), 2, reduction="none"),
    ],
)
def test_a_large_input_is_fused_and_gives_the_same(function):
    x = leaf(normal(SMALL // 8, 8, dtype=float))
    whole, halves = function(x), paddle.concat([function(half) for half in x.chunk(2)])
    assert_close(whole, halves)
    assert_close(*(paddle.grad(out.sum(), x)[0] for out in (whole, halves)))


@pytest.mark.parametrize("classes", [2, 5, 9])
def test_hierarchical_sigmoid_is_a_distribution(classes):
    features = to_tensor(normal(1, 3)).expand([classes, 3])
    losses = nn.HSigmoidLoss(3, classes)(features, paddle.arange(classes))
    assert (-losses).exp().sum().item() == pytest.approx(1)


def test_a_custom_path_ends_at_a_negative_node():
    paths = to_tensor([[0, 1, -1, 9]]), to_tensor([[0, 1, 1, 1]])
    loss = nn.HSigmoidLoss(3, 2, is_custom=True)(paddle.zeros([1, 3]), to_tensor([0]), *paths)
    assert loss.item() == pytest.approx(2 * math.log(2))


@pytest.mark.parametrize("labels", [[0, 3, 8, 1], [0, 1, 0, 1]], ids=["every-cluster", "the-head"])
def test_adaptive_softmax_is_a_distribution_and_trains_its_tails(labels):
    layer = nn.AdaptiveLogSoftmaxWithLoss(8, 9, [2, 5], div_value=2, head_bias=True)
    x = to_tensor(normal(4, 8))
    every_class, (out, loss) = layer.log_prob(x), layer(x, to_tensor(labels))
    assert_close(every_class.exp().sum(1), np.ones(4))
    assert_close(out, every_class.numpy()[range(4), labels])
    assert_close(layer(x[1], to_tensor(labels[1]))[0], out[1])
    assert layer.predict(x).tolist() == every_class.argmax(1).tolist()
    loss.backward()
    assert [bool(p.grad.any()) for p in layer.parameters()] == [True] * 2 + [max(labels) > 1] * 4


def ones(*shape):
    return paddle.ones(shape)


@pytest.mark.parametrize(
    ("call", "clue"),
    [
        (lambda: F.celu(ones(1), 0), "alpha must not be 0"),
        (lambda: F.softshrink(ones(1), -1), "threshold must be between 0"),
        (lambda: F.rrelu(ones(1), 0.5, 0.2), "upper must be between 0.5 and 1"),
        (lambda: F.maxout(ones(1, 3), 2), "groups=2 must divide"),
        (lambda: F.gumbel_softmax(ones(2), 0), "must be positive"),
        (lambda: nn.Softmax2D()(ones(2, 2)), "3 or 4 axes"),
        (lambda: nn.ReflectionPad3D([1, 1]), "1 or 6 integers"),
        (lambda: F.dropout3d(ones(1, 1, 1, 1)), "N, C, D, H, W"),
        (lambda: F.feature_alpha_dropout(ones(2)), "batch axis and channels"),
        (lambda: F.channel_shuffle(ones(1, 3, 1, 1), 2), "2 groups must divide"),
        (lambda: F.pixel_unshuffle(ones(1, 1, 2, 3), 2), "2 must divide the height"),
        (lambda: F.temporal_shift(ones(3, 4, 1, 1), 2), "seg_num=2 must divide"),
        (lambda: F.rms_norm(ones(2, 3), 2), "must end in"),
        (lambda: F.bilinear(ones(2, 3), ones(2, 4), ones(5, 4, 3)), "out, in1, in2"),
        (lambda: nn.SpectralNorm([2, 3])(ones(3, 2)), "expected shape"),
        (lambda: F.soft_margin_loss(ones(2, 1), ones(2)), "the input's shape"),
        (lambda: F.gaussian_nll_loss(ones(2), ones(2), -ones(2)), "-1.0 is a negative variance"),
        (lambda: F.gaussian_nll_loss(ones(2, 3), ones(2, 3), ones(3)), "variance must have"),
        (lambda: F.multi_margin_loss(ones(2, 3), to_tensor([0])), "needs scores"),
        (lambda: F.cosine_embedding_loss(ones(2, 3), ones(2, 3), ones(2, 1)), "labels .N."),
        (lambda: F.triplet_margin_loss(ones(2, 3), ones(2, 3), ones(3)), "one shape"),
        (lambda: F.npair_loss(ones(2, 3), ones(2, 3), ones(3)), "two batches"),
        (lambda: nn.HSigmoidLoss(3, 4)(ones(2, 3), to_tensor([0])), "a label or a path"),
        (lambda: nn.HSigmoidLoss(3, 4)(ones(1, 3), ones(1), ones(1, 2)), "or neither"),
        (lambda: nn.AdaptiveLogSoftmaxWithLoss(8, 9, [5, 2]), "cutoffs must rise"),
    ],
)
def test_bad_arguments(call, clue):
    with pytest.raises(ValueError, match=clue):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda label: F.multi_margin_loss(ones(1, 4), label),
        lambda label: F.multi_label_margin_loss(ones(1, 4), label.expand([1, 4])),
        lambda label: F.dice_loss(ones(1, 4), label),
        lambda label: nn.HSigmoidLoss(4, 4)(ones(1, 4), label),
        lambda label: nn.AdaptiveLogSoftmaxWithLoss(4, 4, [2])(ones(1, 4), label),
        lambda label: F.gather_tree(ones(1, 1, 1), label.reshape([1, 1, 1])),
    ],
)
def test_a_label_out_of_range(call):
    with pytest.raises(IndexError, match="4"):
        call(to_tensor([4]))


@pytest.mark.parametrize("act", ["relu", "gelu", "hard_swish"])
def test_a_layer_that_holds_its_activation_is_pickled(act):
    layer = pickle.loads(pickle.dumps(nn.TransformerEncoderLayer(2, 1, 2, activation=act)))
    assert layer.activation is getattr(F, act.replace("_", ""))


def test_a_saved_sequence_mask_finds_the_greatest_length(tmp_path):
    specs = [paddle.static.InputSpec([None], "int64")]
    paddle.jit.save(paddle.jit.to_static(F.sequence_mask), tmp_path / "model", specs)
    mask = paddle.jit.load(tmp_path / "model")
    assert mask(to_tensor([2, 0, 3])).tolist() == [[1, 1, 0], [0, 0, 0], [1, 1, 1]]
    assert mask(to_tensor([70_000])).shape == [1, 70_000]


@pytest.mark.parametrize("shape", [(7,), (1, 1, 512), (200, 33), (0, 4)])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rms_norm_gives_the_same_bits_for_inference(shape, dtype, kernel_calls):
    x, weight = leaf(normal(*shape), dtype), leaf(normal(shape[-1], seed=1), dtype)
    tracked = F.rms_norm(x, shape[-1], weight)
    with paddle.no_grad():
        for got, want in zip(F.rms_norm(x, shape[-1], weight), tracked, strict=True):
            np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)
    assert kernel_calls["small_rms_norm"] == 1
