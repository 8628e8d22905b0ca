//! Operations that select rows or experts by index. Backends trust the indices, and abort or write out of bounds on
//! a bad one, so each is checked or proved before its operation runs.

use super::Tensor;
use crate::Result;
use crate::error::require;
use ggml_plugin_abi::{Layout, Type};

/// One GET_ROWS, SET_ROWS, MUL_MAT_ID or ADD_ID.
#[derive(Clone)]
pub(super) struct Lookup {
    pub node: Tensor,
    pub indices: Tensor,
    /// The input or the operation that `indices` is a view of, or `indices` itself.
    pub producer: Tensor,
    /// The producer is a sort whose results are all valid here.
    pub is_valid_by_construction: bool,
    limit: usize,
    /// From ggml 0.29 on, the expert -1 stands for none.
    may_skip: bool,
    /// The stock kernels for repacked experts have room for each token only once in each expert's list.
    must_differ: bool,
}

impl Lookup {
    /// `None` for any other operation, and where there is no index.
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

    /// Reads the indices as they are now.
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

fn producer_of(indices: &Tensor) -> Tensor {
    let mut tensor = indices.clone();
    while !tensor.is_computed()
        && let Some(source) = tensor.sources().and_then(|sources| sources.into_iter().next())
    {
        tensor = source;
    }
    tensor
}

/// How many columns a sort ranks. ARGMAX is not trusted, since some backends give -1 for a row of NaN.
fn ranked_columns(producer: &Tensor) -> Option<usize> {
    let is_sort = matches!(producer.op_name().as_str(), "ARGSORT" | "TOP_K");
    Some(producer.sources().filter(|_| is_sort)?.first()?.shape()[0])
}

/// Whether each contiguous row of a matrix of indices lies within one row of the ranking that it is a view of.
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
