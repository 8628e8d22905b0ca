//! Rotary position embedding.

use super::Op;
use super::decoder::{Decode, Decoder, Unknown, require};
use crate::{Tensor, Type};
use std::f32::consts::TAU;

/// Which two elements of a row are rotated together as a pair, and which position determines their angle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RopeMode {
    /// Pair `p` is the neighbours `2p` and `2p + 1`.
    Normal,
    /// As in GPT-NeoX: pair `p` is the elements `p` and `p + dims / 2`, where `dims` is the number of rotated elements.
    Neox,
    /// Multimodal RoPE (M-RoPE). Pairs are as in `Neox`, but each token has four positions. The array gives the lengths
    /// of four consecutive sections of pairs, and each section uses one position.
    Multi([usize; 4]),
    /// Like `Multi`, but consecutive pairs cycle through the first three positions.
    Interleaved([usize; 4]),
    /// Like `Multi`, but over the whole row: pair `p` is `p` and `p + dims`, and each section restarts at the highest
    /// frequency.
    Vision([usize; 4]),
}

impl RopeMode {
    /// Converts to ggml's `mode` argument, a `GGML_ROPE_TYPE_*` value. The sections are a separate argument.
    pub const fn to_raw(self) -> i32 {
        match self {
            Self::Normal => 0,
            Self::Neox => 2,
            Self::Multi(_) => 8,
            Self::Vision(_) => 24,
            Self::Interleaved(_) => 40,
        }
    }
}

/// ROPE over `x` of shape `[width, heads, tokens, sequences]`.
///
/// Pair `p` has the base angle `position * freq_base^(-2p / dims) / freq_factors[p]`, which [`Yarn`] then scales.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rope<'a> {
    /// The rows to rotate.
    pub x: Tensor<'a>,
    /// One I32 position for each token. The modes with sections have four such lists, one after the other.
    pub positions: Tensor<'a>,
    /// F32, a divisor for each pair's angle.
    pub freq_factors: Option<Tensor<'a>>,
    /// How pairs are formed.
    pub mode: RopeMode,
    /// How many elements of each row are rotated. The other elements are copied.
    pub dims: usize,
    /// The first element that is rotated. Pairs are counted from this element.
    pub offset: usize,
    /// The base of the frequencies.
    pub freq_base: f32,
    /// The scaling for context extension.
    pub yarn: Yarn,
}

/// YaRN's blend of the base (extrapolated) angle with the interpolated angle. The decoder has already derived the ramp
/// and the magnitude from the node's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Yarn {
    /// The factor that turns a base angle into an interpolated angle.
    pub freq_scale: f32,
    /// The base angle's weight in the pairs before the ramp. 0 disables the blend.
    pub ext_factor: f32,
    /// The pair at which the base angle's weight starts to fall.
    pub ramp_start: f32,
    /// The pair at which the base angle's weight reaches 0.
    pub ramp_end: f32,
    /// The factor that multiplies both the sine and the cosine.
    pub magnitude: f32,
}

impl Yarn {
    /// The factor by which to multiply the base angle of one pair.
    pub fn angle_factor(&self, pair: usize) -> f32 {
        if self.ext_factor == 0.0 {
            return self.freq_scale;
        }
        let ramp = (pair as f32 - self.ramp_start) / (self.ramp_end - self.ramp_start).max(0.001);
        let base_weight = (1.0 - ramp.clamp(0.0, 1.0)) * self.ext_factor;
        self.freq_scale * (1.0 - base_weight) + base_weight
    }
}

pub(super) const DECODERS: &[(&str, Decode)] =
    &[("ROPE", |node| rope(node).map(Op::Rope)), ("ROPE_BACK", |node| rope(node).map(Op::RopeBack))];

fn rope<'a>(node: &mut Decoder<'a>) -> Result<Rope<'a>, Unknown> {
    use RopeMode::{Interleaved, Multi, Neox, Normal, Vision};
    let (x, positions, freq_factors) = (node.same_shape(0)?, node.source(1)?, node.optional(2));
    let (dims, offset, freq_base) = (node.count(1)?, node.count(15)?, node.float(5));
    let sections = [node.count(11)?, node.count(12)?, node.count(13)?, node.count(14)?];
    let modes = [Normal, Neox, Multi(sections), Vision(sections), Interleaved(sections)];
    let mode = node.one_of(2, &modes, RopeMode::to_raw)?;

    let [width, _, tokens, _] = x.shape();
    let sectioned = !matches!(mode, Normal | Neox);
    require(
        positions.ty() == Type::I32 && positions.shape() == [if sectioned { 4 * tokens } else { tokens }, 1, 1, 1],
    )?;
    require(dims.is_multiple_of(2) && offset + dims <= width && (!sectioned || sections != [0; 4]))?;
    require(!matches!(mode, Vision(_)) || (offset == 0 && 2 * dims == width))?;
    let pairs = if matches!(mode, Vision(_)) { dims } else { dims / 2 };
    require(freq_factors.is_none_or(|factors| factors.ty() == Type::F32 && factors.shape()[0] >= pairs))?;

    Ok(Rope { x, positions, freq_factors, mode, dims, offset, freq_base, yarn: yarn(node, dims, freq_base)? })
}

/// Derives YaRN's ramp and magnitude from the node's parameters, so that each kernel need not.
fn yarn(node: &mut Decoder<'_>, dims: usize, freq_base: f32) -> Result<Yarn, Unknown> {
    let (exact_ramp, trained_context) = (node.flag(3)?, node.int(4) as f32);
    let (freq_scale, ext_factor, attention_factor) = (node.float(6), node.float(7), node.float(8));
    // The index of the pair that completes `turns` rotations over the model's training context.
    let pair_with_turns = |turns: f32| dims as f32 * (trained_context / (turns * TAU)).ln() / (2.0 * freq_base.ln());
    let (start, end) = (pair_with_turns(node.float(9)), pair_with_turns(node.float(10)));
    let (start, end) = if exact_ramp { (start, end) } else { (start.floor(), end.ceil()) };
    let blends = ext_factor != 0.0;
    Ok(Yarn {
        freq_scale,
        ext_factor,
        ramp_start: if blends { start.max(0.0) } else { 0.0 },
        ramp_end: if blends { end.min(dims as f32 - 1.0) } else { 0.0 },
        magnitude: attention_factor * if blends { 1.0 + 0.1 * freq_scale.recip().ln() } else { 1.0 },
    })
}
