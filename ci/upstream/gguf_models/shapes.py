"""Llama-architecture models with a real model's dimensions and random weights, for benchmarks."""

import math

import numpy as np

from .writer import finish, open_writer

# Each shape: layers, embedding width, feed-forward width, heads, KV heads, vocabulary size, tied output weights.
SHAPES = {
    "1b": (16, 2048, 8192, 32, 8, 128256, True),  # Llama 3.2 1B
    "1b-quarter": (4, 2048, 8192, 32, 8, 32064, True),  # with a quarter of its layers and of its vocabulary
    "8b": (32, 4096, 14336, 32, 8, 128256, False),  # Llama 3.1 8B
    "moe": (12, 1024, 512, 16, 8, 49152, True),  # Granite 3.0 1B-A400M, with half its layers
}

# For MoE shapes: the number of experts, and how many of them each token uses.
EXPERTS = {"moe": (32, 8)}


def write_shape(shape: str, path: str) -> None:
    layers, width, ffn, heads, kv_heads, vocab, tied = SHAPES[shape]
    writer = open_writer(path, layers, width, ffn, heads, kv_heads, vocab)
    writer.add_tokenizer_model("none")
    experts, used = EXPERTS.get(shape, (0, 0))
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(used)
    rng = np.random.default_rng(0)
    # Every matrix is a slice of one random pool at its own offset, which is fast to generate and never all zeros.
    pool = (rng.standard_normal(vocab * width + (1 << 20), np.float32) * 0.02).astype(np.float16)

    def matrix(name: str, *dimensions: int) -> None:
        start = int(rng.integers(1 << 20))
        writer.add_tensor(f"{name}.weight", pool[start : start + math.prod(dimensions)].reshape(dimensions))

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    kv_width = width // heads * kv_heads
    matrix("token_embd", vocab, width)
    norm("output_norm")
    if not tied:
        matrix("output", vocab, width)
    for i in range(layers):
        norm(f"blk.{i}.attn_norm")
        norm(f"blk.{i}.ffn_norm")
        for name, rows, columns in [
            ("attn_q", width, width),
            ("attn_k", kv_width, width),
            ("attn_v", kv_width, width),
            ("attn_output", width, width),
        ]:
            matrix(f"blk.{i}.{name}", rows, columns)
        for name, rows, columns in [("ffn_gate", ffn, width), ("ffn_up", ffn, width), ("ffn_down", width, ffn)]:
            if experts:
                matrix(f"blk.{i}.{name}_exps", experts, rows, columns)
            else:
                matrix(f"blk.{i}.{name}", rows, columns)
        if experts:
            router = rng.standard_normal((experts, width), np.float32) * 0.02
            writer.add_tensor(f"blk.{i}.ffn_gate_inp.weight", router)
    finish(writer)
