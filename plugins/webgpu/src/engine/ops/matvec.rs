//! The matvec kernel: matmuls with few activation columns, and the operations that can be fused into the same dispatch.

use super::activations::{self, Activations};
use super::matvec_layout::{self, Layout, THREADS};
use super::{elementwise, rope};
use crate::engine::Capabilities;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::{Derivation, Lowering};
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{GluOp, Precision, Rope, RopeMode};

pub const MOST_MATRICES: usize = 3;
/// With more activation columns than this, the tiled kernels are faster than dot products.
const MOST_COLUMNS: usize = 8;
/// From this many columns on, the activations are quantized once, in a dispatch of their own. With fewer, it costs less
/// that every workgroup quantizes them for itself.
const COLUMNS_WORTH_A_DISPATCH: usize = 3;

/// The shader's names for each matrix's operands and settings. `turnedN` says whether RoPE is applied to its result.
const NAMES: [[&str; 7]; MOST_MATRICES] = [
    ["w0", "bias0", "residual0", "indices0", "out0", "turned0", "first_tile0"],
    ["w1", "bias1", "residual1", "indices1", "out1", "turned1", "first_tile1"],
    ["w2", "bias2", "residual2", "indices2", "out2", "turned2", "first_tile2"],
];

/// One weight matrix and its fused epilogue, which runs in the order of the fields: ADDs, RoPE, then SET_ROWS.
#[derive(Clone, Copy)]
pub struct Projection {
    pub weights: Operand,
    pub addends: [Option<Operand>; 2],
    pub applies_rope: bool,
    /// The SET_ROWS indices: the row of `out` that each result column is stored in.
    pub indices: Option<Operand>,
    pub out: Operand,
}

impl Projection {
    pub fn new(weights: Operand, out: Operand) -> Self {
        Self { weights, addends: [None; 2], applies_rope: false, indices: None, out }
    }
}

/// One token's expert ids and routing weights. The matvec's columns are then the experts' activations, and its result is
/// the weighted sum of their products.
#[derive(Clone, Copy)]
pub struct Mixture {
    pub ids: Operand,
    pub factors: Operand,
}

/// One matvec dispatch: up to [`MOST_MATRICES`] matmuls of the same activations `x`.
#[derive(Clone)]
pub struct FusedMatvec<'g> {
    pub x: Operand,
    pub input_precision: Precision,
    /// The weights and epsilon of an RMS norm to apply to `x` first.
    pub norm: Option<(Operand, f32)>,
    /// Where to store the norm's result, if other nodes read it too.
    pub normalized: Option<Operand>,
    pub ids: Option<Operand>,
    pub mixture: Option<Mixture>,
    pub projections: Vec<Projection>,
    /// Combines the two matmuls, gate and up, with a GLU. The result goes to the gate's `out`.
    pub glu: Option<GluOp>,
    pub rope: Option<Rope<'g>>,
}

impl<'g> FusedMatvec<'g> {
    pub fn single(
        weights: Operand,
        x: Operand,
        ids: Option<Operand>,
        input_precision: Precision,
        out: Operand,
    ) -> Self {
        Self {
            x,
            input_precision,
            norm: None,
            normalized: None,
            ids,
            mixture: None,
            projections: vec![Projection::new(weights, out)],
            glu: None,
            rope: None,
        }
    }

    pub fn is_batched(&self) -> bool {
        self.ids.is_some() || self.x.shape[2..] != [1, 1]
    }

    /// Whether this kernel is faster than a tiled one.
    pub fn is_fastest(&self, capabilities: &Capabilities) -> bool {
        self.ids.unwrap_or(self.x).shape[1] <= MOST_COLUMNS || matvec_layout::is_cooperative(self, capabilities)
    }

    /// The number of result columns in one plane.
    pub fn columns(&self) -> usize {
        if self.mixture.is_some() { 1 } else { self.ids.map_or(self.x.shape[1], |ids| ids.shape[0]) }
    }

    /// The length of the K dimension.
    pub fn width(&self) -> usize {
        self.x.shape[0] * self.mixture.map_or(1, |_| self.x.shape[1])
    }

    /// The projections that have a result of their own.
    pub fn parts(&self) -> &[Projection] {
        if self.glu.is_some() { &self.projections[..1] } else { &self.projections }
    }

    pub fn run(&self, lowering: &mut Lowering<'_, 'g>) -> Option<()> {
        lowering.attempt(|lowering| {
            let kernel = self.kernel(lowering, &Layout::of(self, lowering.capabilities))?;
            lowering.run(kernel)
        })
    }

    /// Runs a matvec with a GLU, and leaves its result in int8 too, for the matvec that follows.
    pub fn run_and_quantize(&self, lowering: &mut Lowering<'_, 'g>) -> Option<()> {
        let (layout, out) = (Layout::of(self, lowering.capabilities), self.projections[0].out);
        let has_whole_runs = layout.places.is_multiple_of(16) && out.shape[0].is_multiple_of(32);
        (self.glu.is_some() && self.reads_int8(&layout) && has_whole_runs && !self.is_batched()).then_some(())?;
        lowering.attempt(|lowering| {
            let kernel = self.kernel(lowering, &layout)?;
            let runs = activations::run_with_int8_result(lowering, kernel, out.shape)?;
            lowering.remember(out, Derivation::Runs, runs);
            Some(())
        })
    }

    /// Whether all matrices are multiplied by int8 activations.
    pub fn reads_int8(&self, layout: &Layout) -> bool {
        layout.dots.as_ref().is_some_and(|dots| dots.integer)
            && self.projections.iter().all(|projection| projection.weights.format.is_quantized())
    }

    fn kernel(&self, lowering: &mut Lowering<'_, 'g>, layout: &Layout) -> Option<Kernel> {
        let kernel = self.with_epilogue(lowering, self.with_layout(layout), layout.places)?;
        self.with_activations(lowering, kernel, layout)
    }

    fn with_layout(&self, layout: &Layout) -> Kernel {
        let [_, _, planes, volumes] = self.x.shape;
        let repeats = self.columns().div_ceil(layout.columns) * planes * volumes;
        let tiles: usize = self.parts().iter().map(|part| part.weights.shape[1].div_ceil(layout.places)).sum();
        let rows = tiles * layout.places * self.projections.len() / self.parts().len();
        let kernel = Kernel::new("matvec", THREADS, tiles * repeats)
            .multiply_adds([self.width(), rows, repeats * layout.columns])
            .set("parts", self.parts().len())
            .set("batched", self.is_batched())
            .set("decodes_many", true)
            .words(["columns", "tiles"], [self.columns(), tiles]);
        layout.describe(kernel)
    }

    /// Adds the weights, the results, and what is applied to the products in between.
    fn with_epilogue(&self, lowering: &mut Lowering<'_, 'g>, mut kernel: Kernel, places: usize) -> Option<Kernel> {
        let mut first_tile = 0;
        for (projection, [weights, bias, residual, indices, _, applies_rope, first]) in
            self.projections.iter().zip(NAMES)
        {
            kernel = kernel.read(weights, projection.weights);
            for (name, addend) in [bias, residual].into_iter().zip(projection.addends) {
                // Only a projection's own result is written by the threads that read its addend. Another projection's
                // result may lie in the same memory, and other workgroups write that at any time.
                let is_own_result = addend == Some(projection.out) && projection.indices.is_none();
                kernel = if is_own_result { kernel.read_in_place(name, addend) } else { kernel.read(name, addend) };
            }
            kernel = kernel
                .read_indices(indices, projection.indices)
                .set(applies_rope, projection.applies_rope)
                .word(first, first_tile);
            first_tile += projection.weights.shape[1].div_ceil(places);
        }
        for (part, [.., out, _, _]) in self.parts().iter().zip(NAMES) {
            kernel = kernel.write(out, part.out);
        }
        kernel = kernel.read_indices("ids", self.ids);
        if let Some(Mixture { ids, factors }) = self.mixture {
            kernel = kernel.read_indices("chosen", ids).read("routing", factors);
        }
        if let Some(glu) = self.glu {
            kernel = elementwise::with_glu(kernel, glu)?;
        }
        if let Some(rope) = &self.rope {
            kernel = rope::with_rotation(lowering, kernel, rope)?.set("neox", rope.mode == RopeMode::Neox);
        }
        Some(kernel)
    }

    /// Adds the activations, after a dispatch that normalizes and converts them if the layout gains from one.
    fn with_activations(&self, lowering: &mut Lowering<'_, 'g>, kernel: Kernel, layout: &Layout) -> Option<Kernel> {
        let input = Activations { norm: self.norm, ..Activations::plain(self.x) };
        if let Some(normalized) = self.normalized {
            (layout.dots.is_some() && self.columns() < COLUMNS_WORTH_A_DISPATCH && !self.is_batched()).then_some(())?;
            return Some(input.with_norm(kernel.read("x", self.x)).write("normalized", normalized));
        }
        if layout.dots.is_none() {
            let [halves, scales] = activations::to_f16(lowering, &input)?;
            return Some(kernel.read("x", halves).read("scales", scales));
        }
        if self.reads_int8(layout) {
            let is_plain = self.norm.is_none() && self.ids.is_none() && self.mixture.is_none();
            let mut runs = if is_plain { lowering.recall(self.x, Derivation::Runs) } else { None };
            if runs.is_none() && layout.columns > 1 && self.columns() >= COLUMNS_WORTH_A_DISPATCH {
                runs = Some(activations::to_int8(lowering, &input, false)?);
            }
            if let Some([bytes, factors]) = runs {
                return Some(kernel.read("x", bytes).read("run_factors", factors));
            }
        }
        Some(input.with_norm(kernel.read("x", self.x)))
    }
}
