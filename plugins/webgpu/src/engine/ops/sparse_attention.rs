//! Sparse attention: scoring the keys, and masking all but the chosen ones.

use super::recurrent::MOST_PRIVATE;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::{LightningIndexer, TopKMask};

pub fn indexer<'g>(lowering: &mut Lowering<'_, 'g>, indexer: LightningIndexer<'g>, out: Operand) -> Option<()> {
    const THREADS: usize = 64;
    let [width, heads, ..] = indexer.q.shape();
    let kernel = Kernel::new("indexer", THREADS, out.shape[0].div_ceil(THREADS) * out.row_count())
        .multiply_adds([width, heads, out.len()])
        .set("width", Some(width).filter(|&width| width <= MOST_PRIVATE)?)
        .read("q", lowering.floats(indexer.q)?)
        .read("k", lowering.operand(indexer.k)?.decodable()?)
        .read("weights", lowering.floats(indexer.weights)?)
        .read("mask", lowering.floats(indexer.mask)?);
    lowering.run(kernel.write("out", out.f32_rows()?))
}

pub fn top_k_mask<'g>(lowering: &mut Lowering<'_, 'g>, choice: TopKMask<'g>, out: Operand) -> Option<()> {
    let copies_bits = choice.mask.ty() == out.ty() && matches!(out.ty(), Type::F16 | Type::F32);
    let kernel = Kernel::new("top_k_mask", 256, out.row_count())
        .read("mask", lowering.operand(choice.mask).filter(|_| copies_bits)?)
        .read("picks", lowering.operand(choice.picks)?)
        .read("scores", lowering.optional(choice.scores)?)
        .read("blocks", lowering.optional(choice.blocks)?)
        .read("extra", lowering.optional(choice.extra)?);
    lowering.run(kernel.write("out", out))
}
