//! The C side of the traits: vtables in the core's layout, and an entry point behind each slot.
//!
//! Each entry point relies on ggml's contract: the object is the one whose vtable was called, and the other
//! pointers are valid for the call. Registries, devices and buffer types are leaked, as ggml never frees them.

mod async_io;
mod buffer;
mod buffer_type;
mod device;
mod entry;
mod events;
mod guard;
mod host_buffer;
mod layouts;
mod logger;
mod pending_read;
mod plans;
mod registry;
mod slots;
mod stream;
mod threads;

pub(crate) use buffer::BufferState;
pub use buffer_type::BufferSlots;
pub(crate) use buffer_type::{BufferTypeSource, BufferTypeState};
pub use entry::{Bytes, entry_points, pass_over, plugin_init, plugin_score};
pub use pending_read::PendingRead;
pub use registry::register;
pub use slots::Slots;
pub use stream::is_stream_of;

use std::ffi::CString;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// C cannot hold a NUL inside a string, so one is shown as a replacement character.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// A panic under one of our locks was already reported by the guard.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
