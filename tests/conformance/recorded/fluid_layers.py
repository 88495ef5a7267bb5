"""The rarer functions of `fluid.layers`. The .npz is from paddlepaddle 1.8.5.

To record again, in an environment with that: python fluid_layers.py fluid_layers.npz
"""

import sys
import zlib

import numpy as np
import paddle.fluid as fluid
from paddle.fluid import layers as L

rng = np.random.RandomState(0)
results = {}
exe = fluid.Executor(fluid.CPUPlace())
IMAGES, VOLUMES, ROWS, STEPS = (2, 4, 4, 6), (2, 2, 3, 4, 5), (3, 4), (3, 6, 4)


def ints(values, dtype="int64"):
    return L.cast(L.assign(np.array(values, "int32")), dtype)


def floats(values):
    return L.assign(np.array(values, "float32"))


def ids(high, *shape):
    return ints(rng.randint(0, high, shape))


def flattened(out):
    is_many = isinstance(out, (list, tuple))
    return [x for each in out for x in flattened(each)] if is_many else [out]


def record(name, function, shapes, has_gradient):
    """With an open batch: the outputs of a second run, and the first output's gradients."""
    rng.seed(zlib.crc32(name.encode()))
    main, startup = fluid.Program(), fluid.Program()
    with fluid.program_guard(main, startup), fluid.unique_name.guard():
        inputs = [fluid.data("x%d" % i, (-1, *shape[1:])) for i, shape in enumerate(shapes)]
        for x in inputs:
            x.stop_gradient = not has_gradient
        outputs = flattened(function(*inputs))
        if has_gradient:
            outputs += fluid.gradients(L.reduce_sum(L.sin(outputs[0])), inputs)
    parameters = sorted(main.all_parameters(), key=lambda p: p.name)
    results[name + ".names"] = np.array(["%s%s" % (p.name, list(p.shape)) for p in parameters], str)
    with fluid.scope_guard(fluid.Scope()):
        exe.run(startup)
        for p in parameters:
            values = rng.standard_normal(p.shape).astype("float32") / 4
            fluid.global_scope().find_var(p.name).get_tensor().set(values, fluid.CPUPlace())
        for _ in range(2):
            arrays = [rng.standard_normal(shape).astype("float32") for shape in shapes]
            fetched = exe.run(main, {x.name: array for x, array in zip(inputs, arrays)}, outputs)
    for i, value in enumerate(fetched):
        results["%s.%d" % (name, i)] = value


def doubled_in_python(x):
    out = x.block.create_var(name="doubled", dtype="float32", shape=[-1, 4])
    return L.py_func(lambda a: 2 * np.array(a), x, out, lambda y, dy: np.array(y) * np.array(dy), x)


def decayed():
    weights = [L.create_parameter([3], "float32", name) for name in ("decayed", "spared")]
    kind = fluid.contrib.extend_with_decoupled_weight_decay(fluid.optimizer.Adam)
    adam = kind(0.1, lambda name: name == "decayed", learning_rate=0.01)
    adam.minimize(L.reduce_sum(L.square(L.concat(weights))))
    return weights


def sampled(x):
    samples, chances = ints([[1, 1, 2], [0, 1, 2], [3, 1, 2]]), floats(rng.rand(3, 3))
    return L.sampled_softmax_with_cross_entropy(
        L.reshape(x, ROWS), ints([[1], [0], [3]]), 2, 1, True, True, samples, chances
    )


def crf(x):
    attr, tags, lengths = fluid.ParamAttr("crf"), ids(4, 3, 6), ints([[6], [1], [4]])
    loss = L.linear_chain_crf(x, tags, attr, lengths)
    return loss, [L.crf_decoding(x, attr, label, lengths) for label in (None, tags)]


def chunks(scheme, tags):
    truth = rng.randint(0, 2 * tags + 1, (4, 9))
    guess = np.where(rng.rand(4, 9) < 0.3, rng.randint(0, 2 * tags + 1, (4, 9)), truth)
    return L.chunk_eval(ints(guess), ints(truth), scheme, 2, None, ints([9, 3, 7, 9]))


def distributions(loc, scale):
    normal, other = L.Normal(loc, L.exp(scale)), L.Normal(scale, L.exp(loc))
    classes, uniform = L.Categorical(loc), L.Uniform(loc - 1, loc + L.exp(scale))
    first = L.MultivariateNormalDiag(floats([0.3, 0.5]), floats([[0.4, 0], [0, 0.5]]))
    second = L.MultivariateNormalDiag(floats([0.2, 0.4]), floats([[0.3, 0], [0, 0.7]]))
    return (
        [normal.log_prob(scale), normal.entropy(), normal.kl_divergence(other)],
        [classes.entropy(), classes.kl_divergence(L.Categorical(scale))],
        [uniform.entropy(), uniform.log_prob(loc), first.entropy(), first.kl_divergence(second)],
        [L.shape(normal.sample([5])), L.shape(L.Uniform(0.0, 1.0).sample([2, 3]))],
    )


def pooled_boxes(x):
    boxes = floats([[0, 0, 3, 2], [1, 1, 5, 3], [2, 0, 4, 3]])
    offsets = ints([0, 1, 3])
    return L.roi_align(x, boxes, 2, 2, rois_lod=offsets), L.roi_pool(x, boxes, 2, 2, 1.0, offsets)


ACTIVATIONS = "mish selu stanh softsign softshrink hard_shrink tanh_shrink thresholded_relu atan"
WITH_GRADIENTS = {
    "activations": (lambda x: [getattr(L, name)(x) for name in ACTIVATIONS.split()], ROWS),
    "settings": (
        lambda x: [L.selu(x, 2.0, 0.5), L.softshrink(x, 0.1), L.hard_shrink(x, 1.0)],
        ROWS,
    ),
    "tied_maxima": (lambda x: L.reduce_max(L.concat([x, x], 1)), ROWS),
    "tied_minima": (lambda x: L.reduce_min(L.concat([x, x], 1), 1, True), ROWS),
    "tied_pairs": (
        lambda x: L.elementwise_max(2 * L.relu(x), L.elementwise_min(x + x, 3 * x)),
        ROWS,
    ),
    "cumsum": (lambda x: [L.cumsum(x, 1, True, True), L.cumsum(x, 0, True), L.cumsum(x)], ROWS),
    "conv3d": (lambda x: L.conv3d(x, 4, [2, 3, 2], [1, 2, 1], 1, groups=2, act="relu"), VOLUMES),
    "conv3d_transpose": (
        lambda x: [L.conv3d_transpose(x, 2, None, 2, 0, 2), L.conv3d_transpose(x, 1, [4, 6, 6])],
        VOLUMES,
    ),
    "pool3d": (
        lambda x: [
            L.pool3d(x, 2, "avg", 2, 1, exclusive=False),
            L.pool3d(x, 2, pool_stride=2, ceil_mode=True),
            L.pool3d(x, global_pooling=True, data_format="NDHWC"),
            L.adaptive_pool3d(x, [2, 2, 3], "avg"),
        ],
        VOLUMES,
    ),
    "trilinear": (lambda x: L.resize_trilinear(x, [4, 5, 3]), VOLUMES),
    "shuffles": (
        lambda x: [L.space_to_depth(x, 2), L.shuffle_channel(x, 2), L.temporal_shift(x, 2)],
        IMAGES,
    ),
    "images": (
        lambda x: [L.maxout(x, 2), L.unfold(x, 2), L.image_resize_short(x, 3), L.fsp_matrix(x, x)],
        IMAGES,
    ),
    "boxes": (pooled_boxes, IMAGES),
    "deformable": (
        lambda x, offset, mask: L.deformable_conv(x, offset, mask, 2, 1, 1, 0, 1, 1, 1, 1),
        *[IMAGES, (2, 2, 4, 6), (2, 1, 4, 6)],
    ),
    "scatter": (lambda x: L.scatter_nd_add(x, ids(3, 3, 1), L.reshape(L.square(x), ROWS)), ROWS),
    "bilinear": (lambda x, y: L.bilinear_tensor_product(x, y, 2, "tanh"), ROWS, (3, 2)),
    "hsigmoid": (lambda x: L.hsigmoid(x, ids(6, 3, 1), 6), ROWS),
    "center": (lambda x: L.center_loss(x, ints([[1], [0], [1]]), 2, 0.5, None), ROWS),
    "dice": (lambda x: L.dice_loss(L.softmax(x), ids(4, 3, 6, 1)), STEPS),
    "bpr": (lambda x: L.bpr_loss(L.reshape(x, ROWS), ids(4, 3, 1)), ROWS),
    "ranks": (
        lambda x, y: [
            f(floats([[1], [0]]), *[L.reshape(each, [2, 1]) for each in (x, y)])
            for f in (L.rank_loss, L.margin_rank_loss)
        ],
        *[(2, 1)] * 2,
    ),
    "focal": (
        lambda x: L.sigmoid_focal_loss(
            L.reshape(x, ROWS), ints([[0], [-1], [4]], "int32"), ints([2], "int32")
        ),
        ROWS,
    ),
    "sampled": (sampled, ROWS),
    "positions": (lambda x: L.add_position_encoding(x, 2.0, 0.5), STEPS),
    "ctc": (
        lambda x: L.warpctc(
            L.reshape(x, [5, 2, 3]),
            ints([[1, 2], [2, 2]], "int32"),
            0,
            False,
            ints([5, 4]),
            ints([1, 2]),
        ),
        (5, 2, 3),
    ),
    "crf": (crf, STEPS),
    "distributions": (distributions, ROWS, ROWS),
    "py_func": (doubled_in_python, ROWS),
    "glu": (fluid.nets.glu, ROWS),
    "attention": (lambda x: fluid.nets.scaled_dot_product_attention(x, x, x, 2), STEPS),
}
WITHOUT = {
    "checks": (lambda x: [L.isfinite(x), L.has_nan(L.log(x)), L.has_inf(x), L.size(x)], ROWS),
    "norms": (lambda x: [L.clip_by_norm(x, 1.0), L.kldiv_loss(x, L.softmax(x), "batchmean")], ROWS),
    "spectral": (lambda: L.spectral_norm(L.create_parameter([3, 4, 2], "float32"), 1, 2),),
    "parts": (
        lambda x, y: [L.pad_constant_like(x, y, 1.0), L.crop_tensor(x, [2, 2], [1, 2])],
        *[ROWS, (2, 3)],
    ),
    "constants": (lambda: [L.eye(2, 3, [2]), L.diag(np.arange(3, dtype="int32"))],),
    "decay": (decayed,),
    "unique": (lambda: L.unique_with_counts(ids(5, 9)),),
    "iou": (lambda: L.mean_iou(ids(4, 2, 5), ids(3, 2, 5), 6),),
    "auc": (lambda x: L.auc(L.softmax(x), ids(2, 20, 1), num_thresholds=15)[:2], (20, 2)),
    "greedy": (lambda x: L.ctc_greedy_decoder(x, 0, ints([[6], [2], [5]]), -1), STEPS),
    "edits": (
        lambda: L.edit_distance(
            ids(3, 3, 7), ids(3, 3, 5), True, None, ints([7, 0, 4]), ints([5, 2, 3])
        ),
    ),
    "chunks": (
        lambda: [chunks(*each) for each in [("IOB", 2), ("IOE", 2), ("IOBES", 4), ("plain", 1)]],
    ),
    "previews": (
        lambda x: [
            [L.clamp(x, -0.5, 0.5), L.flip(x, [1]), L.roll(x, [1], [0]), L.log_softmax(x)],
            [
                L.logsumexp(x, 1),
                L.addcmul(x, x, x, 0.5),
                L.tril(x),
                L.trace(x, 1),
                L.full_like(x, 2.0),
            ],
        ],
        ROWS,
    ),
}

for cases in WITH_GRADIENTS, WITHOUT:
    for name, (function, *shapes) in cases.items():
        record(name, function, shapes, cases is WITH_GRADIENTS)

np.savez_compressed(sys.argv[1], **results)
