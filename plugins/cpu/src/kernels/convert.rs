//! Rows from one element type to another.

use super::vectorized;
use crate::isa::{Floats, Isa, MAX_LANES};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::half::bf16;
use std::ptr::copy_nonoverlapping;

/// A floating-point type that weights and caches come in.
pub trait Float: 'static {
    type Bits: Copy + Default;

    /// # Safety
    /// `from` is valid for a vector.
    unsafe fn load<S: Isa>(isa: S, from: *const Self::Bits) -> S::Floats;

    /// Fewer values than a vector, and zeros.
    ///
    /// # Safety
    /// `from` is valid for `count` values.
    #[inline(always)]
    unsafe fn load_first<S: Isa>(isa: S, from: *const Self::Bits, count: usize) -> S::Floats {
        let mut padded = [Self::Bits::default(); MAX_LANES];
        // SAFETY: the caller's contract.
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
                // SAFETY: the caller's contract.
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

/// Writes a number of elements as floats. Both pointers have to be valid for them, and may not overlap.
pub type Decode<S> = unsafe fn(S, *const u8, *mut f32, usize);

/// For the types that a key and value cache usually has.
pub fn decoder<S: Isa>(ty: Type) -> Option<Decode<S>> {
    Some(match ty {
        Type::F32 => widen::<S, F32>,
        Type::F16 => widen::<S, F16>,
        Type::BF16 => widen::<S, Bf16>,
        Type::Q8_0 => decode_q8_0::<S>,
        Type::Q4_0 => decode_q4_0::<S>,
        _ => return None,
    })
}

/// # Safety
/// See [`Decode`].
pub unsafe fn widen<S: Isa, T: Float>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    let (from, whole) = (from.cast::<T::Bits>(), len - len % S::LANES);
    // SAFETY: the caller's contract.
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

/// Writes 32 bytes times the F16 at `scale`.
#[inline(always)]
unsafe fn scale_block<S: Isa>(isa: S, scale: *const u8, quants: *const i8, to: *mut f32) {
    // SAFETY: the caller's contract.
    unsafe {
        let scale = isa.load_f16([scale.cast::<u16>().read_unaligned(); 32].as_ptr());
        for vector in 0..32 / S::LANES {
            (isa.load_i8(quants.add(vector * S::LANES)) * scale).store(to.add(vector * S::LANES));
        }
    }
}

unsafe fn decode_q8_0<S: Isa>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            for block in 0..len / 32 {
                scale_block(isa, from.add(block * 34), from.add(block * 34 + 2).cast(), to.add(block * 32));
            }
        });
    }
}

unsafe fn decode_q4_0<S: Isa>(isa: S, from: *const u8, to: *mut f32, len: usize) {
    // SAFETY: the caller's contract.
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

/// Writes floats as a type that [`is_float`].
///
/// # Safety
/// Both pointers are valid for `len` elements.
pub unsafe fn narrow<S: Isa>(isa: S, from: *const f32, ty: Type, to: *mut u8, len: usize) {
    let (halves, whole) = (to.cast::<u16>(), len - len % S::LANES);
    // SAFETY: the caller's contract.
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
