//! The kernels, with one file for each family of operations. [`ggml_plugin_sdk::op`] documents what each computes.

mod attention;
mod convolution;
mod elementwise;
mod hyper_connection;
mod image;
mod layout;
mod matrix;
mod normalize;
mod pattern;
mod recurrent;
mod reduce;
mod rope;
mod sparse_attention;
mod training;
mod upscale;

use crate::job::Job;
use crate::values::{is_readable, is_writable};
use ggml_plugin_sdk::{Error, Node, Op, Result, Tensor, Type};

/// Supports every operation that the SDK can decode, for any types that ggml can convert to and from F32.
pub fn supports(node: &Node<'_>) -> bool {
    let output = node.output();
    let converts = || output.sources().all(|source| is_readable(&source.geometry())) && is_writable(&output.geometry());
    let moves_bytes = |source: Tensor<'_>| source.ty() == output.ty();
    match *node.op() {
        Op::Unknown(_) => false,
        Op::Copy { x } | Op::GetRows { table: x, .. } | Op::SetRows { rows: x, .. } => moves_bytes(x) || converts(),
        Op::Repeat { x } => moves_bytes(x),
        Op::Concat { a, b, .. } => moves_bytes(a) && moves_bytes(b),
        // These kernels write single F32 elements. ggml never gives these operations another result type.
        Op::MulMat(_) | Op::MulMatId(_) | Op::SsmScan(_) | Op::LinearAttention(_) | Op::GatedDeltaNet(_) => {
            output.ty() == Type::F32 && converts()
        }
        Op::AdamW(op) => {
            converts() && is_writable(&op.first_moment.geometry()) && is_writable(&op.second_moment.geometry())
        }
        Op::Custom(_) | Op::Sleep { .. } => true,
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

        Op::Arange { start, step } => pattern::arange(job, start.into(), step.into()),
        Op::TimestepEmbedding { timesteps, max_period } => pattern::timestep_embedding(job, timesteps, max_period),
        Op::Diagonal { x } => pattern::diagonal(job, x),
        Op::Triangle { x, kept, otherwise } => pattern::triangle(job, x, kept, otherwise.into()),

        Op::Norm { op, x, eps } => normalize::norm(job, op, x, eps.into()),
        Op::GroupNorm { x, groups, eps } => normalize::group_norm(job, x, groups, eps.into()),

        Op::MulMat(op) => matrix::mul_mat(job, op),
        Op::MulMatId(op) => matrix::mul_mat_id(job, op),
        Op::OuterProduct { a, b } => matrix::outer_product(job, a, b),
        Op::SolveTriangular { a, b } => matrix::solve_triangular(job, a, b),

        Op::SoftMax(op) => attention::soft_max(job, op),
        Op::FlashAttention(op) => attention::flash_attention(job, op),
        Op::Rope(op) => rope::rope(job, op),
        Op::RopeBack(op) => rope::rope_back(job, op),
        Op::LightningIndexer(op) => sparse_attention::lightning_indexer(job, op),
        Op::TopKMask(op) => sparse_attention::top_k_mask(job, op),

        Op::SsmConv { x, kernel } => recurrent::ssm_conv(job, x, kernel),
        Op::SsmScan(op) => recurrent::ssm_scan(job, op),
        Op::LinearAttention(op) => recurrent::linear_attention(job, op),
        Op::GatedDeltaNet(op) => recurrent::gated_delta_net(job, op),

        Op::HyperMix(op) => hyper_connection::mix(job, op),
        Op::HyperMerge(op) => hyper_connection::merge(job, op),
        Op::HyperSpread(op) => hyper_connection::spread(job, op),

        Op::Copy { x } => layout::copy(job, x),
        Op::GetRows { table, indices } => layout::get_rows(job, table, indices),
        Op::SetRows { rows, indices } => layout::set_rows(job, rows, indices),
        Op::Repeat { x } => layout::repeat(job, x),
        Op::Concat { a, b, dim } => layout::concat(job, a, b, dim),
        Op::Pad(op) => layout::pad(job, op),
        Op::PadReflect { x, before } => layout::pad_reflect(job, x, before),
        Op::Roll { x, shifts } => layout::roll(job, x, shifts),
        Op::Insert(op) => layout::insert(job, op),

        Op::ReduceRows { op, x } => reduce::reduce_rows(job, op, x),
        Op::Sum { x } => reduce::sum(job, x),
        Op::CumulativeSum { x } => reduce::cumulative_sum(job, x),
        Op::CountEqual { a, b } => reduce::count_equal(job, a, b),
        Op::Argsort { x, order } => reduce::argsort(job, x, order),
        Op::TopK { x } => reduce::top_k(job, x),

        Op::Im2Col(op) => convolution::im2col(job, op),
        Op::Im2Col3d(volumes) => convolution::im2col_3d(job, volumes),
        Op::Col2Im { patches, across, down } => convolution::col2im(job, patches, across, down),
        Op::Conv2d(op) => convolution::conv_2d(job, op),
        Op::Conv3d { kernel, volumes } => convolution::conv_3d(job, kernel, volumes),
        Op::ConvTranspose(op) => convolution::conv_transpose(job, op),

        Op::Pool(op) => image::pool(job, op),
        Op::PoolBack { forward, gradient } => image::pool_back(job, forward, gradient),
        Op::SplitWindows { x, size } => image::split_windows(job, x, size),
        Op::JoinWindows { x, size } => image::join_windows(job, x, size),
        Op::RelativePositions { table } => image::relative_positions(job, table),
        Op::AddRelativePositions { x, across, down } => image::add_relative_positions(job, x, across, down),
        Op::Upscale(op) => upscale::upscale(job, op),

        Op::Back { op, gradient, x } => training::back(job, op, gradient, x),
        Op::RepeatBack { gradient } => training::repeat_back(job, gradient),
        Op::GetRowsBack { gradient, indices } => training::get_rows_back(job, gradient, indices),
        Op::CrossEntropy { logits, labels } => training::cross_entropy(job, logits, labels),
        Op::CrossEntropyBack { gradient, logits, labels } => {
            training::cross_entropy_back(job, gradient, logits, labels)
        }
        Op::AdamW(op) => training::adamw(job, op),
        Op::Sgd { weights, gradient, settings } => training::sgd(job, weights, gradient, settings),

        Op::Custom(function) => function.run(job.graph, job.threads.0),
        Op::Sleep { duration } => {
            std::thread::sleep(duration);
            Ok(())
        }

        _ => Err(Error::unsupported(node)),
    }
}

/// The error for a variant of an operation that the SDK knows but this backend has no kernel for.
fn undefined(function: impl std::fmt::Debug) -> Error {
    Error::Failed(format!("there is no kernel for {function:?}"))
}
