//! Deferring Ctrl-C and other termination signals until the folder is in a consistent state again.

use super::{Error, Result};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

#[cfg(target_os = "linux")]
const SIGNALS: [c_int; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];
#[cfg(windows)]
const SIGNALS: [c_int; 2] = [libc::SIGINT, libc::SIGTERM];

/// The last signal, or 0.
static RECEIVED: AtomicI32 = AtomicI32::new(0);

/// From now on, a termination signal does not end the process. It only makes [`check`] fail.
pub fn defer() {
    extern "C" fn note(signal: c_int) {
        RECEIVED.store(signal, Ordering::Relaxed);
    }

    // SAFETY: the handler only stores to an atomic.
    unsafe {
        for signal in SIGNALS {
            // A signal that was ignored, as under `nohup`, stays ignored.
            if libc::signal(signal, note as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
        // A write beyond `ulimit -f` then returns an error, as on a full disk, instead of killing the process.
        #[cfg(target_os = "linux")]
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

pub fn check() -> Result<()> {
    if RECEIVED.load(Ordering::Relaxed) == 0 { Ok(()) } else { Err(Error::Interrupted) }
}

/// Ends the process with the deferred signal, if there was one, so that a calling script stops too.
pub fn resume() {
    if let signal @ 1.. = RECEIVED.load(Ordering::Relaxed) {
        // SAFETY: no handler is installed: this only restores the signal's default action and raises it.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
