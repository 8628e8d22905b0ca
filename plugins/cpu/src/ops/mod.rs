//! Decides which nodes this backend computes, and turns them into the steps of a plan. Each family of operations has a
//! check for what it accepts, and a planning method that relies on that check.
//!
//! Tasks access tensors through raw pointers. Each `unsafe` block says why it stays in bounds, and all of them rely on
//! the following:
//!
//! - The SDK validated the shapes when it decoded the node, and `accepts` checked the types and strides.
//! - Each step declares the memory that it reads and writes, so the plan never runs conflicting steps at once.
//! - The stream waits for the last task, so the tensors outlive every pointer.
//! - In a ggml graph, a result either is disjoint from a source or, when computed in place, coincides with it.

mod attention;
mod convolution;
mod copy;
mod elementwise;
mod layout;
mod matmul;
mod recurrent;
mod reduce;
mod rope;
mod rows;
mod sort;
mod transfer;

use crate::Shared;
use crate::buffer;
use crate::counters::{Counter, Counters};
use crate::interleave::Interleaving;
use crate::isa::Isa;
use crate::kernels;
use crate::plan::Plan;
use crate::trials::Trials;
use ggml_plugin_sdk::op::{BinaryOp, MulMat, MulMatId, ReduceOp, SortOrder};
use ggml_plugin_sdk::{Error, ForeignDevice, Graph, Node, Op, Result, Tensor, Type};
use std::sync::LazyLock;

/// Whether fusion is on. The stock plugin's variable turns it off here too, for profiling nodes one by one.
static FUSES: LazyLock<bool> =
    LazyLock::new(|| !std::env::var("GGML_CPU_DISABLE_FUSION").is_ok_and(|setting| setting.trim() == "1"));

/// The kernels of one instruction set, behind a trait object so that the rest of the backend need not be generic.
pub trait Engine: Send + Sync {
    fn lanes(&self) -> usize;

    /// Repacks one group of weight rows into the interleaved layout.
    fn pack(&self, layout: Interleaving, plain: &[u8], packed: &mut [u8]);

    /// Whether the kernels can compute a node, given the buffers that its tensors are in.
    fn accepts(&self, node: &Node<'_>, stock: &ForeignDevice) -> bool;

    /// Adds to `plan` the steps for consecutive nodes, all of which must have passed `accepts`.
    fn plan<'g>(
        &self,
        graph: &Graph<'g>,
        nodes: &[Node<'g>],
        plan: &mut Plan,
        shared: &Shared,
        trials: &mut Trials,
    ) -> Result<()>;
}

pub struct EngineFor<S> {
    pub isa: S,
    pub matmuls: kernels::matmul::Kernels<S>,
}

impl<S: Isa> Engine for EngineFor<S> {
    fn lanes(&self) -> usize {
        S::LANES
    }

    fn pack(&self, layout: Interleaving, plain: &[u8], packed: &mut [u8]) {
        layout.pack(self.isa, plain, packed);
    }

    fn accepts(&self, node: &Node<'_>, stock: &ForeignDevice) -> bool {
        let out = *node.output();
        let all_f32 = || node.tensors().all(is_f32);
        let computable = match *node.op() {
            Op::MulMat(_) | Op::MulMatId(_) => matmul::accepts(node, &self.matmuls, stock),
            Op::FlashAttention(op) => attention::accepts::<S>(&op, out),
            Op::Rope(op) => rope::accepts(&op, out),
            Op::Unary { op, .. } => kernels::elementwise::has_unary(op) && all_f32(),
            Op::Binary { op, .. } => kernels::elementwise::has_binary(op) && all_f32(),
            Op::Glu(glu) => kernels::elementwise::has_glu(glu.op) && all_f32(),
            Op::AddId { a, rows, .. } => [a, rows, out].into_iter().all(is_f32),
            Op::Norm { op, .. } => kernels::reduce::has_norm(op) && all_f32(),
            Op::SoftMax(op) => reduce::accepts_soft_max(&op, out),
            Op::ReduceRows { op: ReduceOp::Sum | ReduceOp::Mean, .. } | Op::CumulativeSum { .. } => all_f32(),
            Op::Argsort { x, .. } | Op::TopK { x } => is_f32(x) && out.has_contiguous_rows(),
            Op::GetRows { table, .. } => rows::accepts_get(table, out),
            Op::SetRows { rows, .. } => rows::accepts_set(rows, out),
            Op::Copy { x } => copy::accepts(x, out),
            Op::Concat { .. } | Op::Repeat { .. } | Op::PadReflect { .. } => layout::accepts(node),
            Op::Pad(op) => layout::accepts_pad(&op, node),
            Op::Fill { .. } => layout::accepts_fill(out),
            Op::Arange { .. } => is_f32(out),
            Op::SsmConv { .. } => all_f32(),
            Op::SsmScan(op) => recurrent::accepts_scan(&op, out),
            Op::GatedDeltaNet(op) => op.state.is_contiguous() && all_f32(),
            Op::Im2Col(op) => convolution::accepts_im2col(&op, out),
            Op::Pool(op) => convolution::accepts_pool(&op, out),
            _ => false,
        };
        let allows_empty = |tensor| tensor != out && matches!(node.op(), Op::Concat { .. });
        computable && node.tensors().all(|tensor| !tensor.is_empty() || allows_empty(tensor)) && is_reachable(node)
    }

    fn plan<'g>(
        &self,
        graph: &Graph<'g>,
        mut nodes: &[Node<'g>],
        plan: &mut Plan,
        shared: &Shared,
        trials: &mut Trials,
    ) -> Result<()> {
        let Shared { fallback: stock, counters, .. } = shared;
        let mut planner = Planner { isa: self.isa, matmuls: &self.matmuls, graph, plan, stock, counters, trials };
        while let [node, later @ ..] = nodes {
            let fused = planner.add(node, if *FUSES { later } else { &[] })?;
            if fused > 0 {
                counters.add(Counter::Fused, fused);
            }
            nodes = &later[fused..];
        }
        Ok(())
    }
}

/// Whether a tensor is F32 with contiguous rows.
fn is_f32(tensor: Tensor<'_>) -> bool {
    tensor.ty() == Type::F32 && (tensor.strides()[0] == size_of::<f32>() || tensor.shape()[0] == 1)
}

/// Whether the kernels can access every tensor: each is in system memory, is not yet allocated, or is a matmul's
/// weights in our repack buffer.
fn is_reachable(node: &Node<'_>) -> bool {
    let weights = match *node.op() {
        Op::MulMat(MulMat { weights, .. }) | Op::MulMatId(MulMatId { experts: weights, .. }) => Some(weights),
        _ => None,
    };
    node.tensors().all(|tensor| {
        tensor.buffer_type().is_none_or(|buffer_type| buffer_type.is_host())
            || Some(tensor) == weights && buffer::repacked(tensor) == Some(true)
    })
}

/// Checks that an index read from a tensor is in `0..count`. `what` names the thing indexed in the error message.
fn checked_index(index: i64, count: usize, what: &str) -> Result<usize> {
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => Err(Error::Failed(format!("the application asked for {what} {index}, and there are {count}"))),
    }
}

/// Adds the steps of nodes to a plan. Each family of operations implements its methods in its own file.
struct Planner<'a, 'g, S> {
    isa: S,
    matmuls: &'a kernels::matmul::Kernels<S>,
    graph: &'a Graph<'g>,
    plan: &'a mut Plan,
    stock: &'a ForeignDevice,
    counters: &'a Counters,
    trials: &'a mut Trials,
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    /// Plans a node, and returns how many of the `later` nodes were fused into it.
    fn add(&mut self, node: &Node<'g>, later: &[Node<'g>]) -> Result<usize> {
        let out = *node.output();
        match *node.op() {
            Op::MulMat(_) | Op::MulMatId(_) => return self.matmul(node, later),
            Op::Norm { op, x, eps } => return self.norm((op, eps), x, out, later.first()),
            Op::FlashAttention(op) => self.flash_attention(&op, out),
            Op::Rope(op) => self.rope(&op, out),
            Op::Unary { op, x } => self.unary(op, x, out),
            Op::Binary { op, a, b } => self.binary(op, a, b, out),
            Op::Glu(op) => self.glu(&op, out),
            Op::AddId { a, rows, ids } => self.add_id(a, rows, ids, out),
            Op::SoftMax(op) => self.soft_max(&op, out),
            Op::ReduceRows { op, x } => self.reduce_rows(op, x, out),
            Op::CumulativeSum { x } => reduce::cumulative_sum(self.plan, x, out),
            Op::Argsort { x, order } => sort::argsort(self.plan, x, order, out),
            Op::TopK { x } => sort::argsort(self.plan, x, SortOrder::Descending, out),
            Op::GetRows { table, indices } => self.get_rows(table, indices, out),
            Op::SetRows { rows, indices } => self.set_rows(rows, indices, out),
            Op::Copy { x } => self.copy(x, out),
            Op::Concat { a, b, dim } => layout::concat(self.plan, [a, b], dim, out),
            Op::Repeat { x } => layout::repeat(self.plan, x, out),
            Op::Pad(op) => layout::pad(self.plan, &op, out),
            Op::PadReflect { x, before } => layout::pad_reflect(self.plan, x, before, out),
            Op::Fill { value } => layout::fill(self.plan, value, out),
            Op::Arange { start, step } => layout::arange(self.plan, start, step, out),
            Op::SsmConv { x, kernel } => self.ssm_conv(x, kernel, out),
            Op::SsmScan(op) => self.ssm_scan(&op, out),
            Op::GatedDeltaNet(op) => self.gated_delta_net(&op, out),
            Op::Im2Col(op) => self.im2col(&op, out),
            Op::Pool(op) => convolution::pool(self.plan, &op, out),
            _ => Err(Error::unsupported(node)),
        }?;
        Ok(0)
    }

    /// If `next` applies `op` to `result` and another tensor, in either order, returns that other tensor. `None` if the
    /// two nodes cannot be fused, because the shapes differ or something else needs `result`.
    fn fusable_operand(&self, result: Tensor<'g>, next: &Node<'g>, op: BinaryOp) -> Option<Tensor<'g>> {
        let partner = match *next.op() {
            Op::Binary { op: found, a, b } if found == op && a == result => b,
            Op::Binary { op: found, a, b } if found == op && b == result => a,
            _ => return None,
        };
        let fits = next.output().shape() == result.shape() && partner.shape()[0] == result.shape()[0];
        (fits && partner != result && self.graph.is_intermediate(result)).then_some(partner)
    }
}
