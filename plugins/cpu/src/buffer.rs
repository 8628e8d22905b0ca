//! The extra buffer type that holds weights repacked. Reads and writes of any part see ggml's own layout.

use crate::interleave::{self, Interleaving};
use crate::ops::Engine;
use crate::pages::Pages;
use ggml_plugin_sdk::{Buffer, BufferSlots, BufferType, Region, Result, Tensor};
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

pub struct RepackBufferType {
    pub engine: Arc<dyn Engine>,
}

impl BufferType for RepackBufferType {
    type Buffer = RepackBuffer;

    fn name(&self) -> String {
        "CPU_RS_REPACK".into()
    }

    fn allocate(&self, size: usize) -> Result<RepackBuffer> {
        Ok(RepackBuffer {
            pages: Pages::new(size)?,
            size,
            engine: self.engine.clone(),
            shared_groups: Mutex::default(),
        })
    }

    fn declare(&self, slots: &mut BufferSlots<Self>) {
        slots.serves(c"MUL_MAT", interleave::TYPES).serves(c"MUL_MAT_ID", interleave::TYPES);
    }
}

/// Whether a tensor lies in such a buffer. If so, whether the kernels can read it there.
pub fn repacked(tensor: Tensor<'_>) -> Option<bool> {
    let lanes = tensor.buffer_type()?.downcast::<RepackBufferType>()?.engine.lanes();
    let (owner, offset) = tensor.view_of().unwrap_or((tensor, 0));
    let layout = Interleaving::of(&owner.geometry(), lanes).filter(|_| owner.ty() == tensor.ty());
    Some(layout.is_some_and(|layout| layout.contains(&tensor.geometry(), offset)))
}

pub struct RepackBuffer {
    pages: Pages,
    size: usize,
    engine: Arc<dyn Engine>,
    /// Held while part of a group is touched: threads that load different bytes may meet in one.
    shared_groups: Mutex<()>,
}

/// Some bytes of one group.
struct Piece {
    layout: Interleaving,
    /// The group, in the buffer.
    group: Range<usize>,
    /// The bytes, in the plain group.
    part: Range<usize>,
    /// The bytes, in the transfer.
    data: Range<usize>,
}

impl RepackBuffer {
    /// Where a tensor's bytes really are. ggml only knows a fake address.
    pub fn address_of(tensor: Tensor<'_>) -> Result<*mut u8> {
        tensor.locate::<Self>().map(|(buffer, start)| buffer.pages.start().wrapping_add(start))
    }

    /// A region, group by group. `None` if its tensor is stored as it is.
    fn pieces(&self, region: Region<'_>) -> Option<impl Iterator<Item = Piece>> {
        let (owner, view_offset) = region.tensor.view_of().unwrap_or((region.tensor, 0));
        let layout = Interleaving::of(&owner.geometry(), self.engine.lanes())?;
        let (owner_start, size) = (region.tensor_start - view_offset, layout.group_bytes());
        let (start, end) = (view_offset + region.offset, view_offset + region.offset + region.len);
        Some((start / size * size..end).step_by(size).map(move |group| {
            let (from, to) = (start.max(group), end.min(group + size));
            let stored = owner_start + group;
            Piece {
                layout,
                group: stored..stored + size,
                part: from - group..to - group,
                data: from - start..to - start,
            }
        }))
    }

    fn place(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.end <= self.size, "a view reaches outside its buffer");
        std::ptr::slice_from_raw_parts_mut(self.pages.start().wrapping_add(range.start), range.len())
    }

    /// Lets `access` see a group in ggml's layout, and stores what it changed if it says so.
    fn with_plain_group(&self, piece: &Piece, access: impl FnOnce(&mut [u8]) -> bool) {
        let _guard = self.shared_groups.lock().unwrap_or_else(PoisonError::into_inner);
        let (packed, mut plain) = (self.place(piece.group.clone()), vec![0; piece.group.len()]);
        // SAFETY: other transfers within the group hold the lock, and ggml computes on no tensor that is being set.
        piece.layout.unpack(unsafe { &*packed }, &mut plain);
        if access(&mut plain[piece.part.clone()]) {
            // SAFETY: as above.
            self.engine.pack(piece.layout, &plain, unsafe { &mut *packed });
        }
    }
}

impl Buffer for RepackBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let Some(pieces) = self.pieces(region) else {
            // SAFETY: nothing else uses the bytes that are being set.
            unsafe { &mut *self.place(region.range()) }.copy_from_slice(data);
            return Ok(());
        };
        self.pages.populate(region.range());
        for piece in pieces {
            let data = &data[piece.data.clone()];
            if data.len() == piece.group.len() {
                // SAFETY: nothing else uses the bytes that are being set.
                self.engine.pack(piece.layout, data, unsafe { &mut *self.place(piece.group) });
            } else {
                self.with_plain_group(&piece, |part| {
                    part.copy_from_slice(data);
                    true
                });
            }
        }
        Ok(())
    }

    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()> {
        let Some(pieces) = self.pieces(region) else {
            // SAFETY: nothing writes the bytes that are being read.
            data.copy_from_slice(unsafe { &*self.place(region.range()) });
            return Ok(());
        };
        for piece in pieces {
            let data = &mut data[piece.data.clone()];
            if data.len() == piece.group.len() {
                // SAFETY: nothing writes the bytes that are being read.
                piece.layout.unpack(unsafe { &*self.place(piece.group) }, data);
            } else {
                self.with_plain_group(&piece, |part| {
                    data.copy_from_slice(part);
                    false
                });
            }
        }
        Ok(())
    }

    fn clear(&self, value: u8) -> Result<()> {
        // SAFETY: nothing else uses a buffer that is being cleared.
        unsafe { &mut *self.place(0..self.size) }.fill(value);
        Ok(())
    }
}
