"""Round trips through a saved model and through ONNX."""

import numpy as np
import onnxruntime

import imperative as paddle
from imperative import jit


def reloaded(model, folder, input_spec=None):
    jit.save(model, folder / "model", input_spec)
    return jit.load(folder / "model")


def exported(model, folder, input_spec, **options):
    paddle.onnx.export(model, folder / "model", input_spec, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1  # a pool takes longer to start than these models to run
    session = onnxruntime.InferenceSession(folder / "model.onnx", settings)
    names = [each.name for each in session.get_inputs()]
    return lambda *x: session.run(None, dict(zip(names, map(np.asarray, x), strict=True)))


def extreme_integers(dtype):
    """The ends of the range, and the neighbours of what int32, float32 and float64 hold."""
    limits = np.iinfo(dtype)
    sizes = 0, 1, 2, 3, 7, 39, 2**24 + 1, 2**31, 2**32 + 1, 2**53, 2**53 + 1, limits.max // 3
    numbers = {limits.min, limits.min + 1, limits.max - 1, limits.max, *sizes, *(-n for n in sizes)}
    return np.array(sorted(n for n in numbers if limits.min <= n <= limits.max), dtype)


def assert_same_as_eager(results, wanted, what="", atols=None):
    """Integers exactly, and floats by relative error, until they are nearly subnormal."""
    for got, want, atol in zip(results, wanted, atols or [0] * len(wanted), strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), what
        is_same = got == want
        if want.dtype.kind == "f":
            limits = np.finfo(want.dtype)
            with np.errstate(all="ignore"):
                is_same = np.isclose(
                    got, want, 160 * limits.eps, 100 * limits.tiny + atol, equal_nan=True
                )
        assert is_same.all(), (
            f"{what}: at {np.argwhere(~is_same)[:3].tolist()}, of {np.sum(~is_same)} places, "
            f"got {got[~is_same][:3]} for {want[~is_same][:3]}"
        )
