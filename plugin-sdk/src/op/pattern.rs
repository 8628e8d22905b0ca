//! Operations whose results depend on each element's position: ranges, diagonals and triangles.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, require};

/// The elements of a matrix that lie on one side of a diagonal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Triangle {
    /// The elements where `column - row` is at most this value.
    Lower(isize),
    /// The elements where `column - row` is at least this value.
    Upper(isize),
}

impl Triangle {
    /// Whether an element lies in the triangle.
    pub fn contains(&self, column: usize, row: usize) -> bool {
        let diagonal = column as isize - row as isize;
        match *self {
            Self::Lower(last) => diagonal <= last,
            Self::Upper(first) => diagonal >= first,
        }
    }
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("ARANGE", arange),
    ("TIMESTEP_EMBEDDING", timestep_embedding),
    ("DIAG", diagonal),
    ("TRI", triangle),
    ("DIAG_MASK_INF", |node| causal_mask(node, f32::NEG_INFINITY)),
    ("DIAG_MASK_ZERO", |node| causal_mask(node, 0.0)),
];

fn arange<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (start, stop, step) = (node.float(0), node.float(1), node.float(2));
    require(node.output.shape() == [((stop - start) / step).ceil() as usize, 1, 1, 1])?;
    Ok(Op::Arange { start, step })
}

fn timestep_embedding<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let timesteps = node.source(0)?;
    require(
        node.output.shape() == [node.count(0)?, timesteps.shape()[0], 1, 1] && !timesteps.shape()[1..].contains(&0),
    )?;
    Ok(Op::TimestepEmbedding { timesteps, max_period: node.positive(1)? })
}

fn diagonal<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let x = node.source(0)?;
    let [width, rows, planes, volumes] = x.shape();
    require(rows == 1 && node.output.shape() == [width, width, planes, volumes])?;
    Ok(Op::Diagonal { x })
}

fn triangle<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    use Triangle::{Lower, Upper};
    let kept = node.choice(0, &[(0, Upper(0)), (1, Upper(1)), (2, Lower(0)), (3, Lower(-1))])?;
    Ok(Op::Triangle { x: node.same_shape(0)?, kept, otherwise: 0.0 })
}

fn causal_mask<'a>(node: &mut Decoder<'a>, otherwise: f32) -> Decoded<'a> {
    Ok(Op::Triangle { x: node.same_shape(0)?, kept: Triangle::Lower(node.count(0)? as isize), otherwise })
}
