//! Counts of which code path computed each node, shown by `ggml-host inspect` and with `GGML_PLUGIN_LOG=info`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub enum Counter { $($(#[$doc])* $variant,)* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

counters! {
    /// Nodes that this backend computed itself.
    Own = "own_nodes",
    /// Nodes passed to the fallback backend.
    HandedOver = "handed_over",
    /// Nodes fused into an earlier node, which therefore needed no separate pass over memory.
    Fused = "fused_nodes",
    MulMat = "mul_mat",
    MulMatId = "mul_mat_id",
    /// MUL_MAT and MUL_MAT_ID nodes with repacked weights.
    Repacked = "repacked_products",
    /// MUL_MAT and MUL_MAT_ID nodes that ran the stock plugin's dot-product kernel on this backend's threads.
    StockKernel = "stock_kernel_products",
    /// MUL_MAT and MUL_MAT_ID nodes whose weights the core first decoded to F32.
    Decoded = "decoded_products",
    /// Matmuls that reused the quantized activations of an earlier matmul.
    SharedInputs = "shared_inputs",
    /// Matmuls that were timed to compare prefetch strategies.
    Trials = "fetch_trials",
    /// This and the next two count the streamed matmuls that used each prefetch strategy.
    FetchedNear = "fetched_near",
    FetchedUnaided = "fetched_unaided",
    FetchedChunks = "fetched_chunks",
    FlashAttention = "flash_attention",
    /// Sequences of this backend's nodes that ran on the stock plugin's thread pool.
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
