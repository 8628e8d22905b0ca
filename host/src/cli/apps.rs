//! `ggml-host apps`

use super::load_args::ProbeArgs;
use super::output::{BAD, BOLD, DIM, GOOD, Output};
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::app::application::own_command;
use crate::app::apps::{self, Listed};
use crate::app::diagnosis::ours::State;
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::text::escape;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Outcome {
    let mut output = Output::claim()?;
    let applications = apps::list(ProbeArgs::default().options()?.timeout);
    output.line(match args.json {
        true => to_json(&serde_json::json!({ "schema_version": SCHEMA_VERSION, "applications": applications })),
        false => describe(&applications),
    })?;
    Ok(Status::Success)
}

fn describe(applications: &[Listed]) -> String {
    let Some(first) = applications.first() else {
        return "No ggml application is on PATH, in an active environment, or in the usual folders of Ollama, LM Studio \
                and Jan.\n`ggml-host doctor` takes the program or the folder of one that is elsewhere."
            .into();
    };
    let mut table = Table::indented(0);
    table.header(&["Application", "Kind", "ggml", "Our plugins", "Path"]);
    for application in applications {
        let ours = Vec::from_iter(application.ours.iter().map(|it| format!("{} ({})", it.plugin, it.state))).join(", ");
        table.row([
            styled(&application.name, BOLD),
            cell(application.kind.map_or("gone".into(), |kind| kind.to_string())),
            cell(application.release.as_deref().unwrap_or("-")),
            match ours.is_empty() {
                true => styled("none", DIM),
                false => styled(ours, if has_lapsed(application) { BAD } else { GOOD }),
            },
            cell(application.path.display()),
        ]);
    }
    let lapsed = applications.iter().find(|application| has_lapsed(application) && application.kind.is_some());
    let command = escape(own_command(["doctor".as_ref(), lapsed.unwrap_or(first).path.as_os_str()]));
    format!("{table}\n\nTo see what one of them gets, and what to do about it:\n  {BOLD}{command}{BOLD:#}")
}

fn has_lapsed(application: &Listed) -> bool {
    application.ours.iter().any(|plugin| plugin.state != State::InUse)
}
