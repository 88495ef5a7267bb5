from support import references as ref
from support.case import SAME, Case, Last

import imperative as paddle
import imperative.nn.functional as F
from kernels_cpu.runtime.simd import LANES

# Its transforms spread the rounding of a whole tile over each element.
WINOGRAD = {"atol": 6e-5, "grad_atol": 1.2e-4}


def conv(name, x, weight, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), **options):
    def op(x, weight, bias):
        return F.conv2d(x, weight, bias, stride, padding, dilation, x.shape[1] // weight.shape[1])

    def reference(*arrays):
        return ref.conv2d(*arrays, stride, padding, dilation)

    return Case(f"conv-{name}", op, reference, [x, weight, weight[:1]], is_linear=True, **options)


def padded_conv(mode, numpy_mode):
    def op(x, weight):
        layer = paddle.nn.Conv2D(2, 3, 3, padding=[1, 2], padding_mode=mode, bias=False)
        del layer.weight
        layer.weight = weight
        return layer(x)

    def reference(x, weight):
        return ref.conv2d(x, weight, padding=(1, 1, 2, 2), mode=numpy_mode)

    return Case(f"conv-{mode}", op, reference, [(2, 2, 4, 5), (3, 2, 3, 3)], is_linear=True)


def transposed(name, x, weight, groups, stride, padding=(0, 0), extra=(0, 0), dilation=(1, 1)):
    return Case(
        f"conv_transpose-{name}",
        lambda *inputs: F.conv2d_transpose(*inputs, stride, padding, extra, dilation, groups),
        lambda *inputs: ref.conv2d_transpose(*inputs, stride, padding, extra, dilation),
        [x, weight, (weight[1] * groups,)],
        is_linear=True,
    )


CASES = [
    conv("many-weights", (2, 300, 13, 13), (8, 300, 4, 4), stride=(3, 3)),
    conv("one-channel", (9, 1, 28, 28), (2 * LANES, 1, 3, 3), padding=SAME),
    conv("narrow", Last((4, 5, 23, 21)), (LANES - 1, 5, 3, 3), padding=SAME),
    conv("three-vectors", (3, 20, 13, 13), (2 * LANES + 3, 20, 5, 5), padding=(2, 2, 2, 2)),
    conv("heavy-weights", Last((2, 70, 5, 5)), (128, 70, 3, 3), padding=SAME),
    conv("winograd", Last((5, 32, 14, 14)), (64, 32, 3, 3), padding=SAME, **WINOGRAD),
    conv("winograd-ragged", (7, 19, 13, 12), (83, 19, 3, 3), padding=(0, 1, 3, 2), **WINOGRAD),
    conv("winograd-strided", Last((2, 32, 16, 16)), (32, 32, 4, 4), (2, 2), SAME, **WINOGRAD),
    conv("two-copies", Last((4, 128, 8, 8)), (256, 128, 1, 1)),
    conv("pointwise", Last((3, 24, 15, 15)), (40, 24, 1, 1)),
    conv("strided", (2, 6, 17, 16), (10, 6, 3, 4), stride=(2, 3), padding=(1, 0, 2, 1)),
    conv("stride-over-kernel", (2, 2, 8, 9), (3, 2, 2, 1), stride=(4, 3)),
    conv("padding-over-kernel", (2, 2, 3, 4), (3, 2, 2, 2), padding=(3, 4, 0, 5)),
    conv("dilated", (2, 4, 12, 11), (6, 4, 3, 2), (2, 1), (2, 2, 1, 1), (2, 3)),
    conv("grouped", (3, 12, 14, 14), (21, 4, 3, 3), padding=SAME),
    conv("wide-groups", (2, 6, 7, 7), (2 * LANES - 2, 3, 3, 3), padding=SAME),
    conv("depthwise", Last((6, 32, 20, 20)), (32, 1, 3, 3)),
    conv("depthwise-ragged", (6, LANES + 3, 21, 20), (LANES + 3, 1, 5, 3), (2, 2), SAME),
    conv("depthwise-doubled", (2, 4, 6, 6), (8, 1, 3, 3), padding=SAME),
    conv("planar", (1, 1, 183, 182), (1, 1, 3, 3), padding=SAME),
    conv("long", (1, 2, 1, 1100), (LANES, 2, 1, 3), padding=(0, 0, 2, 0), dilation=(1, 2)),
    conv("no-images", (0, 2, 5, 5), (3, 2, 3, 3)),
    Case(
        "conv-same-nhwc",
        lambda x, w: F.conv2d(x.transpose([0, 2, 3, 1]), w, None, 2, "same", (1, 2), 1, "NHWC"),
        lambda x, w: ref.conv2d(x, w, None, (2, 2), (0, 1, 2, 2), (1, 2)).transpose(0, 2, 3, 1),
        [(2, 3, 6, 7), (4, 3, 3, 3)],
        is_linear=True,
    ),
    padded_conv("reflect", "reflect"),
    padded_conv("replicate", "edge"),
    padded_conv("circular", "wrap"),
    transposed("doubling", Last((3, 20, 6, 7)), (20, 2 * LANES + 1, 4, 4), 1, (2, 2), (1, 1)),
    transposed("every-option", (2, 4, 3, 4), (4, 3, 3, 2), 2, (3, 2), (2, 1), (2, 1), (2, 3)),
    transposed("padding-over-kernel", (2, 3, 5, 6), (3, 2, 2, 1), 1, (3, 2), (4, 2)),
    transposed("depthwise", (2, 9, 4, 4), (9, 1, 3, 3), 9, (2, 2), extra=(1, 0)),
    Case(
        "conv1d",
        lambda x, w: F.conv1d(x, w, stride=2, padding=[1, 2]),
        lambda x, w: ref.conv2d(x[:, :, None], w[:, :, None], None, (1, 2), (0, 0, 1, 2))[:, :, 0],
        [(2, 3, 9), (4, 3, 3)],
        is_linear=True,
    ),
]
