//! `ggml-host apps`

use super::load_args::ProbeArgs;
use super::output::{BAD, BOLD, DIM, GOOD, Output};
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::app::application::files::folder_of;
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
    if applications.is_empty() {
        return "No ggml application is on PATH, in an active environment, or in the usual folders of Ollama, LM Studio \
                and Jan.\n`ggml-host doctor` takes the program or the folder of one that is elsewhere."
            .into();
    }
    let mut table = Table::indented(0);
    table.header(&["Application", "Kind", "ggml", "Our plugins", "Path"]);
    for application in applications {
        let ours = Vec::from_iter(application.ours.iter().map(|it| format!("{} ({})", it.plugin, it.state))).join(", ");
        let no_kind = if application.path.exists() { "-" } else { "gone" };
        table.row([
            styled(&application.name, BOLD),
            cell(application.kind.map_or(no_kind.into(), |kind| kind.to_string())),
            cell(application.release.as_deref().unwrap_or("-")),
            match ours.is_empty() {
                true => styled("none", DIM),
                false => styled(ours, if has_lapsed(application) { BAD } else { GOOD }),
            },
            cell(application.path.display()),
        ]);
    }
    let found = || applications.iter().filter(|application| application.kind.is_some());
    let example = found().find(|application| has_lapsed(application)).or_else(|| found().next());
    let doctor = Vec::from_iter(example.map(|it| own_command(["doctor".as_ref(), it.path.as_os_str()])));
    let uninstall = Vec::from_iter(applications.iter().flat_map(commands_to_forget));
    let doctor = suggestion("To see what one of them gets, and what to do about it:", &doctor);
    format!("{table}{doctor}{}", suggestion("To take what is deleted or left over off this list:", &uninstall))
}

fn commands_to_forget(application: &Listed) -> Vec<String> {
    if application.kind.is_none() {
        return vec![own_command(["uninstall".as_ref(), "--into".as_ref(), application.path.as_os_str()])];
    }
    let deleted = application.ours.iter().filter(|it| it.state == State::Deleted);
    deleted
        .map(|it| own_command(["uninstall".into(), it.plugin.clone().into(), "--into".into(), folder_of(&it.file)]))
        .collect()
}

fn suggestion(purpose: &str, commands: &[String]) -> String {
    let lines = String::from_iter(commands.iter().map(|command| format!("\n  {BOLD}{}{BOLD:#}", escape(command))));
    if commands.is_empty() { lines } else { format!("\n\n{purpose}{lines}") }
}

fn has_lapsed(application: &Listed) -> bool {
    application.ours.iter().any(|plugin| plugin.state != State::InUse)
}
