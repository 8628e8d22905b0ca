//! Process-wide counters of the plugin's activity, shown by `ggml-host inspect` and in the log.

use std::sync::atomic::{AtomicU64, Ordering};

pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }
}

macro_rules! counters {
    ($($name:ident),*) => {
        $(pub static $name: Counter = Counter(AtomicU64::new(0));)*

        pub fn all() -> Vec<(String, u64)> {
            vec![$((stringify!($name).to_lowercase(), $name.0.load(Ordering::Relaxed))),*]
        }
    };
}

counters!(NODES, GRAPHS_LAUNCHED, GRAPHS_CAPTURED, GRAPHS_REPLAYED, PEER_COPIES, BEST_FIT_BYTES, VIRTUAL_BYTES);
