//! The transposition of a block of bytes, with the loads that every instruction set has.

use super::{Ints, Isa};
use std::ops::Range;

/// [`Isa::transpose`] from word `start` on, four words at a time.
///
/// # Safety
/// As for [`Isa::transpose`].
#[inline(always)]
pub unsafe fn in_fours<S: Isa>(
    isa: S,
    (first, stride): (*const u8, usize),
    bytes: Range<usize>,
    start: usize,
    to: *mut S::Ints,
) {
    let whole = start.max(bytes.start.div_ceil(4))..bytes.end / 4;
    // SAFETY: each load takes 16 bytes within `bytes`, which span four whole words. Only the words that they touch are
    // written.
    unsafe {
        for four in 0..whole.len().div_ceil(4) {
            // If the words are not a multiple of four, the last load overlaps the previous one.
            let word = (whole.start + 4 * four).min(whole.end - 4);
            let vectors = isa.gather_words(first.wrapping_add(4 * word), stride);
            let known = whole.start.saturating_sub(word);
            to.add(word + known).copy_from_nonoverlapping(vectors[known..].as_ptr(), 4 - known);
        }
        if start < whole.start {
            to.write(isa.gather_words(first.wrapping_add(bytes.start), stride)[0].shift_left(8 * bytes.start as u32));
        }
        if start <= whole.end && 4 * whole.end < bytes.end {
            let last = isa.gather_words(first.wrapping_add(bytes.end - 16), stride)[3];
            to.add(whole.end).write(last.shift_right(32 - 8 * (bytes.end % 4) as u32));
        }
    }
}
