//! A matmul's activations, and the step that quantizes them once for all the matmuls that share them.

use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;
use crate::kernels::matmul::Kernel;
use crate::kernels::matmul::activations::Encoding;
use crate::ops::Planner;
use crate::plan::{Key, Plan, Slot, Span, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::RowDot;
use std::slice::from_raw_parts;

/// Quantizing an element costs about as much as this many elements of a simple elementwise operation.
const ENCODING_WORK: usize = 2;

/// Elements in a task for the stock plugin's quantizers. Some are scalar, so even one row is worth splitting up.
const STOCK_TASK_LEN: usize = 1024;

#[derive(Clone, Copy)]
pub struct Activations {
    pub floats: Strided,
    /// The workspace slot that holds the quantized rows, and their stride in bytes. `None` if the kernel reads F32.
    pub encoded: Option<(Slot, usize)>,
}

impl Activations {
    /// The memory that the matmul kernel reads.
    pub fn span(&self) -> Span {
        self.encoded.map_or_else(|| self.floats.span(), |(slot, _)| slot.span())
    }

    pub fn row(&self, worker: &Worker<'_>, row @ [i, j, k]: [usize; 3]) -> *mut u8 {
        let Some((slot, stride)) = self.encoded else { return self.floats.row(row) };
        let [_, rows, planes, _] = self.floats.shape();
        worker.slot::<u8>(slot).wrapping_add(((k * planes + j) * rows + i) * stride)
    }
}

impl<S: Isa> Planner<'_, '_, S> {
    pub(super) fn activations(&mut self, floats: Strided, kernel: &Kernel<S>) -> Activations {
        match *kernel {
            Kernel::Own { encoding: None, .. } => Activations { floats, encoded: None },
            Kernel::Own { encoding: Some(encoding), .. } => self.own_activations(floats, encoding),
            Kernel::Stock(kernel) => self.stock_activations(floats, kernel),
        }
    }

    fn own_activations(&mut self, floats: Strided, encoding: Encoding) -> Activations {
        let slot = match encoding {
            Encoding::Bytes => Slot::ByteActivations,
            Encoding::Guarded => Slot::GuardedActivations,
        };
        let (isa, [width, rows, planes, volumes]) = (self.isa, floats.shape());
        self.encode_once(floats, (slot, encoding.row_stride(width)), 0, |plan, activations| {
            let shape = [width * ENCODING_WORK, rows, planes, volumes];
            plan.add_rows(([floats.span()], slot.span()), shape, move |row, worker| {
                // SAFETY: the activations have contiguous F32 rows of `width`. `encode_once` reserves `row_stride`
                // bytes for each row in a page-aligned slot, and that stride is whole cache lines.
                unsafe { encoding.encode(isa, from_raw_parts(floats.row(row), width), activations.row(worker, row)) };
                Ok(())
            });
        })
    }

    fn stock_activations(&mut self, floats: Strided, kernel: RowDot) -> Activations {
        let (slot, width, blocks) = (Slot::StockActivations, floats.shape()[0], kernel.input());
        let (stride, len) =
            (blocks.row_bytes(width).next_multiple_of(CACHE_LINE), STOCK_TASK_LEN.next_multiple_of(blocks.block_len()));
        self.encode_once(floats, (slot, stride), blocks.ty().0 as usize, |plan, activations| {
            let pieces = width.div_ceil(len);
            plan.add(([floats.span()], slot.span()), floats.row_count() * pieces, move |task, worker| {
                let (row, first) = (floats.row_index(task / pieces), task % pieces * len);
                // SAFETY: the piece lies within a contiguous F32 row and is whole blocks. `encode_once` reserves
                // `stride` bytes for each row, and only this task writes this piece.
                unsafe {
                    let values = from_raw_parts(floats.row::<f32>(row).add(first), len.min(width - first));
                    kernel.encode(values, activations.row(worker, row).add(blocks.row_bytes(first)));
                }
                Ok(())
            });
        })
    }

    /// Calls `add_step` to fill the slot, unless it still holds these activations from an earlier matmul. `format`
    /// distinguishes the quantized types that share a slot.
    fn encode_once(
        &mut self,
        floats: Strided,
        (slot, stride): (Slot, usize),
        format: usize,
        add_step: impl FnOnce(&mut Plan, Activations),
    ) -> Activations {
        let (activations, mut key) = (Activations { floats, encoded: Some((slot, stride)) }, Key::default());
        key[..8].copy_from_slice([floats.shape(), floats.strides()].as_flattened());
        (key[8], key[9]) = (floats.start().addr(), format);
        if self.plan.holds(slot, &key) {
            self.counters.add(Counter::SharedInputs, 1);
        } else {
            self.plan.reserve(slot, floats.row_count() * stride);
            add_step(self.plan, activations);
            self.plan.remember(slot, key, [floats.span(), 0..0]);
        }
        activations
    }
}
