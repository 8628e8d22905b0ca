#!/usr/bin/env python3
"""Write a Whisper model in whisper.cpp's format, in F16, without PyTorch.

    make_whisper.py openai/whisper-tiny REVISION for-tests-ggml-tiny.bin out.bin

The first file comes with whisper.cpp, and is a model without weights: the hyperparameters, the mel filters and the
vocabulary. Needs numpy, safetensors and huggingface_hub.
"""

import argparse
import re
import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file

# Rewrites Hugging Face's tensor names to OpenAI's. The rules are applied in order.
RENAMES = [
    (r"^model\.", ""),
    (r"\.layers\.", ".blocks."),
    (r"\.self_attn", ".attn"),
    (r"\.encoder_attn", ".cross_attn"),
    (r"final_layer_norm", "mlp_ln"),
    (r"_layer_norm", "_ln"),
    (r"encoder\.layer_norm", "encoder.ln_post"),
    (r"decoder\.layer_norm", "decoder.ln"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"v_proj", "value"),
    (r"out_proj", "out"),
    (r"fc1", "mlp.0"),
    (r"fc2", "mlp.2"),
    (r"embed_positions\.weight", "positional_embedding"),
    (r"embed_tokens", "token_embedding"),
]


def write_tensor(out: BinaryIO, name: str, values: NDArray[np.float32]) -> None:
    is_f16 = values.ndim > 1 and name.endswith(".weight")
    if re.fullmatch(r"encoder\.conv\d\.bias", name):
        values = values[:, np.newaxis]
    out.write(struct.pack(f"<{3 + values.ndim}i", values.ndim, len(name), is_f16, *reversed(values.shape)))
    out.write(name.encode() + values.astype("<f2" if is_f16 else "<f4").tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repo")
    parser.add_argument("revision")
    parser.add_argument("weightless", type=Path)
    parser.add_argument("out", type=Path)
    options = parser.parse_args()
    tensors = load_file(hf_hub_download(options.repo, "model.safetensors", revision=options.revision))
    with options.out.open("wb") as out:
        out.write(options.weightless.read_bytes())
        for name, values in tensors.items():
            for pattern, replacement in RENAMES:
                name = re.sub(pattern, replacement, name)
            write_tensor(out, name, values)


if __name__ == "__main__":
    main()
