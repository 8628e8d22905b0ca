//! How well each device suits a model: which of its weights the device multiplies, and whether they fit its memory.

use super::Model;
use crate::os::resources::available_memory;
use crate::{Core, Device, DeviceReport, DeviceType, Error, Memory, Result, Shape, Type, type_info};
use serde::Serialize;
use std::collections::BTreeMap;

/// The context for which the KV cache is counted: Ollama's default, and the least to which llama.cpp shrinks it.
const USUAL_CONTEXT: u64 = 4096;

#[derive(Serialize)]
pub struct ModelReport {
    pub path: String,
    pub tensors: usize,
    /// The total size of all tensors.
    pub bytes: u64,
    /// The size of the weight matrices by type, largest first. Vectors such as norms and biases take no part in a
    /// matmul, and are left out.
    pub matrices: Vec<TypeShare>,
    pub kv_cache: KvCache,
    /// Why an application with this core will not load the file.
    pub refusal: Option<String>,
    pub devices: Vec<Suitability>,
}

#[derive(Serialize)]
pub struct TypeShare {
    #[serde(rename = "type")]
    pub name: String,
    pub bytes: u64,
}

/// The size of an F16 KV cache for the usual context, or for the model's own if that is shorter.
#[derive(Serialize)]
pub struct KvCache {
    pub tokens: u64,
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
    /// Whether all tensors and the KV cache fit its free memory. `None` when it reports none.
    pub fits: Option<bool>,
    /// The most tokens whose KV cache fits beside the tensors, up to the model's own limit.
    pub longest_context: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Kind {
    ty: Type,
    shape: Shape,
    are_experts: bool,
}

impl Model {
    pub fn report(&self, core: &'static Core, devices: &[DeviceReport]) -> Result<ModelReport> {
        let mut matrices = BTreeMap::<Kind, u64>::new();
        for tensor in self.tensors.iter().filter(|tensor| tensor.shape[1] > 1) {
            let kind = Kind { ty: tensor.ty, shape: tensor.shape, are_experts: tensor.are_experts() };
            *matrices.entry(kind).or_default() += tensor.bytes;
        }
        Ok(ModelReport {
            path: self.name.clone(),
            tensors: self.tensors.len(),
            bytes: self.bytes(),
            matrices: by_type(&matrices),
            kv_cache: self.kv_cache(),
            refusal: self.refusal(core),
            devices: devices.iter().map(|listed| self.suitability(listed, &matrices)).collect::<Result<_>>()?,
        })
    }

    /// Why an application with this core will not load the model. ggml refuses a whole file for one unknown type.
    pub fn refusal(&self, core: &'static Core) -> Option<String> {
        let mut unknown = BTreeMap::new();
        for tensor in self.tensors.iter().filter(|tensor| type_info(core, tensor.ty).is_err()) {
            unknown.entry(tensor.ty).or_insert_with(|| format!("{} (in {})", tensor.ty, tensor.name));
        }
        let (types, version) = (Vec::from_iter(unknown.into_values()).join(" or "), core.version());
        (!types.is_empty()).then(|| {
            format!(
                "the application will refuse {}, because ggml {version} has no tensors of {types}; \
                 the file is for a later release or a fork",
                self.name
            )
        })
    }

    /// Whether the tensors and the KV cache fit this much memory.
    pub fn fits(&self, memory: u64) -> bool {
        self.bytes().saturating_add(self.kv_cache().bytes) <= memory
    }

    fn suitability(&self, listed: &DeviceReport, matrices: &BTreeMap<Kind, u64>) -> Result<Suitability> {
        let mut declined = BTreeMap::new();
        for (&kind, &bytes) in matrices {
            if !multiplies(&listed.device, kind)? {
                declined.insert(kind, bytes);
            }
        }
        let free = usable_memory(listed.device_type, Memory { free: listed.memory_free, total: listed.memory_total });
        let context = |free: u64| free.saturating_sub(self.bytes()).checked_div(self.cache_bytes_per_token());
        Ok(Suitability {
            device: listed.label.clone(),
            share: 1.0 - declined.values().sum::<u64>() as f64 / matrices.values().sum::<u64>().max(1) as f64,
            unsupported: by_type(&declined),
            memory_free: free.unwrap_or(0) as usize,
            fits: free.map(|free| self.fits(free)),
            longest_context: free.and_then(context).map(|tokens| self.within_context(tokens)),
        })
    }

    fn kv_cache(&self) -> KvCache {
        let tokens = self.within_context(USUAL_CONTEXT);
        KvCache { tokens, bytes: self.cache_bytes_per_token().saturating_mul(tokens) }
    }

    fn within_context(&self, tokens: u64) -> u64 {
        self.metadata.parameter("context_length", 0).map_or(tokens, |longest| tokens.min(longest as u64))
    }
}

/// The memory that a device really has free, or `None` if that is unknown. A CPU reports all of the machine's memory
/// as free, and an integrated GPU shares it.
pub fn usable_memory(device_type: DeviceType, reported: Memory) -> Option<u64> {
    let free = (reported.total > 0).then_some(reported.free as u64);
    match device_type {
        DeviceType::Cpu => Some(available_memory()),
        DeviceType::IntegratedGpu => free.map(|free| free.min(available_memory())),
        _ => free,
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
