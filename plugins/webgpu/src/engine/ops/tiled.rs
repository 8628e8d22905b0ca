//! The tiled matmul kernels, for many activation columns: on cooperative matrices, with integer dot products, or in F32.

use super::matmul::{allows_int8, uses_matrices};
use super::{activations, reduce};
use crate::engine::capabilities::CORES;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::{Derivation, Lowering};
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::Precision;

/// How many elements of the K dimension the cooperative matmul consumes in one loop step.
const STEP: usize = 64;
/// When there are too few tiles to fill the GPU, K is split across workgroups (split-K), but each split keeps at least
/// this many steps.
const FEWEST_STEPS: usize = 4;
const LARGE_TILE: [usize; 2] = [128, 128];
/// With fewer large tiles than this, smaller ones are faster.
const FEWEST_LARGE_TILES: usize = 24;
/// With this many weights, splitting K for two workgroups on each core saves more time than summing the splits takes.
const MANY_WEIGHTS: usize = 16 << 20;
/// The workgroup memory that the integer matmul needs.
const INTEGER_BYTES: usize = 20 << 10;

/// The shader's parameters for each matrix of a flat matmul.
const NAMES: [[&str; 5]; 3] = [
    ["first_tile0", "weights_offset0", "rows0", "out_offset0", "out_pitch0"],
    ["first_tile1", "weights_offset1", "rows1", "out_offset1", "out_pitch1"],
    ["first_tile2", "weights_offset2", "rows2", "out_offset2", "out_pitch2"],
];

#[derive(Clone, Copy)]
pub struct Matrix {
    pub weights: Operand,
    pub out: Operand,
}

/// One dispatch of a tiled kernel. Only [`run_siblings`] gives it more than one matrix.
pub struct Tiled<'m> {
    pub matrices: &'m [Matrix],
    /// The expert ids of MUL_MAT_ID.
    pub ids: Option<Operand>,
}

/// How the cooperative kernel divides its work.
struct Tiling {
    tile: [usize; 2],
    threads: usize,
    /// How many subgroups share out a tile's rows.
    subgroups_down: usize,
    /// How many workgroups fill a large GPU.
    enough_groups: usize,
}

/// Multiplies several matrices by the same F16 activations. Neighbours that are stored alike share a dispatch, which
/// leaves less of the GPU idle.
pub fn run_siblings(lowering: &mut Lowering<'_, '_>, mut rest: &[Matrix], x: Operand, scales: Operand) -> Option<()> {
    while !rest.is_empty() {
        let first = |count| Tiled { matrices: &rest[..count], ids: None };
        let binding_bytes = lowering.capabilities.binding_bytes;
        let count =
            (2..=rest.len().min(NAMES.len())).rfind(|&count| first(count).can_merge(binding_bytes)).unwrap_or(1);
        first(count).run_on_matrices(lowering, x, Some(scales))?;
        rest = &rest[count..];
    }
    Some(())
}

/// An operand that spans from the first of `operands` in memory to the end of the last.
fn cover(operands: impl Iterator<Item = Operand> + Clone) -> Operand {
    let start = operands.clone().map(|operand| operand.offset).min().expect("a matrix");
    let mut last = operands.max_by_key(|operand| operand.span().end).expect("a matrix");
    if last.offset > start {
        (last.shape[2], last.strides[2], last.offset) = (2, last.offset - start, start);
    }
    last
}

impl Tiled<'_> {
    fn weights(&self) -> Operand {
        cover(self.matrices.iter().map(|matrix| matrix.weights))
    }

    fn out(&self) -> Operand {
        cover(self.matrices.iter().map(|matrix| matrix.out))
    }

    fn is_flat(&self) -> bool {
        self.ids.is_none() && self.matrices[0].out.shape[2..] == [1, 1]
    }

    fn may_split(&self) -> bool {
        self.is_flat() && self.matrices.len() == 1
    }

    fn can_merge(&self, binding_bytes: usize) -> bool {
        let layout = |Matrix { weights, out }: &Matrix| {
            (weights.storage, weights.format, weights.repacked, weights.strides[1], out.storage)
        };
        let is_alike = |matrix: &Matrix| {
            layout(matrix) == layout(&self.matrices[0]) && matrix.weights.is_aligned() && matrix.out.is_aligned()
        };
        self.is_flat()
            && self.matrices.iter().all(is_alike)
            && self.groups(LARGE_TILE) >= FEWEST_LARGE_TILES
            && Operand::are_apart(&Vec::from_iter(self.matrices.iter().map(|matrix| matrix.out)))
            && !self.weights().overlaps(&self.out())
            && [self.weights(), self.out()].iter().all(|operand| operand.span().len() <= binding_bytes / 2)
    }

    /// The number of expert lists: one more than there are experts.
    fn list_count(&self) -> usize {
        self.matrices[0].weights.shape[2] + 1
    }

    fn usual_columns(&self) -> usize {
        self.ids.map_or(self.matrices[0].out.shape[1], |ids| ids.len() / self.list_count())
    }

    /// The number of tiles across, down, and in planes. With MoE each slot of `expert_lists.wgsl` is a plane.
    fn grid(&self, [rows, columns]: [usize; 2]) -> [usize; 3] {
        let down = self.matrices.iter().map(|matrix| matrix.out.shape[0].div_ceil(rows)).sum();
        let [_, all_columns, planes, volumes] = self.matrices[0].out.shape;
        match self.ids {
            Some(ids) => [1, down, ids.len() / columns + self.list_count()],
            None => [all_columns.div_ceil(columns), down, planes * volumes],
        }
    }

    pub fn groups(&self, tile: [usize; 2]) -> usize {
        self.grid(tile).iter().product()
    }

    /// The kernel with all its sources.
    fn kernel(
        &self,
        lowering: &mut Lowering<'_, '_>,
        shader: &'static str,
        threads: usize,
        tile: [usize; 2],
        x: Operand,
    ) -> Option<Kernel> {
        let [across, down, planes] = self.grid(tile);
        let kernel = Kernel::new(shader, threads, self.groups(tile))
            .multiply_adds([x.shape[0], self.matrices.iter().map(|matrix| matrix.out.len()).sum()])
            .set("tile_rows", tile[0])
            .set("tile_columns", tile[1])
            .set("decodes_many", true)
            .words(["column_tiles", "row_tiles"], [across, down])
            .read("w", self.weights())
            .read("x", x);
        let Some(ids) = self.ids else { return Some(kernel) };
        let derivation = Derivation::ExpertLists { experts: self.list_count() - 1, tile_columns: tile[1] };
        let [lists, slots] = lowering.derive(ids, derivation, |lowering| {
            let lists = lowering.scratch(Type::I32, [ids.len(), self.list_count(), 1, 1])?;
            let slots = lowering.scratch(Type::I32, [4, planes, 1, 1])?;
            let kernel = Kernel::new("expert_lists", 256, self.list_count()).word("tile_columns", tile[1]);
            lowering.run(kernel.read_indices("ids", ids).write("out", lists).write("slots", slots))?;
            Some([lists, slots])
        })?;
        Some(kernel.read("lists", lists).read("slots", slots))
    }

    pub fn run(&self, lowering: &mut Lowering<'_, '_>, x: Operand, input_precision: Precision) -> Option<()> {
        let (capabilities, weights) = (lowering.capabilities, self.weights());
        if uses_matrices(capabilities, weights, x, input_precision) {
            if x.ty() == Type::F16 {
                return self.run_on_matrices(lowering, x, None);
            }
            let [halves, scales] = activations::shared_copy(lowering, x, Type::F16)?;
            return self.run_on_matrices(lowering, halves, Some(scales));
        }
        let has_integers = capabilities.integer_dot && capabilities.workgroup_bytes >= INTEGER_BYTES;
        let kernel = if has_integers && weights.format.is_quantized() && allows_int8(input_precision) {
            let [bytes, factors] = activations::shared_copy(lowering, x, Type::I8)?;
            let tile = [128, if self.usual_columns() <= 32 { 32 } else { 64 }];
            self.kernel(lowering, "matmul_integer", 256, tile, bytes)?.read("run_factors", factors)
        } else {
            self.kernel(lowering, "matmul_tiled", 256, [128, 64], x)?
        };
        lowering.run(kernel.write("out", self.out()))
    }

    /// Large tiles dequantize each weight fewer times, but there must be enough tiles to fill the GPU. An expert's last
    /// tile is half empty on average.
    fn tiling(&self) -> Tiling {
        // Merged matrices are not split along K, so they need more tiles.
        let enough_tiles = if self.matrices.len() > 1 { 3 * FEWEST_LARGE_TILES } else { FEWEST_LARGE_TILES };
        let weights: usize = self.matrices.iter().map(|matrix| matrix.weights.shape[0] * matrix.weights.shape[1]).sum();
        let fills_cores_twice = weights >= MANY_WEIGHTS && (self.may_split() || self.groups(LARGE_TILE) > CORES);
        let (tile, threads, subgroups_down, enough_groups) = match self.usual_columns() {
            ..=32 => ([64, 32], 128, 4, 512),
            columns if columns <= if self.ids.is_some() { 256 } else { 64 } => ([64, 64], 128, 2, 512),
            _ if self.groups(LARGE_TILE) < enough_tiles => ([64, 64], 128, 2, 512),
            // Four subgroups load fewer blocks for each product than eight, but need twice the workgroups.
            _ if fills_cores_twice => (LARGE_TILE, 128, 2, 2 * CORES),
            _ => (LARGE_TILE, 256, 2, CORES),
        };
        Tiling { tile, threads, subgroups_down, enough_groups }
    }

    /// Runs the cooperative kernel on F16 activations, whose columns were divided by `scales`.
    pub fn run_on_matrices(&self, lowering: &mut Lowering<'_, '_>, x: Operand, scales: Option<Operand>) -> Option<()> {
        let Tiling { tile, threads, subgroups_down, enough_groups } = self.tiling();
        let steps = x.shape[0].div_ceil(STEP);
        let wanted_splits =
            if self.may_split() { (enough_groups / self.groups(tile)).min(steps / FEWEST_STEPS) } else { 1 };
        let split_steps = steps.div_ceil(wanted_splits.max(1));
        let splits = steps.div_ceil(split_steps);
        let mut kernel = self
            .kernel(lowering, "matmul_cooperative", threads, tile, x)?
            .set("subgroups_down", subgroups_down)
            .set("ragged", !x.shape[0].is_multiple_of(STEP))
            .word("split_steps", split_steps)
            .read("scales", scales);
        if splits == 1 {
            return lowering.run(self.with_results(kernel, tile));
        }
        let Matrix { weights, out } = self.matrices[0];
        let parts = lowering.scratch(Type::F32, [out.shape[0], out.shape[1], splits, 1])?;
        kernel.groups *= splits;
        let kernel = Tiled { matrices: &[Matrix { weights, out: parts }], ids: None }.with_offsets(kernel, tile);
        lowering.run(kernel.write("out", parts))?;
        lowering.run(reduce::sum_planes(parts, out))
    }

    fn with_results(&self, kernel: Kernel, tile: [usize; 2]) -> Kernel {
        if self.is_flat() { self.with_offsets(kernel, tile) } else { kernel }.write("out", self.out())
    }

    /// Adds the parameters of a flat matmul. An absent matrix starts after the last tile.
    fn with_offsets(&self, mut kernel: Kernel, [tile_rows, _]: [usize; 2]) -> Kernel {
        let (weights_start, out_start, mut first_tile) = (self.weights().offset, self.out().offset, 0);
        for (index, names) in NAMES.into_iter().enumerate() {
            let (offsets, rows, pitch) = self.matrices.get(index).map_or(([0; 2], 0, 0), |Matrix { weights, out }| {
                ([weights.offset - weights_start, out.offset - out_start], out.shape[0], out.strides[1])
            });
            kernel = kernel.words(names, [first_tile, offsets[0], rows, offsets[1], pitch]);
            first_tile += rows.div_ceil(tile_rows);
        }
        kernel.set("flat", true)
    }
}
