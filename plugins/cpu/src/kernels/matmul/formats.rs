//! Unpacks ggml's quantized block formats into vectors, for all rows of a row group at once.
//!
//! A sub-block is 32 weights. K-quant blocks have eight, and the other formats have one.

use super::activations::{ByteBlock, Encoding, GuardedBlock};
use super::scales::{Affine, Centred, Linear, Scales, Shifted, Signed};
use super::sources::Source;
use super::units::{Full, Halved, Narrow, One, PerRow, Unit};
use crate::isa::{Ints, Isa};
use crate::kernels::unrolled;

/// A callback that receives each unpacked unit, with `[sub-block, part]` as its position in the block.
pub trait Emit<U>: FnMut([usize; 2], U) {}

impl<U, F: FnMut([usize; 2], U)> Emit<U> for F {}

/// The accumulator type for the dot products with one block of weights.
pub type Dot<S, F> = <<F as Format>::Unit<S> as Unit<S, <F as Format>::ActivationBlock>>::Dot;

/// A quantized weight type: its block layout, and how the matmul kernels unpack it.
pub trait Format: 'static {
    /// A block of 32 quantized activations, in the [`ENCODING`](Self::ENCODING).
    type ActivationBlock;
    type Unit<S: Isa>: Unit<S, Self::ActivationBlock>;
    type Scales<S: Isa>: Scales<S, Self::ActivationBlock, Dot = Dot<S, Self>>;

    const ENCODING: Encoding;
    /// Bytes in a block.
    const BYTES: usize;
    /// Sub-blocks of 32 weights in a block.
    const SUB_BLOCKS: usize;

    /// Passes each unit of a block's quants to `emit`, in any order, and returns the block's scales.
    ///
    /// # Safety
    /// `block` must be readable for [`BYTES`](Self::BYTES) bytes in every row of its group.
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Self::Scales<S>;
}

/// Shifts right by `shift` bits, and keeps the bits of `mask` in each byte.
#[inline(always)]
fn bits<S: Isa>(isa: S, words: S::Ints, shift: u32, mask: u8) -> S::Ints {
    words.shift_right(shift) & isa.splat_word(u32::from_ne_bytes([mask; 4]))
}

/// The low (`nibble` = 0) or high (1) nibble of each byte.
#[inline(always)]
fn nibbles<S: Isa, const W: usize>(isa: S, mut packed: [S::Ints; W], nibble: usize) -> [S::Ints; W] {
    for word in 0..W {
        packed[word] = bits(isa, packed[word], 4 * nibble as u32, 15);
    }
    packed
}

/// Completes 5- or 6-bit quants: takes the bits `mask << from` of each byte of `high`, and puts them above the nibbles
/// in `low`.
#[inline(always)]
fn with_high_bits<S: Isa>(isa: S, mut low: [S::Ints; 4], high: &[S::Ints; 4], from: u32, mask: u8) -> [S::Ints; 4] {
    for word in 0..4 {
        let moved = if from < 4 { high[word].shift_left(4 - from) } else { high[word].shift_right(from - 4) };
        low[word] = low[word] | bits(isa, moved, 0, mask << 4);
    }
    low
}

/// Unpacks 32 4-bit weights: the low nibbles are the first 16, and the high nibbles the rest.
#[inline(always)]
fn four_bit_unit<S: Isa>(isa: S, packed: [S::Ints; 4]) -> Narrow<S, 8, One> {
    let ([a, b, c, d], [e, f, g, h]) = (nibbles(isa, packed, 0), nibbles(isa, packed, 1));
    Narrow { quants: [a, b, c, d, e, f, g, h], factor: One }
}

/// Unpacks 32 5-bit weights as two units of 16. `packed` has their nibbles, and `fifth` the fifth bit of each.
#[inline(always)]
fn emit_five_bit_units<S: Isa>(isa: S, packed: [S::Ints; 4], fifth: S::Ints, mut emit: impl Emit<Narrow<S, 4, One>>) {
    unrolled!(part in [0, 1] {
        let mut quants = nibbles(isa, packed, part);
        for word in 0..4 {
            quants[word] = quants[word] | fifth.spread_nibble((4 * part + word) as u32);
        }
        emit([0, part], Narrow { quants, factor: One });
    });
}

/// An F16 scale and 16 bytes of nibbles.
pub struct Q4_0;

impl Format for Q4_0 {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, One>;
    type Scales<S: Isa> = Centred<S, 1>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 18;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Centred<S, 1> {
        // SAFETY: the caller guarantees the block's 18 bytes, and these reads cover bytes 0..2 and 2..18.
        let (scale, packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2)) };
        emit([0, 0], four_bit_unit(isa, packed));
        Centred(scale)
    }
}

/// An F16 scale, a word with the fifth bits, and 16 bytes of nibbles. Quants are stored with a bias of 16.
pub struct Q5_0;

impl Format for Q5_0 {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, One>;
    type Scales<S: Isa> = Centred<S, 2>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 22;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Centred<S, 2> {
        // SAFETY: the caller guarantees the block's 22 bytes, and these reads cover bytes 0..2, 2..18 and 6..22.
        let (scale, [fifth, ..], packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2), block.words(isa, 6)) };
        emit_five_bit_units(isa, packed, fifth, emit);
        Centred(scale)
    }
}

/// As [`Q4_0`], with an F16 minimum after the scale.
pub struct Q4_1;

impl Format for Q4_1 {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, One>;
    type Scales<S: Isa> = Shifted<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 20;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Shifted<S> {
        // SAFETY: the caller makes the block readable, and these offsets lie within its 20 bytes.
        let (scale, min, packed) = unsafe { (block.f16(isa, 0), block.f16(isa, 2), block.words(isa, 4)) };
        emit([0, 0], four_bit_unit(isa, packed));
        Shifted::new(isa, scale, min)
    }
}

/// As [`Q5_0`], with an F16 minimum after the scale.
pub struct Q5_1;

impl Format for Q5_1 {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, One>;
    type Scales<S: Isa> = Shifted<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 24;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Shifted<S> {
        // SAFETY: the caller makes the block readable, and these offsets lie within its 24 bytes.
        let (scale, min, [fifth, ..], packed) =
            unsafe { (block.f16(isa, 0), block.f16(isa, 2), block.words(isa, 4), block.words(isa, 8)) };
        emit_five_bit_units(isa, packed, fifth, emit);
        Shifted::new(isa, scale, min)
    }
}

/// An F16 scale and 32 signed bytes.
pub struct Q8_0;

impl Format for Q8_0 {
    type ActivationBlock = GuardedBlock;
    type Unit<S: Isa> = Full<S>;
    type Scales<S: Isa> = Signed<S>;
    const ENCODING: Encoding = Encoding::Guarded;
    const BYTES: usize = 34;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Signed<S> {
        // SAFETY: the caller guarantees the block's 34 bytes, and these reads cover bytes 0..2 and 2..34.
        let (scale, mut quants) = unsafe { (block.f16(isa, 0), block.eight_words(isa, 2)) };
        for word in 0..8 {
            quants[word] = quants[word] ^ isa.splat_word(0x8080_8080);
        }
        emit([0, 0], Full { quants });
        Signed(scale)
    }
}

/// Laid out like [`Q4_0`], but each nibble indexes a table of 16 non-uniform values.
pub struct Iq4Nl;

impl Iq4Nl {
    const STEPS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
}

impl Format for Iq4Nl {
    type ActivationBlock = GuardedBlock;
    type Unit<S: Isa> = Full<S>;
    type Scales<S: Isa> = Signed<S>;
    const ENCODING: Encoding = Encoding::Guarded;
    const BYTES: usize = 18;
    const SUB_BLOCKS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Signed<S> {
        // SAFETY: the caller guarantees the block's 18 bytes, and these reads cover bytes 0..2 and 2..18.
        let (scale, packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2)) };
        let ([a, b, c, d], [e, f, g, h]) = (nibbles(isa, packed, 0), nibbles(isa, packed, 1));
        let raised = u128::from_ne_bytes(bytemuck::cast(Self::STEPS)) ^ u128::from_ne_bytes([0x80; 16]);
        let mut quants = [a, b, c, d, e, f, g, h];
        for word in 0..8 {
            quants[word] = quants[word].look_up(raised.to_ne_bytes());
        }
        emit([0, 0], Full { quants });
        Signed(scale)
    }
}

/// The first 16 bytes of a Q4_K or Q5_K block: two F16 super-block scales, then a 6-bit scale and a 6-bit minimum for
/// each of the eight sub-blocks.
struct Header<S: Isa> {
    /// The sub-block scales, one in each byte.
    factors: [S::Ints; 2],
    mins: [S::Ints; 2],
}

impl<S: Isa> Header<S> {
    /// # Safety
    /// `block` must be readable for 20 bytes in every row: the load reaches one word past the header.
    #[inline(always)]
    unsafe fn read(isa: S, block: impl Source) -> Self {
        // SAFETY: this reads bytes 4..20, within the 20 that the caller guarantees.
        let [factors, mins, rest, _] = unsafe { block.words(isa, 4) };
        // Sub-blocks 4 to 7 have their low nibbles in `rest`, and their top two bits above the values of 0 to 3.
        Self {
            factors: [bits(isa, factors, 0, 63), bits(isa, rest, 0, 15) | bits(isa, factors, 2, 48)],
            mins: [bits(isa, mins, 0, 63), bits(isa, rest, 4, 15) | bits(isa, mins, 2, 48)],
        }
    }

    #[inline(always)]
    fn factor(&self, sub: usize) -> PerRow<S> {
        PerRow(self.factors[sub / 4].spread_byte(sub as u32 % 4))
    }

    /// # Safety
    /// `block` must be readable for 4 bytes in every row.
    #[inline(always)]
    unsafe fn scales(&self, isa: S, block: impl Source) -> Affine<S> {
        // SAFETY: the two F16 scales are the 4 bytes that the caller guarantees.
        let (scale, eighth) = unsafe { (block.f16(isa, 0), block.f16(isa, 2) * isa.splat(0.125)) };
        let mut eighths_of_mins = [eighth; 8];
        unrolled!(sub in [0, 1, 2, 3, 4, 5, 6, 7] {
            let min = self.mins[sub / 4].shift_right(8 * (sub as u32 % 4)) & isa.splat_word(255);
            eighths_of_mins[sub] = min.to_floats() * eighth;
        });
        Affine { linear: Linear(scale), eighths_of_mins }
    }
}

/// A [`Header`], then 32 bytes of nibbles for each pair of sub-blocks.
pub struct Q4K;

impl Format for Q4K {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, PerRow<S>>;
    type Scales<S: Isa> = Affine<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 144;
    const SUB_BLOCKS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Affine<S> {
        // SAFETY: the caller guarantees the block's 144 bytes. The last read covers bytes 112..144.
        unsafe {
            let header = Header::read(isa, block);
            unrolled!(pair in [0, 1, 2, 3] {
                let packed = block.eight_words(isa, 16 + 32 * pair);
                unrolled!(nibble in [0, 1] {
                    let sub = 2 * pair + nibble;
                    emit([sub, 0], Narrow { quants: nibbles(isa, packed, nibble), factor: header.factor(sub) });
                });
            });
            header.scales(isa, block)
        }
    }
}

/// Like [`Q4K`], with 32 more bytes before the nibbles. Their bit `s` is the fifth bit of the quants of sub-block `s`.
pub struct Q5K;

impl Format for Q5K {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, PerRow<S>>;
    type Scales<S: Isa> = Affine<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 176;
    const SUB_BLOCKS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Affine<S> {
        // SAFETY: the caller guarantees the block's 176 bytes. The last read covers bytes 160..176.
        unsafe {
            let header = Header::read(isa, block);
            unrolled!(part in [0, 1] {
                let fifth = block.words(isa, 16 + 16 * part);
                unrolled!(pair in [0, 1, 2, 3] {
                    let packed = block.words(isa, 48 + 32 * pair + 16 * part);
                    unrolled!(nibble in [0, 1] {
                        let sub = 2 * pair + nibble;
                        let quants = with_high_bits(isa, nibbles(isa, packed, nibble), &fifth, sub as u32, 1);
                        emit([sub, part], Narrow { quants, factor: header.factor(sub) });
                    });
                });
            });
            header.scales(isa, block)
        }
    }
}

/// 128 bytes of nibbles, 64 bytes of high bits, 16 signed 8-bit scales and an F16 super-block scale.
///
/// Each half of the block has four sub-blocks. 32 bytes hold the nibbles of the first and third, and the next 32 bytes
/// those of the second and fourth.
pub struct Q6K;

impl Format for Q6K {
    type ActivationBlock = ByteBlock;
    type Unit<S: Isa> = Halved<S>;
    type Scales<S: Isa> = Linear<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 210;
    const SUB_BLOCKS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Linear<S> {
        // SAFETY: the caller guarantees the block's 210 bytes. The furthest read is the F16 at bytes 208..210.
        unsafe {
            let factors = block.words(isa, 192);
            unrolled!(quarter in [0, 1, 2, 3] {
                let (half, part) = (quarter / 2, quarter % 2);
                let high = block.words(isa, 128 + 16 * quarter);
                unrolled!(side in [0, 1] {
                    let packed = block.words(isa, 64 * half + 32 * side + 16 * part);
                    unrolled!(nibble in [0, 1] {
                        let sub = side + 2 * nibble;
                        let quants = with_high_bits(isa, nibbles(isa, packed, nibble), &high, 2 * sub as u32, 3);
                        let factor = PerRow(factors[2 * half + nibble].spread_byte((2 * side + part) as u32));
                        emit([4 * half + sub, part], Halved { quants, factor });
                    });
                });
            });
            Linear(block.f16(isa, 208))
        }
    }
}
