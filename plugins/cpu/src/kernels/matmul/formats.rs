//! ggml's block formats, unpacked a group of rows at a time.

use super::inputs::{ByteBlock, Encoding, GuardedBlock};
use super::scales::{Affine, Centred, Linear, Scales, Shifted, Signed};
use super::sources::Source;
use super::units::{Full, Halved, Narrow, One, PerRow, Unit};
use crate::isa::{Ints, Isa};
use crate::kernels::unrolled;

pub trait Emit<U>: FnMut([usize; 2], U) {}

impl<U, F: FnMut([usize; 2], U)> Emit<U> for F {}

/// What the products with one block of weights are summed in.
pub type Dot<S, F> = <<F as Format>::Unit<S> as Unit<S, <F as Format>::Input>>::Dot;

pub trait Format: 'static {
    /// 32 values of an input, in the [`ENCODING`](Self::ENCODING).
    type Input;
    type Unit<S: Isa>: Unit<S, Self::Input>;
    type Scales<S: Isa>: Scales<S, Self::Input, Dot = Dot<S, Self>>;

    const ENCODING: Encoding;
    /// Bytes in a block.
    const BYTES: usize;
    /// Runs of 32 weights in a block.
    const RUNS: usize;

    /// Gives each unit of a block with the numbers of its run and its part, in any order, and then the block's scales.
    ///
    /// # Safety
    /// The source is readable.
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Self::Scales<S>;
}

/// The bits of `mask` in each byte, after a shift to the right.
#[inline(always)]
fn bits<S: Isa>(isa: S, words: S::Ints, shift: u32, mask: u8) -> S::Ints {
    words.shift_right(shift) & isa.splat_word(u32::from_ne_bytes([mask; 4]))
}

/// The low or the high nibble of each byte.
#[inline(always)]
fn nibbles<S: Isa, const W: usize>(isa: S, mut packed: [S::Ints; W], nibble: usize) -> [S::Ints; W] {
    for word in 0..W {
        packed[word] = bits(isa, packed[word], 4 * nibble as u32, 15);
    }
    packed
}

/// Puts some bits of each byte of `high`, from bit `from` on, above the nibbles.
#[inline(always)]
fn top_up<S: Isa>(isa: S, mut low: [S::Ints; 4], high: &[S::Ints; 4], from: u32, mask: u8) -> [S::Ints; 4] {
    for word in 0..4 {
        let moved = if from < 4 { high[word].shift_left(4 - from) } else { high[word].shift_right(from - 4) };
        low[word] = low[word] | bits(isa, moved, 0, mask << 4);
    }
    low
}

/// 32 weights: the low nibbles, then the high ones.
#[inline(always)]
fn four_bit_run<S: Isa>(isa: S, packed: [S::Ints; 4]) -> Narrow<S, 8, One> {
    let ([a, b, c, d], [e, f, g, h]) = (nibbles(isa, packed, 0), nibbles(isa, packed, 1));
    Narrow { quants: [a, b, c, d, e, f, g, h], factor: One }
}

/// The same in two parts, with a word that holds each weight's fifth bit.
#[inline(always)]
fn emit_five_bit_run<S: Isa>(isa: S, packed: [S::Ints; 4], fifth: S::Ints, mut emit: impl Emit<Narrow<S, 4, One>>) {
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
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, One>;
    type Scales<S: Isa> = Centred<S, 1>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 18;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Centred<S, 1> {
        // SAFETY: the caller's contract.
        let (scale, packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2)) };
        emit([0, 0], four_bit_run(isa, packed));
        Centred(scale)
    }
}

/// An F16 scale, a word with the fifth bits and 16 bytes of nibbles. Weights are stored 16 too high.
pub struct Q5_0;

impl Format for Q5_0 {
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, One>;
    type Scales<S: Isa> = Centred<S, 2>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 22;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Centred<S, 2> {
        // SAFETY: the caller's contract.
        let (scale, [fifth, ..], packed) = unsafe { (block.f16(isa, 0), block.words(isa, 2), block.words(isa, 6)) };
        emit_five_bit_run(isa, packed, fifth, emit);
        Centred(scale)
    }
}

/// As [`Q4_0`], with an F16 minimum after the scale.
pub struct Q4_1;

impl Format for Q4_1 {
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, One>;
    type Scales<S: Isa> = Shifted<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 20;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Shifted<S> {
        // SAFETY: the caller makes the block readable, and these offsets lie within its 20 bytes.
        let (scale, min, packed) = unsafe { (block.f16(isa, 0), block.f16(isa, 2), block.words(isa, 4)) };
        emit([0, 0], four_bit_run(isa, packed));
        Shifted::new(isa, scale, min)
    }
}

/// As [`Q5_0`], with an F16 minimum after the scale.
pub struct Q5_1;

impl Format for Q5_1 {
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, One>;
    type Scales<S: Isa> = Shifted<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 24;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, emit: impl Emit<Self::Unit<S>>) -> Shifted<S> {
        // SAFETY: the caller makes the block readable, and these offsets lie within its 24 bytes.
        let (scale, min, [fifth, ..], packed) =
            unsafe { (block.f16(isa, 0), block.f16(isa, 2), block.words(isa, 4), block.words(isa, 8)) };
        emit_five_bit_run(isa, packed, fifth, emit);
        Shifted::new(isa, scale, min)
    }
}

/// An F16 scale and 32 signed bytes.
pub struct Q8_0;

impl Format for Q8_0 {
    type Input = GuardedBlock;
    type Unit<S: Isa> = Full<S>;
    type Scales<S: Isa> = Signed<S>;
    const ENCODING: Encoding = Encoding::Guarded;
    const BYTES: usize = 34;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Signed<S> {
        // SAFETY: the caller's contract.
        let (scale, mut quants) = unsafe { (block.f16(isa, 0), block.eight_words(isa, 2)) };
        for word in 0..8 {
            quants[word] = quants[word] ^ isa.splat_word(0x8080_8080);
        }
        emit([0, 0], Full { quants });
        Signed(scale)
    }
}

/// As [`Q4_0`], but a nibble picks one of 16 uneven steps.
pub struct Iq4Nl;

impl Iq4Nl {
    const STEPS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
}

impl Format for Iq4Nl {
    type Input = GuardedBlock;
    type Unit<S: Isa> = Full<S>;
    type Scales<S: Isa> = Signed<S>;
    const ENCODING: Encoding = Encoding::Guarded;
    const BYTES: usize = 18;
    const RUNS: usize = 1;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Signed<S> {
        // SAFETY: the caller's contract.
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

/// The first 16 bytes of Q4_K and Q5_K: two F16, which multiply eight scales and eight minimums of 6 bits.
struct Header<S: Isa> {
    /// A byte for each run.
    factors: [S::Ints; 2],
    mins: [S::Ints; 2],
}

impl<S: Isa> Header<S> {
    #[inline(always)]
    unsafe fn read(isa: S, block: impl Source) -> Self {
        // SAFETY: the caller's contract.
        let [factors, mins, rest, _] = unsafe { block.words(isa, 4) };
        // The last four of each have their low nibbles in `rest`, and their high bits above the first four.
        Self {
            factors: [bits(isa, factors, 0, 63), bits(isa, rest, 0, 15) | bits(isa, factors, 2, 48)],
            mins: [bits(isa, mins, 0, 63), bits(isa, rest, 4, 15) | bits(isa, mins, 2, 48)],
        }
    }

    #[inline(always)]
    fn factor(&self, run: usize) -> PerRow<S> {
        PerRow(self.factors[run / 4].spread_byte(run as u32 % 4))
    }

    #[inline(always)]
    unsafe fn scales(&self, isa: S, block: impl Source) -> Affine<S> {
        // SAFETY: the caller's contract.
        let (scale, eighth) = unsafe { (block.f16(isa, 0), block.f16(isa, 2) * isa.splat(0.125)) };
        let mut eighths_of_mins = [eighth; 8];
        unrolled!(run in [0, 1, 2, 3, 4, 5, 6, 7] {
            let min = self.mins[run / 4].shift_right(8 * (run as u32 % 4)) & isa.splat_word(255);
            eighths_of_mins[run] = min.to_floats() * eighth;
        });
        Affine { linear: Linear(scale), eighths_of_mins }
    }
}

/// A [`Header`], then 32 bytes of nibbles for each two runs.
pub struct Q4K;

impl Format for Q4K {
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 8, PerRow<S>>;
    type Scales<S: Isa> = Affine<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 144;
    const RUNS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Affine<S> {
        // SAFETY: the caller's contract.
        unsafe {
            let header = Header::read(isa, block);
            unrolled!(pair in [0, 1, 2, 3] {
                let packed = block.eight_words(isa, 16 + 32 * pair);
                unrolled!(nibble in [0, 1] {
                    let run = 2 * pair + nibble;
                    emit([run, 0], Narrow { quants: nibbles(isa, packed, nibble), factor: header.factor(run) });
                });
            });
            header.scales(isa, block)
        }
    }
}

/// As [`Q4K`], with 32 bytes before the nibbles whose bit `r` is the fifth of run `r`.
pub struct Q5K;

impl Format for Q5K {
    type Input = ByteBlock;
    type Unit<S: Isa> = Narrow<S, 4, PerRow<S>>;
    type Scales<S: Isa> = Affine<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 176;
    const RUNS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Affine<S> {
        // SAFETY: the caller's contract.
        unsafe {
            let header = Header::read(isa, block);
            unrolled!(part in [0, 1] {
                let fifth = block.words(isa, 16 + 16 * part);
                unrolled!(pair in [0, 1, 2, 3] {
                    let packed = block.words(isa, 48 + 32 * pair + 16 * part);
                    unrolled!(nibble in [0, 1] {
                        let run = 2 * pair + nibble;
                        let quants = top_up(isa, nibbles(isa, packed, nibble), &fifth, run as u32, 1);
                        emit([run, part], Narrow { quants, factor: header.factor(run) });
                    });
                });
            });
            header.scales(isa, block)
        }
    }
}

/// 128 bytes of nibbles, 64 of high bits, 16 signed factors and an F16 scale.
///
/// In each half of four runs, 32 bytes hold the nibbles of the first and third, and 32 those of the other two.
pub struct Q6K;

impl Format for Q6K {
    type Input = ByteBlock;
    type Unit<S: Isa> = Halved<S>;
    type Scales<S: Isa> = Linear<S>;
    const ENCODING: Encoding = Encoding::Bytes;
    const BYTES: usize = 210;
    const RUNS: usize = 8;

    #[inline(always)]
    unsafe fn unpack<S: Isa>(isa: S, block: impl Source, mut emit: impl Emit<Self::Unit<S>>) -> Linear<S> {
        // SAFETY: the caller's contract.
        unsafe {
            let factors = block.words(isa, 192);
            unrolled!(quarter in [0, 1, 2, 3] {
                let (half, part) = (quarter / 2, quarter % 2);
                let high = block.words(isa, 128 + 16 * quarter);
                unrolled!(side in [0, 1] {
                    let packed = block.words(isa, 64 * half + 32 * side + 16 * part);
                    unrolled!(nibble in [0, 1] {
                        let run = side + 2 * nibble;
                        let quants = top_up(isa, nibbles(isa, packed, nibble), &high, 2 * run as u32, 3);
                        let factor = PerRow(factors[2 * half + nibble].spread_byte((2 * side + part) as u32));
                        emit([4 * half + run, part], Halved { quants, factor });
                    });
                });
            });
            Linear(block.f16(isa, 208))
        }
    }
}
