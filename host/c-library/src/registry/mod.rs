//! The process's own host, behind the 16 functions of ggml's registry library.

mod exports;
mod search;
mod stock;

pub use search::forget_searches;

use crate::host::HostHandle;
use std::cell::Cell;
use std::sync::LazyLock;

static SHARED: LazyLock<HostHandle> = LazyLock::new(HostHandle::default);

thread_local! {
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
}

/// The host, with the backends that are linked into the application's own registry library.
pub fn shared() -> &'static HostHandle {
    if IS_LOADING.get() {
        // A plugin is asking as it starts. Another thread that is adopting would be waiting for that plugin.
        stock::adopt_unless_busy(&SHARED.host);
    } else if stock::adopt_once(&SHARED.host) {
        // An application whose backends are linked in may never ask for plugins, so the user's are loaded here.
        search::load_for_the_user(&SHARED);
    }
    &SHARED
}

/// [`shared`] for a caller that is about to load with options of its own.
pub fn shared_for_loading() -> &'static HostHandle {
    if IS_LOADING.get() {
        return shared();
    }
    stock::adopt_once(&SHARED.host);
    &SHARED
}

/// Runs something that starts plugins. They may ask the registry, which must then start no search of its own.
pub fn while_loading<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(bool);

    impl Drop for Restore {
        fn drop(&mut self) {
            IS_LOADING.set(self.0);
        }
    }

    let _restore = Restore(IS_LOADING.replace(true));
    body()
}
