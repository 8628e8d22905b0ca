//! Reserving standard output for the command's results, on Linux.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;

/// Returns the only remaining handle to standard output. Whatever plugins print from now on goes to standard error.
pub fn claim() -> io::Result<File> {
    let results = io::stdout().as_fd().try_clone_to_owned()?;
    // SAFETY: `dup2` replaces descriptor 1 atomically, so no owner of it is left with a closed descriptor.
    match unsafe { libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO) } {
        0.. => Ok(results.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
