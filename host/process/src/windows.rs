//! A supervised child on Windows: its own job object, two pipes as the channel, and a third pipe for its output.
//!
//! The channel's handles are duplicated into the running child and are not inheritable, so no grandchild holds them.
//! The child waits on standard input for their values, and by the time that they arrive it is in the job.

use super::{Ending, MAX_MESSAGE_BYTES, Printed};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, HandleOrNull, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::ptr::{null, null_mut};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use windows_sys::Win32::Foundation::{self as win, DUPLICATE_SAME_ACCESS, DuplicateHandle, WAIT_OBJECT_0};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION, JobObjectExtendedLimitInformation,
    SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Pipes::{CreatePipe, PeekNamedPipe};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, GetCurrentProcess, GetProcessTimes, WaitForSingleObject,
};

/// How often the child's output is collected.
const PULSE: Duration = Duration::from_millis(20);
/// The output pipe's size: how much the child can print between two collections without blocking.
const OUTPUT_BYTES: usize = 1 << 20;
/// The size of each of the channel's pipes. A request is answered before the next is sent, so with room for the longest
/// message, sending never blocks.
const CHANNEL_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

/// Starts the child's standard input. The two handles follow, in 8 bytes each.
const GREETING: [u8; 8] = *b"ggmlhost";

/// The code with which Visual C++ raises an exception.
const CPP_EXCEPTION: i32 = 0xe06d_7363_u32 as i32;

/// A running child. Dropping it kills the child and the processes that it started.
pub struct Process {
    child: Child,
    /// Only the parent holds this handle, so Windows kills the job's processes however the parent ends.
    job: OwnedHandle,
    requests: File,
    /// An anonymous pipe cannot be read with a timeout, so this thread reads the replies and forwards them.
    reader: Option<JoinHandle<()>>,
    replies: Receiver<Vec<u8>>,
    unread: VecDeque<u8>,
    output: File,
    printed: Printed,
}

impl Process {
    /// Starts `command`, replacing its standard streams. The child must call [`become_child`].
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        let job = job()?;
        let (input, mut greeting) = io::pipe()?;
        let (output, printing) = pipe(OUTPUT_BYTES)?;
        let (their_requests, requests) = pipe(CHANNEL_BYTES)?;
        let (answers, their_replies) = pipe(CHANNEL_BYTES)?;
        command.stdin(input).stdout(printing.try_clone()?).stderr(printing).creation_flags(CREATE_NO_WINDOW);
        // If a step below fails, the child reads end-of-file on its standard input and exits.
        let child = command.spawn()?;
        // SAFETY: `job` and `child` own their handles, which stay open during the call.
        succeeded(unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) })?;
        greeting.write_all(&[GREETING, give(their_requests, &child)?, give(their_replies, &child)?].concat())?;

        let (sender, replies) = mpsc::sync_channel(4);
        let reader = Some(std::thread::Builder::new().spawn(move || forward(answers, &sender))?);
        Ok(Self { child, job, requests, reader, replies, unread: VecDeque::new(), output, printed: Printed::default() })
    }

    /// Writes to the channel. A failure is ignored: it means that the child has ended, which [`receive`](Self::receive)
    /// then reports.
    pub fn send(&mut self, bytes: &[u8], _patience: Duration) {
        let _ = self.requests.write_all(bytes);
    }

    /// Moves a handle into the child, and sends its value there. A failure means that the child has ended.
    pub(crate) fn send_handle(&mut self, handle: OwnedHandle) {
        if let Ok(value) = give(handle, &self.child) {
            let _ = self.requests.write_all(&value);
        }
    }

    /// Waits until the deadline for bytes on the channel, and returns their count. Meanwhile it collects the child's
    /// output.
    pub fn receive(&mut self, bytes: &mut [u8], deadline: Option<Instant>) -> Result<usize, Ending> {
        loop {
            if let Ok(count @ 1..) = self.unread.read(bytes) {
                return Ok(count);
            }
            let left = deadline.map_or(PULSE, |deadline| deadline.saturating_duration_since(Instant::now()));
            match self.replies.recv_timeout(left.min(PULSE)) {
                Ok(piece) => self.unread.extend(piece),
                Err(RecvTimeoutError::Disconnected) if self.ends_within(left.min(PULSE)) => {
                    return Err(Ending::Ended(self.child.try_wait().ok().flatten()));
                }
                Err(_) if left.is_zero() => return Err(Ending::Overdue),
                Err(_) => self.gather_output(),
            }
        }
    }

    /// The last 4 KiB that the child has printed since the previous call.
    pub fn take_printed(&mut self) -> String {
        self.gather_output();
        self.printed.take().replace("\r\n", "\n")
    }

    fn gather_output(&mut self) {
        let mut waiting = 0;
        // SAFETY: the handle is open, and only the count is asked for. A broken pipe leaves it at 0.
        unsafe { PeekNamedPipe(self.output.as_raw_handle(), null_mut(), 0, null_mut(), &mut waiting, null_mut()) };
        let mut bytes = vec![0; waiting as usize];
        if self.output.read_exact(&mut bytes).is_ok() {
            self.printed.add(&bytes);
        }
    }

    fn ends_within(&self, patience: Duration) -> bool {
        // SAFETY: `self.child` owns the process handle, which stays open during the call.
        unsafe { WaitForSingleObject(self.child.as_raw_handle(), patience.as_millis() as u32) == WAIT_OBJECT_0 }
    }

    /// Kills the child and the processes that it started, without waiting for them.
    pub fn kill(&mut self) {
        // SAFETY: `self.job` owns the job handle, which stays open during the call.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // Dropping the receiver wakes the reader thread, which may be blocked on a full queue.
        self.replies = mpsc::channel().1;
        // A process that is stuck in a driver cannot be killed, so the wait is limited.
        if self.ends_within(Duration::from_secs(2)) {
            self.reader.take().map(JoinHandle::join);
        }
    }
}

/// Turns the `BOOL` that a Win32 function returned into a result.
fn succeeded(returned: windows_sys::core::BOOL) -> io::Result<()> {
    if returned == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn forward(mut pipe: File, sender: &SyncSender<Vec<u8>>) {
    let mut bytes = [0; 1 << 14];
    while let Ok(count @ 1..) = pipe.read(&mut bytes)
        && sender.send(bytes[..count].to_vec()).is_ok()
    {}
}

/// A job whose processes end with it, and show no dialog when they crash.
fn job() -> io::Result<OwnedHandle> {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let (kind, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: the handle is new and ours, and the limits are of the kind and size named.
    unsafe {
        let job = OwnedHandle::try_from(HandleOrNull::from_raw_handle(CreateJobObjectW(null(), null())));
        let job = job.map_err(|_| io::Error::last_os_error())?;
        succeeded(SetInformationJobObject(job.as_raw_handle(), kind, (&raw const limits).cast(), size))?;
        Ok(job)
    }
}

/// A pipe's reading and writing ends. `size` is only a quota, and takes no memory until it is used.
fn pipe(size: usize) -> io::Result<(File, File)> {
    let (mut reader, mut writer) = (null_mut(), null_mut());
    // SAFETY: after a success both handles are new and ours.
    unsafe {
        succeeded(CreatePipe(&mut reader, &mut writer, null(), size as u32))?;
        Ok((File::from_raw_handle(reader), File::from_raw_handle(writer)))
    }
}

/// Moves a handle into the child, and gives its value there.
fn give(file: impl AsRawHandle, child: &Child) -> io::Result<[u8; 8]> {
    let (ours, to, mut theirs) = (file.as_raw_handle(), child.as_raw_handle(), null_mut());
    // SAFETY: `file` and `child` own their open handles, and `theirs` is valid for the one handle that is written.
    succeeded(unsafe { DuplicateHandle(GetCurrentProcess(), ours, to, &mut theirs, 0, 0, DUPLICATE_SAME_ACCESS) })?;
    Ok((theirs.addr() as u64).to_le_bytes())
}

/// How a process ended, as the rest of a sentence that starts with "it".
pub fn describe(status: Option<ExitStatus>) -> String {
    let Some(code) = status.and_then(|status| status.code()) else { return "ended the process".into() };
    let name = match code {
        win::STATUS_ACCESS_VIOLATION => "an access violation",
        win::STATUS_ILLEGAL_INSTRUCTION => "an illegal instruction",
        win::STATUS_STACK_OVERFLOW => "a stack overflow",
        win::STATUS_INTEGER_DIVIDE_BY_ZERO => "a division by zero",
        win::STATUS_HEAP_CORRUPTION => "a corrupted heap",
        win::STATUS_BREAKPOINT => "a breakpoint",
        // Despite its name, this is how the Universal C Runtime and Rust abort.
        win::STATUS_STACK_BUFFER_OVERRUN => "an abort",
        CPP_EXCEPTION => "a C++ exception",
        ..0 => "an exception",
        3 => return "exited with status 3, as an abort does".into(),
        _ => return format!("exited with status {code}"),
    };
    format!("died of {name} ({code:#010X})")
}

/// Whether the child died of an illegal instruction, which suggests code that was built for another CPU.
pub fn is_illegal_instruction(status: Option<ExitStatus>) -> bool {
    status.and_then(|status| status.code()) == Some(win::STATUS_ILLEGAL_INSTRUCTION)
}

/// The CPU time that all of this process's threads have used so far.
pub fn cpu_time() -> Duration {
    let [mut created, mut ended, mut kernel, mut user] = [win::FILETIME::default(); 4];
    // SAFETY: the handle is this process's own, and the call writes only to the four values.
    unsafe { GetProcessTimes(GetCurrentProcess(), &mut created, &mut ended, &mut kernel, &mut user) };
    let ticks = |time: win::FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
}

/// Called first in the child: returns the channel. This fails if the process was not started by [`Process`].
pub fn become_child() -> io::Result<Channel> {
    use std::io::IsTerminal;

    let mut words = [[0; 8]; 3];
    if !io::stdin().is_terminal() {
        io::stdin().read_exact(words.as_flattened_mut())?;
    }
    let [GREETING, handles @ ..] = words else { return Err(io::Error::other("no host is on standard input")) };
    let handles = handles.map(|value| std::ptr::without_provenance_mut(u64::from_le_bytes(value) as usize));
    // SAFETY: the greeting shows that the parent duplicated these two handles into this process, and nothing else owns
    // them.
    let [requests, replies] = handles.map(|handle| unsafe { File::from_raw_handle(handle) });
    Ok(Channel { requests, replies })
}

/// The child's ends of the two private pipes.
pub struct Channel {
    requests: File,
    replies: File,
}

impl Channel {
    /// Another handle to the same channel.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { requests: self.requests.try_clone()?, replies: self.replies.try_clone()? })
    }
}

impl Read for Channel {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.requests.read(bytes)
    }
}

impl Write for Channel {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.replies.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
