//! `ggml-host doctor`

mod json;
mod plugins;
mod text;

use super::load_args::LoadArgs;
use super::output::Output;
use super::{Outcome, Status, model};
use crate::app::application::files::{is_program, plugins_in, real};
use crate::app::application::{Application, Kind, SeenDevice, exports_plugin};
use crate::app::diagnosis::Diagnosis;
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::{Error, Host, LoadOptions, Probe};
use std::ffi::OsString;
use std::path::PathBuf;

type Failure = Box<dyn std::error::Error>;

/// The options that change what our loader loads, and would not change what an application does.
const OF_OUR_LOADER: [&str; 7] = ["path", "plugin", "exclude", "prefer", "isolate", "rpc", "core"];

#[derive(clap::Args)]
#[command(after_help = "Without APP or COMMAND, the report is about this command's own loader.")]
pub struct Args {
    /// A program, by path or on PATH, or a folder: an application's, a prefix, a virtual environment or a Node project
    #[arg(conflicts_with_all = OF_OUR_LOADER)]
    app: Option<PathBuf>,
    /// Run this command, and report on the ggml that it really loads
    #[arg(last = true, conflicts_with = "app", conflicts_with_all = OF_OUR_LOADER)]
    command: Vec<OsString>,
    /// Also say how well each device suits this model: a GGUF file, or an Ollama model's name
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// Also list the routine lines: outranked variants, links to one file, folders without plugins
    #[arg(long, short)]
    verbose: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

/// What was examined, before the model is.
struct Examined {
    diagnosis: Diagnosis,
    host: Host,
    /// What fails the command although there is a report.
    unmet: Option<Failure>,
}

pub fn run(args: &Args) -> Outcome {
    let options = args.load.options()?;
    // A command keeps standard output, unless that is for JSON.
    let early = (args.command.is_empty() || args.json).then(Output::claim).transpose()?;
    let traced = (!args.command.is_empty()).then(|| trace(&args.command, &options)).transpose()?;
    let mut output = early.map_or_else(Output::claim, Ok)?;
    let Examined { mut diagnosis, host, unmet } = match (traced, &args.app) {
        (Some(traced), _) => traced.examine(args, &options),
        (None, Some(app)) => examine(Application::find(app, options.timeout)?, args, &options),
        (None, None) => examine_load(args, &options)?,
    };
    if args.model.is_some() && host.core().is_err() {
        host.load_more(&LoadOptions::new().default_places(false))?;
        diagnosis.report.warnings.push("the model is read with our own ggml, which may know other types".into());
    }
    let model =
        args.model.as_ref().map(|given| model::examine(given, &host, &diagnosis.without_lost_devices())).transpose()?;
    output.line(match args.json {
        true => json::describe(&diagnosis, model.as_ref()),
        false => text::describe(&diagnosis, model.as_ref(), args.verbose),
    })?;
    let is_refused = model.is_some_and(|model| model.refusal.is_some());
    unmet.map_or(Ok(if diagnosis.has_device() && !is_refused { Status::Success } else { Status::Failed }), Err)
}

fn examine(application: Application, args: &Args, options: &LoadOptions) -> Examined {
    let devices = &application.view.devices;
    let unmet =
        options.require.iter().find(|wanted| !devices.iter().any(|device| device.is_called(wanted))).map(|wanted| {
            let available =
                devices.iter().map(|SeenDevice { name, device_type, .. }| format!("{name} ({device_type})"));
            Error::NoDevice { wanted: wanted.clone(), available: available.collect() }.into()
        });
    // A model can be judged only on devices that have passed their test.
    let is_thorough =
        args.model.is_some() || args.load.probe.timeout.is_some() || options.timeout != LoadOptions::DEFAULT_TIMEOUT;
    let (diagnosis, host) = Diagnosis::of_application(application, options, is_thorough);
    Examined { diagnosis, host, unmet }
}

/// Reports on our own load. If that searches an application's plugin folder, the application is shown beside it. If it
/// searches any other part of an application, where we would find nothing or nonsense, the application alone is.
fn examine_load(args: &Args, options: &LoadOptions) -> Result<Examined, Failure> {
    let mut application = application_at_path(options)?;
    let has_own_wishes = options.plugins.len() + options.prefer.len() + options.rpc.len() > 0;
    if let Some(application) = application.take_if(|it| !names_plugin_folder(it) && !has_own_wishes) {
        return Ok(examine(application, args, options));
    }
    let (host, unmet) = args.load.load_for_report()?;
    // Plugins and a core, with no loader beside them, are no application.
    let diagnosis = Diagnosis::of_load(host.report(), application.filter(|it| it.registry.is_some()));
    Ok(Examined { diagnosis, host, unmet: unmet.map(Into::into) })
}

/// Whether our loader finds plugins that it can use in the folder that the user named, or directly below it.
fn names_plugin_folder(application: &Application) -> bool {
    let Application { path, kind, plugin_folder, .. } = application;
    match kind {
        Kind::Plugins => {
            !plugins_in(path).is_empty() || plugin_folder.as_ref().is_some_and(|it| it.parent() == Some(path))
        }
        Kind::Linked | Kind::Static => plugins_in(path).iter().any(|file| exports_plugin(file)),
        Kind::Unsupported => false,
    }
}

/// The application that the only `--path` names. Its own loader would not honour an exclusion, isolation or another
/// core, so with those options it is not asked.
fn application_at_path(options: &LoadOptions) -> Result<Option<Application>, Failure> {
    let [path] = options.paths.as_slice() else { return Ok(None) };
    if !options.exclude.is_empty()
        || !options.isolate.is_empty()
        || options.core.is_some()
        || options.probe == Probe::Off
    {
        return Ok(None);
    }
    if path.is_dir() {
        return Ok(Application::find(&real(path), options.timeout).ok());
    }
    let is_plugin = PluginName::parse(&file_name(path)).is_some() || exports_plugin(path);
    let names_program = if path.exists() { is_program(path) } else { path.file_name() == Some(path.as_os_str()) };
    match (names_program && !is_plugin).then(|| Application::find(path, options.timeout)) {
        Some(Err(_)) if !path.exists() => Ok(None),
        found => Ok(found.transpose()?),
    }
}

/// A command that has run, and the application in it.
struct Traced {
    application: Application,
    warnings: Vec<String>,
    failure: Option<String>,
}

impl Traced {
    fn examine(self, args: &Args, options: &LoadOptions) -> Examined {
        let mut examined = examine(self.application, args, options);
        examined.diagnosis.report.warnings.extend(self.warnings);
        Examined { unmet: examined.unmet.or(self.failure.map(Into::into)), ..examined }
    }
}

#[cfg(target_os = "linux")]
fn trace(command: &[OsString], options: &LoadOptions) -> Result<Traced, Failure> {
    use crate::app::trace::{self, Trace};

    let Trace { ran, application, others } = trace::run(command, options.timeout)?;
    let ending = ggml_host_process::describe(ran.status);
    let has_failed = ran.status.is_some_and(|status| !status.success()) && !ran.was_interrupted;
    let application = application.ok_or_else(|| {
        let advice = "let it run as far as loading a model, or give doctor the application's folder";
        format!("the command {ending} and loaded no ggml; {advice}")
    })?;
    let warnings = others.iter().map(|core| format!("the command also loaded the ggml {}", core.display())).collect();
    Ok(Traced { application, warnings, failure: has_failed.then(|| format!("the command {ending}")) })
}

#[cfg(windows)]
fn trace(_: &[OsString], _: &LoadOptions) -> Result<Traced, Failure> {
    Err("`doctor -- COMMAND` works only on Linux, whose dynamic linker can log what a command loads; \
         on Windows, give doctor the application's program or folder"
        .into())
}
