//! MUL_MAT and MUL_MAT_ID: what is accepted, and what is fused.

mod batches;
mod input;
mod product;
mod routed;

use super::{Planner, is_f32};
use crate::buffer::{self, RepackBuffer};
use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::matmul::{Fetch, Kernel};
use crate::strided::{Strided, overlap};
use crate::trials::Kind;
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp, MulMat, MulMatId};
use ggml_plugin_sdk::{Error, ForeignDevice, Node, Op, Result, Tensor};
use product::{Finish, Product};

/// The stock plugin has a shorter way for a Hadamard matrix. It is not worth leaving our threads for one as small as
/// those with which llama.cpp turns each head of a quantized cache.
const MAX_HADAMARD: usize = 256;

/// A smaller matrix is not worth a trial.
const MIN_TRIAL_BYTES: usize = 64 << 10;

/// The tensors of either kind of product.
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

    fn kernel<S: Isa>(&self, stock: &ForeignDevice) -> Option<Kernel<S>> {
        if self.is_repacked() {
            return Kernel::interleaved(self.weights.ty());
        }
        Kernel::plain(self.weights.ty()).or_else(|| {
            // For several tokens the stock plugin may have better than a row at a time, so it gets the whole node.
            let tokens = self.ids.unwrap_or(self.input).shape()[1];
            stock.row_dot(self.weights.geometry().type_info()).filter(|_| tokens == 1).map(Kernel::Stock)
        })
    }
}

pub fn accepts<S: Isa>(node: &Node<'_>, stock: &ForeignDevice) -> bool {
    Operands::of(node).is_some_and(|operands @ Operands { weights, input, out, .. }| {
        operands.kernel::<S>(stock).is_some() && weights.has_contiguous_rows() && is_f32(input) && is_f32(out)
    })
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    /// Takes along a second product and the gate between the two, or an addition to the result.
    pub(super) fn product(&mut self, node: &Node<'g>, later: &[Node<'g>]) -> Result<usize> {
        let operands = Operands::of(node).ok_or_else(|| Error::unsupported(node))?;
        let kernel = operands.kernel(self.stock).ok_or_else(|| Error::unsupported(node))?;
        let ids = operands.ids.map(Strided::of).transpose()?;
        let mut product = Product {
            isa: self.isa,
            kernel,
            // Hints just past a row would land in the gap.
            fetch: if operands.weights.strides()[1] == operands.weights.geometry().row_bytes() {
                Fetch::Near
            } else {
                Fetch::Unaided
            },
            timing: None,
            weights: self.weights(&operands, &kernel)?,
            input: self.input(Strided::of(operands.input)?, &kernel),
            finish: Finish::Store,
            out: Strided::of(operands.out)?,
        };
        // A later node's result may lie where this one's operands were, which are dead by then.
        let still_read = [Some(product.weights.span()), Some(product.input.span()), ids.map(|ids| ids.span())];
        let is_free = |out: &Strided| still_read.iter().flatten().all(|span| !overlap(span, &out.span()));

        let mut fused = 0;
        if let [second, gated, ..] = later
            && let Some((op, [gate, up])) = self.gated_pair(operands, second, gated)
            && let out = Strided::of(*gated.output())?
            && is_free(&out)
        {
            let other = self.weights(if gate.out == operands.out { &up } else { &gate }, &kernel)?;
            let (gate, up) = if gate.out == operands.out { (product.weights, other) } else { (other, product.weights) };
            self.counters.add(Counter::SharedInputs, product.input.encoded.is_some().into());
            (product.weights, product.finish, product.out, fused) = (gate, Finish::Gate { op, up }, out, 2);
        } else if let [sum, ..] = later
            && let Some(addend) = self.sole_partner(operands.out, sum, BinaryOp::Add)
            && let (addend, out) = (Strided::of(addend)?, Strided::of(*sum.output())?)
            && is_free(&out)
            && out.can_replace(&addend)
        {
            (product.finish, product.out, fused) = (Finish::Add(addend), out, 1);
        }

        self.choose_fetch(&mut product, &operands);
        match ids {
            Some(ids) => routed::plan(self.plan, product, ids),
            None => batches::plan(self.plan, product),
        }
        Ok(fused)
    }

    fn choose_fetch(&mut self, product: &mut Product<S>, operands: &Operands<'g>) {
        let weights = operands.weights.geometry();
        let ([_, rows, planes, volumes], row_bytes) = (weights.shape(), weights.row_bytes());
        // Of each matrix, on average.
        let inputs = operands.out.geometry().row_count().div_ceil(planes * volumes);
        if !product.kernel.streams(inputs) {
            return;
        }
        if rows * row_bytes >= MIN_TRIAL_BYTES {
            (product.fetch, product.timing) = self.trials.choose(Kind {
                ty: operands.weights.ty(),
                is_repacked: operands.is_repacked(),
                is_fused: !matches!(product.finish, Finish::Store),
                row_bytes: row_bytes.next_power_of_two(),
                row_stride: weights.strides()[1].next_power_of_two(),
                rows: rows.next_power_of_two(),
                inputs: inputs.next_power_of_two(),
                threads: self.plan.threads().next_power_of_two(),
            });
        }
        let counter = match product.fetch {
            Fetch::Near => Counter::FetchedNear,
            Fetch::Unaided => Counter::FetchedUnaided,
            Fetch::Chunks => Counter::FetchedChunks,
        };
        self.counters.add(counter, 1);
    }

    fn weights(&self, operands: &Operands<'g>, kernel: &Kernel<S>) -> Result<Strided> {
        self.counters.add(if operands.ids.is_some() { Counter::MulMatId } else { Counter::MulMat }, 1);
        if let Kernel::Stock(_) = kernel {
            self.counters.add(Counter::StockKernel, 1);
        }
        if operands.is_repacked() {
            self.counters.add(Counter::Repacked, 1);
            return Ok(Strided::at(RepackBuffer::address_of(operands.weights)?, operands.weights));
        }
        Strided::of(operands.weights)
    }

    /// The gate's product and the linear one, if two alike feed a gated activation and nothing else.
    fn gated_pair(
        &self,
        first: Operands<'g>,
        second: &Node<'g>,
        gated: &Node<'g>,
    ) -> Option<(GluOp, [Operands<'g>; 2])> {
        let (second, Op::Glu(Glu { op, gate, up, .. })) = (Operands::of(second)?, *gated.op()) else { return None };
        let pair = [[first, second], [second, first]].into_iter().find(|[a, b]| (a.out, b.out) == (gate, up))?;
        // Weights that a graph computed could lie where the fused result goes.
        let is_constant =
            |operands: &Operands<'_>| operands.is_repacked() || !operands.weights.overlaps(&gated.output());
        let fusable = (first.input, first.ids, first.is_repacked()) == (second.input, second.ids, second.is_repacked())
            && first.weights.geometry() == second.weights.geometry()
            && pair.iter().all(|operands| self.graph.is_intermediate(operands.out) && is_constant(operands));
        fusable.then_some((op, pair))
    }
}
