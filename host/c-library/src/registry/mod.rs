//! The process-wide host, which backs our replacements for the 16 functions of ggml's registry library.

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

/// The process-wide host, updated with the backends in the application's stock registry.
pub fn shared() -> &'static HostHandle {
    let has_new_backends = mirror::adopt_changes(&SHARED.host);
    if !IS_LOADING.get() && (search::take_single_files_only() || has_new_backends) {
        // An application that links its backends or loads single files never searches, so apply the user's
        // options here.
        search::load_for_the_user(&SHARED);
    }
    &SHARED
}

/// Like [`shared`], but loads no plugins, for a caller that is about to load with its own options.
pub fn shared_for_loading() -> &'static HostHandle {
    mirror::adopt_changes(&SHARED.host);
    &SHARED
}

/// Runs `body`, which initializes plugins. A plugin may call the registry meanwhile, and that call must not start a
/// nested search.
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
