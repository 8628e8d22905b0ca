//! Telling a child that works for long from one that hangs.

use super::launch::{GRAPH_TIMEOUT, Launch};
use crate::protocol::Checked;
use crate::protocol::window::Header;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// How often a waiting proxy looks at the child's heartbeat and the application's abort callback.
pub const TICK: Duration = Duration::from_millis(20);
/// The least time that a plugin gets to start.
const START_UP: Duration = Duration::from_secs(30);
/// How long a graph may idle, which may be a wait for the GPU, and how long any other call may keep the CPU busy.
const LONG_WAIT: Duration = Duration::from_secs(600);

/// What the proxy is waiting for.
#[derive(Clone, Copy, PartialEq)]
pub enum Awaited {
    StartUp,
    /// A GPU may compute for long while the child's threads all sleep.
    Graph,
    Call,
}

/// Watches one wait.
pub struct Watchdog {
    awaited: Awaited,
    timeout: Duration,
    graph_timeout: Option<Duration>,
    waited: Duration,
    last_tick: Instant,
    /// The child's heartbeat.
    beats: Pause,
    /// The child's use of the CPU.
    busy_beats: Pause,
}

/// For how long a counter has kept its value.
#[derive(Default)]
struct Pause {
    value: u32,
    time: Duration,
}

impl Pause {
    fn after(&mut self, step: Duration, value: u32) -> Duration {
        self.time = if std::mem::replace(&mut self.value, value) == value { self.time + step } else { Duration::ZERO };
        self.time
    }
}

impl Watchdog {
    pub fn new(awaited: Awaited, launch: &Launch) -> Self {
        let (timeout, graph_timeout, last_tick) = (launch.timeout, launch.graph_timeout, Instant::now());
        let (beats, busy_beats) = Default::default();
        Self { awaited, timeout, graph_timeout, waited: Duration::ZERO, last_tick, beats, busy_beats }
    }

    /// Fails with the rest of a sentence about the child, once that counts as hung.
    pub fn tick(&mut self, header: &Header) -> Checked {
        // Time during which this process did not run, as in a suspended machine, is not the child's fault.
        let step = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().min(10 * TICK);
        self.waited += step;
        if self.awaited == Awaited::StartUp {
            return within(self.waited, self.timeout.max(START_UP), "did not start within", "");
        }
        let silent = self.beats.after(step, header.beats.load(Ordering::Relaxed));
        within(silent, self.timeout, "stopped answering: it gave no sign of life for", "")?;
        let idle = self.busy_beats.after(step, header.busy_beats.load(Ordering::Relaxed));
        let hung = "stopped answering: it hung without using the CPU for";
        match (self.awaited, self.graph_timeout) {
            (Awaited::Graph, Some(limit)) => {
                let note = format!(", the limit of {GRAPH_TIMEOUT}");
                within(self.waited, limit, "stopped answering: a graph has taken", &note)
            }
            (Awaited::Graph, None) => within(idle, LONG_WAIT, hung, &format!("; {GRAPH_TIMEOUT} sets another limit")),
            _ => {
                within(idle, self.timeout, hung, "")?;
                // A driver may spin while it waits for a GPU that has hung.
                within(self.waited, self.timeout.max(LONG_WAIT), "stopped answering: a call has taken", "")
            }
        }
    }
}

fn within(time: Duration, limit: Duration, before: &str, after: &str) -> Checked {
    if time < limit { Ok(()) } else { Err(format!("{before} {} s{after}", limit.as_secs_f64())) }
}
