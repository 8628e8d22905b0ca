"""A model with random weights, and the layers that several architectures share.

Weights are scaled so that every layer changes the result about as much as the others, and so that a wrong operation
anywhere shows in the logits. Dimensions are in numpy's order, which is the reverse of ggml's.
"""

import string
from dataclasses import dataclass

import gguf
import numpy as np

from .writer import finish, open_writer


@dataclass(frozen=True)
class Size:
    layers: int
    width: int
    ffn: int
    heads: int
    kv_heads: int
    # The length of a row of a recurrent layer's state.
    state: int

    @property
    def head(self) -> int:
        return self.width // self.heads


# Rows are multiples of 256 long, so that every weight type can hold them.
SIZES = {"small": Size(4, 256, 256, 4, 2, 64), "medium": Size(8, 1024, 3584, 8, 2, 128)}
EXPERTS, USED_EXPERTS = 8, 2
CONVOLUTION_TAPS = 4

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
LETTER_TOKENS = list("\u2581.," + string.ascii_lowercase)
VOCABULARY = SPECIAL_TOKENS + BYTE_TOKENS + LETTER_TOKENS


class RandomModel:
    """Writes the metadata, tokenizer and token embeddings at once. The caller adds the rest, then calls `finish`."""

    def __init__(
        self, path: str, architecture: str, size: Size, kv_heads: list[int] | None = None, rotated: int | None = None
    ) -> None:
        self.size = size
        self.layers = [f"blk.{i}" for i in range(size.layers)]
        self.rng = np.random.default_rng(0)
        self.writer = open_writer(
            path,
            size.layers,
            size.width,
            size.ffn,
            size.heads,
            kv_heads or size.kv_heads,
            len(VOCABULARY),
            theta=1e4,
            architecture=architecture,
            rotated=rotated,
        )
        self.add_tokenizer()
        self.matrix("token_embd", len(VOCABULARY), size.width, gain=size.width**0.5)

    def add_tokenizer(self) -> None:
        kinds = gguf.TokenType
        special = [kinds.UNKNOWN, kinds.CONTROL, kinds.CONTROL]
        self.writer.add_tokenizer_model("llama")
        self.writer.add_token_list(VOCABULARY)
        self.writer.add_token_types(special + [kinds.BYTE] * len(BYTE_TOKENS) + [kinds.NORMAL] * len(LETTER_TOKENS))
        self.writer.add_token_scores([0.0] * len(VOCABULARY))

    def finish(self) -> None:
        finish(self.writer)

    def floats(self, name: str, *dimensions: int, mean: float = 0.0, spread: float = 0.2) -> None:
        """Adds an F32 tensor, under exactly this name."""
        self.writer.add_tensor(name, self.rng.normal(mean, spread, dimensions).astype(np.float32))

    def decay_rates(self, name: str, *dimensions: int) -> None:
        """Adds a recurrent layer's negative rates. Some states last for one token, and some for a hundred."""
        self.writer.add_tensor(name, -np.exp(self.rng.uniform(-5, 0, dimensions)).astype(np.float32))

    def matrix(self, name: str, *dimensions: int, bias: bool = False, gain: float = 1.0) -> None:
        values = self.rng.standard_normal(dimensions, np.float32) * (gain / dimensions[-1] ** 0.5)
        self.writer.add_tensor(f"{name}.weight", values.astype(np.float16))
        if bias:
            self.floats(f"{name}.bias", *dimensions[:-1])

    def norm(self, name: str, *dimensions: int, bias: bool = False) -> None:
        dimensions = dimensions or (self.size.width,)
        self.floats(f"{name}.weight", *dimensions, mean=1.0)
        if bias:
            self.floats(f"{name}.bias", *dimensions)

    def norms(self, layer: str, *names: str, bias: bool = False) -> None:
        for name in names:
            self.norm(f"{layer}.{name}", bias=bias)

    def output(self) -> None:
        self.norm("output_norm")
        self.matrix("output", len(VOCABULARY), self.size.width)

    def attention(self, layer: str, *, bias: bool = False, head_norms: bool = False, gated: bool = False) -> None:
        width, kv_width = self.size.width, self.size.head * self.size.kv_heads
        for name, rows in [("q", width * (2 if gated else 1)), ("k", kv_width), ("v", kv_width), ("output", width)]:
            self.matrix(f"{layer}.attn_{name}", rows, width, bias=bias)
        if head_norms:
            self.norm(f"{layer}.attn_q_norm", self.size.head)
            self.norm(f"{layer}.attn_k_norm", self.size.head)

    def feed_forward(self, layer: str, suffix: str = "", *stack: int, bias: bool = False, gated: bool = True) -> None:
        width, ffn = self.size.width, self.size.ffn
        for name in ["gate", "up"] if gated else ["up"]:
            self.matrix(f"{layer}.ffn_{name}{suffix}", *stack, ffn, width, bias=bias)
        self.matrix(f"{layer}.ffn_down{suffix}", *stack, width, ffn, bias=bias)

    def use_experts(self, *, shared: bool = False) -> None:
        self.writer.add_expert_count(EXPERTS)
        self.writer.add_expert_used_count(USED_EXPERTS)
        self.writer.add_expert_feed_forward_length(self.size.ffn)
        if shared:
            self.writer.add_expert_shared_feed_forward_length(self.size.ffn)

    def experts(self, layer: str, *, bias: bool = False) -> None:
        self.floats(f"{layer}.ffn_gate_inp.weight", EXPERTS, self.size.width, spread=2 / self.size.width**0.5)
        if bias:
            self.floats(f"{layer}.ffn_gate_inp.bias", EXPERTS)
        self.feed_forward(layer, "_exps", EXPERTS, bias=bias)

    def use_recurrence(self, *, inner: int, state: int, rank: int, groups: int) -> None:
        self.writer.add_ssm_conv_kernel(CONVOLUTION_TAPS)
        self.writer.add_ssm_inner_size(inner)
        self.writer.add_ssm_state_size(state)
        self.writer.add_ssm_time_step_rank(rank)
        self.writer.add_ssm_group_count(groups)

    def convolution(self, layer: str, channels: int, *, bias: bool = False) -> None:
        self.floats(f"{layer}.ssm_conv1d.weight", channels, CONVOLUTION_TAPS, spread=0.5)
        if bias:
            self.floats(f"{layer}.ssm_conv1d.bias", channels)
