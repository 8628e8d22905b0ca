//! Rotary position embeddings (RoPE).

use super::{F32, F32_OR_F16, InPlace, Target, build, require_packed, require_rows, small};
use crate::error::require;
use crate::{Context, Error, Result, Tensor};
use ggml_plugin_abi::Type;
use ggml_plugin_sdk::op;

/// How RoPE pairs up the elements of a head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RopeMode {
    /// Pairs adjacent elements.
    Normal,
    /// GPT-NeoX style: pairs element `i` with element `i + dimensions / 2`.
    Neox,
    /// Multimodal RoPE (M-RoPE): pairs as `Neox` does, but each token has four positions. Each number says how many
    /// consecutive pairs use the corresponding position.
    Sections([usize; 4]),
}

/// The parameters of YaRN context extension.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    /// The context length that the model was trained with (`n_ctx_orig`).
    pub original_context: usize,
    /// How much of the unscaled rotation is mixed in (`ext_factor`). 0 disables YaRN.
    pub extrapolation: f32,
    /// Scales the magnitude of the result (`attn_factor`).
    pub attention_factor: f32,
    /// Pairs that rotate more than this many times over the original context are not interpolated.
    pub beta_fast: f32,
    /// Pairs that rotate fewer than this many times over the original context are fully interpolated.
    pub beta_slow: f32,
}

/// The settings of [`Context::rope`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Rope<'a> {
    /// How the elements of a head are paired.
    pub mode: RopeMode,
    /// How many elements of each head are rotated (`n_dims`).
    pub dimensions: usize,
    /// How many elements at the start of each head are skipped. A non-zero offset needs ggml 0.21 or later.
    pub offset: usize,
    /// The frequency base (`freq_base`).
    pub base: f32,
    /// The factor applied to positions (`freq_scale`).
    pub scale: f32,
    /// An F32 divisor for each pair's frequency (`freq_factors`).
    pub factors: Option<&'a Tensor>,
    /// YaRN's settings.
    pub yarn: Yarn,
}

impl RopeMode {
    fn to_raw(self) -> i32 {
        match self {
            Self::Normal => op::RopeMode::Normal.to_raw(),
            Self::Neox => op::RopeMode::Neox.to_raw(),
            Self::Sections(sections) => op::RopeMode::Multi(sections).to_raw(),
        }
    }
}

impl Rope<'_> {
    /// Plain RoPE with a frequency base of 10,000, and no offset, scaling or YaRN.
    pub fn new(mode: RopeMode, dimensions: usize) -> Self {
        let yarn =
            Yarn { original_context: 0, extrapolation: 0.0, attention_factor: 1.0, beta_fast: 32.0, beta_slow: 1.0 };
        Self { mode, dimensions, offset: 0, base: 10_000.0, scale: 1.0, factors: None, yarn }
    }
}

impl Context {
    /// Applies RoPE to `a`, which is `[head size, heads, tokens]`. `positions` holds one I32 position for each token,
    /// or four with [`RopeMode::Sections`].
    pub fn rope(&self, a: &Tensor, positions: &Tensor, settings: Rope<'_>) -> Result<Tensor> {
        self.rope_into(a, positions, settings, Target::New)
    }

    fn rope_into(&self, a: &Tensor, positions: &Tensor, settings: Rope<'_>, target: Target) -> Result<Tensor> {
        let Rope { mode, dimensions, offset, base, scale, factors, yarn } = settings;
        let [head, _, tokens, _] = a.shape();
        require_rows("rope", a, F32_OR_F16)?;
        require_packed("rope", positions, &[Type::I32])?;
        let count = if matches!(mode, RopeMode::Sections(_)) { 4 * tokens } else { tokens };
        require!("rope", positions.shape() == [count, 1, 1, 1], "{a} needs {count} positions, not {positions}");
        let (rotated, skipped) = (small("rope", dimensions)?, small("rope", offset)?);
        let even = [head, dimensions, offset].iter().all(|count| count.is_multiple_of(2));
        let fits = even && dimensions > 0 && offset + dimensions <= head;
        require!("rope", fits, "{dimensions} elements from {offset} on are not whole pairs within a row of {a}");
        if let Some(factors) = factors {
            require_packed("rope", factors, F32)?;
            require!("rope", factors.shape()[0] >= dimensions / 2, "{factors} is not one factor for each pair");
        }
        if offset > 0 && !self.core().has(c"ggml_rope_set_offset") {
            return Err(Error::unsupported(format!("ggml {}", self.core().version()), "RoPE with an offset"));
        }

        let Yarn { extrapolation: mix, attention_factor: gain, beta_fast: fast, beta_slow: slow, .. } = yarn;
        let trained = small("rope", yarn.original_context)?;
        let result = if let RopeMode::Sections(sections) = mode {
            let valid = sections.iter().all(|&pairs| pairs <= head) && sections.iter().sum::<usize>() <= head;
            require!("rope", valid && sections[..3] != [0; 3], "the sections {sections:?} do not fit a row of {a}");
            let (sections, symbol) = (sections.map(|pairs| pairs as i32), target.symbol("rope_multi"));
            let (list, mode) = (sections.as_ptr(), mode.to_raw());
            build!(
                self, symbol, a, positions, factors, rotated, list, mode, trained, base, scale, mix, gain, fast, slow
            )
        } else {
            let (symbol, mode) = (target.symbol("rope_ext"), mode.to_raw());
            build!(self, symbol, a, positions, factors, rotated, mode, trained, base, scale, mix, gain, fast, slow)
        }?;
        if offset > 0 {
            result.amend("ggml_rope_set_offset", skipped)?;
        }
        Ok(result)
    }
}

impl InPlace<'_> {
    /// The in-place variant of [`Context::rope`].
    pub fn rope(&self, a: &Tensor, positions: &Tensor, settings: Rope<'_>) -> Result<Tensor> {
        self.0.rope_into(a, positions, settings, Target::FirstOperand)
    }
}
