//! Fuses matvecs with their neighbours in a transformer layer: an RMS norm before them, and ADD, GLU, RoPE and SET_ROWS
//! after them.

use super::fusion::{as_rms_norm, feeds, partner};
use super::matvec::{MOST_COLUMNS, MOST_MATRICES, Product, Products};
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{BinaryOp, Glu, MulMat, MulMatId, Rope, RopeMode};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor};

/// Fuses an optional RMS norm, the matvecs that share its result or one other input, and as many of the following nodes
/// as possible. Returns how many nodes were fused.
pub fn products<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let norm = as_rms_norm(graph, nodes);
    let first = if norm.is_some() { 2 } else { 0 };
    let mut group = Group::start(lowering, nodes.get(first)?)?;
    let mut readers = None;
    if let Some((x, gain, eps)) = norm {
        if group.input != *nodes[1].output() {
            return None;
        }
        group.products.x = lowering.operand(x)?.floats()?;
        group.products.norm = Some((lowering.operand(gain)?, eps));
        readers = Some(graph.reads_before_overwrite(group.input)?);
    }
    let mut candidates = vec![(first + 1, group.products.clone())];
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
        if as_product(node).is_some() && nodes[first..index].iter().any(changes_input) {
            break;
        }
        candidates.push((index + 1, group.products.clone()));
    }
    // Choose the longest candidate that includes every reader of the norm, whose results do not overlap, and that fits
    // the device's binding limit.
    let complete = |(taken, products): &(usize, Products<'g>)| {
        let results = &products.each[..if products.glu.is_some() { 1 } else { products.each.len() }];
        let apart =
            |(index, own): (usize, &Product)| results[..index].iter().all(|other| !other.out.overlaps(&own.out));
        *taken > 1
            && readers.is_none_or(|readers| readers == products.each.len())
            && results.iter().enumerate().all(apart)
    };
    candidates.into_iter().rev().filter(complete).find_map(|(taken, products)| products.run(lowering).map(|()| taken))
}

struct Group<'g> {
    products: Products<'g>,
    input: Tensor<'g>,
    ids: Option<Tensor<'g>>,
    /// For each matmul, the result of the last node fused into it.
    tips: Vec<Tensor<'g>>,
}

/// The tensors that a node reads besides the group's activations and its matmuls' results.
type SideInputs<'g> = [Option<Tensor<'g>>; 2];

impl<'g> Group<'g> {
    fn start(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<Self> {
        let (product, ids) = as_product(node)?;
        let (weights, x) =
            (lowering.operand(product.weights)?.decodable()?, lowering.operand(product.input)?.floats()?);
        let out = lowering.operand(*node.output())?.f32_rows()?;
        let products = Products::single(weights, x, lowering.optional(ids)?, product.input_precision, out);
        Some(Self { products, input: product.input, ids, tips: vec![*node.output()] })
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
        let out = lowering.operand(result).filter(|_| self.products.glu.is_none())?;
        match *node.op() {
            Op::MulMat(_) | Op::MulMatId(_) => self.add_matrix(lowering, node),
            Op::Glu(glu) => self.gate(graph, glu, out).map(|()| [None; 2]),
            _ if self.products.is_batched() => None,
            Op::Binary { .. } => {
                let mut partners = self.tips.iter().map(|&tip| partner(graph, node, BinaryOp::Add, tip)).enumerate();
                let (index, addend) = partners.find_map(|(index, addend)| Some((index, addend?)))?;
                let mut operand = lowering.operand(addend)?.f32_rows()?;
                if operand.shape[1] < out.shape[1] {
                    operand.strides[1] = (operand.shape[1] == 1).then_some(0)?;
                }
                let product =
                    self.open_product(index).filter(|product| !product.turned && operand.shape[0] == out.shape[0])?;
                *product.addends.iter_mut().find(|slot| slot.is_none())? = Some(operand);
                product.out = out.f32_rows()?;
                self.tips[index] = result;
                Some([Some(addend), None])
            }
            Op::Rope(rope) => {
                let index = self.fed_by(graph, rope.x)?;
                let [width, _, tokens, sequences] = rope.x.shape();
                let plain = matches!(rope.mode, RopeMode::Normal | RopeMode::Neox) && rope.dims == width;
                let shared = *self.products.rope.get_or_insert(rope);
                let fits = plain && Rope { x: rope.x, ..shared } == rope && result.is_contiguous();
                let product = self.open_product(index).filter(|product| fits && !product.turned)?;
                (tokens == product.out.shape[1] && sequences == 1).then_some(())?;
                (product.turned, product.out) = (true, out.f32_rows()?.reshaped(product.out.shape));
                self.tips[index] = result;
                Some([Some(rope.positions), rope.freq_factors])
            }
            Op::SetRows { rows, indices } => {
                let index = self.fed_by(graph, rows)?;
                let product = self.open_product(index).filter(|product| product.out.shape == rows.shape())?;
                product.indices = Some(lowering.operand(indices)?);
                product.out = out.floats().filter(Operand::has_contiguous_rows)?;
                Some([Some(indices), None])
            }
            _ => None,
        }
    }

    fn add_matrix(&mut self, lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<SideInputs<'g>> {
        let (product, ids) = as_product(node)?;
        let weights = lowering.operand(product.weights)?.decodable()?;
        let fits = (product.input, ids, product.input_precision)
            == (self.input, self.ids, self.products.input_precision)
            && weights.shape[2..] == self.products.each[0].weights.shape[2..]
            && self.tips.len() < MOST_MATRICES;
        let out = lowering.operand(*node.output())?.f32_rows().filter(|_| fits)?;
        self.products.each.push(Product::new(weights, out));
        self.tips.push(*node.output());
        Some([Some(product.weights), None])
    }

    fn gate(&mut self, graph: &Graph<'g>, glu: Glu<'g>, out: Operand) -> Option<()> {
        let (gate, up) = (self.fed_by(graph, glu.gate)?, self.fed_by(graph, glu.up)?);
        let (gate, up, apart) = (*self.open_product(gate)?, *self.open_product(up)?, gate != up);
        let alike = gate.weights.ty() == up.weights.ty() && gate.out.shape == out.shape && up.out.shape == out.shape;
        (apart && alike && self.tips.len() == 2 && self.products.rope.is_none()).then_some(())?;
        self.products.each = vec![Product { out: out.f32_rows()?, ..gate }, up];
        self.products.glu = Some(glu.op);
        Some(())
    }

    fn fed_by(&self, graph: &Graph<'g>, source: Tensor<'g>) -> Option<usize> {
        self.tips.iter().position(|&tip| feeds(graph, tip, source))
    }

    /// The matmul at `index`, unless SET_ROWS has been fused into it, after which nothing more can be.
    fn open_product(&mut self, index: usize) -> Option<&mut Product> {
        Some(&mut self.products.each[index]).filter(|product| product.indices.is_none())
    }
}

/// Matches a MUL_MAT or MUL_MAT_ID with few enough columns for the matvec kernel. Returns it with its expert ids, if
/// any.
fn as_product<'g>(node: &Node<'g>) -> Option<(MulMat<'g>, Option<Tensor<'g>>)> {
    match *node.op() {
        Op::MulMat(product) if product.input.shape()[1] <= MOST_COLUMNS => Some((product, None)),
        Op::MulMatId(MulMatId { experts, input, ids, accumulator, input_precision })
            if ids.shape()[1] <= MOST_COLUMNS =>
        {
            Some((MulMat { weights: experts, input, accumulator, input_precision, hadamard: false }, Some(ids)))
        }
        _ => None,
    }
}
