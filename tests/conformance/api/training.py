"""Optimizers, schedules and other helpers for training."""

from types import SimpleNamespace

import numpy as np
from support.api_table import Row

import imperative as paddle
from imperative import nn


def parameter(values):
    made = paddle.create_parameter(values.shape, "float32")
    made.set_value(values.detach())
    return made


def row(name, function, inputs=(), **options):
    return Row(name, function, list(inputs), differentiable=False, traces=False, **options)


def update(name, kind, *state, **settings):
    """The weight after eight steps, and the first element of each of these entries of the state."""

    def train(start, grads):
        weight = parameter(start)
        optimizer = getattr(paddle.optimizer, kind)(0.1, parameters=[weight], **settings)
        for grad in grads.detach():
            (weight * grad).sum().backward()
            optimizer.step()
            optimizer.clear_grad()
        saved = optimizer.state_dict()
        return weight, [
            np.float32(saved[f"{weight.name}_{key}_0"].numpy().flat[0]) for key in state
        ]

    return row(f"optimizer.{name}", train, [(2, 3), (8, 2, 3)], atol=1e-5)


def lbfgs(name, steps, **settings):
    """Each loss that is asked for on Rosenbrock's valley, in float64, and where it ends."""

    def minimize():
        x, losses = paddle.create_parameter([3], "float64"), []
        x.set_value(np.array([-1.2, 1.0, 0.5]))
        optimizer = paddle.optimizer.LBFGS(parameters=[x], **settings)

        def closure():
            optimizer.clear_grad()
            loss = (10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()
            loss.backward()
            losses.append(loss.item())
            return loss

        return [optimizer.step(closure) for _ in range(steps)], x, np.array(losses)

    return row(f"optimizer.LBFGS-{name}", minimize, rtol=1e-3)


def schedule(name, *args, epochs=(None,) * 11, **settings):
    def rates():
        made = getattr(paddle.optimizer.lr, name.split("-")[0])(*args, **settings)
        return np.array([made(), *[(made.step(epoch), made())[1] for epoch in epochs]])

    return row(f"optimizer.lr.{name}", rates, rtol=1e-9, atol=1e-12)


def plateau(**settings):
    optimizer = paddle.optimizer.SGD(1.0, [parameter(paddle.ones([1]))])
    callback, rates = paddle.callbacks.ReduceLROnPlateau(verbose=0, **settings), []
    callback.set_model(SimpleNamespace(_optimizer=optimizer))
    for value in 5, 4, 4, 4, 3.95, 4, 4, 2, 3, 3, 3, 3, 3, 3, 3:
        callback.on_eval_end({"loss": [float(value)], "acc": -float(value)})
        rates.append(optimizer.get_lr())
    return np.array(rates)


def auc(scores, labels):
    metric = paddle.metric.Auc(num_thresholds=7)
    for half in slice(10), slice(10, None):
        metric.update(nn.functional.softmax(scores).numpy()[half], labels.numpy()[half])
    return metric.accumulate()


def clipped(start, grad):
    weight = parameter(start)
    (weight * grad.detach()).sum().backward()
    nn.utils.clip_grad_value_([weight], 0.5)
    return weight.grad


def through_vector(first, second):
    weights = [parameter(first), parameter(second)]
    vector = nn.utils.parameters_to_vector(weights)
    nn.utils.vector_to_parameters(vector.detach().flip(0), weights)
    return weights


def filled(function, shape, *args):
    weight = parameter(paddle.full(shape, 7.0))
    function(weight, *args)
    return weight


def globally_initialized():
    constant = nn.initializer.Constant
    nn.initializer.set_global_initializer(constant(3.0), constant(4.0))
    try:
        layers = nn.Conv2D(1, 1, 1), nn.BatchNorm2D(1), nn.Linear(1, 1, constant(1.0))
    finally:
        nn.initializer.set_global_initializer(None)
    return [layer.parameters() for layer in (*layers, nn.LayerNorm(1))]


ROWS = [
    update("Adamax", "Adamax", "moment", "inf_norm", "beta1_pow_acc", epsilon=0.1),
    update("Adamax-decay", "Adamax", beta1=0.5, beta2=0.6, weight_decay=0.3),
    update("ASGD", "ASGD", "d", "y", "m", batch_num=3, weight_decay=0.3),
    update("Lamb", "Lamb", "moment1", "moment2", "beta1_pow_acc", "beta2_pow_acc", epsilon=0.1),
    update("Lamb-excluded", "Lamb", exclude_from_weight_decay_fn=lambda _: True),
    update("Lamb-always", "Lamb", lamb_weight_decay=0.0, always_adapt=True),
    update("NAdam", "NAdam", "momentum_decay_pow", "beta2_pow", "mu_product", "moment1", "moment2"),
    update("NAdam-decay", "NAdam", epsilon=0.1, momentum_decay=2.0, weight_decay=0.3),
    update("RAdam", "RAdam", "beta1_pow", "beta2_pow", "rho", "moment1", "moment2"),
    update("RAdam-decay", "RAdam", beta2=0.9, epsilon=0.1, weight_decay=0.3),
    update("Rprop", "Rprop", "prevs", "learning_rates"),
    update("Rprop-range", "Rprop", learning_rate_range=(0.05, 0.2), etas=(0.3, 1.9)),
    lbfgs("fixed", 2, learning_rate=0.5, max_iter=6, history_size=3),
    lbfgs("one move", 5, max_iter=1),
    lbfgs("wolfe", 2, max_iter=8, line_search_fn="strong_wolfe"),
    lbfgs("wolfe-short", 1, learning_rate=0.001, max_iter=8, line_search_fn="strong_wolfe"),
    lbfgs("wolfe-long", 1, learning_rate=50, max_iter=12, line_search_fn="strong_wolfe"),
    schedule("CosineAnnealingWarmRestarts", 1.0, 2, 2, 0.1),
    schedule("CosineAnnealingWarmRestarts-epochs", 1.0, 3, epochs=[0.5, 7.25, 1]),
    schedule("CyclicLR", 0.1, 1.0, 2),
    schedule("CyclicLR-halved", 0.1, 1.0, 1, 3, "triangular2"),
    schedule("CyclicLR-exponential", 0.1, 1.0, 3, 1, "exp_range", 0.9),
    schedule("CyclicLR-own", 0.1, 1.0, 2, scale_fn=lambda cycle: 1 / cycle),
    schedule("LinearLR", 0.5, 4, 0.2, 0.9),
    schedule("MultiplicativeDecay", 0.5, lambda epoch: 1 - 0.05 * epoch, epochs=[None, 7, 3, None]),
    schedule("OneCycleLR", 1.0, 12),
    schedule("OneCycleLR-three", 1.0, 12, 10, 0.01, 0.35, "linear", True),
    row("callbacks.ReduceLROnPlateau", lambda: plateau(patience=2, min_delta=0.1, min_lr=0.005)),
    row("callbacks.ReduceLROnPlateau-acc", lambda: plateau(monitor="acc", patience=1, cooldown=2)),
    row("metric.Auc", auc, [(30, 2), np.arange(30).reshape(30, 1) % 3 // 2]),
    row("nn.utils.clip_grad_value_", clipped, [(3, 4), (3, 4)]),
    row("nn.utils.vector_to_parameters", through_vector, [(2, 3), (4,)]),
    row("nn.initializer.set_global_initializer", globally_initialized),
    row("nn.init.dirac_", lambda: filled(nn.init.dirac_, [4, 3, 4, 3], 2)),
    row("nn.init.eye_", lambda: filled(nn.init.eye_, [2, 3])),
    row("nn.init.constant_", lambda: filled(nn.init.constant_, [2], 0.5)),
]
