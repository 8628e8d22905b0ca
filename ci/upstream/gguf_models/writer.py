"""The parts of a GGUF file that all our models share."""

import gguf

CONTEXT_LENGTH = 8192
F16_FILE = gguf.LlamaFileType.MOSTLY_F16


def open_writer(
    path: str,
    layers: int,
    width: int,
    ffn: int,
    heads: int,
    kv_heads: int | list[int],
    vocab: int,
    eps: float = 1e-5,
    theta: float = 5e5,
    architecture: str = "llama",
    rotated: int | None = None,
    file_type: int = F16_FILE,
) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(layers)
    writer.add_context_length(CONTEXT_LENGTH)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(ffn)
    writer.add_head_count(heads)
    writer.add_head_count_kv(kv_heads)
    writer.add_vocab_size(vocab)
    writer.add_layer_norm_rms_eps(eps)
    writer.add_rope_freq_base(theta)
    writer.add_rope_dimension_count(rotated or width // heads)
    writer.add_file_type(file_type)
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
