"""Ways deep-learning frameworks have failed their users, as cases against Paddle's modern API.

Usage: python hard_cases.py [NAME...]
Expected values come from float64 NumPy or are worked by hand. Bad input must raise
ValueError, TypeError, IndexError or RuntimeError naming the offending value or shape.
"""

import faulthandler
import gc
import re
import resource
import sys
import tempfile
import tracemalloc

import numpy as np
import paddle
import paddle.nn.functional as F

REFUSALS = (ValueError, TypeError, IndexError, RuntimeError)
NAN, INF = float("nan"), float("inf")


def rand(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def leaf(array):
    return paddle.to_tensor(array, stop_gradient=False)


def values(x):
    return np.asarray(x.numpy() if isinstance(x, paddle.Tensor) else x, "float64")


def close(got, want, what, rtol=1e-4, atol=1e-5):
    """Same shape and same values; NaN equals NaN."""
    assert got is not None, f"{what}: got None"
    got, want = values(got), values(want)
    assert got.shape == want.shape, f"{what}: shape {got.shape}, expected {want.shape}"
    bad = ~np.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
    assert not bad.any(), (
        f"{what}: {bad.sum()} of {bad.size} wrong, first {got[bad][0]:.8g}, expected "
        f"{want[bad][0]:.8g}"
    )


def check_refusal(error, what, clues):
    """The message holds one of the clues: an integer, a shape (any brackets) or a word."""
    assert not isinstance(error, (NotImplementedError, RecursionError)), f"{what}: {error!r}"
    text = re.sub(r"\(at \S+:\d+\)", "", str(error))  # a source line number is not a clue
    for clue in clues:
        if isinstance(clue, str):
            pattern = re.escape(clue)
        else:
            numbers = r"\s*[,x]\s*".join(str(n) for n in np.atleast_1d(clue))
            pattern = rf"(?<![\d.]){numbers}(?!\d)"
        if re.search(pattern, text, re.IGNORECASE):
            return
    raise AssertionError(f"{what}: message names none of {clues}: {text}")


def rejects(call, what, *clues):
    try:
        result = values(call())
    except REFUSALS as error:
        return check_refusal(error, what, clues)
    raise AssertionError(f"{what}: accepted, returned shape {result.shape}")


def right_or_rejects(call, want, what, *clues):
    """For misuse that may be either supported or refused, but never answered wrongly."""
    try:
        got = call()
    except REFUSALS as error:
        return check_refusal(error, what, clues)
    close(got, want, what)
    return None


def slope(function, array, step=1e-5):
    """Gradient of a scalar float64 function by central differences."""
    array = np.array(array, "float64")
    out = np.zeros_like(array)
    for i in np.ndindex(array.shape):
        middle = array[i]
        array[i] = middle + step
        high = function(array)
        array[i] = middle - step
        out[i] = (high - function(array)) / (2 * step)
        array[i] = middle
    return out


def check_op(op, reference, arrays, what):
    """Compare the output, and every input's gradient, with a float64 reference."""
    wide = [a.astype("float64") for a in arrays]
    want = reference(*wide)
    tensors = [leaf(a) for a in arrays]
    got = op(*tensors)
    close(got, want, f"{what} output")
    upstream = rand(99, *want.shape)
    (got * paddle.to_tensor(upstream)).sum().backward()
    for k, tensor in enumerate(tensors):
        grad = slope(lambda a: (reference(*wide[:k], a, *wide[k + 1 :]) * upstream).sum(), wide[k])
        close(tensor.grad, grad, f"{what} gradient of input {k}", atol=1e-4)


def conv_transpose_ref(x, w, stride, pad=(0, 0), extra=(0, 0), dilation=(1, 1), groups=1):
    """Stamp the kernel once per input pixel, then crop; `extra` is the output padding."""
    (n, c, h, v), (_, m, kh, kv) = x.shape, w.shape
    rows = (h - 1) * stride[0] + (kh - 1) * dilation[0] + 1 + extra[0]
    cols = (v - 1) * stride[1] + (kv - 1) * dilation[1] + 1 + extra[1]
    out = np.zeros((n, groups, m, rows, cols))
    x, w = x.reshape(n, groups, c // groups, h, v), w.reshape(groups, c // groups, m, kh, kv)
    for i, j in np.ndindex(kh, kv):
        target = out[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        target[..., :h, :v] += np.einsum("ngchv,gcm->ngmhv", x, w[..., i, j])
    return out.reshape(n, groups * m, rows, cols)[
        ..., pad[0] : rows - pad[0], pad[1] : cols - pad[1]
    ]


def log_softmax_ref(x):
    x = np.asarray(x, "float64")
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def conv_ref(x, w, stride=(1, 1)):
    windows = np.lib.stride_tricks.sliding_window_view(
        np.asarray(x, "float64"), w.shape[2:], (2, 3)
    )
    return np.einsum("nchvij,mcij->nmhv", windows[:, :, :: stride[0], :: stride[1]], w)


def linear_layer(weight, bias):
    def attr(value):
        return paddle.ParamAttr(initializer=paddle.nn.initializer.Assign(value))

    return paddle.nn.Linear(*weight.shape, weight_attr=attr(weight), bias_attr=attr(bias))


# Convolution


def case_conv_transpose_all_options():
    """Output padding holds real contributions, not zeros, whatever the groups and dilation."""
    check_op(
        lambda x, w, b: F.conv2d_transpose(
            x, w, b, stride=[3, 2], padding=[2, 1], output_padding=[2, 1], dilation=[2, 3], groups=2
        ),
        lambda x, w, b: (
            conv_transpose_ref(x, w, (3, 2), (2, 1), (2, 1), (2, 3), 2) + b[:, None, None]
        ),
        [rand(1, 2, 4, 3, 4), rand(2, 4, 3, 3, 2), rand(3, 6)],
        "conv2d_transpose",
    )


def case_conv_stride_larger_than_kernel():
    """Pixels no window touches get a zero gradient; gaps in the transposed output are zero."""
    check_op(
        lambda x, w: F.conv2d(x, w, stride=[4, 3]),
        lambda x, w: conv_ref(x, w, (4, 3)),
        [rand(4, 2, 2, 8, 9), rand(5, 3, 2, 2, 1)],
        "conv2d",
    )
    check_op(
        lambda x, w: F.conv2d_transpose(x, w, stride=3),
        lambda x, w: conv_transpose_ref(x, w, (3, 3)),
        [rand(6, 1, 2, 1, 4), rand(7, 2, 1, 1, 1)],
        "conv2d_transpose",
    )


def case_conv_rejects_bad_shapes():
    x, w = paddle.ones([1, 13, 11, 11]), paddle.ones([6, 13, 3, 3])
    close(F.conv2d(x, w), np.full((1, 6, 9, 9), 117), "valid call")
    rejects(lambda: F.conv2d(x, paddle.ones([6, 17, 3, 3])), "wrong channel count", 13, 17)
    rejects(lambda: F.conv2d(x, w, paddle.ones([19])), "wrong bias length", 19)
    # (11 - 12) / 2 + 1 is one output if the division truncates: a read past the edge.
    rejects(lambda: F.conv2d(x, paddle.ones([6, 13, 12, 12]), stride=2), "kernel too large", 11, 12)


# Pooling and unpooling


def case_max_pool_mask_of_minus_inf():
    """A window of -inf gives -inf, and its mask entry still points into that window."""
    x = leaf(np.array([[[[3, 8, -INF, -INF], [5, 1, -INF, -INF]]]], "float32"))
    out, mask = F.max_pool2d(x, 2, return_mask=True)
    close(out, [[[[8, -INF]]]], "output")
    close(mask, [[[[1, 2]]]], "mask")
    out.backward(paddle.to_tensor([[[[10.0, 20.0]]]]))
    close(x.grad, [[[[0, 10, 20, 0], [0, 0, 0, 0]]]], "gradient")


def case_nan_is_not_hidden():
    """A diverged run must show: NaN survives max_pool2d, max and relu wherever it sits."""
    x = rand(8, 4, 1, 2, 2)
    x.reshape(4, 4)[range(4), range(4)] = NAN
    t, nans = paddle.to_tensor(x), np.full((4, 1, 1, 1), NAN)
    close(F.relu(t), np.maximum(x, 0), "relu")
    close(paddle.max(t, axis=[2, 3], keepdim=True), nans, "max")
    close(F.max_pool2d(t, 2), nans, "max_pool2d")
    close(F.max_pool2d(t, 2, return_mask=True)[0], nans, "max_pool2d with mask")


def case_max_unpool_rejects_bad_indices():
    peaks = paddle.ones([1, 1, 2, 2])

    def unpool(last):
        return F.max_unpool2d(peaks, paddle.to_tensor([[[[0, 2], [8, last]]]], dtype="int32"), 2)

    close(unpool(15).flatten(), np.isin(np.arange(16), [0, 2, 8, 15]), "valid call")
    rejects(lambda: unpool(16), "index one past the end", 16)
    rejects(lambda: unpool(70001), "index far past the end", 70001)
    rejects(lambda: unpool(-3), "negative index", -3)
    short = paddle.zeros([1, 1, 1, 2], dtype="int32")
    rejects(lambda: F.max_unpool2d(peaks, short, 2), "mask smaller than input", (1, 1, 1, 2))


def case_max_unpool_duplicate_indices():
    """Overlapping windows share a peak: unpooling writes it once rather than adding it up."""
    x = np.zeros((1, 1, 3, 3), "float32")
    x[0, 0, 1, 1] = 7
    pooled, mask = F.max_pool2d(paddle.to_tensor(x), 2, stride=1, return_mask=True)
    close(mask, np.full((1, 1, 2, 2), 4), "mask")
    peaks = leaf(pooled.numpy())
    out = F.max_unpool2d(peaks, mask, 2, stride=1)
    close(out, x, "output")
    out.backward(paddle.arange(1, 10, dtype="float32").reshape([1, 1, 3, 3]))
    # Either every writer gets the cell's gradient (the usual convention) or just one does.
    grad = sorted(peaks.grad.numpy().ravel().tolist())
    assert grad in ([5, 5, 5, 5], [0, 0, 0, 5]), f"gradient {grad}"


# Sampling and normalisation


def case_grid_sample_wild_coordinates():
    """Huge coordinates are simply outside; NaN and inf neither crash nor spoil other points."""
    image = np.arange(1, 13, dtype="float32").reshape(1, 1, 3, 4)
    for mode in ("zeros", "border", "reflection"):
        for wild in (3e9, -1e30, INF, -INF, NAN):
            x, grid = leaf(image), leaf(np.array([[[[0, 0], [wild, 0], [1, 1]]]], "float32"))
            out = F.grid_sample(x, grid, padding_mode=mode, align_corners=True)
            out.sum().backward()
            what, row = f"{mode} at x={wild}", out.numpy().ravel()
            close(row[[0, 2]], [6.5, 12], f"{what}, ordinary points")
            close(grid.grad.numpy()[0, 0, 0], [1.5, 4], f"{what}, ordinary point's gradient")
            if np.isfinite(wild) and mode != "reflection":
                close(row[1], 0 if mode == "zeros" else 8 if wild > 0 else 5, what)
            else:
                assert np.isnan(row[1]) or 0 <= row[1] <= 12, (
                    f"{what}: {row[1]} is not from the image"
                )


def case_batch_norm_large_mean():
    """A mean 10,000 times the spread defeats E[x^2] - E[x]^2 and long float32 sums."""
    x = rand(9, 8, 3, 32, 32) + np.array([1e4, -1e4, 0], "float32")[:, None, None]
    wide = x.astype("float64")
    mean, var = wide.mean((0, 2, 3), keepdims=True), wide.var((0, 2, 3), keepdims=True)
    layer = paddle.nn.BatchNorm2D(3, momentum=0.0)
    want = (wide - mean) / np.sqrt(var + 1e-5)
    close(layer(paddle.to_tensor(x)), want, "training output", atol=1e-2)
    layer.eval()  # with momentum 0 the running statistics are the batch's
    close(layer(paddle.to_tensor(x)), want, "eval output", atol=1e-2)


def case_batch_norm_eval_gradient():
    """In eval mode the statistics are constants, even if train() is called before backward."""
    mean, var, gain = np.array([2.0, -1.0]), np.array([4.0, 0.25]), np.array([3.0, -0.5])
    layer = paddle.nn.BatchNorm2D(2)
    state = {"weight": gain, "bias": np.zeros(2), "_mean": mean, "_variance": var}
    layer.set_state_dict({k: paddle.to_tensor(v.astype("float32")) for k, v in state.items()})
    layer.eval()
    data, upstream = rand(10, 3, 2, 2, 2), rand(11, 3, 2, 2, 2)
    x = leaf(data)
    out = layer(x)
    layer.train()
    out.backward(paddle.to_tensor(upstream))
    scale = (var[:, None, None] + 1e-5) ** -0.5
    normal = (data - mean[:, None, None]) * scale
    close(x.grad, upstream * gain[:, None, None] * scale, "input gradient")
    close(layer.weight.grad, (upstream * normal).sum((0, 2, 3)), "weight gradient")
    close(layer.state_dict()["_mean"], mean, "running mean")


# Reductions, losses and look-ups


def case_float32_sum_accuracy():
    """A float32 running total of three million tenths is several per cent out."""
    n, tenth = 3_000_000, float(np.float32(0.1))
    x = paddle.full([n, 2], 0.1, dtype="float32")
    close(x.sum(), 2 * n * tenth, "sum of all")
    close(x.sum(axis=0), [n * tenth] * 2, "sum down the columns")
    close(x.mean(axis=0), [tenth] * 2, "mean down the columns", atol=0)
    bias = leaf(np.zeros(2, "float32"))
    (x + bias).backward(x)
    close(bias.grad, [n * tenth] * 2, "gradient of a broadcast bias")


def case_cross_entropy_huge_logits():
    """A common offset changes nothing, a confident mistake costs its margin, -inf masks a class."""
    data = np.array(
        [[3e8, 3e8, 3e8], [500, -500, 0], [-INF, 1, 2], [-2e4, -2e4, -2e4 + 1]], "float32"
    )
    labels, want = np.array([2, 1, 1, 0], "int64"), log_softmax_ref(data)
    x = leaf(data)
    loss = F.cross_entropy(x, paddle.to_tensor(labels), reduction="none")
    loss.sum().backward()
    close(F.softmax(x), np.exp(want), "softmax")
    close(x.grad, np.exp(want) - np.eye(3)[labels], "gradient")
    close(loss.flatten(), -want[range(4), labels], "loss")
    close(F.log_softmax(x), want, "log_softmax")


def case_cross_entropy_ignore_index_mean():
    """The mean is over the rows that count, for the default ignore_index as for any other."""
    data = rand(12, 5, 4)
    logp, kept, classes = log_softmax_ref(data), [0, 3], [3, 1]
    grad = np.zeros((5, 4))
    grad[kept] = (np.exp(logp[kept]) - np.eye(4)[classes]) / 2
    for skip, options in ((0, {"ignore_index": 0}), (-100, {})):
        x = leaf(data)
        loss = F.cross_entropy(x, paddle.to_tensor([3, skip, skip, 1, skip]), **options)
        loss.backward()
        close(loss, -logp[kept, classes].mean(), f"loss ignoring {skip}")
        close(x.grad, grad, f"gradient ignoring {skip}")


def case_cross_entropy_rejects_bad_labels():
    x = paddle.zeros([3, 23])
    close(F.cross_entropy(x, paddle.to_tensor([0, 22, 1])), np.log(23), "valid call")
    for reduction in ("mean", "none"):
        for bad in (23, 4099, -7):
            labels = paddle.to_tensor([0, bad, 1])
            rejects(lambda: F.cross_entropy(x, labels, reduction=reduction), f"label {bad}", bad)
    rejects(lambda: F.cross_entropy(x, paddle.zeros([41], dtype="int64")), "too many labels", 41)


def case_embedding_rejects_bad_ids():
    table = rand(13, 29, 4)
    weight = paddle.to_tensor(table)
    close(F.embedding(paddle.to_tensor([[28, 0]]), weight), table[[[28, 0]]], "valid call")
    for bad in (29, -2, 2**32 + 1):  # the last is a valid id once narrowed to 32 bits
        ids = paddle.to_tensor(np.array([[1, bad]], "int64"))
        rejects(lambda: F.embedding(ids, weight), f"id {bad}", bad)


# Autograd


def case_inplace_change_of_saved_tensor():
    """Backward gives the gradient of the forward pass that ran, or refuses."""
    data = rand(14, 3, 5)

    def gradient(change):
        x = leaf(data)
        hidden = x * 2
        loss = (hidden * hidden).sum()
        change(hidden)
        loss.backward()
        return x.grad

    def assign(t):
        t[1] = 9.0

    changes = {
        "add_": lambda t: t.add_(paddle.ones([3, 5])),
        "item assignment": assign,
        "assignment through reshape": lambda t: assign(t.reshape([15])),
        "assignment through detach": lambda t: assign(t.detach()),
    }
    for what, change in changes.items():
        right_or_rejects(
            lambda: gradient(change), 8 * data, what, "inplace", "in-place", "in place"
        )


def case_numpy_is_not_aliased():
    """to_tensor and set_value take a copy, and numpy() is a snapshot."""
    buffer = np.array([1, 2, 3], "float32")
    x = leaf(buffer)
    loss = (x * x).sum()
    buffer[:] = 0  # a reader refilling its buffer
    loss.backward()
    close(x.grad, [2, 4, 6], "gradient after the source array changed")
    layer, start = paddle.nn.Linear(2, 2), np.ones((2, 2), "float32")
    layer.weight.set_value(start)
    before = layer.weight.numpy()
    layer(paddle.ones([1, 2])).sum().backward()
    paddle.optimizer.SGD(0.25, parameters=layer.parameters()).step()
    close(layer.weight, np.full((2, 2), 0.75), "weight after a step")
    close(start, np.ones((2, 2)), "array given to set_value")
    close(before, np.ones((2, 2)), "earlier numpy() result")


def case_backward_twice():
    """Each pass adds exactly one gradient; a pass over a released graph is right or refused."""
    x = leaf(np.array([1, -2], "float32"))
    square = x * x
    loss = (square * x + square).sum()
    once = np.array([5, 8])  # 3 x^2 + 2 x
    loss.backward(retain_graph=True)
    close(x.grad, once, "first pass")
    loss.backward()
    close(x.grad, 2 * once, "second pass")

    def again():
        loss.backward()
        return x.grad

    right_or_rejects(again, 3 * once, "pass over a released graph", "retain_graph")


def case_shared_layer_steps_once():
    """A layer used eleven times collects every contribution and is updated once."""
    w, b, data = rand(15, 3, 3) * 0.7, rand(16, 3) * 0.1, rand(17, 2, 3)

    def reference(w, b):
        h = data.astype("float64")
        for _ in range(11):
            h = np.tanh(h @ w + b)
        return h.sum()

    shared = linear_layer(w, b)
    net = paddle.nn.Sequential(*[shared, paddle.nn.Tanh()] * 11)
    assert len(net.parameters()) == 2, f"{len(net.parameters())} parameters listed"
    net(paddle.to_tensor(data)).sum().backward()
    paddle.optimizer.SGD(0.1, parameters=net.parameters()).step()
    close(shared.weight, w - 0.1 * slope(lambda a: reference(a, b), w), "weight")
    close(shared.bias, b - 0.1 * slope(lambda a: reference(w, a), b), "bias")


def case_very_deep_graph():
    """40,000 chained diamonds are differentiated and freed with no recursion or blow-up."""
    steps, rate = 40_000, 2.0**-15
    for differentiate in (True, False):
        y = x = leaf(np.ones(2, "float64"))
        for _ in range(steps):
            y = y + y * rate
        if differentiate:
            y.sum().backward()
            close(x.grad, [(1 + rate) ** steps] * 2, "gradient", rtol=1e-9, atol=0)
        del y
        gc.collect()


def case_graphs_are_freed():
    """With the cycle collector off, neither dropped graphs nor kept losses hold activations."""
    # 34 MiB per activation: too large for the heap, so fragmentation is not taken for a leak.
    x, losses = leaf(np.zeros((3000, 3000), "float32")), []

    def step():
        paddle.tanh(paddle.exp(x)).sum()  # evaluation without no_grad, result dropped
        loss = paddle.tanh(paddle.exp(x)).sum()
        loss.backward()
        losses.append(loss)

    def peak():
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    for _ in range(2):
        step()
    gc.disable()
    tracemalloc.start()
    try:
        start = peak()
        for _ in range(8):
            step()
        growth = max(peak() - start, tracemalloc.get_traced_memory()[0]) / 2**20
    finally:
        tracemalloc.stop()
        gc.enable()
    assert growth < 150, f"memory grew by {growth:.0f} MiB in 8 steps"


# Unusual layouts


def case_empty_batch():
    """No samples: an empty output of the right shape and all-zero parameter gradients."""
    x = leaf(np.zeros((0, 2, 6, 6), "float32"))
    kernel, matrix = leaf(rand(19, 3, 2, 3, 3)), leaf(rand(20, 12, 5))
    out = F.linear(F.max_pool2d(F.relu(F.conv2d(x, kernel)), 2).flatten(1), matrix)
    close(out, np.zeros((0, 5)), "output")
    close(out.sum(), 0, "sum")
    out.sum().backward()
    close(matrix.grad, np.zeros((12, 5)), "linear weight gradient")
    close(kernel.grad, np.zeros((3, 2, 3, 3)), "conv weight gradient")
    close(x.grad, np.zeros((0, 2, 6, 6)), "input gradient")


def case_non_contiguous_input():
    """Flipped, Fortran-ordered and read-only arrays, and strided tensors, act like their copies."""
    base, w = rand(21, 2, 2, 5, 6), rand(22, 3, 2, 2, 2)
    arrays = {
        "flipped": base[:, ::-1, :, ::-1],
        "Fortran order": np.asfortranarray(base),
        "read-only broadcast": np.broadcast_to(base[:1, :, :1], base.shape),
    }
    for what, array in arrays.items():
        close(F.conv2d(paddle.to_tensor(array), paddle.to_tensor(w)), conv_ref(array, w), what)
    check_op(
        lambda x, w: F.conv2d(x.transpose([1, 0, 3, 2])[:, :, 1::2], w).transpose([0, 3, 2, 1]),
        lambda x, w: conv_ref(x.transpose(1, 0, 3, 2)[:, :, 1::2], w).transpose(0, 3, 2, 1),
        [base, w],
        "conv2d of a transposed slice",
    )


# Training programs


def case_static_matches_dynamic():
    """Both modes train alike as the batch size changes, and a misshapen feed is refused."""
    w, b = rand(23, 3, 2), rand(24, 2)
    batches, want = [rand(25, 4, 3), rand(26, 1, 3), rand(27, 7, 3)], []
    w64, b64 = w.astype("float64"), b.astype("float64")
    for batch in batches:
        out = batch @ w64 + b64
        want.append((out**2).mean())
        w64, b64 = w64 - 0.2 * batch.T @ out / out.size, b64 - 0.2 * out.sum(0) / out.size
    layer = linear_layer(w, b)
    sgd = paddle.optimizer.SGD(0.1, parameters=layer.parameters())
    for batch, expected in zip(batches, want, strict=False):
        loss = paddle.square(layer(paddle.to_tensor(batch))).mean()
        close(loss, expected, "dynamic loss")
        loss.backward()
        sgd.step()
        sgd.clear_grad()
    paddle.enable_static()
    try:
        train, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(train, startup):
            loss = paddle.square(
                linear_layer(w, b)(paddle.static.data("x", [None, 3], "float32"))
            ).mean()
            paddle.optimizer.SGD(0.1).minimize(loss)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(startup)

        def run(batch):
            return executor.run(train, feed={"x": batch}, fetch_list=[loss])[0]

        for batch, expected in zip(batches, want, strict=False):
            close(run(batch), expected, "static loss")
        rejects(lambda: run(rand(31, 2, 37)), "feed of the wrong width", 37)
    finally:
        paddle.disable_static()


def case_resume_into_new_model():
    """Weights, Adam moments and the schedule carry over to a model rebuilt in the same process."""
    w, b, data = rand(28, 3, 2), rand(29, 2), rand(30, 5, 3)
    inputs = np.c_[data, np.ones(5)]
    p, m, v = np.vstack([w, b]).astype("float64"), 0, 0
    for t in range(1, 7):
        g = 2 * inputs.T @ (inputs @ p)
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        p = p - 0.3 * 0.5 ** ((t - 1) // 2) * m / (1 - 0.9**t) / (
            np.sqrt(v / (1 - 0.999**t)) + 1e-8
        )

    def build():
        layer, schedule = linear_layer(w, b), paddle.optimizer.lr.StepDecay(0.3, 2, gamma=0.5)
        return layer, schedule, paddle.optimizer.Adam(schedule, parameters=layer.parameters())

    def three_steps(layer, schedule, adam):
        for _ in range(3):
            paddle.square(layer(paddle.to_tensor(data))).sum().backward()
            adam.step()
            adam.clear_grad()
            schedule.step()

    first = build()
    three_steps(*first)
    with tempfile.TemporaryDirectory() as folder:
        weights, moments = f"{folder}/a.pdparams", f"{folder}/a.pdopt"
        paddle.save(first[0].state_dict(), weights)
        paddle.save(first[2].state_dict(), moments)
        three_steps(*first)
        close(first[0].weight, p[:3], "uninterrupted run")
        second = build()
        second[0].set_state_dict(paddle.load(weights))
        second[2].set_state_dict(paddle.load(moments))
    three_steps(*second)
    close(second[0].weight, p[:3], "resumed run")


class DamagedRecords:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        if index == 5:
            raise ValueError("record 90517 is damaged")
        return np.full(2, index, "float32")


def case_loader_reports_dataset_error():
    """The dataset's own message reaches the training loop; the epoch neither hangs nor ends
    early."""
    for workers in (0, 2):
        loader = paddle.io.DataLoader(DamagedRecords(), batch_size=2, num_workers=workers)
        rejects(lambda: len(list(loader)), f"{workers} workers", 90517)


def main(names):
    cases = {name: value for name, value in globals().items() if name.startswith("case_")}
    passed = failed = 0
    for name in names or cases:
        print(name, flush=True)
        faulthandler.dump_traceback_later(300, exit=True)  # a hung case ends the run
        try:
            assert name in cases, "no such case"
            cases[name]()
            passed += 1
        except (Exception, SystemExit) as error:
            failed += 1
            message = " ".join(str(error).split())[:300]
            print(f"FAIL {name}: {type(error).__name__}: {message}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    print(f"{passed} passed, {failed} failed", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
