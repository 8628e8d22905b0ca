//! The matvec kernel: matmuls with few activation columns, and the operations that can be fused into the same dispatch.

use super::{elementwise, rope};
use crate::engine::Format;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::op::{GluOp, Precision, Rope, RopeMode};

/// With more activation columns than this, the tiled kernels are faster.
pub const MOST_COLUMNS: usize = 8;
pub const MOST_MATRICES: usize = 3;
/// From this many columns on, the activations are quantized once, in a dispatch of their own. With fewer, it costs less
/// that every workgroup quantizes them for itself.
const COLUMNS_WORTH_A_DISPATCH: usize = 3;
/// Roughly how many threads a large GPU runs at once.
const ENOUGH_THREADS: usize = 96 << 10;
/// The limit on the partial sums that a workgroup's subgroups store for each result. More would not fit in the minimum
/// workgroup memory.
const MOST_SLOTS: usize = 32;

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

/// One matvec dispatch: up to [`MOST_MATRICES`] matmuls of the same activations `x`.
#[derive(Clone)]
pub struct FusedMatvec<'g> {
    pub x: Operand,
    pub input_precision: Precision,
    /// The weights and epsilon of an RMS norm to apply to `x` first.
    pub norm: Option<(Operand, f32)>,
    pub ids: Option<Operand>,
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
            ids,
            projections: vec![Projection::new(weights, out)],
            glu: None,
            rope: None,
        }
    }

    pub fn is_batched(&self) -> bool {
        self.ids.is_some() || self.x.shape[2..] != [1, 1]
    }

    pub fn run(&self, lowering: &mut Lowering<'_, 'g>) -> Option<()> {
        let capabilities = lowering.capabilities;
        let [width, columns, planes, volumes] = self.x.shape;
        let columns = self.ids.map_or(columns, |ids| ids.shape[0]);
        let parts = if self.glu.is_some() { &self.projections[..1] } else { &self.projections[..] };
        let quantized = self.projections.iter().any(|projection| projection.weights.format.is_quantized());

        // Without subgroups, every thread's partial sums go through workgroup memory, which limits the workgroup size.
        let slices = width.div_ceil(if quantized { 32 } else { 8 });
        let most_threads = if capabilities.subgroup.is_some() { 256 } else { 64 };
        let threads = slices.div_ceil(slices.div_ceil(most_threads)).next_multiple_of(32);
        let slots = capabilities.subgroup.map_or(threads, |size| threads.div_ceil(size).min(MOST_SLOTS));

        // More rows per workgroup (`places` in the shader) amortize loading and quantizing the activations, but leave
        // fewer threads to hide latency.
        let group_columns = if self.ids.is_some() { 1 } else { columns.next_power_of_two().min(4) };
        let repeats = columns.div_ceil(group_columns) * planes * volumes;
        let tiles =
            |group_rows: usize| parts.iter().map(|part| part.weights.shape[1].div_ceil(group_rows)).sum::<usize>();
        let matrices = self.projections.len() / parts.len();
        let most_group_rows =
            if quantized && capabilities.subgroup.is_some() { 32 / group_columns } else { 8 / matrices };
        let fills = |&group_rows: &usize| {
            group_rows <= most_group_rows && tiles(group_rows) * repeats * threads >= ENOUGH_THREADS
        };
        let group_rows = [32, 16, 8, 4].into_iter().find(fills).unwrap_or(2);
        // Processing more quantized rows at a time costs more in register pressure than it gains.
        let rows = group_rows.min(if quantized { 2 } else { 8 } / matrices);

        let all_tiles = tiles(group_rows);
        let may_quantize = !matches!(self.input_precision, Precision::F32 | Precision::BF16 | Precision::F16);
        let integer_dot = capabilities.integer_dot && may_quantize;
        let mut kernel = Kernel::new("matvec", threads, all_tiles * repeats)
            .multiply_adds([width, all_tiles * group_rows * matrices, repeats * group_columns])
            .set("slots", slots)
            .set("rows", rows)
            .set("places", group_rows)
            .set("columns", group_columns)
            .set("parts", parts.len())
            .set("batched", self.is_batched())
            .set("integer_dot", integer_dot)
            .words(["columns", "tiles", "places"], [columns, all_tiles, group_rows]);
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
            first_tile += projection.weights.shape[1].div_ceil(group_rows);
        }
        for (part, [.., out, _, _]) in parts.iter().zip(NAMES) {
            kernel = kernel.write(out, part.out);
        }
        kernel = kernel.read_indices("ids", self.ids);
        if let Some(glu) = self.glu {
            kernel = elementwise::with_glu(kernel, glu)?;
        }
        if let Some(rope) = &self.rope {
            kernel = rope::with_rotation(lowering, kernel, rope)?.set("neox", rope.mode == RopeMode::Neox);
        }
        let all_quantized = self.projections.iter().all(|projection| projection.weights.format.is_quantized());
        if integer_dot && all_quantized && group_columns > 1 && columns >= COLUMNS_WORTH_A_DISPATCH {
            return self.run_on_quantized_activations(lowering, kernel);
        }
        lowering.run(self.with_activations(kernel))
    }

    fn with_activations(&self, kernel: Kernel) -> Kernel {
        let kernel = kernel.read("x", self.x);
        match self.norm {
            Some((norm_weights, eps)) => kernel.read("gain", norm_weights).float("eps", eps),
            None => kernel,
        }
    }

    /// Normalizes and quantizes the activations into scratch memory, and runs `matvec` on them.
    fn run_on_quantized_activations(&self, lowering: &mut Lowering<'_, 'g>, matvec: Kernel) -> Option<()> {
        const THREADS: usize = 256;
        let [width, columns, planes, volumes] = self.x.shape;
        let bytes = lowering.scratch(Type::I8, self.x.shape)?;
        let factors = lowering.scratch(Type::F32, [width / 16 * 2, columns, planes, volumes])?;
        let matvec = matvec.read("x", bytes).read("run_factors", factors).with_codebooks();
        let words = Operand::contiguous(
            bytes.storage,
            bytes.offset,
            Format::of(Type::I32)?,
            [width / 4, columns, planes, volumes],
        );
        let quantize = Kernel::new("quantize_runs", THREADS, width.div_ceil(16 * THREADS) * self.x.row_count())
            .set("integer_dot", true)
            .write("out", words)
            .write("factors", factors);
        // The caller may try again with less fusion, so nothing is added unless both kernels can be.
        lowering.has_bindings_for(&matvec).then_some(())?;
        lowering.run(self.with_activations(quantize))?;
        lowering.run(matvec)
    }
}
