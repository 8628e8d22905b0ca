//! `ggml-host completions`, and the man pages that `ci/dist` ships.

use super::output::Output;
use super::{Cli, Outcome, Status};
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::Path;

/// The internal subcommand that writes the man pages. It is not in [`Cli`], since shell completions would offer even a
/// hidden subcommand.
pub const MAN_PAGES: &str = "man-pages";

pub fn completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ggml-host", &mut script);
    // In its bash script clap_complete encodes the hyphen in our name in two different ways, so no subcommand matches.
    let script = String::from_utf8(script)?.replace("ggml__subcmd__host", "ggml__host");
    Output::claim()?.line(script.trim_end())?;
    Ok(Status::Success)
}

pub fn man_pages(folder: &Path) -> Outcome {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    Ok(Status::Success)
}
