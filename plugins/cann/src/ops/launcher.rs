//! The context that kernels run in. It launches aclnn operators, and supplies temporary arrays and constants.

use super::scratch::Constant;
use super::{RopeTables, Scratch, operand};
use crate::acl::{Address, Array, DataType, DeviceMemory, Operator, Operators, Prepared, Queue};
use crate::graph::Recordings;
use ggml_plugin_sdk::half::{bf16, f16};
use ggml_plugin_sdk::{Error, Result, Tensor};
use std::collections::hash_map::Entry;

/// When the pool has to grow while it holds this many bytes in idle blocks that are too small, it frees those first.
const MAX_STRANDED_BYTES: usize = 64 << 20;

pub struct Launcher<'a> {
    queue: &'a Queue,
    scratch: &'a mut Scratch,
    pub(super) rope_tables: &'a RopeTables<'a>,
    /// The stream's captured graphs, which must be destroyed before any scratch memory is freed. `None` during a
    /// capture, when memory can be neither allocated nor freed.
    recordings: Option<&'a mut Recordings>,
}

impl Operators for Launcher<'_> {
    fn queue(&self) -> &Queue {
        self.queue
    }

    fn submit(&mut self, operator: Prepared) -> Result<()> {
        self.scoped(|launcher| {
            let size = operator.workspace_size();
            let workspace = (size > 0).then(|| launcher.take(size)).transpose()?;
            operator.launch(launcher.queue, workspace)
        })
    }
}

fn needs_memory() -> Error {
    Error::failed("it needs new memory, which a capture cannot allocate")
}

impl<'a> Launcher<'a> {
    pub fn new(
        queue: &'a Queue,
        scratch: &'a mut Scratch,
        rope_tables: &'a RopeTables<'a>,
        recordings: Option<&'a mut Recordings>,
    ) -> Self {
        Self { queue, scratch, rope_tables, recordings }
    }

    /// Runs `work`, then returns the temporary arrays that it allocated to the pool.
    pub fn scoped(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let depth = self.scratch.pool.depth();
        let outcome = work(self);
        self.scratch.pool.rewind(depth);
        outcome
    }

    /// Allocates `len` bytes from the pool, growing it if needed. If the device is full or the pool is too fragmented,
    /// first destroys the captured graphs and frees the pool's idle memory.
    fn take(&mut self, len: usize) -> Result<Address> {
        let pool = &mut self.scratch.pool;
        if let Some(piece) = pool.take(len) {
            return Ok(piece);
        }
        let recordings = self.recordings.as_mut().ok_or_else(needs_memory)?;
        match (pool.stranded_bytes() < MAX_STRANDED_BYTES).then(|| pool.grow(len)) {
            None | Some(Err(Error::OutOfMemory(_))) => {
                self.queue.synchronize()?;
                recordings.clear();
                pool.trim();
                pool.grow(len)?;
            }
            Some(outcome) => outcome?,
        }
        Ok(pool.take(len).expect("the pool has grown"))
    }

    /// The array view of a tensor, which must not be quantized.
    pub fn array(&self, tensor: Tensor<'_>) -> Result<Array> {
        operand::array(tensor, self.queue.npu())
    }

    /// Allocates an uninitialized contiguous array, valid until the innermost [`scoped`](Self::scoped) call returns.
    pub fn temporary(&mut self, ty: DataType, shape: &[usize]) -> Result<Array> {
        Ok(Array::contiguous(self.take(ty.bytes(shape.iter().product()))?, ty, shape))
    }

    /// Waits for the queued work, then reads an I32 array. A capture cannot do this.
    pub fn download(&mut self, x: &Array) -> Result<Vec<i32>> {
        let x = self.make_contiguous(x, DataType::I32, x.shape())?;
        Ok(bytemuck::pod_collect_to_vec(&self.queue.download(&x)?))
    }

    /// Waits for the queued work, then writes `values` to a new temporary. A capture cannot do this.
    pub fn upload(&mut self, values: &[i32]) -> Result<Array> {
        let address = self.take(size_of_val(values))?;
        self.queue.upload(address, bytemuck::cast_slice(values))?;
        Ok(Array::contiguous(address, DataType::I32, &[values.len()]))
    }

    /// The device address of a constant. On the first use in this stream, uploads what `bytes` returns.
    pub(super) fn constant(&mut self, name: Constant, bytes: impl FnOnce() -> Vec<u8>) -> Result<Address> {
        match self.scratch.constants.entry(name) {
            Entry::Occupied(known) => Ok(known.get().start()),
            Entry::Vacant(_) if self.recordings.is_none() => Err(needs_memory()),
            Entry::Vacant(place) => {
                let bytes = bytes();
                let memory = DeviceMemory::new(self.queue.npu(), bytes.len())?;
                memory.write(0, &bytes)?;
                Ok(place.insert(memory).start())
            }
        }
    }

    /// A constant vector of `len` ones. `ty` must be a float type.
    pub fn ones(&mut self, ty: DataType, len: usize) -> Result<Array> {
        let kept = len.next_power_of_two();
        let address = self.constant(Constant::Ones { ty, len: kept }, || match ty {
            DataType::F16 => f16::ONE.to_ne_bytes().repeat(kept),
            DataType::BF16 => bf16::ONE.to_ne_bytes().repeat(kept),
            _ => 1_f32.to_ne_bytes().repeat(kept),
        })?;
        Ok(Array::contiguous(address, ty, &[len]))
    }

    /// Copies `source` to `target`, converting the type. The arrays must have the same shape, and may overlap.
    pub fn store(&mut self, target: &Array, source: &Array) -> Result<()> {
        if target == source {
            Ok(())
        } else if target.overlaps(source) {
            let copy = self.duplicate(source, source.ty())?;
            self.store(target, &copy)
        } else if target.ty() != source.ty() && target.is_contiguous() && self.queue.npu().toolkit_has(Operator::Cast) {
            self.cast(source, target.ty(), target)
        } else {
            self.assign(target, source)
        }
    }

    /// Copies `x` to a new contiguous temporary of type `ty`.
    pub fn duplicate(&mut self, x: &Array, ty: DataType) -> Result<Array> {
        let copy = self.temporary(ty, x.shape())?;
        self.store(&copy, x)?;
        Ok(copy)
    }

    /// Converts `x` to `ty` in a temporary, or returns `x` if it already has that type.
    pub fn converted(&mut self, x: &Array, ty: DataType) -> Result<Array> {
        if x.ty() == ty { Ok(x.clone()) } else { self.duplicate(x, ty) }
    }

    /// Returns `x` as a contiguous array of the given type and shape. Copies only if `x` is strided or of another type.
    pub fn make_contiguous(&mut self, x: &Array, ty: DataType, shape: &[usize]) -> Result<Array> {
        let packed = if x.ty() == ty && x.is_contiguous() { x.clone() } else { self.duplicate(x, ty)? };
        Ok(packed.reshaped(shape).expect("it has no gaps"))
    }

    /// Calls `compute` with an output array that aclnn accepts: contiguous, of type `ty`, and not overlapping `inputs`.
    /// That array is `out` if `out` qualifies. Otherwise it is a temporary, which is copied to `out` afterwards.
    pub fn with_output(
        &mut self,
        out: &Array,
        ty: DataType,
        inputs: &[&Array],
        compute: impl FnOnce(&mut Self, &Array) -> Result<()>,
    ) -> Result<()> {
        if out.ty() == ty && out.is_contiguous() && !inputs.iter().any(|input| input.overlaps(out)) {
            return compute(self, out);
        }
        let result = self.temporary(ty, out.shape())?;
        compute(self, &result)?;
        self.store(out, &result)
    }
}
