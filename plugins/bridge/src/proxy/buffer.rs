//! Buffers that live in the child.

use super::link::Link;
use super::plugin::Plugin;
use super::session::Session;
use crate::lock;
use crate::protocol::{Checked, Command, Id, Place, Record, Span, Storage};
use crate::translate::Translator;
use ggml_host_process::SharedMemory;
use ggml_plugin_sdk::{AllocSize, Buffer, BufferSlots, BufferType, CopyTensor, Error, InitTensor};
use ggml_plugin_sdk::{Region, Result, Tensor};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex};

/// A buffer of one child. Dropping it frees the buffer.
pub struct Allocation {
    pub session: Arc<Session>,
    pub id: Id,
    /// The usage that the child knows. ggml has no slot that tells a buffer of a change.
    usage: AtomicI32,
    /// The results that came back with the last graph, by offset. The buffer has not changed since.
    prefetched: Mutex<Vec<(usize, Vec<u8>)>>,
}

impl Allocation {
    pub fn new(
        session: &Arc<Session>,
        buffer_type: usize,
        size: usize,
        memory: Option<&mut SharedMemory>,
    ) -> Result<Arc<Self>> {
        let id = session.new_id();
        if !session.with(|link| link.allocate(&Command::Allocate { buffer: id, buffer_type, size }, memory))? {
            return Err(Error::OutOfMemory(format!("the plugin cannot allocate {size} bytes")));
        }
        Ok(Arc::new(Self { session: session.clone(), id, usage: AtomicI32::new(0), prefetched: Mutex::default() }))
    }

    /// Tells the child if the usage of the buffer, in which `tensor` lies, has changed.
    pub fn update_usage(&self, link: &mut Link, tensor: Tensor<'_>) -> Checked {
        match tensor.usage().to_raw() {
            usage if usage == self.usage.swap(usage, Ordering::Relaxed) => Ok(()),
            usage => link.push(&Command::SetUsage { buffer: self.id, usage }),
        }
    }

    /// Describes part of a tensor that starts at `start` in this buffer.
    pub fn span(&self, translator: &Translator, tensor: Tensor<'_>, start: usize, offset: usize, len: usize) -> Span {
        let at = |tensor: Tensor<'_>, offset| Record {
            place: Place::At { buffer: self.id, offset },
            name: Record::short_name(&tensor.name()),
            ..translator.leaf(tensor)
        };
        let mut tensors = vec![at(tensor, start)];
        if let Some((owner, into_owner)) = tensor.view_of()
            && let Some(owner_start) = start.checked_sub(into_owner)
        {
            tensors[0].view_of = Some((1, into_owner));
            tensors.push(at(owner, owner_start));
        }
        Span { tensors, offset, len }
    }

    pub fn keep_prefetched(&self, offset: usize, bytes: Vec<u8>) {
        lock(&self.prefetched).push((offset, bytes));
    }

    /// Forgets the prefetched results, and returns their memory for the next ones.
    pub fn take_prefetched(&self) -> impl Iterator<Item = Vec<u8>> + use<> {
        std::mem::take(&mut *lock(&self.prefetched)).into_iter().map(|(_, bytes)| bytes)
    }

    /// Returns whether the region came back with the last graph.
    fn read_prefetched(&self, region: Region<'_>, data: &mut [u8]) -> bool {
        let (prefetched, start) = (lock(&self.prefetched), region.range().start);
        let part =
            prefetched.iter().find_map(|(offset, bytes)| bytes.get(start.checked_sub(*offset)?..)?.get(..region.len));
        part.map(|part| data.copy_from_slice(part)).is_some()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.session.release(&Command::Free { buffer: self.id });
    }
}

pub struct RemoteType {
    pub plugin: Arc<Plugin>,
    pub index: usize,
}

impl BufferType for RemoteType {
    type Buffer = RemoteBuffer;

    fn name(&self) -> String {
        self.plugin.description.buffer_types[self.index].name.clone()
    }

    fn alignment(&self) -> usize {
        self.plugin.description.buffer_types[self.index].alignment
    }

    fn allocate(&self, size: usize) -> Result<RemoteBuffer> {
        self.plugin.answers.check_sizes()?;
        let allocation = self.plugin.with_session(|session| Allocation::new(session, self.index, size, None))?;
        let storage = self.plugin.description.buffer_types[self.index].storage;
        Ok(RemoteBuffer { plugin: self.plugin.clone(), allocation, storage, has_reported_loss: AtomicBool::new(false) })
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        slots.max_size(self.plugin.description.buffer_types[self.index].max_size);
        slots.alloc_size().init_tensor().copy_tensor();
    }
}

impl AllocSize for RemoteType {
    fn alloc_size(&self, tensor: Tensor<'_>) -> usize {
        self.plugin.alloc_size(self.index, tensor)
    }
}

pub struct RemoteBuffer {
    plugin: Arc<Plugin>,
    pub allocation: Arc<Allocation>,
    storage: Storage,
    has_reported_loss: AtomicBool,
}

impl RemoteBuffer {
    fn span(&self, region: Region<'_>) -> Span {
        self.allocation.span(&self.plugin.translator, region.tensor, region.tensor_start, region.offset, region.len)
    }

    /// Queues a change. A lost buffer stays lost, so only the first change that fails is reported: a model has hundreds
    /// of tensors.
    fn change(&self, queue: impl FnOnce(&mut Link) -> Checked) -> Result<()> {
        drop(self.allocation.take_prefetched());
        let outcome = self.allocation.session.with(queue);
        if outcome.is_err() && self.has_reported_loss.swap(true, Ordering::Relaxed) { Ok(()) } else { outcome }
    }

    fn change_tensor(&self, region: Region<'_>, queue: impl FnOnce(&mut Link, Span) -> Checked) -> Result<()> {
        self.change(|link| {
            self.allocation.update_usage(link, region.tensor).and_then(|()| queue(link, self.span(region)))
        })
    }
}

impl Buffer for RemoteBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        self.change_tensor(region, |link, span| link.write(&span, data, self.storage))
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        if self.allocation.read_prefetched(region, data) {
            return Ok(());
        }
        self.allocation.session.with(|link| {
            self.allocation.update_usage(link, region.tensor)?;
            link.read(&self.span(region), data)
        })
    }

    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.change_tensor(region, |link, span| link.push(&Command::Fill { span, value }))
    }

    fn clear(&self, value: u8) -> Result<()> {
        self.change(|link| link.push(&Command::Clear { buffer: self.allocation.id, value }))
    }
}

impl InitTensor for RemoteBuffer {
    /// The child initializes a tensor before its first use, which saves a command for each tensor of each new graph.
    fn init_tensor(&self, _: Tensor<'_>, _: usize) -> Result<()> {
        Ok(())
    }

    fn reset(&self) -> Result<()> {
        self.change(|link| link.push(&Command::Reset { buffer: self.allocation.id }))
    }
}

impl CopyTensor for RemoteBuffer {
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool> {
        let in_same_child = |(from, _): &(Arc<Allocation>, _)| Arc::ptr_eq(&from.session, &self.allocation.session);
        let Some((from, start)) = self.plugin.locate(source).filter(in_same_child) else { return Ok(false) };
        // The application may write shared memory before a queued copy has read it.
        if source.host_ptr().is_ok() {
            return Ok(false);
        }
        self.change_tensor(target, |link, target| {
            from.update_usage(link, source)?;
            link.push(&Command::Copy {
                source: from.span(&self.plugin.translator, source, start, 0, target.len),
                target,
            })
        })?;
        Ok(true)
    }
}
