//! The workspace: scratch buffers, called slots, through which a step passes intermediate results to later steps.

use super::Span;
use crate::pages::Scratch;
use crate::strided::overlap;
use ggml_plugin_sdk::Result;

#[derive(Clone, Copy)]
pub enum Slot {
    /// This and the next two hold a matmul's encoded activations. Models often multiply the same activations by weights
    /// of two types, and with separate slots both can be encoded in one phase.
    Activations,
    BiasedActivations,
    OtherActivations,
    /// A matmul's F16 activations, converted to F32.
    WidenedActivations,
    /// RoPE's cosines and sines.
    RopeTable,
    /// Flash attention's partial results, when the keys are split between tasks.
    Partials,
}

const SLOTS: usize = 6;

impl Slot {
    /// A fake address range that stands for the slot in dependency checks, since slots are allocated only after
    /// planning. The addresses are too low to belong to a tensor.
    pub fn span(self) -> Span {
        self as usize + 1..self as usize + 2
    }
}

/// Identifies a slot's contents, by packing every parameter that they depend on.
pub type Key = [usize; 16];

/// The size that a plan needs for each slot, and what each holds after the latest step.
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

/// The memory of a stream's slots, reused from graph to graph.
#[derive(Default)]
pub struct Workspace([Scratch; SLOTS]);

#[derive(Clone, Copy)]
pub struct Addresses([*mut u8; SLOTS]);

// SAFETY: `Addresses` never dereferences its pointers. Tasks that do are synchronized by the plan.
unsafe impl Send for Addresses {}
// SAFETY: `Addresses` is immutable and never dereferences its pointers.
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
