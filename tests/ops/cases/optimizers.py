import numpy as np
from support import references as ref
from support.case import LARGE, Last, step

import imperative as paddle
from imperative.ops import optimizers


def update(name, kind, settings, **options):
    def op(weight, first, second):
        weight = weight.detach().clone()
        weight.stop_gradient = False
        optimizer = getattr(paddle.optimizer, kind)(0.1, parameters=[weight], **settings)
        for grad in first, second, first * 0:
            weight.grad = grad
            optimizer.step()
        return weight.detach()

    def reference(weight, first, second):
        return ref.train(weight, [first, second, first * 0], kind.lower(), **options)

    atol = 2e-6 if "Adam" in kind or kind == "RMSProp" else 1e-7
    return step(name, op, reference, Last(LARGE), LARGE, Last(LARGE), is_update=True, atol=atol)


def first_step(name, kind, settings, change):
    """Later steps are compared with Paddle's in the API table."""

    def op(weight, grad):
        weight = weight.detach().clone()
        weight.stop_gradient, weight.grad = False, grad
        getattr(paddle.optimizer, kind)(0.1, parameters=[weight], **settings).step()
        return weight.detach()

    def reference(weight, grad):
        return weight - 0.1 * change(grad)

    return step(name, op, reference, Last(LARGE), LARGE, is_update=True, atol=3e-7)


def mixed_sgd(weight, grad):
    """A skipped step and then a real one, of a master weight and its rounded copy."""
    wide = "float64" if weight.dtype == paddle.float64 else "float32"
    master, rounded = weight.detach().astype(wide).clone(), weight.detach().clone()
    rate = paddle.full([], 0.125, "float64")
    for skip in 1, 0:
        row = master, grad.detach(), rate, rounded, paddle.full([1], skip, wide)
        optimizers.update(optimizers.Sgd.mixed, [row], l2=0.0)
    return rounded


def adapted_scale(x):
    """From counts of 0 or 1, with every combination of them and an overflow."""
    scale, good, bad, overflow = (each.astype(x.dtype) for each in _streaks(x.detach()))
    settings = {"incr_ratio": 3.0, "incr_every_n_steps": 2}
    settings |= {"decr_ratio": 0.25, "decr_every_n_nan_or_inf": 2}
    optimizers.update(optimizers.AdaptLossScale, [(scale, good, bad, overflow)], **settings)
    return scale, good, bad


def _streaks(x):
    return x * x + 1, x[::-1] > 0, x[:, ::-1] > 0, x > 0


def reference_scale(x):
    scale, good, bad, overflow = _streaks(x)
    factor = np.select([overflow & bad, ~overflow & good], [0.25, 3], 1)
    return scale * factor, 1.0 * (~overflow & ~good), 1.0 * (overflow & ~bad)


CASES = [
    step("loss_scale", adapted_scale, reference_scale, (8, 9), outputs=3, is_update=True),
    step("mixed_sgd", mixed_sgd, lambda w, g: w - g / 8, Last(LARGE), LARGE, is_update=True),
    update("sgd", "SGD", {"weight_decay": 0.3}, decay=0.3),
    update("momentum", "Momentum", {}),
    update(
        "nesterov",
        "Momentum",
        {"use_nesterov": True, "weight_decay": 0.3},
        nesterov=True,
        decay=0.3,
    ),
    update("adam", "Adam", {"epsilon": 0.1, "weight_decay": 0.3}, epsilon=0.1, decay=0.3),
    update("amsgrad", "Adam", {"epsilon": 1e-3, "amsgrad": True}, amsgrad=True),
    update("adamw", "AdamW", {"epsilon": 1e-3, "weight_decay": 0.3}, decay=0.3),
    update("rmsprop", "RMSProp", {"epsilon": 1e-3, "momentum": 0.5, "centered": True}),
    update("adagrad", "Adagrad", {"epsilon": 1e-3}),
    update("adadelta", "Adadelta", {"epsilon": 1e-3, "weight_decay": 0.3}, decay=0.3),
    first_step("adamax", "Adamax", {"epsilon": 0.5}, lambda g: g / np.maximum(abs(g), 0.5)),
    first_step("radam", "RAdam", {}, lambda g: g),
    first_step("rprop", "Rprop", {}, np.sign),
]
