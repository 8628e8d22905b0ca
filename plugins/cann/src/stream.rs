//! The backend instance (`ggml_backend_t`): one ACL stream, with its scratch memory and its captured graphs.

use crate::acl::Queue;
use crate::buffer::{DeviceBuffer, DirectCopy};
use crate::device::Shared;
use crate::graph::{Recordings, Runner};
use crate::lock;
use crate::ops::Scratch;
use ggml_plugin_sdk::{
    AsyncCopy, AsyncTransfers, Buffer, Graph, PendingRead, Region, Result, Stream, Synchronize, Tensor,
};
use std::sync::{Arc, Mutex};

pub struct CannStream {
    device: Arc<Shared>,
    recordings: Arc<Mutex<Recordings>>,
    scratch: Scratch,
    queue: Queue,
}

impl CannStream {
    pub fn new(device: Arc<Shared>) -> Result<Self> {
        let queue = Queue::new(device.npu)?;
        Ok(Self { recordings: device.new_recordings(), scratch: Scratch::new(&device), queue, device })
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }
}

impl Stream for CannStream {
    fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
        self.device.npu.check_health()?;
        let Self { device, recordings, scratch, queue } = self;
        Runner { device, queue, scratch, recordings: &mut lock(recordings) }.run(graph)
    }
}

impl Synchronize for CannStream {
    fn synchronize(&mut self) -> Result<()> {
        self.queue.synchronize()?;
        self.device.npu.check_health()
    }
}

impl AsyncTransfers for CannStream {
    fn write_async(&mut self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let (buffer, _) = DeviceBuffer::holding(region.tensor, self.device.npu)?;
        match buffer.plain_address(region)? {
            // SAFETY: ggml requires the application to keep `data` alive and unchanged until it has synchronized, and
            // by then the queue has run the copy.
            Some(address) => unsafe { self.queue.write(address, data) },
            None => buffer.write(region, data),
        }
    }

    fn read_async(&mut self, region: Region<'_>, target: PendingRead) -> Result<()> {
        let (buffer, _) = DeviceBuffer::holding(region.tensor, self.device.npu)?;
        if let Some(address) = buffer.plain_address(region)? {
            // SAFETY: the application waits by synchronizing this queue or an event recorded later on it, so the copy
            // is complete when that wait returns. The target memory stays valid until then.
            return unsafe { target.write_directly(|memory| self.queue.read(address, memory)) };
        }
        let mut data = vec![0; region.len];
        buffer.read(region, &mut data)?;
        target.complete(&data);
        Ok(())
    }
}

impl AsyncCopy for CannStream {
    /// Enqueues a copy within one device. Copies between devices are declined, because ACL events are not documented to
    /// work across devices. ggml then synchronizes both streams and asks the buffer for a peer copy.
    fn copy_async(&mut self, source_stream: Option<&mut Self>, source: Tensor<'_>, target: Tensor<'_>) -> Result<bool> {
        let (npu, other) = (self.device.npu, source_stream.map(|stream| &stream.queue));
        let local = other.is_none_or(|other| other.npu().id() == npu.id());
        let copy = DirectCopy::between(source, target);
        let Some(copy) = copy.filter(|copy| local && copy.source.is_on(npu) && copy.target.is_on(npu)) else {
            return Ok(false);
        };
        other.map_or(Ok(()), |other| self.queue.follow(other))?;
        for (from, to) in copy.moves {
            let len = from.len();
            self.queue.copy(copy.target.memory().at(to, len)?, copy.source.memory().at(from.start, len)?, len)?;
        }
        // Later work on the source stream may overwrite the source tensor, so it must wait for the copy.
        other.map_or(Ok(()), |other| other.follow(&self.queue))?;
        Ok(true)
    }
}

impl Drop for CannStream {
    fn drop(&mut self) {
        self.device.npu.drain();
        // Captured graphs must be destroyed before the scratch memory that they use. Dropping the `Arc` would not
        // ensure that, because a buffer that is being freed may briefly hold another reference to the cache.
        lock(&self.recordings).clear();
    }
}
