//! The C side of the traits: vtables in the core's layout, and an `extern "C"` function behind each slot.
//!
//! ggml calls a slot only on an object whose vtable holds that slot, and keeps the other arguments valid during the
//! call. The `unsafe` code here relies on both. Registry entries, devices and buffer types are leaked, because ggml
//! never frees them.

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

/// Converts text to a C string. A C string cannot contain NUL, so each NUL becomes U+FFFD.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

/// Locks a mutex even if it is poisoned: the guard has already reported the panic that poisoned it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
