"""Download DistilGPT2, and compare the example's logits with a float64 NumPy forward pass."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np

import imperative as paddle

EXAMPLE = runpy.run_path(Path(__file__).parents[1] / "examples" / "gpt2.py")


def expected_logits(folder, ids):
    """For one sequence. It shares no code with the framework, not even to read the file."""
    from safetensors.numpy import load_file

    config = json.loads((folder / "config.json").read_text())
    stored = load_file(folder / "model.safetensors")
    state = {key.removeprefix("transformer."): value for key, value in stored.items()}

    def linear(x, name):
        return x @ state[f"{name}.weight"] + state[f"{name}.bias"]

    def norm(x, name):
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
        return normal * state[f"{name}.weight"] + state[f"{name}.bias"]

    def attend(query, key, value):
        scores = query @ key.T / np.sqrt(key.shape[1])
        scores[np.triu_indices(len(ids), 1)] = -np.inf
        weights = np.exp(scores - scores.max(1, keepdims=True))
        return weights / weights.sum(1, keepdims=True) @ value

    x = state["wte.weight"][ids].astype(np.float64) + state["wpe.weight"][: len(ids)]
    for i in range(config["n_layer"]):
        qkv = np.split(linear(norm(x, f"h.{i}.ln_1"), f"h.{i}.attn.c_attn"), 3, 1)
        heads = map(attend, *(np.split(each, config["n_head"], 1) for each in qkv))
        x = x + linear(np.hstack(list(heads)), f"h.{i}.attn.c_proj")
        y = linear(norm(x, f"h.{i}.ln_2"), f"h.{i}.mlp.c_fc")
        y = y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3)))
        x = x + linear(y, f"h.{i}.mlp.c_proj")
    return norm(x, "ln_f") @ state["wte.weight"].T


@paddle.no_grad()
def differences(folder, ids):
    """The greatest error in one pass over all the ids, and in decoding their second half."""
    model, batch, half = EXAMPLE["load"](folder), paddle.to_tensor([ids]), len(ids) // 2
    first, cache = model(batch[:, :half])
    decoded = [first]
    for i in range(half, len(ids)):
        logits, cache = model(batch[:, i : i + 1], cache)
        decoded.append(logits)
    results, want = (model(batch)[0], paddle.concat(decoded, 1)), expected_logits(folder, ids)
    return [np.abs(each.numpy()[0] - want).max() for each in results]


if __name__ == "__main__":
    from tokenizers import Tokenizer

    folder = EXAMPLE["download"]("distilbert/distilgpt2")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    errors = differences(folder, tokenizer.encode(EXAMPLE["__doc__"]).ids)
    print("the logits differ by at most {:.1e}, and with the cache by {:.1e}".format(*errors))
    sys.exit(int(not np.max(errors) < 1e-3))
