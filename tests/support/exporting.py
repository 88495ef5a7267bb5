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
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    names = [each.name for each in session.get_inputs()]
    return lambda *x: session.run(None, dict(zip(names, map(np.asarray, x), strict=True)))
