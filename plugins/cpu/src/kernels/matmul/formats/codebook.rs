//! The codebooks of the IQ1, IQ2 and IQ3 types, whose blocks hold an index for every four or eight weights.
//!
//! The weights of an entry take only a few different values, called levels. An entry here is one word, with a weight's
//! level number in each nibble: the low nibbles are the first four weights, and the high nibbles the rest. The entries
//! are read from the core, by decoding a block for each.

use super::bits::{look_up, nibbles, pick, splat_byte, spread_nibble};
use super::{Blocks, Format, Quants, each_word, vectors};
use crate::isa::{Ints, Isa};
use crate::kernels::matmul::activations::BLOCK_LEN;
use crate::kernels::unrolled;
use ggml_plugin_sdk::{Type, TypeInfo};
use std::mem::MaybeUninit;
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

/// Room for the codebook indices of a block.
pub type Indices<S> = MaybeUninit<[<S as Isa>::Ints; 64]>;

/// The codebook entries of one block of each row of a row group.
#[derive(Clone, Copy)]
pub struct Entries<'a, S: Isa> {
    isa: S,
    codebook: &'a [u32],
    /// Each is below the length of the codebook.
    indices: &'a [S::Ints],
}

impl<'a, S: Isa> Entries<'a, S> {
    /// Stores all the indices before any is used. Lookups read them one by one, and would wait for a recent store.
    #[inline(always)]
    pub fn of<F: Format>(blocks: Blocks<'_, S>, codebook: &'a [u32], room: &'a mut Indices<S>) -> Self {
        let (isa, room) = (blocks.isa, room.as_mut_ptr().cast::<S::Ints>());
        let Some(Recipe { entries, width, .. }) = F::CODEBOOK else { return Self { isa, codebook, indices: &[] } };
        let (codebook, count) = (&codebook[..entries], BLOCK_LEN / width.max(4));
        // SAFETY: `room` has space for 8 indices of each of 8 sub-blocks, and the loops write all that the slice covers.
        unsafe {
            for sub in 0..8 {
                unrolled!(at in [0, 1, 2, 3, 4, 5, 6, 7] {
                    if at < count {
                        room.add(sub * count + at).write(F::index(blocks, sub, at) & isa.splat_word(entries as u32 - 1));
                    }
                });
            }
            Self { isa, codebook, indices: std::slice::from_raw_parts(room, 8 * count) }
        }
    }

    #[inline(always)]
    fn entry(self, at: usize) -> S::Ints {
        // SAFETY: `of` masked each index to the length of the codebook.
        unsafe { self.isa.look_up_words(self.codebook.as_ptr(), &self.indices[at]) }
    }

    /// The quants of a sub-block whose entries have four weights. `signs` has a bit for each weight.
    #[inline(always)]
    pub fn signed_fours<F: Format>(self, sub: usize, signs: S::Ints) -> Quants<S> {
        each_word!(word => values::<S, F>(self.isa, self.entry(8 * sub + word) | spread_nibble(self.isa, signs, word, 8)))
    }

    /// The quants of a sub-block whose entries have eight weights. `signs` has a bit for each weight.
    #[inline(always)]
    pub fn signed_eights<F: Format>(self, sub: usize, signs: S::Ints) -> Quants<S> {
        let isa = self.isa;
        let signs = vectors!(at in [0, 1, 2, 3] => {
            // Each nibble keeps its weight's bit, and adding 7 carries that into the nibble's top bit.
            (pick(isa, signs, [at as u8; 4]) & isa.splat_word(0x8844_2211)).add_words(splat_byte(isa, 0x77))
        });
        self.eights::<F>(sub, signs)
    }

    /// The same, with each weight's sign in the top bit of its nibble in `signs`.
    #[inline(always)]
    pub fn eights<F: Format>(self, sub: usize, signs: [S::Ints; 4]) -> Quants<S> {
        let isa = self.isa;
        let levels = vectors!(at in [0, 1, 2, 3] => self.entry(4 * sub + at) | signs[at] & splat_byte(isa, 0x88));
        each_word!(word => values::<S, F>(isa, nibbles(isa, levels[word / 2], word % 2)))
    }
}

/// The quants for level numbers that include their sign bit.
#[inline(always)]
fn values<S: Isa, F: Format>(isa: S, levels: S::Ints) -> S::Ints {
    look_up(isa, levels, const { F::CODEBOOK.unwrap().levels }, F::SHAPE.bias)
}

/// Completes bytes of seven sign bits. The eighth makes the number of set bits even.
#[inline(always)]
pub fn with_parity<S: Isa>(isa: S, sevens: S::Ints) -> S::Ints {
    const ODD: i8 = i8::MIN;
    let parities = [0, ODD, ODD, 0, ODD, 0, 0, ODD, ODD, 0, 0, ODD, 0, ODD, ODD, 0];
    sevens | look_up(isa, nibbles(isa, sevens ^ sevens.shift_right(4), 0), parities, 0)
}
