//! Which devices to test or measure.

use crate::{Device, DeviceReport, DeviceType, Error, Host, Origin, PluginReport, Report, Result, Verdict};
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::Backend as _;

#[derive(Clone, Debug)]
pub enum Choice {
    /// The devices of the plugins that were named, or else the best device.
    Usual,
    Devices(Vec<String>),
    AllVariants,
}

pub fn is_reference(device: &DeviceReport) -> bool {
    device.backend == ReferenceBackend::NAME
}

pub fn plugin_of<'a>(loaded: &'a Report, device: &DeviceReport) -> Option<&'a PluginReport> {
    loaded.plugins.iter().find(|plugin| Some(&plugin.path) == device.plugin.as_ref())
}

/// `gpu` means every GPU. `cpu` means the best variant, although all are loaded.
fn select(host: &Host, wanted: &str) -> Result<Vec<Device>> {
    let mut selected = host.select_all(wanted)?;
    let mut cpus = 0..;
    selected.retain(|device| device.device_type() != DeviceType::Cpu || cpus.next() == Some(0));
    Ok(selected)
}

impl Choice {
    /// Never empty.
    pub fn among<'a>(&self, host: &Host, loaded: &'a Report) -> Result<Vec<&'a DeviceReport>> {
        let devices = |keep: &dyn Fn(&DeviceReport) -> bool| Vec::from_iter(loaded.devices.iter().filter(|d| keep(d)));
        let mut chosen = match self {
            Self::Devices(wanted) => {
                let selected = wanted.iter().map(|wanted| select(host, wanted)).collect::<Result<Vec<_>>>()?.concat();
                return Ok(devices(&|listed| selected.contains(&listed.device)));
            }
            Self::AllVariants => {
                refuse_lost(loaded, |plugin| plugin.family == "cpu" && plugin.verdict.is_fault())?;
                devices(&|device| device.device_type == DeviceType::Cpu && !is_reference(device))
            }
            Self::Usual => {
                // Testing some other device in its place would pass for the wrong reason.
                let is_fine = |plugin: &PluginReport| matches!(plugin.verdict, Verdict::Loaded | Verdict::Outranked);
                let is_ours = |plugin: &PluginReport| plugin.origin == Origin::BuiltIn && plugin.verdict.is_fault();
                refuse_lost(loaded, |plugin| (plugin.details.is_named && !is_fine(plugin)) || is_ours(plugin))?;
                devices(&|device| plugin_of(loaded, device).is_some_and(|plugin| plugin.details.is_named))
            }
        };
        if chosen.is_empty() && matches!(self, Self::Usual) {
            if let Some(idle) = loaded.plugins.iter().find(|plugin| plugin.details.is_named) {
                let reason = idle.reason.as_deref().unwrap_or("it finds no device");
                return Err(Error::backend(idle.path.display().to_string(), reason));
            }
            chosen.extend(loaded.devices.iter().find(|device| !is_reference(device)));
        }
        if chosen.is_empty() {
            let wanted = if matches!(self, Self::Usual) { "best" } else { "cpu" };
            let available = loaded.devices.iter().map(|device| device.label.clone()).collect();
            return Err(Error::NoDevice { wanted: wanted.into(), available });
        }
        Ok(chosen)
    }
}

fn refuse_lost(loaded: &Report, is_lost: impl Fn(&PluginReport) -> bool) -> Result<()> {
    let Some(lost) = loaded.plugins.iter().find(|plugin| is_lost(plugin)) else { return Ok(()) };
    let reason = format!("{}: {}", lost.verdict, lost.reason.as_deref().unwrap_or_default());
    Err(Error::backend(lost.path.display().to_string(), reason))
}
