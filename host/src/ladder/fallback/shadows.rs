//! Shadows: copies of the application's `ggml_tensor` structs that point into the accelerator's memory or its mirror.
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
    /// The side whose memory the shadows point into. `None` leaves them unallocated, for `supports_op` queries.
    side: Option<Side>,
    /// Reused from graph to graph, so that a backend that caches graphs by tensor address sees the same addresses
    /// again.
    storage: Vec<Vec<u128>>,
    by_original: HashMap<*mut ggml_tensor, *mut ggml_tensor>,
}

// SAFETY: the pointers either point into `storage`, whose heap memory moves with `self`, or are keys that are never
// dereferenced.
unsafe impl Send for Shadows {}

impl Shadows {
    pub fn new(core: &'static Core, side: Option<Side>) -> Self {
        Self { core, side, storage: Vec::new(), by_original: HashMap::new() }
    }

    /// Invalidates every shadow. Their storage is reused for the next ones.
    pub fn clear(&mut self) {
        self.by_original.clear();
    }

    /// Returns a tensor's shadow, creating it if needed. It is a leaf until [`link`](Self::link) adds its op and
    /// sources.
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
        // SAFETY: `size` is the core's `sizeof(ggml_tensor)`, so the original has that many bytes. The storage is at
        // least as large, aligned for a tensor, and used by no other shadow.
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

    /// Returns a tensor's shadow with its op set, and with its sources pointing to their own shadows.
    pub fn link(&mut self, tensor: Tensor<'_>) -> Result<*mut ggml_tensor> {
        let shadow = self.leaf(tensor)?;
        // SAFETY: a `Tensor` and its sources are valid while it is borrowed, and `shadow` points into our own storage.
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

    /// Returns a node's linked shadow.
    ///
    /// # Safety
    /// The result must not be used after [`clear`](Self::clear) is called or `self` is dropped.
    pub unsafe fn node<'a>(&mut self, node: &Node<'a>) -> Result<Node<'a>> {
        let shadow = self.link(*node.output())?;
        // SAFETY: the caller guarantees that the shadow outlives the result, and the shadow's data stands for the
        // memory that `node` may write.
        Ok(unsafe { Node::from_raw(self.core, shadow) }.expect("a shadow has its original's operation"))
    }

    /// Copies to `tensor` the `extra` that the accelerator's `init_tensor` stored in its shadow. That field lies past
    /// the part of `ggml_tensor` that the Rust struct declares.
    ///
    /// # Safety
    /// Nothing else may access `tensor` during the call.
    pub unsafe fn adopt_extra(&mut self, tensor: Tensor<'_>) -> Result<()> {
        let (shadow, rest) = (self.leaf(tensor)?, tensor_size(self.core) - size_of::<ggml_tensor>());
        // SAFETY: the caller guarantees exclusive access to the tensor. Both structs have the core's full tensor size,
        // so `rest` bytes follow the declared fields in each.
        unsafe { tensor.as_raw().add(1).cast::<u8>().copy_from_nonoverlapping(shadow.add(1).cast(), rest) };
        Ok(())
    }
}

/// `sizeof(struct ggml_tensor)`, which depends on the core's build options. It is measured from a context's first
/// tensor, which ends `ggml_tensor_overhead()` bytes into the context's memory.
fn tensor_size(core: &Core) -> usize {
    static SIZE: OnceLock<usize> = OnceLock::new();
    let api = core.api();
    // SAFETY: `memory` is aligned, has room for one tensor without data, and outlives the context.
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
