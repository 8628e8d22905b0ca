//! A device of the real plugin, as the application sees it.

use super::buffer::RemoteType;
use super::plugin::Plugin;
use super::shared::SharedType;
use super::stream::ProxyStream;
use crate::protocol::{self, Answer, Command, Storage};
use ggml_plugin_sdk::{AnyBufferType, Device, DeviceInfo, DeviceType, Events, Memory, Node, Offload};
use ggml_plugin_sdk::{Result, Slots, log};
use std::sync::Arc;

pub struct ProxyDevice {
    plugin: Arc<Plugin>,
    index: usize,
}

impl ProxyDevice {
    pub(super) fn new(plugin: Arc<Plugin>, index: usize) -> Self {
        Self { plugin, index }
    }

    fn real(&self) -> &protocol::DeviceInfo {
        &self.plugin.description.devices[self.index]
    }

    fn is_shared(&self, buffer_type: usize) -> bool {
        self.plugin.description.buffer_types[buffer_type].storage == Storage::System
    }

    fn proxy_for(&self, index: usize) -> AnyBufferType {
        let plugin = self.plugin.clone();
        match self.is_shared(index) {
            true => AnyBufferType::host(SharedType { plugin, index }),
            false => AnyBufferType::device(RemoteType { plugin, index }),
        }
    }
}

impl Device for ProxyDevice {
    type Stream = ProxyStream;

    fn info(&self) -> DeviceInfo {
        let real = self.real();
        let device_type = DeviceType::from_raw(real.device_type).unwrap_or(DeviceType::Accelerator);
        let mut info = DeviceInfo::new(&real.name, format!("{} (isolated)", real.description.trim_end()), device_type);
        info.id = real.id.clone();
        info
    }

    fn memory(&self) -> Memory {
        let pick =
            |answer| if let Answer::Memory { free, total } = answer { Some(Memory { free, total }) } else { None };
        let question = Command::Memory { device: self.index };
        let memory = self.plugin.with_session(|session| session.with(|link| link.call(&question, pick)));
        memory.inspect_err(|error| log::error!("{}: get_memory failed: {error}", self.real().name)).unwrap_or_default()
    }

    fn buffer_type(&self) -> AnyBufferType {
        self.proxy_for(self.real().buffer_type)
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        self.plugin.support(self.real().buffer_type, *node.output()).is_supported
    }

    fn open_stream(&self, params: Option<&str>) -> Result<ProxyStream> {
        ProxyStream::open(self.plugin.clone(), self.index, params)
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        let (description, main) = (&self.plugin.description, self.real().buffer_type);
        slots.offload().optimize();
        if !self.is_shared(main) {
            slots.async_transfers();
        }
        if self.real().has_events {
            slots.events();
        }
        if description.takes_thread_count {
            slots.threads();
        }
        if description.takes_abort_callback {
            slots.abort_callback();
        }
        let own = description.buffer_types.iter().enumerate().filter(|(_, it)| it.device == self.index);
        for (extra, _) in own.filter(|(index, _)| *index != main) {
            slots.extra_buffer_type(self.proxy_for(extra));
        }
    }
}

impl Offload for ProxyDevice {
    fn wants(&self, node: &Node<'_>) -> bool {
        self.plugin.support(self.real().buffer_type, *node.output()).is_worth_offloading
    }
}

/// The child runs the commands of all streams in one order, and a queued write has copied its data. So whatever comes
/// after an event sees all that came before it, and there is nothing to wait for.
impl Events for ProxyDevice {
    type Event = ();

    fn new_event(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, _: &mut ProxyStream, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait_in_stream(&self, _: &mut ProxyStream, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait(&self, (): &()) -> Result<()> {
        Ok(())
    }
}
