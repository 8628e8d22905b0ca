//! Streams and their queued tasks, which run only when a synchronize call needs them.
//!
//! Ordering is tracked with vector clocks. A synchronize call runs exactly the tasks that its clock covers. A new task
//! is reported as a race if it conflicts with a queued task that its stream's clock does not cover, no matter which of
//! the two would have run first.

use super::capture::Capture;
use super::overlap;
use crate::error::{Error, Result, Rule, code};
use crate::gate::{Out, give};
use crate::settings::Chip;
use crate::state::{Handle, State, fresh_handle};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// A vector clock: for each stream, the ticket (sequence number) of its last task that happens before this point.
pub type Clock = BTreeMap<Handle, usize>;

pub struct Access {
    pub range: Range<usize>,
    pub writes: bool,
}

pub struct Task {
    pub name: &'static str,
    pub is_kernel: bool,
    pub accesses: Vec<Access>,
    pub run: Box<dyn Fn() -> Result + Send + Sync>,
}

impl Task {
    pub fn touches(&self, range: &Range<usize>) -> bool {
        self.accesses.iter().any(|access| overlap(&access.range, range))
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        let clash = |a: &Access, b: &Access| (a.writes || b.writes) && overlap(&a.range, &b.range);
        self.accesses.iter().any(|a| other.accesses.iter().any(|b| clash(a, b)))
    }
}

pub struct Queued {
    ticket: usize,
    pub task: Arc<Task>,
    pub graph: Option<Handle>,
}

#[derive(Default)]
pub struct Stream {
    pub device: usize,
    pub is_default: bool,
    pub queue: VecDeque<Queued>,
    pub clock: Clock,
    pub capture: Option<Capture>,
}

impl Stream {
    pub fn new(device: usize, is_default: bool) -> Self {
        Self { device, is_default, ..Self::default() }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.capture.is_none()
    }
}

fn covers(clock: &Clock, stream: Handle, entry: &Queued) -> bool {
    clock.get(&stream).is_some_and(|&last| entry.ticket <= last)
}

pub fn merge(into: &mut Clock, from: &Clock) {
    for (&stream, &ticket) in from {
        let last = into.entry(stream).or_default();
        *last = ticket.max(*last);
    }
}

impl State {
    /// Resolves a stream handle, and checks that the stream belongs to the current device. Null means the device's
    /// default stream.
    pub fn own_stream(&mut self, handle: Handle) -> Result<Handle> {
        let device = self.current_device()?;
        let handle = if handle == 0 { self.devices[device].context } else { handle };
        let owner = self.streams.get(handle)?.device;
        self.require_current(owner, "the stream")?;
        Ok(handle)
    }

    pub fn require_free_streams(&self, device: usize, wanted: usize) -> Result {
        let limit = if self.settings.chip == Chip::Ascend310P { 1024 } else { 1984 };
        let streams = self.streams.0.values().filter(|stream| stream.device == device && !stream.is_default).count();
        let in_graphs: usize =
            self.graphs.0.values().filter(|graph| graph.device == device).map(|graph| graph.streams()).sum();
        if streams + in_graphs + wanted > limit {
            return Err(Error::blameless(code::NO_STREAM, format!("all {limit} streams are in use")));
        }
        Ok(())
    }

    /// Reports a race if `task` conflicts with a queued task that it is not ordered after. `stream` is the stream that
    /// gets the task, or `None` for a blocking call on the host.
    pub fn require_ordered(&self, task: &Task, stream: Option<Handle>) -> Result {
        let own = stream.and_then(|stream| self.streams.0.get(&stream));
        for (&handle, other) in self.streams.0.iter().filter(|(handle, _)| Some(**handle) != stream) {
            // Kernels access only their own device's memory, so kernels on different devices cannot conflict.
            let apart = task.is_kernel && own.is_some_and(|own| own.device != other.device);
            let unordered = |entry: &&Queued| !own.is_some_and(|own| covers(&own.clock, handle, entry));
            let mut candidates = other.queue.iter().rev().take_while(unordered).map(|entry| &entry.task);
            if let Some(earlier) =
                candidates.find(|earlier| !(apart && earlier.is_kernel) && earlier.conflicts_with(task))
            {
                return Err(Rule::Race
                    .broken(format!("{} does not wait for a queued {} on the same memory", task.name, earlier.name)));
            }
        }
        Ok(())
    }

    /// Enqueues a task, or adds it to the capture if the stream is capturing.
    pub fn submit(&mut self, stream: Handle, task: Task) -> Result {
        match &mut self.streams.get(stream)?.capture {
            Some(capture) => capture.add(task),
            None => self.enqueue(stream, &[Arc::new(task)], None),
        }
    }

    pub fn enqueue(&mut self, handle: Handle, tasks: &[Arc<Task>], graph: Option<Handle>) -> Result {
        tasks.iter().try_for_each(|task| self.require_ordered(task, Some(handle)))?;
        let stream = self.streams.get(handle)?;
        for task in tasks {
            let ticket = fresh_handle();
            stream.clock.insert(handle, ticket);
            stream.queue.push_back(Queued { ticket, task: task.clone(), graph });
        }
        Ok(())
    }

    /// The stream with the oldest queued task that `clock` covers, or `None` if all such tasks have run.
    pub fn next_due(&self, clock: &Clock) -> Option<Handle> {
        let fronts = self.streams.0.iter().filter_map(|(&handle, stream)| Some((handle, stream.queue.front()?)));
        let due = fronts.filter(|(handle, entry)| covers(clock, *handle, entry));
        due.min_by_key(|(_, entry)| entry.ticket).map(|(handle, _)| handle)
    }

    /// Runs every queued task that `clock` covers. Returns the first rule violation, or else the first other failure.
    pub fn run_until(&mut self, clock: &Clock) -> Result {
        let mut faults = Vec::new();
        while let Some(stream) = self.next_due(clock) {
            if let Some(Queued { task, .. }) = self.streams.get(stream)?.queue.pop_front() {
                faults.extend(
                    self.run(&task)
                        .err()
                        .map(|error| Error { text: format!("{}: {}", task.name, error.text), ..error }),
                );
            }
        }
        faults.into_iter().min_by_key(|fault| fault.rule.is_none()).map_or(Ok(()), Err)
    }

    pub fn finish_stream(&mut self, stream: Handle) -> Result {
        let clock = self.streams.get(stream)?.clock.clone();
        self.run_until(&clock)
    }

    fn run(&mut self, task: &Task) -> Result {
        if task.is_kernel {
            self.counts.kernels += 1;
            if self.settings.fault.as_mut().is_some_and(|trigger| trigger.fires(task.name)) {
                self.counts.injected_faults += 1;
                return Err(Error::blameless(code::AICORE_EXCEPTION, "injected kernel fault"));
            }
        }
        // After an injected fault, later kernels may read junk, such as an out-of-range index. Do not report that as
        // the caller's violation.
        let after_injected_fault = self.counts.injected_faults > 0;
        (task.run)().map_err(|error| Error { rule: error.rule.filter(|_| !after_injected_fault), ..error })
    }
}

export! { "rt":
    fn aclrtCreateStream(out: Out<Handle>) = attempt(|state| give(out, || {
        let device = state.current_device()?;
        state.require_free_streams(device, 1)?;
        Ok(state.streams.add(Stream::new(device, false)))
    }));

    fn aclrtDestroyStream(stream: Handle) = always(|state| {
        require!(!state.streams.get(stream)?.is_default, Handle, "the default stream cannot be destroyed");
        state.own_stream(stream)?;
        require!(state.streams.get(stream)?.capture.is_none(), Capture, "the stream is capturing");
        require!(state.streams.get(stream)?.is_idle(), FreeBeforeSynchronize, "the stream has queued work");
        state.streams.remove(stream).map(drop)
    });

    fn aclrtSynchronizeStream(stream: Handle) = always(|state| {
        let stream = state.own_stream(stream)?;
        state.forbid_wait_in_capture(|handle, _| handle == stream)?;
        state.finish_stream(stream)
    });

    fn aclrtSynchronizeDevice() = always(|state| {
        let device = state.current_device()?;
        state.forbid_wait_in_capture(|_, owner| owner == device)?;
        let mut clock = Clock::new();
        for stream in state.streams.0.values().filter(|stream| stream.device == device) {
            merge(&mut clock, &stream.clock);
        }
        state.run_until(&clock)
    });
}
