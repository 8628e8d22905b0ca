//! Rejects matmuls on repacked weights that upstream's CPU backend claims to support, but aborts on or gets wrong.

use super::{Graph, Tensor};
use crate::{Error, Result};

const STOCK_REPACK: &str = "CPU_REPACK";

impl Graph {
    /// Fails if a MUL_MAT has weights in `CPU_REPACK` and activations that the repack kernels mishandle.
    pub(crate) fn check_stock_repack(&self) -> Result<()> {
        for node in self.tensors().iter().filter(|node| node.op_name() == "MUL_MAT") {
            if let Some([weights, input]) = node.sources().as_deref()
                && let Some((fault, remedy)) = fault_with(input)
                && weights.is_allocated()
                && weights.buffer_type()?.name() == STOCK_REPACK
            {
                return Err(Error::unsupported(
                    STOCK_REPACK,
                    format!("{}, whose input {fault}: {remedy}", node.describe()),
                ));
            }
        }
        Ok(())
    }
}

/// Why the repack kernels cannot take these activations, and how the caller can fix that. `None` if they can.
fn fault_with(input: &Tensor) -> Option<(&'static str, &'static str)> {
    let [length, rows, matrices, batches] = input.shape();
    // ggml 0.9.4, recognised by its lack of CUMSUM, multiplies only the first matrix of 3D activations.
    if batches > 1 || matrices > 1 && !input.core().has(c"ggml_cumsum") {
        return Some(("has too many dimensions", "`reshape` it to a matrix first"));
    }
    // The kernel quantizes four rows of activations at a time, and assumes that they are adjacent in memory.
    let has_gaps = rows >= 4 && input.strides()[1] != input.type_info().row_bytes(length);
    has_gaps.then_some(("has gaps between its rows", "pass it through `cont` first"))
}
