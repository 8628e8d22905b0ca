//! What a context owns: its tensors' descriptions, and everything that they point to.

use super::Tensor;
use crate::ggml::runtime::Owned;
use crate::{Buffer, BufferType, Error, Result};
use ggml_plugin_abi::Core;
use ggml_plugin_abi::sys::{ggml_context, ggml_init_params, ggml_tensor};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::rc::Rc;

/// A context of the core cannot grow, so an arena is a list of them.
const BUILDS_PER_CHUNK: usize = 64;
/// More than any one of the core's builders makes.
const TENSORS_PER_BUILD: usize = 4;

pub(super) struct Arena {
    pub(super) core: &'static Core,
    chunks: RefCell<Vec<Owned<ggml_context>>>,
    builds_left: Cell<usize>,
    /// In the order of their making.
    tensors: RefCell<Vec<*mut ggml_tensor>>,
    members: RefCell<HashSet<*mut ggml_tensor>>,
    /// The arenas that hold our tensors' sources.
    sources: RefCell<Vec<Rc<Arena>>>,
    buffers: RefCell<Vec<Buffer>>,
    /// Allocators and schedulers that own some of our tensors' memory.
    allocators: RefCell<Vec<Rc<dyn Any>>>,
}

/// A context of the core with room for descriptions only.
pub(super) fn raw_context(core: &'static Core, bytes: usize) -> Result<Owned<ggml_context>> {
    let params = ggml_init_params { mem_size: bytes, mem_buffer: std::ptr::null_mut(), no_alloc: true };
    // SAFETY: the new context is ours.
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

    /// A context with room for one call of a builder.
    pub(super) fn room(&self) -> Result<*mut ggml_context> {
        let mut chunks = self.chunks.borrow_mut();
        if self.builds_left.get() == 0 {
            // SAFETY: returns a constant.
            let overhead = unsafe { (self.core.api().ggml_tensor_overhead)() };
            chunks.push(raw_context(self.core, BUILDS_PER_CHUNK * TENSORS_PER_BUILD * overhead)?);
            self.builds_left.set(BUILDS_PER_CHUNK);
        }
        self.builds_left.update(|left| left - 1);
        Ok(chunks[chunks.len() - 1].get())
    }

    /// Takes in what a builder made, and keeps its sources alive.
    ///
    /// # Safety
    /// `raw` lies in this arena, and points only to `sources` and to tensors that the same call made.
    pub(super) unsafe fn adopt(self: &Rc<Self>, raw: *mut ggml_tensor, sources: &[&Tensor]) -> Tensor {
        sources.iter().for_each(|source| self.depend_on(source));
        // SAFETY: the caller's contract.
        for helper in unsafe { (*raw).src } {
            if !helper.is_null() && helper != raw && sources.iter().all(|source| source.as_raw() != helper) {
                // SAFETY: the same call made it.
                unsafe { self.adopt(helper, sources) };
            }
        }
        self.tensors.borrow_mut().push(raw);
        self.members.borrow_mut().insert(raw);
        Tensor { arena: self.clone(), raw }
    }

    pub(super) fn depend_on(self: &Rc<Self>, source: &Tensor) {
        let mut known = self.sources.borrow_mut();
        if !Rc::ptr_eq(self, &source.arena) && !known.iter().any(|arena| Rc::ptr_eq(arena, &source.arena)) {
            known.push(source.arena.clone());
        }
    }

    pub(super) fn tensors(self: &Rc<Self>) -> Vec<Tensor> {
        self.tensors.borrow().iter().map(|&raw| Tensor { arena: self.clone(), raw }).collect()
    }

    /// A handle for a tensor of this arena or of one that it depends on.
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

    /// The type of one of the buffers that tensors were placed in by hand.
    pub(super) fn type_of(&self, buffer: *mut ggml_plugin_abi::sys::ggml_backend_buffer) -> Option<BufferType> {
        self.buffers.borrow().iter().find(|kept| kept.as_raw() == buffer).map(|kept| kept.buffer_type().clone())
    }
}
