//! Moving tensor data between the window and the plugin's buffers.

use super::buffers::Buffers;
use super::plugin::Plugin;
use super::streams::Streams;
use super::tensors::Tensors;
use crate::protocol::window::Window;
use crate::protocol::{Checked, Piece, Span, Storage, require};
use ggml_plugin_sdk::abi::sys;

pub struct Transfers {
    plugin: &'static Plugin,
    window: &'static Window,
    /// A transfer that the plugin must get whole, while its pieces cross.
    whole: Vec<u8>,
}

impl Transfers {
    pub fn new(plugin: &'static Plugin, window: &'static Window) -> Self {
        Self { plugin, window, whole: Vec::new() }
    }

    pub fn write(&mut self, piece: &Piece, batch: u32, buffers: &mut Buffers) -> Checked {
        let (Piece { span, start, data }, set) = (piece, self.plugin.api.ggml_backend_tensor_set);
        let tensors = buffers.build(&span.tensors)?;
        if !self.must_join(piece, &tensors, buffers)? {
            let source = self.window.data(batch, data);
            // SAFETY: the piece was checked to lie inside the tensor and the window.
            return modify(&tensors, buffers, || unsafe {
                set(tensors.get(0), source.cast(), span.offset + start, data.len())
            });
        }
        self.window.read_data(batch, data.start, self.part_of_whole(piece)?);
        if start + data.len() < span.len {
            return Ok(());
        }
        let whole = std::mem::take(&mut self.whole);
        // SAFETY: the span was checked to lie inside the tensor, and `whole` has its length.
        modify(&tensors, buffers, || unsafe { set(tensors.get(0), whole.as_ptr().cast(), span.offset, span.len) })
    }

    pub fn read(&mut self, piece: &Piece, batch: u32, buffers: &mut Buffers, streams: &mut Streams) -> Checked {
        let (Piece { span, start, data }, api) = (piece, self.plugin.api);
        let tensors = buffers.build(&span.tensors)?;
        let (tensor, target) = (tensors.get(0), self.window.data(batch, data).cast());
        if !self.must_join(piece, &tensors, buffers)? {
            let buffer_type = buffers.buffer_type_of(tensors.buffers[0].0)?;
            // SAFETY: the piece was checked to lie inside the tensor and the window. A queued read keeps its tensors,
            // and finishes before the batch does.
            unsafe {
                match streams.queue_behind_graph(buffer_type, tensors) {
                    Ok(stream) => {
                        (api.ggml_backend_tensor_get_async)(stream, tensor, target, span.offset + start, data.len())
                    }
                    Err(_tensors) => (api.ggml_backend_tensor_get)(tensor, target, span.offset + start, data.len()),
                }
            }
            return Ok(());
        }
        self.part_of_whole(piece)?;
        if *start == 0 {
            streams.finish();
            // SAFETY: the span was checked to lie inside the tensor, and `whole` has its length.
            unsafe { (api.ggml_backend_tensor_get)(tensor, self.whole.as_mut_ptr().cast(), span.offset, span.len) };
        }
        self.window.write_data(batch, data.start, &self.whole[*start..][..data.len()]);
        if start + data.len() == span.len {
            self.whole = Vec::new();
        }
        Ok(())
    }

    pub fn fill(&self, span: &Span, value: u8, buffers: &mut Buffers) -> Checked {
        let (tensors, api) = (buffers.build(&span.tensors)?, self.plugin.api);
        let tensor = tensors.get(0);
        // SAFETY: the span was checked to lie inside the tensor, whose buffer is live. `memset_tensor` has the same
        // offset in every layout.
        modify(&tensors, buffers, || unsafe {
            match (*(*tensor).buffer.cast::<sys::ggml_backend_buffer_a>()).iface.memset_tensor {
                Some(_) => (api.ggml_backend_tensor_memset)(tensor, value, span.offset, span.len),
                // The slot is optional, and a core before 1.0.0 aborts without it.
                None => {
                    (api.ggml_backend_tensor_set)(tensor, vec![value; span.len].as_ptr().cast(), span.offset, span.len)
                }
            }
        })
    }

    pub fn copy(&self, source: &Span, target: &Span, buffers: &mut Buffers) -> Checked {
        let (source, target) = (buffers.build(&source.tensors)?, buffers.build(&target.tensors)?);
        // SAFETY: both tensors lie inside their buffers, and were checked to have the same layout.
        modify(&target, buffers, || unsafe { (self.plugin.api.ggml_backend_tensor_copy)(source.get(0), target.get(0)) })
    }

    /// Whether the piece is only part of a transfer that the plugin must get whole.
    fn must_join(&self, piece: &Piece, tensors: &Tensors, buffers: &mut Buffers) -> Checked<bool> {
        let storage = self.plugin.description.buffer_types[buffers.buffer_type_of(tensors.buffers[0].0)?].storage;
        Ok(storage == Storage::Opaque && piece.data.len() < piece.span.len)
    }

    fn part_of_whole(&mut self, Piece { span, start, data }: &Piece) -> Checked<&mut [u8]> {
        if *start == 0 {
            self.whole = vec![0; span.len];
        }
        require(self.whole.len() == span.len, "a transfer lacks its first piece")?;
        Ok(&mut self.whole[*start..][..data.len()])
    }
}

/// Runs a write. A backend that repacks the data may replace the owner's `extra`, which graphs have copied.
fn modify(tensors: &Tensors, buffers: &mut Buffers, write: impl FnOnce()) -> Checked {
    let extras = || Vec::from_iter(tensors.objects.iter().map(|object| object.extra()));
    let before = extras();
    write();
    if extras() == before { Ok(()) } else { buffers.revise(tensors.buffers[0].0) }
}
