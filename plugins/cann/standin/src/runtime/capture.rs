//! Graph capture and replay, and detection of the calls that are illegal during a capture.

use super::Task;
use crate::error::{Error, Result, Rule, code};
use crate::gate::{Out, give, output};
use crate::settings::Chip;
use crate::state::{Handle, State, fresh_handle, this_thread};
use std::sync::Arc;

const GLOBAL: i32 = 0;
const RELAXED: i32 = 2;
/// A captured graph uses up one of the device's streams per this many tasks. Huawei says that large graphs consume
/// streams, but does not document the rate.
const TASKS_PER_STREAM: usize = 1000;

pub struct Capture {
    graph: Handle,
    mode: i32,
    thread: Handle,
    invalidated: bool,
    tasks: Vec<Arc<Task>>,
}

impl Capture {
    pub fn add(&mut self, task: Task) -> Result {
        self.require_valid()?;
        self.tasks.push(Arc::new(task));
        Ok(())
    }

    /// Fails if the capture has been invalidated. That is not a new violation: the illegal call was already reported.
    fn require_valid(&self) -> Result {
        match self.invalidated {
            true => Err(Error::blameless(code::CAPTURE_INVALIDATED, "an illegal call has invalidated the capture")),
            false => Ok(()),
        }
    }
}

pub struct Graph {
    pub device: usize,
    tasks: Vec<Arc<Task>>,
}

impl Graph {
    pub fn streams(&self) -> usize {
        self.tasks.len().div_ceil(TASKS_PER_STREAM)
    }
}

fn known_mode(mode: i32) -> Result<i32> {
    require!((GLOBAL..=RELAXED).contains(&mode), Argument, "unknown capture mode {mode}");
    Ok(mode)
}

impl State {
    pub fn captured_tasks(&self) -> impl Iterator<Item = &Arc<Task>> {
        let open = self.streams.0.values().flat_map(|stream| &stream.capture).flat_map(|capture| &capture.tasks);
        open.chain(self.graphs.0.values().flat_map(|graph| &graph.tasks))
    }

    /// Invalidates every open capture for which `is_hit(stream, device, capture)` is true, and reports a violation if
    /// there was any.
    fn break_captures(&mut self, code: i32, what: &str, is_hit: impl Fn(Handle, usize, &Capture) -> bool) -> Result {
        let mut any = false;
        for (&handle, stream) in &mut self.streams.0 {
            if let Some(capture) = stream.capture.as_mut().filter(|capture| is_hit(handle, stream.device, capture)) {
                (capture.invalidated, any) = (true, true);
            }
        }
        require!(!any, Capture(code), "{what} during a capture");
        Ok(())
    }

    /// Refuses a synchronize or query call if this thread is capturing, or if the call would wait for a capturing
    /// stream. `is_awaited(stream, device)` says which streams the call waits for.
    pub fn forbid_wait_in_capture(&mut self, is_awaited: impl Fn(Handle, usize) -> bool) -> Result {
        self.break_captures(code::STREAM_CAPTURED, "a wait or query", |stream, device, capture| {
            capture.thread == this_thread() || is_awaited(stream, device)
        })
    }

    pub fn forbid_blocking_transfer_in_capture(&mut self) -> Result {
        let own_mode = self.thread().capture_mode;
        self.break_captures(code::CAPTURE_MODE, "a blocking copy or fill", |_, _, capture| {
            if capture.thread == this_thread() {
                own_mode != RELAXED && capture.mode != RELAXED
            } else {
                own_mode == GLOBAL && capture.mode == GLOBAL
            }
        })
    }

    pub fn forbid_pageable_copy_in_capture(&mut self, stream: Handle) -> Result {
        self.break_captures(code::CAPTURE_BLOCKED, "a copy with pageable memory", |handle, _, _| handle == stream)
    }

    fn end_capture(&mut self, stream: Handle) -> Result<(Handle, Graph)> {
        let stream = self.own_stream(stream)?;
        let stream = self.streams.get(stream)?;
        let foreign = stream.capture.as_ref().is_some_and(|open| open.mode != RELAXED && open.thread != this_thread());
        require!(!foreign, Capture(code::CAPTURE_WRONG_THREAD), "another thread began the capture");
        let idle = || Rule::Capture.broken("the stream is not capturing").with_code(code::STREAM_NOT_CAPTURED);
        let capture = stream.capture.take().ok_or_else(idle)?;
        capture.require_valid()?;
        Ok((capture.graph, Graph { device: stream.device, tasks: capture.tasks }))
    }
}

export! { "rt":
    fn aclmdlRICaptureBegin(stream: Handle, mode: i32) = attempt(|state| {
        require!(state.settings.chip != Chip::Ascend310P, Capture(code::NOT_SUPPORTED), "a 310P cannot capture");
        let stream = state.own_stream(stream)?;
        let stream = state.streams.get(stream)?;
        require!(!stream.is_default, Capture(code::RT_PARAM_INVALID), "the default stream cannot be captured");
        require!(stream.capture.is_none(), Capture, "the stream is already capturing");
        let (graph, mode, thread) = (fresh_handle(), known_mode(mode)?, this_thread());
        stream.capture = Some(Capture { graph, mode, thread, invalidated: false, tasks: Vec::new() });
        Ok(())
    });

    fn aclmdlRICaptureEnd(stream: Handle, out: Out<Handle>) = partial(|state, injected| give(out, || {
        let (handle, graph) = state.end_capture(stream)?;
        injected?;
        state.require_free_streams(graph.device, graph.streams())?;
        state.graphs.0.insert(handle, graph);
        state.counts.captures += 1;
        Ok(handle)
    }));

    fn aclmdlRICaptureGetInfo(stream: Handle, status: Out<i32>, graph: Out<Handle>) = attempt(|state| {
        let stream = state.own_stream(stream)?;
        let capture = state.streams.get(stream)?.capture.as_ref();
        output(status)?.write(capture.map_or(0, |capture| 1 + i32::from(capture.invalidated)));
        give(graph, || Ok(capture.map_or(0, |capture| capture.graph)))
    });

    fn aclmdlRICaptureThreadExchangeMode(mode: Option<&mut i32>) = attempt(|state| {
        let mode = mode.ok_or_else(|| Rule::Argument.broken("the mode is null"))?;
        *mode = std::mem::replace(&mut state.thread().capture_mode, known_mode(*mode)?);
        Ok(())
    });

    fn aclmdlRIExecuteAsync(graph: Handle, stream: Handle) = attempt(|state| {
        let stream = state.own_stream(stream)?;
        require!(state.streams.get(stream)?.capture.is_none(), Capture, "the stream is capturing");
        let Graph { device, tasks } = state.graphs.get(graph)?;
        let (device, tasks) = (*device, tasks.clone());
        state.require_current(device, "the graph")?;
        state.enqueue(stream, &tasks, Some(graph))?;
        state.counts.replays += 1;
        Ok(())
    });

    fn aclmdlRIDestroy(graph: Handle) = always(|state| {
        let queued = state.streams.0.values().flat_map(|stream| &stream.queue).any(|entry| entry.graph == Some(graph));
        require!(!queued, FreeBeforeSynchronize, "a replay of the graph is queued");
        state.graphs.remove(graph).map(drop)
    });
}
