"""Fluid on arguments that the other programs do not use. The .npz is from paddlepaddle 1.8.5.

To record again, in an environment with that: python fluid_breadth.py fluid_breadth.npz
"""

import sys
import zlib

import numpy as np
import paddle
import paddle.fluid as fluid
from paddle.fluid import dygraph
from paddle.fluid import layers as L

rng = np.random.RandomState(0)
results = {}
exe = fluid.Executor(fluid.CPUPlace())
IMAGES, ROWS = (2, 4, 5, 6), (3, 4)


def normal(*shape):
    return rng.standard_normal(shape).astype("float32")


def ids(high, *shape):
    return L.cast(L.assign(rng.randint(0, high, shape).astype("int32")), "int64")


def flattened(out):
    is_many = isinstance(out, (list, tuple))
    return [x for each in out for x in flattened(each)] if is_many else [out]


def randomize(program):
    for p in sorted(program.all_parameters(), key=lambda p: p.name):
        values = normal(*p.shape) / 2
        slot = fluid.global_scope().find_var(p.name).get_tensor()
        slot.set(values if p.trainable else 1 + values**2, fluid.CPUPlace())


def record(name, function, *shapes):
    """In a program with an open batch: the outputs, the first one's gradients, and parameters'
    names."""
    rng.seed(zlib.crc32(name.encode()))
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        inputs = [fluid.data("x%d" % i, (-1, *shape[1:])) for i, shape in enumerate(shapes)]
        for x in inputs:
            x.stop_gradient = False
        outputs = flattened(function(*inputs))
        grads = fluid.gradients(L.reduce_sum(L.sin(outputs[0])), inputs[0]) if inputs else []
    results[name + ".names"] = np.array(
        sorted("%s%s" % (p.name, list(p.shape)) for p in main.all_parameters()) + [""]
    )
    with fluid.scope_guard(fluid.Scope()):
        exe.run(startup)
        randomize(main)
        feed = {x.name: normal(*shape) for x, shape in zip(inputs, shapes)}
        for i, value in enumerate(exe.run(main, feed, outputs + grads)):
            results["%s.%d" % (name, i)] = value


def counted(x):
    total = L.create_tensor("int32")
    return x, L.accuracy(x, ids(4, 3, 1), 2, total=total), total


def warped(x, theta):
    return L.grid_sampler(x, L.affine_grid(theta, L.shape(x)))


ATTR = fluid.ParamAttr()
CASES = {
    "fc": (lambda x, y: L.fc([x, y], 3, 2, act="tanh", name="both"), (2, 3, 2, 2), (2, 3, 5)),
    "conv": (lambda x: L.conv2d(x, 6, (2, 3), 2, [1, 0, 2, 1], groups=2, act="leaky_relu"), IMAGES),
    "conv_same": (
        lambda x: L.conv2d(x, 3, 2, 2, "SAME", act="hard_sigmoid", data_format="NHWC"),
        IMAGES,
    ),
    "transposed": (lambda x: L.conv2d_transpose(x, 2, None, 3, 1, 2, act="swish"), IMAGES),
    "transposed_size": (lambda x: L.conv2d_transpose(x, 2, [10, 12], stride=2, padding=1), IMAGES),
    "batch_norm": (
        lambda x: [L.batch_norm(x, "leaky_relu"), L.batch_norm(x, is_test=True, name="n")],
        IMAGES,
    ),
    "batch_norm_rows": (lambda x: L.batch_norm(x, use_global_stats=True), ROWS),
    "layer_norm": (
        lambda x: [L.layer_norm(x), L.layer_norm(x, True, False, 3, act="relu")],
        IMAGES,
    ),
    "group_norm": (lambda x: [L.group_norm(x, 2, 1e-3, ATTR, ATTR), L.group_norm(x, 4)], IMAGES),
    "instance_norm": (L.instance_norm, IMAGES),
    "prelu": (lambda x: [L.prelu(x, mode) for mode in ("element", "channel", "all")], IMAGES),
    "embedding": (
        lambda: [
            L.embedding(ids(5, 6, 1), [5, 2], padding_idx=1),
            fluid.embedding(ids(5, 2, 1), [5, 2]),
        ],
    ),
    "pools": (
        lambda x: [
            L.pool2d(x, 3, "avg", 2, 1, ceil_mode=True, exclusive=False),
            L.pool2d(x, 2),
            L.pool2d(x, 2, "avg", 2, ceil_mode=True),
            L.pool2d(x, pool_type="avg", global_pooling=True),
            L.pool2d(x, 7, "max", 3),
            L.adaptive_pool2d(x, [2, 4]),
            L.adaptive_pool2d(x, 3, "avg"),
        ],
        IMAGES,
    ),
    "resize": (
        lambda x: [
            L.resize_nearest(x, scale=2.0),
            L.resize_nearest(x, [7, 4], align_corners=False),
            L.resize_bilinear(x, [7, 9]),
            L.resize_bilinear(x, scale=1.5, align_corners=False),
            L.resize_bilinear(x, L.shape(x)[1:3], align_corners=False, align_mode=0),
        ],
        IMAGES,
    ),
    "warp": (warped, IMAGES, (2, 2, 3)),
    "pad": (
        lambda x: (
            [L.pad2d(x, [1, 0, 2, 3], m, 2.0) for m in ("reflect", "edge", "constant")]
            + [L.pad(x, [0, 0, 1, 0, 0, 2, 1, 1], 3.0)]
        ),
        IMAGES,
    ),
    "lrn": (lambda x: [L.lrn(x, 3, 2.0, 0.1), L.pixel_shuffle(x, 2)], IMAGES),
    "dropout": (
        lambda x: [
            x,
            L.dropout(x, 0.3, True),
            L.dropout(x, 0.3, True, dropout_implementation="upscale_in_train"),
        ],
        ROWS,
    ),
    "activations": (
        lambda x: [
            f(x * 4)
            for f in (
                L.relu6,
                L.swish,
                L.hard_swish,
                L.hard_sigmoid,
                L.brelu,
                L.elu,
                L.gelu,
                L.round,
                L.softplus,
                L.logsigmoid,
                L.softmax,
                L.floor,
                L.sign,
            )
        ],
        ROWS,
    ),
    "arithmetic": (
        lambda x, y: [
            L.elementwise_pow(L.abs(x), y, 0),
            L.elementwise_sub(y, x, 0),
            L.sum([x, x, x]),
            L.clip(x, -0.5, 0.2),
            L.pow(x, 2.0),
            L.l2_normalize(x, 1),
            L.reduce_prod(y, 1),
            L.reduce_min(x),
            L.cos_sim(y, y + 1),
            L.elementwise_div(ids(9, 5) - 4, ids(3, 5) + 1),
        ],
        IMAGES,
        (2, 4),
    ),
    "products": (
        lambda x, y: [L.matmul(x, x, True, False, 0.5), L.mul(x, L.transpose(y, [1, 0]), 2)],
        IMAGES,
        (3, 30),
    ),
    "shapes": (
        lambda x: [
            L.expand(L.reshape(x, [0, -1, 3], act="relu"), [2, 1, 2]),
            L.split(x, 2),
            L.split(x, [1, 3], dim=1),
            L.stack([x, x], 2),
            L.squeeze(L.unsqueeze(x, [1, 3]), [1]),
            L.flatten(x, 0),
            L.flatten(x, 3),
            L.slice(x, [1, 3], [-3, 1], [99, 4]),
            L.concat([x, x], -1),
            L.reverse(x, [1]),
            L.shape(x),
            L.shape(x)[2],
            L.fill_constant_batch_size_like(x, [3, -1], "int64", 7, 0, 1),
            L.reshape(x, [L.shape(x)[0], 4, -1]),
        ],
        IMAGES,
    ),
    "indices": (
        lambda x: [
            L.gather(x, ids(3, 5), overwrite=False),
            L.gather_nd(x, ids(3, 2, 2)),
            L.topk(x, 2),
            L.argsort(x, descending=True),
            L.argmax(x),
            L.where(L.less_than(x, L.zeros_like(x))),
            L.one_hot(ids(3, 4, 1), 3),
            fluid.one_hot(ids(5, 4, 1), 3, True),
            L.sequence_mask(ids(5, 3), 5, "float32"),
            L.sequence_mask(ids(5, 3)),
            L.range(1, 7, 2, "int32"),
        ],
        ROWS,
    ),
    "cross_entropy": (
        lambda x, y: [
            L.cross_entropy(L.softmax(x), ids(4, 3, 1), ignore_index=1),
            L.cross_entropy(L.softmax(x), L.softmax(y), True),
            L.softmax_with_cross_entropy(x, ids(4, 3, 1), return_softmax=True),
            L.softmax_with_cross_entropy(x, L.label_smooth(L.one_hot(ids(4, 3, 1), 4)), True),
        ],
        ROWS,
        ROWS,
    ),
    "losses": (
        lambda x, y: [
            L.sigmoid_cross_entropy_with_logits(x, L.floor(y), -1, normalize=True),
            L.smooth_l1(x, y, y, x, 2.0),
            L.huber_loss(x, y, 0.5),
            L.mse_loss(x, y),
            L.log_loss(L.sigmoid(x[:, :1]), y[:, :1]),
        ],
        ROWS,
        ROWS,
    ),
    "by_batch": (
        lambda x, y: [
            x * L.reduce_sum(y, 1),
            L.reduce_sum(y, 1) - x,
            y / L.reduce_max(y, 1),
            x > y,
        ],
        (3, 3, 3),
        (3, 3),
    ),
    "saturated": (lambda x: L.cross_entropy(L.softmax(x * 300), ids(4, 3, 1)) / 64, ROWS),
    "accuracy": (counted, ROWS),
    "nets": (
        lambda x: fluid.nets.img_conv_group(
            fluid.nets.simple_img_conv_pool(x, 3, 2, 2, 1, act="relu"),
            [2, 3],
            2,
            conv_act="tanh",
            conv_with_batchnorm=[True, False],
            pool_stride=2,
        ),
        IMAGES,
    ),
}
for name, (function, *shapes) in CASES.items():
    record(name, function, *shapes)

SCHEDULES = {
    "piecewise": lambda: L.piecewise_decay([2, 5], [0.3, 0.2, 0.1]),
    "exponential": lambda: L.exponential_decay(0.1, 3, 0.5, True),
    "natural": lambda: L.natural_exp_decay(0.1, 3, 0.5),
    "inverse": lambda: L.inverse_time_decay(0.1, 3, 0.5),
    "polynomial": lambda: L.polynomial_decay(0.1, 4, 0.01, 2.0),
    "cycle": lambda: L.polynomial_decay(0.1, 3, 0.01, cycle=True),
    "cosine": lambda: L.cosine_decay(0.1, 2, 5),
    "noam": lambda: L.noam_decay(16, 3),
    "warmup": lambda: L.linear_lr_warmup(L.exponential_decay(0.1, 1, 0.5), 3, 0.0, 0.1),
}
for name, make in SCHEDULES.items():
    with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
        weight = L.create_parameter([1], "float32", is_bias=True)
        fluid.optimizer.SGD(make()).minimize(L.mean(weight * 2))
        exe.run(fluid.default_startup_program())
        results["static." + name] = np.array([exe.run(fetch_list=[weight]) for _ in range(8)])
    with dygraph.guard():
        layer = dygraph.Linear(1, 1, fluid.initializer.Constant(0), False)
        sgd, history = fluid.optimizer.SGD(make(), layer.parameters()), []
        for _ in range(8):
            loss = layer(dygraph.to_variable(np.ones((1, 1), "float32")))
            loss.backward()
            sgd.minimize(loss)
            history.append([layer.weight.numpy().item(), sgd.current_step_lr()])
        results["eager." + name] = np.array(history)

with fluid.program_guard(fluid.Program(), fluid.Program()), fluid.scope_guard(fluid.Scope()):
    rng.seed(1)
    x, label = L.data("x", [2, 2]), L.data("label", [1], dtype="int64")
    loader = fluid.io.DataLoader.from_generator([x, label], 2, iterable=False)
    loss = L.mean(L.softmax_with_cross_entropy(L.fc(x, 3, name="clipped"), label))
    fluid.clip.set_gradient_clip(fluid.clip.GradientClipByNorm(0.1))
    fluid.optimizer.Momentum(0.5, 0.9).minimize(loss)
    exe.run(fluid.default_startup_program())
    randomize(fluid.default_main_program())
    samples = [(normal(4), i % 3) for i in range(7)]
    loader.set_sample_list_generator(paddle.batch(lambda: iter(samples), 3))
    history = []
    for _ in range(2):
        loader.start()
        try:
            while True:
                history += exe.run(fetch_list=[loss])
        except fluid.core.EOFException:
            loader.reset()
    results["loader"] = np.array(history)

with dygraph.guard():
    rng.seed(2)
    layers = dygraph.Sequential(
        dygraph.Conv2DTranspose(4, 2, 2, stride=2),
        dygraph.PRelu("channel", 2),
        dygraph.InstanceNorm(2),
        dygraph.LayerNorm([10, 12]),
    )
    results["eager.keys"] = np.array(list(layers.state_dict()))
    layers.set_dict({key: normal(*p.shape) for key, p in layers.state_dict().items()})
    for _ in range(2):  # the second pass overwrites the first one's gradients
        hidden = layers(dygraph.to_variable(normal(*IMAGES)))
        L.reduce_sum(L.sin(hidden)).backward()
    results["eager.hidden"], results["eager.weight"] = (
        hidden.gradient(),
        layers[0].weight.gradient(),
    )
    layers.eval()
    results["eager.dropout"] = L.dropout(hidden, 0.25).numpy()
    layers.train()

np.savez_compressed(sys.argv[1], **results)
