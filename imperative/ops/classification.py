"""Softmax, and looking up class labels."""

from imperative.core.arguments import axis_of, integer
from imperative.core.dispatch import apply
from imperative.core.dtypes import DTypeLike
from imperative.core.errors import op_error
from imperative.core.op import Op, Spec, common_float, expect_shape
from imperative.core.schema import Axis, Rank1, Rank2, Size
from imperative.core.symbolic_sizes import hints
from imperative.core.tensor import Tensor, shape_of
from imperative.ops.arithmetic import strong_multiply
from imperative.ops.creation import ones_like
from imperative.ops.formulas import formula
from imperative.ops.manipulation import astype, broadcast, with_shape

__all__ = ["log_softmax", "one_hot", "softmax"]


@formula
def _softmax_grad(dout: Tensor, out: Tensor, axis: int) -> Tensor:
    weighted = strong_multiply(dout, out)  # the slope of p * log(p) is infinite at 0
    return weighted - out * weighted.sum(axis, keepdim=True)


class Softmax(Op):
    saved_as = "softmax"

    def infer(x: Spec, *, axis: Axis) -> Spec:
        return Spec(x.shape, common_float(x))

    def decompose(x: Tensor, *, axis: int) -> Tensor:
        powers = _from_highest(x, axis).exp()
        return powers / powers.sum(axis, keepdim=True)

    def grad_x(dout: Tensor, out: Tensor, axis: int) -> Tensor:
        return _softmax_grad(dout, out, axis)


class LogSoftmax(Softmax):
    saved_as = "log_softmax"

    def decompose(x: Tensor, *, axis: int) -> Tensor:
        shifted = _from_highest(x, axis)
        return shifted - shifted.exp().sum(axis, keepdim=True).log()

    def grad_x(dout: Tensor, out: Tensor, axis: int) -> Tensor:
        return apply(LogSoftmaxGrad, dout, out, axis=axis)


def _from_highest(x: Tensor, axis: int) -> Tensor:
    return x - x.detach().max(axis, keepdim=True) if hints(shape_of(x)[axis]) else x


class LogSoftmaxGrad(Op, savable=False):
    """y - exp(logs) * sum(y), where y is the gradient of `logs`. A row of zeros stays one, even if
    its logs are NaN."""

    def infer(y: Spec, logs: Spec, *, axis: Axis) -> Spec:
        expect_shape(y, "the output's gradient", logs.shape)
        return Spec(y.shape, common_float(y, logs))

    def grad_y(dout: Tensor, y: Tensor, logs: Tensor, axis: int) -> Tensor:
        return dout - (dout * _chances(y, logs, axis)).sum(axis, keepdim=True)

    def grad_logs(dout: Tensor, y: Tensor, logs: Tensor, axis: int) -> Tensor:
        return -dout * _chances(y, logs, axis) * y.sum(axis, keepdim=True)


def _chances(y: Tensor, logs: Tensor, axis: int) -> Tensor:
    return ((y.sum(axis, keepdim=True) == 0) & logs.isnan()).where(0, logs).exp()


def _check_labels(label: Spec, rows: Spec) -> None:
    if label.dtype.kind not in "iu":
        raise op_error(TypeError, f"class labels must be integers, got {label.dtype}; use astype")
    expect_shape(label, "the labels", rows.shape[:1])


class PickClass(Op):
    """out[i] = x[i, label[i]], or 0 where the label is ignored."""

    keeps_inputs = True  # another loss may then edit the labels, as paddleseg's Dice loss does

    def infer(x: Rank2, label: Rank1, *, ignore_index: int | None) -> Spec:
        _check_labels(label, x)
        return Spec(label.shape, x.dtype)

    def grad_x(dout: Tensor, label: Tensor, x_spec: Spec, ignore_index: int | None) -> Tensor:
        return apply(PlaceClass, dout, label, classes=x_spec.shape[1], ignore_index=ignore_index)


class MeanClassLoss(Op):
    """Minus the mean of x[i, label[i]] where the label is not ignored, or 0 if all are."""

    outputs = "out", "factor"  # of each term
    auxiliary = ("factor",)
    keeps_inputs = True

    def infer(x: Rank2, label: Rank1, *, ignore_index: int) -> tuple[Spec, Spec]:
        _check_labels(label, x)
        return Spec((), common_float(x)), Spec((), x.dtype)

    def grad_x(
        dout: Tensor, label: Tensor, factor: Tensor, x_spec: Spec, ignore_index: int
    ) -> Tensor:
        each = broadcast(dout * factor, x_spec.shape[:1])
        return PickClass.grad_x(each, label, x_spec, ignore_index)


class PlaceClass(Op):
    """Zeros, but for out[i, label[i]] = value[i] where the label is not ignored."""

    def infer(value: Rank1, label: Rank1, *, classes: Size, ignore_index: int | None) -> Spec:
        _check_labels(label, value)
        return Spec((*label.shape, classes), value.dtype)

    def grad_value(dout: Tensor, label: Tensor, ignore_index: int | None) -> Tensor:
        return apply(PickClass, dout, label, ignore_index=ignore_index)


class PickLogSoftmax(Op):
    """PickClass of the LogSoftmax of x, which is never stored: for a large vocabulary."""

    outputs = "out", "highest", "inverse"  # a row's softmax is exp(x - highest) * inverse
    auxiliary = "highest", "inverse"
    keeps_inputs = True

    def infer(x: Rank2, label: Rank1, *, ignore_index: int) -> tuple[Spec, ...]:
        _check_labels(label, x)
        if x.shape[1] == 0:
            raise op_error(ValueError, f"{x} has no classes")
        return (Spec(label.shape, common_float(x)),) * 3

    def decompose(x: Tensor, label: Tensor, *, ignore_index: int) -> tuple[Tensor, ...]:
        logs = apply(LogSoftmax, x, axis=1)
        picked = apply(PickClass, logs, label, ignore_index=ignore_index)
        return picked, x.detach().max(1), logs.detach().max(1).exp()

    def grad_x(
        dout: Tensor, x: Tensor, label: Tensor, highest: Tensor, inverse: Tensor, ignore_index: int
    ) -> Tensor:
        inputs = dout, x, label, highest, inverse
        return apply(PickLogSoftmaxGrad, *inputs, ignore_index=ignore_index)


class PickLogSoftmaxGrad(Op, savable=False):
    """y * (one_hot(label) - softmax(x)). A row that is ignored, or whose y is 0, is zeros."""

    def infer(
        y: Rank1, x: Rank2, label: Rank1, highest: Rank1, inverse: Rank1, *, ignore_index: int
    ) -> Spec:
        _check_labels(label, x)
        for name, vector in {"y": y, "highest": highest, "inverse": inverse}.items():
            expect_shape(vector, name, label.shape)
        return Spec(x.shape, common_float(y, x, highest, inverse))

    def decompose(y: Tensor, x: Tensor, label: Tensor, *_: Tensor, ignore_index: int) -> Tensor:
        placed = apply(PlaceClass, y, label, classes=shape_of(x)[1], ignore_index=ignore_index)
        return apply(LogSoftmaxGrad, placed, apply(LogSoftmax, x, axis=1), axis=1)


def _along(op: type[Op], x: Tensor, axis: int, dtype: DTypeLike | None) -> Tensor:
    axis = axis_of(axis, len(shape_of(x)))
    x = x if dtype is None else astype(x, dtype)
    return apply(op, x, axis=axis) if x.ndim else apply(op, x[None], axis=0)[0]


def softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """Turn scores into probabilities along `axis`: `exp(x) / sum(exp(x))`.

    The result has the shape of `x`. Large scores do not overflow, and a score of -inf gets the
    probability 0. If `dtype` is given, `x` is converted to it first.

    >>> F.softmax(to_tensor([1000.0, 1000.0, -np.inf])).tolist()
    [0.5, 0.5, 0.0]
    """
    return _along(Softmax, x, axis, dtype)


def log_softmax(
    x: Tensor, axis: int = -1, dtype: DTypeLike | None = None, name: str | None = None
) -> Tensor:
    """The logarithm of `softmax` along `axis`: `x - log(sum(exp(x)))`.

    Unlike `softmax(x).log()`, it stays finite where a probability rounds to 0. If `dtype` is given,
    `x` is converted to it first.

    >>> F.log_softmax(to_tensor([0.0, 1000.0])).tolist()
    [-1000.0, 0.0]
    """
    return _along(LogSoftmax, x, axis, dtype)


def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """Encode integer labels `[...]` as float32 vectors `[..., num_classes]` with a single 1.

    Labels run from 0 to `num_classes - 1`. By default, `num_classes` is the largest label plus 1.

    >>> F.one_hot(to_tensor([2, 0]), 3).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    classes = integer(num_classes, "num_classes")
    classes = integer(int(x.max()) + 1 if classes == -1 else classes, "num_classes", minimum=1)
    shape = shape_of(x)
    labels = x.flatten()
    rows = apply(
        PlaceClass, ones_like(labels, "float32"), labels, classes=classes, ignore_index=None
    )
    return with_shape(rows, (*shape, classes))
