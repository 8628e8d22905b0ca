//! A product's input, and the step that quantizes it once for all the products that read it.

use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::LINE;
use crate::kernels::matmul::Kernel;
use crate::kernels::matmul::inputs::Encoding;
use crate::ops::Planner;
use crate::plan::{Key, Plan, Slot, Span, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::RowDot;
use std::slice::from_raw_parts;

/// Quantizing an element costs about as much as this many of a simple operation.
const ENCODING_WORK: usize = 2;

/// Elements of a task for the stock plugin's encoders. Some are scalar, so even one row is worth sharing out.
const STOCK_TASK_LEN: usize = 1024;

#[derive(Clone, Copy)]
pub struct Input {
    pub floats: Strided,
    /// Where its quantized rows are, and their stride.
    pub encoded: Option<(Slot, usize)>,
}

impl Input {
    /// What the kernel reads.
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
    pub(super) fn input(&mut self, floats: Strided, kernel: &Kernel<S>) -> Input {
        match *kernel {
            Kernel::Own { encoding: None, .. } => Input { floats, encoded: None },
            Kernel::Own { encoding: Some(encoding), .. } => self.own_input(floats, encoding),
            Kernel::Stock(kernel) => self.stock_input(floats, kernel),
        }
    }

    fn own_input(&mut self, floats: Strided, encoding: Encoding) -> Input {
        let slot = match encoding {
            Encoding::Bytes => Slot::ByteInputs,
            Encoding::Guarded => Slot::GuardedInputs,
        };
        let (isa, [width, rows, planes, volumes]) = (self.isa, floats.shape());
        self.encode_once(floats, (slot, encoding.row_stride(width)), 0, |plan, input| {
            let shape = [width * ENCODING_WORK, rows, planes, volumes];
            plan.add_rows(([floats.span()], slot.span()), shape, move |row, worker| {
                // SAFETY: the input has this row, and the slot has room for it.
                unsafe { encoding.encode(isa, from_raw_parts(floats.row(row), width), input.row(worker, row)) };
                Ok(())
            });
        })
    }

    fn stock_input(&mut self, floats: Strided, kernel: RowDot) -> Input {
        let (slot, width, blocks) = (Slot::StockInputs, floats.shape()[0], kernel.input());
        let (stride, len) =
            (blocks.row_bytes(width).next_multiple_of(LINE), STOCK_TASK_LEN.next_multiple_of(blocks.block_len()));
        self.encode_once(floats, (slot, stride), blocks.ty().0 as usize, |plan, input| {
            let pieces = width.div_ceil(len);
            plan.add(([floats.span()], slot.span()), floats.row_count() * pieces, move |task, worker| {
                let (row, first) = (floats.row_index(task / pieces), task % pieces * len);
                // SAFETY: the input has this row, the slot has room for it, and a piece is whole blocks.
                unsafe {
                    let values = from_raw_parts(floats.row::<f32>(row).add(first), len.min(width - first));
                    kernel.encode(values, input.row(worker, row).add(blocks.row_bytes(first)));
                }
                Ok(())
            });
        })
    }

    /// Adds the step that fills a slot, unless an earlier product left this input there, in this one of its `format`s.
    fn encode_once(
        &mut self,
        floats: Strided,
        (slot, stride): (Slot, usize),
        format: usize,
        add_step: impl FnOnce(&mut Plan, Input),
    ) -> Input {
        let (input, mut key) = (Input { floats, encoded: Some((slot, stride)) }, Key::default());
        key[..8].copy_from_slice([floats.shape(), floats.strides()].as_flattened());
        (key[8], key[9]) = (floats.start().addr(), format);
        if self.plan.holds(slot, &key) {
            self.counters.add(Counter::SharedInputs, 1);
        } else {
            self.plan.reserve(slot, floats.row_count() * stride);
            add_step(self.plan, input);
            self.plan.remember(slot, key, [floats.span(), 0..0]);
        }
        input
    }
}
