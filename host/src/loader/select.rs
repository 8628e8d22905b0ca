//! The order of devices, and choosing one.

use crate::text::escape;
use crate::{Backend, Device, Error, Result};
use ggml_plugin_abi::DeviceType;
use std::path::PathBuf;

/// A registered device.
#[derive(Clone, Debug)]
pub struct Listed {
    pub device: Device,
    pub label: String,
    /// The backend that it leaves with.
    pub owner: Backend,
    pub plugin: Option<PathBuf>,
    pub preference: Option<usize>,
}

/// The devices, best first.
pub struct Lineup(pub Vec<Listed>);

impl Lineup {
    /// Memory does not count: an integrated GPU reports all of the system's.
    pub fn new(mut devices: Vec<Listed>) -> Self {
        use DeviceType::*;
        let tier = |kind| [Gpu, IntegratedGpu, Cpu, Accelerator].iter().take_while(|tier| **tier != kind).count();
        devices.sort_by_key(|listed| (tier(listed.device.device_type()), listed.preference.unwrap_or(usize::MAX)));
        Self(devices)
    }

    /// The better device that is the same hardware.
    pub fn same_as(&self, index: usize) -> Option<&Listed> {
        let listed = &self.0[index];
        self.0[..index]
            .iter()
            .find(|other| has_same_id(listed, other) && self.id_counts(listed) && self.id_counts(other))
    }

    /// An id that one backend gives to several devices identifies none of them.
    fn id_counts(&self, listed: &Listed) -> bool {
        self.0.iter().filter(|other| other.owner == listed.owner && has_same_id(listed, other)).count() == 1
    }

    /// Every device that `wanted` means, with each piece of hardware once. Never empty.
    pub fn choose(&self, wanted: &str) -> Result<Vec<&Listed>> {
        let wanted = wanted.trim();
        let is = |text: &str| text.trim().to_lowercase() == wanted.to_lowercase();
        let all = |matches: &dyn Fn(&Listed) -> bool| {
            let found: Vec<_> = self.0.iter().enumerate().filter(|(_, listed)| matches(listed)).collect();
            let is_repeat = |index| self.same_as(index).is_some_and(matches);
            Vec::from_iter(found.into_iter().filter(|(index, _)| !is_repeat(*index)).map(|(_, listed)| listed))
        };
        let is_index = !wanted.is_empty() && wanted.bytes().all(|byte| byte.is_ascii_digit());
        let by_index =
            || Vec::from_iter(wanted.parse().ok().filter(|_| is_index).and_then(|index: usize| self.0.get(index)));
        let meanings: [&dyn Fn() -> _; 8] = [
            &by_index,
            &|| all(&|listed| listed.label == wanted),
            &|| all(&|listed| is(listed.device.device_type().name())),
            &|| all(&|listed| is(&listed.label)),
            &|| all(&|listed| is(listed.device.name())),
            &|| all(&|listed| !wanted.is_empty() && listed.device.id().is_some_and(is)),
            &|| {
                all(&|listed| {
                    !is_index && (is(listed.owner.name()) || listed.owner.name().split('[').next().is_some_and(is))
                })
            },
            &|| all(&|_| is("best") || is("all")).into_iter().take(if is("best") { 1 } else { usize::MAX }).collect(),
        ];
        meanings.iter().map(|meaning| meaning()).find(|found| !found.is_empty()).ok_or_else(|| {
            let describe = |(index, listed): (usize, &Listed)| {
                escape(format_args!("{index}: {} ({})", listed.label, listed.device.device_type()))
            };
            Error::NoDevice { wanted: wanted.into(), available: self.0.iter().enumerate().map(describe).collect() }
        })
    }
}

fn has_same_id(a: &Listed, b: &Listed) -> bool {
    a.device.id().zip(b.device.id()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
}
