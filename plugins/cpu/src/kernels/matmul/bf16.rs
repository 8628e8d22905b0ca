//! The tiled kernel for BF16 weights on CPUs that multiply BF16. The activations are rounded to BF16 too, as they are
//! in the stock plugin.

use super::float::{Matrix, transpose};
use super::tokens::Tokens;
use super::{PANEL_BYTES, Strip};
use crate::isa::dot::DotBf16;
use crate::isa::{Floats, Isa};
use crate::kernels::vectorized;

/// The words, of two weights each, for each row of a panel. With 16 lanes a panel takes 16 KiB.
const PANEL_WORDS: usize = 128;
/// Tokens in a register tile of two row groups.
const TOKENS: usize = 6;

/// # Safety
/// The CPU must have the extension `E`. `strip` must be valid, as [`Strip`] defines, with BF16 weights and activations.
/// If the depth is odd, each row of activations must end with one more zero.
pub unsafe fn tile<E: DotBf16>(isa: E::Isa, strip: &Strip<'_>) {
    const { assert!(2 * (2 * E::Isa::LANES) * PANEL_WORDS * size_of::<u32>() <= PANEL_BYTES) };
    let width = 2 * E::Isa::LANES;
    let panel = Matrix { first: strip.panel.cast(), stride: width };
    let copied = Matrix { first: panel.row(PANEL_WORDS), stride: PANEL_WORDS };
    // SAFETY: the caller guarantees the extension. The assertion shows that the panel and the copied rows fit in
    // `strip.panel`. Row indices are clamped to the strip, and its sums are padded to a multiple of `width` rows.
    unsafe {
        for first in (0..strip.depth).step_by(2 * PANEL_WORDS) {
            let depth = (2 * PANEL_WORDS).min(strip.depth - first);
            for first_row in (0..strip.rows).step_by(width) {
                for row in 0..width {
                    // Pad a partial panel by repeating the last row, and an odd depth with a zero.
                    let weights = strip.weights.add((first_row + row).min(strip.rows - 1) * strip.row_stride);
                    copied.row(row).add((depth - 1) / 2).write(0.0);
                    copied.row(row).cast::<u8>().copy_from_nonoverlapping(weights.add(2 * first), 2 * depth);
                }
                transpose(isa, copied, width, depth.div_ceil(2), panel);
                let sums = Matrix { first: strip.sums.add(first_row), stride: strip.sums_stride };
                multiply_panel(E::assume(isa), (panel, depth.div_ceil(2)), strip.activations, first / 2, sums);
            }
        }
    }
}

/// Multiplies a panel by every token's words from `first` on. The first panel of a row overwrites `sums`, and later
/// panels add to it.
///
/// # Safety
/// `panel` must have `words` rows of two vectors, and each row of activations `first + words` words. `sums` must be
/// valid for two row groups of each token, with the tokens padded to a multiple of `TOKENS`.
unsafe fn multiply_panel<E: DotBf16>(
    extension: E,
    (panel, words): (Matrix, usize),
    activations: &[*const u8],
    first: usize,
    sums: Matrix,
) {
    // SAFETY: the loops stay within the words that the caller guarantees. A partial tile repeats the last token, and its
    // extra sums go to the padding.
    unsafe {
        vectorized!(extension, {
            let (isa, lanes) = (extension.isa(), E::Isa::LANES);
            for tile in (0..activations.len()).step_by(TOKENS) {
                let (Tokens(rows), mut totals) =
                    (Tokens::<TOKENS>::new(activations, tile), [[isa.splat(0.0); 2]; TOKENS]);
                for word in 0..words {
                    let weights = [isa.load(panel.row(word)).to_bits(), isa.load(panel.row(word).add(lanes)).to_bits()];
                    for token in 0..TOKENS {
                        let values = isa.splat_word(*rows[token].cast::<u32>().add(first + word));
                        for group in 0..2 {
                            totals[token][group] = extension.dot_bf16(totals[token][group], weights[group], values);
                        }
                    }
                }
                sums.add_tile(isa, tile, &totals, first > 0);
            }
        });
    }
}
