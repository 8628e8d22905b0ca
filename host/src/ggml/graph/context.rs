//! Contexts, which create tensors and own their metadata.

use super::arena::Arena;
use super::ops::build;
use super::{Shape, Tensor, type_info};
use crate::Result;
use crate::error::require;
use ggml_plugin_abi::{Core, Type};
use std::fmt;
use std::rc::Rc;

/// The element limit for one tensor: far beyond any real memory, yet small enough that byte sizes cannot overflow.
const MOST_ELEMENTS: usize = 1 << 48;

/// Creates tensors and the operations on them. Unlike a `ggml_context`, it grows as needed.
///
/// A tensor keeps its context alive. A context keeps alive its tensors' memory and the contexts of their sources.
/// Two contexts that use each other's tensors form a reference cycle and are never freed, so keep a model's weights in
/// one context and build each graph in another.
///
/// ```no_run
/// # use ggml_host::{Context, Device, Graph, Type};
/// # fn example(device: &Device) -> ggml_host::Result<()> {
/// let context = Context::new(device.core());
/// let weights = context.tensor(Type::F32, &[2, 2])?;
/// let input = context.tensor(Type::F32, &[2])?;
/// let product = context.mul_mat(&weights, &input)?;
/// context.allocate(&device.buffer_type()?)?;
///
/// weights.write(&[1.0_f32, 2.0, 3.0, 4.0])?;
/// input.write(&[10.0_f32, 1.0])?;
/// device.stream()?.compute(&Graph::new(&[&product])?)?;
/// assert_eq!(product.read::<f32>()?, [12.0, 34.0]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Context {
    pub(super) arena: Rc<Arena>,
}

impl Context {
    /// Creates an empty context.
    pub fn new(core: &'static Core) -> Self {
        Self { arena: Rc::new(Arena::new(core)) }
    }

    /// The ggml core that this context belongs to.
    pub fn core(&self) -> &'static Core {
        self.arena.core
    }

    /// Creates an unallocated tensor of one to four dimensions. `shape` starts with the row length.
    pub fn tensor(&self, ty: Type, shape: &[usize]) -> Result<Tensor> {
        let extents = self.checked_shape("tensor", ty, shape)?.map(|extent| extent as i64);
        build!(self, "ggml_new_tensor", ty.0, 4_i32, extents.as_ptr())
    }

    /// Every tensor in this context, in creation order.
    pub fn tensors(&self) -> Vec<Tensor> {
        self.arena.tensors()
    }

    /// Checks that a tensor of type `ty` can have this shape, and pads the shape to four dimensions with ones.
    pub(super) fn checked_shape(&self, operation: &'static str, ty: Type, extents: &[usize]) -> Result<Shape> {
        require!(operation, (1..=4).contains(&extents.len()), "a shape has one to four dimensions, not {extents:?}");
        let shape: Shape = std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1));
        let elements = shape.iter().fold(1_usize, |product, &extent| product.saturating_mul(extent.max(1)));
        require!(operation, elements <= MOST_ELEMENTS, "{extents:?} is too large for a tensor");
        let block = type_info(self.core(), ty)?.block_len();
        require!(
            operation,
            shape[0].is_multiple_of(block),
            "a row of {ty} holds a multiple of {block} elements, not {}",
            shape[0]
        );
        Ok(shape)
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_list().entries(self.tensors()).finish()
    }
}
