//! Matmul for weight types that have no kernel here. It calls the stock plugin's dot-product kernel, and adds the
//! prefetching that the stock kernel lacks.

use super::Strip;
use super::prefetch::ReadPattern;
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;
use ggml_plugin_sdk::RowDot;

/// The stock kernel reads one row at a time, so each group is one contiguous row.
const READ_PATTERN: ReadPattern = ReadPattern { rows: 1, step: 4 * CACHE_LINE, is_interleaved: true };

/// Weights for each call of the stock kernel, with prefetches issued between calls. Shorter pieces add call overhead,
/// and longer ones need bursts of prefetches that stall on memory.
const PIECE_LEN: usize = 2048;

/// # Safety
/// `strip` must be valid, as [`Strip`] defines, with weights of type `kernel.weights()` and activations of type
/// `kernel.input()`.
pub unsafe fn stream<S: Isa>(isa: S, kernel: &RowDot, strip: &Strip<'_>) {
    let len = PIECE_LEN.next_multiple_of(kernel.weights().block_len());
    let (bytes, activation_bytes) = (kernel.weights().row_bytes(len), kernel.input().row_bytes(len));
    let (row_bytes, pieces) = (kernel.weights().row_bytes(strip.depth), strip.depth.div_ceil(len));
    for group in READ_PATTERN.groups(strip) {
        let (row, ahead, mut steps) = (group.row(0), READ_PATTERN.lookahead(strip, group, 1), 0);
        for (index, token_row) in strip.activations.iter().enumerate() {
            let mut sum = 0.0;
            for piece in 0..pieces {
                while steps * READ_PATTERN.step < row_bytes.min((piece + 1) * bytes) {
                    ahead.prefetch(isa, steps);
                    steps += 1;
                }
                // SAFETY: the caller guarantees `depth` elements in both rows. A piece ends within them, and is whole
                // blocks of both types.
                sum += unsafe {
                    let weights = strip.weights.add(row * strip.row_stride + piece * bytes);
                    kernel.dot(weights, token_row.add(piece * activation_bytes), len.min(strip.depth - piece * len))
                };
            }
            // SAFETY: the caller guarantees that `sums` has an element for each token and row of the strip.
            unsafe { *strip.sums.add(index * strip.sums_stride + row) = sum };
        }
    }
}
