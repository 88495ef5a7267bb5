"""Draws against SciPy's distribution functions, and what Paddle lacks or gets wrong."""

import math

import numpy as np
import pytest
from scipy import stats
from support.helpers import assert_close, leaf

import imperative as paddle
from imperative import distribution as dist
from imperative import to_tensor
from imperative.core.modes import modes

COUNT = 20_000
COVARIANCE = [[2.0, 0.6], [0.6, 1.0]]
TILT = math.log(0.7 / 0.3)
# Each distribution, and SciPy's.
SCALARS = {
    "Normal": (lambda: dist.Normal(1.0, 2.0), stats.norm(1, 2)),
    "LogNormal": (lambda: dist.LogNormal(0.0, 0.5), stats.lognorm(0.5)),
    "Uniform": (lambda: dist.Uniform(-1.0, 3.0), stats.uniform(-1, 4)),
    "Laplace": (lambda: dist.Laplace(1.0, 2.0), stats.laplace(1, 2)),
    "Cauchy": (lambda: dist.Cauchy(1.0, 2.0), stats.cauchy(1, 2)),
    "Gumbel": (lambda: dist.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)),
    "StudentT": (lambda: dist.StudentT(3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    "Exponential": (lambda: dist.Exponential(4.0), stats.expon(0, 0.25)),
    "Gamma": (lambda: dist.Gamma(0.6, 4.0), stats.gamma(0.6, 0, 0.25)),
    "Chi2": (lambda: dist.Chi2(3.0), stats.chi2(3)),
    "Beta": (lambda: dist.Beta(0.4, 2.0), stats.beta(0.4, 2)),
    "ContinuousBernoulli": (
        lambda: dist.ContinuousBernoulli(to_tensor(0.3)),
        stats.truncexpon(TILT, 0, 1 / TILT),
    ),
    "Bernoulli": (lambda: dist.Bernoulli(0.3), stats.bernoulli(0.3)),
    "Categorical": (
        lambda: dist.Categorical(np.log([2, 5, 3], dtype="float32")),
        stats.rv_discrete(values=([0, 1, 2], [0.2, 0.5, 0.3])),
    ),
    "Binomial": (lambda: dist.Binomial(500, 0.3), stats.binom(500, 0.3)),
    "Poisson": (lambda: dist.Poisson(to_tensor(3.5)), stats.poisson(3.5)),
    "Poisson-large": (lambda: dist.Poisson(to_tensor(120.0)), stats.poisson(120)),
    "Geometric": (lambda: dist.Geometric(0.3), stats.geom(0.3, -1)),
}
every_scalar = pytest.mark.parametrize("name", SCALARS)


@pytest.fixture(autouse=True)
def _seeded():
    paddle.seed(0)


def assert_drawn_from(values, reference):
    """Within the bound of Dvoretzky, Kiefer and Wolfowitz at a level of 1e-4."""
    points, counts = np.unique(values, return_counts=True)
    gap = abs(counts.cumsum() / len(values) - reference.cdf(points)).max()
    assert gap < math.sqrt(math.log(2e4) / 2 / len(values))


@pytest.mark.exhaustive_if_emulated
@every_scalar
def test_draws_densities_and_entropies_are_scipys(name, device):
    made, reference = SCALARS[name][0](), SCALARS[name][1]
    drawn = made.sample([COUNT // 4])
    assert str(drawn.place) == f"Place({device})"
    assert_drawn_from(drawn.numpy(), reference)
    log_density = getattr(reference, "logpmf", None) or reference.logpdf
    assert_close(made.log_prob(drawn[:99]), log_density(drawn[:99].numpy() * 1.0), 1e-4, 2e-6)
    assert made.entropy().item() == pytest.approx(reference.entropy(), 1e-5)


@pytest.mark.parametrize("name", ["Normal", "Uniform", "Cauchy", "Gumbel", "ContinuousBernoulli"])
def test_cdf_and_its_inverse(name):
    made, reference, p = SCALARS[name][0](), SCALARS[name][1], np.float32([1e-4, 0.3, 0.5, 0.99])
    assert_close(made.icdf(to_tensor(p)), reference.ppf(p.astype(float)), 1e-5)
    assert_close(made.cdf(reference.ppf(p.astype(float))), p, 1e-5)


@pytest.mark.parametrize(
    "name", ["LogNormal", "Exponential", "Gamma", "Beta", "Binomial", "Poisson", "Geometric"]
)
def test_an_impossible_value(name):
    assert SCALARS[name][0]().log_prob(to_tensor(-2.0)).item() == -math.inf


@pytest.mark.parametrize(
    "make",
    [
        lambda x: dist.Normal(x, x),
        lambda x: dist.LogNormal(0.0, x / 4),
        lambda x: dist.Uniform(0.0, x),
        lambda x: dist.Laplace(x, x),
        lambda x: dist.Gumbel(0.0, x),
        lambda x: dist.StudentT(x + 8, 0.0, 1.0),
        lambda x: dist.Exponential(x),
        lambda x: dist.Gamma(x, 2.0),
        lambda x: dist.Beta(x, 2.0),
        lambda x: dist.ContinuousBernoulli(x / 4),
    ],
)
def test_the_gradient_of_rsample_is_that_of_the_moments(make):
    x = leaf(np.full(COUNT // 2, 1.5, "float32"))
    made = make(x)
    assert made.sample().stop_gradient
    got = paddle.grad(made.rsample().square(), x, retain_graph=True)[0].numpy()
    want = paddle.grad(made.variance + made.mean.square(), x)[0][0].item()
    assert got.mean() == pytest.approx(want, abs=4 * float(stats.sem(got)))


@pytest.mark.parametrize(
    "pair",
    [
        lambda: (dist.Geometric(0.3), dist.Geometric(0.5)),
        lambda: (dist.Uniform(0.0, 1.0), dist.Uniform(-1.0, 2.0)),
        lambda: (dist.Binomial(10, 0.3), dist.Binomial(12, 0.5)),
        lambda: (dist.Chi2(3.0), dist.Gamma(2.0, 1.0)),
        lambda: (dist.Normal(1 + 1j, 2.0), dist.Normal(0j, 1.5)),
        lambda: [dist.Independent(dist.Normal([0.0, 1.0], n), 1) for n in (1.0, 2.0)],
    ],
)
def test_a_divergence_is_the_mean_of_the_log_ratio(pair):
    p, q = pair()
    drawn = p.sample([COUNT // 4])
    ratios = (p.log_prob(drawn) - q.log_prob(drawn)).numpy()
    assert p.kl_divergence(q).item() == pytest.approx(
        ratios.mean(), 1e-6, 4 * float(stats.sem(ratios))
    )


def test_draws_of_vectors():
    drawn = dist.MultivariateNormal([1.0, 2.0], COVARIANCE).sample([5000]).numpy()
    assert_drawn_from(drawn @ [1, -2], stats.norm(-3, math.sqrt(3.6)))
    drawn = dist.Dirichlet([[0.5, 1.0, 2.0]] * 2).sample([2500]).numpy()
    assert_drawn_from(drawn[..., 0].ravel(), stats.beta(0.5, 3))
    drawn = dist.Multinomial(7, [[1.0, 3.0], [0.0, 1.0]]).sample([1000]).numpy()
    assert_drawn_from(drawn[:, 0, 0], stats.binom(7, 0.25))
    assert (drawn[:, 1] == [0, 7]).all()


def test_every_correlation_of_lkj_has_one_marginal():
    factors = dist.LKJCholesky(4, 1.5).sample([900]).numpy()
    matrices = factors @ factors.mT
    assert_close(matrices.diagonal(0, 1, 2), np.ones((900, 4)), 1e-5)
    for i, j in (0, 1), (1, 3), (2, 3):
        assert_drawn_from(matrices[:, i, j], stats.beta(2.5, 2.5, -1, 2))


def test_tiny_concentrations_put_beta_at_its_ends():
    beta = dist.Beta(1e-3, 1e-3)
    drawn = beta.sample([1000])
    assert (abs(drawn - 0.5) < 0.4).sum() < 10
    assert beta.log_prob(drawn).isfinite().all()


def test_continuous_bernoulli_is_smooth_where_its_series_take_over():
    probs, x = to_tensor([0.4991, 0.5009], "float64"), to_tensor(0.3, "float64")
    series, closed = (dist.ContinuousBernoulli(probs, lims) for lims in [(0.4, 0.6), (0.5, 0.5)])
    for name in "log_prob", "cdf", "icdf":
        assert_close(getattr(series, name)(x), getattr(closed, name)(x), 1e-8)
    assert_close(series.variance, closed.variance, 1e-8)


def test_categorical_shapes_and_masked_classes():
    logits = leaf(np.float32([[0, 0, -np.inf], [0, -np.inf, -np.inf]]))
    choice = dist.Categorical(logits)
    assert choice.probs(to_tensor([0, 2])).tolist() == [[0.5, 0], [1, 0]]
    assert choice.log_prob(choice.sample([5]).unsqueeze(-1)).shape == [5, 2, 1]
    assert choice.sample([0]).shape == [0, 2]
    assert_close(choice.entropy(), [math.log(2), 0])
    assert paddle.grad(choice.entropy(), logits)[0].tolist() == [[0, 0, 0]] * 2


def test_following_paddle_categorical_divides_by_the_sum(monkeypatch):
    monkeypatch.setattr(modes, "follows_paddle", True)
    with pytest.warns(UserWarning, match="divide the logits by their sum"):
        assert_close(dist.Categorical([1.0, 2.0, 5.0]).probs(to_tensor([2, 1])), [0.625, 0.25])


def test_a_distribution_follows_its_parameters():
    scale = paddle.create_parameter([], "float32")
    scale.set_value(np.float32(1))
    prior = dist.Normal(paddle.zeros([3]), scale)
    for value in 2, 4:
        scale.set_value(np.float32(value))
        scale.clear_gradient()
        prior.entropy().sum().backward()
        assert scale.grad.item() == 3 / value


def test_a_seed_of_its_own_repeats():
    for made in dist.Normal(0.0, 1.0), dist.Uniform(0.0, 1.0):
        assert made.sample([3], seed=5).tolist() == made.sample([3], seed=5).tolist()


def test_a_chain_counts_a_constant_jacobian_for_each_element():
    chain = [dist.AffineTransform(0.0, 2.0), dist.StickBreakingTransform()]
    made = dist.TransformedDistribution(dist.Normal(paddle.zeros([5, 3]), 1.0), chain)
    same = dist.TransformedDistribution(dist.Normal(paddle.zeros([5, 3]), 2.0), chain[1:])
    assert (made.batch_shape, made.event_shape) == ((5,), (4,))
    drawn, x = made.sample([2]), paddle.randn([3])
    assert_close(made.log_prob(drawn), same.log_prob(drawn), 1e-5, 1e-5)
    want = chain[1].forward_log_det_jacobian(2 * x) + 3 * math.log(2)
    assert_close(dist.ChainTransform(chain).forward_log_det_jacobian(x), want)


def test_a_transform_that_broadcasts_gives_each_member_its_own_draw():
    base = dist.Normal([[0.0], [10.0]], 1.0)
    made = dist.AffineTransform([0.0, 100.0, 200.0], 1.0)(base)
    drawn = made.rsample([2000]).numpy()
    assert made.batch_shape == (2, 3)
    assert abs(drawn.mean(0) - [[0, 100, 200], [10, 110, 210]]).max() < 0.1
    assert abs(np.corrcoef(drawn.reshape(2000, 6).T) - np.eye(6)).max() < 0.1


class Waiting(dist.ExponentialFamily):
    _mean_carrier_measure = 0

    def __init__(self, rate):
        self.rate = rate
        super().__init__(rate.shape)

    @property
    def _natural_parameters(self):
        return (-self.rate,)

    def _log_normalizer(self, x):
        return -(-x).log()


def test_a_family_of_ones_own_gets_its_entropy_and_divergence():
    rate, other = leaf(np.float32([0.5, 2])), to_tensor([1.0, 3.0])
    got, want = (
        kind(rate).entropy() * kind(rate).kl_divergence(kind(other))
        for kind in (Waiting, dist.Exponential)
    )
    assert_close(got, want)
    assert_close(paddle.grad(got, rate)[0], paddle.grad(want, rate)[0])


def test_a_registered_divergence_beats_that_of_the_base_classes():
    class Wide(dist.Normal): ...

    dist.register_kl(Wide, dist.Normal)(lambda p, q: to_tensor(7.0))
    wide, plain = Wide(0.0, 1.0), dist.Normal(0.0, 1.0)
    assert [wide.kl_divergence(plain).item(), plain.kl_divergence(wide).item()] == [7, 0]


def test_a_transform_of_ones_own_needs_one_jacobian():
    class Halving(dist.Transform):
        def _forward(self, x):
            return x / 2

        def _inverse(self, y):
            return y * 2

        def _inverse_log_det_jacobian(self, y):
            return paddle.full_like(y, math.log(2))

    assert_close(Halving()(dist.Normal(0.0, 2.0)).log_prob(0.7), stats.norm.logpdf(0.7))


def test_a_sampled_loss_traces():
    def loss(mean, log_scale):
        q = dist.Normal(mean, log_scale.exp())
        return q.rsample().square().sum() + dist.kl_divergence(q, dist.Normal(0.0, 1.0)).sum()

    inputs = [leaf(np.float32([[0.5, -1]])), leaf(np.float32([[0.1, 0.2]]))]
    assert "passed" in paddle.check_trace(loss, inputs).summary


@pytest.mark.parametrize(
    ("call", "kind", "clue"),
    [
        (lambda: dist.Normal(0.0, -1.0), ValueError, "-1.0 cannot be a scale"),
        (lambda: dist.Normal([0.0] * 2, [1.0] * 3), ValueError, "do not broadcast"),
        (lambda: dist.Uniform(2.0, 1.0), ValueError, "high - low"),
        (lambda: dist.Bernoulli(1.5), ValueError, "1.5 is no probability"),
        (lambda: dist.Binomial(2.5, 0.5), ValueError, "2.5 is no count"),
        (lambda: dist.Gamma(0.0, 1.0), ValueError, "must be positive"),
        (lambda: dist.Dirichlet(1.0), ValueError, "last axis"),
        (lambda: dist.Categorical([0.0, 1.0]).log_prob(to_tensor([-1])), IndexError, "class -1"),
        (lambda: dist.MultivariateNormal([0.0]), ValueError, "just one of"),
        (lambda: dist.MultivariateNormal([0.0], COVARIANCE), ValueError, r"\[1, 1\]"),
        (lambda: dist.Cauchy(0.0, 1.0).mean, ValueError, "no mean"),
        (lambda: dist.Poisson(1.0).rsample(), NotImplementedError, "Poisson has no"),
        (lambda: dist.Beta(1, 1).kl_divergence(dist.Chi2(1)), NotImplementedError, "register_kl"),
        (lambda: dist.Independent(dist.Normal(0.0, 1.0), 1), ValueError, "fewer than 1"),
        (lambda: dist.AbsTransform()(dist.Normal(0, 1)).log_prob(1), NotImplementedError, "one to"),
        (lambda: dist.ReshapeTransform([2], [3]), ValueError, "as many"),
        (lambda: dist.StackTransform([dist.ExpTransform()])([1.0, 2.0]), ValueError, "slice"),
    ],
)
def test_a_mistake(call, kind, clue):
    with pytest.raises(kind, match=clue):
        call()
