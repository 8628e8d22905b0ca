//! Runs of consecutive nodes that become one dispatch. Generation is bound by their number.

use super::matvec::{MOST_COLUMNS, MOST_MATRICES, Product, Products};
use super::reduce;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{BinaryOp, Glu, MulMat, MulMatId, NormOp, Rope, RopeMode};
use ggml_plugin_sdk::{Graph, Node, Op, Tensor, Type};

/// Lowers two or more of the first nodes together, and says how many.
pub fn lower_fused<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    products(lowering, graph, nodes)
        .or_else(|| norm(lowering, graph, nodes))
        .or_else(|| mixture(lowering, graph, nodes))
}

/// Whether `source` is all of `result`, at most reshaped, and nothing else reads that.
fn feeds<'g>(graph: &Graph<'g>, result: Tensor<'g>, mut source: Tensor<'g>) -> bool {
    while source != result {
        let whole = source.view_of() == Some((result, 0)) && source.len() == result.len() && source.is_contiguous();
        let private = !source.is_output() && graph.use_count(source) == Some(1);
        match source.sources().next() {
            Some(next) if whole && private => source = next,
            _ => return false,
        }
    }
    graph.is_intermediate(result)
}

/// The other operand, if the node is this commutative operation on F32 and `result` feeds it in its own shape.
fn partner<'g>(graph: &Graph<'g>, node: &Node<'g>, wanted: BinaryOp, result: Tensor<'g>) -> Option<Tensor<'g>> {
    let Op::Binary { op, a, b } = *node.op() else { return None };
    let fits = op == wanted && a.shape() == result.shape() && node.tensors().all(|tensor| tensor.ty() == Type::F32);
    [(a, b), (b, a)]
        .into_iter()
        .find(|&(own, _)| fits && own.shape() == a.shape() && feeds(graph, result, own))
        .map(|(_, other)| other)
}

/// A norm, its gain and perhaps a sum.
fn norm<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let Op::Norm { op, x, eps } = *nodes[0].op() else { return None };
    let gain = partner(graph, nodes.get(1)?, BinaryOp::Mul, *nodes[0].output())?;
    let shift = nodes.get(2).and_then(|node| partner(graph, node, BinaryOp::Add, *nodes[1].output()));
    let taken = if shift.is_some() { 3 } else { 2 };
    let (gain, shift, out) =
        (lowering.operand(gain)?, lowering.optional(shift)?, lowering.operand(*nodes[taken - 1].output())?);
    reduce::norm(lowering, op, x, eps, [Some(gain), shift], out).map(|()| taken)
}

/// The results of each token's experts, weighted and added up one view after the other, and perhaps a residual.
fn mixture<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let Op::Binary { op: BinaryOp::Mul, a: results, b: factors } = *nodes[0].op() else { return None };
    let weighted = *nodes[0].output();
    let ([width, experts, tokens, volumes], [element, expert, token, _]) = (weighted.shape(), weighted.strides());
    let is_private = |tensor: Tensor<'g>, uses| !tensor.is_output() && graph.use_count(tensor) == Some(uses);
    let fits = experts > 1 && volumes == 1 && factors.shape() == [1, experts, tokens, 1] && weighted.ty() == Type::F32;
    (fits && is_private(weighted, experts as u32)).then_some(())?;
    let is_share = |view: Tensor<'g>, index: usize| {
        view.view_of() == Some((weighted, index * expert))
            && view.sources().eq([weighted])
            && (view.shape(), &view.strides()[..2]) == ([width, tokens, 1, 1], &[element, token])
            && is_private(view, 1)
    };
    for (index, node) in nodes.get(..experts)?.iter().enumerate().skip(1) {
        let Op::Binary { op: BinaryOp::Add, a, b } = *node.op() else { return None };
        let continues =
            if index == 1 { is_share(a, 0) } else { a == *nodes[index - 1].output() && graph.is_intermediate(a) };
        (continues && is_share(b, index)).then_some(())?;
    }
    let residual =
        nodes.get(experts).and_then(|node| partner(graph, node, BinaryOp::Add, *nodes[experts - 1].output()));
    let residual = residual.filter(|residual| residual.shape() == [width, tokens, 1, 1]);
    let taken = experts + usize::from(residual.is_some());
    let mut by_expert = |tensor| Some(lowering.operand(tensor)?.floats()?.permuted([0, 2, 1, 3]));
    let (results, factors) = (by_expert(results)?, by_expert(factors)?);
    let kernel = reduce::sum_planes(results, lowering.operand(*nodes[taken - 1].output())?.floats()?)
        .read("factors", factors)
        .read_in_place("residual", lowering.optional(residual)?);
    lowering.run(kernel).map(|()| taken)
}

/// Products with one input, perhaps after its RMS norm, and as many of the nodes that follow as they can take in.
fn products<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let first = if matches!(nodes[0].op(), Op::Norm { .. }) { 2 } else { 0 };
    let mut group = Group::start(lowering, nodes.get(first)?)?;
    let mut readers = None;
    if let Op::Norm { op, x, eps } = *nodes[0].op() {
        let gain = partner(graph, &nodes[1], BinaryOp::Mul, *nodes[0].output())?;
        let private = group.input == *nodes[1].output() && !group.input.is_output() && group.input.view_of().is_none();
        if op != NormOp::Rms || !private || gain.shape() != [x.shape()[0], 1, 1, 1] {
            return None;
        }
        group.products.x = lowering.operand(x)?.floats()?;
        group.products.norm = Some((lowering.operand(gain)?, eps));
        readers = Some(graph.use_count(group.input)? as usize);
    }
    let mut candidates = vec![(first + 1, group.products.clone())];
    for (index, node) in nodes.iter().enumerate().skip(first + 1) {
        let Some(side_inputs) = group.absorb(lowering, graph, node) else { break };
        // One dispatch cannot read what it is still computing.
        if side_inputs.iter().flatten().any(|input| nodes[..index].iter().any(|node| node.output().overlaps(input))) {
            break;
        }
        candidates.push((index + 1, group.products.clone()));
    }
    // The longest run that leaves no reader of the norm out, and that the device has the bindings for.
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
    /// The latest result of each product.
    tips: Vec<Tensor<'g>>,
}

/// The tensors that a node reads besides the group's input and its products.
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

    /// After `None` the group may be half changed.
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

    /// A product whose result has not gone to a cache yet.
    fn open_product(&mut self, index: usize) -> Option<&mut Product> {
        Some(&mut self.products.each[index]).filter(|product| product.indices.is_none())
    }
}

/// A product with few columns, and its choice of experts if it has one.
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
