//! A stock CPU plugin's innermost kernels, which any thread may call.

use super::ForeignDevice;
use crate::{Type, TypeInfo};
use ggml_plugin_abi::Module;
use std::ffi::{c_int, c_void};

type Encode = unsafe extern "C" fn(values: *const f32, blocks: *mut c_void, len: i64);
/// After the length, each operand has a stride for processors that take several rows at once.
type Dot = unsafe extern "C" fn(c_int, *mut f32, usize, *const c_void, usize, *const c_void, usize, rows: c_int);

/// `ggml_type_traits_cpu`
#[repr(C)]
struct Entry {
    encode: Option<Encode>,
    dot: Option<Dot>,
    input: c_int,
    rows_at_once: i64,
}

/// A plugin's kernels, by type.
#[derive(Clone, Copy)]
pub(super) struct Table(unsafe extern "C" fn(c_int) -> *const Entry);

impl Table {
    /// # Safety
    /// The module is a ggml plugin that stays loaded.
    pub(super) unsafe fn of(module: &Module) -> Option<Self> {
        // SAFETY: the caller's contract. The function has always returned a pointer into a static table.
        unsafe { module.function(c"ggml_get_type_traits_cpu") }.map(Self).filter(Self::is_familiar)
    }

    /// Whether its entries have the size, and the input types, of every release that we know.
    fn is_familiar(&self) -> bool {
        let pairs = [(Type::Q4_0, Type::Q8_0), (Type::Q4_1, Type::Q8_1), (Type::Q6_K, Type::Q8_K)];
        // SAFETY: every core has these types, and an entry is read only once its size is known.
        unsafe {
            let entry = |ty: Type| (self.0)(ty.0);
            entry(Type::F32).wrapping_add(1) == entry(Type::F16)
                && pairs.into_iter().all(|(weights, input)| (*entry(weights)).input == input.0)
        }
    }
}

/// The product of one row of weights with one input, as a stock CPU plugin computes it.
///
/// A backend that calls it from its own threads saves handing the node over, and can fuse and prefetch around it.
#[derive(Clone, Copy, Debug)]
pub struct RowDot {
    weights: TypeInfo,
    input: TypeInfo,
    encode: Encode,
    dot: Dot,
}

impl ForeignDevice {
    /// Its kernel for a type of weights, if it is a stock CPU plugin's file that has one.
    pub fn row_dot(&self, weights: TypeInfo) -> Option<RowDot> {
        // A type that is newer than this code may need more than a row's own bytes.
        let table = self.row_dots.filter(|_| weights.ty().name().is_some())?;
        // SAFETY: the core has the weights' type, and its plugin names no other that it lacks.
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

    /// The type into which an input is encoded. A block of the weights meets whole blocks of it.
    pub fn input(&self) -> TypeInfo {
        self.input
    }

    /// Encodes part or all of an input.
    ///
    /// # Safety
    /// The values are whole blocks of [`input`](Self::input), and `blocks` is aligned and valid for them.
    pub unsafe fn encode(&self, values: &[f32], blocks: *mut u8) {
        // SAFETY: the caller's contract.
        unsafe { (self.encode)(values.as_ptr(), blocks.cast(), values.len() as i64) }
    }

    /// The sum of the products of `len` weights and encoded inputs.
    ///
    /// # Safety
    /// `len` is whole blocks of the weights and at most `i32::MAX`, and both pointers are aligned and valid for it.
    #[inline]
    pub unsafe fn dot(&self, weights: *const u8, input: *const u8, len: usize) -> f32 {
        let mut sum = 0.0;
        // SAFETY: the caller's contract.
        unsafe { (self.dot)(len as c_int, &mut sum, 0, weights.cast(), 0, input.cast(), 0, 1) };
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A table whose entries have so many words, with the input type in this one.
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
        assert_eq!(tables.each_ref().map(Table::is_familiar), [true, false, false]);
    }
}
