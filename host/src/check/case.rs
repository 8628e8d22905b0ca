//! A test case: a small graph that can be built any number of times, and how its inputs are filled.

use super::compare::Tolerance;
use super::data::Fill;
use crate::{Context, Core, Graph, Result, Tensor, Type};
use std::cell::RefCell;
use std::ops::Deref;

/// The default thread count. It is enough to split the work, and is fixed so that a failure reproduces on any machine.
pub const USUAL_THREADS: usize = 2;

type Build = Box<dyn Fn(&Setup) -> Result<Tensor>>;

pub struct Case {
    /// The operation name, which `-o` filters on.
    pub op: String,
    pub parameters: String,
    pub tolerance: Tolerance,
    /// The thread counts to test. The case runs once with each.
    pub threads: Vec<usize>,
    /// How many times the same graph is computed, each time with new inputs.
    pub rounds: usize,
    build: Build,
}

impl Case {
    pub fn new(op: &str, parameters: String, build: impl Fn(&Setup) -> Result<Tensor> + 'static) -> Self {
        let (tolerance, threads) = (Tolerance::ROUNDED, vec![USUAL_THREADS]);
        Self { op: op.to_ascii_uppercase(), parameters, tolerance, threads, rounds: 1, build: Box::new(build) }
    }

    pub fn within(&mut self, tolerance: Tolerance) -> &mut Self {
        self.tolerance = tolerance;
        self
    }

    pub fn threads(&mut self, threads: &[usize]) -> &mut Self {
        self.threads = threads.to_vec();
        self
    }

    /// Computes the graph twice, to catch a backend that reuses stale state from the previous run.
    pub fn twice(&mut self) -> &mut Self {
        self.rounds = 2;
        self
    }

    pub fn build(&self, core: &'static Core) -> Result<Built> {
        let setup = Setup { context: Context::new(core), inputs: RefCell::default(), outputs: RefCell::default() };
        let last = (self.build)(&setup)?;
        let (inputs, mut outputs) = (setup.inputs.take(), setup.outputs.take());
        outputs.push(last);
        let graph = Graph::new(&outputs.iter().collect::<Vec<_>>())?;
        // When an output is a view of an input, compare the whole input: the bytes outside the view must not change.
        let whole = |output: Tensor| if output.root().is_computed() { output } else { output.root() };
        Ok(Built { inputs, outputs: outputs.into_iter().map(whole).collect(), graph })
    }
}

pub struct Input {
    pub tensor: Tensor,
    pub fill: Fill,
    /// Weights are written only once, go in a buffer marked as weights, and may be repacked.
    pub is_weights: bool,
}

/// One instance of a case's graph, not yet allocated.
pub struct Built {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Tensor>,
    pub graph: Graph,
}

/// The context in which a case builds its graph. It records the inputs so that they can be filled later.
pub struct Setup {
    context: Context,
    inputs: RefCell<Vec<Input>>,
    outputs: RefCell<Vec<Tensor>>,
}

impl Setup {
    /// An input with uniform values from -1 to 1.
    pub fn input(&self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.filled(ty, shape, Fill::Uniform(-1.0, 1.0))
    }

    pub fn filled(&self, ty: Type, shape: &[usize], fill: Fill) -> Result<Tensor> {
        self.declare(ty, shape, fill, false)
    }

    /// A weight matrix, scaled so that a matmul's output has about the same magnitude as its activations.
    pub fn weights(&self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        self.weights_filled(ty, shape, Fill::Blocks(2.5 / (shape[0] as f32).sqrt()))
    }

    pub fn weights_filled(&self, ty: Type, shape: &[usize], fill: Fill) -> Result<Tensor> {
        self.declare(ty, shape, fill, true)
    }

    /// A view of `shape` in the middle of a larger input, so that it has an offset and non-contiguous rows.
    pub fn window(&self, ty: Type, shape: [usize; 4], fill: Fill) -> Result<Tensor> {
        let info = crate::type_info(self.core(), ty)?;
        let margin = info.block_len().max(4);
        let whole = self.filled(ty, &[shape[0] + 2 * margin, shape[1] + 2, shape[2] + 1, shape[3]], fill)?;
        let strides = whole.strides();
        self.view(&whole, &shape, &strides[1..], strides[1] + info.row_bytes(margin))
    }

    /// An input of `shape` whose second and third dimensions are swapped in memory, as attention's heads are.
    pub fn heads(&self, ty: Type, shape: [usize; 4], fill: Fill) -> Result<Tensor> {
        self.permute(&self.filled(ty, &[shape[0], shape[2], shape[1], shape[3]], fill)?, [0, 2, 1, 3])
    }

    /// Adds an extra output to compare. It is computed before the nodes that are built later.
    pub fn also(&self, output: &Tensor) {
        self.outputs.borrow_mut().push(output.clone());
    }

    fn declare(&self, ty: Type, shape: &[usize], fill: Fill, is_weights: bool) -> Result<Tensor> {
        let tensor = self.tensor(ty, shape)?;
        self.inputs.borrow_mut().push(Input { tensor: tensor.clone(), fill, is_weights });
        Ok(tensor)
    }
}

impl Deref for Setup {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}
