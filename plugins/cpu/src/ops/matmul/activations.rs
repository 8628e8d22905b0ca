//! A matmul's activations, and the step that quantizes them once for all the matmuls that share them.

use crate::counters::Counter;
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;
use crate::kernels::convert::{F16, widen};
use crate::kernels::matmul::activations::{Corrections, Encoding};
use crate::kernels::matmul::{Input, Kernel};
use crate::ops::Planner;
use crate::plan::{Key, Plan, Slot, Span, Worker};
use crate::strided::Strided;
use ggml_plugin_sdk::{RowDot, Type};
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
            _ if floats.ty() == Type::F16 => self.widened_activations(floats),
            Kernel::Own(kernel) => match kernel.input {
                Input::Floats => Activations { floats, encoded: None },
                Input::Quantized(encoding) => self.own_activations(floats, encoding),
                #[cfg(target_arch = "x86_64")]
                Input::Bf16 => self.bf16_activations(floats),
            },
            Kernel::Stock(kernel) => self.stock_activations(floats, kernel),
        }
    }

    /// For F16 activations, which are accepted only with weights whose kernel reads F32.
    fn widened_activations(&mut self, halves: Strided) -> Activations {
        let (isa, slot, width) = (self.isa, Slot::WidenedActivations, halves.shape()[0]);
        self.encode_once(halves, (slot, width * size_of::<f32>()), 0, |plan, activations| {
            plan.add_rows(([halves.span()], slot.span()), halves.shape(), move |row, worker| {
                // SAFETY: the rows are contiguous F16, and `encode_once` reserves `width` floats for each.
                unsafe { widen::<S, F16>(isa, halves.row(row), activations.row(worker, row).cast(), width) };
                Ok(())
            });
        })
    }

    fn own_activations(&mut self, floats: Strided, encoding: Encoding) -> Activations {
        let is_unbiased = matches!(encoding.corrections, Corrections::Floats(_));
        let slot = if is_unbiased { Slot::Activations } else { Slot::BiasedActivations };
        let (isa, [width, rows, planes, volumes]) = (self.isa, floats.shape());
        self.encode_once(floats, (slot, encoding.row_stride(width)), encoding.id(), |plan, activations| {
            let shape = [width * ENCODING_WORK, rows, planes, volumes];
            plan.add_rows(([floats.span()], slot.span()), shape, move |row, worker| {
                // SAFETY: the activations have contiguous F32 rows of `width`. `encode_once` reserves `row_stride`
                // bytes for each row in a page-aligned slot, and that stride is whole cache lines.
                unsafe { encoding.encode(isa, from_raw_parts(floats.row(row), width), activations.row(worker, row)) };
                Ok(())
            });
        })
    }

    #[cfg(target_arch = "x86_64")]
    fn bf16_activations(&mut self, floats: Strided) -> Activations {
        use ggml_plugin_sdk::Type;
        let (isa, slot, width) = (self.isa, Slot::OtherActivations, floats.shape()[0]);
        // An odd number of cache lines, so that rows do not map to the same cache sets.
        let stride = ((width + 1).div_ceil(CACHE_LINE / size_of::<u16>()) | 1) * CACHE_LINE;
        // The stock kernels' activations share the slot, and have no zero after their end.
        self.encode_once(floats, (slot, stride), usize::MAX, |plan, activations| {
            plan.add_rows(([floats.span()], slot.span()), floats.shape(), move |row, worker| {
                // SAFETY: the activations have contiguous F32 rows of `width`. `encode_once` reserves `stride` bytes for
                // each row, which hold one more BF16 than that.
                unsafe {
                    let to = activations.row(worker, row);
                    crate::kernels::convert::narrow(isa, floats.row(row), Type::BF16, to, width);
                    to.cast::<u16>().add(width).write(0);
                }
                Ok(())
            });
        })
    }

    fn stock_activations(&mut self, floats: Strided, kernel: RowDot) -> Activations {
        let (slot, width, blocks) = (Slot::OtherActivations, floats.shape()[0], kernel.input());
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
