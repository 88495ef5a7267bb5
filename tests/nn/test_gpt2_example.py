"""The GPT-2 example, on small random weights in the published form."""

import json
import runpy

import numpy as np
import pytest
from safetensors.numpy import save_file
from support.helpers import ROOT, normal

import imperative as paddle

CHECK = runpy.run_path(ROOT / "benchmarks" / "pretrained_gpt2.py")
EXAMPLE = CHECK["EXAMPLE"]
CONFIG = {"vocab_size": 50, "n_positions": 20, "n_embd": 24, "n_head": 3, "n_layer": 2}


@pytest.fixture
def folder(tmp_path):
    shapes = {key: x.shape for key, x in EXAMPLE["GPT2"](**CONFIG).state_dict().items()}
    shapes["h.0.attn.bias"] = 1, 1, 20, 20  # the causal mask
    state = {
        f"transformer.{key}": normal(*shape, seed=seed) / 3
        for seed, (key, shape) in enumerate(shapes.items())
    }
    save_file(state, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | {"model_type": "gpt2"}))
    return tmp_path


def test_the_logits_match_numpy_with_and_without_the_cache(folder):
    assert np.max(CHECK["differences"](folder, [3, 49, 0, 7, 7, 21, 30, 2, 11])) < 1e-5


def test_greedy_generation_takes_the_likeliest_token(folder):
    ids = [5, 6, 7]
    got = list(EXAMPLE["generate"](EXAMPLE["load"](folder), ids, 6, top_k=1))
    assert got == CHECK["expected_logits"](folder, ids + got)[2:-1].argmax(1).tolist()


def test_fine_tuning_learns_a_text(folder):
    paddle.seed(0)
    model, text = EXAMPLE["load"](folder), list(range(10, 20)) * 3
    losses = list(EXAMPLE["fine_tune"](model, text, 60, learning_rate=0.02, length=12))
    assert losses[-1] < 0.1 * losses[0]
    assert list(EXAMPLE["generate"](model, [17, 18], 4, top_k=1)) == [19, 10, 11, 12]
