//! A replica's weights, each in the buffer type that llama.cpp would choose for it.

use crate::app::model::Layer;
use crate::app::model::gguf::Weights;
use crate::check::data::{Fill, bytes_for, generator};
use crate::os::resources::prefer_huge_pages;
use crate::{Buffer, BufferType, Context, Device, Error, Result, Tensor, Type};
use std::collections::BTreeMap;

/// The blocks after which the weights repeat. It is prime, so that neighbouring rows and experts differ.
const PERIOD: usize = 4099;
/// About the magnitude of trained weights. Each layer then changes its input only a little, so tokens stay distinct.
const MAGNITUDE: f32 = 0.03;

/// A layer with a tensor for each of its matrices.
pub struct Loaded {
    pub layer: Layer,
    pub tensors: BTreeMap<String, Tensor>,
}

pub struct Loader {
    /// Each buffer type in order of preference, with its device and the tensors that it is to hold.
    homes: Vec<(Device, BufferType, Context)>,
}

impl Loader {
    pub fn new(homes: Vec<(Device, BufferType)>) -> Self {
        let with_context = |(device, buffer_type): (Device, BufferType)| {
            let context = Context::new(device.core());
            (device, buffer_type, context)
        };
        Self { homes: homes.into_iter().map(with_context).collect() }
    }

    pub fn layer(&mut self, layer: &Layer) -> Result<Loaded> {
        let tensors = layer.matrices.iter().map(|(name, matrix)| Ok((name.clone(), self.matrix(matrix)?)));
        Ok(Loaded { layer: layer.clone(), tensors: tensors.collect::<Result<_>>()? })
    }

    /// Makes the tensor in the first buffer type from which its device can multiply it.
    pub fn matrix(&mut self, matrix: &Weights) -> Result<Tensor> {
        for (device, buffer_type, context) in &self.homes {
            if device.multiplies_as(matrix.are_experts(), matrix.ty, &matrix.shape, buffer_type)? {
                return context.tensor(matrix.ty, &matrix.shape);
            }
        }
        Err(Error::unsupported("the CPU backend", format!("a matmul with {}, which is {}", matrix.name, matrix.ty)))
    }

    /// Allocates and fills the tensors, and returns the names of the buffer types that hold any.
    pub fn fill(self) -> Result<Vec<String>> {
        let (mut patterns, mut used) = (BTreeMap::<Type, Vec<u8>>::new(), Vec::new());
        for (_, buffer_type, context) in self.homes.iter().filter(|(.., context)| !context.tensors().is_empty()) {
            let buffers = context.allocate_weights(buffer_type)?;
            buffers
                .iter()
                .filter(|_| buffer_type.is_host() && !buffer_type.is_extra())
                .try_for_each(like_mapped_file)?;
            for tensor in context.tensors() {
                let pattern = patterns.entry(tensor.ty()).or_default();
                if pattern.len() < tensor.bytes() {
                    *pattern = pattern_for(&tensor)?;
                }
                tensor.write_bytes(0, &pattern[..tensor.bytes()])?;
            }
            used.push(buffer_type.name().to_owned());
        }
        Ok(used)
    }
}

/// llama.cpp maps the weights that it does not repack from the file, and Linux can map its page cache in huge pages.
/// On small pages a stock backend generates about a tenth slower, which would overstate the gain from ours.
fn like_mapped_file(buffer: &Buffer) -> Result<()> {
    let base = buffer.buffer_type().core().api().ggml_backend_buffer_get_base;
    // SAFETY: the handle keeps the buffer alive.
    let start = crate::call("giving a buffer's address", || unsafe { base(buffer.as_raw()) })?;
    prefer_huge_pages(start.cast(), buffer.size());
    Ok(())
}

/// Random blocks of the tensor's type, at least as many as it holds.
fn pattern_for(tensor: &Tensor) -> Result<Vec<u8>> {
    let period = Context::new(tensor.core()).tensor(tensor.ty(), &[PERIOD * tensor.type_info().block_len()])?;
    let bytes = bytes_for(&period, Fill::Blocks(MAGNITUDE), &mut generator(0, "weights"));
    Ok(bytes.repeat(tensor.bytes().div_ceil(bytes.len())))
}
