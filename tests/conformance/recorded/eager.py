"""Layers, losses, optimizers and schedules. eager.npz holds what paddlepaddle 3.3.1 computed.

To record again, in an environment with Paddle: python eager.py eager.npz
"""

import itertools
import sys

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

rng = np.random.RandomState(11)
results = {}


def normal(*shape):
    return np.asarray(rng.standard_normal(shape), "float32")


def randomized(model):
    for name, p in model.state_dict().items():
        p.set_value(1 + normal(*p.shape) ** 2 if "_variance" in name else normal(*p.shape) / 2)
    return model


def record(name, function, *shapes):
    inputs = [paddle.to_tensor(normal(*shape), stop_gradient=False) for shape in shapes]
    out = function(*inputs)
    out.backward(paddle.to_tensor(normal(*out.shape)))
    results[name] = out.numpy()
    for i, x in enumerate(inputs):
        results[f"{name}.grad{i}"] = x.grad.numpy()


def record_state(name, model):
    for key, value in model.state_dict().items():
        results[f"{name}.{key}"] = value.numpy()


images = 2, 4, 7, 6
layers = {
    "conv": (nn.Conv2D(4, 6, (3, 2), (2, 1), [0, 2, 1, 0], (1, 2), 2), images),
    "conv_same": (nn.Conv2D(4, 3, 4, 2, "SAME"), images),
    "conv_pairs": (
        nn.Conv2D(6, 3, 3, 1, [[0, 0], [1, 0], [0, 2], [0, 0]], data_format="NHWC"),
        images,
    ),
    "conv_reflect": (nn.Conv2D(4, 2, 3, padding=2, padding_mode="reflect"), images),
    "conv_circular": (nn.Conv2D(4, 2, 3, padding=1, padding_mode="circular"), images),
    "linear": (nn.Linear(6, 3), images),
    "norm": (nn.BatchNorm(4, act="relu", momentum=0.7), images),
    "norm_tanh": (nn.BatchNorm(4, act="tanh", epsilon=0.1), images),
    "norm_1d": (nn.BatchNorm1D(5, data_format="NLC"), (3, 4, 5)),
    "norm_nhwc": (nn.BatchNorm2D(6, data_format="NHWC"), images),
    "norm_frozen": (nn.BatchNorm2D(4, use_global_stats=True), images),
    "norm_bare": (nn.BatchNorm2D(4, weight_attr=False, bias_attr=False), images),
    "max_same": (nn.MaxPool2D(3, 2, "SAME"), images),
    "max_ceil": (nn.MaxPool2D((2, 3), 2, ceil_mode=True), images),
    "avg_ceil": (nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False), images),
    "avg_nhwc": (nn.AvgPool2D(2, 1, 1, data_format="NHWC"), images),
    "adaptive_avg": (nn.AdaptiveAvgPool2D((3, None)), images),
    "adaptive_max": (nn.AdaptiveMaxPool2D((4, 4)), images),
    "softmax": (nn.Softmax(1), images),
    "log_softmax": (nn.LogSoftmax(), images),
    "leaky": (nn.Sequential(nn.LeakyReLU(0.2), nn.Flatten(2), nn.Sigmoid()), images),
}
for name, (layer, shape) in layers.items():
    randomized(layer)
    record(name, layer, shape)
    for key, p in layer.named_parameters():
        if not p.stop_gradient:
            results[f"{name}.{key}.grad"] = p.grad.numpy()
    layer.eval()
    record(f"{name}.eval", layer, shape)
    record_state(name, layer)
results["names"] = np.array([p.name for layer, _ in layers.values() for p in layer.parameters()])
results["mask"] = F.max_pool2d(paddle.to_tensor(normal(*images)), 3, 2, 1, True)[1].numpy()

hard = paddle.to_tensor([3, 0, 1, 1, 2])
soft = paddle.to_tensor(rng.dirichlet(np.ones(4), 5).astype("float32"))
weight = paddle.to_tensor([0.5, 1.0, 2.0, 3.0])
for reduction in "mean", "sum", "none":
    losses = {
        "hard": (nn.CrossEntropyLoss(weight, 1, reduction), hard),
        "column": (nn.CrossEntropyLoss(reduction=reduction), hard.unsqueeze(1)),
        "soft": (nn.CrossEntropyLoss(weight, reduction=reduction, soft_label=True), soft),
        "smooth": (nn.CrossEntropyLoss(weight, reduction=reduction, label_smoothing=0.2), hard),
        "nll": (nn.NLLLoss(weight, 1, reduction), hard),
        "mse": (nn.MSELoss(reduction), soft),
        "l1": (nn.L1Loss(reduction), soft),
    }
    for name, (loss, label) in losses.items():
        record(f"{name}.{reduction}", lambda x, loss=loss, label=label: loss(x, label), (5, 4))

ties = paddle.to_tensor([[1.0, 0.0, 1.0], [0.5, 2.5, -1.0]])
record("max_tie", lambda x: (x - x.detach() + ties).max(1), (2, 3))
record("maximum_tie", lambda x: paddle.maximum(x - x.detach() + ties, paddle.ones([3])), (2, 3))
record("clip_bound", lambda x: (x - x.detach() + ties).clip(0, 1), (2, 3))
record("relu_zero", lambda x: F.relu(x - x.detach() + ties), (2, 3))
record("reshape_zero", lambda x: x.reshape([0, -1, 2]).var([0, 2]), (3, 4, 2))
results["round"] = ties.round().numpy()
whole = paddle.to_tensor([-7, 7])
for name, value in {
    "div": whole / 2,
    "floor": whole // 2,
    "mod": whole % 2,
    "half": whole * 0.5,
}.items():
    results[f"integer_{name}"] = value.numpy()

opt, lr, decay = paddle.optimizer, paddle.optimizer.lr, paddle.regularizer
recipes = {
    "sgd": (opt.SGD, {"weight_decay": decay.L1Decay(0.05), "grad_clip": nn.ClipGradByValue(0.1)}),
    "sgd_norm": (opt.SGD, {"grad_clip": nn.ClipGradByNorm(0.2)}),
    "momentum": (opt.Momentum, {"weight_decay": 0.05, "grad_clip": nn.ClipGradByGlobalNorm(0.5)}),
    "nesterov": (opt.Momentum, {"momentum": 0.8, "use_nesterov": True}),
    "adam": (opt.Adam, {"epsilon": 1e-2, "weight_decay": 0.1}),
    "amsgrad": (opt.Adam, {"beta2": 0.5, "amsgrad": True}),
    "adamw": (opt.AdamW, {"weight_decay": 0.2, "apply_decay_param_fun": lambda name: ".w" in name}),
}
special = paddle.ParamAttr(learning_rate=0.3, regularizer=decay.L2Decay(0.5), need_clip=False)
for (name, (kind, options)), grouped in itertools.product(recipes.items(), (False, True)):
    name, attr = (f"{name}.grouped", None) if grouped else (name, special)
    model = randomized(nn.Sequential(nn.Linear(4, 3, attr), nn.Linear(3, 2), nn.Linear(2, 2)))
    schedule = lr.StepDecay(0.05, step_size=2, gamma=0.5)
    groups = [
        {"params": model.parameters()[:4]},
        {"params": model.parameters()[4:], "learning_rate": 2.0},
    ]
    optimizer = kind(schedule, parameters=groups if grouped else model.parameters(), **options)
    for step in range(5):
        # In step 3 the last layer has no part in the loss, and moves on with a zero gradient.
        used = model[:2] if step == 3 else model
        F.mse_loss(used(paddle.to_tensor(normal(8, 4))), paddle.to_tensor(normal(8, 2))).backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
    record_state(name, model)
    results[f"{name}.state"] = np.array(sorted(optimizer.state_dict()))

schedules = {
    "piecewise": lr.PiecewiseDecay([2, 5], [0.1, 0.05, 0.01]),
    "multi_step": lr.MultiStepDecay(0.1, [3, 6]),
    "exponential": lr.ExponentialDecay(0.1, 0.8),
    "natural": lr.NaturalExpDecay(0.1, 0.3),
    "inverse": lr.InverseTimeDecay(0.1, 0.3),
    "polynomial": lr.PolynomialDecay(0.1, 6, end_lr=0.01, power=2.0),
    "cycling": lr.PolynomialDecay(0.1, 4, cycle=True),
    "cosine": lr.CosineAnnealingDecay(0.1, 8, eta_min=0.01),
    "noam": lr.NoamDecay(16, 4),
    "warm": lr.LinearWarmup(0.2, 3, 0.01, 0.1),
    "warm_cosine": lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 6), 3, 0.0, 0.1),
    "lambda": lr.LambdaDecay(0.1, lambda epoch: 1 / (1 + epoch), last_epoch=4),
    "plateau": lr.ReduceOnPlateau(1.0, factor=0.5, patience=1, cooldown=1, min_lr=0.2),
}
for name, schedule in schedules.items():
    rates = []
    for metric in 5, 4, 4, 4, 4, 3, 3, 3, 3, 3, 3, 3, 3, 3:
        rates.append(schedule())
        schedule.step(*([float(metric)] if name == "plateau" else []))
    results[f"schedule.{name}"] = np.array(rates, "float64")

np.savez_compressed(sys.argv[1], **results)
