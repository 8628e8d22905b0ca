//! `ggml-host completions`, and the man pages that `ci/dist` ships.

use super::output::Output;
use super::{Cli, Outcome, Status};
use clap::CommandFactory;
use clap_complete::Shell;
use std::path::Path;

pub fn completions(shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ggml-host", &mut script);
    Output::claim()?.line(String::from_utf8(script)?.trim_end())?;
    Ok(Status::Fine)
}

pub fn man_pages(folder: &Path) -> Outcome {
    let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(Cli::command(), folder));
    written.map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    Ok(Status::Fine)
}
