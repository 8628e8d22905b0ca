//! ggml's operations, implemented as sequences of aclnn operators.
//!
//! Each operation has one function that returns a node's kernel, or `None` if the node is not supported. Both
//! `supports_op` and graph execution call that function, so they cannot disagree.

mod copy;
mod elementwise;
mod launcher;
mod matmul;
mod norm;
mod operand;
mod quantized;
mod rope;
mod rope_tables;
mod rows;
mod scratch;
mod softmax;

pub use launcher::Launcher;
pub use rope_tables::RopeTables;
pub use scratch::Scratch;

use crate::chip::Chip;
use ggml_plugin_sdk::op::{NormOp, UnaryOp};
use ggml_plugin_sdk::{Error, Node, Op, Result};

/// A closure that enqueues the aclnn operators for one node.
type Kernel<'g> = Box<dyn FnOnce(&mut Launcher<'_>) -> Result<()> + 'g>;

fn kernel<'g>(launch: impl FnOnce(&mut Launcher<'_>) -> Result<()> + 'g) -> Option<Kernel<'g>> {
    Some(Box::new(launch))
}

/// The kernel that computes `node`, or `None` if `chip` does not support the node.
pub fn kernel_for<'g>(node: &Node<'g>, chip: Chip) -> Option<Kernel<'g>> {
    if !node.tensors().all(|tensor| operand::is_supported(tensor, chip)) {
        return None;
    }
    let out = *node.output();
    match *node.op() {
        Op::Binary { op, a, b } => elementwise::binary(op, a, b, out),
        Op::Unary { op: UnaryOp::Scale { scale, bias }, x } => elementwise::scale(x, scale, bias, out),
        Op::Unary { op: UnaryOp::Silu, x } => elementwise::silu(x, out),
        Op::Glu(glu) => elementwise::swiglu(glu, out),
        Op::Norm { op: NormOp::Rms, x, eps } => norm::rms(x, eps, out, chip),
        Op::MulMat(op) => matmul::mul_mat(op, out, chip),
        Op::SoftMax(soft_max) => softmax::soft_max(soft_max, out),
        Op::Rope(rope) => rope::rope(rope, out, chip),
        Op::Copy { x } => copy::copy(x, out),
        Op::GetRows { table, indices } => rows::get(table, indices, out),
        Op::SetRows { rows, indices } => rows::set(rows, indices, out),
        _ => None,
    }
}

/// Enqueues the kernels of all the nodes. If any node is unsupported, fails before enqueuing anything.
pub fn launch_all(nodes: &[Node<'_>], chip: Chip, launcher: &mut Launcher<'_>) -> Result<()> {
    let kernels = nodes.iter().map(|node| kernel_for(node, chip).ok_or_else(|| Error::unsupported(node)));
    for (node, kernel) in nodes.iter().zip(kernels.collect::<Result<Vec<_>>>()?) {
        launcher.scoped(kernel).map_err(|error| match error {
            Error::Failed(cause) => Error::Failed(format!("{cause}, in {node}")),
            error => error,
        })?;
    }
    Ok(())
}
