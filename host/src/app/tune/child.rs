//! The child process that measures one backend, in the application's own core and beside its other backends.

use super::Role;
use crate::app::application::Application;
use crate::app::application::files::plugins_in;
use crate::app::bench::replica::{Replica, Streams};
use crate::app::model::{Model, usable_memory};
use crate::check::message::line;
use crate::loader::file_name::PluginName;
use crate::os::{become_child, file_name};
use crate::{Core, Device, DeviceType, Host, LoadOptions};
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The hidden argument that makes the command this child.
pub const ARGUMENT: &str = "--serve-tune";

/// The first request. Each later one asks for a measurement. Paths are `OsString`s because JSON cannot hold every path.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub application: OsString,
    pub role: Role,
    /// The file to load, for one of ours.
    pub plugin: OsString,
    pub model: Option<OsString>,
    pub threads: usize,
    /// How many children, this one included, have yet to take memory for a replica.
    pub sharers: usize,
    pub load_timeout: Duration,
}

/// The answer to a [`Job`], unless the backend fails.
#[derive(Serialize, Deserialize)]
pub enum Prepared {
    Ready(Ready),
    /// The plugin has no device on this machine.
    NoDevice,
    /// No backend could run this model, for this reason.
    BadModel(String),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Ready {
    pub device: String,
    /// The device's file, unless the application links it.
    pub plugin: Option<OsString>,
    /// Whether the model fits the device's memory, as far as that is known.
    pub fits: bool,
    pub caveat: Option<String>,
}

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub fn serve() -> ! {
    let outcome = converse().inspect_err(|error| eprintln!("{ARGUMENT} is only for `ggml-host tune` to run: {error}"));
    crate::os::exit_now(outcome.is_err().into())
}

fn converse() -> Result<()> {
    let mut channel = become_child()?;
    let mut requests = BufReader::new(channel.try_clone()?).lines();
    let job: Job = serde_json::from_str(&requests.next().transpose()?.unwrap_or_default())?;
    let prepared = prepare(&job).map_err(|error| error.to_string());
    channel.write_all(&line(&prepared.as_ref().map(|(answer, _)| answer)))?;
    let Ok((_, Some(replica))) = prepared else { return Ok(()) };
    for _ in requests.map_while(std::result::Result::ok) {
        channel.write_all(&line(&replica.measure(job.threads).map_err(|error| error.to_string())))?;
    }
    Ok(())
}

fn prepare(job: &Job) -> Result<(Prepared, Option<Replica>)> {
    let options = LoadOptions::new().default_places(false).timeout(job.load_timeout);
    let (host, application) = (Host::new(), Application::find(job.application.as_ref(), job.load_timeout)?);
    application.load_into(&host, options.clone(), stock_plugins(&application))?;
    let (own, core) = (host.registered_devices(), host.core()?);
    let model = match read_model(job, core) {
        Ok(model) => model,
        Err(error) => return Ok((Prepared::BadModel(error.to_string()), None)),
    };
    let device = match job.role {
        Role::StockCpu => host.device_by_type(DeviceType::Cpu),
        Role::StockGpu => host.device_by_type(DeviceType::Gpu).or(host.device_by_type(DeviceType::IntegratedGpu)),
        Role::OurCpu | Role::OurGpu => device_of(&host, job.plugin.as_ref(), options)?,
    };
    let Some(device) = device else { return Ok((Prepared::NoDevice, None)) };
    let fits = usable_memory(device.device_type(), device.memory()?).is_none_or(|free| model.fits(free));
    let plugin =
        host.report().devices.into_iter().find(|it| it.device == device).and_then(|it| Some(it.plugin?.into()));
    let ready = Ready { device: device.name().into(), plugin, fits, caveat: model.caveat().map(Into::into) };
    let streams = Streams::open(&in_llama_order(device, &own)?)?;
    Ok((Prepared::Ready(ready), Some(Replica::new(&model, streams, job.threads, job.sharers)?)))
}

/// The plugins that the application loads, apart from ours, and all its CPU variants. Of those the best is loaded, which
/// is the one that the application uses, or would use without ours.
fn stock_plugins(application: &Application) -> Vec<PathBuf> {
    let is_cpu = |file: &PathBuf| PluginName::of_any(&file_name(file)).is_cpu();
    let loaded = application.view.backends.iter().filter(|it| !it.is_linked).filter_map(|it| it.file.clone());
    let variants = application.plugin_folder.iter().flat_map(|folder| plugins_in(folder)).filter(is_cpu);
    let mut files = Vec::from_iter(loaded.filter(|file| !is_cpu(file)).chain(variants));
    files.retain(|file| ![Role::OurCpu, Role::OurGpu].iter().any(|ours| ours.is_played_by(file)));
    files
}

fn read_model(job: &Job, core: &'static Core) -> Result<Model> {
    let Some(given) = &job.model else { return Ok(Model::typical(core)?) };
    let model = Model::read(given.as_ref(), core)?;
    model.refusal(core).map_or(Ok(model), |refusal| Err(refusal.into()))
}

fn device_of(host: &Host, file: &Path, options: LoadOptions) -> Result<Option<Device>> {
    let reports = host.load_more(&options.plugin(file))?;
    match (host.backend_of(file), reports.into_iter().next()) {
        (Some(backend), _) => Ok(host.devices().into_iter().find(|device| *device.backend() == backend)),
        (None, Some(report)) if report.verdict.is_fault() => {
            Err(format!("its verdict is {}: {}", report.verdict, report.reason.unwrap_or_default()).into())
        }
        (None, _) => Ok(None),
    }
}

/// The devices that the application would compute on if it had `device`: a GPU, its helpers such as BLAS, and a CPU.
fn in_llama_order(device: Device, own: &[Device]) -> Result<Vec<Device>> {
    let of_type = |wanted| own.iter().filter(move |it| it.device_type() == wanted).cloned();
    let (gpu, cpu) = match device.device_type() {
        DeviceType::Cpu => (None, device),
        _ => (Some(device), of_type(DeviceType::Cpu).next().ok_or("the application has no CPU device")?),
    };
    Ok(gpu.into_iter().chain(of_type(DeviceType::Accelerator)).chain([cpu]).collect())
}
