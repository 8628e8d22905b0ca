//! ggml's operations, implemented as sequences of aclnn operators.
//!
//! Each operation has one function that returns a node's kernel, or `None` if the node is not supported. Both
//! `supports_op` and graph execution call that function, so they cannot disagree.

mod arithmetic;
mod attention;
mod copy;
mod experts;
mod glu;
mod launcher;
mod layout;
mod matmul;
mod norm;
mod operand;
mod quantized;
mod reduce;
mod rope;
mod rope_tables;
mod rows;
mod scratch;
mod softmax;
mod unary;
mod windows;

pub use launcher::Launcher;
pub use rope_tables::RopeTables;
pub use scratch::Scratch;

use crate::acl::Operator;
use crate::device::Shared;
use ggml_plugin_sdk::op::{NormOp, UnaryOp};
use ggml_plugin_sdk::{Error, Node, Op, Result};

type Launch<'g> = Box<dyn FnOnce(&mut Launcher<'_>) -> Result<()> + 'g>;

/// The work of one node.
pub struct Kernel<'g> {
    /// Every operator that `launch` may call, except for the copies and casts of [`Launcher`].
    needs: Vec<Operator>,
    /// Enqueues the operators.
    launch: Launch<'g>,
}

fn kernel<'g>(needs: &[Operator], launch: impl FnOnce(&mut Launcher<'_>) -> Result<()> + 'g) -> Option<Kernel<'g>> {
    Some(Kernel { needs: needs.to_vec(), launch: Box::new(launch) })
}

/// The kernel that computes `node`, or `None` if the node is beyond the device's chip or toolkit.
pub fn kernel_for<'g>(node: &Node<'g>, device: &Shared) -> Option<Kernel<'g>> {
    if !node.tensors().all(|tensor| operand::is_supported(tensor, device.chip)) {
        return None;
    }
    let out = *node.output();
    let kernel = match *node.op() {
        Op::Binary { op, a, b } => arithmetic::binary(op, a, b, out),
        Op::Unary { op: UnaryOp::Scale { scale, bias }, x } => arithmetic::scale(x, scale, bias, out),
        Op::Unary { op, x } => unary::unary(op, x, out),
        Op::Glu(op) => glu::glu(op, out, device),
        Op::Norm { op: NormOp::Rms, x, eps } => norm::rms(x, eps, out, device.chip),
        Op::Norm { op: NormOp::Layer, x, eps } => norm::layer(x, eps, out),
        Op::Norm { op: NormOp::L2, x, eps } => norm::l2(x, eps, out),
        Op::MulMat(op) => matmul::mul_mat(op, out, device.chip),
        Op::MulMatId(op) => experts::mul_mat_id(op, out, device),
        Op::SoftMax(op) => softmax::soft_max(op, out),
        Op::FlashAttention(op) => attention::flash_attention(op, out),
        Op::Rope(op) => rope::rope(op, out, device),
        Op::Copy { x } => copy::copy(x, out),
        Op::GetRows { table, indices } => rows::get(table, indices, out, device),
        Op::SetRows { rows, indices } => rows::set(rows, indices, out),
        Op::Concat { a, b, dim } => layout::concat(a, b, dim, out),
        Op::Repeat { x } => layout::repeat(x, out),
        Op::Pad(op) => layout::pad(op, out),
        Op::Fill { value } => layout::fill(value, out),
        Op::ReduceRows { op, x } => reduce::rows(op, x, out),
        Op::CumulativeSum { x } => reduce::cumulative_sum(x, out),
        Op::Argsort { x, order } => reduce::argsort(x, order, out),
        Op::Im2Col(op) => windows::im2col(op, out),
        Op::Pool(op) => windows::pool(op, out),
        Op::SsmConv { x, kernel } => windows::ssm_conv(x, kernel, out),
        _ => None,
    };
    kernel.filter(|kernel| device.has(&kernel.needs))
}

/// Whether the nodes can be enqueued without the host waiting for the device, which a capture forbids.
pub fn can_capture(nodes: &[Node<'_>], device: &Shared) -> bool {
    !nodes.iter().any(|node| matches!(node.op(), Op::MulMatId(op) if experts::is_routed_by_host(op, device)))
}

/// Enqueues the kernels of all the nodes. If any node is unsupported, fails before enqueuing anything.
pub fn launch_all(nodes: &[Node<'_>], device: &Shared, launcher: &mut Launcher<'_>) -> Result<()> {
    for (node, kernel) in plan(nodes, device)? {
        launcher.scoped(kernel.launch).map_err(|error| match error {
            Error::Failed(cause) => Error::Failed(format!("{cause}, in {node}")),
            error => error,
        })?;
    }
    Ok(())
}

/// The kernels in order, each with its first node. A fused kernel also covers the node after that one.
fn plan<'g>(nodes: &[Node<'g>], device: &Shared) -> Result<Vec<(Node<'g>, Kernel<'g>)>> {
    let (mut kernels, mut rest) = (Vec::new(), nodes);
    while let [node, later @ ..] = rest {
        let fused = later.first().and_then(|next| norm::add_then_rms(node, next, device));
        rest = &later[usize::from(fused.is_some())..];
        let kernel = fused.or_else(|| kernel_for(node, device)).ok_or_else(|| Error::unsupported(node))?;
        kernels.push((*node, kernel));
    }
    Ok(kernels)
}
