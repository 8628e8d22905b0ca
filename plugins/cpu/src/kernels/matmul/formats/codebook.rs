//! The codebooks of the IQ1, IQ2 and IQ3 types, whose blocks hold an index for every four or eight weights.
//!
//! The weights of an entry take only a few different values, called levels. An entry here is one word, with a weight's
//! level number in each nibble: the low nibbles are the first four weights, and the high nibbles the rest. The entries
//! are read from the core, by decoding a block for each.

use super::bits::{look_up, nibbles, spread_nibble};
use super::{Format, Quants, each_word};
use crate::isa::{Ints, Isa};
use ggml_plugin_sdk::{Type, TypeInfo};
use std::sync::OnceLock;

/// 1 as an F16.
pub const ONE: [u8; 2] = [0x00, 0x3C];

#[derive(Clone, Copy)]
pub struct Recipe {
    /// A power of two.
    pub entries: usize,
    /// The weights in an entry: 4 or 8.
    pub width: usize,
    /// The value of each level. Adding 8 to a level's number gives the value to use when the weight's sign bit is set.
    pub levels: [i8; 16],
    /// What a level of 1 decodes to in a block that `probe` wrote.
    pub unit: f32,
    /// Fills in a zeroed block, so that its scale is 1 and its first weights are those of the given entry.
    pub probe: fn(usize, &mut [u8]),
}

/// `levels` for a type whose sign bits negate the given magnitudes.
pub const fn signed(magnitudes: &[i8]) -> [i8; 16] {
    let (mut levels, mut level) = ([0; 16], 0);
    while level < magnitudes.len() {
        (levels[level], levels[level + 8]) = (magnitudes[level], -magnitudes[level]);
        level += 1;
    }
    levels
}

impl Recipe {
    /// The codebook of `info`'s type, or `None` if the core decodes an entry to a value that is no level.
    pub fn codebook(self, info: TypeInfo) -> Option<&'static [u32]> {
        static READ: [OnceLock<Option<Vec<u32>>>; Type::KNOWN.len()] = [const { OnceLock::new() }; Type::KNOWN.len()];
        let slot = &READ[Type::KNOWN.iter().position(|&ty| ty == info.ty())?];
        slot.get_or_init(|| (0..self.entries).map(|index| self.entry(info, index)).collect()).as_deref()
    }

    fn entry(self, info: TypeInfo, index: usize) -> Option<u32> {
        let (mut block, mut values) = (vec![0; info.block_bytes()], vec![0.0; info.block_len()]);
        (self.probe)(index, &mut block);
        info.can_decode().then(|| info.decode(&block, &mut values))?;
        values[..self.width].iter().enumerate().try_fold(0, |entry, (weight, &value)| {
            let level = self.levels[..8].iter().position(|&level| f32::from(level) * self.unit == value)?;
            Some(entry | (level as u32) << (weight % 4 * 8 + weight / 4 * 4))
        })
    }
}

/// The entries that the low bits of `indices` name.
#[inline(always)]
pub fn entries<S: Isa, F: Format>(isa: S, codebook: &[u32], indices: S::Ints) -> S::Ints {
    let entries = const { F::CODEBOOK.unwrap().entries };
    // SAFETY: the mask keeps each index below the length of the slice.
    unsafe { isa.look_up_words(codebook[..entries].as_ptr(), indices & isa.splat_word(entries as u32 - 1)) }
}

/// The level numbers of a sub-block, from four entries of eight weights.
#[inline(always)]
pub fn levels_of_eights<S: Isa>(isa: S, entries: [S::Ints; 4]) -> Quants<S> {
    each_word!(word => nibbles(isa, entries[word / 2], word % 2))
}

/// The quants for level numbers that include their sign bit.
#[inline(always)]
pub fn values<S: Isa, F: Format>(isa: S, levels: S::Ints) -> S::Ints {
    look_up(isa, levels, const { F::CODEBOOK.unwrap().levels }, F::SHAPE.bias)
}

/// The quants of a sub-block, from its level numbers and a word with a sign bit for each weight.
#[inline(always)]
pub fn with_signs<S: Isa, F: Format>(isa: S, levels: Quants<S>, signs: S::Ints) -> Quants<S> {
    each_word!(word => values::<S, F>(isa, levels[word] | spread_nibble(isa, signs, word, 8)))
}

/// Completes bytes of seven sign bits. The eighth makes the number of set bits even.
#[inline(always)]
pub fn with_parity<S: Isa>(isa: S, sevens: S::Ints) -> S::Ints {
    const ODD: i8 = i8::MIN;
    let parities = [0, ODD, ODD, 0, ODD, 0, 0, ODD, ODD, 0, 0, ODD, 0, ODD, ODD, 0];
    sevens | look_up(isa, nibbles(isa, sevens ^ sevens.shift_right(4), 0), parities, 0)
}
