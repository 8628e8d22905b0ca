//! Converts rows between F32 and other element types.

use super::vectorized;
use crate::isa::{Floats, Isa, MAX_LANES};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::half::bf16;
use std::ptr::copy_nonoverlapping;

/// A floating-point element type of weights or of the KV cache.
pub trait Float: 'static {
    type Bits: Copy + Default;

    /// Loads one vector, converted to F32.
    ///
    /// # Safety
    /// `from` must be readable for `S::LANES` elements.
    unsafe fn load<S: Isa>(isa: S, from: *const Self::Bits) -> S::Floats;

    /// Loads `count` elements as F32, and zeroes the remaining lanes.
    ///
    /// # Safety
    /// `count` must be less than `S::LANES`, and `from` must be readable for `count` elements.
    #[inline(always)]
    unsafe fn load_first<S: Isa>(isa: S, from: *const Self::Bits, count: usize) -> S::Floats {
        let mut padded = [Self::Bits::default(); MAX_LANES];
        // SAFETY: the caller guarantees `count` readable elements, fewer than a vector. `padded` holds a vector.
        unsafe {
            copy_nonoverlapping(from, padded.as_mut_ptr(), count);
            Self::load(isa, padded.as_ptr())
        }
    }
}

macro_rules! floats {
    ($($name:ident: $bits:ty, $load:ident;)*) => {$(
        pub struct $name;

        impl Float for $name {
            type Bits = $bits;

            #[inline(always)]
            unsafe fn load<S: Isa>(isa: S, from: *const $bits) -> S::Floats {
                // SAFETY: the caller guarantees `S::LANES` readable elements, which is what the load reads.
                unsafe { isa.$load(from) }
            }
        }
    )*};
}

floats! {
    F32: f32, load;
    F16: u16, load_f16;
    Bf16: u16, load_bf16;
}

pub fn is_float(ty: Type) -> bool {
    matches!(ty, Type::F32 | Type::F16 | Type::BF16)
}

/// Decodes a row to F32. The arguments are the instruction set, `from`, `to` and the number of elements.
///
/// # Safety
/// The number must be whole blocks of the type. Both pointers must be valid for that many elements, and not overlap.
pub type Decode<S> = unsafe fn(S, *const u8, *mut f32, usize);

/// The SIMD decoder for a type, if there is one. The usual KV cache types are covered.
pub fn decoder<S: Isa>(ty: Type) -> Option<Decode<S>> {
    Some(match ty {
        Type::F32 => widen::<S, F32>,
        Type::F16 => widen::<S, F16>,
        Type::BF16 => widen::<S, Bf16>,
        Type::Q8_0 => decode_q8_0::<S>,
        Type::Q4_0 => decode_q4_0::<S>,
        Type::Q4_1 => decode_with_minimum::<S, false>,
        Type::Q5_1 => decode_with_minimum::<S, true>,
        _ => return None,
    })
}

/// Converts `len` elements of type `T` to F32.
///
/// # Safety
/// `from` must be readable and `to` writable for `len` elements, and they must not overlap.
pub unsafe fn widen<S: Isa, T: Float>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    let (from, whole) = (from.cast::<T::Bits>(), len - len % S::LANES);
    // SAFETY: the caller guarantees `len` elements at both pointers. The tail uses a partial load and store.
    unsafe {
        vectorized!(isa, {
            for vector in 0..len / S::LANES {
                T::load(isa, from.add(vector * S::LANES)).store(to.add(vector * S::LANES));
            }
            if whole < len {
                T::load_first(isa, from.add(whole), len - whole).store_first(to.add(whole), len - whole);
            }
        });
    }
}

/// Dequantizes one block: 32 signed bytes times an F16 scale.
///
/// # Safety
/// `scale` must be readable for 2 bytes and `quants` for 32, and `to` must be writable for 32 floats.
#[inline(always)]
unsafe fn scale_block<S: Isa>(isa: S, scale: *const u8, quants: *const i8, to: *mut f32) {
    // SAFETY: the loop covers the 32 quants and floats that the caller guarantees. The F16 vector is loaded from a
    // local array of 32 copies.
    unsafe {
        let scale = isa.load_f16([scale.cast::<u16>().read_unaligned(); 32].as_ptr());
        for vector in 0..32 / S::LANES {
            (isa.load_i8(quants.add(vector * S::LANES)) * scale).store(to.add(vector * S::LANES));
        }
    }
}

/// # Safety
/// `from` must be readable for `len / 32` Q8_0 blocks, and `to` must be writable for `len` floats.
unsafe fn decode_q8_0<S: Isa>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    // SAFETY: the caller guarantees `len / 32` blocks, each a 2-byte scale and 32 quants, and room for their floats.
    unsafe {
        vectorized!(isa, {
            for block in 0..len / 32 {
                scale_block(isa, from.add(block * 34), from.add(block * 34 + 2).cast(), to.add(block * 32));
            }
        });
    }
}

/// # Safety
/// `from` must be readable for `len / 32` Q4_0 blocks, and `to` must be writable for `len` floats.
unsafe fn decode_q4_0<S: Isa>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    // SAFETY: the caller guarantees `len / 32` blocks, each a 2-byte scale and 16 bytes of nibbles, and room for their
    // floats.
    unsafe {
        vectorized!(isa, {
            for block in 0..len / 32 {
                let (nibbles, mut quants) = (from.add(block * 18 + 2).cast::<[u8; 16]>().read(), [0i8; 32]);
                for at in 0..16 {
                    quants[at] = (nibbles[at] & 15) as i8 - 8;
                    quants[at + 16] = (nibbles[at] >> 4) as i8 - 8;
                }
                scale_block(isa, from.add(block * 18), quants.as_ptr(), to.add(block * 32));
            }
        });
    }
}

/// Decodes Q4_1, or Q5_1 if the blocks have a word of fifth bits. The stock plugin's attention overflows on large
/// queries with keys of these types, as its matmul does.
///
/// # Safety
/// `from` must be readable for `len / 32` blocks of that type, and `to` must be writable for `len` floats.
unsafe fn decode_with_minimum<S: Isa, const HAS_FIFTH_BITS: bool>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    let nibbles_at = if HAS_FIFTH_BITS { 8 } else { 4 };
    // SAFETY: the caller guarantees `len / 32` blocks and room for their floats. A block is an F16 scale, an F16
    // minimum, 4 bytes of fifth bits if it has them, and 16 bytes of nibbles.
    unsafe {
        vectorized!(isa, {
            for block in 0..len / 32 {
                let (from, to) = (from.add(block * (nibbles_at + 16)), to.add(block * 32));
                let (nibbles, mut quants) = (from.add(nibbles_at).cast::<[u8; 16]>().read(), [0i8; 32]);
                for at in 0..16 {
                    (quants[at], quants[at + 16]) = ((nibbles[at] & 15) as i8, (nibbles[at] >> 4) as i8);
                }
                if HAS_FIFTH_BITS {
                    let fifth_bits = from.add(4).cast::<[u8; 4]>().read();
                    for byte in 0..4 {
                        // Copies the byte eight times, keeps bit `i` of copy `i`, and carries that into bit 7.
                        let kept = (u64::from(fifth_bits[byte]) * 0x0101_0101_0101_0101) & 0x8040_2010_0804_0201;
                        let sixteens = ((kept + 0x7F7F_7F7F_7F7F_7F7F) & 0x8080_8080_8080_8080) >> 3;
                        let eight = quants.as_mut_ptr().add(8 * byte).cast::<u64>();
                        eight.write_unaligned(eight.read_unaligned() | sixteens.to_le());
                    }
                }
                let scale = isa.load_f16([from.cast::<u16>().read_unaligned(); 32].as_ptr());
                let minimum = isa.load_f16([from.add(2).cast::<u16>().read_unaligned(); 32].as_ptr());
                for vector in 0..32 / S::LANES {
                    let values = isa.load_i8(quants.as_ptr().add(vector * S::LANES));
                    values.mul_add(scale, minimum).store(to.add(vector * S::LANES));
                }
            }
        });
    }
}

/// Converts `len` floats to `ty`, which must be a type for which [`is_float`] holds.
///
/// # Safety
/// `from` must be readable for `len` floats, and `to` must be writable for `len` elements of `ty`.
pub unsafe fn narrow<S: Isa>(isa: S, from: *const f32, ty: Type, to: *mut u8, len: usize) {
    let (halves, whole) = (to.cast::<u16>(), len - len % S::LANES);
    // SAFETY: the caller guarantees `len` elements at both pointers. The F16 tail stores its vector to a local array.
    unsafe {
        match ty {
            Type::F32 => std::ptr::copy(from, to.cast(), len),
            Type::F16 => vectorized!(isa, {
                for vector in 0..len / S::LANES {
                    isa.load(from.add(vector * S::LANES)).store_f16(halves.add(vector * S::LANES));
                }
                for at in whole..len {
                    let mut copies = [0; MAX_LANES];
                    isa.splat(*from.add(at)).store_f16(copies.as_mut_ptr());
                    *halves.add(at) = copies[0];
                }
            }),
            Type::BF16 => vectorized!(isa, {
                for at in 0..len {
                    *halves.add(at) = bf16::from_f32(*from.add(at)).to_bits();
                }
            }),
            _ => unreachable!("{ty} was declined"),
        }
    }
}
