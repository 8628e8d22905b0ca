//! Matmuls that a stock CPU plugin claims to support on repacked weights, and then aborts on or computes wrongly.

use super::{Graph, Tensor};
use crate::{Error, Result};

const STOCK_REPACK: &str = "CPU_REPACK";

impl Graph {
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

fn fault_with(input: &Tensor) -> Option<(&'static str, &'static str)> {
    let [length, rows, matrices, batches] = input.shape();
    // ggml 0.9.4, the release without CUMSUM, multiplies only the first matrix.
    if batches > 1 || matrices > 1 && !input.core().has(c"ggml_cumsum") {
        return Some(("has too many dimensions", "`reshape` it to a matrix first"));
    }
    // It quantizes four rows at a time, as if they were adjacent.
    let has_gaps = rows >= 4 && input.strides()[1] != input.type_info().row_bytes(length);
    has_gaps.then_some(("has gaps between its rows", "pass it through `cont` first"))
}
