//! Matmuls by a Hadamard matrix, with which llama.cpp rotates the queries, keys and values of a quantized KV cache.

use super::fusion::feeds;
use super::layout::QUANTIZED_RESULTS;
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::MulMat;
use ggml_plugin_sdk::{Graph, Node, Op, Tensor};

const THREADS: usize = 128;
/// The elements that a workgroup holds, which is also the longest row.
const GROUP_LEN: usize = 8 * THREADS;

/// The shader's names for each transform's operands and parameters.
const NAMES: [[&str; 5]; 3] = [
    ["a0", "indices0", "out0", "scale0", "first_group0"],
    ["a1", "indices1", "out1", "scale1", "first_group1"],
    ["a2", "indices2", "out2", "scale2", "first_group2"],
];

#[derive(Clone, Copy)]
struct Transform<'g> {
    x: Operand,
    /// The matmul's own result, which is not stored if there are `indices`.
    result: Tensor<'g>,
    /// The indices of a fused SET_ROWS, whose result is then `out`.
    indices: Option<Operand>,
    out: Operand,
}

impl<'g> Transform<'g> {
    fn of(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<Self> {
        let Op::MulMat(MulMat { weights, input, hadamard: true, .. }) = *node.op() else { return None };
        let (width, result) = (input.shape()[0], *node.output());
        (weights.shape() == [width, width, 1, 1] && width.is_power_of_two() && (8..=GROUP_LEN).contains(&width))
            .then_some(())?;
        Some(Self { x: lowering.floats(input)?, result, indices: None, out: lowering.operand(result)?.f32_rows()? })
    }
}

/// Lowers one matmul by a Hadamard matrix. Returns `None` if the node needs a general matmul.
pub fn transform<'g>(lowering: &mut Lowering<'_, 'g>, node: &Node<'g>) -> Option<()> {
    let transform = Transform::of(lowering, node)?;
    run(lowering, &[transform])
}

/// Fuses consecutive transforms, and the SET_ROWS that quantize their results. Returns how many nodes were fused.
pub fn fuse_transforms<'g>(lowering: &mut Lowering<'_, 'g>, graph: &Graph<'g>, nodes: &[Node<'g>]) -> Option<usize> {
    let mut transforms = vec![Transform::of(lowering, &nodes[0])?];
    let mut candidates = Vec::new();
    for (index, node) in nodes.iter().enumerate().skip(1) {
        let Some(source) = absorb(lowering, graph, &mut transforms, node) else { break };
        // The same dispatch would still be computing this source.
        if nodes[..index].iter().any(|earlier| earlier.output().overlaps(&source)) {
            break;
        }
        candidates.push((index + 1, transforms.clone()));
    }
    candidates.into_iter().rev().find_map(|(taken, transforms)| run(lowering, &transforms).map(|()| taken))
}

/// Adds a node to the transforms, and returns the tensor that it reads besides their results.
fn absorb<'g>(
    lowering: &mut Lowering<'_, 'g>,
    graph: &Graph<'g>,
    transforms: &mut Vec<Transform<'g>>,
    node: &Node<'g>,
) -> Option<Tensor<'g>> {
    match *node.op() {
        Op::MulMat(MulMat { input, .. }) if transforms.len() < NAMES.len() => {
            transforms.push(Transform::of(lowering, node)?);
            Some(input)
        }
        Op::SetRows { rows, indices }
            if rows.shape()[2..] == [1, 1] && QUANTIZED_RESULTS.contains(&node.output().ty()) =>
        {
            let transform = transforms.iter_mut().find(|transform| feeds(graph, transform.result, rows))?;
            transform.out = lowering.operand(*node.output())?.decodable()?;
            transform.indices = Some(lowering.operand(indices)?);
            Some(indices)
        }
        _ => None,
    }
}

fn run(lowering: &mut Lowering<'_, '_>, transforms: &[Transform<'_>]) -> Option<()> {
    Operand::are_apart(&Vec::from_iter(transforms.iter().map(|transform| transform.out))).then_some(())?;
    let mut kernel = Kernel::new("hadamard", THREADS, 0).set("parts", transforms.len());
    for (transform, [a, indices, out, scale, first_group]) in transforms.iter().zip(NAMES) {
        let first = kernel.groups;
        kernel.groups += transform.x.len().div_ceil(GROUP_LEN);
        kernel = kernel
            .word(first_group, first)
            .float(scale, (transform.x.shape[0] as f32).sqrt().recip())
            .read(a, transform.x)
            .read_indices(indices, transform.indices)
            .write(out, transform.out);
    }
    lowering.attempt(|lowering| lowering.run(kernel))
}
