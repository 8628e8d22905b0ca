//! How well each device suits a model, from the model's header alone.

pub(crate) mod gguf;

use crate::{Core, Device, DeviceReport, Error, Result, Shape, Type};
use gguf::Weights;
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A model file cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{} {fault}", path.display())]
pub struct ModelError {
    path: PathBuf,
    fault: gguf::Fault,
}

#[derive(Serialize)]
pub struct ModelReport {
    pub path: String,
    pub tensors: usize,
    /// The total size of all tensors.
    pub bytes: u64,
    /// The size of the weight matrices by type, largest first. Vectors such as norms and biases take no part in a
    /// matmul, and are left out.
    pub matrices: Vec<TypeShare>,
    pub devices: Vec<Suitability>,
}

#[derive(Serialize)]
pub struct TypeShare {
    #[serde(rename = "type")]
    pub name: String,
    pub bytes: u64,
}

#[derive(Serialize)]
pub struct Suitability {
    pub device: String,
    /// The share of the weight matrices, by size, for which the device supports a matmul, from 0 to 1.
    pub share: f64,
    /// The matrices for which it does not, by type.
    pub unsupported: Vec<TypeShare>,
    pub memory_free: usize,
    /// Whether all tensors fit its free memory. `None` when it reports none.
    pub fits: Option<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    ty: Type,
    shape: Shape,
    /// These are MoE experts, which need MUL_MAT_ID. Only the tensor's name tells them from a batch of ordinary
    /// matrices.
    are_experts: bool,
}

pub struct Model {
    path: PathBuf,
    tensors: Vec<Weights>,
}

impl Model {
    /// Reads a file, or all files of a split model.
    pub fn read(path: &Path, core: &'static Core) -> Result<Self, ModelError> {
        let read = |path: &Path| gguf::read(path, core).map_err(|fault| ModelError { path: path.into(), fault });
        let gguf::Gguf { mut tensors, files } = read(path)?;
        if files > 1 {
            let unnamed = || {
                let fault =
                    format!("it is one of {files} files, but its name does not end in -00001-of-{files:05}.gguf");
                ModelError { path: path.into(), fault: gguf::Fault::Damaged(fault) }
            };
            tensors.clear();
            for number in 1..=files {
                tensors.extend(read(&sibling(path, number, files).ok_or_else(unnamed)?)?.tensors);
            }
        }
        Ok(Self { path: path.into(), tensors })
    }

    pub fn report(&self, devices: &[DeviceReport]) -> Result<ModelReport> {
        let mut matrices = BTreeMap::<Kind, u64>::new();
        for tensor in self.tensors.iter().filter(|tensor| tensor.shape[1] > 1) {
            let are_experts = tensor.shape[2] > 1 && tensor.name.contains("exps");
            *matrices.entry(Kind { ty: tensor.ty, shape: tensor.shape, are_experts }).or_default() += tensor.bytes;
        }
        let (bytes, total) = (self.tensors.iter().map(|tensor| tensor.bytes).sum(), matrices.values().sum::<u64>());
        let judge = |listed: &DeviceReport| {
            let mut declined = BTreeMap::new();
            for (&kind, &bytes) in &matrices {
                if !multiplies(&listed.device, kind)? {
                    declined.insert(kind, bytes);
                }
            }
            Ok(Suitability {
                device: listed.label.clone(),
                share: 1.0 - declined.values().sum::<u64>() as f64 / total.max(1) as f64,
                unsupported: by_type(&declined),
                memory_free: listed.memory_free,
                fits: (listed.memory_total > 0).then_some(bytes <= listed.memory_free as u64),
            })
        };
        let (path, devices) = (self.path.display().to_string(), devices.iter().map(judge).collect::<Result<_>>()?);
        Ok(ModelReport { path, tensors: self.tensors.len(), bytes, matrices: by_type(&matrices), devices })
    }
}

/// Whether the device supports a matmul with such weights in any of its buffer types. llama.cpp asks the same when it
/// places weights.
fn multiplies(device: &Device, Kind { ty, shape, are_experts }: Kind) -> Result<bool> {
    for buffer_type in [device.buffer_type()?].into_iter().chain(device.extra_buffer_types()?) {
        match device.multiplies_as(are_experts, ty, &shape, &buffer_type) {
            Ok(false) | Err(Error::Unsupported { .. } | Error::Invalid { .. }) => {}
            answer => return answer,
        }
    }
    Ok(false)
}

fn by_type(matrices: &BTreeMap<Kind, u64>) -> Vec<TypeShare> {
    let mut types = BTreeMap::<Type, u64>::new();
    matrices.iter().for_each(|(kind, bytes)| *types.entry(kind.ty).or_default() += bytes);
    let mut shares: Vec<_> = types.into_iter().map(|(ty, bytes)| TypeShare { name: ty.to_string(), bytes }).collect();
    shares.sort_by_key(|share| std::cmp::Reverse(share.bytes));
    shares
}

/// The path of another part of a split model: `model-00002-of-00003.gguf` from `model-00001-of-00003.gguf`.
fn sibling(path: &Path, number: u16, files: u16) -> Option<PathBuf> {
    let ending = format!("-of-{files:05}.gguf");
    let (stem, _) = path.file_name()?.to_str()?.strip_suffix(&ending)?.rsplit_once('-')?;
    Some(path.with_file_name(format!("{stem}-{number:05}{ending}")))
}
