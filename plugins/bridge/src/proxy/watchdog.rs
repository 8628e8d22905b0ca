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
    graph_timeout: Duration,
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
        Self { awaited, timeout, graph_timeout, last_tick, beats: Pause::default(), busy_beats: Pause::default() }
    }

    /// Fails with the rest of a sentence about the child, once that counts as hung.
    pub fn tick(&mut self, header: &Header) -> Checked {
        // Time during which this process did not run, as in a suspended machine, is not the child's fault.
        let step = std::mem::replace(&mut self.last_tick, Instant::now()).elapsed().min(10 * TICK);
        if self.awaited == Awaited::StartUp {
            let limit = self.timeout.max(START_UP);
            return within(self.beats.after(step, 0), limit, "did not start within", "");
        }
        let silent = self.beats.after(step, header.beats.load(Ordering::Relaxed));
        within(silent, self.timeout, "stopped answering: it gave no sign of life for", "")?;
        let idle = self.busy_beats.after(step, header.busy_beats.load(Ordering::Relaxed));
        let hung = "stopped answering: it hung without using the CPU for";
        match self.awaited {
            Awaited::Graph => within(idle, self.graph_timeout, hung, &format!(", the limit of {GRAPH_TIMEOUT}")),
            _ => within(idle, self.timeout, hung, ""),
        }
    }
}

fn within(time: Duration, limit: Duration, before: &str, after: &str) -> Checked {
    if time < limit { Ok(()) } else { Err(format!("{before} {} s{after}", limit.as_secs_f64())) }
}
