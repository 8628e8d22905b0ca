//! Direct access to a stock CPU plugin's dot-product kernels, which any thread may call.

use super::ForeignDevice;
use crate::{Type, TypeInfo};
use ggml_plugin_abi::Module;
use std::ffi::{c_int, c_void};

type Encode = unsafe extern "C" fn(values: *const f32, blocks: *mut c_void, len: i64);
/// `ggml_vec_dot_t`. After the length come the result and the two operands, each with a stride that matters only to
/// kernels that take several rows at once.
type Dot = unsafe extern "C" fn(c_int, *mut f32, usize, *const c_void, usize, *const c_void, usize, rows: c_int);

/// `ggml_type_traits_cpu`
#[repr(C)]
struct Entry {
    encode: Option<Encode>,
    dot: Option<Dot>,
    input: c_int,
    rows_at_once: i64,
}

/// A plugin's `ggml_get_type_traits_cpu`, which returns the kernels for a type.
#[derive(Clone, Copy)]
pub(super) struct Table(unsafe extern "C" fn(c_int) -> *const Entry);

impl Table {
    /// Returns `None` if the plugin has no such table, or one with an unknown layout.
    ///
    /// # Safety
    /// The module is a ggml plugin that is never unloaded.
    pub(super) unsafe fn of(module: &Module) -> Option<Self> {
        // SAFETY: the caller keeps the module loaded, and in every release the function takes a type and returns a
        // pointer into a static table.
        unsafe { module.function(c"ggml_get_type_traits_cpu") }.map(Self).filter(Self::has_known_layout)
    }

    /// Whether the table's entries have the size and the activation types that they have in every known release.
    fn has_known_layout(&self) -> bool {
        let pairs = [(Type::Q4_0, Type::Q8_0), (Type::Q4_1, Type::Q8_1), (Type::Q6_K, Type::Q8_K)];
        // SAFETY: every core has these types, and an entry is dereferenced only after its size has matched that of
        // `Entry`.
        unsafe {
            let entry = |ty: Type| (self.0)(ty.0);
            entry(Type::F32).wrapping_add(1) == entry(Type::F16)
                && pairs.into_iter().all(|(weights, input)| (*entry(weights)).input == input.0)
        }
    }
}

/// A stock CPU plugin's kernel for the dot product of one row of weights with one row of activations.
///
/// A backend that calls the kernel from its own threads avoids handing over the whole node, and can fuse operations and
/// prefetch around the calls.
#[derive(Clone, Copy, Debug)]
pub struct RowDot {
    weights: TypeInfo,
    input: TypeInfo,
    encode: Encode,
    dot: Dot,
}

impl ForeignDevice {
    /// The device's dot-product kernel for a weight type. Returns `None` unless the device comes from a stock CPU
    /// plugin file that has such a kernel.
    pub fn row_dot(&self, weights: TypeInfo) -> Option<RowDot> {
        // A type that is newer than this SDK may need more data than the bytes of the row, so it is refused.
        let table = self.row_dots.filter(|_| weights.ty().name().is_some())?;
        // SAFETY: `Table::of` checked the entries' layout. A `TypeInfo` proves that the core has the weight type, and a
        // plugin of the core's release names no activation type that the core lacks.
        unsafe {
            let entry = &*(table.0)(weights.ty().0);
            let (dot, encode) = (entry.dot?, (*(table.0)(entry.input)).encode?);
            let input = TypeInfo::new(self.core, Type(entry.input));
            weights.block_len().is_multiple_of(input.block_len()).then_some(RowDot { weights, input, encode, dot })
        }
    }
}

impl RowDot {
    /// The type of the weights.
    pub fn weights(&self) -> TypeInfo {
        self.weights
    }

    /// The type that the activations must be quantized to. One block of weights spans a whole number of its blocks.
    pub fn input(&self) -> TypeInfo {
        self.input
    }

    /// Quantizes all or part of a row of activations to the [`input`](Self::input) type.
    ///
    /// # Safety
    /// `values.len()` is a multiple of that type's block length, and `blocks` is aligned and writable for that many
    /// elements.
    pub unsafe fn encode(&self, values: &[f32], blocks: *mut u8) {
        // SAFETY: the caller guarantees whole blocks, and that `blocks` is aligned and has room for them.
        unsafe { (self.encode)(values.as_ptr(), blocks.cast(), values.len() as i64) }
    }

    /// The dot product of `len` weights with `len` activations that [`encode`](Self::encode) has quantized.
    ///
    /// # Safety
    /// `len` is a multiple of the weights' block length and at most `i32::MAX`. Both pointers are aligned and readable
    /// for `len` elements.
    #[inline]
    pub unsafe fn dot(&self, weights: *const u8, input: *const u8, len: usize) -> f32 {
        let mut sum = 0.0;
        // SAFETY: the caller guarantees that both rows hold `len` elements in whole blocks. With one row the kernel
        // ignores the strides, and writes only `sum`.
        unsafe { (self.dot)(len as c_int, &mut sum, 0, weights.cast(), 0, input.cast(), 0, 1) };
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A fake table whose entries have `WORDS` words, with the activation type in word number `INPUT`.
    ///
    /// # Safety
    /// There is no precondition: the function is `unsafe` only to match the type of [`Table`].
    unsafe extern "C" fn entry<const WORDS: usize, const INPUT: usize>(ty: c_int) -> *const Entry {
        let entries: &[[u64; WORDS]; 16] = &const {
            let mut entries = [[0; WORDS]; 16];
            entries[Type::Q4_0.0 as usize][INPUT] = Type::Q8_0.0 as u64;
            entries[Type::Q4_1.0 as usize][INPUT] = Type::Q8_1.0 as u64;
            entries[Type::Q6_K.0 as usize][INPUT] = Type::Q8_K.0 as u64;
            entries
        };
        entries[ty as usize].as_ptr().cast()
    }

    #[test]
    fn a_table_that_has_grown_or_moved_a_field_is_not_used() {
        let tables = [Table(entry::<4, 2>), Table(entry::<5, 2>), Table(entry::<4, 3>)];
        assert_eq!(tables.each_ref().map(Table::has_known_layout), [true, false, false]);
    }
}
