//! MUL_MAT_ID, the matmul of a mixture of experts (MoE).
//!
//! For one token, the device copies the chosen experts' weights together, so the host never waits and the graph can be
//! captured. For a batch that would copy each expert many times, so the host reads the ids, and each expert multiplies
//! all of its tokens at once.

use super::matmul::{Method, Weights};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators, Scalar};
use crate::device::Shared;
use ggml_plugin_sdk::op::MulMatId;
use ggml_plugin_sdk::{Error, Result, Tensor};

/// The id that selects no expert, and gives a row of zeros.
const NO_EXPERT: i32 = -1;
const DEVICE_ROUTING_NEEDS: &[Operator] =
    &[Operator::IndexSelect, Operator::LtScalar, Operator::InplaceMaskedFillScalar];
const HOST_ROUTING_NEEDS: &[Operator] = &[Operator::IndexSelect, Operator::InplaceFillScalar];

/// A node's operands. A *slot* is one choice of an expert by one token, and has one row of the result.
struct Operands {
    method: Method,
    experts: Weights,
    /// `[1, tokens, rows, k]`
    input: Array,
    /// `[1, 1, tokens, slots of a token]`
    ids: Array,
}

pub fn is_routed_by_host(op: &MulMatId<'_>, device: &Shared) -> bool {
    let ([_, rows, tokens, _], chosen) = (op.input.shape(), op.ids.shape()[0]);
    tokens > 1 || rows != 1 && rows != chosen || !device.has(DEVICE_ROUTING_NEEDS)
}

pub fn mul_mat_id<'g>(op: MulMatId<'g>, out: Tensor<'g>, device: &Shared) -> Option<Kernel<'g>> {
    let method = Method::choose([op.experts, op.input, out], op.accumulator, op.input_precision, device.chip)?;
    let by_host = is_routed_by_host(&op, device);
    let routing_needs = if by_host { HOST_ROUTING_NEEDS } else { DEVICE_ROUTING_NEEDS };
    kernel(&[&method.needs()[..], routing_needs].concat(), move |launcher| {
        let (input, ids, out) = (launcher.array(op.input)?, launcher.array(op.ids)?, launcher.array(out)?);
        let operands = Operands { method, experts: Weights::of(op.experts, launcher)?, input, ids };
        launcher.with_output(&out, DataType::F32, &[&operands.input], |launcher, out| {
            let rows = out.reshaped(&[operands.ids.len(), out.shape()[3]]).expect("a result has no gaps");
            match by_host {
                true => operands.route_on_host(launcher, op.experts.shape()[2], &rows),
                false => operands.route_on_device(launcher, &rows),
            }
        })
    })
}

impl Operands {
    /// Computes `out`, a row for each slot of the only token.
    fn route_on_device(&self, launcher: &mut Launcher<'_>, out: &Array) -> Result<()> {
        let (slots, input_rows) = (self.ids.len(), self.input.shape()[2]);
        // An empty slot uses expert 0, and its result is zeroed afterwards. aclnn's scalars here are F32, and so must
        // be the array that one is written to.
        let ids = launcher.duplicate(&self.ids.at(&[0, 0, 0]), DataType::F32)?;
        let is_empty = launcher.temporary(DataType::Bool, &[slots])?;
        launcher.is_below(&ids, Scalar(0.0), &is_empty)?;
        launcher.fill_where(&ids, &is_empty, Scalar(0.0))?;
        let ids = launcher.duplicate(&ids, DataType::I32)?;

        // Experts that share an input row are stacked into one matrix.
        let stacked_rows = out.len() / input_rows;
        let stacked = self.experts.select(|all| {
            let &[_, _, rows, width] = all.shape() else { unreachable!("a tensor has four axes") };
            let chosen = launcher.temporary(all.ty(), &[slots, rows, width])?;
            launcher.index_select(&all.at(&[0]), 0, &ids, &chosen)?;
            Ok(chosen.reshaped(&[1, input_rows, stacked_rows, width]).expect("a temporary has no gaps"))
        })?;
        let results = out.reshaped(&[1, input_rows, 1, stacked_rows]).expect("a result has no gaps");
        self.method.multiply(launcher, &stacked, &self.input.permuted(&[0, 2, 1, 3]), &results)?;
        launcher.fill_where(out, &is_empty.split(0, 1), Scalar(0.0))
    }

    /// Computes `out`, a row for each slot of each token.
    fn route_on_host(&self, launcher: &mut Launcher<'_>, expert_count: usize, out: &Array) -> Result<()> {
        let ids = launcher.download(&self.ids)?;
        if let Some(id) = ids.iter().find(|id| !(NO_EXPERT..expert_count as i32).contains(id)) {
            return Err(Error::Failed(format!("the id {id} is not one of the {expert_count} experts")));
        }
        let mut slots: Vec<_> = (0..ids.len()).collect();
        slots.sort_by_key(|&slot| ids[slot]);
        let places = launcher.upload(&inverse(&slots))?;
        let inputs = self.inputs_of(launcher, &slots)?;

        let results = launcher.temporary(DataType::F32, out.shape())?;
        let mut first = 0;
        for group in slots.chunk_by(|&one, &other| ids[one] == ids[other]) {
            let [inputs, results] = [&inputs, &results].map(|rows| as_matrix(&rows.narrow(0, first, group.len())));
            match usize::try_from(ids[group[0]]) {
                Ok(expert) => {
                    let weights = self.experts.select(|all| Ok(all.narrow(1, expert, 1)))?;
                    launcher.scoped(|launcher| self.method.multiply(launcher, &weights, &inputs, &results))?;
                }
                Err(_) => launcher.fill(&results, Scalar(0.0))?,
            }
            first += group.len();
        }
        launcher.index_select(&results, 0, &places, out)
    }

    /// Copies the input row of each of `slots` into a temporary.
    fn inputs_of(&self, launcher: &mut Launcher<'_>, slots: &[usize]) -> Result<Array> {
        let &[_, tokens, rows, width] = self.input.shape() else { unreachable!("a tensor has four axes") };
        let per_token = slots.len() / tokens;
        let sources: Vec<_> = slots.iter().map(|slot| (slot / per_token * rows + slot % rows) as i32).collect();
        let sources = launcher.upload(&sources)?;
        let input = launcher.make_contiguous(&self.input, self.input.ty(), &[tokens * rows, width])?;
        let inputs = launcher.temporary(input.ty(), &[slots.len(), width])?;
        launcher.index_select(&input, 0, &sources, &inputs).map(|()| inputs)
    }
}

/// For each number in a permutation, its position there.
fn inverse(permutation: &[usize]) -> Vec<i32> {
    let mut positions = vec![0; permutation.len()];
    (0..).zip(permutation).for_each(|(position, &number)| positions[number] = position);
    positions
}

/// Gives contiguous rows a tensor's four axes.
fn as_matrix(rows: &Array) -> Array {
    rows.reshaped(&[&[1, 1], rows.shape()].concat()).expect("the rows have no gaps")
}
