//! MUL_MAT and MUL_MAT_ID: which nodes are accepted, which kernel they use, and which later nodes are fused into them.

mod activations;
mod batches;
mod routed;
mod task;

use super::{Planner, is_f32};
use crate::buffer::{self, RepackBuffer};
use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::matmul::{Kernel, Kernels, Prefetch};
use crate::strided::{Strided, overlap};
use crate::trials::Kind;
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp, MulMat, MulMatId};
use ggml_plugin_sdk::{Error, ForeignDevice, Node, Op, Result, Tensor, Type};
use task::{Epilogue, Matmul};

/// A matmul with a larger Hadamard matrix goes to the stock plugin, which has a fast transform for it. For small ones,
/// such as llama.cpp uses to rotate each head of a quantized KV cache, switching thread pools costs more than it saves.
const MAX_HADAMARD: usize = 256;

/// Matmuls with fewer bytes of weights are too short to be worth timing for a prefetch strategy.
const MIN_TRIAL_BYTES: usize = 64 << 10;

/// With fewer tokens for each matrix, the stock plugin is faster than decoding the weights to F32 first.
const MIN_DECODED_TOKENS: usize = 128;

/// The tensors of a MUL_MAT, or of a MUL_MAT_ID, which also has `ids`.
#[derive(Clone, Copy)]
struct Operands<'g> {
    weights: Tensor<'g>,
    input: Tensor<'g>,
    ids: Option<Tensor<'g>>,
    out: Tensor<'g>,
}

impl<'g> Operands<'g> {
    fn of(node: &Node<'g>) -> Option<Self> {
        let out = *node.output();
        match *node.op() {
            Op::MulMat(MulMat { weights, input, hadamard, .. }) if !hadamard || weights.shape()[0] <= MAX_HADAMARD => {
                Some(Self { weights, input, ids: None, out })
            }
            Op::MulMatId(MulMatId { experts, input, ids, .. }) => {
                Some(Self { weights: experts, input, ids: Some(ids), out })
            }
            _ => None,
        }
    }

    fn is_repacked(&self) -> bool {
        buffer::repacked(self.weights).is_some()
    }

    /// The average number of tokens for each weight matrix.
    fn tokens(&self) -> usize {
        let [_, _, planes, volumes] = self.weights.shape();
        self.out.geometry().row_count().div_ceil((planes * volumes).max(1))
    }

    fn kernel<S: Isa>(&self, own: &Kernels<S>, stock: &ForeignDevice) -> Option<Kernel<S>> {
        let (weights, is_repacked) = (self.weights.geometry().type_info(), self.is_repacked());
        let direct = own.direct(weights, is_repacked, self.tokens());
        if direct.is_some() || is_repacked {
            return direct;
        }
        match stock.row_dot(weights) {
            Some(row_dot) if self.ids.unwrap_or(self.input).shape()[1] == 1 => Some(Kernel::Stock(row_dot)),
            // For several tokens the stock plugin may beat a row-by-row dot product, so it gets the whole node.
            Some(_) if self.tokens() < MIN_DECODED_TOKENS => None,
            _ => own.decoding(weights),
        }
    }
}

pub fn accepts<S: Isa>(node: &Node<'_>, own: &Kernels<S>, stock: &ForeignDevice) -> bool {
    Operands::of(node).is_some_and(|operands @ Operands { weights, input, out, .. }| {
        // ggml's convolutions multiply F16 patches, as the weights, by an F16 kernel, as the activations.
        let is_convolution = [weights, input].iter().all(|x| x.ty() == Type::F16) && input.has_contiguous_rows();
        let is_readable = weights.has_contiguous_rows() && (is_f32(input) || is_convolution);
        operands.kernel(own, stock).is_some() && is_readable && is_f32(out)
    })
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    /// Plans a matmul, fusing either gate/up + GLU or MUL_MAT + ADD. Returns the number of later nodes fused.
    pub(super) fn matmul(&mut self, node: &Node<'g>, later: &[Node<'g>]) -> Result<usize> {
        let operands = Operands::of(node).ok_or_else(|| Error::unsupported(node))?;
        let kernel = operands.kernel(self.matmuls, self.stock).ok_or_else(|| Error::unsupported(node))?;
        let ids = operands.ids.map(Strided::of).transpose()?;
        let mut matmul = Matmul {
            isa: self.isa,
            kernel,
            // If the rows have gaps between them, prefetching past the end of a row would load unused memory.
            prefetch: if operands.weights.strides()[1] == operands.weights.geometry().row_bytes() {
                Prefetch::Near
            } else {
                Prefetch::Unaided
            },
            timing: None,
            weights: self.weights(&operands, &kernel)?,
            activations: self.activations(Strided::of(operands.input)?, &kernel),
            epilogue: Epilogue::Store,
            out: Strided::of(operands.out)?,
        };
        // ggml may have placed a later node's result over this matmul's operands, which are dead by then unless fused.
        let still_read = [Some(matmul.weights.span()), Some(matmul.activations.span()), ids.map(|ids| ids.span())];
        let is_free = |out: &Strided| still_read.iter().flatten().all(|span| !overlap(span, &out.span()));

        let mut fused = 0;
        if let [second, gated, ..] = later
            && let Some((op, [gate, up])) = self.gated_pair(operands, second, gated)
            && let out = Strided::of(*gated.output())?
            && is_free(&out)
        {
            let other = self.weights(if gate.out == operands.out { &up } else { &gate }, &kernel)?;
            let (gate, up) = if gate.out == operands.out { (matmul.weights, other) } else { (other, matmul.weights) };
            self.counters.add(Counter::SharedInputs, matmul.activations.encoded.is_some().into());
            (matmul.weights, matmul.epilogue, matmul.out, fused) = (gate, Epilogue::Gate { op, up }, out, 2);
        } else if let [sum, ..] = later
            && let Some(addend) = self.fusable_operand(operands.out, sum, BinaryOp::Add)
            && let (addend, out) = (Strided::of(addend)?, Strided::of(*sum.output())?)
            && is_free(&out)
            && out.can_replace(&addend)
        {
            (matmul.epilogue, matmul.out, fused) = (Epilogue::Add(addend), out, 1);
        }

        self.choose_prefetch(&mut matmul, &operands);
        match ids {
            Some(ids) => routed::plan(self.plan, matmul, ids),
            None => batches::plan(self.plan, matmul),
        }
        Ok(fused)
    }

    /// Chooses the prefetch strategy of a streamed matmul, and counts it.
    fn choose_prefetch(&mut self, matmul: &mut Matmul<S>, operands: &Operands<'g>) {
        let weights = operands.weights.geometry();
        let (rows, row_bytes, inputs) = (weights.shape()[1], weights.row_bytes(), operands.tokens());
        if !matmul.kernel.streams(inputs) {
            return;
        }
        if rows * row_bytes >= MIN_TRIAL_BYTES {
            (matmul.prefetch, matmul.timing) = self.trials.choose(Kind {
                ty: operands.weights.ty(),
                is_repacked: operands.is_repacked(),
                is_fused: !matches!(matmul.epilogue, Epilogue::Store),
                row_bytes: row_bytes.next_power_of_two(),
                row_stride: weights.strides()[1].next_power_of_two(),
                rows: rows.next_power_of_two(),
                inputs: inputs.next_power_of_two(),
                threads: self.plan.threads().next_power_of_two(),
            });
        }
        let counter = match matmul.prefetch {
            Prefetch::Near => Counter::FetchedNear,
            Prefetch::Unaided => Counter::FetchedUnaided,
            Prefetch::Chunks => Counter::FetchedChunks,
        };
        self.counters.add(counter, 1);
    }

    /// Locates a matmul's weights, and counts the matmul in the diagnostics.
    fn weights(&self, operands: &Operands<'g>, kernel: &Kernel<S>) -> Result<Strided> {
        self.counters.add(if operands.ids.is_some() { Counter::MulMatId } else { Counter::MulMat }, 1);
        if let Kernel::Stock(_) = kernel {
            self.counters.add(Counter::StockKernel, 1);
        } else if kernel.decoder().is_some() {
            self.counters.add(Counter::Decoded, 1);
        }
        if operands.is_repacked() {
            self.counters.add(Counter::Repacked, 1);
            return Ok(Strided::at(RepackBuffer::address_of(operands.weights)?, operands.weights));
        }
        Strided::of(operands.weights)
    }

    /// Matches gate/up + GLU: two matmuls with the same activations and weight geometry, whose results only the GLU
    /// node `gated` needs. Returns the GLU operation and `[gate, up]`.
    fn gated_pair(
        &self,
        first: Operands<'g>,
        second: &Node<'g>,
        gated: &Node<'g>,
    ) -> Option<(GluOp, [Operands<'g>; 2])> {
        let (second, Op::Glu(Glu { op, gate, up, .. })) = (Operands::of(second)?, *gated.op()) else { return None };
        let pair = [[first, second], [second, first]].into_iter().find(|[a, b]| (a.out, b.out) == (gate, up))?;
        // Weights computed earlier in the graph could share memory with the fused result.
        let is_constant =
            |operands: &Operands<'_>| operands.is_repacked() || !operands.weights.overlaps(&gated.output());
        let fusable = (first.input, first.ids, first.is_repacked()) == (second.input, second.ids, second.is_repacked())
            && first.weights.geometry() == second.weights.geometry()
            && pair.iter().all(|operands| self.graph.is_intermediate(operands.out) && is_constant(operands));
        fusable.then_some((op, pair))
    }
}
