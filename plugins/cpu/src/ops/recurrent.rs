//! GATED_DELTA_NET and SSM_SCAN.
//!
//! A state has a row for each element of a token's output, and the rows evolve independently. So each task takes one
//! block of rows through all the tokens, and the block stays in the L1 cache.

use super::{Planner, checked_index, is_f32};
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;
use crate::kernels::elementwise::{binary, binary_scalar, unary};
use crate::kernels::recurrent::{State, Token, advance, exponentials, recall};
use crate::strided::Strided;
use ggml_plugin_sdk::op::{BinaryOp, GatedDeltaNet, SsmScan, UnaryOp};
use ggml_plugin_sdk::{Result, Tensor};

/// A block has at most this many floats, unless one row is longer, and at most `MAX_BLOCK_ROWS` rows.
const BLOCK_LEN: usize = 4096;
const MAX_BLOCK_ROWS: usize = 64;

fn block_rows(row_len: usize) -> usize {
    (BLOCK_LEN / row_len).clamp(1, MAX_BLOCK_ROWS)
}

pub fn accepts_scan(op: &SsmScan<'_>, out: Tensor<'_>) -> bool {
    op.states.is_contiguous() && [op.states, op.x, op.dt, op.a, op.b, op.c, out].into_iter().all(is_f32)
}

/// The result of either operation: the outputs of all tokens, followed by snapshots of the states.
#[derive(Clone, Copy)]
struct Results {
    out: Strided,
    /// The rows of one sequence's state, over all heads.
    rows: usize,
    row_len: usize,
    tokens: usize,
    sequences: usize,
    snapshots: usize,
}

impl Results {
    fn new(
        out: Tensor<'_>,
        [width, heads, tokens, sequences]: [usize; 4],
        row_len: usize,
        snapshots: usize,
    ) -> Result<Self> {
        Ok(Self { out: Strided::of(out)?, rows: width * heads, row_len, tokens, sequences, snapshots })
    }

    /// The offset in floats of one row of one sequence, in a tensor of states.
    fn state_offset(&self, sequence: usize, row: usize) -> usize {
        (sequence * self.rows + row) * self.row_len
    }

    /// Takes the block `state`, which starts at row `first` of a sequence, through all tokens. For each token,
    /// `prepare` gets the block as it is before that token.
    ///
    /// # Safety
    /// The block must be readable, its rows must exist, and no other task may have any of them. The vectors that
    /// `prepare` returns must be valid for the block.
    unsafe fn scan<S: Isa>(
        &self,
        isa: S,
        [sequence, first]: [usize; 2],
        mut state: State,
        mut prepare: impl FnMut(usize, State) -> Token,
    ) {
        // SAFETY: the SDK validated that the result holds the outputs and the snapshots, and the caller guarantees the
        // rest.
        unsafe {
            let outputs = self.out.start().cast::<f32>();
            let states = outputs.add(self.sequences * self.tokens * self.rows);
            let snapshot = |number: usize| states.add(self.state_offset(number * self.sequences + sequence, first));
            // The kernels read several short rows in turn, which the hardware prefetcher does not follow.
            for at in (0..state.rows * state.len * size_of::<f32>()).step_by(CACHE_LINE) {
                isa.prefetch(state.values.cast::<u8>().add(at));
                isa.prefetch(snapshot(0).cast::<u8>().add(at));
            }
            for token in 0..self.tokens {
                // Snapshot `n` is the state `n` tokens before the end. Until the first is due, its memory is used.
                let next = snapshot((self.tokens - 1 - token).min(self.snapshots - 1));
                let out = outputs.add((sequence * self.tokens + token) * self.rows + first);
                advance(isa, state, prepare(token, state), next, out);
                state.values = next;
            }
        }
    }
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn gated_delta_net(&mut self, op: &GatedDeltaNet<'g>, out: Tensor<'g>) -> Result<()> {
        let sources @ [q, k, v, gate, beta, states] = Strided::all([op.q, op.k, op.v, op.gate, op.beta, op.state])?;
        let (isa, [width, heads, tokens, sequences]) = (self.isa, v.shape());
        let (results, block_rows) = (Results::new(out, v.shape(), width, op.snapshots)?, block_rows(width));
        let access = (sources.map(|source| source.span()), results.out.span());
        let shape = [block_rows * width * tokens, width.div_ceil(block_rows), heads, sequences];
        let scale = (width as f32).sqrt().recip();
        self.plan.add_rows(access, shape, move |[block, head, sequence], worker| {
            let (column, scratch) = (block * block_rows, worker.scratch::<f32>(3 * width + block_rows)?);
            let (first, rows) = (head * width + column, block_rows.min(width - column));
            let [q_at, k_at] = [q, k].map(|x| [x.wrapped(head, 1), sequence / (sequences / x.shape()[3])]);
            // SAFETY: the SDK validated the shapes, the rows are contiguous F32, and so is all of `states`. The scratch
            // memory has three rows and an amount for each row of the block.
            unsafe {
                let [decay, decayed_key, query, amounts] = [0, 1, 2, 3].map(|part| scratch.add(part * width));
                let values = states.start().cast::<f32>().add(results.state_offset(sequence, first));
                results.scan(isa, [sequence, first], State { values, rows, len: width }, |token, state| {
                    let (row, key) = ([head, token, sequence], k.row::<f32>([k_at[0], token, k_at[1]]));
                    exponentials(isa, (gate.row(row), gate.shape()[0]), 1.0, decay, width);
                    binary(isa, BinaryOp::Mul, [key, decay], decayed_key, width);
                    recall(isa, state, decayed_key, amounts);
                    binary(isa, BinaryOp::Sub, [v.at_column(row, column), amounts], amounts, rows);
                    binary_scalar(isa, BinaryOp::Mul, amounts, *beta.row(row), amounts, rows);
                    binary_scalar(isa, BinaryOp::Mul, q.row([q_at[0], token, q_at[1]]), scale, query, width);
                    Token { decay, is_decay_shared: true, key, amounts, query }
                });
            }
            Ok(())
        });
        Ok(())
    }

    /// A block is part of one head. In Mamba 1, whose heads have one row each, it is several heads of one group.
    pub(super) fn ssm_scan(&mut self, op: &SsmScan<'g>, out: Tensor<'g>) -> Result<()> {
        let sources @ [states, ids, x, dt, a, b, c] = Strided::all([op.states, op.ids, op.x, op.dt, op.a, op.b, op.c])?;
        let (isa, [width, heads, tokens, sequences], [len, groups, ..]) = (self.isa, x.shape(), b.shape());
        let (results, block_rows) = (Results::new(out, x.shape(), len, op.snapshots)?, block_rows(len));
        let (group_heads, stored) = (heads / groups, states.shape()[3]);
        // The rows that blocks do not straddle.
        let part_rows = if width == 1 { group_heads } else { width };
        let access = (sources.map(|source| source.span()), results.out.span());
        let shape = [block_rows * len * tokens, part_rows.div_ceil(block_rows), results.rows / part_rows, sequences];
        self.plan.add_rows(access, shape, move |[block, part, sequence], worker| {
            let (first, rows) = (part * part_rows + block * block_rows, block_rows.min(part_rows - block * block_rows));
            let (head, column, heads) = (first / width, first % width, if width == 1 { rows } else { 1 });
            // SAFETY: the SDK validated the shapes, the rows are contiguous F32, and so is all of `states`. The id is
            // checked. The scratch memory has a row of decays and a step for each head, and an amount for each row.
            unsafe {
                let id = checked_index((*ids.element::<i32>([sequence, 0, 0, 0])).into(), stored, "state")?;
                let decay = worker.scratch::<f32>(block_rows * (len + 2))?;
                let (steps, amounts) = (decay.add(block_rows * len), decay.add(block_rows * (len + 1)));
                let values = states.start().cast::<f32>().add(results.state_offset(id, first));
                results.scan(isa, [sequence, first], State { values, rows, len }, |token, _| {
                    unary(isa, UnaryOp::Softplus, dt.element([head, token, sequence, 0]), steps, heads);
                    for at in 0..heads {
                        let (step, inputs) = (*steps.add(at), x.element([column, head + at, token, sequence]));
                        exponentials(isa, (a.row([head + at, 0, 0]), a.shape()[0]), step, decay.add(at * len), len);
                        match width {
                            1 => *amounts.add(at) = step * *inputs,
                            _ => binary_scalar(isa, BinaryOp::Mul, inputs, step, amounts, rows),
                        }
                    }
                    let [key, query] = [&b, &c].map(|shared| shared.row::<f32>([head / group_heads, token, sequence]));
                    Token { decay, is_decay_shared: width > 1, key, amounts, query }
                });
            }
            Ok(())
        });
        Ok(())
    }
}
