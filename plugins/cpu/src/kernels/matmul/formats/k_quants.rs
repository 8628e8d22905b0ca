//! The K-quants, whose blocks hold 256 weights in eight sub-blocks.

use super::{Emit, Format, bits, nibbles};
use crate::isa::{Ints, Isa};
use crate::kernels::matmul::activations::{ByteBlock, Encoding};
use crate::kernels::matmul::scales::{Affine, Linear};
use crate::kernels::matmul::sources::Source;
use crate::kernels::matmul::units::{Halved, Narrow, PerRow};
use crate::kernels::unrolled;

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
