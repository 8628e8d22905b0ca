//! Softmax and flash attention.

use super::reduce::threads_for;
use crate::engine::Tier;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::{FlashAttention, SoftMax};

/// The largest supported head size. Each thread handles eight columns of V, and a workgroup may have only 128 threads.
const WIDEST: usize = 1024;
/// Up to this many keys, splitting the KV cache across workgroups saves less time than merging the splits costs.
const UNSPLIT_KEYS: usize = 512;

pub fn soft_max<'g>(lowering: &mut Lowering<'_, 'g>, soft_max: SoftMax<'g>, out: Operand) -> Option<()> {
    let kernel = Kernel::new("soft_max", threads_for(out.shape[0]), out.row_count())
        .float("scale", soft_max.scale)
        .float("max_bias", soft_max.max_bias)
        .read_in_place("a", lowering.floats(soft_max.x)?)
        .read("mask", lowering.optional(soft_max.mask)?)
        .read("sinks", lowering.optional(soft_max.sinks)?);
    lowering.run(kernel.write("out", out.floats()?))
}

pub fn flash<'g>(lowering: &mut Lowering<'_, 'g>, attention: FlashAttention<'g>, out: Operand) -> Option<()> {
    let capabilities = lowering.capabilities;
    let q = lowering.floats(attention.q)?;
    let (k, v) = (lowering.operand(attention.k)?.decodable()?, lowering.operand(attention.v)?.decodable()?);
    let (mask, kv_rows) = (lowering.optional(attention.mask)?, lowering.optional(attention.kv_rows)?);
    let (sinks, out) = (lowering.optional(attention.sinks)?, out.f32_rows()?);
    let ([key_width, queries, heads, sequences], value_width) = (q.shape, v.shape[0]);
    let keys = kv_rows.map_or(k.shape[1], |rows| rows.shape[0]);
    if key_width.max(value_width) > WIDEST {
        return None;
    }
    let part_len = value_width.next_multiple_of(8) + 8;
    // Runs `kernel`, whose workgroup count is for one split of the KV cache. A long cache is split until there are
    // about `enough_groups` workgroups, and a second kernel merges the partial results.
    let mut run = |kernel: Kernel, enough_groups: usize| {
        let wanted_splits = if keys <= UNSPLIT_KEYS { 1 } else { (enough_groups / kernel.groups).clamp(1, 64) };
        let split_len = keys.div_ceil(wanted_splits).next_multiple_of(256);
        let splits = keys.div_ceil(split_len);
        let with_layout =
            |kernel: Kernel| kernel.set("value_width", value_width).set("part_len", part_len).word("splits", splits);
        let kernel = with_layout(Kernel { groups: kernel.groups * splits, ..kernel })
            .multiply_adds([key_width + value_width, keys, q.row_count()])
            .set("key_width", key_width)
            .words(["keys", "split_len"], [keys, split_len])
            .float("scale", attention.scale)
            .float("max_bias", attention.max_bias)
            .float("soft_cap", attention.soft_cap)
            .read("q", q)
            .read("k", k)
            .read("v", v)
            .read("mask", mask)
            .read_indices("kv_rows", kv_rows);
        if splits == 1 {
            return lowering.run(kernel.read("sinks", sinks).write("out", out));
        }
        let parts = lowering.scratch(Type::F32, [splits * part_len, heads, queries, sequences])?;
        lowering.run(kernel.write("out", parts))?;
        let join = with_layout(Kernel::new("attention_join", 128, out.row_count()));
        lowering.run(join.read("parts", parts).read("sinks", sinks).write("out", out))
    };

    let f16_suffices = [k, v].iter().all(|cache| !matches!(cache.ty(), Type::F32 | Type::BF16));
    let fits_matrices = queries >= 16 && key_width.max(value_width) <= 256 && f16_suffices;
    if capabilities.tier == Tier::Matrix && fits_matrices {
        return run(Kernel::new("attention_cooperative", 128, queries.div_ceil(64) * heads * sequences), 512);
    }

    // The GQA group size: how many query heads share the same K and V head. The shader calls it `family`.
    let (per_key, per_value) = (heads / k.shape[2], heads / v.shape[2]);
    let gqa_group = if per_key == per_value { per_key } else { 1 };
    let has_32_kib = capabilities.workgroup_bytes >= 32 << 10;
    let threads = if has_32_kib { 256 } else { 128 };
    // One query row per workgroup is fastest for a short KV cache. Four rows read a long cache fewer times.
    let worth_sharing = queries * gqa_group > 1 && queries * keys > 2048;
    let rows = if worth_sharing && key_width <= if has_32_kib { 576 } else { 256 } { 4 } else { 1 };
    let row_groups = (queries * gqa_group).div_ceil(rows) * (heads / gqa_group) * sequences;

    let key_chunks = key_width.div_ceil(8);
    let longest_batch = if k.ty() == Type::F16 { 8 } else { 2 };
    let kernel = Kernel::new("attention", threads, row_groups)
        .set("rows", rows)
        .set("key_batch", (1..=longest_batch).rfind(|&batch| key_chunks.is_multiple_of(batch))?)
        .set("value_batch", longest_batch.min(4))
        .word("family", gqa_group);
    run(kernel, 512)
}
