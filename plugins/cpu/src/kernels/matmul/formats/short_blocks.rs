//! The formats whose blocks hold 32 weights.

use super::{Emit, Format, nibbles};
use crate::isa::{Ints, Isa};
use crate::kernels::matmul::activations::{ByteBlock, Encoding, GuardedBlock};
use crate::kernels::matmul::scales::{Centred, Shifted, Signed};
use crate::kernels::matmul::sources::Source;
use crate::kernels::matmul::units::{Full, Narrow, One};
use crate::kernels::unrolled;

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
