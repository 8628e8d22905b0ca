//! The conversation with one running child. After any error, the link is good only for [`Link::end`].

use super::launch::Launch;
use super::plugin::Counters;
use super::watchdog::{Awaited, TICK, Watchdog};
use crate::protocol::window::{self, COMMAND_BYTES, DATA_BYTES, SLOTS, Window};
use crate::protocol::{
    self, Answer, Checked, Command, Description, MAX_REPLY_BYTES, Piece, Reply, Span, Storage, require,
};
use ggml_host_process::{Ending, Process, SharedMemory, describe};
use ggml_plugin_sdk::abi::sys;
use ggml_plugin_sdk::log;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// How long to spin for a reply. A GPU takes less for a token of most models.
const SPIN: Duration = Duration::from_millis(20);
/// More than the command for one piece of a transfer takes.
const PIECE_COMMAND_BYTES: usize = 4096;
/// With this much data a batch is sent at once, so that the child uploads it while the application reads on.
const EAGER_BYTES: usize = 1 << 20;
/// In pieces of this size, even a prompt's embeddings are uploaded while they are still being copied.
const LINEAR_PIECE_BYTES: usize = 2 << 20;
const DATA_ALIGNMENT: usize = 64;
/// How much of the child's output counts as its last words.
const LAST_LINES: usize = 8;

/// A span to read, with the memory for its bytes.
pub type Read<'a> = (&'a Span, &'a mut [u8]);
/// Whether the application wants the current graph to stop.
pub type Abort<'a> = &'a dyn Fn() -> bool;

pub struct Link {
    process: Process,
    window: Window,
    launch: Launch,
    counters: Arc<Counters>,
    spin: Duration,
    /// The commands of the batch that is being filled, whose number is `submitted`. Its slot is always free.
    commands: Vec<u8>,
    data_len: usize,
    submitted: u32,
    completed: u32,
    awaited: Awaited,
    inbox: Vec<u8>,
    answer: Option<Answer>,
}

impl Link {
    pub fn spawn(launch: &Launch, counters: Arc<Counters>) -> std::io::Result<Self> {
        let (mut memory, mut process) = (SharedMemory::new(window::BYTES)?, Process::spawn(launch.command())?);
        // The version must be in place before the child can look at it.
        // SAFETY: it is the first field of the header, and only this process has the memory yet.
        unsafe { memory.memory().cast().write(protocol::VERSION) };
        memory.send(&mut process);
        Ok(Self {
            process,
            window: Window::new(memory),
            launch: launch.clone(),
            counters,
            spin: Duration::ZERO,
            commands: Vec::new(),
            data_len: 0,
            submitted: 0,
            completed: 0,
            awaited: Awaited::StartUp,
            inbox: Vec::new(),
            answer: None,
        })
    }

    /// Waits until the plugin has started.
    pub fn handshake(&mut self) -> Checked<Description> {
        self.receive(&|| false)?;
        let Some(Answer::Ready(description)) = self.answer.take() else { return Err(WRONG_ANSWER.into()) };
        self.awaited = Awaited::Call;
        self.spin = if description.is_worth_spinning() { SPIN } else { Duration::ZERO };
        Ok(*description)
    }

    /// Kills the child, and returns the end of what it printed, on one line.
    pub fn end(mut self) -> String {
        self.process.kill();
        let printed = self.process.take_printed();
        let lines = Vec::from_iter(printed.lines().map(str::trim).filter(|line| !line.is_empty()));
        printable(&lines[lines.len().saturating_sub(LAST_LINES)..].join(" | "))
    }

    /// Queues a command that has no answer.
    pub fn push(&mut self, command: &Command) -> Checked {
        let start = self.commands.len();
        protocol::encode_into(command, &mut self.commands);
        if self.commands.len() > COMMAND_BYTES {
            let overflow = self.commands.split_off(start);
            require(overflow.len() <= COMMAND_BYTES, "was to be sent a command that is too long")?;
            self.submit()?;
            self.commands = overflow;
        }
        Ok(())
    }

    /// Runs everything that is queued and then `command`, and returns what `pick` takes from its answer.
    pub fn call<T>(&mut self, command: &Command, pick: impl FnOnce(Answer) -> Option<T>) -> Checked<T> {
        self.push(command)?;
        self.drain()?;
        self.take_answer(pick)
    }

    /// Allocates a buffer, in `memory` if that is given. Returns whether the child had room for it.
    pub fn allocate(&mut self, command: &Command, memory: Option<&mut SharedMemory>) -> Checked<bool> {
        self.drain()?;
        self.push(command)?;
        self.submit()?;
        memory.into_iter().for_each(|memory| memory.send(&mut self.process));
        self.drain()?;
        self.take_answer(succeeded)
    }

    /// Runs a graph and then the reads, in one round trip if they fit a slot. Returns the graph's status.
    pub fn compute(&mut self, command: &Command, reads: Vec<Read<'_>>, abort: Abort) -> Checked<sys::ggml_status> {
        self.window.header().abort.store(0, Ordering::Relaxed);
        self.awaited = Awaited::Graph;
        self.push(command)?;
        self.read_until(reads, abort)?;
        self.awaited = Awaited::Call;
        self.take_answer(|answer| if let Answer::Status(status) = answer { Some(status) } else { None })
    }

    /// Queues a write. Its bytes are copied, so it needs no wait unless the window is full.
    pub fn write(&mut self, span: &Span, bytes: &[u8], storage: Storage) -> Checked {
        let piece_len = if storage == Storage::Linear { LINEAR_PIECE_BYTES } else { DATA_BYTES };
        for (start, piece) in (0..).step_by(piece_len).zip(bytes.chunks(piece_len)) {
            if !self.has_room(piece.len()) {
                self.submit()?;
            }
            let data = self.reserve(piece.len());
            self.window.write_data(self.submitted, data.start, piece);
            self.push(&Command::Write(Piece { span: span.clone(), start, data }))?;
            if self.data_len >= EAGER_BYTES {
                self.submit()?;
            }
        }
        Ok(())
    }

    pub fn read(&mut self, span: &Span, bytes: &mut [u8]) -> Checked {
        self.read_until(vec![(span, bytes)], &|| false)
    }

    /// Runs everything that is queued.
    pub fn drain(&mut self) -> Checked {
        self.drain_until(&|| false)
    }

    fn read_until(&mut self, reads: Vec<Read<'_>>, abort: Abort) -> Checked {
        let mut waiting = Vec::new();
        for (span, bytes) in reads {
            for (start, piece) in (0..).step_by(DATA_BYTES).zip(bytes.chunks_mut(DATA_BYTES)) {
                if !self.has_room(piece.len()) {
                    self.collect(&mut waiting, abort)?;
                }
                let data = self.reserve(piece.len());
                waiting.push((data.start, piece));
                self.push(&Command::Read(Piece { span: span.clone(), start, data }))?;
            }
        }
        self.collect(&mut waiting, abort)
    }

    /// Runs the current batch, and copies out the pieces that it has read.
    fn collect(&mut self, pieces: &mut Vec<(usize, &mut [u8])>, abort: Abort) -> Checked {
        let batch = self.submitted;
        self.drain_until(abort)?;
        pieces.drain(..).for_each(|(start, piece)| self.window.read_data(batch, start, piece));
        Ok(())
    }

    fn has_room(&self, len: usize) -> bool {
        self.data_len + len <= DATA_BYTES && self.commands.len() + PIECE_COMMAND_BYTES <= COMMAND_BYTES
    }

    fn reserve(&mut self, len: usize) -> Range<usize> {
        let data = self.data_len..self.data_len + len;
        self.data_len = data.end.next_multiple_of(DATA_ALIGNMENT);
        data
    }

    fn take_answer<T>(&mut self, pick: impl FnOnce(Answer) -> Option<T>) -> Checked<T> {
        Ok(self.answer.take().and_then(pick).ok_or(WRONG_ANSWER)?)
    }

    fn drain_until(&mut self, abort: Abort) -> Checked {
        self.send_batch();
        if self.completed != self.submitted {
            self.counters.round_trips.fetch_add(1, Ordering::Relaxed);
        }
        while self.completed != self.submitted {
            self.await_batch(abort)?;
        }
        Ok(())
    }

    /// Sends the current batch, and waits only until the next slot is free.
    fn submit(&mut self) -> Checked {
        self.send_batch();
        if self.submitted.wrapping_sub(self.completed) == SLOTS { self.await_batch(&|| false) } else { Ok(()) }
    }

    fn send_batch(&mut self) {
        if self.commands.is_empty() {
            return;
        }
        self.window.write_commands(self.submitted, &self.commands);
        self.process.send(&(self.commands.len() as u32).to_le_bytes(), self.launch.timeout);
        self.submitted = self.submitted.wrapping_add(1);
        self.window.header().submitted.store(self.submitted, Ordering::Release);
        self.commands.clear();
        self.data_len = 0;
    }

    fn await_batch(&mut self, abort: Abort) -> Checked {
        window::spin_while(&self.window.header().completed, self.completed, self.spin);
        self.receive(abort)?;
        self.completed = self.completed.wrapping_add(1);
        Ok(())
    }

    /// Waits for the next reply, logs its lines and keeps its answer.
    fn receive(&mut self, abort: Abort) -> Checked {
        let (mut watchdog, mut bytes) = (Watchdog::new(self.awaited, &self.launch), [0; 1 << 12]);
        let reply = loop {
            if let Some(reply) = self.pop_reply().map_err(|fault| format!("sent a bad message: {fault}"))? {
                break reply;
            }
            match self.process.receive(&mut bytes, Some(Instant::now() + TICK)) {
                Ok(count) => self.inbox.extend_from_slice(&bytes[..count]),
                Err(Ending::Ended(status)) => return Err(describe(status)),
                Err(Ending::Overdue) => {
                    watchdog.tick(self.window.header())?;
                    self.window.header().abort.fetch_or(abort().into(), Ordering::Relaxed);
                }
            }
        };
        reply.log.iter().for_each(|(level, line)| log_line(*level, line));
        self.answer = reply.answer.or(self.answer.take());
        Ok(())
    }

    fn pop_reply(&mut self) -> Checked<Option<Reply>> {
        let Some((len, rest)) = self.inbox.split_first_chunk() else { return Ok(None) };
        let len = u32::from_le_bytes(*len) as usize;
        require(len <= MAX_REPLY_BYTES, "it is too long")?;
        let Some(reply) = rest.get(..len).map(Reply::decode).transpose()? else { return Ok(None) };
        self.inbox.drain(..4 + len);
        Ok(Some(reply))
    }
}

const WRONG_ANSWER: &str = "sent a bad message: it does not answer the question";

pub fn succeeded(answer: Answer) -> Option<bool> {
    if let Answer::Succeeded(succeeded) = answer { Some(succeeded) } else { None }
}

fn log_line(level: sys::ggml_log_level, text: &str) {
    let level = match level {
        sys::GGML_LOG_LEVEL_ERROR => log::Level::Error,
        sys::GGML_LOG_LEVEL_WARN => log::Level::Warn,
        sys::GGML_LOG_LEVEL_INFO => log::Level::Info,
        _ => log::Level::Debug,
    };
    text.lines().filter(|line| !line.trim().is_empty()).for_each(|line| log::log!(level, "{}", printable(line)));
}

/// Escapes the characters that would control a terminal.
fn printable(text: &str) -> String {
    let escape = |character: char| match character {
        '\t' | '"' | '\'' | '\\' => character.to_string(),
        _ => character.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}
