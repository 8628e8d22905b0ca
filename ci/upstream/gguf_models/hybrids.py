"""Architectures that mix recurrent layers with attention."""

from collections.abc import Iterator

from .random_model import RandomModel, Size

# Every fourth layer uses attention, which is also llama.cpp's default for Qwen.
ATTENTION_INTERVAL = 4


def kv_heads_by_layer(size: Size) -> list[int]:
    """The number of KV heads of each layer, which is 0 for a recurrent one."""
    return [0 if (i + 1) % ATTENTION_INTERVAL else size.kv_heads for i in range(size.layers)]


def delta_net_layers(model: RandomModel, *, joined_gates: bool) -> None:
    """Adds the norms and the token mixer of every layer of a Qwen hybrid."""
    size = model.size
    keys, values = size.width, 2 * size.width
    heads = values // size.state
    model.use_recurrence(inner=values, state=size.state, rank=heads, groups=keys // size.state)
    for layer, kv_heads in zip(model.layers, kv_heads_by_layer(size), strict=True):
        model.norms(layer, "attn_norm", "post_attention_norm")
        if kv_heads:
            model.attention(layer, head_norms=True, gated=True)
            continue
        model.matrix(f"{layer}.attn_qkv", 2 * keys + values, size.width)
        model.matrix(f"{layer}.attn_gate", values, size.width)
        model.convolution(layer, 2 * keys + values)
        for name, rows in [("ba", 2 * heads)] if joined_gates else [("beta", heads), ("alpha", heads)]:
            model.matrix(f"{layer}.ssm_{name}", rows, size.width)
        model.floats(f"{layer}.ssm_dt.bias", heads)
        model.decay_rates(f"{layer}.ssm_a", heads)
        model.norm(f"{layer}.ssm_norm", size.state)
        model.matrix(f"{layer}.ssm_out", size.width, values)


def qwen35(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "qwen35", size, rotated=size.head // 2)
    pairs = size.head // 4
    model.writer.add_rope_dimension_sections([pairs - 2 * (pairs // 3), pairs // 3, pairs // 3, 0])
    delta_net_layers(model, joined_gates=False)
    for layer in model.layers:
        model.feed_forward(layer)
    model.output()
    return model


def qwen3_next(path: str, size: Size) -> RandomModel:
    model = RandomModel(path, "qwen3next", size, rotated=size.head // 4)
    model.use_experts(shared=True)
    delta_net_layers(model, joined_gates=True)
    for layer in model.layers:
        model.experts(layer)
        model.feed_forward(layer, "_shexp")
        model.floats(f"{layer}.ffn_gate_inp_shexp.weight", size.width, spread=size.width**-0.5)
    model.output()
    return model


def mamba_layers(model: RandomModel) -> Iterator[str]:
    """Adds all but the recurrent part of each layer, and yields the layers that need one."""
    for layer, kv_heads in zip(model.layers, kv_heads_by_layer(model.size), strict=True):
        model.norms(layer, "attn_norm", "ffn_norm")
        model.feed_forward(layer)
        if kv_heads:
            model.attention(layer)
        else:
            yield layer


def granite_hybrid(path: str, size: Size) -> RandomModel:
    """Mamba-2 layers."""
    model = RandomModel(path, "granitehybrid", size, kv_heads_by_layer(size))
    inner, groups = 2 * size.width, 2
    heads, channels = inner // 64, inner + 2 * groups * size.state
    model.use_recurrence(inner=inner, state=size.state, rank=heads, groups=groups)
    for layer in mamba_layers(model):
        model.matrix(f"{layer}.ssm_in", inner + channels + heads, size.width)
        model.convolution(layer, channels, bias=True)
        model.floats(f"{layer}.ssm_dt.bias", heads)
        model.decay_rates(f"{layer}.ssm_a", heads, 1)
        model.floats(f"{layer}.ssm_d", heads, 1, mean=1.0)
        model.norm(f"{layer}.ssm_norm", groups, inner // groups)
        model.matrix(f"{layer}.ssm_out", size.width, inner)
    model.output()
    return model


def jamba(path: str, size: Size) -> RandomModel:
    """Mamba-1 layers."""
    model = RandomModel(path, "jamba", size, kv_heads_by_layer(size))
    inner, state, rank = 2 * size.width, 16, 256
    model.use_recurrence(inner=inner, state=state, rank=rank, groups=0)
    for layer in mamba_layers(model):
        model.matrix(f"{layer}.ssm_in", 2 * inner, size.width)
        model.convolution(layer, inner, bias=True)
        model.matrix(f"{layer}.ssm_x", rank + 2 * state, inner)
        for name, length in [("dt", rank), ("b", state), ("c", state)]:
            model.norm(f"{layer}.ssm_{name}_norm", length)
        model.matrix(f"{layer}.ssm_dt", inner, rank, bias=True)
        model.decay_rates(f"{layer}.ssm_a", inner, state)
        model.floats(f"{layer}.ssm_d", inner, mean=1.0)
        # The layer has no norm of its own, and the state sums many tokens.
        model.matrix(f"{layer}.ssm_out", size.width, inner, gain=0.2)
    model.output()
    return model
