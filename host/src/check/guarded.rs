//! Allocates tensors with a guard margin on each side, to detect out-of-bounds writes.

use super::report::{Failure, FailureKind};
use crate::{BufferType, BufferUsage, Context, Result, Tensor, Type};

/// The fill byte. It reads as NaN in every float type, so an unwritten element or an out-of-bounds read corrupts the
/// result.
const UNWRITTEN: u8 = 0xff;
const MARGIN: usize = 256;

/// The guard margins of a set of tensors.
#[derive(Default)]
pub struct Guards(Vec<Guard>);

struct Guard {
    tensor: Tensor,
    /// The tensor with both margins, as plain bytes.
    surroundings: Tensor,
    /// The byte range of `surroundings` that the backend may write.
    reserved: std::ops::Range<usize>,
}

impl Guards {
    /// Allocates `tensors` in one buffer. The margins are not checked in an extra buffer type, whose repacked memory
    /// cannot be read as plain bytes.
    pub fn place(&mut self, tensors: &[Tensor], buffer_type: &BufferType, usage: BufferUsage) -> Result<()> {
        if tensors.is_empty() {
            return Ok(());
        }
        let aligned = |size: usize| size.next_multiple_of(buffer_type.alignment());
        let (context, margin) = (Context::new(buffer_type.core()), aligned(MARGIN));
        let (mut end, mut slots) = (0, Vec::new());
        for tensor in tensors {
            let reserved = margin..margin + buffer_type.size_of(tensor)?;
            let surroundings = context.tensor(Type::I8, &[aligned(reserved.end) + margin])?;
            let size =
                if buffer_type.is_extra() { surroundings.bytes() } else { buffer_type.size_of(&surroundings)? };
            slots.push((end, Guard { tensor: tensor.clone(), surroundings, reserved }));
            end += aligned(size);
        }
        let buffer = buffer_type.allocate(end)?;
        if !buffer_type.is_extra() {
            buffer.clear(UNWRITTEN)?;
        }
        for (start, guard) in slots {
            guard.tensor.place(&buffer, start + margin)?;
            if !buffer_type.is_extra() {
                guard.surroundings.place(&buffer, start)?;
                self.0.push(guard);
            }
        }
        // Set the usage after placing the tensors, in the same order as applications do.
        buffer.set_usage(usage);
        Ok(())
    }

    pub fn verify(&self) -> Result<(), Failure> {
        for Guard { tensor, surroundings, reserved } in &self.0 {
            let (mut before, mut after) = (vec![0; reserved.start], vec![0; surroundings.bytes() - reserved.end]);
            surroundings.read_bytes(0, &mut before)?;
            surroundings.read_bytes(reserved.end, &mut after)?;
            before.reverse();
            for (side, margin) in [("past the end", after), ("before the start", before)] {
                if let Some(first) = margin.iter().position(|&byte| byte != UNWRITTEN) {
                    let count = margin.iter().filter(|&&byte| byte != UNWRITTEN).count();
                    let message = format!("{count} bytes were written {side} of {tensor:?}, the nearest {first} away");
                    return Err(Failure::new(FailureKind::StrayWrite, message));
                }
            }
        }
        Ok(())
    }
}
