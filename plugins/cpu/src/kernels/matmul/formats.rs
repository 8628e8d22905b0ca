//! ggml's block formats, unpacked a group of rows at a time.

use super::sources::Source;
use super::units::{Affine, Centred, Full, Halved, Unit};
use crate::isa::{Ints, Isa};
use crate::kernels::unrolled;

pub trait Format: 'static {
    type Unit<S: Isa>: Unit<S>;

    /// Bytes in a block.
    const BYTES: usize;
    /// Runs of 32 weights in a block.
    const UNITS: usize;

    /// Gives each unit of a block with its number, in any order.
    ///
    /// # Safety
    /// The source is readable.
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl FnMut(usize, Self::Unit<S>));
}

/// The bits of `mask` in each byte, after a shift to the right.
#[inline(always)]
fn bits<S: Isa>(isa: S, words: S::Ints, shift: u32, mask: u8) -> S::Ints {
    words.shift_right(shift) & isa.splat_word(u32::from_ne_bytes([mask; 4]))
}

/// Sixteen bytes whose low nibbles come first.
#[inline(always)]
fn split_nibbles<S: Isa>(isa: S, packed: [S::Ints; 4]) -> [S::Ints; 8] {
    let mut quants = [packed[0]; 8];
    for word in 0..4 {
        (quants[word], quants[word + 4]) = (bits(isa, packed[word], 0, 15), bits(isa, packed[word], 4, 15));
    }
    quants
}

/// The low or the high nibble of 32 bytes.
#[inline(always)]
fn nibbles<S: Isa>(isa: S, mut packed: [S::Ints; 8], shift: u32) -> [S::Ints; 8] {
    for word in 0..8 {
        packed[word] = bits(isa, packed[word], shift, 15);
    }
    packed
}

/// Puts some bits of each byte of `high`, from bit `from` on, above the nibbles.
#[inline(always)]
fn top_up<S: Isa>(isa: S, mut low: [S::Ints; 8], high: &[S::Ints; 8], from: u32, mask: u8) -> [S::Ints; 8] {
    for word in 0..8 {
        let moved = if from < 4 { high[word].shift_left(4 - from) } else { high[word].shift_right(from - 4) };
        low[word] = low[word] | bits(isa, moved, 0, mask << 4);
    }
    low
}

/// An F16 scale and 16 bytes of nibbles.
pub struct Q4_0;

impl Format for Q4_0 {
    type Unit<S: Isa> = Centred<S>;
    const BYTES: usize = 18;
    const UNITS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Centred<S>)) {
        // SAFETY: the caller's contract.
        let (scale, packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2)) };
        emit(0, Centred { quants: split_nibbles(isa, packed), scale });
    }
}

/// An F16 scale, a word with the fifth bits and 16 bytes of nibbles. Weights are stored 16 too high.
pub struct Q5_0;

impl Format for Q5_0 {
    type Unit<S: Isa> = Affine<S, 5>;
    const BYTES: usize = 22;
    const UNITS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Affine<S, 5>)) {
        /// Copies a nibble four times, 7 bits apart, so that its bit `i` lands on bit 4 of byte `i`.
        const SPREAD: u32 = 0x0204_0810;
        // SAFETY: the caller's contract.
        let (scale, [fifth, ..], packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2), block.words(isa, 6)) };
        let mut quants = split_nibbles(isa, packed);
        for word in 0..8 {
            let four = fifth.shift_right(4 * word as u32) & isa.splat_word(15);
            quants[word] = quants[word] | bits(isa, four.mul_words(isa.splat_word(SPREAD)), 0, 16);
        }
        emit(0, Affine { quants, scale, eighth_of_min: scale + scale });
    }
}

/// An F16 scale and 32 signed bytes.
pub struct Q8_0;

impl Format for Q8_0 {
    type Unit<S: Isa> = Full<S>;
    const BYTES: usize = 34;
    const UNITS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Full<S>)) {
        // SAFETY: the caller's contract.
        let (scale, mut quants) = unsafe { (block.f16(isa, 0), block.eight_words(isa, 2)) };
        for word in 0..8 {
            quants[word] = quants[word] ^ isa.splat_word(0x8080_8080);
        }
        emit(0, Full { quants, scale });
    }
}

/// The first 16 bytes of Q4_K and Q5_K: two F16, which multiply eight scales and eight minimums of 6 bits.
struct Header<S: Isa> {
    scale: S::Floats,
    eighth_of_min: S::Floats,
    /// A byte for each unit.
    scales: [S::Ints; 2],
    mins: [S::Ints; 2],
}

impl<S: Isa> Header<S> {
    #[inline(always)]
    unsafe fn read(isa: S, block: impl Source) -> Self {
        // SAFETY: the caller's contract.
        let (scale, min, [scales, mins, rest, _]) =
            unsafe { (block.f16(isa, 0), block.f16(isa, 2), block.words(isa, 4)) };
        // The last four of each have their low nibbles in `rest`, and their high bits above the first four.
        Self {
            scale,
            eighth_of_min: min * isa.splat(0.125),
            scales: [bits(isa, scales, 0, 63), bits(isa, rest, 0, 15) | bits(isa, scales, 2, 48)],
            mins: [bits(isa, mins, 0, 63), bits(isa, rest, 4, 15) | bits(isa, mins, 2, 48)],
        }
    }

    #[inline(always)]
    fn unit<const BITS: usize>(&self, isa: S, unit: usize, quants: [S::Ints; 8]) -> Affine<S, BITS> {
        let (shift, byte) = (8 * (unit as u32 % 4), isa.splat_word(255));
        let (scale, min) = (self.scales[unit / 4].shift_right(shift), self.mins[unit / 4].shift_right(shift));
        Affine {
            quants,
            scale: (scale & byte).to_floats() * self.scale,
            eighth_of_min: (min & byte).to_floats() * self.eighth_of_min,
        }
    }
}

/// A [`Header`], then 32 bytes of nibbles for each two units.
pub struct Q4K;

impl Format for Q4K {
    type Unit<S: Isa> = Affine<S, 4>;
    const BYTES: usize = 144;
    const UNITS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Affine<S, 4>)) {
        // SAFETY: the caller's contract.
        unsafe {
            let header = Header::read(isa, block);
            unrolled!(pair in [0, 1, 2, 3] {
                let packed = block.eight_words(isa, 16 + 32 * pair);
                emit(2 * pair, header.unit(isa, 2 * pair, nibbles(isa, packed, 0)));
                emit(2 * pair + 1, header.unit(isa, 2 * pair + 1, nibbles(isa, packed, 4)));
            });
        }
    }
}

/// As [`Q4K`], with 32 bytes before the nibbles whose bit `u` is the fifth of unit `u`.
pub struct Q5K;

impl Format for Q5K {
    type Unit<S: Isa> = Affine<S, 5>;
    const BYTES: usize = 176;
    const UNITS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Affine<S, 5>)) {
        // SAFETY: the caller's contract.
        unsafe {
            let (header, mut fifth) = (Header::read(isa, block), block.eight_words(isa, 16));
            for pair in 0..4 {
                let packed = block.eight_words(isa, 48 + 32 * pair);
                unrolled!(side in [0, 1] {
                    let quants = top_up(isa, nibbles(isa, packed, 4 * side as u32), &fifth, side as u32, 1);
                    emit(2 * pair + side, header.unit(isa, 2 * pair + side, quants));
                });
                for word in 0..8 {
                    fifth[word] = fifth[word].shift_right(2);
                }
            }
        }
    }
}

/// 128 bytes of nibbles, 64 of high bits, 16 signed factors and an F16 scale.
///
/// In each half of four units, 32 bytes hold the nibbles of the first and third, and 32 those of the other two.
pub struct Q6K;

impl Format for Q6K {
    type Unit<S: Isa> = Halved<S>;
    const BYTES: usize = 210;
    const UNITS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl FnMut(usize, Halved<S>)) {
        // SAFETY: the caller's contract.
        unsafe {
            let (factors, scale) = (block.words(isa, 192), block.f16(isa, 208));
            for half in 0..2 {
                let high = block.eight_words(isa, 128 + 32 * half);
                unrolled!(side in [0, 1] {
                    let packed = block.eight_words(isa, 64 * half + 32 * side);
                    unrolled!(nibble in [0, 1] {
                        let (unit, word, byte) = (side + 2 * nibble, factors[2 * half + nibble], 2 * side as u32);
                        let quants = top_up(isa, nibbles(isa, packed, 4 * nibble as u32), &high, 2 * unit as u32, 3);
                        let factors = [word.spread_byte(byte), word.spread_byte(byte + 1)];
                        emit(4 * half + unit, Halved { quants, scale, factors });
                    });
                });
            }
        }
    }
}
