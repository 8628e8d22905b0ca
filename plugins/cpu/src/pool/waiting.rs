//! What threads need to wait for each other cheaply.

use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant};

/// A value on cache lines of its own, so that writing to it does not slow the readers of its neighbours. Intel CPUs
/// fetch lines of 64 bytes in pairs, and some Arm CPUs have lines of 128.
#[derive(Default)]
#[repr(align(128))]
pub struct Padded<T>(T);

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// A busy-wait that yields at intervals, since the awaited thread may need this core.
///
/// The intervals are timed and not counted, because a spin hint takes from 1 to 140 cycles, depending on the CPU.
#[derive(Default)]
pub struct Backoff {
    spins: u32,
    next_yield: Option<Instant>,
}

impl Backoff {
    const YIELD_INTERVAL: Duration = Duration::from_micros(10);
    const SPINS_PER_CLOCK_READ: u32 = 16;

    pub fn wait(&mut self) {
        self.spins = (self.spins + 1) % Self::SPINS_PER_CLOCK_READ;
        if self.spins != 0 {
            return std::hint::spin_loop();
        }
        let now = Instant::now();
        if now >= *self.next_yield.get_or_insert(now + Self::YIELD_INTERVAL) {
            // If another thread does take the core, the next interval is over on return, and this one yields again.
            self.next_yield = Some(now + Self::YIELD_INTERVAL);
            thread::yield_now();
        }
    }
}
