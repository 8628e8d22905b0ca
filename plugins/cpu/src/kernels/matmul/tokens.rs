//! The quantized activations of the few tokens that a kernel multiplies at once.

use super::activations::{Block, Encoding};

#[derive(Clone, Copy)]
pub struct Tokens<const N: usize>(pub [*const u8; N]);

impl<const N: usize> Tokens<N> {
    /// The `N` rows from `first` on. Past the last row, that one is repeated.
    #[inline(always)]
    pub fn new(rows: &[*const u8], first: usize) -> Self {
        let mut chosen = [std::ptr::null(); N];
        for token in 0..N {
            chosen[token] = rows[(first + token).min(rows.len() - 1)];
        }
        Self(chosen)
    }

    /// The block that starts `offset` bytes into each row.
    ///
    /// # Safety
    /// Each row must have a block in `encoding` at `offset`, which nothing writes during `'a`.
    #[inline(always)]
    pub unsafe fn blocks<'a>(self, offset: usize, encoding: Encoding) -> [Block<'a>; N] {
        // SAFETY: the caller guarantees a valid, unchanging block at `offset` in every row.
        unsafe {
            let mut blocks = [Block::at(self.0[0].add(offset), encoding); N];
            for token in 0..N {
                blocks[token] = Block::at(self.0[token].add(offset), encoding);
            }
            blocks
        }
    }
}
