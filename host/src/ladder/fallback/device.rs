//! The ggml device that presents an accelerator and a CPU as one.

use super::buffer::MirroredType;
use super::shadows::Shadows;
use super::stream::SplitStream;
use super::{guarded, lock};
use crate::error::require;
use crate::ggml::runtime::core_function;
use crate::{Device, Error};
use ggml_plugin_abi::sys::ggml_tensor;
use ggml_plugin_sdk::{
    self as sdk, AnyBufferType, BufferTypeRef, Core, DeviceInfo, DeviceType, ForeignDevice, Memory, Node, Result, Slots,
};
use std::ffi::c_char;
use std::ptr::NonNull;
use std::sync::Mutex;

/// Returns the combined device for an accelerator and a CPU. Each pair is cached, because ggml never frees a device.
pub fn pair(accelerator: &Device, cpu: &Device) -> crate::Result<Device> {
    static PAIRS: Mutex<Vec<([Device; 2], Device)>> = Mutex::new(Vec::new());
    require!("with_fallback", cpu.device_type() == DeviceType::Cpu, "{} is not a CPU", cpu.name());
    let (core, key) = (accelerator.core(), [accelerator.clone(), cpu.clone()]);
    let mut pairs = lock(&PAIRS);
    if let Some((_, device)) = pairs.iter().find(|(known, _)| *known == key) {
        return Ok(device.clone());
    }
    let name = format!("{}+{}", accelerator.name(), cpu.name());
    let backend = OnePair(Some(Pair {
        accelerator: foreign(accelerator),
        cpu: foreign(cpu),
        // SAFETY: `ggml_op_desc` has the signature of this field in every release.
        op_description: unsafe { core_function(core, "ggml_op_desc") }?,
        hardware: accelerator.clone(),
        memory: MirroredType::new(name.clone(), accelerator.buffer_type()?)?,
    }));
    let entry = sdk::register(core, backend).map_err(|error| Error::backend(name, error.to_string()))?;
    // SAFETY: the SDK just created this registry entry for `core`, and never frees it.
    let device = unsafe { crate::Backend::from_raw(core, entry.as_ptr()) }?.devices()?.remove(0);
    pairs.push((key, device.clone()));
    Ok(device)
}

fn foreign(device: &Device) -> ForeignDevice {
    // SAFETY: a `Device` holds a non-null pointer to a device that is compatible with its core and is never unloaded.
    unsafe { ForeignDevice::from_raw(device.core(), NonNull::new_unchecked(device.as_raw())) }
}

struct OnePair(Option<Pair>);

impl sdk::Backend for OnePair {
    type Device = Pair;
    const NAME: &'static str = "Fallback";

    fn new(_: &'static Core) -> Result<Self> {
        Ok(Self(None))
    }

    fn devices(&self) -> Result<Vec<Pair>> {
        Ok(self.0.iter().cloned().collect())
    }
}

#[derive(Clone)]
pub struct Pair {
    pub accelerator: ForeignDevice,
    pub cpu: ForeignDevice,
    pub op_description: unsafe extern "C" fn(*const ggml_tensor) -> *const c_char,
    pub hardware: Device,
    memory: MirroredType,
}

impl sdk::Device for Pair {
    type Stream = SplitStream;

    fn info(&self) -> DeviceInfo {
        let description = format!("{}, with the CPU for the rest", self.hardware.description());
        let mut info = DeviceInfo::new(sdk::BufferType::name(&self.memory), description, self.hardware.device_type());
        info.id = self.hardware.id().map(str::to_owned);
        info
    }

    fn memory(&self) -> Memory {
        let memory = self.hardware.memory().unwrap_or_default();
        Memory { free: memory.free, total: memory.total }
    }

    fn buffer_type(&self) -> AnyBufferType {
        let own = &self.memory.accelerator;
        // SAFETY: the buffer type belongs to the accelerator, which is never unloaded.
        match unsafe { BufferTypeRef::from_raw(own.core(), own.as_raw()) } {
            // Both sides can compute directly on host memory, so it needs no mirror.
            // SAFETY: this is the accelerator's default buffer type, which can hold any tensor.
            Some(shared) if own.is_host() => unsafe { AnyBufferType::foreign(shared) },
            _ => AnyBufferType::device(self.memory.clone()),
        }
    }

    fn can_access(&self, buffer_type: BufferTypeRef) -> bool {
        buffer_type.is_host()
    }

    fn supports(&self, node: &Node<'_>) -> bool {
        let mut shadows = Shadows::new(self.hardware.core(), None);
        // SAFETY: the shadow is used only in this function, and `shadows` is neither cleared nor dropped before that.
        let Ok(shadow) = (unsafe { shadows.node(node) }) else { return false };
        guarded(|| self.cpu.supports(&shadow) || self.accelerator.supports(&shadow)).unwrap_or(false)
    }

    fn open_stream(&self, _params: Option<&str>) -> Result<SplitStream> {
        guarded(|| SplitStream::open(self))?
    }

    fn declare(&self, slots: &mut Slots<Self>) {
        slots.threads().abort_callback();
    }
}
