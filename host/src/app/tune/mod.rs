//! Measuring an application's backends against ours, and deciding which of ours it should get.

mod apply;
mod child;
mod choice;
mod contest;
mod role;

pub use apply::{Applied, apply};
pub use child::{ARGUMENT, serve};
pub use choice::Choice;
pub use contest::Contestant;
pub use role::Role;

use super::application::{Application, SeenDevice};
use super::install::{Trial, shipped};
use crate::os::file_name;
use serde_json::Value;
use std::error::Error;
use std::path::Path;
use std::time::Duration;

/// The cases of `check` that one of ours must pass: the operations that take a model's time, and whole layers.
const CHECKED: &str = "MUL_MAT,MUL_MAT_ID,FLASH_ATTN_EXT,BLOCK,FUSION";

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub struct Settings<'a> {
    /// Without one, a typical model is measured.
    pub model: Option<&'a Path>,
    pub threads: usize,
    /// How long a backend may take to prepare, or for one measurement.
    pub timeout: Duration,
    pub load_timeout: Duration,
    /// It has the application's core.
    pub trial: &'a Trial,
    /// Told the share of the work that is done, and the current step.
    pub progress: &'a dyn Fn(f64, &str),
}

/// Measures the application's backends and ours, and checks those of ours that are faster. Nothing is changed.
pub fn measure(application: &Application, settings: &Settings<'_>) -> Result<Vec<Contestant>> {
    let mut contestants = contestants(application)?;
    contest::run(&mut contestants, application, settings)?;
    // The CPU comes first, since a GPU has to beat whichever CPU backend the application ends up with.
    for (role, done) in [(Role::OurCpu, 0.8), (Role::OurGpu, 0.9)] {
        let is_chosen = Choice::among(&contestants).winners.iter().any(|winner| winner.role == role);
        if let Some(winner) = contestants.iter_mut().find(|it| is_chosen && it.role == role) {
            (settings.progress)(done, &format!("checking {}", file_name(&winner.plugin)));
            winner.fault = check(&winner.plugin, settings.trial).err().map(|fault| fault.to_string());
        }
    }
    Ok(contestants)
}

/// The application's CPU and its first GPU, and then our plugins.
fn contestants(application: &Application) -> Result<Vec<Contestant>> {
    let seen = |role, device: &SeenDevice| Contestant::new(role, device.plugin.clone().unwrap_or_default());
    let doctor = || application.command(&["doctor"]);
    let cpu = application.cpu().ok_or_else(|| format!("{} has no CPU device; see `{}`", application.name, doctor()))?;
    let mut contestants = vec![seen(Role::StockCpu, cpu)];
    let is_stock_gpu = |it: &&SeenDevice| ["gpu", "igpu"].contains(&&*it.device_type) && !is_from(it, Role::OurGpu);
    contestants.extend(application.view.devices.iter().find(is_stock_gpu).map(|gpu| seen(Role::StockGpu, gpu)));
    contestants.push(Contestant::new(Role::OurCpu, shipped::plugin(Role::OurCpu.alias().as_ref())?));
    // Not every package of ggml-host has WebGPU, and nothing can take the place of a GPU backend that is linked.
    let links_gpu = application.plugin_folder.is_none() && contestants.iter().any(|it| it.role == Role::StockGpu);
    let webgpu = shipped::plugin(Role::OurGpu.alias().as_ref()).ok().filter(|_| !links_gpu);
    contestants.extend(webgpu.map(|file| Contestant::new(Role::OurGpu, file)));
    Ok(contestants)
}

/// Whether the application has this device from one of our plugins.
fn is_from(device: &SeenDevice, ours: Role) -> bool {
    device.plugin.as_ref().is_some_and(|file| ours.is_played_by(file))
}

/// Runs `ggml-host check` on the plugin, in the application's core.
fn check(plugin: &Path, trial: &Trial) -> Result<()> {
    let arguments = ["check".as_ref(), "-o".as_ref(), CHECKED.as_ref(), "--plugin".as_ref(), plugin.as_os_str()];
    let report: Value = trial.ask(&arguments, trial.core.as_deref())?;
    let devices = report["devices"].as_array().into_iter().flatten();
    let cases = Vec::from_iter(devices.flat_map(|device| device["cases"].as_array()).flatten());
    let is_fine = |case: &&&Value| case["outcome"] == "passed" || case["outcome"] == "unsupported";
    match Vec::from_iter(cases.iter().filter(|case| !is_fine(case)))[..] {
        [] if cases.iter().any(|case| case["outcome"] == "passed") => Ok(()),
        [] => Err("it ran no case of the check".into()),
        ref failed @ [first, ..] => {
            let [op, parameters, repeat] =
                ["op", "parameters", "repeat"].map(|it| first[it].as_str().unwrap_or_default());
            Err(format!("it failed {} cases of the check, such as {op}({parameters}); see `{repeat}`", failed.len())
                .into())
        }
    }
}
