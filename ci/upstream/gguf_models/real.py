"""Converts a llama-architecture checkpoint from Hugging Face."""

import json
import struct
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from numpy.typing import NDArray

from .writer import finish, open_writer


def read_bf16_safetensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    with open(path, "rb") as file:
        (header_size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(header_size))
        data = file.read()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        if entry["dtype"] != "BF16":
            raise SystemExit(f"{name} is {entry['dtype']}; only BF16 checkpoints are read")
        start, end = entry["data_offsets"]
        bits = np.frombuffer(data[start:end], np.uint16).astype(np.uint32) << 16
        yield name, bits.view(np.float32).reshape(entry["shape"])


def interleave_rotary_halves(weight: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Hugging Face rotates split halves of a head; ggml's llama rotates adjacent pairs."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def write_real(model: str, path: str, chat_template: bool) -> None:
    from huggingface_hub import snapshot_download

    repo, _, revision = model.partition("@")
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    if chat_template:
        files.append("tokenizer_config.json")
    folder = Path(snapshot_download(repo, revision=revision or None, allow_patterns=files))
    config = json.loads((folder / "config.json").read_text())
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    layers, heads, kv_heads = (config[k] for k in ("num_hidden_layers", "num_attention_heads", "num_key_value_heads"))
    writer = open_writer(
        path,
        layers,
        config["hidden_size"],
        config["intermediate_size"],
        heads,
        kv_heads,
        config["vocab_size"],
        config["rms_norm_eps"],
        config["rope_theta"],
    )

    vocab = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocab, key=vocab.get))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(len(vocab))]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if chat_template:
        writer.add_name(repo.rpartition("/")[2])
        writer.add_chat_template(json.loads((folder / "tokenizer_config.json").read_text())["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weight in read_bf16_safetensors(folder / "model.safetensors"):
        if "q_proj" in name:
            weight = interleave_rotary_halves(weight, heads)
        elif "k_proj" in name:
            weight = interleave_rotary_halves(weight, kv_heads)
        gguf_name = names.get_name(name, try_suffixes=(".weight",))
        if gguf_name is None:
            raise SystemExit(f"{name} is not a tensor of the llama architecture")
        writer.add_tensor(gguf_name, weight if weight.ndim == 1 else weight.astype(np.float16))
    finish(writer)
