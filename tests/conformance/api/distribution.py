"""Densities, moments, divergences and transforms. Draws are in `test_distribution.py`."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

D = paddle.distribution
REAL, POSITIVE, CHANCE = (2, 3), Between(0.5, 3, (2, 3)), Between(0.1, 0.9, (2, 3))
COUNTS, BITS = np.float32([[0, 1, 4], [2, 5, 3]]), np.float32([[0, 1, 1], [1, 0, 0]])
CRASHING = {"recorded_grad": False}  # Paddle's backward pass does
NO_SLOPE = {"recorded_grad": False}  # Paddle's gradient is not that of its values
MOMENTS = "mean variance entropy "


def members(label, make, parameters, value, names, **options):
    def call(*inputs):
        made = make(*inputs[:-1])
        found = [(name, getattr(made, name)) for name in names.split()]
        return [
            (member() if name == "entropy" else member(inputs[-1])) if callable(member) else member
            for name, member in found
        ]

    return Row(f"distribution.{label}", call, [*parameters, value], **{"atol": 5e-6} | options)


def named(name, *args, **options):
    return members(name, getattr(D, name), *args, **options)


def divergence(name, parameters, make=None, **options):
    def call(*inputs):
        half, kind = len(inputs) // 2, make or getattr(D, name)
        return D.kl_divergence(kind(*inputs[:half]), kind(*inputs[half:]))

    return Row(f"distribution.kl-{name}", call, parameters * 2, **{"atol": 5e-6} | options)


def transform(label, make, x, *parameters, has_jacobian=True):
    def call(x, *parameters):
        made = make(*parameters)
        y = made.forward(x)
        found = [y, made.inverse(y), np.int64(made.forward_shape(x.shape))]
        if has_jacobian:
            found += [made.forward_log_det_jacobian(x), made.inverse_log_det_jacobian(y)]
        return found

    return Row(f"distribution.{label}", call, [x, *parameters], atol=2e-5)


def covariance(x):
    return paddle.matmul(x, x, transpose_y=True) + paddle.eye(3)


def gaussian(key, matrix=covariance):
    return lambda loc, x: D.MultivariateNormal(loc, **{key: matrix(x)})


def lower(x):
    return paddle.tril(x, -1) + paddle.eye(3) * x.exp()


def correlation_factor(x):
    return lower(x) / lower(x).square().sum(-1, keepdim=True).sqrt()


def softmax_members(x):
    choice = D.Categorical(x)
    return choice.entropy(), choice.kl_divergence(D.Categorical(x.flip(0)))


ROWS = [
    named("Normal", [REAL, POSITIVE], (4, 2, 3), MOMENTS + "log_prob prob probs"),
    named("LogNormal", [REAL, CHANCE], POSITIVE, MOMENTS + "log_prob probs"),
    named("Uniform", [CHANCE, Between(2, 3, (3,))], POSITIVE, "entropy probs"),
    named("Laplace", [REAL, POSITIVE], CHANCE, MOMENTS + "stddev log_prob cdf icdf"),
    named("Cauchy", [REAL, POSITIVE], REAL, "entropy log_prob prob cdf"),
    named("Gumbel", [REAL, POSITIVE], REAL, MOMENTS + "stddev log_prob prob cdf"),
    named(
        "StudentT",
        [Between(2.5, 9, (2, 3)), REAL, POSITIVE],
        REAL,
        MOMENTS + "log_prob prob",
        **NO_SLOPE,
    ),
    named("Exponential", [POSITIVE], CHANCE, MOMENTS + "log_prob prob cdf icdf"),
    named("Gamma", [POSITIVE, POSITIVE], POSITIVE, MOMENTS + "log_prob prob"),
    named("Chi2", [POSITIVE], POSITIVE, MOMENTS + "log_prob"),
    named("Beta", [POSITIVE, POSITIVE], CHANCE, MOMENTS + "log_prob prob"),
    named("Dirichlet", [POSITIVE], np.float32([0.2, 0.5, 0.3]), MOMENTS + "log_prob prob"),
    named("Bernoulli", [CHANCE], BITS, MOMENTS + "logits log_prob prob cdf", **CRASHING),
    # Paddle's closed forms cancel in float32, the more so the nearer 0.5 is.
    named(
        "ContinuousBernoulli",
        [Between(0.05, 0.25, (2, 3))],
        CHANCE,
        MOMENTS + "log_prob prob cdf icdf",
    ),
    named("Geometric", [CHANCE], COUNTS, "mean entropy pmf log_pmf cdf"),
    named("Poisson", [POSITIVE], COUNTS, MOMENTS + "log_prob prob"),
    members(
        "Binomial",
        lambda p: D.Binomial(6, p),
        [CHANCE],
        COUNTS,
        MOMENTS + "log_prob prob",
        traces=False,
        **CRASHING,
    ),
    members(
        "Multinomial",
        lambda p: D.Multinomial(5, p),
        [CHANCE],
        COUNTS[0],
        MOMENTS + "log_prob prob",
        **CRASHING,
    ),
    *(
        members(f"MultivariateNormal-{key}", make, [(3,), (3, 3)], REAL, MOMENTS + "log_prob")
        for key, make in {
            "covariance": gaussian("covariance_matrix"),
            "scale_tril": gaussian("scale_tril", lower),
        }.items()
    ),
    members(
        "MultivariateNormal-precision",
        gaussian("precision_matrix"),
        [(3,), (3, 3)],
        REAL,
        MOMENTS + "log_prob",
        **NO_SLOPE,
    ),
    Row(
        "distribution.LKJCholesky",
        lambda eta, x: D.LKJCholesky(3, eta).log_prob(correlation_factor(x)),
        [Between(0.5, 3, (2,)), (2, 3, 3)],
    ),
    Row("distribution.Categorical", softmax_members, [REAL]),
    members(
        "Independent",
        lambda *x: D.Independent(D.Normal(*x), 1),
        [REAL, POSITIVE],
        REAL,
        MOMENTS + "log_prob prob",
    ),
    members(
        "TransformedDistribution",
        lambda a, b: D.TransformedDistribution(
            D.Normal(a, b), [D.AffineTransform(b, b), D.SigmoidTransform()]
        ),
        [REAL, POSITIVE],
        CHANCE,
        "log_prob",
    ),
    *(divergence(name, [REAL, POSITIVE]) for name in ("Normal", "LogNormal", "Laplace", "Cauchy")),
    *(divergence(name, [POSITIVE, POSITIVE]) for name in ("Gamma", "Beta")),
    *(divergence(name, [POSITIVE]) for name in ("Exponential", "Dirichlet", "Poisson")),
    divergence("Bernoulli", [CHANCE]),
    divergence("ContinuousBernoulli", [Between(0.05, 0.25, (2, 3))]),
    divergence("Binomial", [CHANCE], lambda p: D.Binomial(6, p), traces=False, **CRASHING),
    divergence("MultivariateNormal", [REAL, (2, 3, 3)], gaussian("covariance_matrix")),
    *(
        transform(name, getattr(D, name), REAL)
        for name in ("ExpTransform", "SigmoidTransform", "TanhTransform", "StickBreakingTransform")
    ),
    transform("SoftmaxTransform", D.SoftmaxTransform, REAL, has_jacobian=False),
    transform("AffineTransform", D.AffineTransform, REAL, (3,), Between(-2, -1, (3,))),
    transform("PowerTransform", D.PowerTransform, POSITIVE, POSITIVE),
    transform("ReshapeTransform", lambda: D.ReshapeTransform((2, 3), (6,)), (4, 2, 3)),
    transform("IndependentTransform", lambda: D.IndependentTransform(D.ExpTransform(), 1), REAL),
    transform("ChainTransform", lambda: D.TanhTransform()(D.ExpTransform()), REAL),
    transform(
        "StackTransform", lambda: D.StackTransform([D.ExpTransform(), D.TanhTransform()]), REAL
    ),
    Row(
        "distribution.AbsTransform",
        lambda x: (D.AbsTransform().forward(x), D.AbsTransform().inverse(x.exp())),
        [REAL],
    ),
]
