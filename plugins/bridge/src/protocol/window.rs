//! The window: the fixed block of shared memory through which commands and tensor data cross.
//!
//! It has a header and [`SLOTS`] slots, which batches use in turn. So the proxy fills one slot while the child uploads
//! another, and a model of any size needs no more memory than this.

use ggml_host_process::SharedMemory;
use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

pub const SLOTS: u32 = 4;
/// The room for tensor data in one slot.
pub const DATA_BYTES: usize = 8 << 20;
/// The room for commands in one slot.
pub const COMMAND_BYTES: usize = 2 << 20;
const HEADER_BYTES: usize = 4096;
const SLOT_BYTES: usize = DATA_BYTES + COMMAND_BYTES;
pub const BYTES: usize = HEADER_BYTES + SLOTS as usize * SLOT_BYTES;

/// How often the child shows that it is alive.
pub const HEARTBEAT: Duration = Duration::from_millis(200);

/// No value here is trusted for more than the choice of when to look at the channel, or to give up on the child.
#[repr(C)]
pub struct Header {
    pub version: AtomicU32,
    /// How many batches the proxy has sent.
    pub submitted: AtomicU32,
    /// How many batches the child has replied to.
    pub completed: AtomicU32,
    pub beats: AtomicU32,
    /// The beats during which the child used the CPU.
    pub busy_beats: AtomicU32,
    /// Nonzero if the application's abort callback asks to stop the current graph.
    pub abort: AtomicU32,
}

pub struct Window(SharedMemory);

impl Window {
    pub fn new(memory: SharedMemory) -> Self {
        assert_eq!(memory.memory().len(), BYTES);
        Self(memory)
    }

    pub fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned to a page and lives as long as `self`, and any bits are valid atomics.
        unsafe { self.0.memory().cast().as_ref() }
    }

    /// The address of a range of the data of batch number `batch`.
    pub fn data(&self, batch: u32, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= DATA_BYTES);
        self.slot(batch).wrapping_add(range.start)
    }

    pub fn write_data(&self, batch: u32, start: usize, bytes: &[u8]) {
        // SAFETY: `data` checks that the range is inside the mapping, which no Rust reference points into.
        unsafe { self.data(batch, &(start..start + bytes.len())).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read_data(&self, batch: u32, start: usize, bytes: &mut [u8]) {
        let len = bytes.len();
        // SAFETY: `data` checks that the range is inside the mapping, which no Rust reference points into.
        unsafe { self.data(batch, &(start..start + len)).copy_to_nonoverlapping(bytes.as_mut_ptr(), len) }
    }

    pub fn write_commands(&self, batch: u32, bytes: &[u8]) {
        assert!(bytes.len() <= COMMAND_BYTES);
        // SAFETY: the commands follow the slot's data, and fit. No Rust reference points into the mapping.
        unsafe { self.slot(batch).add(DATA_BYTES).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) }
    }

    pub fn read_commands(&self, batch: u32, bytes: &mut [u8]) {
        assert!(bytes.len() <= COMMAND_BYTES);
        // SAFETY: the commands follow the slot's data, and fit. No Rust reference points into the mapping.
        unsafe { self.slot(batch).add(DATA_BYTES).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) }
    }

    fn slot(&self, batch: u32) -> *mut u8 {
        self.0.memory().as_ptr().cast::<u8>().wrapping_add(HEADER_BYTES + (batch % SLOTS) as usize * SLOT_BYTES)
    }
}

/// Spins until a counter of the header no longer has the value `seen`, or for at most `limit`.
pub fn spin_while(counter: &AtomicU32, seen: u32, limit: Duration) {
    let start = Instant::now();
    while counter.load(Ordering::Acquire) == seen && start.elapsed() < limit {
        (0..32).for_each(|_| std::hint::spin_loop());
    }
}
