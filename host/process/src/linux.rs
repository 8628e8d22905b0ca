//! The probe as a Unix process: a group of its own, a private socket, and a pipe for what it prints.

use super::{Ending, Printed};
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// How often to look for the child's end, which a process that it started can hide by holding the socket.
const PULSE: Duration = Duration::from_millis(50);

/// The child's end of the private channel.
pub type Channel = UnixStream;

/// A running probe. Dropping it ends it, with all that it started.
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
        // As standard input the socket needs no code between fork and exec, so a large application is not copied.
        command.stdin(OwnedFd::from(theirs)).stdout(printing.try_clone()?).stderr(printing).process_group(0);
        Ok(Self::new(command.spawn()?.id() as libc::pid_t, channel, output))
    }

    /// Runs `body` in a forked copy of this process, with the standard streams that [`spawn`](Self::spawn) gives.
    ///
    /// The copy has only this thread. If it waits for a lock that another one held, its deadline ends it.
    pub fn fork(body: fn()) -> io::Result<Self> {
        let (channel, theirs) = UnixStream::pair()?;
        let (output, printing) = io::pipe()?;
        // A duplicate is never one of the standard streams, even where the application has closed those.
        let (theirs, printing) = (theirs.try_clone()?, printing.try_clone()?);
        // SAFETY: the copy ends here, without returning or unwinding into the application.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => {
                    let _ = std::panic::catch_unwind(|| {
                        super::forked::detach(theirs.as_raw_fd(), printing.as_raw_fd());
                        body()
                    });
                    libc::_exit(2)
                }
                id => Ok(Self::new(id, channel, output)),
            }
        }
    }

    fn new(id: libc::pid_t, channel: UnixStream, output: PipeReader) -> Self {
        Self { id, ended: None, channel: Some(channel), output: Some(output), printed: Printed::default() }
    }

    /// Reaps it if it has ended.
    fn ending(&mut self) -> Option<Option<ExitStatus>> {
        let mut status = 0;
        // SAFETY: it only writes the status.
        self.ended = self.ended.or_else(|| match unsafe { libc::waitpid(self.id, &mut status, libc::WNOHANG) } {
            0 => None,
            -1 => Some(None),
            _ => Some(Some(ExitStatus::from_raw(status))),
        });
        self.ended
    }

    /// A child that cannot be written to has ended or hung, which [`receive`](Self::receive) then reports.
    pub fn send(&mut self, bytes: &[u8], patience: Duration) {
        if let Some(channel) = &mut self.channel {
            let _ = channel.set_write_timeout(Some(patience)).and_then(|()| channel.write_all(bytes));
        }
    }

    /// Waits for bytes on the channel, and meanwhile gathers what is printed.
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
            // One more round after the end, for what was sent just before it.
            if let Some(status) = ended {
                return Err(Ending::Ended(status));
            }
            ended = self.ending();
            if ended.is_none() && left.is_zero() {
                return Err(Ending::Overdue);
            }
        }
    }

    /// The end of what was printed since the last call.
    pub fn take_printed(&mut self) -> String {
        if readable([self.output.as_ref().map(AsRawFd::as_raw_fd)], Duration::ZERO) == [true] {
            self.gather_output();
        }
        self.printed.take()
    }

    /// One read takes all that a pipe holds.
    fn gather_output(&mut self) {
        let mut bytes = vec![0; 1 << 16];
        match self.output.as_mut().map(|output| output.read(&mut bytes)) {
            Some(Ok(count @ 1..)) => self.printed.add(&bytes[..count]),
            _ => self.output = None,
        }
    }

    /// Starts its end without waiting for it.
    pub fn kill(&mut self) {
        // Once it is reaped, its id may be another's.
        if self.ending().is_none() {
            kill_descendants(self.id as u32);
            // In case it has left its group.
            kill(self.id);
        }
        kill(-self.id);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // A process that is stuck in a driver cannot be killed, and must not hold up the host.
        let give_up = Instant::now() + Duration::from_secs(2);
        while self.ending().is_none() && Instant::now() < give_up {
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

fn kill(process_or_group: libc::pid_t) {
    // SAFETY: it only sends a signal.
    unsafe { libc::kill(process_or_group, libc::SIGKILL) };
}

/// Reaches those that left the group. The probe adopts its descendants' orphans, so they are all below it.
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
    // SAFETY: the array has that many entries. After an interruption none is ready, and the caller comes again.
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

/// An instruction that this processor lacks says nothing about a plugin's release.
pub fn is_illegal_instruction(status: Option<ExitStatus>) -> bool {
    status.and_then(|status| status.signal()) == Some(libc::SIGILL)
}

/// In the probe: moves the channel out of a plugin's way, and ties this process's life to the host's.
pub fn become_child() -> io::Result<Channel> {
    use std::os::fd::AsFd;

    unsafe extern "C" {
        static stdout: *mut libc::FILE;
    }

    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    channel.peer_addr()?;
    let (watched, nothing) = (channel.try_clone()?, std::fs::File::open("/dev/null")?);
    // SAFETY: settings of this process, made before any plugin or other thread runs.
    unsafe {
        libc::dup2(nothing.as_raw_fd(), libc::STDIN_FILENO);
        // What a plugin prints just before it dies is what explains it.
        libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IONBF, 0);
        libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        // Each case of the proof frees what the next needs again, and giving it back would cost page faults.
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
        // Rust's own handlers would swallow a signal that a plugin raises.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
    }
    let (started, has_started) = std::sync::mpsc::sync_channel(1);
    std::thread::Builder::new().spawn(move || {
        let _ = started.send(());
        let mut hang_up = libc::pollfd { fd: watched.as_raw_fd(), events: 0, revents: 0 };
        // SAFETY: one entry.
        while unsafe { libc::poll(&mut hang_up, 1, -1) } < 1 {}
        if hang_up.revents & libc::POLLHUP != 0 {
            kill_descendants(std::process::id());
            kill(-(std::process::id() as libc::pid_t));
        }
        // The descriptor may be one that a plugin closed.
        std::mem::forget(watched);
    })?;
    // A thread needs the dynamic linker's lock to start, which a plugin that hangs in a constructor holds for ever.
    has_started.recv().map_err(io::Error::other)?;
    Ok(channel)
}
