//! Known answers for quantized matmuls, which take most of a model's time and have kernels of their own.

use crate::{BufferType, Context, Graph, Result, Stream, Tensor, type_info};
use ggml_plugin_abi::{Core, Type, TypeInfo};
use std::fmt;
use std::sync::{LazyLock, OnceLock};

/// The row length: one block of the K-quants.
const LENGTH: usize = 256;
/// The fewest rows that every repacked layout takes, AMX's included.
const ROWS: usize = 32;
/// Only this many rows are quantized and then repeated, since quantizing is the slowest step. No repacked layout
/// interleaves rows with this period, so mixed-up rows still show.
const DISTINCT_ROWS: usize = 3;
/// The tokens in a batch: more than any backend handles with its matrix-vector kernels, and no multiple of a tile.
const BATCH: usize = 9;

/// The first [`COMMON_TYPES`] are those of Q8_0, Q4_0, Q4_K_M and Q5_K_M files.
const TYPES: [Type; 14] = [
    Type::Q8_0,
    Type::Q4_0,
    Type::Q4_K,
    Type::Q5_K,
    Type::Q6_K,
    Type::Q4_1,
    Type::Q5_0,
    Type::Q5_1,
    Type::Q2_K,
    Type::Q3_K,
    Type::IQ4_NL,
    Type::IQ4_XS,
    Type::MXFP4,
    // Our CPU plugin hands a batch of this type to a stock variant, so a fault of that variant shows too.
    Type::TQ2_0,
];
const COMMON_TYPES: usize = 5;

static ACTIVATIONS: LazyLock<Vec<f32>> = LazyLock::new(|| table(BATCH, activation));

/// Quantized weights of one type.
pub struct Weights {
    ty: Type,
    /// The quantized blocks, stored as `u32` because their fields need alignment.
    words: Vec<u32>,
    /// The result of multiplying these weights by [`ACTIVATIONS`].
    expected: Vec<f32>,
}

/// One matmul to check: the weights, the buffer type that holds them, and the batch size.
pub struct Matmul<'a> {
    weights: &'a Weights,
    buffer_type: &'a BufferType,
    tokens: usize,
    /// Whether this is a MUL_MAT_ID, which selects the second of two experts.
    is_moe: bool,
}

/// Which matmuls a device has to compute. A GPU compiles a kernel for each, which takes far longer than running it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    /// One token, in one weight type.
    OneKernel,
    /// One token and a batch, in the common weight types.
    Common,
    /// The common cases, MoE layers, and a batch in every other type except the rare ones that are slow to quantize.
    Full,
}

impl Coverage {
    /// The weights of each type. They are made once, since a process has one core.
    pub fn weights(self, core: &'static Core) -> Result<Vec<&'static Weights>> {
        static MADE: [OnceLock<Weights>; TYPES.len()] = [const { OnceLock::new() }; TYPES.len()];
        let count = match self {
            Self::OneKernel => 1,
            Self::Common => COMMON_TYPES,
            Self::Full => TYPES.len(),
        };
        let weights = |(ty, made): (Type, &'static OnceLock<Weights>)| {
            type_info(core, ty).map(|info| made.get_or_init(|| Weights::new(info)))
        };
        TYPES.into_iter().zip(&MADE).take(count).map(weights).collect()
    }
}

/// A weight's value. Each row has a different mean, so that the results are far from zero and from each other.
fn weight(column: usize, row: usize) -> f32 {
    ((column * 7 + row * 5) % 23) as f32 / 16.0 - 0.6875 + [0.25, -0.5, 0.75][row]
}

fn activation(column: usize, token: usize) -> f32 {
    ((column * 3 + token * 2) % 13 + token + 4) as f32 / 16.0
}

fn table(rows: usize, value: fn(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * LENGTH).map(|index| value(index % LENGTH, index / LENGTH)).collect()
}

impl Weights {
    fn new(info: TypeInfo) -> Self {
        let row_bytes = info.row_bytes(LENGTH);
        let mut words = vec![0_u32; ROWS * row_bytes / size_of::<u32>()];
        let (distinct, rest) = bytemuck::cast_slice_mut(&mut words).split_at_mut(DISTINCT_ROWS * row_bytes);
        let mut decoded = table(DISTINCT_ROWS, weight);
        info.encode(&decoded, distinct);
        info.decode(distinct, &mut decoded);
        rest.chunks_mut(distinct.len()).for_each(|rows| rows.copy_from_slice(&distinct[..rows.len()]));
        let dot = |row: &[f32], token: &[f32]| row.iter().zip(token).map(|(weight, x)| weight * x).sum::<f32>();
        let of_token =
            |token| Vec::from_iter(decoded.chunks(LENGTH).map(|row| dot(row, token))).into_iter().cycle().take(ROWS);
        Self { ty: info.ty(), words, expected: ACTIVATIONS.chunks(LENGTH).flat_map(of_token).collect() }
    }

    /// The matmuls with these weights in one buffer type.
    pub fn matmuls<'a>(&'a self, coverage: Coverage, buffer_type: &'a BufferType) -> impl Iterator<Item = Matmul<'a>> {
        // A batch also runs the matrix-vector kernels on its last token, so it is enough for the rarer types.
        let is_common = TYPES[..COMMON_TYPES].contains(&self.ty);
        let has_experts = coverage == Coverage::Full && (is_common || self.ty == Type::MXFP4);
        let shapes = [(is_common, 1, false), (coverage >= Coverage::Common, BATCH, false), (has_experts, 1, true)];
        let covered = shapes.into_iter().filter(|(is_covered, ..)| *is_covered);
        covered.map(move |(_, tokens, is_moe)| Matmul { weights: self, buffer_type, tokens, is_moe })
    }
}

impl Matmul<'_> {
    /// The result, or `None` when the device does not claim the node.
    pub fn compute(&self, stream: &Stream) -> Result<Option<Vec<f32>>> {
        let device = stream.device();
        let (model, context) = (Context::new(device.core()), Context::new(device.core()));
        let weights = model.tensor(self.weights.ty, &[LENGTH, ROWS, 1 + usize::from(self.is_moe)])?;
        let (activations, experts) =
            (context.tensor(Type::F32, &[LENGTH, self.tokens])?, context.tensor(Type::I32, &[1])?);
        let result = self.node(&context, &weights, &activations, &experts)?;
        if !device.supports_with(&result, &weights, self.buffer_type)? {
            return Ok(None);
        }
        let _buffers = (model.allocate_weights(self.buffer_type)?, context.allocate(&device.buffer_type()?)?);
        weights.write_bytes(0, bytemuck::cast_slice(&self.weights.words.repeat(weights.shape()[2])))?;
        activations.write(&ACTIVATIONS[..self.tokens * LENGTH])?;
        experts.write(&[1_i32])?;
        // A plugin that computes nothing must not pass on what an earlier case left in memory.
        result.write(&vec![f32::NAN; result.elements()])?;
        stream.compute(&Graph::new(&[&result])?)?;
        result.read_f32().map(Some)
    }

    fn node(&self, context: &Context, weights: &Tensor, activations: &Tensor, experts: &Tensor) -> Result<Tensor> {
        if self.is_moe {
            context.mul_mat_id(weights, activations, experts)
        } else {
            context.mul_mat(weights, activations)
        }
    }

    pub fn expected(&self) -> &[f32] {
        &self.weights.expected[..self.tokens * ROWS]
    }

    /// What it proves, whatever the number of tokens: `MUL_MAT Q4_0 in CPU_REPACK`.
    pub fn kind(&self) -> String {
        let (operation, ty) = (if self.is_moe { "MUL_MAT_ID" } else { "MUL_MAT" }, self.weights.ty);
        match self.buffer_type.is_extra() {
            true => format!("{operation} {ty} in {}", self.buffer_type.name()),
            false => format!("{operation} {ty}"),
        }
    }
}

impl fmt::Display for Matmul<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} for {} token{}", self.kind(), self.tokens, if self.tokens == 1 { "" } else { "s" })
    }
}
