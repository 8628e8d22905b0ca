//! The kernels, one file for each family. [`ggml_plugin_sdk::op`] says in words what each operation means.

mod attention;
mod convolution;
mod elementwise;
mod layout;
mod matrix;
mod normalize;
mod reduce;
mod rope;

use crate::job::Job;
use crate::values::{is_readable, is_writable};
use ggml_plugin_sdk::{Error, Node, Op, Result, Tensor, Type};

/// Whatever the SDK can decode, in any types that the core can convert.
pub fn supports(node: &Node<'_>) -> bool {
    let output = node.output();
    let converts = || output.sources().all(|source| is_readable(&source.geometry())) && is_writable(&output.geometry());
    let moves_bytes = |source: Tensor<'_>| source.ty() == output.ty();
    match *node.op() {
        Op::Unknown(_) => false,
        Op::Copy { x } | Op::GetRows { table: x, .. } | Op::SetRows { rows: x, .. } => moves_bytes(x) || converts(),
        Op::Repeat { x } => moves_bytes(x),
        Op::Concat { a, b, .. } => moves_bytes(a) && moves_bytes(b),
        Op::MulMat(_) | Op::MulMatId(_) => output.ty() == Type::F32 && converts(),
        _ => converts(),
    }
}

pub fn compute<'g>(job: Job<'_, 'g>, node: &Node<'g>) -> Result<()> {
    match *node.op() {
        Op::Unary { op, x } => elementwise::unary(job, op, x),
        Op::Binary { op, a, b } => elementwise::binary(job, op, a, b),
        Op::AddId { a, rows, ids } => elementwise::add_id(job, a, rows, ids),
        Op::Glu(op) => elementwise::glu(job, op),
        Op::Fill { value } => elementwise::fill(job, value),

        Op::Norm { op, x, eps } => normalize::norm(job, op, x, eps.into()),
        Op::GroupNorm { x, groups, eps } => normalize::group_norm(job, x, groups, eps.into()),

        Op::MulMat(op) => matrix::mul_mat(job, op),
        Op::MulMatId(op) => matrix::mul_mat_id(job, op),

        Op::SoftMax(op) => attention::soft_max(job, op),
        Op::FlashAttention(op) => attention::flash_attention(job, op),
        Op::Rope(op) => rope::rope(job, op),

        Op::Copy { x } => layout::copy(job, x),
        Op::GetRows { table, indices } => layout::get_rows(job, table, indices),
        Op::SetRows { rows, indices } => layout::set_rows(job, rows, indices),
        Op::Repeat { x } => layout::repeat(job, x),
        Op::Concat { a, b, dim } => layout::concat(job, a, b, dim),
        Op::Pad(op) => layout::pad(job, op),

        Op::ReduceRows { op, x } => reduce::reduce_rows(job, op, x),
        Op::Sum { x } => reduce::sum(job, x),
        Op::Argsort { x, order } => reduce::argsort(job, x, order),
        Op::TopK { x } => reduce::top_k(job, x),

        Op::Im2Col(op) => convolution::im2col(job, op),

        _ => Err(Error::unsupported(node)),
    }
}

/// For a function that the SDK has gained and this backend has not.
fn undefined(function: impl std::fmt::Debug) -> Error {
    Error::Failed(format!("there is no kernel for {function:?}"))
}
