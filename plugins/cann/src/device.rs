//! The ggml device for one NPU: its properties, supported operations, offload policy and events.

use crate::acl::{Event, Npu, Operator};
use crate::buffer::{DeviceBufferType, PinnedBufferType};
use crate::chip::Chip;
use crate::graph::Recordings;
use crate::settings::Settings;
use crate::stream::CannStream;
use crate::{lock, ops};
use ggml_plugin_sdk::{
    AnyBufferType, Device, DeviceInfo, DeviceType, Events, Memory, Node, Offload, Op, Result, Slots,
};
use std::sync::{Arc, Mutex, Weak};

/// The state that a device shares with its buffers and streams.
pub struct Shared {
    pub npu: &'static Npu,
    pub chip: Chip,
    pub settings: Settings,
    chip_name: String,
    /// The graph cache of each stream. Captured graphs hold device addresses, so they must be destroyed before any
    /// buffer is freed.
    recordings: Mutex<Vec<Weak<Mutex<Recordings>>>>,
}

impl Shared {
    pub fn new(npu: &'static Npu, chip: Chip, chip_name: &str, settings: Settings) -> Arc<Self> {
        Arc::new(Self { npu, chip, settings, chip_name: chip_name.into(), recordings: Mutex::default() })
    }

    pub fn name(&self) -> String {
        format!("CANN{}", self.npu.id())
    }

    /// Whether both the chip and the installed toolkit have all of the operators.
    pub fn has(&self, operators: &[Operator]) -> bool {
        operators.iter().all(|&operator| self.chip.has(operator) && self.npu.toolkit_has(operator))
    }

    /// Creates the graph cache for a new stream, and registers it for [`prepare_to_free`](Self::prepare_to_free).
    pub fn new_recordings(&self) -> Arc<Mutex<Recordings>> {
        let new = Arc::new(Mutex::new(Recordings::new(self.settings.cache_capacity)));
        let mut all = lock(&self.recordings);
        all.retain(|recordings| recordings.strong_count() > 0);
        all.push(Arc::downgrade(&new));
        new
    }

    /// Waits for queued work and destroys every captured graph on this device, so that a buffer can be freed safely.
    pub fn prepare_to_free(&self) {
        let all = lock(&self.recordings);
        let all: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        // Hold every cache's lock during the wait, so that no stream can enqueue another replay in the meantime.
        let mut all: Vec<_> = all.iter().map(|recordings| lock(recordings)).collect();
        self.npu.drain();
        all.iter_mut().for_each(|recordings| recordings.clear());
    }
}

pub struct CannDevice(pub Arc<Shared>);

impl Device for CannDevice {
    type Stream = CannStream;

    fn info(&self) -> DeviceInfo {
        let description = format!("{} (this plugin has not run on hardware)", self.0.chip_name);
        DeviceInfo::new(self.0.name(), description, DeviceType::Gpu)
    }

    fn memory(&self) -> Memory {
        self.0.npu.memory().inspect_err(|error| log::error!("{}: {error}", self.0.name())).unwrap_or_default()
    }

    fn buffer_type(&self) -> AnyBufferType {
        AnyBufferType::device(DeviceBufferType(self.0.clone()))
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        node.output().is_empty() || ops::kernel_for(node, &self.0).is_some()
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<CannStream> {
        CannStream::new(self.0.clone())
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.async_transfers().async_copies().events().offload();
        if self.0.settings.pinned {
            slots.host_buffer_type(AnyBufferType::host(PinnedBufferType(self.0.npu)));
        }
    }
}

impl Offload for CannDevice {
    fn wants(&self, node: &Node<'_>) -> bool {
        let batch = match node.op() {
            // GET_ROWS reads only a few rows, so it never pays to upload the whole table for it.
            Op::GetRows { .. } => return false,
            Op::MulMatId(_) => node.output().shape()[2],
            _ => node.output().shape()[1],
        };
        batch >= self.0.settings.offload_min_batch
    }
}

impl Events for CannDevice {
    type Event = Event;

    fn new_event(&self) -> Result<Event> {
        Event::new(self.0.npu)
    }

    fn record(&self, stream: &mut CannStream, event: &Event) -> Result<()> {
        stream.queue().record(event)
    }

    fn wait_in_stream(&self, stream: &mut CannStream, event: &Event) -> Result<()> {
        stream.queue().wait_for(event)
    }

    fn wait(&self, event: &Event) -> Result<()> {
        event.synchronize()
    }
}
