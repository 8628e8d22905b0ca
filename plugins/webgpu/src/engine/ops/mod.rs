//! Lowers each ggml operation to kernels, with one module for each family of operations.

mod activations;
mod attention;
mod convolution;
mod elementwise;
mod fusion;
mod hadamard;
mod hyper_connection;
mod layout;
mod matmul;
mod matmul_fusion;
mod matvec;
mod matvec_fusion;
mod matvec_layout;
mod moe_sum;
mod order;
mod pattern;
mod recurrent;
mod reduce;
mod rope;
mod routing;
mod sparse_attention;
mod tiled;
mod upscale;
mod window;

pub(super) use fusion::lower_fused;
pub use order::order_for_fusion;

use super::lowering::Lowering;
use ggml_plugin_sdk::op::{MulMat, MulMatId, SortOrder};
use ggml_plugin_sdk::{Node, Op, Tensor};

/// Adds the kernels for one node. Returns `None` if the node is unsupported.
pub(super) fn lower<'g>(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<()> {
    let out = lowering.operand(*node.output())?;
    match *node.op() {
        Op::Unary { op, x } => elementwise::unary(lowering, op, x, out),
        Op::Binary { op, a, b } => elementwise::binary(lowering, op, a, b, out),
        Op::AddId { a, rows, ids } => elementwise::add_id(lowering, a, rows, ids, out),
        Op::Glu(glu) => elementwise::glu(lowering, glu, out),
        Op::Fill { value } => elementwise::fill(lowering, value, out),
        Op::Arange { start, step } => pattern::range(lowering, start, step, out),
        Op::TimestepEmbedding { timesteps, max_period } => {
            pattern::timestep_embedding(lowering, timesteps, max_period, out)
        }
        Op::Diagonal { x } => pattern::diagonal(lowering, x, out),
        Op::Triangle { x, kept, otherwise } => pattern::triangle(lowering, x, kept, otherwise, out),
        Op::Norm { op, x, eps } => reduce::norm(lowering, op, x, eps, [None, None], out),
        Op::GroupNorm { x, groups, eps } => reduce::group_norm(lowering, x, groups, eps, out),
        Op::MulMat(operands) => {
            hadamard::transform(lowering, node).or_else(|| matmul::mul_mat(lowering, operands, out))
        }
        Op::MulMatId(operands) => matmul::mul_mat_id(lowering, operands, out),
        Op::SoftMax(soft_max) => attention::soft_max(lowering, soft_max, out),
        Op::FlashAttention(attention) => attention::flash(lowering, attention, out),
        Op::Rope(rope) => rope::rope(lowering, rope, out),
        Op::LightningIndexer(indexer) => sparse_attention::indexer(lowering, indexer, out),
        Op::TopKMask(choice) => sparse_attention::top_k_mask(lowering, choice, out),
        Op::HyperMix(mix) => hyper_connection::mix(lowering, mix, out),
        Op::HyperMerge(merge) => hyper_connection::merge(lowering, merge, out),
        Op::HyperSpread(spread) => hyper_connection::spread(lowering, spread, out),
        Op::SsmConv { x, kernel } => recurrent::ssm_conv(lowering, x, kernel, out),
        Op::SsmScan(scan) => recurrent::ssm_scan(lowering, scan, out),
        Op::LinearAttention(attention) => recurrent::linear_attention(lowering, attention, out),
        Op::GatedDeltaNet(net) => recurrent::gated_delta_net(lowering, net, out),
        Op::SolveTriangular { a, b } => recurrent::solve(lowering, a, b, out),
        Op::Copy { x } => layout::copy(lowering, x, out),
        Op::GetRows { table, indices } => layout::get_rows(lowering, table, indices, out),
        Op::SetRows { rows, indices } => layout::set_rows(lowering, rows, indices, out),
        Op::Repeat { x } => layout::repeat(lowering, x, out),
        Op::Concat { a, b, .. } => layout::concat(lowering, a, b, out),
        Op::Pad(pad) => layout::pad(lowering, pad, out),
        Op::PadReflect { x, before } => layout::pad_reflect(lowering, x, before, out),
        Op::Im2Col(patches) => layout::im2col(lowering, patches, out),
        Op::Im2Col3d(volumes) => layout::im2col_3d(lowering, volumes, out),
        Op::Col2Im { patches, across, down } => window::col2im(lowering, patches, across, down, out),
        Op::Roll { x, shifts } => layout::roll(lowering, x, shifts, out),
        Op::Insert(insert) => layout::insert(lowering, insert, out),
        Op::Pool(pool) => window::pool(lowering, pool, out),
        Op::Conv2d(convolution) => convolution::conv_2d(lowering, convolution, out),
        Op::Conv3d { kernel, volumes } => convolution::conv_3d(lowering, kernel, volumes, out),
        Op::ConvTranspose(convolution) => convolution::transposed(lowering, convolution, out),
        Op::Upscale(resampling) => upscale::upscale(lowering, resampling, out),
        Op::CumulativeSum { x } => reduce::cumulative_sum(lowering, x, out),
        Op::ReduceRows { op, x } => reduce::rows(lowering, op, x, out),
        Op::Sum { x } => reduce::sum(lowering, x, out),
        Op::Argsort { x, order } => reduce::sort(lowering, x, order, out),
        Op::TopK { x } => reduce::sort(lowering, x, SortOrder::Descending, out),
        _ => None,
    }
}

/// The source of the node that its kernel can read in the repacked layout, if there is one.
pub fn repackable_operand<'g>(node: &Node<'g>) -> Option<Tensor<'g>> {
    match *node.op() {
        Op::MulMat(MulMat { weights, .. })
        | Op::MulMatId(MulMatId { experts: weights, .. })
        | Op::GetRows { table: weights, .. } => Some(weights),
        _ => None,
    }
}
