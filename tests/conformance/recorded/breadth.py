"""Tier 1 on arguments that the other programs do not use. breadth.npz is from paddlepaddle 3.3.1.

To record again, in an environment with Paddle: python breadth.py breadth.npz
"""

import itertools
import random
import sys
import zlib

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn
from paddle.vision import models
from paddle.vision import transforms as T
from PIL import Image

rng = np.random.RandomState(0)
results = {}


def normal(*shape):
    return np.asarray(rng.standard_normal(shape), "float32")


def tensor(*shape):
    return paddle.to_tensor(normal(*shape))


def ids(high, *shape):
    return paddle.to_tensor(rng.randint(0, high, shape).astype("int64"))


def flattened(out):
    return [x for each in out for x in flattened(each)] if isinstance(out, list | tuple) else [out]


def record(name, function, *shapes):
    """The outputs, and the gradients of a random projection of them. Layers get random weights."""
    rng.seed(zlib.crc32(name.encode()))
    random.seed(name)
    weights = dict(sorted(function.state_dict().items())) if isinstance(function, nn.Layer) else {}
    for key, p in weights.items():
        p.set_value(1 + normal(*p.shape) ** 2 if "_variance" in key else normal(*p.shape) / 2)
    inputs = [paddle.to_tensor(normal(*shape), stop_gradient=False) for shape in shapes]
    outputs = flattened(function(*inputs))
    for i, out in enumerate(outputs):
        results[f"{name}.{i}"] = np.array(out)
    if inputs:
        floats = [out for out in outputs if out.dtype == paddle.float32]
        sum((out * tensor(*out.shape)).sum() for out in floats).backward()
        for key, x in [*enumerate(inputs), *weights.items()]:
            # Softmax cancels the keys' bias, so its gradient is only rounding.
            if not x.stop_gradient and not str(key).endswith("k_proj.bias"):
                results[f"{name}.grad.{key}"] = x.grad.numpy()


def record_all(cases):
    for name, (function, *shapes) in cases.items():
        record(name, function, *shapes)


def calling(layer, call):
    """A layer whose weights are recorded, and which `call(layer, *inputs)` runs."""

    class Caller(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = layer

        def forward(self, *inputs):
            return call(self.inner, *inputs)

    return Caller()


BOX, IMAGES, SEQUENCES = (3, 4, 5), (2, 4, 5, 6), (2, 4, 9)
INF = float("inf")

record_all(
    {
        "tile": (lambda x: [paddle.tile(x, [2, 1, 1, 3]), x.tile([2])], BOX),
        "flip": (lambda x: [paddle.flip(x, [0, -1]), x.flip(1)], BOX),
        "roll": (lambda x: [paddle.roll(x, (7, -1), (2, 0)), paddle.roll(x, -3)], BOX),
        "triangles": (lambda x: [paddle.triu(x, -1), paddle.tril(x, 2)], BOX),
        "diagonal": (lambda x: paddle.diagonal(x, -1, 2, 0), BOX),
        "diag": (lambda x, y: [paddle.diag(x, 1, 7), paddle.diag(y, 1)], (3,), (3, 5)),
        "meshgrid": (paddle.meshgrid, (2,), (3,), (4,)),
        "unbind": (lambda x: paddle.unbind(x, -1), BOX),
        "slice": (lambda x: paddle.slice(x, [2, 0], [-3, 1], [100, 2]), BOX),
        "repeat": (
            lambda x: [x.repeat_interleave(2, 1), x.repeat_interleave(ids(3, 3) + 1, 0)],
            BOX,
        ),
        "aliases": (
            lambda x: paddle.cat([paddle.clamp(x, max=0.5), paddle.div(x, x.exp())], dim=1),
            BOX,
        ),
        "div": (
            lambda: [
                paddle.div(ids(20, 9) - 10, ids(3, 9) + 2, rounding_mode=m)
                for m in ("floor", "trunc")
            ],
        ),
        "shape": (
            lambda: [paddle.shape(tensor(*BOX)), paddle.zeros(paddle.shape(tensor(*BOX))[1:])],
        ),
        "unary": (
            lambda x: [
                x.erf(),
                x.expm1(),
                x.abs().log1p(),
                x.exp().log2(),
                x.exp().log10(),
                x.exp().reciprocal(),
            ],
            BOX,
        ),
        "sort": (
            lambda x: [
                paddle.sort(x, 1, True),
                paddle.argsort(x, 0),
                *paddle.topk(x, 2, 1, False),
                *x.topk(3),
            ],
            BOX,
        ),
        "cumsum": (
            lambda x: [x.cumsum(1), paddle.cumsum(x), paddle.cumsum(ids(4, 5).astype("int32"))],
            BOX,
        ),
        "prod": (lambda x: [x.prod([0, 2]), x.prod(1, True)], BOX),
        "logsumexp": (
            lambda x: [paddle.logsumexp(100 * x, [0, 2], True), paddle.logsumexp(x)],
            BOX,
        ),
        **{
            f"norm{p}": (lambda x, p=p: [paddle.norm(x, p), x.norm(p, -2, True)], BOX)
            for p in (None, 1, 3, INF, -INF, 0.5)
        },
        **{
            f"matrix_norm{p}": (lambda x, p=p: paddle.linalg.norm(x, p, [2, 0], True), BOX)
            for p in ("fro", "nuc", 1, -1, 2, -2, INF)
        },
        "inverse": (lambda x: paddle.inverse(x + 3 * paddle.eye(4)), (2, 4, 4)),
        "products": (
            lambda x, v: [paddle.mv(x, v), paddle.dot(x, x), paddle.addmm(v[:1], x, x.T, 2.0, 0.5)],
            (3, 4),
            (4,),
        ),
        **{
            f"einsum {equation}": (
                lambda *x, equation=equation: paddle.einsum(equation, *x),
                *shapes,
            )
            for equation, *shapes in [
                ("bhqd,bhkd->bhqk", (2, 3, 4, 5), (2, 3, 6, 5)),
                ("...ij,jk", (2, 3, 4), (4, 5)),
                ("i,j->ji", (3,), (4,)),
                ("ij,jk,kl->li", (2, 3), (3, 4), (4, 5)),
                ("bij->j", BOX),
                ("ii", (4, 4)),
            ]
        },
        "gather_nd": (lambda x: paddle.gather_nd(x, ids(3, 2, 4, 1)), BOX),
        "take_along_axis": (
            lambda x: [
                x.take_along_axis(ids(4, 1, 6, 1), -2),
                x.take_along_axis(ids(3, 2, 2, 2), 0, False),
            ],
            BOX,
        ),
        "put_along_axis": (
            lambda x, v: paddle.put_along_axis(x, ids(4, 3, 1, 5), v, 1),
            BOX,
            (3, 1, 5),
        ),
        "index_sample": (lambda x: paddle.index_sample(x, ids(5, 4, 7)), (4, 5)),
        "scatter": (lambda x, v: paddle.scatter(x, paddle.to_tensor([2, 0]), v), (4, 5), (2, 5)),
        "scatter_sum": (lambda: paddle.scatter(tensor(4, 5), ids(2, 6), tensor(6, 5), False),),
        "scatter_nd_add": (lambda x, v: paddle.scatter_nd_add(x, ids(3, 6, 2), v), BOX, (6, 5)),
        "masks": (lambda x: [x.masked_fill(ids(2, 4, 1) > 0, -2.0), x.masked_select(x > 0.3)], BOX),
    }
)

for i, layer in enumerate(
    [
        *(
            nn.ELU(0.7),
            nn.SELU(),
            nn.GELU(),
            nn.GELU(True),
            nn.Softplus(2, 3),
            nn.LogSigmoid(),
            nn.Mish(),
        ),
        *(
            nn.Hardtanh(-0.5, 2),
            nn.Hardsigmoid(),
            nn.Hardswish(),
            nn.ReLU6(),
            nn.Silu(),
            nn.Swish(),
        ),
    ]
):
    record(f"{type(layer).__name__}{i}", lambda x, layer=layer: layer(4 * x), (7, 9))


def unpooled(x):
    peaks, mask = F.max_pool2d(x, 3, 2, 1, return_mask=True)
    return F.max_unpool2d(peaks, mask, 3, 2, 1, output_size=x.shape[2:])


record_all(
    {
        "hardsigmoid": (lambda x: F.hardsigmoid(3 * x, 0.2, 0.4), BOX),
        "glu": (lambda x: F.glu(x, 1), BOX),
        "prelu_nhwc": (nn.PReLU(6, data_format="NHWC"), IMAGES),
        "prelu_matrix": (nn.PReLU(4), (3, 4)),
        "normalize": (
            lambda x: [
                F.normalize(x),
                F.normalize(x, 1, -1),
                F.normalize(x.detach() / 9, epsilon=0.3),
            ],
            BOX,
        ),
        "cosine": (nn.CosineSimilarity(-1), BOX, (4, 5)),
        "label_smooth": (
            lambda x: [F.label_smooth(x), F.label_smooth(x, tensor(1, 5), 0.3)],
            (4, 5),
        ),
        "embedding": (lambda w: F.embedding(ids(6, 3, 7), w, padding_idx=-2), (6, 4)),
        "bce": (
            lambda x: nn.BCELoss(tensor(5).abs(), "sum")(x.sigmoid(), tensor(*BOX).sigmoid()),
            BOX,
        ),
        "bce_logits": (
            lambda x: nn.BCEWithLogitsLoss(tensor(5), "none")(30 * x, tensor(*BOX).sigmoid()),
            BOX,
        ),
        "focal": (
            lambda x: F.sigmoid_focal_loss(x, ids(2, *BOX).astype("float32"), tensor(1).abs()),
            BOX,
        ),
        "smooth_l1": (
            lambda x, y: [F.smooth_l1_loss(x, y, "none", 0.5, h) for h in (True, False)],
            BOX,
            BOX,
        ),
        "kl": (
            lambda x: [
                F.kl_div(x, F.relu(tensor(*BOX)), "none"),
                nn.KLDivLoss("sum", True)(x, tensor(*BOX)),
            ],
            BOX,
        ),
        "ranking": (lambda x, y: nn.MarginRankingLoss(0.2)(x, y, tensor(*BOX).sign()), BOX, BOX),
        "softmax_ce": (
            lambda x: F.softmax_with_cross_entropy(x, ids(4, 3, 1, 5), ignore_index=1, axis=1),
            BOX,
        ),
        "accuracy": (
            lambda: [paddle.metric.accuracy(tensor(40, 5), ids(5, 40, 1), k) for k in (1, 3)],
        ),
        "conv1d": (nn.Conv1D(4, 6, 3, 2, [2, 1], 2, 2), SEQUENCES),
        "conv1d_nlc": (nn.Conv1D(9, 2, 2, padding="SAME", data_format="NLC"), SEQUENCES),
        "conv1d_reflect": (nn.Conv1D(4, 2, 3, padding=2, padding_mode="reflect"), SEQUENCES),
        "conv1d_transpose": (nn.Conv1DTranspose(4, 6, 3, 3, 2, 1, 2), SEQUENCES),
        "transposed": (
            nn.Conv2DTranspose(4, 6, (2, 3), (3, 2), [0, 1, 2, 1], (2, 1), (2, 1), 2),
            IMAGES,
        ),
        "transposed_same": (nn.Conv2DTranspose(4, 3, 4, 2, "SAME"), IMAGES),
        "transposed_wide_padding": (nn.Conv2DTranspose(4, 2, 2, 3, 4), IMAGES),
        "transposed_depthwise": (
            nn.Conv2DTranspose(4, 4, 4, 2, 1, groups=4, bias_attr=False),
            IMAGES,
        ),
        "transposed_nhwc": (nn.Conv2DTranspose(6, 2, 3, 2, data_format="NHWC"), IMAGES),
        "transposed_sized": (
            calling(nn.Conv2DTranspose(4, 2, 3, 2, 1), lambda f, x: f(x, [10, 11])),
            IMAGES,
        ),
        "pools1d": (
            lambda x: [
                *F.max_pool1d(x, 3, 2, 1, True, True),
                nn.AvgPool1D(4, 3, 1, False)(x),
                nn.AdaptiveAvgPool1D(4)(x),
                nn.AdaptiveMaxPool1D(2)(x),
            ],
            SEQUENCES,
        ),
        "unpool_overlapping": (unpooled, (2, 2, 7, 8)),
        "group_nhwc": (nn.GroupNorm(3, 6, 1e-2, data_format="NHWC"), IMAGES),
        "group_sequences": (nn.GroupNorm(1, 4, bias_attr=False), SEQUENCES),
        "layer_two_axes": (nn.LayerNorm([5, 6], 1e-3), IMAGES),
        "instance1d": (nn.InstanceNorm1D(4), SEQUENCES),
        "instance_plain": (nn.InstanceNorm2D(4, weight_attr=False, bias_attr=False), IMAGES),
        "batch3d": (nn.BatchNorm3D(4), (*IMAGES, 2)),
        "pad": (
            lambda x: [
                F.pad(x, [1, 2], value=3.0),
                F.pad(x, [1, 0, 2, 1], data_format="NHWC"),
                F.pad(x, [1, -1, -2, 1]),
            ],
            IMAGES,
        ),
        "pad_from_right": (lambda x: F.pad(x, [1, 2, 0, 1, 3, 0], pad_from_left_axis=False), BOX),
        "pad_layers": (
            lambda x: [
                nn.Pad2D(2, "reflect", data_format="NHWC")(x),
                nn.ZeroPad2D([1, 0, 0, 2])(x),
            ],
            IMAGES,
        ),
        "pad_sequences": (
            lambda x: [
                nn.Pad1D([3, 1], "circular")(x),
                F.pad(x, [2, 1], "replicate", data_format="NLC"),
            ],
            SEQUENCES,
        ),
        "pad_volumes": (
            lambda x: F.pad(x, [1, 0, 2, 1, 0, 3], "replicate", data_format="NDHWC"),
            (*IMAGES, 2),
        ),
        "pixel_shuffle_nhwc": (nn.PixelShuffle(2, "NHWC"), (2, 3, 2, 12)),
        "unfold": (
            lambda x: [
                F.unfold(x, [2, 3], [2, 1], [1, 0, 2, 1], [2, 1]),
                nn.Unfold(2, strides=2)(x),
            ],
            IMAGES,
        ),
        "linear": (lambda x: F.interpolate(x, [7], mode="linear", data_format="NWC"), SEQUENCES),
        "trilinear": (
            lambda x: F.interpolate(x, [3, 7, 4], mode="trilinear", align_corners=True),
            (*IMAGES, 2),
        ),
        "nearest_volumes": (
            lambda x: F.interpolate(x, scale_factor=1.5, data_format="NDHWC"),
            (*IMAGES, 2),
        ),
        "upsampling": (
            lambda x: [nn.UpsamplingBilinear2D([8, 7])(x), F.upsample(x, paddle.shape(x)[2:] * 2)],
            IMAGES,
        ),
        "affine_line": (lambda theta: F.affine_grid(theta, [2, 1, 4, 1], False), (2, 2, 3)),
    }
)
for mode, (i, options) in itertools.product(
    ["nearest", "bilinear", "bicubic"],
    enumerate(
        [
            {"scale_factor": 1.7},
            {"scale_factor": [0.5, 2.5]},
            {"size": [3, 13], "data_format": "NHWC"},
        ]
    ),
):
    record(
        f"{mode}{i}",
        lambda x, mode=mode, options=options: F.interpolate(x, mode=mode, **options),
        IMAGES,
    )
record("area", lambda x: F.interpolate(x, [3, 13], mode="area"), IMAGES)
for mode in "bilinear", "bicubic":
    for option in "antialias", "align_corners", "recompute_scale_factor":
        options = {"scale_factor": [0.45, 1.3], "mode": mode, option: True}
        record(
            f"{mode}.{option}",
            lambda x, options=options: F.interpolate(x, **options),
            (1, 2, 11, 6),
        )
for padding, aligned in itertools.product(["zeros", "border", "reflection"], [True, False]):
    options = {"padding_mode": padding, "align_corners": aligned}
    record(
        f"far.{padding}.{aligned}",
        lambda x, g, options=options: F.grid_sample(x, 3 * g, **options),
        (2, 11, 3, 7),
        (2, 5, 2, 2),
    )


def with_lengths(layer, x):
    return layer(x, sequence_length=paddle.to_tensor([4, 2]))


def decoded(layer, x, memory):
    cache, outputs = layer.gen_cache(memory), []
    for i in range(x.shape[1]):
        out, cache = layer(x[:, i : i + 1], memory, None, None, cache)
        outputs.append(out)
    return outputs


def masked(layer, query, key, value):
    return layer(query, key, value, paddle.to_tensor(np.tri(4, 5, 1, bool)))


def translated(layer, source, target):
    return layer(source, target, tgt_mask=layer.generate_square_subsequent_mask(3))


record_all(
    {
        "lstm": (nn.LSTM(9, 3), SEQUENCES),
        "lstm_deep": (calling(nn.LSTM(9, 3, 2, "bidirectional"), with_lengths), SEQUENCES),
        "lstm_started": (
            calling(nn.LSTM(9, 3, 2, time_major=True), lambda f, x, h, c: f(x, (h, c))),
            SEQUENCES,
            (2, 4, 3),
            (2, 4, 3),
        ),
        "gru": (
            calling(nn.GRU(9, 3, 2, "bidirect"), lambda f, x, h: f(x, h)),
            SEQUENCES,
            (4, 2, 3),
        ),
        "simple": (nn.SimpleRNN(9, 3, activation="relu"), SEQUENCES),
        "cell": (nn.LSTMCell(5, 3), (4, 5)),
        "wrapped": (calling(nn.RNN(nn.GRUCell(9, 3), is_reverse=True), with_lengths), SEQUENCES),
        "attention": (
            calling(nn.MultiHeadAttention(6, 3, kdim=2, vdim=7, need_weights=True), masked),
            (2, 4, 6),
            (2, 5, 2),
            (2, 5, 7),
        ),
        "sdpa": (
            lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
            *[(2, 4, 3, 8)] * 3,
        ),
        "encoder": (nn.TransformerEncoder(nn.TransformerEncoderLayer(6, 2, 5, 0.0), 2), (2, 4, 6)),
        "decoder": (
            calling(nn.TransformerDecoder(nn.TransformerDecoderLayer(6, 2, 5, 0.0), 2), decoded),
            (2, 3, 6),
            (2, 4, 6),
        ),
        "transformer": (
            calling(nn.Transformer(6, 2, 1, 1, 5, 0.0, "gelu", normalize_before=True), translated),
            (2, 4, 6),
            (2, 3, 6),
        ),
    }
)


def network(make, *shape):
    """Too large to keep the weights' gradients, so it keeps their names and shapes."""
    model = make()
    model.eval()
    for key, p in sorted(model.state_dict().items()):
        values = normal(*p.shape) / np.sqrt(
            p.size / p.shape[0] if len(p.shape) == 4 else p.shape[0]
        )
        p.set_value(
            (
                1 + values**2
                if key.endswith("_variance") or (len(p.shape) == 1 and key.endswith("weight"))
                else values
            ).astype("float32")
        )
    listing = " ".join(f"{key}{list(p.shape)}" for key, p in model.state_dict().items())
    return model(tensor(*shape)), np.int64(zlib.crc32(listing.encode()))


def trained(kind, **options):
    weight = paddle.create_parameter(
        [3, 2], "float32", default_initializer=nn.initializer.Assign(normal(3, 2))
    )
    optimizer = kind(0.1, parameters=[weight], weight_decay=0.2, **options)
    for _ in range(4):
        (weight * tensor(3, 2)).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
    return weight, np.array([key.removeprefix(weight.name) for key in optimizer.state_dict()])


class Points(paddle.io.Dataset):
    def __init__(self):
        self.x, self.y = normal(23, 4), rng.randint(0, 5, (23, 1)).astype("int64")

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        return self.x[i], self.y[i]


def fitted():
    layer, data = nn.Linear(4, 5), Points()
    layer.weight.set_value(normal(4, 5))
    model, schedule = paddle.Model(layer), paddle.optimizer.lr.ExponentialDecay(0.3, 0.9)
    optimizer = paddle.optimizer.Momentum(schedule, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), paddle.metric.Accuracy((1, 3)))
    model.fit(data, data, 5, 3, verbose=0, shuffle=False, accumulate_grad_batches=2)
    figures = model.evaluate(data, 4, verbose=0)
    (scores,) = model.predict(data, 6, stack_outputs=True, verbose=0)
    return scores, np.array(sorted(figures)), np.hstack([figures[key] for key in sorted(figures)])


def dealt():
    samplers = [paddle.io.DistributedBatchSampler(Points(), 4, 2, rank, True) for rank in (0, 1)]
    return [np.concatenate(list(sampler)) for sampler in samplers * 2]


def transformed(kind):
    pixels = rng.randint(0, 256, (13, 17, 3)).astype("uint8")
    image = {"pillow": Image.fromarray(pixels), "tensor": T.to_tensor(pixels)}[kind]
    chain = [T.RandomCrop(12, padding=2), T.RandomHorizontalFlip(1), T.RandomVerticalFlip(0.5)]
    steps = [
        T.CenterCrop((6, 9)),
        T.Compose(chain),
        T.Pad((1, 2), padding_mode="reflect"),
        T.Resize(7),
        T.Resize((20, 9), "bicubic"),
    ]
    if kind == "pillow":
        steps += [T.ToTensor(), T.Grayscale(3), T.RandomCrop(16, pad_if_needed=True)]
        steps += [
            T.Compose([T.Transpose(), T.Normalize([1, 2, 3], [4, 5, 6])]),
            T.Normalize(9, 2, "HWC", True),
        ]
    else:
        steps += [T.Normalize([0.1, 0.2, 0.3], [4.0, 5.0, 6.0])]
    return [step(image) for step in steps]


record_all(
    {
        "lenet": (lambda: network(models.LeNet, 2, 1, 28, 28),),
        "resnet18": (lambda: network(lambda: models.resnet18(num_classes=7), 1, 3, 33, 33),),
        "resnet50": (
            lambda: network(
                lambda: models.resnet50(num_classes=0, width=4, groups=2), 1, 3, 32, 32
            ),
        ),
        "rmsprop": (lambda: trained(paddle.optimizer.RMSProp, rho=0.8),),
        "adagrad": (lambda: trained(paddle.optimizer.Adagrad, initial_accumulator_value=0.5),),
        "adadelta": (lambda: trained(paddle.optimizer.Adadelta, epsilon=1e-2),),
        "fit": (fitted,),
        "dealt": (dealt,),
        "pillow": (lambda: transformed("pillow"),),
        "tensor_transforms": (lambda: transformed("tensor"),),
    }
)


def on_the_kinks(align):
    """A spatial transformer starts at the identity, where each point is on a pixel."""
    theta = paddle.to_tensor([[[1.0, 0, 0], [0, 1, 0]]], stop_gradient=False)
    images = paddle.to_tensor(normal(1, 2, 28, 32), stop_gradient=False)
    out = F.grid_sample(images, F.affine_grid(theta, images.shape, align), align_corners=align)
    return paddle.grad((out * tensor(*out.shape)).sum(), [theta, images])[0]


def clipped(norm_type):
    layer = nn.Linear(3, 2, nn.initializer.Assign(normal(3, 2)))
    layer(tensor(4, 3)).square().sum().backward()
    norm = nn.utils.clip_grad_norm_(layer.parameters(), 0.5, norm_type)
    return norm, layer.weight.grad, layer.bias.grad


def without_weight_norm():
    layer = nn.utils.weight_norm(nn.Linear(3, 2, nn.initializer.Assign(normal(3, 2))), dim=1)
    layer.weight_g.set_value(layer.weight_g * 2)
    return nn.utils.remove_weight_norm(layer).weight


def recoloured():
    image = Image.fromarray(rng.randint(0, 256, (9, 12, 3)).astype("uint8"))
    steps = [T.RandomRotation(40), T.RandomRotation((10, 90), "bilinear", True, fill=(1, 2, 3))]
    steps += [T.ColorJitter(0.4, 0.4, 0.4, 0.4), T.ContrastTransform(0.5), T.HueTransform(0.2)]
    return [step(image) for step in steps]


record_all(
    {
        "kinks": (lambda: [on_the_kinks(True), on_the_kinks(False)],),
        "slopes_at_zero": (
            lambda x: [F.leaky_relu(x - x.detach(), 0.2), F.prelu(x - x.detach(), tensor(1))],
            (2, 3),
        ),
        "tan_lerp_outer": (
            lambda x, y: [paddle.tan(x / 3), x.lerp(y, 0.3), x.outer(y)],
            (2, 3),
            (3,),
        ),
        "parts": (
            lambda x: [
                *paddle.unstack(x, 1),
                paddle.strided_slice(x, [0, 2], [1, -1], [9, 0], [1, -2]),
                *[x.rot90(k, [2, 0]) for k in (1, 2, -1)],
            ],
            (3, 2, 5),
        ),
        "median": (lambda x: [x.median(), x.median(1, True), x.median(0)], (3, 4)),
        "distinct": (
            lambda: [
                paddle.unique(ids(4, 3, 4), True, True, True),
                paddle.unique(ids(2, 6, 2), return_counts=True, axis=0),
                paddle.where(ids(2, 3, 4) > 0),
                paddle.isclose(tensor(9), tensor(9), 0.5, 0.3),
                tensor(2, 3).floor_().masked_fill_(ids(2, 3) > 0, 7).repeat(2, 1).long(),
            ],
        ),
        "weight_norm": (nn.utils.weight_norm(nn.Conv2D(2, 3, 2)), (1, 2, 4, 4)),
        "weight_norm_removed": (without_weight_norm,),
        "spectral_norm": (nn.utils.spectral_norm(nn.Conv2D(2, 3, 2)), (1, 2, 4, 4)),
        "spectral_norm_transposed": (
            nn.utils.spectral_norm(nn.Conv2DTranspose(2, 3, 2), n_power_iterations=2),
            (1, 2, 4, 4),
        ),
        "clip_grad_norm": (lambda: [clipped(2), clipped(float("inf"))],),
        "recoloured": (recoloured,),
    }
)

np.savez_compressed(sys.argv[1], **results)
