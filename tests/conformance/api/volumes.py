"""Convolution, pooling and sampling of volumes, and the rarer kinds of pooling."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

nn, F = paddle.nn, paddle.nn.functional

VOLUME, LAST = (2, 4, 5, 4, 6), (2, 5, 4, 6, 4)
CUBES, IMAGES, SEQUENCES = (2, 2, 5, 6, 7), (2, 2, 7, 11), (2, 3, 9)
PAIRS = [[1, 0], [0, 1], [2, 1]]


def called(function, inputs, cases, **options):
    """A row for each set of keywords."""
    is_layer = isinstance(function, type)
    return [
        Row(
            f"nn.{'' if is_layer else 'functional.'}{function.__name__.lstrip('_')}-{name}",
            lambda *x, keywords=keywords: function(*x, **keywords),
            inputs,
            **{"is_layer": is_layer, "atol": 2e-5, **options},
        )
        for name, keywords in cases.items()
    ]


def unpooled(pool, unpool):
    return lambda x: unpool(*pool(x, 2, return_mask=True))


def conv_layer(**keywords):
    return {"in_channels": 4, "out_channels": 2, "kernel_size": [3, 2, 3], **keywords}


ROWS = [
    *called(
        F.conv3d,
        [VOLUME, (3, 4, 3, 2, 3), (3,)],
        {
            "plain": {"stride": 2},
            "three-paddings": {"padding": [1, 0, 2], "stride": [2, 1, 3], "dilation": [2, 1, 1]},
            "six-paddings": {"padding": [1, 0, 0, 1, 2, 1], "stride": 2},
            "pairs": {"padding": [[0, 0], [0, 0], *PAIRS], "stride": 2},
            "same": {"padding": "SAME", "stride": [3, 2, 2]},
            "valid": {"padding": "valid"},
        },
    ),
    *called(
        F.conv3d,
        [LAST, (4, 2, 2, 2, 2)],
        {
            "last": {
                "padding": [[0, 0], *PAIRS, [0, 0]],
                "stride": 2,
                "groups": 2,
                "data_format": "NDHWC",
            }
        },
    ),
    *called(
        F.conv3d_transpose,
        [(2, 2, 3, 2, 2), (2, 1, 3, 2, 2), (1,)],
        {
            "plain": {},
            "extra": {"stride": 2, "padding": [1, 0, 1], "output_padding": [1, 0, 1]},
            "size": {"stride": [4, 1, 2], "output_size": [13, 3, 5]},
            "dilated": {"stride": 2, "dilation": [2, 1, 1], "padding": [1, 2, 0, 1, 0, 0]},
            "same": {"stride": 2, "padding": "SAME"},
            "last": {"stride": [2, 1, 1], "data_format": "NDHWC"},
        },
    ),
    *called(
        nn.Conv3D,
        [VOLUME],
        {
            mode: conv_layer(padding=1, stride=2, padding_mode=mode)
            for mode in ("zeros", "reflect", "replicate", "circular")
        },
    ),
    *called(nn.Conv3D, [LAST], {"last": conv_layer(groups=2, data_format="NDHWC")}),
    *called(
        nn.Conv3DTranspose,
        [(1, 4, 2, 2, 2)],
        {"grouped": conv_layer(stride=2, padding=1, output_padding=1, groups=2)},
    ),
    *called(
        F.max_pool3d,
        [CUBES],
        {
            "mask": {"kernel_size": 3, "stride": 2, "padding": 1, "return_mask": True},
            "ceil": {"kernel_size": [2, 3, 2], "ceil_mode": True},
            "same": {"kernel_size": 3, "stride": 2, "padding": "SAME"},
            "last": {"kernel_size": 2, "padding": [1, 0, 1, 1, 0, 1], "data_format": "NDHWC"},
        },
    ),
    *called(
        F.avg_pool3d,
        [CUBES],
        {
            "padded": {"kernel_size": 3, "stride": 2, "padding": 1},
            "inclusive": {"kernel_size": 3, "padding": 1, "ceil_mode": True, "exclusive": False},
            "divisor": {"kernel_size": 2, "divisor_override": 3},
            "last": {"kernel_size": [1, 2, 3], "data_format": "NDHWC"},
        },
    ),
    *called(
        F.adaptive_avg_pool3d,
        [CUBES],
        {
            "uneven": {"output_size": [3, None, 2]},
            "last": {"output_size": 1, "data_format": "NDHWC"},
        },
    ),
    *called(
        F.adaptive_max_pool3d, [CUBES], {"mask": {"output_size": [3, 4, 2], "return_mask": True}}
    ),
    *called(nn.MaxPool3D, [CUBES], {"mask": {"kernel_size": 2, "return_mask": True}}),
    *called(nn.AvgPool3D, [CUBES], {"strided": {"kernel_size": 2, "stride": 3}}),
    *called(nn.AdaptiveAvgPool3D, [CUBES], {"cube": {"output_size": 2}}),
    *called(nn.AdaptiveMaxPool3D, [CUBES], {"cube": {"output_size": 2}}),
    Row("nn.MaxUnPool1D", unpooled(F.max_pool1d, nn.MaxUnPool1D(2)), [(2, 3, 8)]),
    Row("nn.MaxUnPool3D", unpooled(F.max_pool3d, nn.MaxUnPool3D(2)), [(2, 2, 4, 2, 6)]),
    Row(
        "nn.functional.max_unpool1d",
        unpooled(F.max_pool1d, lambda *x: F.max_unpool1d(*x, 2, output_size=SEQUENCES)),
        [SEQUENCES],
    ),
    Row(
        "nn.functional.max_unpool3d",
        unpooled(F.max_pool3d, lambda *x: F.max_unpool3d(*x, 2, output_size=[3, 4, 5])),
        [(2, 2, 3, 4, 5)],
    ),
    *called(
        F.lp_pool1d,
        [Between(0.5, 2, SEQUENCES)],
        {
            "padded": {"norm_type": 1.5, "kernel_size": 3, "stride": 2, "padding": 1},
            "last": {"norm_type": 1, "kernel_size": 2, "ceil_mode": True, "data_format": "NLC"},
        },
    ),
    *called(F.lp_pool2d, [IMAGES], {"square": {"norm_type": 2, "kernel_size": [2, 3]}}),
    # Paddle's gradient of the maximum is NaN.
    *called(
        F.lp_pool2d, [IMAGES], {"inf": {"norm_type": np.inf, "kernel_size": 3}}, recorded_grad=False
    ),
    *called(nn.LPPool1D, [SEQUENCES], {"fourth": {"norm_type": 4, "kernel_size": 3}}),
    *called(nn.LPPool2D, [IMAGES], {"ceil": {"norm_type": 2, "kernel_size": 3, "ceil_mode": True}}),
    *called(
        F.fractional_max_pool2d,
        [IMAGES],
        {
            f"{u}-{kernel}": {
                "output_size": [5, 4],
                "kernel_size": kernel,
                "random_u": u,
                "return_mask": True,
            }
            for u in (0.1, 0.7, 0.95)
            for kernel in (None, 3)
        },
    ),
    *called(
        F.fractional_max_pool3d,
        [CUBES],
        {"mask": {"output_size": [2, None, 3], "random_u": 0.4, "return_mask": True}},
    ),
    *called(
        nn.FractionalMaxPool2D,
        [IMAGES],
        {"one": {"output_size": 1, "kernel_size": 2, "random_u": 0.3}},
    ),
    *called(
        nn.FractionalMaxPool3D,
        [CUBES],
        {"cube": {"output_size": 3, "kernel_size": 2, "random_u": 0.6}},
    ),
    *called(
        F.grid_sample,
        [(2, 2, 3, 4, 5), Between(-1.6, 1.6, (2, 2, 3, 4, 3))],
        {
            f"volume-{mode}-{padding}-{aligned}": {
                "mode": mode,
                "padding_mode": padding,
                "align_corners": aligned,
            }
            for mode in ("bilinear", "nearest")
            for padding in ("zeros", "border", "reflection")
            for aligned in (False, True)
        },
    ),
    *called(
        F.affine_grid,
        [(2, 3, 4)],
        {
            f"volume-{aligned}": {"out_shape": [2, 1, 2, 3, 4], "align_corners": aligned}
            for aligned in (False, True)
        },
    ),
    *called(
        F.interpolate,
        [(1, 2, 3, 4, 2)],
        {
            "trilinear": {"scale_factor": 2, "mode": "trilinear"},
            "trilinear-corners": {"size": [4, 3, 5], "mode": "trilinear", "align_corners": True},
            "trilinear-last": {"size": [3, 2, 5], "mode": "trilinear", "data_format": "NDHWC"},
            "volume-nearest": {"size": [5, 3, 4]},
            "volume-area": {"size": [2, 3, 1], "mode": "area"},
        },
    ),
]
