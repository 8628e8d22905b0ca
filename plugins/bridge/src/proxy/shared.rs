//! Buffers in system memory, for a plugin that computes there. Both processes map them, because applications read and
//! write such buffers directly.

use super::buffer::Allocation;
use super::plugin::Plugin;
use super::session::Session;
use crate::lock;
use crate::protocol::fits;
use ggml_host_process::SharedMemory;
use ggml_plugin_sdk::{Error, HostBufferType, HostMemory, Result};
use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

/// A plugin's shared buffers with their sizes, by address.
#[derive(Default)]
pub struct SharedBuffers(Mutex<BTreeMap<usize, (usize, Arc<Allocation>)>>);

impl SharedBuffers {
    /// The buffer that holds these bytes, and their offset in it.
    pub fn locate(&self, address: usize, len: usize) -> Option<(Arc<Allocation>, usize)> {
        let buffers = lock(&self.0);
        let (start, (size, allocation)) = buffers.range(..=address).next_back()?;
        fits(address - start, len, *size).then(|| (allocation.clone(), address - start))
    }
}

pub struct SharedType {
    pub plugin: Arc<Plugin>,
    pub index: usize,
}

impl HostBufferType for SharedType {
    type Memory = SharedBuffer;

    fn name(&self) -> String {
        self.plugin.description.buffer_types[self.index].name.clone()
    }

    fn allocate(&self, size: usize) -> Result<SharedBuffer> {
        self.plugin.with_session(|session| SharedBuffer::new(&self.plugin, session, self.index, size))
    }
}

pub struct SharedBuffer {
    plugin: Arc<Plugin>,
    pub allocation: Arc<Allocation>,
    memory: SharedMemory,
}

impl SharedBuffer {
    pub fn new(plugin: &Arc<Plugin>, session: &Arc<Session>, buffer_type: usize, size: usize) -> Result<Self> {
        let unavailable = |error| Error::OutOfMemory(format!("cannot share {size} bytes: {error}"));
        let mut memory = SharedMemory::new(size).map_err(unavailable)?;
        let allocation = Allocation::new(session, buffer_type, size, Some(&mut memory))?;
        lock(&plugin.shared.0).insert(memory.memory().addr().get(), (size, allocation.clone()));
        Ok(Self { plugin: plugin.clone(), allocation, memory })
    }
}

// SAFETY: the memory stays mapped until this value is dropped, and no Rust reference points into it.
unsafe impl HostMemory for SharedBuffer {
    fn memory(&self) -> NonNull<[u8]> {
        self.memory.memory()
    }
}

impl Drop for SharedBuffer {
    fn drop(&mut self) {
        lock(&self.plugin.shared.0).remove(&self.memory.memory().addr().get());
    }
}
