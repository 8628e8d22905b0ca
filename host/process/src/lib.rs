#![doc = include_str!("../README.md")]

#[cfg(target_os = "linux")]
mod forked;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;
#[cfg_attr(target_os = "linux", path = "shared/linux.rs")]
#[cfg_attr(windows, path = "shared/windows.rs")]
mod shared;

pub use os::{Channel, Process, become_child, cpu_time, describe, is_illegal_instruction};
pub use shared::SharedMemory;

use std::process::ExitStatus;

/// The longest message that a parent may send before it has read the reply. Up to this size, [`Process::send`] never
/// blocks on Windows.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;
/// How much of the end of a child's output is kept.
const PRINTED_BYTES: usize = 4096;

/// Why [`Process::receive`] returned no bytes.
#[derive(Debug)]
pub enum Ending {
    /// The child ended. Its status is unknown in an application that ignores `SIGCHLD` or reaps every child.
    Ended(Option<ExitStatus>),
    /// The deadline passed while the child was still running.
    Overdue,
}

/// The last [`PRINTED_BYTES`] of a child's standard output and error.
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
