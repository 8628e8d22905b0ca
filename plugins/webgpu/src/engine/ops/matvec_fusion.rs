//! Fuses matvecs with their neighbours in a transformer layer: an RMS norm before them, and ADD, GLU, RoPE and SET_ROWS
//! after them.

use super::fusion::{as_rms_norm, feeds, other_operand};
use super::matmul::as_matmul;
use super::matvec::{FusedMatvec, MOST_MATRICES, Projection};
use super::matvec_layout::Layout;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{BinaryOp, Glu, Rope, RopeMode};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor};

/// Fuses an optional RMS norm, the matvecs that share its result or one other input, and as many of the following nodes
/// as possible. Returns how many nodes were fused.
pub fn fuse_matvecs<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let norm = as_rms_norm(graph, nodes);
    let first = if norm.is_some() { 2 } else { 0 };
    let mut group = Group::start(lowering, nodes.get(first)?)?;
    if let Some((x, norm_weights, eps)) = norm {
        let result = lowering.operand(*nodes[1].output())?;
        if group.input != *nodes[1].output() || group.matvec.projections[0].weights.overlaps(&result) {
            return None;
        }
        group.matvec.x = lowering.floats(x)?;
        group.matvec.norm = Some((lowering.operand(norm_weights)?, eps));
    }
    let mut candidates = vec![(first + 1, group.matvec.clone())];
    for (index, node) in nodes.iter().enumerate().skip(first + 1) {
        let Some(side_inputs) = group.absorb(lowering, graph, node) else { break };
        // Stop at a node that reads an earlier node's result as a side input: the same dispatch is still computing it.
        if side_inputs.iter().flatten().any(|input| nodes[..index].iter().any(|node| node.output().overlaps(input))) {
            break;
        }
        // All matmuls in the dispatch read the input as it was before the first, so stop if a node has overwritten it.
        let changes_input = |earlier: &Node<'g>| {
            [Some(group.input), group.ids].iter().flatten().any(|input| earlier.output().overlaps(input))
        };
        if as_matmul(node).is_some() && nodes[first..index].iter().any(changes_input) {
            break;
        }
        candidates.push((index + 1, group.matvec.clone()));
    }
    if norm.is_some() {
        // The norm's result must be stored unless the fused matmuls are its only readers. That is only worth it if it
        // costs no other fusion.
        let readers = graph.reads_before_overwrite(group.input);
        let includes_readers = |matvec: &FusedMatvec<'g>| readers == Some(matvec.projections.len());
        let (_, longest) = candidates.last_mut()?;
        if !includes_readers(longest) {
            longest.normalized =
                lowering.operand(group.input)?.f32_rows().filter(|result| !result.overlaps(&longest.x));
        }
        candidates.retain(|(_, matvec)| includes_readers(matvec) || matvec.normalized.is_some());
    }
    // Choose the longest candidate whose results do not overlap, and that fits the device's binding limit.
    let capabilities = lowering.capabilities;
    let is_usable = |(taken, matvec): &(usize, FusedMatvec<'g>)| {
        let results = Vec::from_iter(matvec.parts().iter().map(|part| part.out).chain(matvec.normalized));
        *taken > 1 && Operand::are_apart(&results) && matvec.is_fastest(capabilities)
    };
    candidates.into_iter().rev().filter(is_usable).find_map(|(taken, matvec)| {
        let has_reader = nodes.get(taken).is_some_and(|next| reads_in_int8(lowering, next, *nodes[taken - 1].output()));
        let quantized = if has_reader { matvec.run_and_quantize(lowering) } else { None };
        quantized.or_else(|| matvec.run(lowering)).map(|()| taken)
    })
}

/// Whether the node is a dense matvec that would quantize `activations`.
fn reads_in_int8<'g>(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>, activations: Tensor<'g>) -> bool {
    as_matmul(node).is_some_and(|(matmul, ids)| matmul.input == activations && ids.is_none())
        && Group::start(lowering, node)
            .is_some_and(|Group { matvec, .. }| matvec.reads_int8(&Layout::of(&matvec, lowering.capabilities)))
}

struct Group<'g> {
    matvec: FusedMatvec<'g>,
    input: Tensor<'g>,
    ids: Option<Tensor<'g>>,
    /// For each matmul, the result of the last node fused into it.
    last_results: Vec<Tensor<'g>>,
}

/// The tensors that a node reads besides the group's activations and its matmuls' results.
type SideInputs<'g> = [Option<Tensor<'g>>; 2];

impl<'g> Group<'g> {
    fn start(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<Self> {
        let (matmul, ids) = as_matmul(node)?;
        let (weights, x) = (lowering.operand(matmul.weights)?.decodable()?, lowering.floats(matmul.input)?);
        let out = lowering.operand(*node.output())?.f32_rows()?;
        let matvec = FusedMatvec::single(weights, x, lowering.optional(ids)?, matmul.input_precision, out);
        let is_fastest = matvec.is_fastest(lowering.capabilities);
        is_fastest.then(|| Self { matvec, input: matmul.input, ids, last_results: vec![*node.output()] })
    }

    /// Tries to fuse one more node into the group. After `None` the group may be partly modified, so it must not be
    /// used.
    fn absorb(
        &mut self,
        lowering: &mut Lowering<'_, 'g>,
        graph: &Graph<'g>,
        node: &Node<'g>,
    ) -> Option<SideInputs<'g>> {
        let result = *node.output();
        let out = lowering.operand(result).filter(|_| self.matvec.glu.is_none())?;
        match *node.op() {
            Op::MulMat(_) | Op::MulMatId(_) => self.add_matrix(lowering, node),
            Op::Glu(glu) => self.gate(graph, glu, out).map(|()| [None; 2]),
            _ if self.matvec.is_batched() => None,
            Op::Binary { .. } => {
                let mut addends =
                    self.last_results.iter().map(|&last| other_operand(graph, node, BinaryOp::Add, last)).enumerate();
                let (index, addend) = addends.find_map(|(index, addend)| Some((index, addend?)))?;
                let mut operand = lowering.operand(addend)?.f32_rows()?;
                if operand.shape[1] < out.shape[1] {
                    operand.strides[1] = (operand.shape[1] == 1).then_some(0)?;
                }
                let matmul =
                    self.extendable(index).filter(|matmul| !matmul.applies_rope && operand.shape[0] == out.shape[0])?;
                *matmul.addends.iter_mut().find(|slot| slot.is_none())? = Some(operand);
                matmul.out = out.f32_rows()?;
                self.last_results[index] = result;
                Some([Some(addend), None])
            }
            Op::Rope(rope) => {
                let index = self.fed_by(graph, rope.x)?;
                let [width, _, tokens, sequences] = rope.x.shape();
                let plain = matches!(rope.mode, RopeMode::Normal | RopeMode::Neox) && rope.dims == width;
                let shared = *self.matvec.rope.get_or_insert(rope);
                let fits = plain && Rope { x: rope.x, ..shared } == rope && result.is_contiguous();
                let matmul = self.extendable(index).filter(|matmul| fits && !matmul.applies_rope)?;
                (tokens == matmul.out.shape[1] && sequences == 1).then_some(())?;
                (matmul.applies_rope, matmul.out) = (true, out.f32_rows()?.reshaped(matmul.out.shape));
                self.last_results[index] = result;
                Some([Some(rope.positions), rope.freq_factors])
            }
            Op::SetRows { rows, indices } => {
                let index = self.fed_by(graph, rows)?;
                let matmul = self.extendable(index).filter(|matmul| matmul.out.shape == rows.shape())?;
                matmul.indices = Some(lowering.operand(indices)?);
                matmul.out = out.floats().filter(Operand::has_contiguous_rows)?;
                Some([Some(indices), None])
            }
            _ => None,
        }
    }

    fn add_matrix(&mut self, lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<SideInputs<'g>> {
        let (matmul, ids) = as_matmul(node)?;
        let weights = lowering.operand(matmul.weights)?.decodable()?;
        let fits = (matmul.input, ids, matmul.input_precision) == (self.input, self.ids, self.matvec.input_precision)
            && weights.shape[2..] == self.matvec.projections[0].weights.shape[2..]
            && self.last_results.len() < MOST_MATRICES;
        let out = lowering.operand(*node.output())?.f32_rows().filter(|_| fits)?;
        self.matvec.projections.push(Projection::new(weights, out));
        self.last_results.push(*node.output());
        Some([Some(matmul.weights), None])
    }

    fn gate(&mut self, graph: &Graph<'g>, glu: Glu<'g>, out: Operand) -> Option<()> {
        let (gate, up) = (self.fed_by(graph, glu.gate)?, self.fed_by(graph, glu.up)?);
        let (gate, up, apart) = (*self.extendable(gate)?, *self.extendable(up)?, gate != up);
        let alike = gate.weights.ty() == up.weights.ty() && gate.out.shape == out.shape && up.out.shape == out.shape;
        (apart && alike && self.last_results.len() == 2 && self.matvec.rope.is_none()).then_some(())?;
        self.matvec.projections = vec![Projection { out: out.f32_rows()?, ..gate }, up];
        self.matvec.glu = Some(glu.op);
        Some(())
    }

    fn fed_by(&self, graph: &Graph<'g>, source: Tensor<'g>) -> Option<usize> {
        self.last_results.iter().position(|&last| feeds(graph, last, source))
    }

    /// The matmul at `index`, unless SET_ROWS has been fused into it, after which nothing more can be.
    fn extendable(&mut self, index: usize) -> Option<&mut Projection> {
        Some(&mut self.matvec.projections[index]).filter(|matmul| matmul.indices.is_none())
    }
}
