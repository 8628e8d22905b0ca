//! Tensor element types. Their numbers are stored in GGUF files, so they are the same in every release.

use crate::Core;
use crate::sys::ggml_type_traits;
use std::ffi::{CStr, c_int};
use std::fmt;

/// A `ggml_type`. A newer core may have types beyond the constants here, and [`TypeInfo`] describes those too.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Type(pub c_int);

macro_rules! types {
    ($($name:ident = $number:literal),* $(,)?) => {
        impl Type {
            $(#[doc = concat!("`GGML_TYPE_", stringify!($name), "`")] pub const $name: Self = Self($number);)*

            /// Every type that has a constant. An older core lacks the last few.
            pub const KNOWN: &[Self] = &[$(Self::$name),*];

            /// The constant's name, such as `Q4_K`.
            pub const fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($number => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

types! {
    F32 = 0, F16 = 1, Q4_0 = 2, Q4_1 = 3, Q5_0 = 6, Q5_1 = 7, Q8_0 = 8, Q8_1 = 9,
    Q2_K = 10, Q3_K = 11, Q4_K = 12, Q5_K = 13, Q6_K = 14, Q8_K = 15,
    IQ2_XXS = 16, IQ2_XS = 17, IQ3_XXS = 18, IQ1_S = 19, IQ4_NL = 20, IQ3_S = 21, IQ2_S = 22, IQ4_XS = 23,
    I8 = 24, I16 = 25, I32 = 26, I64 = 27, F64 = 28, IQ1_M = 29, BF16 = 30, TQ1_0 = 34, TQ2_0 = 35,
    MXFP4 = 39, NVFP4 = 40, Q1_0 = 41, Q2_0 = 42, F8_E4M3 = 43,
}

impl fmt::Display for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            Some(name) => formatter.pad(name),
            None => write!(formatter, "type {}", self.0),
        }
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// A core's description of a type: its block size, and its scalar dequantizer (decoder) and quantizer (encoder).
#[derive(Clone, Copy)]
pub struct TypeInfo {
    ty: Type,
    traits: &'static ggml_type_traits,
    core: &'static Core,
}

// SAFETY: the traits are a constant table in the core, which is never unloaded, so any thread may hold the reference.
unsafe impl Send for TypeInfo {}
// SAFETY: the table is never written, and the decoders and encoders keep no state between calls.
unsafe impl Sync for TypeInfo {}

impl TypeInfo {
    /// Looks up a type in the core.
    ///
    /// # Safety
    /// The core has this type: it was seen on a real tensor, or its number is at most that of [`Type::MXFP4`]. For any
    /// other number, a core either aborts or reads out of bounds.
    pub unsafe fn new(core: &'static Core, ty: Type) -> Self {
        // SAFETY: the caller guarantees that the core has the type, so the result points into a static table of the
        // core, which is never unloaded.
        Self { ty, traits: unsafe { &*(core.api().ggml_get_type_traits)(ty.0) }, core }
    }

    /// The type that this describes.
    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The core's name for the type, such as `q4_K`.
    pub fn name(&self) -> &'static str {
        if self.traits.type_name.is_null() {
            return "?";
        }
        // SAFETY: the pointer is not NULL, so it points to a string literal in the core, which is never unloaded.
        unsafe { CStr::from_ptr(self.traits.type_name) }.to_str().unwrap_or("?")
    }

    /// The number of elements in one block: 1 for unquantized types, and 0 for a type number that ggml has retired.
    pub fn block_len(&self) -> usize {
        self.traits.blck_size as usize
    }

    /// Bytes in one block.
    pub fn block_bytes(&self) -> usize {
        self.traits.type_size
    }

    /// The size in bytes of `elements` consecutive elements.
    pub fn row_bytes(&self, elements: usize) -> usize {
        elements / self.block_len() * self.block_bytes()
    }

    /// Whether ggml counts the type as quantized.
    pub fn is_quantized(&self) -> bool {
        self.traits.is_quantized
    }

    /// Whether the core has a decoder. It has none for F32 and the integer types.
    pub fn can_decode(&self) -> bool {
        self.traits.to_float.is_some()
    }

    /// Whether the core has an encoder that needs no importance matrix.
    pub fn can_encode(&self) -> bool {
        self.traits.from_float_ref.is_some()
    }

    /// Dequantizes whole blocks to F32.
    ///
    /// # Panics
    /// If [`can_decode`](Self::can_decode) is false, the lengths do not match, or `blocks` is misaligned.
    pub fn decode(&self, blocks: &[u8], values: &mut [f32]) {
        let to_float = self.traits.to_float.unwrap_or_else(|| panic!("the core cannot decode {}", self.ty));
        self.check_blocks(blocks, values.len());
        // SAFETY: `check_blocks` asserted that `blocks` is aligned and holds exactly `values.len()` elements.
        unsafe { to_float(blocks.as_ptr().cast(), values.as_mut_ptr(), values.len() as i64) }
    }

    /// Returns the first value that [`encode`](Self::encode) would refuse.
    ///
    /// ggml's quantizers for IQ2_S, IQ3_XXS and IQ3_S abort the process on NaN, and on a magnitude whose squared error
    /// overflows. So for these types NaN and magnitudes above 10⁸, which their blocks cannot represent anyway, are
    /// refused.
    pub fn first_unencodable(&self, values: &[f32]) -> Option<f32> {
        self.is_lattice().then(|| values.iter().copied().find(|value| !(-1e8..=1e8).contains(value)))?
    }

    /// Whether the type's quantizer searches a lattice of points, whose tables `ggml_quantize_init` must build first.
    fn is_lattice(&self) -> bool {
        matches!(self.ty, Type::IQ2_S | Type::IQ3_XXS | Type::IQ3_S)
    }

    /// Quantizes whole blocks with the core's reference quantizer.
    ///
    /// # Panics
    /// If [`can_encode`](Self::can_encode) is false, [a value cannot be encoded](Self::first_unencodable), the lengths
    /// do not match, or `blocks` is misaligned.
    pub fn encode(&self, values: &[f32], blocks: &mut [u8]) {
        let from_float = self.traits.from_float_ref.unwrap_or_else(|| panic!("the core cannot encode {}", self.ty));
        self.check_blocks(blocks, values.len());
        if let Some(value) = self.first_unencodable(values) {
            panic!("{} cannot hold {value}", self.ty);
        }
        // SAFETY: `check_blocks` asserted that `blocks` is aligned and holds exactly `values.len()` elements, and the
        // lattice tables are built before the quantizer runs.
        unsafe {
            if self.is_lattice() {
                (self.core.api().ggml_quantize_init)(self.ty.0);
            }
            from_float(values.as_ptr(), blocks.as_mut_ptr().cast(), values.len() as i64);
        }
    }

    fn check_blocks(&self, blocks: &[u8], elements: usize) {
        assert!(
            elements.is_multiple_of(self.block_len()) && blocks.len() == self.row_bytes(elements),
            "{} bytes are not {elements} elements of {}",
            blocks.len(),
            self.ty
        );
        // No quantized block has a field wider than four bytes, so none needs a stricter alignment.
        let alignment = 1 << self.block_bytes().trailing_zeros().min(2);
        assert!(blocks.is_empty() || blocks.as_ptr().addr().is_multiple_of(alignment), "misaligned {}", self.ty);
    }
}

impl fmt::Debug for TypeInfo {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ty.fmt(formatter)
    }
}
