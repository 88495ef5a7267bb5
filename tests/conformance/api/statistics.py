"""Statistics, histograms, scans and searches."""

import numpy as np
from support.api_table import Between, Row

import imperative as paddle

BOX, MATRIX = (2, 3, 5), (3, 6)
GAPS = np.float32([[1, np.nan, 5, 2, 4], [3, 8, 0, -1, 9], [np.nan] * 5])
REPEATS = np.int64([[1, 2, 2, 1, 3], [3, 2, 1, 5, 4], [2, 1, 1, 2, 1]])
RUNS = np.int64([[1, 1, 2], [1, 1, 2], [3, 3, 2]])
RISING = np.float32([[1, 3, 3, 7, 9], [0, 2, 4, 6, 8]])
QUERIES = np.float32([[3, 0, 9.5], [8, 4, 5]])
POINTS = np.random.RandomState(0).uniform(0, 2, (30, 2)).astype("float32")
WEIGHTS = np.linspace(0.5, 2, 30, dtype="float32")


def row(label, inputs, *args, options=None, **keywords):
    """A call of the function that the label starts with."""
    name = label.partition("-")[0]
    return Row(
        label, lambda *x: getattr(paddle, name)(*x, *args, **keywords), inputs, **options or {}
    )


def with_a_gap(x):
    return paddle.where(paddle.to_tensor(np.eye(*x.shape, dtype=bool)), x.detach() * np.nan, x)


ROWS = [
    row("amax", [BOX], [0, 2]),
    row("amin", [BOX], 1, keepdim=True),
    row("mean-dtype", [MATRIX], 1, dtype="float64"),
    row("var-correction", [MATRIX], 1, correction=2),
    row("var-fraction", [MATRIX], 1, correction=0.5),
    row("count_nonzero", [REPEATS - 1], 1),
    row("count_nonzero-all", [GAPS], keepdim=True),
    row("nansum", [GAPS], 1),
    row("nanmean", [GAPS], 1, keepdim=True),
    Row("nansum-gradient", lambda x: paddle.nansum(with_a_gap(x), 0), [MATRIX]),
    Row("nanmean-gradient", lambda x: paddle.nanmean(with_a_gap(x), 0), [MATRIX]),
    row("median-min", [MATRIX], 1, mode="min"),
    row("median-min-nan", [GAPS], 1, True, "min"),
    row("median-min-all", [MATRIX], keepdim=True, mode="min"),
    row("nanmedian", [GAPS], 1),
    row("nanmedian-axes", [BOX], [0, 2], keepdim=True),
    row("nanmedian-min", [GAPS], 1, mode="min"),
    row("nanmedian-min-all", [GAPS], mode="min"),
    row("quantile", [MATRIX], 0.3),
    row("quantile-several", [BOX], [0.0, 0.45, 1.0], [0, 2], keepdim=True),
    row("quantile-nan", [GAPS], [0.5], 1),
    *(
        row(f"quantile-{how}", [MATRIX], [0.1, 0.5, 0.75], 1, interpolation=how)
        for how in ("lower", "higher", "nearest", "midpoint")
    ),
    row("nanquantile", [GAPS], [0.3, 0.9], 1),
    row("mode", [REPEATS]),
    row("mode-floats", [MATRIX], 0, keepdim=True),
    *(row(f"dist-{p}", [MATRIX, (6,)], p) for p in (1, 2, 3, np.inf, -np.inf)),
    row("dist-0", [RISING, RISING[0]], 0),
    row("reduce_as", [BOX, np.zeros((3, 1), "float32")]),
    row("reduce_as-integers", [REPEATS.astype("int32"), np.zeros(5, "int32")]),
    row("renorm", [BOX], 2.0, 1, 3.0),
    row("histogram", [POINTS], 7),
    row("histogram-range", [REPEATS], 3, 1, 4),
    row("histogram-constant", [np.float32([2, 2])], 4),
    row("histogram-density", [POINTS], 4, 0.5, 1.5, density=True),
    Row(
        "histogram-weight",
        lambda x, w: paddle.histogram(x, 5, weight=w),
        [POINTS[:, 0].copy(), WEIGHTS],
    ),
    row("histogram_bin_edges", [POINTS], 4),
    row("histogram_bin_edges-range", [REPEATS], 3, 1, 7),
    row("histogramdd", [POINTS], [2, 3]),
    row("histogramdd-density", [POINTS], 3, [0.0, 1.0, 0.5, 2.0], True),
    Row(
        "histogramdd-edges",
        lambda x, a, b, w: paddle.histogramdd(x, (a, b), weights=w),
        [POINTS, np.float32([0, 0.3, 2]), np.float32([0.5, 1, 1.2, 1.9]), WEIGHTS],
    ),
    row("bincount", [REPEATS[1]], minlength=8),
    row("bincount-weights", [REPEATS[0], WEIGHTS[:5]]),
    row("bincount-integer-weights", [REPEATS[0], REPEATS[1]]),
    row("cumprod", [BOX], 1),
    row("cumprod-flat", [(2, 3)]),
    row("cumprod-integers", [REPEATS.astype("int32")], -1),
    Row("cumprod-zeros", lambda x, y: paddle.cumprod(x * y, 1), [(3, 5), np.float32(REPEATS != 1)]),
    row("cummax", [BOX], 2),
    row("cummax-ties", [REPEATS], dtype="int32"),
    row("cummin", [BOX], -2),
    row("cummin-nan", [GAPS], 1),
    row("logcumsumexp", [BOX], 1),
    row("logcumsumexp-wide", [Between(-200, 200)], options={"atol": 2e-5}),
    row("diff", [BOX], 2, 1),
    row("diff-booleans", [REPEATS == 1]),
    Row("diff-joined", lambda x, a, b: paddle.diff(x, 1, 0, a, b), [MATRIX, (1, 6), (2, 6)]),
    row("trapezoid", [BOX], dx=0.5, axis=1),
    row("trapezoid-points", [BOX, (3,)], axis=1),
    row("cumulative_trapezoid", [BOX, BOX]),
    row("searchsorted", [RISING, QUERIES]),
    row("searchsorted-right", [RISING[0], GAPS], True, True),
    Row(
        "searchsorted-sorter",
        lambda x, y: paddle.searchsorted(x, y, side="right", sorter=x.argsort()),
        [RISING[:, ::-1].copy(), QUERIES],
    ),
    row("bucketize", [QUERIES, RISING[0]], right=True),
    row("isin", [REPEATS, np.int64([[5, 1]])]),
    row("isin-invert", [QUERIES, RISING], invert=True),
    row("msort", [MATRIX]),
    row("unique_consecutive", [RUNS], True, True),
    row("unique_consecutive-axis", [RUNS], True, True, 0, "int32"),
]
