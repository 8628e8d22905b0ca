//! Softmax and flash attention.

use super::reduce::threads_for;
use crate::engine::Tier;
use crate::engine::capabilities::CORES;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::{Derivation, Lowering};
use crate::engine::operand::{Operand, Scratch};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::{FlashAttention, SoftMax};

/// The largest supported head size. Each thread handles eight columns of V, and a workgroup may have only 128 threads.
const WIDEST: usize = 1024;
/// Up to this many logits for each head, the kernel that starts soonest is the fastest.
const FEW_LOGITS: usize = 8192;
/// How many keys the cooperative kernel takes in one step.
const TILE_KEYS: usize = 32;
/// Up to this many keys, splitting the KV cache across workgroups saves less time than merging the splits costs.
const UNSPLIT_KEYS: usize = 512;
/// The KV cache types that the cooperative kernel converts to F16 without losing range.
const F16_SUFFICES: [Type; 8] =
    [Type::F16, Type::F8_E4M3, Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::Q8_0, Type::IQ4_NL];

pub fn soft_max<'g>(lowering: &mut Lowering<'_, 'g>, soft_max: SoftMax<'g>, out: Operand) -> Option<()> {
    let kernel = Kernel::new("soft_max", threads_for(out.shape[0]), out.row_count())
        .float("scale", soft_max.scale)
        .float("max_bias", soft_max.max_bias)
        .read_in_place("a", lowering.floats(soft_max.x)?)
        .read("mask", lowering.optional(soft_max.mask)?)
        .read("sinks", lowering.optional(soft_max.sinks)?);
    lowering.run(kernel.write("out", out.floats()?))
}

pub fn flash<'g>(lowering: &mut Lowering<'_, 'g>, settings: FlashAttention<'g>, out: Operand) -> Option<()> {
    let attention = Attention {
        settings,
        q: lowering.floats(settings.q)?,
        k: lowering.operand(settings.k)?.decodable()?,
        v: lowering.operand(settings.v)?.decodable()?,
        mask: lowering.optional(settings.mask)?,
        kv_rows: lowering.optional(settings.kv_rows)?,
        sinks: lowering.optional(settings.sinks)?,
        out: out.f32_rows()?,
    };
    (attention.q.shape[0].max(attention.v.shape[0]) <= WIDEST).then_some(())?;
    lowering.attempt(|lowering| attention.run_on_matrices(lowering)).or_else(|| attention.run_with_dots(lowering))
}

struct Attention<'g> {
    settings: FlashAttention<'g>,
    q: Operand,
    k: Operand,
    v: Operand,
    mask: Option<Operand>,
    kv_rows: Option<Operand>,
    sinks: Option<Operand>,
    out: Operand,
}

impl Attention<'_> {
    fn keys(&self) -> usize {
        self.kv_rows.map_or(self.k.shape[1], |rows| rows.shape[0])
    }

    /// How many query heads share the same K and V head. The shaders call it `family`.
    fn gqa_group(&self) -> usize {
        let [per_key, per_value] = [self.k, self.v].map(|cache| self.q.shape[2] / cache.shape[2]);
        if per_key == per_value { per_key } else { 1 }
    }

    /// A kernel for one split of the KV cache, whose workgroups take `rows` queries and heads of one GQA group.
    fn kernel(&self, shader: &'static str, threads: usize, rows: usize, gqa_group: usize) -> Kernel {
        let [_, queries, heads, sequences] = self.q.shape;
        let groups = (queries * gqa_group).div_ceil(rows) * (heads / gqa_group) * sequences;
        Kernel::new(shader, threads, groups)
            .word("family", gqa_group)
            .read("q", self.q)
            .read("k", self.k)
            .read("v", self.v)
    }

    /// The length of the splits of the KV cache that give about `enough_groups` workgroups of `kernel`.
    fn split_len(&self, kernel: &Kernel, tile_keys: usize, enough_groups: usize) -> usize {
        let splits = if self.keys() <= UNSPLIT_KEYS { 1 } else { (enough_groups / kernel.groups).clamp(1, 64) };
        self.keys().div_ceil(splits).next_multiple_of(tile_keys)
    }

    fn run_on_matrices(&self, lowering: &mut Lowering<'_, '_>) -> Option<()> {
        let fits = [self.k, self.v].iter().all(|cache| F16_SUFFICES.contains(&cache.ty()) && cache.shape[0] <= 256);
        // The rows of a workgroup share their mask's plane.
        let gqa_group = if self.mask.is_some_and(|mask| mask.shape[2] > 1) { 1 } else { self.gqa_group() };
        // This kernel takes longer to start, and computes 16 rows even if there are fewer.
        let queries = self.q.shape[1];
        let is_faster = queries * gqa_group >= 12 && queries * self.keys() > FEW_LOGITS;
        (lowering.capabilities.tier == Tier::Matrix && fits && is_faster).then_some(())?;

        let threads = match self.k.shape[0] + self.v.shape[0] {
            // More rows share the work of dequantizing a tile.
            ..=256 if self.k.format.is_quantized() && queries * gqa_group > 64 => 256,
            ..=384 => 128,
            // The widest heads leave less workgroup memory for the logits.
            _ => 64,
        };
        let rows = threads / 2;
        let mut kernel = self
            .kernel("attention_cooperative", threads, rows, gqa_group)
            .set("few_rows", queries * gqa_group <= 32)
            .set("has_soft_cap", self.settings.soft_cap != 0.0);
        if let Some(mask) = self.mask {
            let [visible, masked] = self.classify_tiles(lowering, mask, rows, gqa_group)?;
            kernel = kernel.read("visible", visible).read("masked", masked);
        }
        let split_len = self.split_len(&kernel, TILE_KEYS, 2 * CORES);
        self.run_splits(lowering, kernel, split_len)
    }

    /// The tables of `mask_tiles.wgsl`, which the layers of a model share.
    fn classify_tiles(
        &self,
        lowering: &mut Lowering<'_, '_>,
        mask: Operand,
        tile_rows: usize,
        gqa_group: usize,
    ) -> Option<[Operand; 2]> {
        let (queries, keys) = (self.q.shape[1], self.keys());
        lowering.derive(mask, Derivation::MaskTiles { queries, keys, tile_rows, gqa_group }, |lowering| {
            let [_, _, heads, sequences] = mask.shape;
            let shape = [keys.div_ceil(32 * TILE_KEYS), (queries * gqa_group).div_ceil(tile_rows), heads, sequences];
            let mut table = || lowering.scratch_in(Scratch::MaskTiles, Type::I32, shape);
            let (visible, masked) = (table()?, table()?);
            let kernel = Kernel::new("mask_tiles", 128, visible.len())
                .words(["queries", "keys", "rows", "family"], [queries, keys, tile_rows, gqa_group])
                .read("mask", mask);
            lowering.run(kernel.write("visible", visible).write("masked", masked))?;
            Some([visible, masked])
        })
    }

    fn run_with_dots(&self, lowering: &mut Lowering<'_, '_>) -> Option<()> {
        let ([key_width, queries, ..], gqa_group) = (self.q.shape, self.gqa_group());
        let has_32_kib = lowering.capabilities.workgroup_bytes >= 32 << 10;
        // One query row per workgroup is fastest for a short KV cache. Four rows read a long cache fewer times.
        let is_long = self.keys() > 2048 || queries * self.keys() > FEW_LOGITS;
        let shares_keys = is_long && queries * gqa_group > 1 && key_width <= if has_32_kib { 576 } else { 256 };
        let rows = if shares_keys { 4 } else { 1 };

        let key_chunks = key_width.div_ceil(8);
        let longest_batch = if self.k.ty() == Type::F16 { 8 } else { 2 };
        let kernel = self
            .kernel("attention", if has_32_kib { 256 } else { 128 }, rows, gqa_group)
            .set("rows", rows)
            .set("key_batch", (1..=longest_batch).rfind(|&batch| key_chunks.is_multiple_of(batch))?)
            .set("value_batch", longest_batch.min(4));
        let split_len = self.split_len(&kernel, 256, 512);
        self.run_splits(lowering, kernel, split_len)
    }

    /// Runs `kernel` on each split of the KV cache. If there are several, a second kernel merges their partial results.
    fn run_splits(&self, lowering: &mut Lowering<'_, '_>, kernel: Kernel, split_len: usize) -> Option<()> {
        let ([key_width, queries, heads, sequences], value_width) = (self.q.shape, self.v.shape[0]);
        let (splits, part_len) = (self.keys().div_ceil(split_len), value_width.next_multiple_of(8) + 8);
        let with_layout =
            |kernel: Kernel| kernel.set("value_width", value_width).set("part_len", part_len).word("splits", splits);
        let kernel = with_layout(Kernel { groups: kernel.groups * splits, ..kernel })
            .multiply_adds([key_width + value_width, self.keys(), self.q.row_count()])
            .set("key_width", key_width)
            .words(["keys", "split_len"], [self.keys(), split_len])
            .float("scale", self.settings.scale)
            .float("max_bias", self.settings.max_bias)
            .float("soft_cap", self.settings.soft_cap)
            .read("mask", self.mask)
            .read_indices("kv_rows", self.kv_rows);
        if splits == 1 {
            return lowering.run(kernel.read("sinks", self.sinks).write("out", self.out));
        }
        let parts = lowering.scratch(Type::F32, [splits * part_len, heads, queries, sequences])?;
        lowering.run(kernel.write("out", parts))?;
        let join = with_layout(Kernel::new("attention_join", 128, self.out.row_count()));
        lowering.run(join.read("parts", parts).read("sinks", self.sinks).write("out", self.out))
    }
}
