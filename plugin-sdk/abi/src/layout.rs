//! The layouts that ggml's vtables have had, and the measurements that tell them apart.

use std::ffi::c_int;
use std::fmt;

/// One version of ggml's vtable structs, shared by a range of releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// ggml 0.9.4 to 0.9.11.
    A,
    /// ggml 0.10 to 0.25, which add slots for two-dimensional transfers.
    B,
    /// ggml 0.26 and 0.27, which add slots that allocate a list of tensors.
    C,
    /// ggml 0.29 and 1.0, which add slots for batched transfers and copies.
    D,
}

impl Layout {
    /// Every layout, oldest first.
    pub const ALL: &[Self] = &[Self::A, Self::B, Self::C, Self::D];

    /// The `api_version` that a core of this layout requires of a plugin.
    pub const fn api_version(self) -> c_int {
        match self {
            Self::A | Self::B => 2,
            Self::C | Self::D => 3,
        }
    }

    /// The releases known to have this layout, for messages.
    pub const fn releases(self) -> &'static str {
        match self {
            Self::A => "0.9.4 to 0.9.11",
            Self::B => "0.10 to 0.25",
            Self::C => "0.26 to 0.27",
            Self::D => "0.29 to 1.0",
        }
    }

    /// The result of measuring a core that has this layout.
    pub const fn measurement(self) -> Measurement {
        let (stream_slots, graph_compute_slot) = match self {
            Self::A => (14, 10),
            _ => (16, 12),
        };
        let (buffer_type_slots, alignment_slot) = match self {
            Self::A | Self::B => (6, 2),
            _ => (8, 3),
        };
        let buffer_slots = match self {
            Self::A => 9,
            Self::B | Self::C => 11,
            Self::D => 14,
        };
        Measurement {
            device_slots: 15,
            stream_slots,
            graph_compute_slot,
            buffer_type_slots,
            alignment_slot,
            buffer_slots,
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

/// The sizes of a core's vtables, and the indices of two slots that have moved between releases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// Slots in a device's vtable.
    pub device_slots: usize,
    /// Slots in a stream's vtable.
    pub stream_slots: usize,
    /// The index of `graph_compute` in a stream's vtable.
    pub graph_compute_slot: usize,
    /// Slots in a buffer type's vtable.
    pub buffer_type_slots: usize,
    /// The index of `get_alignment` in a buffer type's vtable.
    pub alignment_slot: usize,
    /// Slots in a buffer's vtable.
    pub buffer_slots: usize,
}

impl Measurement {
    /// Builds a measurement from the vtable sizes. The two slot indices are taken from the layout that has these sizes.
    /// They stay 0 for an unknown core, where calling a slot to find them would be unsafe.
    pub(crate) fn of_sizes(
        device_slots: usize,
        stream_slots: usize,
        buffer_type_slots: usize,
        buffer_slots: usize,
    ) -> Self {
        let sizes = Self {
            device_slots,
            stream_slots,
            graph_compute_slot: 0,
            buffer_type_slots,
            alignment_slot: 0,
            buffer_slots,
        };
        let mut known = Layout::ALL.iter().map(|layout| layout.measurement());
        known.find(|known| Self { graph_compute_slot: 0, alignment_slot: 0, ..*known } == sizes).unwrap_or(sizes)
    }

    /// The known layout that has this measurement, if any.
    pub fn layout(&self) -> Option<Layout> {
        Layout::ALL.iter().copied().find(|layout| layout.measurement() == *self)
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} device slots, {} stream slots, {} buffer-type slots, {} buffer slots",
            self.device_slots, self.stream_slots, self.buffer_type_slots, self.buffer_slots
        )
    }
}
