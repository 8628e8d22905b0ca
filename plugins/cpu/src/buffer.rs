//! `CPU_RS_REPACK`, the extra buffer type that stores weights interleaved for the matmul kernels.
//!
//! Weights are repacked when written and unpacked when read, so the application only ever sees ggml's own layout.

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

/// `None` if the tensor is not in a repack buffer. Otherwise, whether the matmul kernels can read it there: it must be
/// stored interleaved, and a view must consist of whole row groups.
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
    /// Held while a transfer accesses only part of a row group. Threads that load different byte ranges may share a
    /// group, and each of them rewrites the whole group.
    shared_groups: Mutex<()>,
}

/// The part of a read or write that falls into one row group.
struct Piece {
    layout: Interleaving,
    /// The whole group's byte range in the buffer.
    group: Range<usize>,
    /// The transferred bytes' range within the group, in ggml's layout.
    part: Range<usize>,
    /// The same bytes' range within the application's data.
    data: Range<usize>,
}

impl RepackBuffer {
    /// The real address of a tensor's data. The `data` pointer that ggml holds for this buffer type is a placeholder.
    pub fn address_of(tensor: Tensor<'_>) -> Result<*mut u8> {
        tensor.locate::<Self>().map(|(buffer, start)| buffer.pages.start().wrapping_add(start))
    }

    /// Splits a region at the boundaries of row groups. `None` if the tensor is not stored interleaved.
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

    /// A pointer to a byte range of the buffer. Panics if the range ends outside the buffer.
    fn bytes_at(&self, range: Range<usize>) -> *mut [u8] {
        assert!(range.end <= self.size, "a view reaches outside its buffer");
        std::ptr::slice_from_raw_parts_mut(self.pages.start().wrapping_add(range.start), range.len())
    }

    /// Unpacks a row group and passes the piece's bytes to `access`. Repacks the group if `access` returns true.
    fn with_plain_group(&self, piece: &Piece, access: impl FnOnce(&mut [u8]) -> bool) {
        let _guard = self.shared_groups.lock().unwrap_or_else(PoisonError::into_inner);
        let (packed, mut plain) = (self.bytes_at(piece.group.clone()), vec![0; piece.group.len()]);
        // SAFETY: `bytes_at` checked the range. Transfers to the rest of this group hold the lock, and ggml does not
        // compute with a tensor while it is being written.
        piece.layout.unpack(unsafe { &*packed }, &mut plain);
        if access(&mut plain[piece.part.clone()]) {
            // SAFETY: the lock is still held, and the shared reference that `unpack` used has ended.
            self.engine.pack(piece.layout, &plain, unsafe { &mut *packed });
        }
    }
}

impl Buffer for RepackBuffer {
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()> {
        let Some(pieces) = self.pieces(region) else {
            // SAFETY: `bytes_at` checked the range, and ggml lets nothing else access bytes that are being written.
            unsafe { &mut *self.bytes_at(region.range()) }.copy_from_slice(data);
            return Ok(());
        };
        self.pages.populate(region.range());
        for piece in pieces {
            let data = &data[piece.data.clone()];
            if data.len() == piece.group.len() {
                // SAFETY: `bytes_at` checked the range. This write covers the whole group, and ggml lets nothing else
                // access bytes that are being written.
                self.engine.pack(piece.layout, data, unsafe { &mut *self.bytes_at(piece.group) });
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
            // SAFETY: `bytes_at` checked the range, and ggml lets nothing write bytes that are being read.
            data.copy_from_slice(unsafe { &*self.bytes_at(region.range()) });
            return Ok(());
        };
        for piece in pieces {
            let data = &mut data[piece.data.clone()];
            if data.len() == piece.group.len() {
                // SAFETY: `bytes_at` checked the range. This read covers the whole group, and ggml lets nothing write
                // bytes that are being read.
                piece.layout.unpack(unsafe { &*self.bytes_at(piece.group) }, data);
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
        // SAFETY: the range is the whole buffer, which ggml does not otherwise use while clearing it.
        unsafe { &mut *self.bytes_at(0..self.size) }.fill(value);
        Ok(())
    }
}
