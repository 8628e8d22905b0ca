//! Cutting a forked child off from the application that it is a copy of, so that it cannot affect that application.

use std::os::fd::RawFd;

/// Gives the child its own process group, `channel` as standard input and `output` as standard output and error. Drops
/// the application's other files, signal handlers and exit handlers.
///
/// # Safety
/// This process must have just been forked, and must never return to the application's code. Both descriptors must be
/// open and greater than 2.
pub unsafe fn detach(channel: RawFd, output: RawFd) {
    extern "C" fn skip_earlier_handlers() {
        // SAFETY: `_exit` may be called at any time. Exit handlers run newest first, so the application's never do.
        unsafe { libc::_exit(1) }
    }

    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()));
    // SAFETY: a freshly forked process has one thread, so nothing races with these changes. The application's code
    // never runs here again, so it cannot use the descriptors and handlers that are replaced.
    unsafe {
        libc::setpgid(0, 0);
        for (from, to) in [(channel, 0), (output, 1), (output, 2)] {
            libc::dup2(from, to);
        }
        // The descriptors are pointed at /dev/null rather than closed. Otherwise a new file could reuse a number that
        // one of the application's buffered streams still writes to.
        let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
            libc::dup2(nothing, descriptor);
        }
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        libc::atexit(skip_earlier_handlers);
        // Without this, ggml would start a debugger on an abort to print a backtrace.
        libc::setenv(c"GGML_NO_BACKTRACE".as_ptr(), c"1".as_ptr(), 1);
    }
}
