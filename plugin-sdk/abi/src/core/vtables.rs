//! Measures a core's vtables by passing dummy objects to its accessors and observing which word each one reads or
//! calls.
//!
//! The sizes are measured first, with accessors that only read a field. Functions that call a slot run only once the
//! sizes match a known layout, because in a patched core they may take other arguments or expect a larger object.

use super::Api;
use crate::sys::*;
use crate::{Layout, Measurement, Module};
use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::offset_of;

/// The words that a dummy's pointers cover: several times the largest vtable, so that a future core still reads inside
/// the dummy.
const WORDS: usize = 128;
const WORD: usize = size_of::<usize>();

thread_local! {
    /// Bit `n` is set once the core has called the function in word `n` of a dummy.
    static CALLED: Cell<u32> = const { Cell::new(0) };
    /// What a dummy's slots return: a pointer to writable zeros, which the core can use as an empty string or an empty
    /// object.
    static SLOT_RESULT: Cell<*mut usize> = const { Cell::new(std::ptr::null_mut()) };
}

/// The function in word `WORD` of a dummy, which records that it was called.
extern "C" fn slot<const WORD: u32>() -> *mut usize {
    CALLED.set(CALLED.get() | 1 << WORD);
    SLOT_RESULT.get()
}

macro_rules! slots {
    ($($word:literal)*) => { [$(slot::<$word>),*] };
}

/// One function for each word of the longest known object: a stream's GUID and its 16 slots.
const SLOTS: [extern "C" fn() -> *mut usize; 17] = slots!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);

/// Stands in for a device, a stream, a buffer or any other object with a vtable.
struct Dummy(Vec<usize>);

impl Dummy {
    /// Fills the first `slots` words with recording functions. Each other word points to itself or back into the dummy,
    /// so the core may dereference it, and its value reveals its index.
    fn new(slots: usize) -> Self {
        let mut words = vec![0; 2 * WORDS];
        let start = words.as_mut_ptr().expose_provenance();
        for (index, word) in words.iter_mut().enumerate() {
            *word = if index < slots { SLOTS[index] as usize } else { start + index % WORDS * WORD };
        }
        Self(words)
    }

    fn as_object<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}

/// Returns the index of the word that an accessor reads from its object.
///
/// # Safety
/// `accessor` only reads fields of its argument, or follows pointers in them, and returns the result.
unsafe fn word_read_by<Object, Field>(accessor: unsafe extern "C-unwind" fn(*mut Object) -> *mut Field) -> usize {
    let mut dummy = Dummy::new(0);
    let object = dummy.as_object::<Object>();
    // SAFETY: the accessor only reads, the dummy is larger than any of ggml's objects, and its words point into itself.
    unsafe { accessor(object) }.addr().wrapping_sub(object.addr()) / WORD
}

/// Measures each vtable's size from the offset of the field that follows it. A stream has one more word, its GUID,
/// before the vtable.
pub(super) fn sizes(api: &Api) -> Measurement {
    // SAFETY: each of these four accessors only returns a field of its argument.
    unsafe {
        Measurement::of_sizes(
            word_read_by(api.ggml_backend_dev_backend_reg),
            word_read_by(api.ggml_backend_get_device).saturating_sub(1),
            word_read_by(api.ggml_backend_buft_get_device),
            word_read_by(api.ggml_backend_buffer_get_type),
        )
    }
}

/// Checks that individual slots and fields have their expected offsets, in a core whose vtable sizes match `layout`.
pub(super) fn check(module: &Module, api: &Api, layout: Layout) -> Result<(), String> {
    check_buffer_fields(api, layout)?;
    // These probes call every function through one signature, on which WebAssembly traps.
    if !cfg!(target_family = "wasm") {
        for (slots, callers) in callers_by_object(layout) {
            callers.into_iter().try_for_each(|(function, word)| check_call(module, function, slots, word))?;
        }
    }
    check_device_properties(api)
}

/// For each kind of object, returns how many leading words may be called, and the core's functions that call a slot,
/// each with the index of the word that it must call.
fn callers_by_object(layout: Layout) -> [(usize, Vec<(&'static CStr, usize)>); 5] {
    macro_rules! words {
        ($object:ty; $($function:literal $slot:ident),* $(,)?) => {
            vec![$(($function, offset_of!($object, iface.$slot) / WORD)),*]
        };
    }
    macro_rules! stream {
        ($object:ty) => {
            words!($object; c"ggml_backend_name" get_name, c"ggml_backend_free" free,
                c"ggml_backend_synchronize" synchronize, c"ggml_backend_graph_plan_create" graph_plan_create,
                c"ggml_backend_graph_plan_free" graph_plan_free, c"ggml_backend_graph_plan_compute" graph_plan_compute,
                c"ggml_backend_graph_compute_async" graph_compute)
        };
    }
    macro_rules! buffer_type {
        ($object:ty) => {
            words!($object; c"ggml_backend_buft_name" get_name, c"ggml_backend_buft_get_alignment" get_alignment,
                c"ggml_backend_buft_get_max_size" get_max_size, c"ggml_backend_buft_is_host" is_host)
        };
    }
    macro_rules! buffer {
        ($object:ty) => {
            words!($object; c"ggml_backend_buffer_get_base" get_base, c"ggml_backend_buffer_clear" clear,
                c"ggml_backend_buffer_reset" reset)
        };
    }
    let registry = words!(ggml_backend_reg; c"ggml_backend_reg_name" get_name,
        c"ggml_backend_reg_dev_count" get_device_count, c"ggml_backend_reg_dev_get" get_device,
        c"ggml_backend_reg_get_proc_address" get_proc_address);
    let device = words!(ggml_backend_device; c"ggml_backend_dev_name" get_name,
        c"ggml_backend_dev_description" get_description, c"ggml_backend_dev_memory" get_memory,
        c"ggml_backend_dev_type" get_type, c"ggml_backend_dev_get_props" get_props,
        c"ggml_backend_dev_init" init_backend, c"ggml_backend_dev_buffer_type" get_buffer_type,
        c"ggml_backend_dev_host_buffer_type" get_host_buffer_type,
        c"ggml_backend_dev_buffer_from_host_ptr" buffer_from_host_ptr, c"ggml_backend_dev_supports_op" supports_op,
        c"ggml_backend_dev_supports_buft" supports_buft, c"ggml_backend_dev_offload_op" offload_op,
        c"ggml_backend_event_new" event_new);
    let stream = if layout < Layout::B { stream!(ggml_backend_a) } else { stream!(ggml_backend_b) };
    let buffer_type = if layout < Layout::C {
        buffer_type!(ggml_backend_buffer_type_a)
    } else {
        buffer_type!(ggml_backend_buffer_type_c)
    };
    let buffer = if layout < Layout::B { buffer!(ggml_backend_buffer_a) } else { buffer!(ggml_backend_buffer_b) };
    let sizes = layout.measurement();
    [
        // No accessor reveals where a registry entry's vtable ends, so all of the dummy's first words are made
        // callable.
        (SLOTS.len(), registry),
        (sizes.device_slots, device),
        (1 + sizes.stream_slots, stream),
        (sizes.buffer_type_slots, buffer_type),
        (sizes.buffer_slots, buffer),
    ]
}

/// Checks that the core's `function` calls word number `word` of the object in its first argument.
fn check_call(module: &Module, function: &CStr, slots: usize, word: usize) -> Result<(), String> {
    type Caller = unsafe extern "C-unwind" fn(*mut c_void, *mut usize, *mut usize, *mut usize);
    let name = function.to_string_lossy();
    let mut dummy = Dummy::new(slots);
    let mut zeros = vec![0; WORDS];
    let zeros = zeros.as_mut_ptr();
    CALLED.set(0);
    SLOT_RESULT.set(zeros);
    // SAFETY: each function takes its object and at most three more integers or pointers, which it hands to a slot.
    // In every C calling convention that ggml runs on, a callee may ignore arguments and a caller the result.
    unsafe {
        let call = module.function::<Caller>(function).ok_or_else(|| format!("it lacks {name}"))?;
        call(dummy.as_object(), zeros, zeros, zeros);
    }
    if CALLED.get() & 1 << word == 0 {
        return Err(format!("the slot that {name} calls has moved"));
    }
    Ok(())
}

/// Checks the offset of a buffer's `size`. With the known offset of `buft`, that locates `context` between them, where
/// a plugin keeps its own data.
fn check_buffer_fields(api: &Api, layout: Layout) -> Result<(), String> {
    let mut dummy = Dummy::new(0);
    // SAFETY: the accessor only returns a field, and the dummy is larger than any buffer.
    let size = unsafe { (api.ggml_backend_buffer_get_size)(dummy.as_object()) };
    if size != dummy.0[layout.measurement().buffer_slots + 2] {
        return Err("its buffers' fields have moved".into());
    }
    Ok(())
}

/// Checks the size of `ggml_backend_dev_props`. The core zeroes the struct before the device fills it in, so the number
/// of zeroed bytes is its size.
fn check_device_properties(api: &Api) -> Result<(), String> {
    extern "C" fn get_props(_: *mut ggml_backend_device, _: *mut ggml_backend_dev_props) {}
    let mut device = Dummy::new(size_of::<ggml_backend_device_i>() / WORD);
    device.0[offset_of!(ggml_backend_device, iface.get_props) / WORD] = (get_props as *const ()).expose_provenance();
    let mut properties = vec![usize::MAX; 8 * WORDS];
    // SAFETY: `check_call` has verified the slot that this function calls, except in WebAssembly, where a call of
    // another slot traps. `properties` is many times the known size.
    unsafe { (api.ggml_backend_dev_get_props)(device.as_object(), properties.as_mut_ptr().cast()) };
    let (bytes, known) =
        (properties.iter().take_while(|word| **word == 0).count() * WORD, size_of::<ggml_backend_dev_props>());
    if bytes != known {
        return Err(format!("its device properties (ggml_backend_dev_props) have {bytes} bytes, not {known}"));
    }
    Ok(())
}
