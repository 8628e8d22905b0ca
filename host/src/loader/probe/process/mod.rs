//! A child process with a private channel and a deadline, which never outlives the host.

#[cfg(unix)]
mod copy;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

#[cfg(any(unix, feature = "check"))]
pub use os::become_child;
pub use os::{Process, describe, is_illegal_instruction};

use crate::loader::limits::PRINTED_BYTES;
use std::process::ExitStatus;

/// Why nothing more will come from a child.
#[derive(Debug)]
pub enum Ending {
    /// The status is unknown in an application that ignores `SIGCHLD` or reaps every child.
    Ended(Option<ExitStatus>),
    Overdue,
}

/// The end of what a child has printed.
#[derive(Default)]
struct Printed(Vec<u8>);

impl Printed {
    fn add(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(PRINTED_BYTES));
    }

    fn take(&mut self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut self.0)).into_owned()
    }
}
