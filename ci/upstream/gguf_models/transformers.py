"""Architectures whose layers all use attention."""

import gguf

from .random_model import RandomModel, Size
from .writer import CONTEXT_LENGTH

# Short enough for a test's prompt to pass the end of the window.
SLIDING_WINDOW = 16


def llama(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "llama", size)
    for layer in model.layers:
        model.norms(layer, "attn_norm", "ffn_norm")
        model.attention(layer)
        model.feed_forward(layer)
    model.output()
    return model


def qwen3_moe(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "qwen3moe", size)
    model.use_experts()
    for layer in model.layers:
        model.norms(layer, "attn_norm", "ffn_norm")
        model.attention(layer, head_norms=True)
        model.experts(layer)
    model.output()
    return model


def gpt_oss(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "gpt-oss", size)
    model.use_experts()
    model.writer.add_sliding_window(SLIDING_WINDOW)
    model.writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
    model.writer.add_rope_scaling_factor(4.0)
    model.writer.add_rope_scaling_orig_ctx_len(2048)
    for layer in model.layers:
        model.norms(layer, "attn_norm", "post_attention_norm")
        model.attention(layer, bias=True)
        model.floats(f"{layer}.attn_sinks.weight", size.heads, mean=2.0, spread=1.0)
        model.experts(layer, bias=True)
    model.output()
    return model


def gemma3(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "gemma3", size)
    model.writer.add_sliding_window(SLIDING_WINDOW)
    model.writer.add_sliding_window_pattern(2)
    model.writer.add_final_logit_softcapping(5.0)
    for layer in model.layers:
        # Gemma multiplies the embeddings by the root of the width. Layers need the same gain to matter as much.
        for name in ["post_attention_norm", "post_ffw_norm"]:
            model.floats(f"{layer}.{name}.weight", size.width, mean=size.width**0.5, spread=2.0)
        model.norms(layer, "attn_norm", "ffn_norm")
        model.attention(layer, head_norms=True)
        model.feed_forward(layer)
    model.output()
    return model


def bert(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "bert", size)
    model.writer.add_layer_norm_eps(1e-12)
    model.writer.add_causal_attention(False)
    model.writer.add_pooling_type(gguf.PoolingType.MEAN)
    model.writer.add_token_type_count(2)
    model.floats("token_types.weight", 2, size.width)
    model.floats("position_embd.weight", CONTEXT_LENGTH, size.width)
    model.norm("token_embd_norm", bias=True)
    for layer in model.layers:
        model.norms(layer, "attn_output_norm", "layer_output_norm", bias=True)
        model.attention(layer, bias=True)
        model.feed_forward(layer, bias=True, gated=False)
    return model
