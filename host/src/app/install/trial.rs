//! Testing a plugin with an application's core before installing it. This runs `ggml-host` as a child, since a process
//! can have only one core and never unloads a plugin.

use super::folder::names_in;
use super::naming::{competitors, file_of};
use super::{Error, Result, failed_to, interrupt};
use crate::loader::file_name::{PluginName, is_core};
use crate::loader::rank::Globs;
use crate::os::{FileId, absolute, file_name};
use crate::{LoadOptions, Verdict};
use ggml_host_process::describe;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

/// Where to look for an application's core, relative to the folder of its plugins.
const CORE_FOLDERS: [&str; 5] = ["", "../lib", "../lib64", "lib", ".."];

pub struct Trial {
    /// The core, if the user named one.
    pub core: Option<PathBuf>,
    /// The plugins to install behind the bridge.
    pub isolate: Globs,
    /// The other load options, as environment variables for the child.
    variables: Vec<(&'static str, OsString)>,
}

/// The fields that we need from `inspect --json`, and from each plugin in `doctor --json`.
#[derive(Deserialize)]
struct PluginResult {
    path: PathBuf,
    score: Option<i32>,
    verdict: Verdict,
    reason: Option<String>,
    advice: Option<String>,
    #[serde(default)]
    dependencies: Vec<Dependency>,
    #[serde(default)]
    devices: Vec<Value>,
    #[serde(default)]
    dropped_devices: Vec<Value>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    preloaded: bool,
}

/// A variant that ggml's loader would pick in place of ours, or might pick because their scores tie.
pub struct Rival {
    file: String,
    pub score: i32,
}

impl std::fmt::Display for Rival {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}, which scores {}", self.file, self.score)
    }
}

/// The cores in the first of the [`CORE_FOLDERS`] that has any.
fn cores_near(folder: &Path) -> Option<Vec<PathBuf>> {
    CORE_FOLDERS.into_iter().find_map(|step| {
        let home = folder.join(step);
        let cores = names_in(&home).ok()?.into_iter().filter(|name| is_core(name)).map(|name| home.join(name));
        Some(Vec::from_iter(cores)).filter(|cores| !cores.is_empty())
    })
}

impl Trial {
    /// Takes the core and the probe's settings from `options`. Their folders, plugins and filters would only mislead.
    pub fn new(options: &LoadOptions) -> crate::Result<Self> {
        let options = LoadOptions {
            exclude: Vec::new(),
            prefer: Vec::new(),
            isolate: Vec::new(),
            ..options.without_search_paths()
        };
        Ok(Self { variables: options.to_env()?, core: options.core, isolate: Globs::default() })
    }

    pub fn isolates(&self, source: &Path) -> bool {
        self.isolate.first_match(&absolute(source), &PluginName::of_any(&file_name(source))).is_some()
    }

    pub fn has_core_near(folder: &Path) -> bool {
        cores_near(folder).is_some()
    }

    /// The folder of the core that is nearest to `folder`.
    pub fn core_folder_near(folder: &Path) -> Option<PathBuf> {
        Some(cores_near(folder)?.first()?.parent()?.to_owned())
    }

    /// The core of the application whose plugins are in `folder`.
    pub fn core_for(&self, folder: &Path) -> Result<PathBuf> {
        let found = self.core.clone().map(|core| vec![core]).or_else(|| cores_near(folder));
        let refuse =
            |what| Error::Refused(format!("there is {what} in or beside {}; name it with --core", folder.display()));
        let cores = found.ok_or_else(|| refuse("no ggml core (ggml-base)"))?;
        if cores.iter().all(|core| FileId::of(core) == FileId::of(&cores[0])) {
            return Ok(cores[0].clone());
        }
        // There are several cores. The application's is the one that its own plugins link.
        let report: Value = self.ask(&["doctor".as_ref(), "--path".as_ref(), folder.as_ref()], None)?;
        let linked = report["core"]["path"].as_str().filter(|_| report["devices"][0].is_object());
        let linked = linked.and_then(|path| FileId::of(path.as_ref()));
        cores
            .into_iter()
            .find(|core| linked.is_some() && FileId::of(core) == linked)
            .ok_or_else(|| refuse("more than one ggml core"))
    }

    /// Tests `copy`, the staged copy of `source`. Returns its score if it loads and computes correctly.
    pub fn prove(&self, source: &Path, copy: &Path, core: &Path) -> Result<Option<i32>> {
        let PluginResult { score, verdict, reason, advice, dependencies, devices, dropped_devices, .. } =
            self.ask(&["inspect".as_ref(), copy.as_ref()], Some(core))?;
        if let Some(device) = dropped_devices.first() {
            let [name, reason] = ["name", "reason"].map(|field| device[field].as_str().unwrap_or_default());
            let fault = format!("ggml's own loader would use its faulty device {name}: {reason}");
            return Err(Error::Refused(format!("{} is not installed, since {fault}", source.display())));
        }
        if verdict == Verdict::Loaded {
            // A CPU backend under any other family name would load beside the stock one, and be used whatever its
            // score.
            if devices.iter().any(|device| device["type"] == "cpu") && !PluginName::of_any(&file_name(source)).is_cpu()
            {
                let name = file_of(&PluginName::from_short("cpu-NAME"));
                return Err(Error::Refused(format!("{} is a CPU backend, so name it {name}", source.display())));
            }
            // An isolated plugin is opened by our loader, which finds these.
            for Dependency { name, .. } in dependencies.iter().filter(|it| it.preloaded && !self.isolates(source)) {
                log::warn!(
                    "{} needs {name}, which is off its search path: ggml's own loader will skip it, \
                     unless the application loads that library or it is on the library path",
                    source.display()
                );
            }
            // ggml's RPC plugin has no devices of its own.
            if devices.is_empty() && PluginName::of_any(&file_name(source)).family != "rpc" {
                let reason = reason.unwrap_or_else(|| "it finds no device".into());
                let advice = advice.map(|advice| format!(". {advice}")).unwrap_or_default();
                log::warn!("{} will have no effect on this machine as it is: {reason}{advice}", source.display());
            }
            return Ok(score);
        }
        let (source, core, reason) = (source.display(), core.display(), reason.unwrap_or_default());
        Err(Error::Refused(format!("{source} is not installed, since with {core} its verdict is {verdict}: {reason}")))
    }

    /// The variant that ggml's loader would pick in place of the plugin `file` of this folder.
    pub fn winner_over(&self, file: &str, folder: &Path, core: &Path) -> Option<Rival> {
        #[derive(Deserialize)]
        struct Report {
            plugins: Vec<PluginResult>,
        }

        let competitors = Some(competitors(file, &names_in(folder).ok()?)).filter(|names| !names.is_empty())?;
        let report: Report = self.ask(&["doctor".as_ref(), "--path".as_ref(), folder.as_ref()], Some(core)).ok()?;
        let plugins = report.plugins.into_iter().filter(|plugin| plugin.path.parent() == Some(folder));
        let scores = Vec::from_iter(plugins.filter_map(|plugin| Some((file_name(&plugin.path), plugin.score?))));
        // Any variant with a score beats the family's plain file.
        let own = scores.iter().find(|(name, _)| name == file && PluginName::of_any(file).variant.is_some());
        let needed = own.map_or(1, |(_, score)| *score);
        let (file, score) = scores.into_iter().filter(|(name, _)| competitors.contains(name)).max_by_key(|it| it.1)?;
        (score >= needed).then_some(Rival { file, score })
    }

    /// Runs this command with `--json` and parses what it prints.
    pub fn ask<T: DeserializeOwned>(&self, arguments: &[&OsStr], core: Option<&Path>) -> Result<T> {
        let program = std::env::current_exe().map_err(failed_to("find", Path::new("ggml-host")))?;
        let mut command = Command::new(&program);
        command.args(arguments).arg("--json").envs(self.variables.iter().cloned()).env("GGML_NO_BACKTRACE", "1");
        command.args(core.into_iter().flat_map(|core| ["--core".as_ref(), core]));
        let output = output_of(&mut command).map_err(failed_to("run", &program));
        interrupt::check()?;
        let Output { stdout, stderr, status } = output?;
        serde_json::from_slice(&stdout).map_err(|_| {
            let printed = String::from_utf8_lossy(&stderr);
            let words = printed.trim().lines().last().map(|line| line.trim_start_matches("error: ").to_owned());
            Error::Refused(format!("the check failed: {}", words.unwrap_or_else(|| format!("it {}", describe(status)))))
        })
    }
}

struct Output {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    /// Unknown when this process ignores `SIGCHLD`.
    status: Option<ExitStatus>,
}

/// Like [`Command::output`], but works without an exit status, and kills the child when the user interrupts.
fn output_of(command: &mut Command) -> io::Result<Output> {
    fn read_all(pipe: Option<impl Read>) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
        bytes
    }

    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let readers = [std::thread::spawn(|| read_all(stdout)), std::thread::spawn(|| read_all(stderr))];
    while matches!(child.try_wait(), Ok(None)) {
        if interrupt::check().is_err() {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(io::ErrorKind::Interrupted.into());
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    let [stdout, stderr] = readers.map(|reader| reader.join().unwrap_or_default());
    Ok(Output { stdout, stderr, status: child.wait().ok() })
}
