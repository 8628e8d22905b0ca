//! Scratch memory through which one step passes results to later ones.

use super::Span;
use crate::pages::Scratch;
use crate::strided::overlap;
use ggml_plugin_sdk::Result;

#[derive(Clone, Copy)]
pub enum Slot {
    /// A product's input, in each of the encodings.
    ByteInputs,
    GuardedInputs,
    StockInputs,
    /// RoPE's cosines and sines.
    Turns,
    /// Attention's results over each range of keys.
    Partials,
}

const SLOTS: usize = 5;

impl Slot {
    /// It has no memory yet when steps are added, so it goes by an address that no tensor has.
    pub fn span(self) -> Span {
        self as usize + 1..self as usize + 2
    }
}

/// All that decides what a slot holds.
pub type Key = [usize; 12];

/// What a plan needs of each slot, and what is in it after the last step.
#[derive(Default)]
pub struct Slots {
    sizes: [usize; SLOTS],
    contents: [Option<(Key, [Span; 3])>; SLOTS],
}

impl Slots {
    pub fn reserve(&mut self, slot: Slot, bytes: usize) {
        self.sizes[slot as usize] = self.sizes[slot as usize].max(bytes);
    }

    pub fn holds(&self, slot: Slot, key: &Key) -> bool {
        self.contents[slot as usize].as_ref().is_some_and(|(held, _)| held == key)
    }

    pub fn remember(&mut self, slot: Slot, key: Key, [first, second]: [Span; 2]) {
        self.contents[slot as usize] = Some((key, [first, second, slot.span()]));
    }

    pub fn forget_derived_from(&mut self, written: &Span) {
        for content in &mut self.contents {
            content.take_if(|(_, spans)| spans.iter().any(|span| overlap(span, written)));
        }
    }
}

/// A stream's slots, kept from graph to graph.
#[derive(Default)]
pub struct Workspace([Scratch; SLOTS]);

#[derive(Clone, Copy)]
pub struct Addresses([*mut u8; SLOTS]);

// SAFETY: they are only addresses. The plan orders the tasks that use the memory.
unsafe impl Send for Addresses {}
// SAFETY: as above.
unsafe impl Sync for Addresses {}

impl Addresses {
    pub fn of(&self, slot: Slot) -> *mut u8 {
        self.0[slot as usize]
    }
}

impl Workspace {
    pub(super) fn addresses(&mut self, slots: &Slots) -> Result<Addresses> {
        let mut addresses = [std::ptr::null_mut(); SLOTS];
        for ((address, scratch), size) in addresses.iter_mut().zip(&mut self.0).zip(slots.sizes) {
            *address = scratch.reserve(size)?;
        }
        Ok(Addresses(addresses))
    }
}
