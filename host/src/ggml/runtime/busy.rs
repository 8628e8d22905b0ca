//! Tracks this thread's streams, so that a caller can wait for their queued work.
//!
//! The host validates row and expert indices before it queues a graph. No stream or call may then change those indices
//! until the graph has read them. Tensors cannot leave their thread, so only this thread's streams can be using them.

use super::stream::Inner;
use crate::Result;
use std::cell::RefCell;
use std::rc::{Rc, Weak};

thread_local!(static STREAMS: RefCell<Vec<Weak<Inner>>> = const { RefCell::new(Vec::new()) });

pub(super) fn register(stream: &Rc<Inner>) {
    let _ = STREAMS.try_with(|streams| {
        let mut streams = streams.borrow_mut();
        streams.retain(|known| known.strong_count() > 0);
        streams.push(Rc::downgrade(stream));
    });
}

/// Waits for all queued work. Call this before validating indices, because queued work may still write them.
pub(crate) fn wait_for_all() -> Result<()> {
    wait_for(Inner::is_busy)
}

/// Waits for queued graphs that have yet to read their validated indices. Call this before writing to any tensor.
pub(crate) fn wait_for_index_readers() -> Result<()> {
    wait_for(Inner::reads_indices)
}

fn wait_for(is_wanted: fn(&Inner) -> bool) -> Result<()> {
    let wanted = |streams: &RefCell<Vec<Weak<Inner>>>| {
        Vec::from_iter(streams.borrow().iter().filter_map(Weak::upgrade).filter(|stream| is_wanted(stream)))
    };
    STREAMS.try_with(wanted).unwrap_or_default().iter().try_for_each(|stream| stream.synchronize())
}
