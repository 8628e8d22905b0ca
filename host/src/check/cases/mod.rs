//! The cases: one file for each family of operations.

pub mod attention;
mod blocks;
mod elementwise;
mod image;
mod layout;
pub mod matrix;
mod rope;
mod rows;

use super::case::{Case, Setup};
use super::data::Fill;
use crate::{Core, Result, Shape, Tensor, Type, tensor_types};
use std::collections::HashSet;
use std::fmt;

/// The weight types that most models use, and that optimized backends have dedicated kernels for.
const COMMON_WEIGHTS: [Type; 8] =
    [Type::F32, Type::F16, Type::Q4_0, Type::Q5_0, Type::Q8_0, Type::Q4_K, Type::Q5_K, Type::Q6_K];

/// Every case for `core`. With `full`, the result is a superset of the default cases.
pub fn all(core: &'static Core, full: bool) -> Vec<Case> {
    let mut cases = Cases { core, full, list: Vec::new() };
    let families =
        [elementwise::add, rows::add, layout::add, image::add, rope::add, attention::add, matrix::add, blocks::add];
    families.into_iter().for_each(|family| family(&mut cases));
    let mut seen = HashSet::new();
    cases.list.retain(|case| seen.insert((case.op.clone(), case.parameters.clone(), case.threads.clone())));
    cases.list
}

struct Cases {
    core: &'static Core,
    full: bool,
    list: Vec<Case>,
}

impl Cases {
    fn add(&mut self, op: &str, parameters: String, build: impl Fn(&Setup) -> Result<Tensor> + 'static) -> &mut Case {
        self.list.push_mut(Case::new(op, parameters, build))
    }

    /// Returns `usual`, followed by `more` when the full set was requested.
    fn pick<T: Copy>(&self, usual: &[T], more: &[T]) -> Vec<T> {
        [usual, if self.full { more } else { &[] }].concat()
    }

    /// Every type that the core can store weights in.
    fn weight_types(&self) -> Vec<Type> {
        let stored = tensor_types(self.core).into_iter().filter(|info| info.can_decode() && info.ty() != Type::Q8_K);
        [Type::F32].into_iter().chain(stored.map(|info| info.ty())).collect()
    }

    fn block_len(&self, ty: Type) -> usize {
        crate::type_info(self.core, ty).map_or(1, |info| info.block_len())
    }

    /// The thread counts to sweep. The default list is short because, with more threads than cores, every barrier costs
    /// a scheduler time slice.
    fn thread_sweep(&self) -> Vec<usize> {
        if self.full { (1..=64).collect() } else { vec![1, 3, 4, 7, 16, 26, 33, 64] }
    }

    /// A few thread counts, most of which do not divide the work evenly.
    fn some_threads(&self) -> Vec<usize> {
        self.pick(&[1, 5], &[3, 8, 27, 64])
    }
}

/// The memory layout of an input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Plain,
    /// A strided view inside a larger tensor.
    Window,
    /// With the second and third dimensions swapped.
    Heads,
}

impl Form {
    const ALL: [Self; 3] = [Self::Plain, Self::Window, Self::Heads];

    fn input(self, setup: &Setup, ty: Type, shape: Shape, fill: Fill) -> Result<Tensor> {
        match self {
            Self::Plain => setup.filled(ty, &shape, fill),
            Self::Window => setup.window(ty, shape, fill),
            Self::Heads => setup.heads(ty, shape, fill),
        }
    }
}

/// Formats a shape as `64x8`, which needs no escaping in a `-p` regular expression.
struct Dims(Shape);

impl fmt::Display for Dims {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.0.iter().rposition(|&extent| extent != 1).map_or(1, |last| last + 1);
        formatter.write_str(&self.0[..count].iter().map(usize::to_string).collect::<Vec<_>>().join("x"))
    }
}

const SIGNED: Fill = Fill::Uniform(-1.0, 1.0);
const POSITIVE: Fill = Fill::Uniform(0.25, 2.0);
