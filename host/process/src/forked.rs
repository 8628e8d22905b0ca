//! Making a freshly forked copy of an application fit to be a probe: it must act on nothing that is the application's.

use std::os::fd::RawFd;

/// Gives the copy the probe's standard streams and a group of its own, and takes away the application's files, signal
/// handlers and exit handlers.
///
/// # Safety
/// This process was just forked, and never returns to the application's code. Both descriptors are open and above 2.
pub unsafe fn detach(channel: RawFd, output: RawFd) {
    extern "C" fn skip_earlier_handlers() {
        // SAFETY: it ends this process.
        unsafe { libc::_exit(1) }
    }

    let open = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let open = Vec::from_iter(open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok()));
    // SAFETY: settings of this process, which has one thread.
    unsafe {
        libc::setpgid(0, 0);
        for (from, to) in [(channel, 0), (output, 1), (output, 2)] {
            libc::dup2(from, to);
        }
        // Closing them would let a new file take the number that a buffered stream still writes to.
        let nothing = libc::open(c"/dev/null".as_ptr(), libc::O_RDWR);
        for descriptor in open.into_iter().filter(|descriptor| *descriptor > 2) {
            libc::dup2(nothing, descriptor);
        }
        for signal in 1..=libc::SIGRTMAX() {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
        libc::atexit(skip_earlier_handlers);
        // On an abort ggml would start a debugger.
        libc::setenv(c"GGML_NO_BACKTRACE".as_ptr(), c"1".as_ptr(), 1);
    }
}
