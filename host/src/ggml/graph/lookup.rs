//! Index validation for operations that select rows or MoE experts.
//!
//! Backends trust these indices, and abort or write out of bounds on an invalid one. So before such an operation runs,
//! its indices are either checked or known to be valid because a sort produced them.

use super::Tensor;
use crate::Result;
use crate::error::require;
use ggml_plugin_abi::{Layout, Type};

/// A GET_ROWS, SET_ROWS, MUL_MAT_ID or ADD_ID node, with the rules that its indices must satisfy.
#[derive(Clone)]
pub(super) struct Lookup {
    pub node: Tensor,
    pub indices: Tensor,
    /// The input or computed node that holds the index data: `indices` itself, or the tensor that it is a view of.
    pub producer: Tensor,
    /// Whether the producer is an ARGSORT or TOP_K that can only yield valid indices, so that no check is needed.
    pub is_valid_by_construction: bool,
    /// The number of rows or experts. Every index must be below it.
    limit: usize,
    /// Whether the index -1 is allowed. Since ggml 0.29 it means "no expert".
    may_skip: bool,
    /// Whether each token's experts must be distinct. Upstream's kernels for repacked experts reserve only one slot per
    /// token in each expert's row list.
    must_differ: bool,
}

impl Lookup {
    /// Describes the indices of `node`. `None` if its operation takes no indices, or if the index tensor is empty.
    pub fn of(node: &Tensor) -> Option<Self> {
        let (sources, op) = (node.sources()?, node.op_name());
        let (indices, limit, of_experts) = match op.as_str() {
            "GET_ROWS" => (&sources[1], sources[0].shape()[1], false),
            "SET_ROWS" => (&sources[1], node.shape()[1], false),
            "MUL_MAT_ID" => (&sources[2], sources[0].shape()[2], true),
            "ADD_ID" => (&sources[2], sources[1].shape()[1], true),
            _ => return None,
        };
        let (producer, must_differ) = (producer_of(indices), op == "MUL_MAT_ID");
        let is_in_range = ranked_columns(&producer).is_some_and(|columns| columns <= limit);
        (indices.elements() > 0).then(|| Self {
            node: node.clone(),
            indices: indices.clone(),
            is_valid_by_construction: is_in_range && (!must_differ || rows_stay_within_rows(indices, &producer)),
            producer,
            limit,
            may_skip: of_experts && node.core().layout() >= Layout::D,
            must_differ,
        })
    }

    /// A result that was placed over its own indices would change them after they were checked.
    pub fn check_placement(&self) -> Result<()> {
        let Self { node, indices, .. } = self;
        require!("compute", !node.span().overlaps(indices.span()), "{node:?} lies over its own indices, {indices}");
        Ok(())
    }

    /// Reads the indices back from their buffer and validates their current values.
    pub fn check(&self) -> Result<()> {
        let Self { indices, limit, may_skip, must_differ, .. } = self;
        for row in read_indices(indices)?.chunks_mut(indices.shape()[0]) {
            for &index in &*row {
                let valid = (0..*limit as i64).contains(&index) || (*may_skip && index == -1);
                require!("compute", valid, "{indices} holds the index {index}, but there are {limit} to choose from");
            }
            if *must_differ {
                row.sort_unstable();
                let repeated = row.windows(2).find(|pair| pair[0] == pair[1] && pair[0] >= 0).map(|pair| pair[0]);
                let expert = repeated.unwrap_or_default();
                require!("compute", repeated.is_none(), "{indices} gives one token the expert {expert} twice");
            }
        }
        Ok(())
    }
}

/// Follows views back to the input or computed node that holds the data of `indices`.
fn producer_of(indices: &Tensor) -> Tensor {
    let mut tensor = indices.clone();
    while !tensor.is_computed()
        && let Some(source) = tensor.sources().and_then(|sources| sources.into_iter().next())
    {
        tensor = source;
    }
    tensor
}

/// For an ARGSORT or TOP_K, the length of the sorted rows, which bounds the resulting indices. ARGMAX is excluded
/// because some backends return -1 for a row of NaNs.
fn ranked_columns(producer: &Tensor) -> Option<usize> {
    let is_sort = matches!(producer.op_name().as_str(), "ARGSORT" | "TOP_K");
    Some(producer.sources().filter(|_| is_sort)?.first()?.shape()[0])
}

/// Whether each row of `indices` falls within a single row of `ranking`, the sort result that it is a view of. If so,
/// no row of `indices` contains duplicates.
fn rows_stay_within_rows(indices: &Tensor, ranking: &Tensor) -> bool {
    let (row_bytes, [used, tokens, ..]) = (ranking.shape()[0] * size_of::<i32>(), indices.shape());
    let start = indices.field(|raw| raw.view_offs).checked_rem(row_bytes);
    start.is_some_and(|start| start + used * size_of::<i32>() <= row_bytes)
        && (tokens == 1 || indices.strides()[1].is_multiple_of(row_bytes))
}

fn read_indices(indices: &Tensor) -> Result<Vec<i64>> {
    let mut bytes = vec![0; indices.bytes()];
    indices.read_bytes(0, &mut bytes)?;
    let index_at = |offset| match indices.ty() {
        Type::I64 => bytemuck::pod_read_unaligned(&bytes[offset..offset + 8]),
        _ => i64::from(bytemuck::pod_read_unaligned::<i32>(&bytes[offset..offset + 4])),
    };
    Ok(indices.block_offsets().map(index_at).collect())
}
