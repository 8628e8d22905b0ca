//! `ggml-host run`

#[cfg(unix)]
mod preload;

use super::Outcome;
use super::load_args::LoadArgs;
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(after_help = "A --plugin may also be cpu, webgpu or cann.\n\n\
    The application takes this process's place, so signals and the exit status are its own. \
    The status is 127 if it is not found, and 126 if it cannot be run.")]
#[cfg_attr(not(unix), allow(dead_code, reason = "there it only says that it cannot work"))]
pub struct Args {
    /// The application and its arguments
    #[arg(value_name = "APP", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    load: LoadArgs,
}

#[cfg(unix)]
pub fn run(args: &Args) -> Outcome {
    let mut options = args.load.options()?;
    options.plugins =
        options.plugins.iter().map(|plugin| crate::install::shipped::plugin(plugin)).collect::<Result<_, _>>()?;
    // A wrong call starts nothing. The library would notice only once the application is running.
    crate::loader::rank::Globs::new("exclude", &options.exclude)?;
    crate::loader::rank::Globs::new("prefer", &options.prefer)?;
    crate::rpc::parse_all(&options.rpc)?;
    // The library finds this command under its own name, and goes on without a helper that it was not told to use.
    let command = std::env::current_exe()?;
    if options.probe == crate::Probe::Auto && !command.ends_with("ggml-host") {
        options.probe = crate::Probe::Helper(command);
    }
    preload::become_application(&args.command, &options)
}

#[cfg(not(unix))]
pub fn run(_: &Args) -> Outcome {
    Err("`run` cannot work on Windows, where one library cannot take another's place in a program; \
         `ggml-host install PLUGIN --into DIR` adds a plugin to an application"
        .into())
}
