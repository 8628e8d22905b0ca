"""Llama-architecture models with a real model's dimensions and random weights, for benchmarks."""

from collections.abc import Callable

import gguf
import numpy as np

from .writer import F16_FILE, finish, open_writer

# Each shape: layers, embedding width, feed-forward width, heads, KV heads, vocabulary size, tied output weights.
SHAPES = {
    "1b": (16, 2048, 8192, 32, 8, 128256, True),  # Llama 3.2 1B
    "1b-quarter": (4, 2048, 8192, 32, 8, 32064, True),  # with a quarter of its layers and of its vocabulary
    "8b": (32, 4096, 14336, 32, 8, 128256, False),  # Llama 3.1 8B
    "moe": (12, 1024, 512, 16, 8, 49152, True),  # Granite 3.0 1B-A400M, with half its layers
}

# For MoE shapes: the number of experts, and how many of them each token uses.
EXPERTS = {"moe": (32, 8)}

# The rows of each matrix in a sample.
SAMPLE_ROWS = 32

# Adds a matrix to the file, given its name and its dimensions in numpy's order.
AddMatrix = Callable[[gguf.GGUFWriter, str, tuple[int, ...]], None]


def write_sample(shape: str, path: str) -> None:
    """Writes the first few rows of each matrix in F16. Quantizing them takes a second, and a whole model minutes."""
    rng = np.random.default_rng(0)

    def add_rows(writer: gguf.GGUFWriter, name: str, dimensions: tuple[int, ...]) -> None:
        values = rng.standard_normal((*dimensions[:-2], SAMPLE_ROWS, dimensions[-1]), np.float32) * 0.02
        writer.add_tensor(name, values.astype(np.float16))

    finish(describe(shape, path, add_rows))


def write_shape(shape: str, sample: str, path: str) -> None:
    """Writes the whole model. Each matrix has the type that it has in the sample, and repeats its blocks."""
    reader = gguf.GGUFReader(sample)
    tensors = {tensor.name: tensor for tensor in reader.tensors}

    def add_blocks(writer: gguf.GGUFWriter, name: str, dimensions: tuple[int, ...]) -> None:
        kind = tensors[name].tensor_type
        block_bytes = gguf.GGML_QUANT_SIZES[kind][1]
        # Leaving out one block shifts each repetition against the rows, so that few rows are alike.
        blocks = tensors[name].data.reshape(-1).view(np.uint8)[block_bytes:]
        writer.add_tensor(name, np.resize(blocks, gguf.quant_shape_to_byte_shape(dimensions, kind)), raw_dtype=kind)

    finish(describe(shape, path, add_blocks, reader.fields[gguf.Keys.General.FILE_TYPE].contents()))


def describe(shape: str, path: str, add_matrix: AddMatrix, file_type: int = F16_FILE) -> gguf.GGUFWriter:
    layers, width, ffn, heads, kv_heads, vocab, tied = SHAPES[shape]
    writer = open_writer(path, layers, width, ffn, heads, kv_heads, vocab, file_type=file_type)
    writer.add_tokenizer_model("none")
    experts, used = EXPERTS.get(shape, (0, 0))
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(used)
    rng = np.random.default_rng(0)

    def matrix(name: str, *dimensions: int) -> None:
        add_matrix(writer, f"{name}.weight", dimensions)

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
    return writer
