//! The `ggml-host` command: one module for each subcommand. No part of the library's API.

mod apps;
mod bench;
mod bench_model;
mod check;
mod doctor;
mod gpus;
mod inspect;
mod install;
mod list;
mod load_args;
mod logging;
mod manual;
mod model;
mod output;
mod run;
mod selection;
mod table;
mod tune;

use crate::Error;
use crate::app::{self, application::view};
use crate::loader::probe;
use crate::os;
use crate::text::escape;
use clap::{CommandFactory, Parser, Subcommand};
use std::sync::atomic::Ordering;

/// The exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Success = 0,
    /// A failed check, an unmet requirement or no device.
    Failed = 1,
    UsageError = 2,
}

/// What a subcommand returns. An [`Error::Setting`] is a usage error, and any other error a failure.
type Outcome = Result<Status, Box<dyn std::error::Error>>;

/// Loads, checks and ranks ggml backend plugins, survives any of them and explains each.
#[derive(Parser)]
#[command(name = "ggml-host", version, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
#[command(override_usage = "ggml-host --list-devices [OPTIONS]\n       ggml-host <COMMAND> [OPTIONS]")]
#[command(after_help = "Each option for what to load has a variable too, such as GGML_HOST_PATH for --path.\n\n\
                        Exit status: 0 success; 1 a failed check, an unmet requirement or no device; \
                        2 a usage error.")]
struct Cli {
    /// List the devices, best first
    #[arg(long)]
    list_devices: bool,
    #[command(flatten)]
    list: list::Args,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Say which devices an application gets, why it misses any, and what to do
    Doctor(doctor::Args),
    /// List the ggml applications found here, and what of ours each has
    Apps(apps::Args),
    /// Show one plugin: exports, dependencies, score, devices, features and optional slots
    Inspect(inspect::Args),
    /// Test devices against the reference backend, repacked weights included
    Check(check::Args),
    /// Time devices side by side, on model-shaped cases or on your model
    Bench(bench::Args),
    /// Measure an application's backends against ours, and install what is faster
    Tune(tune::Args),
    /// Run an unmodified ggml application on this loader
    Run(run::Args),
    /// Check plugins against an application's core, and copy them to where its own loader finds them
    Install(install::InstallArgs),
    /// Remove what `install` or `tune` wrote
    Uninstall(install::UninstallArgs),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// Runs the command and ends the process.
pub fn main() -> ! {
    let arguments = Vec::from_iter(std::env::args_os().skip(1));
    probe::helper::IS_THE_COMMAND.store(true, Ordering::Relaxed);
    let outcome = match arguments.as_slice() {
        [word, folder] if word == manual::MAN_PAGES => manual::man_pages(folder.as_ref()),
        [word] if word == view::ARGUMENT => view::serve(),
        [word] if word == app::tune::ARGUMENT => app::tune::serve(),
        _ => dispatch(Cli::parse()),
    };
    let status = outcome.unwrap_or_else(|error| {
        output::error(escape(&error));
        match error.downcast_ref() {
            Some(Error::Setting { .. }) => Status::UsageError,
            _ => Status::Failed,
        }
    });
    let _ = std::io::Write::flush(&mut std::io::stdout());
    // The results are printed. Exiting normally would run the plugins' destructors, which may crash or hang.
    os::exit_now(status as u8)
}

fn dispatch(cli: Cli) -> Outcome {
    // `doctor` and `inspect` print the loader's warnings as part of their results, so logging would repeat them.
    logging::start(matches!(cli.command, Some(Command::Doctor(_) | Command::Inspect(_))));
    match cli.command {
        Some(Command::Doctor(args)) => doctor::run(&args),
        Some(Command::Apps(args)) => apps::run(&args),
        Some(Command::Inspect(args)) => inspect::run(&args),
        Some(Command::Check(args)) => check::run(&args),
        Some(Command::Bench(args)) => bench::run(&args),
        Some(Command::Tune(args)) => tune::run(&args),
        Some(Command::Run(args)) => run::run(&args),
        Some(Command::Install(args)) => install::install(&args),
        Some(Command::Uninstall(args)) => install::uninstall(&args),
        Some(Command::Completions { shell }) => manual::completions(shell),
        None if cli.list_devices => list::run(&cli.list),
        None => {
            let kind = clap::error::ErrorKind::MissingSubcommand;
            Cli::command().error(kind, "say what to do: --list-devices, or a command before its options").exit()
        }
    }
}
