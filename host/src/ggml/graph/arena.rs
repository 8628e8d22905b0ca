//! The storage behind a `Context`: its tensors' metadata, and everything that those tensors point to.

use super::Tensor;
use crate::ggml::runtime::Owned;
use crate::{Buffer, BufferType, Error, Result};
use ggml_plugin_abi::Core;
use ggml_plugin_abi::sys::{ggml_context, ggml_init_params, ggml_tensor};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

/// How many operations fit in one chunk. A `ggml_context` cannot grow, so an arena adds another as each fills up.
const BUILDS_PER_CHUNK: usize = 64;
/// An upper bound on the tensors that one call of a ggml builder, such as `ggml_mul_mat`, creates.
const TENSORS_PER_BUILD: usize = 4;

pub(super) struct Arena {
    pub(super) core: &'static Core,
    chunks: RefCell<Vec<Owned<ggml_context>>>,
    /// How many more builder calls fit in the last chunk.
    builds_left: Cell<usize>,
    /// The arena's tensors, in creation order.
    tensors: RefCell<Vec<*mut ggml_tensor>>,
    /// The same tensors as a set, for fast lookup.
    members: RefCell<HashSet<*mut ggml_tensor>>,
    /// The other arenas that contain sources of this arena's tensors.
    sources: RefCell<Vec<Rc<Arena>>>,
    /// The buffers in which `Tensor::place` allocated this arena's tensors.
    buffers: RefCell<Vec<Buffer>>,
    /// The graph allocators and schedulers that own memory which this arena's tensors use.
    allocators: RefCell<Vec<Rc<dyn Any>>>,
}

/// Creates a `no_alloc` `ggml_context` of `bytes` bytes, which holds metadata but no tensor data.
pub(super) fn raw_context(core: &'static Core, bytes: usize) -> Result<Owned<ggml_context>> {
    let params = ggml_init_params { mem_size: bytes, mem_buffer: std::ptr::null_mut(), no_alloc: true };
    // SAFETY: with a NULL `mem_buffer`, ggml allocates the context's memory itself. Nothing else owns the new context,
    // and `ggml_free` is its destructor.
    let context = unsafe { Owned::new((core.api().ggml_init)(params), core.api().ggml_free) };
    context.ok_or_else(|| Error::OutOfMemory { buffer_type: "the core".into(), what: "a context".into() })
}

impl Arena {
    pub(super) fn new(core: &'static Core) -> Self {
        Self {
            core,
            chunks: RefCell::default(),
            builds_left: Cell::new(0),
            tensors: RefCell::default(),
            members: RefCell::default(),
            sources: RefCell::default(),
            buffers: RefCell::default(),
            allocators: RefCell::default(),
        }
    }

    /// Returns a `ggml_context` with room for one builder call, adding a chunk if necessary.
    pub(super) fn room(&self) -> Result<*mut ggml_context> {
        let mut chunks = self.chunks.borrow_mut();
        if self.builds_left.get() == 0 {
            // SAFETY: `ggml_tensor_overhead` takes no arguments and returns a constant.
            let overhead = unsafe { (self.core.api().ggml_tensor_overhead)() };
            chunks.push(raw_context(self.core, BUILDS_PER_CHUNK * TENSORS_PER_BUILD * overhead)?);
            self.builds_left.set(BUILDS_PER_CHUNK);
        }
        self.builds_left.update(|left| left - 1);
        Ok(chunks[chunks.len() - 1].get())
    }

    /// Registers the result of a ggml builder and any intermediate tensors that it created, and keeps `sources` alive.
    ///
    /// # Safety
    /// `raw` must be a tensor in one of this arena's chunks. It must point only to `sources` and to tensors that the
    /// same builder call created.
    pub(super) unsafe fn adopt(self: &Rc<Self>, raw: *mut ggml_tensor, sources: &[&Tensor]) -> Tensor {
        sources.iter().for_each(|source| self.depend_on(source));
        // SAFETY: the caller guarantees that `raw` is a tensor in this arena, so it is alive.
        for helper in unsafe { (*raw).src } {
            if !helper.is_null() && helper != raw && sources.iter().all(|source| source.as_raw() != helper) {
                // SAFETY: `helper` is not in `sources`, so the same builder call created it in this arena, from the
                // same sources.
                unsafe { self.adopt(helper, sources) };
            }
        }
        self.tensors.borrow_mut().push(raw);
        self.members.borrow_mut().insert(raw);
        Tensor { arena: self.clone(), raw }
    }

    /// Keeps the arena of `source` alive as long as this arena.
    pub(super) fn depend_on(self: &Rc<Self>, source: &Tensor) {
        let mut known = self.sources.borrow_mut();
        if !Rc::ptr_eq(self, &source.arena) && !known.iter().any(|arena| Rc::ptr_eq(arena, &source.arena)) {
            known.push(source.arena.clone());
        }
    }

    pub(super) fn tensors(self: &Rc<Self>) -> Vec<Tensor> {
        self.tensors.borrow().iter().map(|&raw| Tensor { arena: self.clone(), raw }).collect()
    }

    /// Returns a handle for `raw` if it belongs to this arena or to one that this arena depends on, even indirectly.
    pub(super) fn find(self: &Rc<Self>, raw: *mut ggml_tensor) -> Option<Tensor> {
        let mut arenas = vec![self.clone()];
        let mut next = 0;
        while let Some(arena) = arenas.get(next).cloned() {
            if arena.members.borrow().contains(&raw) {
                return Some(Tensor { arena, raw });
            }
            for source in arena.sources.borrow().iter() {
                if !arenas.iter().any(|known| Rc::ptr_eq(known, source)) {
                    arenas.push(source.clone());
                }
            }
            next += 1;
        }
        None
    }

    pub(super) fn keep_buffer(&self, buffer: &Buffer) {
        let mut buffers = self.buffers.borrow_mut();
        if buffers.iter().all(|kept| kept.as_raw() != buffer.as_raw()) {
            buffers.push(buffer.clone());
        }
    }

    pub(super) fn keep_allocator(&self, allocator: &Rc<dyn Any>) {
        let mut allocators = self.allocators.borrow_mut();
        if allocators.iter().all(|kept| !Rc::ptr_eq(kept, allocator)) {
            allocators.push(allocator.clone());
        }
    }

    /// The type of `buffer` if `Tensor::place` used it. `None` for the buffer of a graph allocator or scheduler.
    pub(super) fn type_of(&self, buffer: *mut ggml_plugin_abi::sys::ggml_backend_buffer) -> Option<BufferType> {
        self.buffers.borrow().iter().find(|kept| kept.as_raw() == buffer).map(|kept| kept.buffer_type().clone())
    }
}
