//! Which slots of a plugin's vtables are filled.

use crate::verdict::Refusal;
use ggml_plugin_abi::sys::*;
use ggml_plugin_abi::{Layout, Module};
use serde::{Deserialize, Serialize};

/// One vtable's optional slots, each with whether it is filled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OptionalSlots {
    pub level: String,
    pub slots: Vec<(String, bool)>,
}

/// The names and addresses of a vtable's slots.
type Slots = Vec<(&'static str, usize)>;

macro_rules! slots {
    ($vtable:expr; $($slot:ident)*) => {
        vec![$((stringify!($slot), $vtable.$slot.map_or(0, |function| function as usize))),*]
    };
}

/// Refuses a vtable in which a `required` slot is NULL, and otherwise lists its optional slots.
fn check(level: &str, slots: Slots, required: &[&str]) -> Result<OptionalSlots, Refusal> {
    let (needed, optional): (Slots, Slots) = slots.into_iter().partition(|(name, _)| required.contains(name));
    let empty: Vec<_> = needed.iter().filter(|(_, address)| *address == 0).map(|(name, _)| *name).collect();
    if !empty.is_empty() {
        return Err(Refusal::malformed(format!("a required slot of its {level} is NULL: {}", empty.join(", "))));
    }
    let slots = optional.into_iter().map(|(name, address)| (name.into(), address != 0)).collect();
    Ok(OptionalSlots { level: level.into(), slots })
}

pub fn registry(entry: &ggml_backend_reg) -> Result<OptionalSlots, Refusal> {
    let slots = slots!(entry.iface; get_name get_device_count get_device get_proc_address);
    check("registry entry", slots, &["get_name", "get_device_count", "get_device"])
}

pub fn device(device: &ggml_backend_device) -> Result<OptionalSlots, Refusal> {
    let mut slots = slots!(device.iface; get_name get_description get_memory get_type get_props init_backend
        get_buffer_type supports_op supports_buft);
    let mut required: Vec<_> = slots.iter().map(|(name, _)| *name).collect();
    if device.iface.event_new.is_some() {
        required.extend(["event_free", "event_synchronize"]);
    }
    slots.extend(slots!(device.iface; get_host_buffer_type buffer_from_host_ptr offload_op event_new event_free
        event_synchronize));
    check("device", slots, &required)
}

/// Checks a buffer type's vtable.
///
/// # Safety
/// `raw` must point to a live buffer type of a plugin whose `api_version` is that of `layout`.
pub unsafe fn buffer_type(layout: Layout, raw: *mut ggml_backend_buffer_type) -> Result<OptionalSlots, Refusal> {
    // SAFETY: the buffer type is live and starts with its vtable, whose layout follows from the `api_version`.
    let slots = unsafe {
        if layout < Layout::C {
            let vtable = &*raw.cast::<ggml_backend_buffer_type_i_a>();
            slots!(vtable; get_name alloc_buffer get_alignment get_max_size get_alloc_size is_host)
        } else {
            let vtable = &*raw.cast::<ggml_backend_buffer_type_i_c>();
            slots!(vtable; get_name alloc_buffer alloc_buffer_n get_alignment get_max_size get_alloc_size
                get_alloc_size_n is_host)
        }
    };
    check("buffer type", slots, &["get_name", "alloc_buffer", "get_alignment"])
}

/// Checks a stream's vtable. The offset of the stream's `device` field also reveals whether the plugin was built for
/// another layout than the core's.
///
/// # Safety
/// `raw` must point to a live stream that `device` opened. If the stream's layout is not the core's, up to two words
/// past its end are read, so only a probe may call this.
pub unsafe fn stream(
    layout: Layout,
    raw: *mut ggml_backend,
    device: *mut ggml_backend_device,
) -> Result<OptionalSlots, Refusal> {
    let (old, new) = (raw.cast::<ggml_backend_a>(), raw.cast::<ggml_backend_b>());
    // SAFETY: the stream is live, and is at least as long as layout A, which is read first. The longer layout is read
    // only when `device` is not at its offset in A.
    let slots = unsafe {
        let other = match layout {
            Layout::A => ((*old).device != device && (*new).device == device).then(|| Layout::B.releases()),
            _ => ((*old).device == device).then(|| Layout::A.releases()),
        };
        if let Some(releases) = other {
            return Err(Refusal::foreign(format!("its streams have the layout of another release: ggml {releases}")));
        }
        macro_rules! common {
            ($stream:expr) => {{
                let mut slots = slots!($stream.iface; get_name free set_tensor_async get_tensor_async cpy_tensor_async
                    synchronize graph_plan_create graph_plan_free graph_plan_update graph_plan_compute graph_compute
                    event_record event_wait graph_optimize);
                slots.push(("device", $stream.device.addr()));
                slots
            }};
        }
        match layout {
            Layout::A => common!(*old),
            _ => [common!(*new), slots!((*new).iface; set_tensor_2d_async get_tensor_2d_async)].concat(),
        }
    };
    check("stream", slots, &["get_name", "free", "graph_compute", "device"])
}

/// Checks a buffer's vtable.
///
/// # Safety
/// `raw` must point to a live buffer that a core of this layout created.
pub unsafe fn buffer(layout: Layout, raw: *mut ggml_backend_buffer) -> Result<OptionalSlots, Refusal> {
    macro_rules! all {
        ($layout:ty; $($more:ident)*) => {{
            // SAFETY: the core allocated the live buffer in its own layout, which starts with the vtable.
            let vtable = unsafe { &*raw.cast::<$layout>() };
            slots!(vtable; free_buffer get_base init_tensor memset_tensor set_tensor get_tensor cpy_tensor clear reset
                $($more)*)
        }};
    }
    let slots = match layout {
        Layout::A => all!(ggml_backend_buffer_i_a;),
        Layout::B | Layout::C => all!(ggml_backend_buffer_i_b; set_tensor_2d get_tensor_2d),
        _ => all!(ggml_backend_buffer_i_d; set_tensor_2d get_tensor_2d set_tensor_n get_tensor_n cpy_tensor_n),
    };
    // The core copies the vtable by value. If the plugin's is shorter, the extra slots hold garbage from the stack.
    let is_function =
        |address: usize| address == 0 || Module::containing(std::ptr::without_provenance(address)).is_some();
    if let Some((name, _)) = slots.iter().find(|(_, address)| !is_function(*address)) {
        return Err(Refusal::foreign(format!("its buffers have an older release's layout: {name} is not a function")));
    }
    let is_filled = |slot: &str| slots.iter().any(|&(name, address)| name == slot && address != 0);
    let mut required = vec!["get_base", "clear"];
    required.extend(
        [("set_tensor", "set_tensor_n"), ("get_tensor", "get_tensor_n")]
            .map(|(single, batched)| if is_filled(batched) && !is_filled(single) { batched } else { single }),
    );
    check("buffer", slots, &required)
}
