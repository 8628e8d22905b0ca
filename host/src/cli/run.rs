//! `ggml-host run`

use super::Outcome;
use super::load_args::LoadArgs;
use std::ffi::OsString;

#[derive(clap::Args)]
#[command(after_help = "A --plugin may also be cpu, webgpu or cann.\n\n\
    The application takes this process's place, so signals and the exit status are its own. \
    The status is 127 if it is not found, and 126 if it cannot be run.")]
pub struct Args {
    /// The application and its arguments
    #[arg(value_name = "APP", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    load: LoadArgs,
}

#[cfg(target_os = "linux")]
pub fn run(args: &Args) -> Outcome {
    use std::os::unix::process::CommandExt;

    let (program, arguments) = args.command.split_first().ok_or("there is no application to run")?;
    // `exec` returns only if the application did not start.
    let error = crate::app::preload::command(program, args.load.options()?)?.args(arguments).exec();
    super::output::error(crate::text::escape(format_args!("cannot run {}: {error}", program.display())));
    crate::os::exit_now(if error.kind() == std::io::ErrorKind::NotFound { 127 } else { 126 })
}

#[cfg(windows)]
pub fn run(_: &Args) -> Outcome {
    Err("`run` cannot work on Windows, where one library cannot take another's place in a program; \
         `ggml-host install PLUGIN --into DIR` adds a plugin to an application"
        .into())
}
