//! What ran where, for `ggml-host inspect` and `GGML_PLUGIN_LOG=info`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($(#[$doc])* $variant,)* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    /// Nodes that we computed.
    Own = "own_nodes",
    /// Nodes that the fallback computed.
    HandedOver = "handed_over",
    /// Own nodes that took no pass over memory of their own.
    Fused = "fused_nodes",
    MulMat = "mul_mat",
    MulMatId = "mul_mat_id",
    /// Products of either kind that read repacked weights.
    Repacked = "repacked_products",
    /// Products of either kind for which our threads called the stock plugin's kernel.
    StockKernel = "stock_kernel_products",
    /// Products that found their input quantized already.
    SharedInputs = "shared_inputs",
    /// Products that were timed with one way of fetching weights.
    Trials = "fetch_trials",
    /// Streamed products, by the way that they took.
    FetchedNear = "fetched_near",
    FetchedUnaided = "fetched_unaided",
    FetchedChunks = "fetched_chunks",
    FlashAttention = "flash_attention",
    /// Runs of own nodes on the stock plugin's threads.
    BorrowedRuns = "borrowed_runs",
}

#[derive(Default)]
pub struct Counters([AtomicU64; NAMES.len()]);

impl Counters {
    pub fn add(&self, counter: Counter, count: usize) {
        self.0[counter as usize].fetch_add(count as u64, Relaxed);
    }

    pub fn read(&self) -> impl Iterator<Item = (String, u64)> {
        NAMES.iter().zip(&self.0).map(|(&name, count)| (name.to_owned(), count.load(Relaxed)))
    }
}
