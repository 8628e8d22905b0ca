//! `ggml-host install` and `ggml-host uninstall`

use super::load_args::ProbeArgs;
use super::output::{self, Output};
use super::{Outcome, Status};
use crate::app::application::own_command;
use crate::app::install::{self, Change, Trial, interrupt, shipped, target};
use crate::loader::rank::Globs;
use crate::os::file_name;
use crate::text::escape;
use crate::{Error, LoadOptions, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct InstallArgs {
    /// A plugin's file, or cpu, webgpu or cann
    #[arg(value_name = "PLUGIN", required = true)]
    plugins: Vec<PathBuf>,
    /// The application: a program, by path or on PATH, or a folder
    #[arg(long, value_name = "APP")]
    into: PathBuf,
    /// Have the application run the plugins that match in a child process, each with its own core; repeatable
    #[arg(long, value_name = "GLOB")]
    isolate: Vec<String>,
    #[command(flatten)]
    probe: ProbeArgs,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    /// The plugin as it was given to `install`, or its installed file name [default: all]
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// The application: a program, by path or on PATH, or a folder
    #[arg(long, visible_alias = "from", value_name = "APP")]
    into: PathBuf,
}

pub fn install(args: &InstallArgs) -> Outcome {
    let sources = args.plugins.iter().map(|plugin| shipped::plugin(plugin)).collect::<Result<Vec<_>>>()?;
    let options = args.probe.options()?;
    let mut trial = Trial::new(&options)?;
    trial.isolate = Globs::new("isolate", if args.isolate.is_empty() { &options.isolate } else { &args.isolate })?;
    if !args.isolate.is_empty() && !sources.iter().any(|source| trial.isolates(source)) {
        let reason = format!("{} matches none of the plugins to install", args.isolate.join(", "));
        return Err(Error::Setting { name: "--isolate".into(), reason }.into());
    }
    reporting("installed", || {
        let folder = target::folder_for_install(&args.into, &args.plugins, &mut trial, options.timeout)?;
        install::install(&sources, &folder, &trial, None)
    })
}

pub fn uninstall(args: &UninstallArgs) -> Outcome {
    let timeout = LoadOptions::from_env()?.timeout;
    reporting("removed", || install::uninstall(&args.plugins, &target::folders_for_uninstall(&args.into, timeout)?))
}

/// Runs an installation or a removal, and prints what changed. The exit status reflects what happened to the folder,
/// even if the results cannot be printed.
fn reporting(verb: &str, work: impl FnOnce() -> Result<Vec<Change>, install::Error>) -> Outcome {
    let mut output = Output::claim()?;
    let changes = match work() {
        Ok(changes) => changes,
        Err(error @ install::Error::HalfDone { .. }) => return Err(error.into()),
        Err(error) => {
            output::error(escape(format_args!("nothing was {verb}: {error}")));
            interrupt::resume();
            return Ok(Status::Failed);
        }
    };
    let status =
        if changes.iter().any(|change| matches!(change, Change::Kept(_))) { Status::Failed } else { Status::Success };
    if let Err(error) = print(changes, &mut output) {
        log::warn!("the plugins were {verb}, but ggml-host {error}");
    }
    Ok(status)
}

pub fn print(changes: Vec<Change>, output: &mut Output) -> std::io::Result<()> {
    if changes.is_empty() {
        output.line("nothing is installed there")?;
    }
    for change in changes {
        match change {
            Change::Installed { file, source, replaced, borrowed_family, is_isolated } => {
                let verb = if replaced { "updated" } else { "installed" };
                output.line(escape(format_args!("{verb} {} from {}", file.display(), source.display())))?;
                if is_isolated {
                    output.line(
                        "  it runs in a child process, from a hidden folder that has copies of it and its core",
                    )?;
                }
                if let Some(family) = borrowed_family {
                    output.line(format_args!(
                        "  ggml's loader would not read its own name, so it borrows the family {family}, \
                         which this folder does not use"
                    ))?;
                }
            }
            Change::Outscored { file, by } => {
                let is_ours = shipped::plugin_name(&file_name(&file)) == shipped::plugin_name("cpu");
                let tune = file.parent().filter(|_| is_ours).map(|folder| own_command(["tune".as_ref(), folder]));
                let remedy = tune.map(|tune| format!("; `{tune}` makes it pick ours if that is faster"));
                log::warn!("ggml's loader prefers {by}, to {}{}", file.display(), remedy.unwrap_or_default());
            }
            Change::Raised => output.line(
                "  another variant would outscore it, so it has a higher score for as long as this CPU and the \
                 application's CPU plugins stay the same",
            )?,
            Change::BehindLinkedCpu(file) => log::warn!(
                "this application links its own CPU backend, and will go on using that in place of {}; \
                 start it through `ggml-host run --plugin cpu --prefer cpu-rs`",
                file.display()
            ),
            Change::Removed(file) => output.line(escape(format_args!("removed {}", file.display())))?,
            Change::AlreadyGone(file) => output.line(escape(format_args!("{} was gone already", file.display())))?,
            Change::Kept(file) => {
                log::error!("{} has changed since it was installed, so it is left alone", file.display());
            }
        }
    }
    Ok(())
}
