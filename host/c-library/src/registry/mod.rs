//! The process's own host, behind the 16 functions of ggml's registry library.

mod exports;
mod mirror;
mod search;
mod stock;

pub use search::forget_searches;
#[cfg(target_os = "linux")]
pub use search::give_up_on_requirements;

use crate::host::HostHandle;
use std::cell::Cell;
use std::sync::LazyLock;

static SHARED: LazyLock<HostHandle> = LazyLock::new(HostHandle::default);

thread_local! {
    static IS_LOADING: Cell<bool> = const { Cell::new(false) };
}

/// The host, with the backends of the application's own registry library.
pub fn shared() -> &'static HostHandle {
    let has_new_backends = mirror::adopt_changes(&SHARED.host);
    if !IS_LOADING.get() && (search::take_single_files_only() || has_new_backends) {
        // An application that links its backends or loads single files never searches, so the user's options apply here.
        search::load_for_the_user(&SHARED);
    }
    &SHARED
}

/// [`shared`] for a caller that is about to load with options of its own.
pub fn shared_for_loading() -> &'static HostHandle {
    mirror::adopt_changes(&SHARED.host);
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
