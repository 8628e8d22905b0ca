//! `ggml-host install` and `ggml-host uninstall`

use super::load_args::ProbeArgs;
use super::output::Output;
use super::{Outcome, Status};
use crate::embedding::manner_of;
use crate::install::{self, Change, Trial, shipped};
use crate::loader::text::escape;
use crate::{LoadOptions, Result};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct InstallArgs {
    /// A plugin's file, or cpu, webgpu or cann
    #[arg(value_name = "PLUGIN", required = true)]
    plugins: Vec<PathBuf>,
    /// The folder in which the application looks for plugins, usually that of its executable
    #[arg(long, value_name = "DIR")]
    into: PathBuf,
    #[command(flatten)]
    probe: ProbeArgs,
}

#[derive(clap::Args)]
pub struct UninstallArgs {
    /// What was installed, or the name that it got [default: all]
    #[arg(value_name = "PLUGIN")]
    plugins: Vec<PathBuf>,
    /// The application's folder
    #[arg(long, visible_alias = "from", value_name = "DIR")]
    into: PathBuf,
}

pub fn install(args: &InstallArgs) -> Outcome {
    let sources = args.plugins.iter().map(|plugin| shipped::plugin(plugin)).collect::<Result<Vec<_>>>()?;
    let options = LoadOptions { exclude: Vec::new(), prefer: Vec::new(), ..manner_of(&args.probe.options()?) };
    let trial = Trial { variables: options.to_env()?, core: options.core };
    reporting(|tell| install::install(&sources, &args.into, &trial, tell))
}

pub fn uninstall(args: &UninstallArgs) -> Outcome {
    reporting(|tell| install::uninstall(&args.plugins, &args.into, tell))
}

fn reporting(work: impl FnOnce(&mut dyn FnMut(Change)) -> Result<(), install::Error>) -> Outcome {
    let mut output = Output::claim()?;
    let mut changes = Vec::new();
    let outcome = work(&mut |change| changes.push(change));
    let mut status = Status::Fine;
    if changes.is_empty() && outcome.is_ok() {
        output.line("nothing is installed there")?;
    }
    for change in changes {
        match change {
            Change::Installed { file, source, replaced, borrowed_family } => {
                let verb = if replaced { "updated" } else { "installed" };
                output.line(escape(format_args!("{verb} {} from {}", file.display(), source.display())))?;
                if let Some(family) = borrowed_family {
                    output.line(format_args!(
                        "  ggml's loader would not read its own name, so it borrows the family {family}, \
                         which this folder does not use"
                    ))?;
                }
            }
            Change::Outscored { file, by } => log::warn!("ggml's loader prefers {by}, to {}", file.display()),
            Change::BehindLinkedCpu(file) => log::warn!(
                "this application links its own CPU backend, and will go on using that in place of {}; \
                 start it through `ggml-host run --plugin cpu --prefer cpu-rs`",
                file.display()
            ),
            Change::Removed(file) => output.line(escape(format_args!("removed {}", file.display())))?,
            Change::AlreadyGone(file) => output.line(escape(format_args!("{} was gone already", file.display())))?,
            Change::Kept(file) => {
                log::error!("{} has changed since it was installed, so it is left alone", file.display());
                status = Status::Failed;
            }
        }
    }
    Ok(outcome.map(|()| status)?)
}
