//! The probe as a Windows process: a job of its own, two private pipes, and a third for what it prints.
//!
//! The private pipes are put into the running child and cannot be inherited, so nothing that a plugin starts holds
//! them. The child waits on standard input to be told their handles, and by then it is in the job.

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
use windows_sys::Win32::System::Threading::{CREATE_NO_WINDOW, GetCurrentProcess, WaitForSingleObject};

/// How often what is printed is gathered.
const PULSE: Duration = Duration::from_millis(20);
/// How much can be printed in one pulse without waiting.
const OUTPUT_BYTES: usize = 1 << 20;
/// Each request is answered before the next is sent. With room for the longest, sending never waits.
const CHANNEL_BYTES: usize = 2 * MAX_MESSAGE_BYTES;

/// Starts the child's standard input. The two handles follow, in 8 bytes each.
const GREETING: [u8; 8] = *b"ggmlhost";

/// The code with which Visual C++ raises an exception.
const CPP_EXCEPTION: i32 = 0xe06d_7363_u32 as i32;

/// A running probe. Dropping it ends it, with all that it started.
pub struct Process {
    child: Child,
    /// Only the host holds it, so the system ends the job's processes however the host ends.
    job: OwnedHandle,
    requests: File,
    /// Such a pipe cannot be read with a timeout, so a thread reads it.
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
        // After an error below, the child finds its input at an end, and exits.
        let child = command.spawn()?;
        // SAFETY: both handles are open.
        succeeded(unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) })?;
        greeting.write_all(&[GREETING, give(their_requests, &child)?, give(their_replies, &child)?].concat())?;

        let (sender, replies) = mpsc::sync_channel(4);
        let reader = Some(std::thread::Builder::new().spawn(move || forward(answers, &sender))?);
        Ok(Self { child, job, requests, reader, replies, unread: VecDeque::new(), output, printed: Printed::default() })
    }

    /// A child that cannot be written to has ended, which [`receive`](Self::receive) then reports.
    pub fn send(&mut self, bytes: &[u8], _patience: Duration) {
        let _ = self.requests.write_all(bytes);
    }

    /// Waits for bytes on the channel, and meanwhile gathers what is printed.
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

    /// The end of what was printed since the last call.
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
        // SAFETY: the handle is open.
        unsafe { WaitForSingleObject(self.child.as_raw_handle(), patience.as_millis() as u32) == WAIT_OBJECT_0 }
    }

    /// Starts its end without waiting for it.
    pub fn kill(&mut self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.job.as_raw_handle(), 1) };
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        // The reader may be waiting for room.
        self.replies = mpsc::channel().1;
        // A process that is stuck in a driver cannot be killed, and must not hold up the host.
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

/// The end to read and the end to write. The size is a quota: it takes no memory until it is used.
fn pipe(size: usize) -> io::Result<(File, File)> {
    let (mut reader, mut writer) = (null_mut(), null_mut());
    // SAFETY: after a success both handles are new and ours.
    unsafe {
        succeeded(CreatePipe(&mut reader, &mut writer, null(), size as u32))?;
        Ok((File::from_raw_handle(reader), File::from_raw_handle(writer)))
    }
}

/// Moves a handle into the child, and gives its value there.
fn give(file: File, child: &Child) -> io::Result<[u8; 8]> {
    let (ours, to, mut theirs) = (file.as_raw_handle(), child.as_raw_handle(), null_mut());
    // SAFETY: the handles are open.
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

/// An instruction that this processor lacks says nothing about a plugin's release.
pub fn is_illegal_instruction(status: Option<ExitStatus>) -> bool {
    status.and_then(|status| status.code()) == Some(win::STATUS_ILLEGAL_INSTRUCTION)
}

/// In the probe: takes the channel.
pub fn become_child() -> io::Result<Channel> {
    use std::io::IsTerminal;

    let mut words = [[0; 8]; 3];
    if !io::stdin().is_terminal() {
        io::stdin().read_exact(words.as_flattened_mut())?;
    }
    let [GREETING, handles @ ..] = words else { return Err(io::Error::other("no host is on standard input")) };
    let handles = handles.map(|value| std::ptr::without_provenance_mut(u64::from_le_bytes(value) as usize));
    // SAFETY: the host has put these handles into this process for this.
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
