"""What the ops should compute, in plain NumPy that shares no code with them."""

import math

import numpy as np


def conv2d(
    x, weight, bias=None, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), mode="constant"
):
    x = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]], mode)
    extent = [(weight.shape[2 + i] - 1) * dilation[i] + 1 for i in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(x, extent, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    groups = x.shape[1] // weight.shape[1]
    parts = [
        np.tensordot(part, filters, ([1, 4, 5], [1, 2, 3]))
        for part, filters in zip(
            np.split(windows, groups, 1), np.split(weight, groups), strict=True
        )
    ]
    return (np.concatenate(parts, 3) + (0 if bias is None else bias)).transpose(0, 3, 1, 2)


def conv2d_grads(x, weight, dout, stride, padding, dilation):
    """Of the images and the weight, one tap at a time."""
    groups, (height, width) = x.shape[1] // weight.shape[1], x.shape[2:]
    padded = np.pad(x, [(0, 0), (0, 0), padding[:2], padding[2:]])
    images, dout = (a.reshape(len(a), groups, -1, *a.shape[2:]) for a in (padded, dout))
    filters = weight.reshape(groups, -1, *weight.shape[1:])
    dx, dweight = np.zeros(images.shape), np.zeros(filters.shape)
    rows = dout.reshape(*dout.shape[:3], -1)
    for i, j in np.ndindex(weight.shape[2:]):
        read, written = (
            a[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]][
                ..., : dout.shape[3], : dout.shape[4]
            ]
            for a in (images, dx)
        )
        written += (filters[..., i, j].mT @ rows).reshape(written.shape)
        dweight[..., i, j] = (rows @ read.reshape(*read.shape[:3], -1).mT).sum(0)
    dx = dx.reshape(padded.shape)[..., padding[0] :, padding[2] :][..., :height, :width]
    return dx, dweight.reshape(weight.shape)


def sliding(size, window, stride, before, after, ceil_mode=False):
    """The positions that each window covers, padding included but not what hangs beyond it."""
    count = (math.ceil if ceil_mode else math.floor)((size + before + after - window) / stride) + 1
    starts = [i * stride - before for i in range(count)]
    return [range(start, min(start + window, size + after)) for start in starts]


def adaptive(size, count):
    return [range(i * size // count, math.ceil((i + 1) * size / count)) for i in range(count)]


def pool(x, rows, columns, how):
    """`how` is "max", "mask", "pixels", "padded" or a divisor."""
    height, width = x.shape[2:]
    out = np.zeros((*x.shape[:2], len(rows), len(columns)), np.int32 if how == "mask" else x.dtype)
    planes = x.reshape(*x.shape[:2], height * width)
    for i, j in np.ndindex(out.shape[2:]):
        inside = [
            y * width + z for y in rows[i] for z in columns[j] if 0 <= y < height and 0 <= z < width
        ]
        values = planes[..., inside]
        if how == "max":
            out[..., i, j] = values.max(-1) if inside else np.finfo(np.float32).min
        elif how == "mask":
            out[..., i, j] = np.array(inside)[values.argmax(-1)] if inside else -1
        elif inside:
            divisors = {"pixels": len(inside), "padded": len(rows[i]) * len(columns[j])}
            out[..., i, j] = values.sum(-1) / divisors.get(how, how)
    return out


def pool2d(x, how, window, stride, padding=0, ceil_mode=False):
    spans = [sliding(size, window, stride, padding, padding, ceil_mode) for size in x.shape[2:]]
    return pool(x, *spans, how)


def adaptive_pool2d(x, how, size):
    return pool(x, adaptive(x.shape[2], size[0]), adaptive(x.shape[3], size[1]), how)


def batch_norm(x, weight=1.0, bias=0.0, mean=None, variance=None, axis=1):
    x = np.moveaxis(x, axis, -1)
    if mean is None:
        rows = x.reshape(-1, x.shape[-1])
        mean, variance = rows.mean(0), rows.var(0)
    return np.moveaxis((x - mean) / np.sqrt(variance + 1e-5) * weight + bias, -1, axis)


def conv2d_transpose(x, weight, bias, stride, padding, extra, dilation):
    """Stamp the kernel once for each pixel, then cut."""
    groups = len(bias) // weight.shape[1]
    size = [
        (x.shape[2 + i] - 1) * stride[i] + (weight.shape[2 + i] - 1) * dilation[i] + 1 + extra[i]
        for i in (0, 1)
    ]
    out = np.zeros((len(x), groups, weight.shape[1], *size))
    x, weight = (
        x.reshape(len(x), groups, -1, *x.shape[2:]),
        weight.reshape(groups, -1, *weight.shape[1:]),
    )
    for i, j in np.ndindex(weight.shape[3:]):
        stamped = out[..., i * dilation[0] :: stride[0], j * dilation[1] :: stride[1]]
        stamped[..., : x.shape[3], : x.shape[4]] += np.einsum(
            "ngchw,gcf->ngfhw", x, weight[..., i, j], optimize=True
        )
    out = out.reshape(len(x), -1, *size) + bias[:, None, None]
    return out[..., padding[0] : size[0] - padding[0], padding[1] : size[1] - padding[1]]


def sample(x, columns, rows, nearest=False):
    """Each pixel counts by a tent around it. The points are [image, y, x], in pixels."""
    tents = [
        np.maximum(1 - np.abs((np.round(at) if nearest else at)[..., None] - np.arange(size)), 0)
        for at, size in [(rows, x.shape[2]), (columns, x.shape[3])]
    ]
    return np.einsum("nchw,nijh,nijw->ncij", x, *tents, optimize=True)


def grid_sample(x, grid, mode, padding, aligned):
    def pixels(line, size):
        if padding == "reflection":
            line = np.arcsin(np.sin(line * np.pi / 2)) * 2 / np.pi
        at = (line + 1) / 2 * (size - 1) if aligned else (line + 1) / 2 * size - 0.5
        return at if padding == "zeros" else at.clip(0, size - 1)

    return sample(
        x, pixels(grid[..., 0], x.shape[3]), pixels(grid[..., 1], x.shape[2]), mode == "nearest"
    )


def bilinear(x, size):
    lines = [
        ((np.arange(n) + 0.5) * old / n - 0.5).clip(0, old - 1)
        for n, old in zip(size, x.shape[2:], strict=True)
    ]
    rows, columns = (
        np.broadcast_to(each, (len(x), *size)) for each in np.meshgrid(*lines, indexing="ij")
    )
    return sample(x, columns, rows)


def unfold(x, taps, stride, padding, dilation):
    """`padding` is top, left, bottom, right."""
    padded = np.pad(x, [(0, 0), (0, 0), padding[::2], padding[1::2]])
    extent = [(taps[i] - 1) * dilation[i] + 1 for i in (0, 1)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, extent, (2, 3))
    windows = windows[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return windows.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), -1, np.prod(windows.shape[2:4]))


def fold(columns, size, taps, *geometry):
    shape = len(columns), columns.shape[1] // np.prod(taps), *size
    numbers = unfold(np.arange(1, np.prod(shape) + 1).reshape(shape), taps, *geometry)  # 0 pads
    return np.bincount(numbers.ravel(), columns.ravel(), np.prod(shape) + 1)[1:].reshape(shape)


def group_norm(x, groups, weight=1.0, bias=0.0):
    grouped = x.reshape(len(x), groups, -1)
    normal = (grouped - grouped.mean(2, keepdims=True)) / np.sqrt(
        grouped.var(2, keepdims=True) + 1e-5
    )
    return np.moveaxis(np.moveaxis(normal.reshape(x.shape), 1, -1) * weight + bias, -1, 1)


def lstm(x, w_ih, w_hh):
    hidden, memory, outputs = np.zeros((len(x), w_hh.shape[1])), 0, []
    for step in x.swapaxes(0, 1):
        gates = np.split(step @ w_ih.T + hidden @ w_hh.T, 4, 1)
        admit, keep, _, show = (1 / (1 + np.exp(-gate)) for gate in gates)
        memory = keep * memory + admit * np.tanh(gates[2])
        outputs.append(hidden := show * np.tanh(memory))
    return np.stack(outputs, 1), hidden, memory


def log_softmax(x, axis=-1):
    return x - np.logaddexp.reduce(x, axis, keepdims=True)


def cross_entropy(x, label, weight=None, ignore=None, smoothing=0.0):
    """The mean loss of rows of scores."""
    classes = x.shape[1]
    x, label = x[label != ignore], label[label != ignore]
    target = np.eye(classes)[label] * (1 - smoothing) + smoothing / classes
    weights = np.ones(len(x)) if weight is None else target @ weight
    return np.average(-(target * log_softmax(x)).sum(1), weights=weights)


def train(weight, grads, kind, rate=0.1, decay=0.0, nesterov=False, amsgrad=False, epsilon=1e-3):
    """A weight after one step for each gradient."""
    first = second = peak = 0
    for step, grad in enumerate(grads, 1):
        if kind == "adamw":
            weight = weight * (1 - rate * decay)
        else:
            grad = grad + decay * weight
        if kind == "sgd":
            change = grad
        elif kind == "momentum":
            first = 0.9 * first + grad
            change = grad + 0.9 * first if nesterov else first
        elif kind == "rmsprop":  # centered
            first, second = 0.95 * first + 0.05 * grad, 0.95 * second + 0.05 * grad**2
            change = peak = 0.5 * peak + grad / np.sqrt(second - first**2 + epsilon)
        elif kind == "adagrad":
            second = second + grad**2
            change = grad / (np.sqrt(second) + epsilon)
        elif kind == "adadelta":
            second = 0.95 * second + 0.05 * grad**2
            change = grad * np.sqrt((first + epsilon) / (second + epsilon))
            first = 0.95 * first + 0.05 * change**2
        else:
            first, second = 0.9 * first + 0.1 * grad, 0.999 * second + 0.001 * grad**2
            peak = np.maximum(peak, second) if amsgrad else second
            change = first / (1 - 0.9**step) / (np.sqrt(peak / (1 - 0.999**step)) + epsilon)
        weight = weight - rate * change
    return weight
