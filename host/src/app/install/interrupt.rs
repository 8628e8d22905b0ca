//! Ctrl-C and the like, put off until the folder is in order again.

use super::{Error, Result};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

#[cfg(target_os = "linux")]
const SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
#[cfg(windows)]
const SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

/// The last signal, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// From now on a signal only makes [`check`] fail.
pub fn defer() {
    extern "C" fn note(signal: c_int) {
        RECEIVED.store(signal, Ordering::Relaxed);
    }

    // SAFETY: the handler only stores to an atomic.
    unsafe {
        for signal in SIGNALS {
            // One that is ignored, as under `nohup`, stays so.
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
        // A write beyond `ulimit -f` then fails as one to a full disk does.
        #[cfg(target_os = "linux")]
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

pub fn check() -> Result<()> {
    if RECEIVED.load(Ordering::Relaxed) == 0 { Ok(()) } else { Err(Error::Interrupted) }
}

/// Dies of the signal that was put off, if any, so that a calling script stops too.
pub fn resume() {
    if let signal @ 1.. = RECEIVED.load(Ordering::Relaxed) {
        // SAFETY: it only restores and triggers the default action.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
