//! A supervised child on Linux: its own process group, a socket as the channel, and a pipe for its output.

use super::{Ending, Printed};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// How often to check whether the child has ended. The socket does not always show it, since a grandchild may hold it
/// open.
const PULSE: Duration = Duration::from_millis(50);

/// The child's end of the private channel.
pub type Channel = UnixStream;

/// A running child. Dropping it kills the child and the processes that it started.
pub struct Process {
    id: libc::pid_t,
    /// Once it has ended: its status, if that is known.
    ended: Option<Option<ExitStatus>>,
    channel: Option<UnixStream>,
    output: Option<PipeReader>,
    printed: Printed,
}

impl Process {
    /// Starts `command`, replacing its standard streams. The child must call [`become_child`].
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let (output, printing) = io::pipe()?;
        // Passing the socket as standard input needs no code between fork and exec. That lets Rust use `posix_spawn`,
        // which does not copy a large application's page tables.
        command.stdin(OwnedFd::from(theirs)).stdout(printing.try_clone()?).stderr(printing).process_group(0);
        Ok(Self::new(command.spawn()?.id() as libc::pid_t, channel, output))
    }

    /// Runs `body` in a forked copy of this process, with the standard streams that [`spawn`](Self::spawn) gives.
    ///
    /// The child has only the calling thread. If it waits for a lock that another thread held at the fork, it hangs,
    /// and [`receive`](Self::receive) reports it as overdue.
    ///
    /// This uses the bare system call, because `fork` would run the application's `pthread_atfork` handlers in this
    /// process, where no deadline applies. OpenBLAS's handler deadlocks while another thread is computing.
    pub fn fork(body: fn()) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let (output, printing) = io::pipe()?;
        // `try_clone` never returns descriptors 0 to 2, even if the application has closed its standard streams.
        let (theirs, printing) = (theirs.try_clone()?, printing.try_clone()?);
        // SAFETY: the child ends in this block, without returning or unwinding into the application. It passes `detach`
        // two open descriptors above 2.
        unsafe {
            match libc::syscall(libc::SYS_clone, libc::c_long::from(libc::SIGCHLD), 0usize, 0usize, 0usize, 0usize) {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    let _ = std::panic::catch_unwind(|| {
                        super::forked::detach(theirs.as_raw_fd(), printing.as_raw_fd());
                        body()
                    });
                    libc::_exit(2)
                }
                id => Ok(Self::new(id as libc::pid_t, channel, output)),
            }
        }
    }

    fn new(id: libc::pid_t, channel: UnixStream, output: PipeReader) -> Self {
        Self { id, ended: None, channel: Some(channel), output: Some(output), printed: Printed::default() }
    }

    /// Reaps the child if it has ended. `Some(None)` means that it has ended with an unknown status.
    fn ending(&mut self) -> Option<Option<ExitStatus>> {
        let mut status = 0;
        // SAFETY: `waitpid` writes only to `status`, which is a valid `c_int`.
        self.ended = self.ended.or_else(|| match unsafe { libc::waitpid(self.id, &mut status, libc::WNOHANG) } {
            0 => None,
            -1 => Some(None),
            _ => Some(Some(ExitStatus::from_raw(status))),
        });
        self.ended
    }

    /// Writes to the channel, with `patience` as the write timeout. A failure is ignored: it means that the child has
    /// ended or hung, which [`receive`](Self::receive) then reports.
    pub fn send(&mut self, bytes: &[u8], patience: Duration) {
        if let Some(channel) = &mut self.channel {
            let _ = channel.set_write_timeout(Some(patience)).and_then(|()| channel.write_all(bytes));
        }
    }

    /// Sends the channel's next byte with a descriptor attached. A failure is ignored, as in [`send`](Self::send).
    pub(crate) fn send_descriptor(&self, descriptor: &OwnedFd) {
        if let Some(channel) = &self.channel {
            let _ = super::shared::send_descriptor(channel, descriptor);
        }
    }

    /// Waits until the deadline for bytes on the channel, and returns their count. Meanwhile it collects the child's
    /// output.
    pub fn receive(&mut self, bytes: &mut [u8], deadline: Option<Instant>) -> Result<usize, Ending> {
        let mut ended = None;
        loop {
            let left = deadline.map_or(PULSE, |deadline| deadline.saturating_duration_since(Instant::now()));
            let pulse = if self.channel.is_some() { PULSE } else { Duration::from_millis(1) };
            let descriptors =
                [self.channel.as_ref().map(AsRawFd::as_raw_fd), self.output.as_ref().map(AsRawFd::as_raw_fd)];
            let wait = if ended.is_some() { Duration::ZERO } else { left.min(pulse) };
            let [has_message, has_output] = readable(descriptors, wait);
            if has_output {
                self.gather_output();
            }
            if has_message && let Some(channel) = &mut self.channel {
                match channel.read(bytes) {
                    Ok(0) | Err(_) => self.channel = None,
                    Ok(count) => return Ok(count),
                }
            }
            // The loop runs once more after the child has ended, to pick up what it sent just before.
            if let Some(status) = ended {
                return Err(Ending::Ended(status));
            }
            ended = self.ending();
            if ended.is_none() && left.is_zero() {
                return Err(Ending::Overdue);
            }
        }
    }

    /// The last 4 KiB that the child has printed since the previous call.
    pub fn take_printed(&mut self) -> String {
        if readable([self.output.as_ref().map(AsRawFd::as_raw_fd)], Duration::ZERO) == [true] {
            self.gather_output();
        }
        self.printed.take()
    }

    /// Reads the child's pending output. The buffer has a pipe's default capacity, so one read is enough.
    fn gather_output(&mut self) {
        let mut bytes = vec![0; 1 << 16];
        match self.output.as_mut().map(|output| output.read(&mut bytes)) {
            Some(Ok(count @ 1..)) => self.printed.add(&bytes[..count]),
            _ => self.output = None,
        }
    }

    /// Kills the child and the processes that it started, without waiting for them.
    pub fn kill(&mut self) {
        // Once the child is reaped, its process id may belong to another process.
        if self.ending().is_none() {
            kill_descendants(self.id as u32);
            // The child may have left its process group, so it is also killed directly.
            kill(self.id);
        }
        kill(-self.id);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // A process that is stuck in a driver cannot be killed, so the wait is limited.
        let give_up = Instant::now() + Duration::from_secs(2);
        while self.ending().is_none() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn kill(process_or_group: libc::pid_t) {
    // SAFETY: `kill` takes no pointers, and only sends a signal.
    unsafe { libc::kill(process_or_group, libc::SIGKILL) };
}

/// Kills every descendant of a process, including those that left its process group. The child is a subreaper, so
/// orphaned descendants are still below it.
fn kill_descendants(parent: u32) {
    let threads = std::fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    for children in threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("children")).ok()) {
        for child in children.split_whitespace().filter_map(|child| child.parse().ok()) {
            kill_descendants(child);
            kill(child as libc::pid_t);
        }
    }
}

fn readable<const N: usize>(descriptors: [Option<RawFd>; N], wait: Duration) -> [bool; N] {
    let mut polled = descriptors.map(|fd| libc::pollfd { fd: fd.unwrap_or(-1), events: libc::POLLIN, revents: 0 });
    // SAFETY: `polled` has `N` entries. If a signal interrupts the call, none is marked ready and the caller polls
    // again.
    unsafe { libc::poll(polled.as_mut_ptr(), N as libc::nfds_t, wait.as_micros().div_ceil(1000) as libc::c_int) };
    polled.map(|entry| entry.revents != 0)
}

/// How a process ended, as the rest of a sentence that starts with "it".
pub fn describe(status: Option<ExitStatus>) -> String {
    let name = |signal| match signal {
        libc::SIGSEGV => "SIGSEGV (segmentation fault)".into(),
        libc::SIGILL => "SIGILL (illegal instruction)".into(),
        libc::SIGABRT => "SIGABRT (abort)".into(),
        libc::SIGBUS => "SIGBUS (bus error)".into(),
        libc::SIGFPE => "SIGFPE (arithmetic error)".into(),
        libc::SIGTRAP => "SIGTRAP (trap)".into(),
        libc::SIGKILL => "SIGKILL (killed, perhaps for lack of memory)".into(),
        libc::SIGTERM => "SIGTERM (terminated)".into(),
        other => format!("signal {other}"),
    };
    match status.map(|status| (status.signal(), status.code())) {
        Some((Some(signal), _)) => format!("died of {}", name(signal)),
        Some((_, Some(code))) => format!("exited with status {code}"),
        _ => "ended the process".into(),
    }
}

/// Whether the child died of an illegal instruction, which suggests code that was built for another CPU.
pub fn is_illegal_instruction(status: Option<ExitStatus>) -> bool {
    status.and_then(|status| status.signal()) == Some(libc::SIGILL)
}

/// The CPU time that all of this process's threads have used so far.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Called first in the child: returns the channel, and arranges for this process and its descendants to die with the
/// parent.
///
/// The channel is moved off standard input, so that code which reads from there cannot consume messages. This fails if
/// the process was not started by [`Process`].
pub fn become_child() -> io::Result<Channel> {
    use std::os::fd::AsFd;

    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }

    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.peer_addr()?;
    let (watched, nothing) = (channel.try_clone()?, std::fs::File::open("/dev/null")?);
    // SAFETY: these calls change only this process's settings, and every pointer in them is valid or an allowed NULL.
    // `stdout` is the C library's own stream.
    unsafe {
        libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO);
        // Unbuffered, because what a plugin prints just before it dies is what explains the crash.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        // A case or a graph frees memory that the next one needs again. Returning it to the system would cost page
        // faults.
        #[cfg(target_env = "gnu")]
        for setting in [libc::M_TRIM_THRESHOLD, libc::M_MMAP_THRESHOLD] {
            libc::mallopt(setting, 16 << 20);
        }
        // Rust's own handlers would swallow a signal that a plugin raises.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }
    let (started, has_started) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        let _ = started.send(());
        let mut hang_up = libc::pollfd { fd: watched.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: `hang_up` is one valid `pollfd`, and the count is 1.
        while unsafe { libc::poll(&mut hang_up, 1, -1) } < 1 {}
        if hang_up.revents & libc::POLLHUP != 0 {
            kill_descendants(std::process::id());
            kill(-(std::process::id() as libc::pid_t));
        }
        // `poll` also returns if a plugin has closed the descriptor, so it must not be closed a second time.
        std::mem::forget(watched);
    })?;
    // The watcher has to be running before any plugin is opened: starting a thread takes the dynamic linker's lock,
    // which a plugin that hangs in a constructor never releases.
    has_started.recv().map_err(io::Error::other)?;
    Ok(channel)
}
