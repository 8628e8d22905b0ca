//! Streaming weights of a type that we have no kernel for through the stock plugin's, which gives no hints itself.

use super::Strip;
use super::reading::Reading;
use crate::isa::Isa;
use crate::kernels::LINE;
use ggml_plugin_sdk::RowDot;

/// Each row is one stretch of memory.
const READING: Reading = Reading { rows: 1, step: 4 * LINE, is_interleaved: true };

/// Weights of one call. Hints go between calls: more calls cost time, and a longer burst of hints would wait for memory.
const PIECE_LEN: usize = 2048;

pub unsafe fn stream<S: Isa>(isa: S, kernel: &RowDot, strip: &Strip<'_>) {
    let len = PIECE_LEN.next_multiple_of(kernel.weights().block_len());
    let (bytes, input_bytes) = (kernel.weights().row_bytes(len), kernel.input().row_bytes(len));
    let (row_bytes, pieces) = (kernel.weights().row_bytes(strip.depth), strip.depth.div_ceil(len));
    for group in READING.groups(strip) {
        let (row, ahead, mut steps) = (group.row(0), READING.lookahead(strip, group, 1), 0);
        for (index, input) in strip.inputs.iter().enumerate() {
            let mut sum = 0.0;
            for piece in 0..pieces {
                while steps * READING.step < row_bytes.min((piece + 1) * bytes) {
                    ahead.fetch(isa, steps);
                    steps += 1;
                }
                // SAFETY: the caller's contract, and a piece is whole blocks of both operands.
                sum += unsafe {
                    let weights = strip.weights.add(row * strip.row_stride + piece * bytes);
                    kernel.dot(weights, input.add(piece * input_bytes), len.min(strip.depth - piece * len))
                };
            }
            // SAFETY: the caller's contract.
            unsafe { *strip.sums.add(index * strip.sums_stride + row) = sum };
        }
    }
}
