//! The streams of this thread. Tensors stay on their thread, so only these streams can be using them.
//!
//! Checked indices must not change before their graph has read them, whichever stream or call would write them.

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

/// Before indices are checked: waits for all queued work, which may still write them.
pub(crate) fn wait_for_all() -> Result<()> {
    wait_for(Inner::is_busy)
}

/// Before anything is written: waits for the queued graphs that have yet to read their indices.
pub(crate) fn wait_for_index_readers() -> Result<()> {
    wait_for(Inner::reads_indices)
}

fn wait_for(is_wanted: fn(&Inner) -> bool) -> Result<()> {
    let wanted = |streams: &RefCell<Vec<Weak<Inner>>>| {
        Vec::from_iter(streams.borrow().iter().filter_map(Weak::upgrade).filter(|stream| is_wanted(stream)))
    };
    STREAMS.try_with(wanted).unwrap_or_default().iter().try_for_each(|stream| stream.synchronize())
}
