//! A ggml backend whose devices are proxies. The real plugin runs in a child process, with its own ggml core, so it may
//! come from another release than the application's, and its crash is only a failed call.
//!
//! ```text
//! application ── its core ── proxy ── translate ══ protocol ══ child ── the plugin's core ── plugin
//! ```
//!
//! | Module | Job |
//! | --- | --- |
//! | `proxy` | The devices, buffers and streams that the application sees, and the supervision of the child |
//! | `translate` | Rewrites a node for the plugin's release, or declines it |
//! | `protocol` | The messages, their limits and checks, and the shared memory that they cross in |
//! | [`child`] | Rebuilds tensors and graphs in the plugin's core, and calls the plugin |
//! | [`installed`] | The manifest that tells an installed copy of the bridge which plugin it stands for |
//!
//! Users reach it through `ggml-host`'s `--isolate`. That command is also the child: it loads the plugin with its own
//! loader, and then calls [`child::Child::serve`].
//!
//! A generated token takes one round trip. Writes are queued without waiting, a graph that has not changed is named by
//! a number, and its results come back with its status.

pub mod child;
pub mod installed;
mod protocol;
mod proxy;
mod translate;

#[doc(hidden)]
pub use protocol::fuzzing;
pub use proxy::{Bridge, ISOLATED, Launch, drop_preloaded_cores};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex even if it is poisoned: the SDK has already reported the panic that poisoned it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
