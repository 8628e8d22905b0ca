//! Ranking the registered devices, and selecting among them by index, type, name, id or description.

use super::drivers::Api;
use crate::text::escape;
use crate::{Backend, Device, Error, Result};
use ggml_plugin_abi::DeviceType;
use std::path::PathBuf;

const TIERS: [DeviceType; 4] = [DeviceType::Gpu, DeviceType::IntegratedGpu, DeviceType::Cpu, DeviceType::Accelerator];

/// A registered device.
#[derive(Clone, Debug)]
pub struct Listed {
    pub device: Device,
    pub label: String,
    /// The backend that registered it. Unloading that backend removes the device.
    pub owner: Backend,
    pub plugin: Option<PathBuf>,
    pub preference: Option<usize>,
}

/// The devices, best first.
pub struct RankedDevices(pub Vec<Listed>);

impl RankedDevices {
    /// Orders devices by type, then by `--prefer`, then by registration. Memory size is ignored, since an integrated
    /// GPU reports all of the system's memory.
    pub fn new(mut devices: Vec<Listed>) -> Self {
        let all = Self(devices.clone());
        let tier = |kind| TIERS.iter().take_while(|tier| **tier != kind).count();
        devices.sort_by_cached_key(|listed| (tier(all.true_type(listed)), listed.preference.unwrap_or(usize::MAX)));
        Self(devices)
    }

    /// The device's type, except that a GPU is integrated if any backend says so. HIP calls an APU discrete.
    fn true_type(&self, listed: &Listed) -> DeviceType {
        let is_integrated = |other: &&Listed| other.device.device_type() == DeviceType::IntegratedGpu;
        match listed.device.device_type() {
            DeviceType::Gpu
                if self.0.iter().filter(is_integrated).any(|other| self.is_same_hardware(listed, other)) =>
            {
                DeviceType::IntegratedGpu
            }
            own => own,
        }
    }

    /// A higher-ranked device that is the same hardware as the one at `index`, going by their ids.
    pub fn same_as(&self, index: usize) -> Option<&Listed> {
        let listed = &self.0[index];
        self.0[..index].iter().find(|other| self.is_same_hardware(listed, other))
    }

    fn is_same_hardware(&self, a: &Listed, b: &Listed) -> bool {
        has_same_id(a, b) && self.has_unique_id(a) && self.has_unique_id(b)
    }

    /// Whether no other device of its backend has the same id. An id that several devices share identifies none of
    /// them.
    fn has_unique_id(&self, listed: &Listed) -> bool {
        self.0.iter().filter(|other| other.owner == listed.owner && has_same_id(listed, other)).count() == 1
    }

    /// Every device that `wanted` selects, with each piece of hardware once. The list is never empty.
    ///
    /// `wanted` is read in each of its possible senses in turn, and the first sense that selects a device counts.
    pub fn choose(&self, wanted: &str) -> Result<Vec<&Listed>> {
        let wanted = wanted.trim();
        let is = |text: &str| text.trim().to_lowercase() == wanted.to_lowercase();
        let is_index = !wanted.is_empty() && wanted.bytes().all(|byte| byte.is_ascii_digit());
        // An RPC backend is called `RPC[host:port]`, and `RPC` selects all of them.
        let is_backend = |name: &str| is(name) || name.split('[').next().is_some_and(is);
        let senses: [&dyn Fn() -> _; 10] = [
            &|| Vec::from_iter(wanted.parse().ok().filter(|_| is_index).and_then(|index: usize| self.0.get(index))),
            &|| self.matching(|listed| listed.label == wanted),
            &|| self.matching(|listed| is(self.true_type(listed).name())),
            &|| self.matching(|listed| is(listed.device.device_type().name())),
            &|| self.matching(|listed| is(&listed.label)),
            &|| self.matching(|listed| is(listed.device.name())),
            &|| self.matching(|listed| !wanted.is_empty() && listed.device.id().is_some_and(is)),
            &|| self.matching(|listed| !is_index && is_backend(listed.owner.name())),
            &|| Vec::from_iter(self.0.first().filter(|_| is("best"))),
            &|| self.matching(|_| is("all")),
        ];
        senses
            .iter()
            .map(|select| select())
            .find(|found| !found.is_empty())
            .map_or_else(|| self.described_by(wanted), Ok)
    }

    /// The one piece of hardware whose description contains `wanted`.
    fn described_by(&self, wanted: &str) -> Result<Vec<&Listed>> {
        let part = wanted.to_lowercase();
        let found = self
            .matching(|listed| may_be_description(&part) && listed.device.description().to_lowercase().contains(&part));
        let Some(&best) = found.first() else { return Err(self.no_device(wanted)) };
        // Without ids, equal descriptions from different backends count as one piece of hardware, as CPU variants are.
        let is_twin = |other: &&Listed| {
            let have_ids = best.device.id().is_some() && other.device.id().is_some();
            other.owner != best.owner
                && !have_ids
                && other.device.description().trim() == best.device.description().trim()
        };
        if found[1..].iter().all(is_twin) {
            return Ok(vec![best]);
        }
        let describe =
            |listed: &&Listed| escape(format_args!("{} ({})", listed.label, listed.device.description().trim()));
        Err(Error::AmbiguousDevice { wanted: wanted.into(), matching: found.iter().map(describe).collect() })
    }

    /// The devices that match, except those whose hardware a better matching device has too.
    fn matching(&self, matches: impl Fn(&Listed) -> bool) -> Vec<&Listed> {
        let is_kept = |&index: &usize| matches(&self.0[index]) && !self.same_as(index).is_some_and(&matches);
        (0..self.0.len()).filter(is_kept).map(|index| &self.0[index]).collect()
    }

    fn no_device(&self, wanted: &str) -> Error {
        let describe = |(index, listed): (usize, &Listed)| {
            escape(format_args!("{index}: {} ({})", listed.label, listed.device.device_type()))
        };
        Error::NoDevice { wanted: wanted.into(), available: self.0.iter().enumerate().map(describe).collect() }
    }
}

/// Whether a choice that selects nothing else may be part of a description. A type or a backend that is missing must
/// not select a device that merely mentions it, nor must an index that is out of range.
fn may_be_description(part: &str) -> bool {
    let is_like_index = part.len() < 3 && !part.starts_with(char::is_alphabetic);
    !is_like_index && Api::named(part).is_none() && TIERS.iter().all(|kind| kind.name() != part)
}

fn has_same_id(a: &Listed, b: &Listed) -> bool {
    a.device.id().zip(b.device.id()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}
