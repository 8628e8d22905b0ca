//! Softmax and flash attention.

use super::{F32, F32_OR_F16, InPlace, Target, build, divides, require_packed, require_rows, require_weights};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_abi::Type;
use ggml_plugin_sdk::op::Precision;

const FULL_PRECISION: i32 = Precision::F32.to_raw();

/// The scale, mask and attention sinks of [`Context::soft_max`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct SoftMax<'a> {
    /// The factor applied to the scores.
    pub scale: f32,
    /// Added to the scaled scores. It has one row for each query, and is broadcast over heads and sequences.
    pub mask: Option<&'a Tensor>,
    /// The maximum ALiBi bias. If it is above 0, the mask is multiplied by a slope for each head.
    pub max_bias: f32,
    /// Attention sinks: one extra logit for each head, which counts in the softmax denominator but has no output.
    pub sinks: Option<&'a Tensor>,
}

impl<'a> SoftMax<'a> {
    /// Softmax with a scale and an optional mask, without ALiBi or sinks.
    pub fn new(scale: f32, mask: Option<&'a Tensor>) -> Self {
        Self { scale, mask, max_bias: 0.0, sinks: None }
    }

    /// Validates the mask and sinks against `scores`, the shape `[keys, queries, heads, sequences]`.
    fn check(&self, operation: &'static str, scores: [usize; 4], mask_types: &[Type]) -> Result<()> {
        require!(operation, self.mask.is_some() || self.max_bias <= 0.0, "max_bias needs a mask");
        if let Some(mask) = self.mask {
            require_packed(operation, mask, mask_types)?;
            let m = mask.shape();
            let fits = m[0] == scores[0] && m[1] >= scores[1] && divides(m[2], scores[2]) && divides(m[3], scores[3]);
            require!(operation, fits, "the mask {mask} does not cover scores of {scores:?}");
        }
        if let Some(sinks) = self.sinks {
            require_packed(operation, sinks, F32)?;
            require!(operation, sinks.shape() == [scores[2], 1, 1, 1], "{sinks} is not one sink for each head");
        }
        Ok(())
    }
}

/// The settings of [`Context::flash_attention`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Attention<'a> {
    /// The softmax over the attention scores. Its mask must be F16, with at least [`Context::mask_rows`] rows.
    pub soft_max: SoftMax<'a>,
    /// Logit soft-capping: scores become `softcap * tanh(score / softcap)`. 0 disables it.
    pub softcap: f32,
    /// Asks the backend to accumulate in F32, as llama.cpp does.
    pub full_precision: bool,
}

impl<'a> Attention<'a> {
    /// Attention with a scale and an optional mask, F32 accumulation and no soft-capping.
    pub fn new(scale: f32, mask: Option<&'a Tensor>) -> Self {
        Self { soft_max: SoftMax::new(scale, mask), softcap: 0.0, full_precision: true }
    }
}

impl Context {
    /// The softmax of each row.
    pub fn soft_max(&self, a: &Tensor, settings: SoftMax<'_>) -> Result<Tensor> {
        self.soft_max_into(a, settings, Target::New)
    }

    fn soft_max_into(&self, a: &Tensor, settings: SoftMax<'_>, target: Target) -> Result<Tensor> {
        require_packed("soft_max", a, F32)?;
        settings.check("soft_max", a.shape(), F32_OR_F16)?;
        let result = build!(self, target.symbol("soft_max_ext"), a, settings.mask, settings.scale, settings.max_bias)?;
        settings.sinks.map(|sinks| result.amend("ggml_soft_max_add_sinks", sinks)).transpose()?;
        Ok(result)
    }

    /// The minimum number of mask rows that [`flash_attention`](Self::flash_attention) needs for `queries` queries.
    /// Older ggml versions require padding to a multiple of 64.
    pub fn mask_rows(&self, queries: usize) -> usize {
        // The release that added CUMSUM also dropped the padding requirement.
        if self.core().has(c"ggml_cumsum") { queries } else { queries.next_multiple_of(64) }
    }

    /// Fused attention (`ggml_flash_attn_ext`).
    ///
    /// Each operand is `[head size, tokens, heads, sequences]`. For grouped-query attention, `q` may have a multiple of
    /// the heads of `k` and `v`. The result is `[value head size, heads, queries, sequences]`.
    pub fn flash_attention(&self, q: &Tensor, k: &Tensor, v: &Tensor, settings: Attention<'_>) -> Result<Tensor> {
        const OP: &str = "flash_attention";
        let (queries, keys, values) = (q.shape(), k.shape(), v.shape());
        require_rows(OP, q, F32)?;
        require_weights(OP, k)?;
        require_weights(OP, v)?;
        let grouped = divides(keys[2], queries[2]) && divides(keys[3], queries[3]) && keys[3] == queries[3];
        require!(OP, keys[0] == queries[0] && grouped, "the keys {k} do not fit the queries {q}");
        require!(OP, values[1..] == keys[1..], "the values {v} do not fit the keys {k}");
        let SoftMax { scale, mask, max_bias, sinks } = settings.soft_max;
        settings.soft_max.check(OP, [keys[1], self.mask_rows(queries[1]), queries[2], queries[3]], &[Type::F16])?;
        self.checked_shape(OP, Type::F32, &[values[0], queries[2], queries[1], queries[3]])?;

        let result = build!(self, "ggml_flash_attn_ext", q, k, v, mask, scale, max_bias, settings.softcap)?;
        sinks.map(|sinks| result.amend("ggml_flash_attn_ext_add_sinks", sinks)).transpose()?;
        if settings.full_precision {
            let renamed = self.core().has(c"ggml_prec_set_acc");
            result.amend(if renamed { "ggml_prec_set_acc" } else { "ggml_flash_attn_ext_set_prec" }, FULL_PRECISION)?;
        }
        Ok(result)
    }
}

impl InPlace<'_> {
    /// The in-place variant of [`Context::soft_max`].
    pub fn soft_max(&self, a: &Tensor, settings: SoftMax<'_>) -> Result<Tensor> {
        self.0.soft_max_into(a, settings, Target::FirstOperand)
    }
}
