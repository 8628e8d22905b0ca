//! Copies of the application's tensor descriptions that point into one side's memory.
//!
//! The originals are never changed, so several streams can share weights.

use super::buffer::{Mirrored, MirroredType};
use ggml_plugin_abi::sys::{GGML_MAX_SRC, ggml_init_params, ggml_tensor};
use ggml_plugin_sdk::{Core, Node, Result, Tensor, Type};
use std::collections::HashMap;
use std::ptr::null_mut;
use std::sync::OnceLock;

/// Where a node runs, and which copy of a buffer it sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Accelerator,
    Cpu,
}

/// `GGML_OP_NONE` in every release.
const LEAF: i32 = 0;

pub struct Shadows {
    core: &'static Core,
    /// `None` leaves the shadows without memory, to ask a device about them.
    side: Option<Side>,
    /// Kept from graph to graph: a backend that caches by address sees the same graph again.
    storage: Vec<Vec<u128>>,
    by_original: HashMap<*mut ggml_tensor, *mut ggml_tensor>,
}

// SAFETY: the pointers are into `storage`, or are only compared.
unsafe impl Send for Shadows {}

impl Shadows {
    pub fn new(core: &'static Core, side: Option<Side>) -> Self {
        Self { core, side, storage: Vec::new(), by_original: HashMap::new() }
    }

    /// Ends the life of every shadow.
    pub fn clear(&mut self) {
        self.by_original.clear();
    }

    /// A tensor's shadow. It looks like a leaf until [`link`](Self::link) ties it to its sources.
    pub fn leaf(&mut self, tensor: Tensor<'_>) -> Result<*mut ggml_tensor> {
        if let Some(&shadow) = self.by_original.get(&tensor.as_raw()) {
            return Ok(shadow);
        }
        let owner = tensor.view_of().map(|(owner, _)| self.leaf(owner)).transpose()?;
        let is_mirrored = tensor.buffer_type().is_some_and(|ty| ty.downcast::<MirroredType>().is_some());
        let place = match self.side.filter(|_| is_mirrored).and_then(|side| Some((side, Mirrored::of(tensor)?))) {
            Some((side, (buffer, start))) => Some(buffer.place(side, start, tensor.usage())?),
            None => is_mirrored.then_some((null_mut(), null_mut())),
        };
        let (size, index) = (tensor_size(self.core), self.by_original.len());
        if index == self.storage.len() {
            self.storage.push(vec![0; size.div_ceil(size_of::<u128>())]);
        }
        let shadow = self.storage[index].as_mut_ptr().cast::<ggml_tensor>();
        // SAFETY: both hold a whole tensor of this core.
        let fields = unsafe {
            shadow.cast::<u8>().copy_from_nonoverlapping(tensor.as_raw().cast(), size);
            &mut *shadow
        };
        (fields.op, fields.src, fields.view_src) = (LEAF, [null_mut(); GGML_MAX_SRC], owner.unwrap_or(null_mut()));
        if let Some(place) = place {
            (fields.buffer, fields.data) = place;
        }
        self.by_original.insert(tensor.as_raw(), shadow);
        Ok(shadow)
    }

    /// A tensor's shadow, with its operation and with shadows for sources.
    pub fn link(&mut self, tensor: Tensor<'_>) -> Result<*mut ggml_tensor> {
        let shadow = self.leaf(tensor)?;
        // SAFETY: the original and its sources are live, and the shadow is ours.
        unsafe {
            let original = &*tensor.as_raw();
            for (index, &source) in original.src.iter().enumerate() {
                if let Some(source) = Tensor::from_raw(self.core, source) {
                    (*shadow).src[index] = self.leaf(source)?;
                }
            }
            (*shadow).op = original.op;
        }
        Ok(shadow)
    }

    /// A node's shadow.
    ///
    /// # Safety
    /// It is not used after [`clear`](Self::clear), or once `self` is dropped.
    pub unsafe fn node<'a>(&mut self, node: &Node<'a>) -> Result<Node<'a>> {
        let shadow = self.link(*node.output())?;
        // SAFETY: the caller's contract, and the shadow stands for memory that `node` may write.
        Ok(unsafe { Node::from_raw(self.core, shadow) }.expect("a shadow has its original's operation"))
    }

    /// Keeps what a buffer's `init_tensor` stored in a shadow's `extra`, which lies past the fields that we know.
    ///
    /// # Safety
    /// Nothing else uses the tensor.
    pub unsafe fn adopt_extra(&mut self, tensor: Tensor<'_>) -> Result<()> {
        let (shadow, rest) = (self.leaf(tensor)?, tensor_size(self.core) - size_of::<ggml_tensor>());
        // SAFETY: the caller's contract, and both hold a whole tensor.
        unsafe { tensor.as_raw().add(1).cast::<u8>().copy_from_nonoverlapping(shadow.add(1).cast(), rest) };
        Ok(())
    }
}

/// `sizeof(struct ggml_tensor)`, which depends on how the core was built: a context's first tensor ends its share.
fn tensor_size(core: &Core) -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    let api = core.api();
    // SAFETY: the context has room for the one tensor.
    *SIZE.get_or_init(|| unsafe {
        let share = (api.ggml_tensor_overhead)();
        let mut memory = vec![0u128; share];
        let mem_buffer = memory.as_mut_ptr().cast();
        let context = (api.ggml_init)(ggml_init_params { mem_size: size_of_val(&*memory), mem_buffer, no_alloc: true });
        let tensor = (api.ggml_new_tensor)(context, Type::F32.0, 1, &1);
        (api.ggml_free)(context);
        share - (tensor.addr() - mem_buffer.addr())
    })
}
