//! Chooses the devices to test or benchmark. A device that the user names is never replaced by another.

use crate::check::remote::server_of;
use crate::{DeviceReport, DeviceType, Error, Host, LoadOptions, Origin, PluginReport, Report, Result, Verdict};
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::Backend as _;

#[derive(Clone, Debug)]
pub enum Choice {
    /// The devices of the plugins and RPC servers that were named, or else the best device.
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

/// Whether the user named the device's plugin or RPC server.
pub fn is_named(loaded: &Report, device: &DeviceReport) -> bool {
    server_of(device).is_some() || plugin_of(loaded, device).is_some_and(|plugin| plugin.details.is_named)
}

/// The `--device` value that selects exactly this device: its label if that is unambiguous, otherwise its index.
pub fn selector(host: &Host, loaded: &Report, device: &DeviceReport) -> String {
    let label = &device.label;
    let is_one_value = !label.starts_with('-') && !label.contains(',');
    let means_it = select(host, loaded, label).is_ok_and(|indices| indices == [device.index]);
    if is_one_value && means_it { label.clone() } else { device.index.to_string() }
}

/// The indices of the devices that match `wanted`.
///
/// If a named plugin and one found by the search have devices with the same name, the named plugin's device wins.
/// Otherwise `gpu` selects every GPU, and `cpu` only the best CPU variant, although all variants are loaded.
fn select(host: &Host, loaded: &Report, wanted: &str) -> Result<Vec<usize>> {
    let listed = |device: &crate::Device| loaded.devices.iter().find(|listed| listed.device == *device);
    let word = wanted.trim().to_lowercase();
    let named = match word.parse::<usize>() {
        Ok(_) => Vec::new(),
        Err(_) => host.select_among(wanted, |device| listed(device).is_some_and(|it| is_named(loaded, it))),
    };
    let mut selected: Vec<_> = named.iter().filter_map(listed).collect();
    let is_their_type = |it: &&DeviceReport| it.device_type != DeviceType::Cpu && it.device_type.name() == word;
    if selected.is_empty() || word == "all" || selected.iter().any(is_their_type) {
        let mut cpus = 0..;
        let others = host.select_all(wanted)?;
        let others = others.iter().filter_map(listed);
        selected.extend(others.filter(|it| it.device_type != DeviceType::Cpu || cpus.next() == Some(0)));
    }
    Ok(selected.iter().map(|listed| listed.index).collect())
}

impl Choice {
    /// The chosen devices. Returns an error rather than an empty list.
    pub fn among<'a>(&self, options: &LoadOptions, host: &Host, loaded: &'a Report) -> Result<Vec<&'a DeviceReport>> {
        // A plugin in GGML_BACKEND_PATH also counts as named, but need not be tested if the user chooses the devices.
        let is_binding = matches!(self, Self::Usual) || !options.plugins.is_empty() || !options.rpc.is_empty();
        if is_binding {
            refuse_lost_named(host, loaded)?;
            if !self.names_each_device(loaded) {
                refuse_dropped_named(loaded)?;
            }
        }
        let devices = |keep: &dyn Fn(&DeviceReport) -> bool| Vec::from_iter(loaded.devices.iter().filter(|d| keep(d)));
        let named = devices(&|device| is_named(loaded, device));
        let chosen = match self {
            Self::Devices(wanted) => {
                let selected = wanted.iter().map(|wanted| select(host, loaded, wanted));
                let selected = selected.collect::<Result<Vec<_>>>()?.concat();
                devices(&|listed| selected.contains(&listed.index))
            }
            Self::AllVariants => {
                refuse_lost(loaded, |plugin| plugin.name().is_cpu() && plugin.verdict.is_fault())?;
                devices(&|device| device.device_type == DeviceType::Cpu && !is_reference(device))
            }
            Self::Usual => {
                refuse_lost(loaded, |plugin| plugin.origin == Origin::BuiltIn && plugin.verdict.is_fault())?;
                let best = || Vec::from_iter(loaded.devices.iter().find(|device| !is_reference(device)));
                if named.is_empty() { best() } else { named.clone() }
            }
        };
        if chosen.is_empty() {
            let wanted = if matches!(self, Self::Usual) { "best" } else { "cpu" };
            let available = loaded.devices.iter().map(|device| device.label.clone()).collect();
            return Err(Error::NoDevice { wanted: wanted.into(), available });
        }
        if is_binding && !named.is_empty() && !chosen.iter().any(|device| is_named(loaded, device)) {
            return Err(only_others(&chosen, &named));
        }
        Ok(chosen)
    }

    /// Whether the choice lists only individual devices, with no group such as `gpu` that could include a dropped
    /// device.
    fn names_each_device(&self, loaded: &Report) -> bool {
        let is_label = |wanted: &str| loaded.devices.iter().any(|device| device.label.eq_ignore_ascii_case(wanted));
        let is_one = |wanted: &String| is_label(wanted.trim()) || wanted.trim().parse::<usize>().is_ok();
        matches!(self, Self::Devices(wanted) if wanted.iter().all(is_one))
    }
}

/// The error for selecting no device of a named plugin or server. Results for other devices would be mistaken for its
/// results.
fn only_others(chosen: &[&DeviceReport], named: &[&DeviceReport]) -> Error {
    let labels = |devices: &[&DeviceReport]| Vec::from_iter(devices.iter().map(|it| it.label.as_str())).join(", ");
    let (chosen, named) = (labels(chosen), labels(named));
    let reason = format!(
        "it selects {chosen}, but the plugins and servers that were named have {named}; \
         select one of those too, or name no plugin and no server"
    );
    Error::Setting { name: "the choice of devices".into(), reason }
}

/// Fails unless every named plugin loaded and provides a device. For ggml's RPC plugin, the servers' devices count.
fn refuse_lost_named(host: &Host, loaded: &Report) -> Result<()> {
    // A second path to an already loaded file is also marked as named, and is `Outranked`.
    let is_fine = |plugin: &PluginReport| matches!(plugin.verdict, Verdict::Loaded | Verdict::Outranked);
    refuse_lost(loaded, |plugin| plugin.details.is_named && !is_fine(plugin))?;
    for plugin in loaded.plugins.iter().filter(|plugin| plugin.details.is_named && plugin.verdict == Verdict::Loaded) {
        let backend = host.backend_of(&plugin.path);
        let is_its_own = |listed: &DeviceReport| {
            listed.plugin.as_ref() == Some(&plugin.path) || Some(listed.device.backend()) == backend.as_ref()
        };
        if !loaded.devices.iter().any(is_its_own) {
            let reason = plugin.reason.as_deref().unwrap_or("it finds no device");
            return Err(Error::backend(plugin.path.display().to_string(), reason));
        }
    }
    Ok(())
}

fn refuse_dropped_named(loaded: &Report) -> Result<()> {
    let mut named = loaded.plugins.iter().filter(|plugin| plugin.details.is_named);
    let Some((plugin, device)) = named.find_map(|it| Some((it, it.dropped_devices.first()?))) else { return Ok(()) };
    let reason = format!("its device {} is dropped: {}; select the others by name", device.name, device.reason);
    Err(Error::backend(plugin.path.display().to_string(), reason))
}

fn refuse_lost(loaded: &Report, is_lost: impl Fn(&PluginReport) -> bool) -> Result<()> {
    let Some(lost) = loaded.plugins.iter().find(|plugin| is_lost(plugin)) else { return Ok(()) };
    let reason = format!("{}: {}", lost.verdict, lost.reason.as_deref().unwrap_or_default());
    Err(Error::backend(lost.path.display().to_string(), reason))
}
