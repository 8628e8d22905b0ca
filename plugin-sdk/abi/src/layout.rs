//! The generations of ggml's vtables, and telling them apart by measurement.

use crate::Api;
use std::ffi::c_int;
use std::fmt;

/// One generation of the vtable structs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Layout {
    /// ggml 0.9.4 to 0.9.11.
    A,
    /// ggml 0.10 to 0.25: two-dimensional copies.
    B,
    /// ggml 0.26 and 0.27: allocation of tensor lists.
    C,
    /// ggml 0.29 and 1.0: batched copies.
    D,
}

impl Layout {
    /// Every layout, oldest first.
    pub const ALL: &[Self] = &[Self::A, Self::B, Self::C, Self::D];

    /// The `api_version` that a core of this layout demands of a plugin.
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

    /// What measuring a core of this layout gives.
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

/// The sizes of a core's vtables, and where two of their slots lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// Slots in a device's vtable.
    pub device_slots: usize,
    /// Slots in a stream's vtable.
    pub stream_slots: usize,
    /// The index of `graph_compute` among them.
    pub graph_compute_slot: usize,
    /// Slots in a buffer type's vtable.
    pub buffer_type_slots: usize,
    /// The index of `get_alignment` among them.
    pub alignment_slot: usize,
    /// Slots in a buffer's vtable.
    pub buffer_slots: usize,
}

/// Several times the largest vtable, so that a future core still reads inside our dummies.
const DUMMY_WORDS: usize = 64;

extern "C" fn own_index<const INDEX: usize>() -> usize {
    INDEX
}

macro_rules! index_functions {
    ($($row:literal)*) => {
        [$(
            own_index::<{ $row * 8 }>, own_index::<{ $row * 8 + 1 }>, own_index::<{ $row * 8 + 2 }>,
            own_index::<{ $row * 8 + 3 }>, own_index::<{ $row * 8 + 4 }>, own_index::<{ $row * 8 + 5 }>,
            own_index::<{ $row * 8 + 6 }>, own_index::<{ $row * 8 + 7 }>,
        )*]
    };
}

impl Measurement {
    /// Hands the core's accessors dummy objects, and sees which word each one reads or calls.
    pub(crate) fn of(api: &Api) -> Self {
        let mut words: [usize; DUMMY_WORDS] = std::array::from_fn(|index| index);
        let mut slots: [extern "C" fn() -> usize; DUMMY_WORDS] = index_functions!(0 1 2 3 4 5 6 7);
        let (words, slots) = (words.as_mut_ptr(), slots.as_mut_ptr());
        // SAFETY: the first four return the field that follows a vtable. The other two call one slot, and in every
        // C calling convention that ggml runs on a callee may ignore its arguments. A stream starts with its GUID.
        unsafe {
            Self {
                device_slots: (api.ggml_backend_dev_backend_reg)(words.cast()).addr(),
                stream_slots: (api.ggml_backend_get_device)(words.cast()).addr().wrapping_sub(1),
                buffer_type_slots: (api.ggml_backend_buft_get_device)(words.cast()).addr(),
                buffer_slots: (api.ggml_backend_buffer_get_type)(words.cast()).addr(),
                alignment_slot: (api.ggml_backend_buft_get_alignment)(slots.cast()),
                graph_compute_slot: ((api.ggml_backend_graph_compute_async)(slots.cast(), words.cast()) as usize)
                    .wrapping_sub(1),
            }
        }
    }

    /// The layout that measures like this, if we know one.
    pub fn layout(&self) -> Option<Layout> {
        Layout::ALL.iter().copied().find(|layout| layout.measurement() == *self)
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            formatter,
            "{} device slots, {} stream slots with graph_compute at {}, \
             {} buffer-type slots with get_alignment at {}, {} buffer slots",
            self.device_slots,
            self.stream_slots,
            self.graph_compute_slot,
            self.buffer_type_slots,
            self.alignment_slot,
            self.buffer_slots
        )
    }
}
