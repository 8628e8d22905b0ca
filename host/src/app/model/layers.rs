//! A model's layers, as far as its header shows them. llama.cpp names the tensors of every architecture alike.

use super::Model;
use super::gguf::{Metadata, Weights};
use std::collections::BTreeMap;

/// Parts of the names of a layer's tensors that have several rows but take no part in a matmul.
const NOT_MULTIPLIED: [&str; 3] = ["norm", "conv1d", "lerp"];
/// A tensor with shorter rows is a convolution kernel or a table of a recurrent layer.
const SHORTEST_ROW: usize = 16;
/// How the names of the tensors of recurrent layers start.
const RECURRENT: [&str; 3] = ["ssm_", "time_mix", "shortconv"];

#[derive(Clone, Default)]
pub struct Layer {
    /// The weight matrices, by names such as `attn_q`.
    pub matrices: BTreeMap<String, Weights>,
    pub attention: Option<Heads>,
    /// How many experts each token uses, in a MoE layer.
    pub used_experts: usize,
    pub is_recurrent: bool,
}

/// The dimensions of a layer's attention.
#[derive(Clone, Copy)]
pub struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub key_length: usize,
    pub value_length: usize,
    /// Multi-head latent attention (MLA), whose values are a part of its keys and take no room in the KV cache.
    pub is_latent: bool,
}

impl Weights {
    /// Whether these are MoE experts, which need MUL_MAT_ID. Only the name tells them from a batch of plain matrices.
    pub fn are_experts(&self) -> bool {
        self.shape[2] > 1 && self.name.contains("exps")
    }
}

impl Model {
    /// The layers that a token of text passes through, in order.
    pub fn layers(&self) -> Vec<Layer> {
        let mut layers = BTreeMap::<usize, Layer>::new();
        for tensor in &self.tensors {
            let Some((number, name)) = tensor.name.strip_prefix("blk.").and_then(|it| it.split_once('.')) else {
                continue;
            };
            let (Ok(number), Some(name)) = (number.parse(), name.strip_suffix(".weight")) else { continue };
            let layer = layers.entry(number).or_default();
            layer.is_recurrent |= RECURRENT.iter().any(|start| name.starts_with(start));
            let is_matrix = matches!(tensor.shape, [(SHORTEST_ROW..), (2..), (1..), 1]);
            if is_matrix && !NOT_MULTIPLIED.iter().any(|part| name.contains(part)) {
                layer.matrices.insert(name.into(), tensor.clone());
            }
        }
        // Layers for multi-token prediction are not run by default.
        layers.retain(|_, it| !it.matrices.is_empty() && !it.matrices.keys().any(|name| name.starts_with("nextn.")));
        for (&number, layer) in &mut layers {
            layer.attention = layer.heads(&self.metadata, number);
            layer.used_experts = self.metadata.parameter("expert_used_count", number).unwrap_or(1).max(1);
        }
        layers.into_values().collect()
    }

    /// The matrix that gives the logits. An embedding model has none.
    pub fn output_matrix(&self) -> Option<&Weights> {
        let named = |name| self.tensors.iter().find(|tensor| tensor.name == name);
        named("output.weight").or_else(|| named("token_embd.weight")).filter(|_| self.is_causal())
    }

    /// The bytes of an F16 KV cache for each token of context. Sliding-window layers are counted in full.
    pub fn cache_bytes_per_token(&self) -> u64 {
        let heads = self.layers().into_iter().filter_map(|layer| layer.attention).filter(|_| self.is_causal());
        let length = |it: Heads| it.key_length + if it.is_latent { 0 } else { it.value_length };
        heads.fold(0, |sum: u64, heads| sum.saturating_add(2 * (heads.keys * length(heads)) as u64))
    }

    /// What a speed estimate leaves out for this model.
    pub fn caveat(&self) -> Option<&'static str> {
        let is_recurrent = self.layers().iter().any(|layer| layer.is_recurrent);
        is_recurrent.then_some("the state updates of the model's recurrent layers are not timed, so it will be slower")
    }

    fn is_causal(&self) -> bool {
        self.metadata.parameter("attention.causal", 0) != Some(0)
    }
}

impl Layer {
    fn heads(&self, metadata: &Metadata, number: usize) -> Option<Heads> {
        let parameter = |name| metadata.parameter(name, number).filter(|&value| value > 0);
        let (output, queries) = (self.matrices.get("attn_output")?, parameter("attention.head_count")?);
        let is_latent = self.matrices.contains_key("attn_k_b");
        let keys = if is_latent { 1 } else { parameter("attention.head_count_kv").unwrap_or(queries) };
        // The matrices come first, since some models vary the length from layer to layer.
        let length = |matrix: &str, name| {
            let own = self.matrices.get(matrix).map(|matrix| matrix.shape[1] / keys);
            Some(own.or(parameter(name)).unwrap_or(output.shape[0] / queries)).filter(|it| (1..1 << 16).contains(it))
        };
        let key_length = length("attn_k", "attention.key_length")?;
        let value_length = length("attn_v", "attention.value_length")?;
        let is_possible = queries <= output.shape[0] && queries.is_multiple_of(keys);
        is_possible.then_some(Heads { queries, keys, key_length, value_length, is_latent })
    }

    /// The length of a token's embedding, which the layer's last matrix produces.
    pub fn width(&self) -> usize {
        let mut last = ["attn_output", "ffn_down", "ffn_down_exps", "ssm_out"].iter();
        let rows = last.find_map(|&name| Some(self.matrices.get(name)?.shape[1]));
        rows.or_else(|| self.matrices.values().map(|matrix| matrix.shape[0]).min()).unwrap_or(SHORTEST_ROW)
    }

    pub fn bytes(&self) -> u64 {
        self.matrices.values().map(|matrix| matrix.bytes).sum()
    }

    /// The bytes of weights that one token reads.
    pub fn bytes_per_token(&self) -> f64 {
        self.matrices.values().map(|matrix| matrix.bytes as f64 * self.used_share(matrix)).sum()
    }

    /// The multiply-adds for one token, in the matrices whose names start with `prefix`.
    pub fn work_per_token(&self, prefix: &str) -> f64 {
        let matrices = self.matrices.iter().filter(|(name, _)| name.starts_with(prefix));
        matrices.map(|(_, matrix)| matrix.shape.iter().product::<usize>() as f64 * self.used_share(matrix)).sum()
    }

    fn used_share(&self, matrix: &Weights) -> f64 {
        if matrix.are_experts() { (self.used_experts as f64 / matrix.shape[2] as f64).min(1.0) } else { 1.0 }
    }
}
