"""A model with recurrent blocks and a beam search, which Paddle 1.8.5 saved."""

import numpy as np
from support.helpers import ROOT, assert_close

from imperative import fluid

FOLDER = ROOT / "tests/saved/paddle/recurrent"


def test_it_gives_paddles_results():
    executor = fluid.Executor()
    program, feeds, fetches = fluid.io.load_inference_model(
        str(FOLDER), executor, params_filename="__params__"
    )
    with np.load(FOLDER / "expected.npz") as want:
        encoded, ids, scores = executor.run(program, {name: want[name] for name in feeds}, fetches)
        assert_close(encoded, want["arr_0"], atol=1e-6)
        assert ids.tolist() == want["arr_1"].tolist()
        assert_close(scores, want["arr_2"], atol=1e-5)
