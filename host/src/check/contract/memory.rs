//! Contract tests for buffers: they return exactly the bytes that were stored, and touch no other memory.

use super::{Subject, expect};
use crate::check::compare::same_bytes;
use crate::check::data::{Fill, bytes_for, random_bytes};
use crate::check::guarded::Guards;
use crate::check::report::Failure;
use crate::check::trial::Stop;
use crate::{BufferType, BufferUsage, Context, Error, Result, Tensor, Type, tensor_types};
use std::ops::Range;

/// A device tensor with guard margins, and a host copy of the bytes that it should hold.
pub(super) struct Mirror {
    context: Context,
    pub tensor: Tensor,
    pub bytes: Vec<u8>,
    guards: Guards,
}

impl Mirror {
    pub fn new(subject: &mut Subject<'_>, buffer_type: &BufferType, ty: Type, shape: &[usize]) -> Result<Self> {
        let (context, mut guards) = (Context::new(buffer_type.core()), Guards::default());
        let tensor = context.tensor(ty, shape)?;
        guards.place(std::slice::from_ref(&tensor), buffer_type, BufferUsage::Any)?;
        let bytes = match tensor.type_info().is_quantized() {
            true => bytes_for(&tensor, Fill::Blocks(1.0), &mut subject.rng),
            false => random_bytes(&mut subject.rng, tensor.bytes()),
        };
        tensor.write_bytes(0, &bytes)?;
        Ok(Self { context, tensor, bytes, guards })
    }

    fn of(subject: &mut Subject<'_>, ty: Type, shape: &[usize]) -> Result<Self> {
        Self::new(subject, subject.buffer_type, ty, shape)
    }

    pub fn verify(&self, after: &str) -> Result<(), Failure> {
        let mut read = vec![0; self.bytes.len()];
        self.tensor.read_bytes(0, &mut read)?;
        same_bytes(&format!("{} after {after}", self.tensor), &self.bytes, &read)?;
        self.guards.verify()
    }
}

/// Byte ranges to test: short ones at every alignment within a word, some at the tensor's ends, and some at random.
fn ranges(subject: &mut Subject<'_>, size: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = (0..4).flat_map(|start| (1..=5).map(move |length| start..start + length)).collect();
    ranges.extend([size - 1..size, size - 3..size, 1..size, 0..size - 1, size..size]);
    ranges.extend((0..8).map(|_| {
        let start = subject.rng.usize(..size);
        start..subject.rng.usize(start..=size)
    }));
    ranges
}

pub fn whole_set_and_get(subject: &mut Subject<'_>) -> Result<(), Stop> {
    for count in [1, 2, 3, 5, 63, 255, 4097, (1 << 20) + 3] {
        Mirror::of(subject, Type::I8, &[count])?.verify("a write")?;
    }
    let types = tensor_types(subject.device.core()).into_iter().filter(|info| info.can_decode());
    for info in types.chain([crate::type_info(subject.device.core(), Type::F32)?]) {
        Mirror::of(subject, info.ty(), &[3 * info.block_len(), 7])?.verify("a write")?;
    }
    Ok(())
}

pub fn partial_set_and_get(subject: &mut Subject<'_>) -> Result<(), Stop> {
    for ty in [Type::I8, Type::F16, Type::F32] {
        let mut mirror = Mirror::of(subject, ty, &[333, 3])?;
        for range in ranges(subject, mirror.bytes.len()) {
            // Offset the host slices by one byte, so that the host pointers are unaligned too.
            let (fresh, mut read) = (random_bytes(&mut subject.rng, range.len() + 1), vec![0x5a; range.len() + 5]);
            mirror.tensor.write_bytes(range.start, &fresh[1..])?;
            mirror.bytes[range.clone()].copy_from_slice(&fresh[1..]);
            mirror.verify(&format!("a write of bytes {range:?}"))?;
            mirror.tensor.read_bytes(range.start, &mut read[1..=range.len()])?;
            let expected = [&[0x5a], &fresh[1..], &[0x5a; 4]].concat();
            same_bytes(&format!("a read of bytes {range:?}, with one byte before and four after"), &expected, &read)?;
        }
    }
    Ok(())
}

/// Model loaders upload a tensor in chunks that do not respect quantization block boundaries.
pub fn quantized_set_in_pieces(subject: &mut Subject<'_>) -> Result<(), Stop> {
    for ty in [Type::Q4_0, Type::Q8_0, Type::Q4_K] {
        let mut mirror = Mirror::of(subject, ty, &[512, 9])?;
        mirror.bytes = bytes_for(&mirror.tensor, Fill::Blocks(1.0), &mut subject.rng);
        for (number, piece) in mirror.bytes.chunks(1024).enumerate() {
            mirror.tensor.write_bytes(number * 1024, piece)?;
        }
        mirror.verify("writes of 1024 bytes each")?;
    }
    Ok(())
}

pub fn set_through_view(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let mut mirror = Mirror::of(subject, Type::F16, &[101])?;
    let view = mirror.context.view(&mirror.tensor, &[30], &[], 14)?;
    let (fresh, mut read) = (random_bytes(&mut subject.rng, 50), vec![0; 60]);
    view.write_bytes(6, &fresh)?;
    mirror.bytes[20..70].copy_from_slice(&fresh);
    mirror.verify("a write through a view")?;
    view.read_bytes(0, &mut read)?;
    Ok(same_bytes("a read through a view", &mirror.bytes[14..74], &read)?)
}

pub fn memset(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let mut mirror = Mirror::of(subject, Type::F16, &[499])?;
    if !mirror.tensor.fills_itself() {
        return Err(Error::unsupported(subject.buffer_type.name(), "memset_tensor").into());
    }
    for (number, range) in ranges(subject, mirror.bytes.len()).into_iter().enumerate() {
        // Backends often have a separate code path for filling with zero.
        let value = if number % 3 == 0 { 0 } else { subject.rng.u8(1..) };
        mirror.tensor.fill_bytes(range.start, range.len(), value)?;
        mirror.bytes[range.clone()].fill(value);
        mirror.verify(&format!("a memset of bytes {range:?}"))?;
    }
    Ok(())
}

pub fn clear(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (context, bystander) = (Context::new(subject.device.core()), Mirror::of(subject, Type::I8, &[100])?);
    let tensors = [context.tensor(Type::I8, &[1001])?, context.tensor(Type::F32, &[70_001])?];
    let buffers = context.allocate(subject.buffer_type)?;
    for value in [0xa7, 0] {
        buffers.iter().try_for_each(|buffer| buffer.clear(value))?;
        for tensor in &tensors {
            let mut read = vec![!value; tensor.bytes()];
            tensor.read_bytes(0, &mut read)?;
            same_bytes(&format!("{tensor} after a clear"), &vec![value; read.len()], &read)?;
        }
    }
    Ok(bystander.verify("a clear of another buffer")?)
}

pub fn copy(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (own, host) = (subject.buffer_type, &BufferType::host(subject.device.core())?);
    for (ty, shape) in [(Type::F32, [100, 3]), (Type::F16, [33, 3]), (Type::I8, [7, 1]), (Type::Q4_0, [96, 3])] {
        for (from, to) in [(own, own), (host, own), (own, host)] {
            let (source, mut target) = (Mirror::new(subject, from, ty, &shape)?, Mirror::new(subject, to, ty, &shape)?);
            source.tensor.copy_to(&target.tensor)?;
            target.bytes.clone_from(&source.bytes);
            target.verify(&format!("a copy from {} to {}", from.name(), to.name()))?;
            source.verify("a copy from it")?;
        }
    }
    let mut mirror = Mirror::of(subject, Type::F16, &[200])?;
    let part = |offset| mirror.context.view(&mirror.tensor, &[41], &[], offset);
    part(2)?.copy_to(&part(204)?)?;
    mirror.bytes.copy_within(2..84, 204);
    Ok(mirror.verify("a copy between two views of it")?)
}

pub fn alignment(subject: &mut Subject<'_>) -> Result<(), Stop> {
    let (alignment, base_of) =
        (subject.buffer_type.alignment(), subject.device.core().api().ggml_backend_buffer_get_base);
    for size in [1, 33, 4097, 1 << 20] {
        let buffer = subject.buffer_type.allocate(size)?;
        expect(buffer.size() >= size, || format!("a buffer of {size} bytes says that it has {}", buffer.size()))?;
        // SAFETY: `buffer` was just allocated, and is alive during the call.
        let base = crate::ggml::runtime::call("giving a buffer's base", || unsafe { base_of(buffer.as_raw()) })?;
        expect(base.addr().is_multiple_of(alignment), || {
            format!("a buffer at {base:p} is not aligned to {alignment}")
        })?;
    }
    Ok(())
}

pub fn empty_tensors(subject: &mut Subject<'_>) -> Result<(), Stop> {
    subject.buffer_type.allocate(0)?.clear(0)?;
    for (ty, shape) in [(Type::F32, [0, 1]), (Type::F16, [8, 0]), (Type::Q4_0, [32, 0])] {
        let (first, second) = (Mirror::of(subject, ty, &shape)?, Mirror::of(subject, ty, &shape)?);
        first.tensor.fill_bytes(0, 0, 1)?;
        first.tensor.copy_to(&second.tensor)?;
        first.verify("a memset")?;
        second.verify("a copy")?;
    }
    Ok(())
}

/// A failed allocation in the vendor's runtime must return NULL rather than abort, and must leave the device usable.
pub fn impossible_allocation(subject: &mut Subject<'_>) -> Result<(), Stop> {
    match subject.buffer_type.allocate(1 << 60) {
        Err(Error::OutOfMemory { .. }) => {}
        other => expect(false, || format!("allocating 2^60 bytes gave {other:?}, not NULL"))?,
    }
    Ok(subject.buffer_type.allocate(1024).map(drop)?)
}
