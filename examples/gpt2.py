"""GPT-2: load DistilGPT2, continue a prompt with a key-value cache, and fine-tune it on a text.

It needs `pip install ".[hub]" "tokenizers>=1"`, and downloads 353 MB once.
"""

import argparse
import json
from pathlib import Path

import imperative as paddle
import imperative.nn.functional as F
from imperative import nn

FILES = "config.json", "model.safetensors", "tokenizer.json"


class Attention(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.heads = heads

    def forward(self, x, past):
        """`past` is None, or the keys and values of all the tokens before the one in `x`."""
        batch, length, width = x.shape
        qkv = self.c_attn(x).reshape([batch, length, 3, self.heads, -1])
        query, key, value = qkv[:, :, 0], qkv[:, :, 1], qkv[:, :, 2]
        if past:
            key, value = paddle.concat([past[0], key], 1), paddle.concat([past[1], value], 1)
        y = F.scaled_dot_product_attention(query, key, value, is_causal=not past)
        return self.c_proj(y.reshape([batch, length, width])), (key, value)


class MLP(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width), MLP(width)

    def forward(self, x, past):
        y, past = self.attn(self.ln_1(x), past)
        x = x + y
        return x + self.mlp(self.ln_2(x)), past


class GPT2(nn.Layer):
    """Its parts and options have the names that the published files use."""

    def __init__(self, vocab_size, n_positions, n_embd, n_head, n_layer, **_):
        super().__init__()
        self.wte, self.wpe = nn.Embedding(vocab_size, n_embd), nn.Embedding(n_positions, n_embd)
        self.h = nn.LayerList([Block(n_embd, n_head) for _ in range(n_layer)])
        self.ln_f = nn.LayerNorm(n_embd)

    def forward(self, ids, cache=None):
        """The logits of each next token, and a cache with which to pass in one token more."""
        start = cache[0][0].shape[1] if cache else 0
        x = self.wte(ids) + self.wpe(paddle.arange(start, start + ids.shape[1]))
        cache = list(cache or [None] * len(self.h))
        for i, block in enumerate(self.h):
            x, cache[i] = block(x, cache[i])
        return paddle.matmul(self.ln_f(x), self.wte.weight, transpose_y=True), cache


def download(repository):
    from huggingface_hub import hf_hub_download

    paths = [Path(hf_hub_download(repository, name)) for name in FILES]
    return paths[0].parent


def load(folder):
    model = GPT2(**json.loads((folder / "config.json").read_text()))
    published = paddle.load(folder / "model.safetensors")
    state = {key.removeprefix("transformer."): value for key, value in published.items()}
    model.load_state_dict({key: state[key] for key in model.state_dict()})  # without its masks
    return model


@paddle.no_grad()
def generate(model, prompt, count, top_k=40):
    """Yield `count` ids, each drawn from the `top_k` likeliest."""
    ids, cache = paddle.to_tensor([prompt]), None
    for _ in range(count):
        logits, cache = model(ids, cache)
        scores, candidates = logits[:, -1].topk(top_k)
        ids = candidates.take_along_axis(paddle.multinomial(F.softmax(scores)), 1)
        yield ids.item()


def fine_tune(model, text, steps, learning_rate=5e-5, batch_size=2, length=64):
    """Yield the loss of each step, on random stretches of a list of ids."""
    text, window = paddle.to_tensor(text), paddle.arange(min(length + 1, len(text)))
    optimizer = paddle.optimizer.AdamW(learning_rate, parameters=model.parameters())
    for _ in range(steps):
        ids = text[paddle.randint(0, len(text) - len(window) + 1, [batch_size, 1]) + window]
        loss = F.cross_entropy(model(ids[:, :-1])[0], ids[:, 1:])
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        yield loss.item()


def main(prompt, model, tokens, text, steps):
    from tokenizers import Tokenizer

    paddle.seed(0)
    folder = Path(model) if Path(model).is_dir() else download(model)
    network = load(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    if text:
        ids = tokenizer.encode(text.read_text(encoding="utf-8")).ids
        for step, loss in enumerate(fine_tune(network, ids, steps), 1):
            print(f"step {step}: loss {loss:.3f}")
    ids = tokenizer.encode(prompt).ids
    print(tokenizer.decode([*ids, *generate(network, ids, tokens)]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The best way to learn a language is")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the Hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="how many to generate")
    parser.add_argument("--text", type=Path, help="a file to fine-tune on first")
    parser.add_argument("--steps", type=int, default=30, help="of fine-tuning")
    main(**vars(parser.parse_args()))
