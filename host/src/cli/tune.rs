//! `ggml-host tune`

use super::bench_model::{Row, speed_tables, threads};
use super::output::{self, BAD, GOOD, Output, WARNING};
use super::selection::progress_bar;
use super::{Outcome, Status};
use crate::LoadOptions;
use crate::app::application::{Application, Kind};
use crate::app::bench::replica::Speed;
use crate::app::install::{Change, Trial, interrupt};
use crate::app::model::TYPICAL;
use crate::app::tune::{self, Applied, Choice, Contestant, Role, Settings};
use crate::loader::options::parse_timeout;
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::os::file_name;
use crate::os::resources::usual_threads;
use crate::text::escape;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args)]
pub struct Args {
    /// The application: a program, by path or on PATH, or a folder
    #[arg(value_name = "APP")]
    application: PathBuf,
    /// Measure this model: a GGUF file, or its name in Ollama [default: the shapes of Llama 3.2 1B in Q4_K_M]
    #[arg(long, value_name = "MODEL")]
    model: Option<PathBuf>,
    /// Measure and check, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// How many threads a CPU uses [default: one for each core]
    #[arg(short = 't', long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=512))]
    threads: Option<u16>,
    /// How long one measurement may take before it counts as a hang [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| parse_timeout("--timeout", text))]
    timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// Everything that `tune` found and did.
struct Tuned<'a> {
    args: &'a Args,
    application: &'a Application,
    threads: usize,
    contestants: &'a [Contestant],
    choice: Choice<'a>,
    applied: Applied,
}

pub fn run(args: &Args) -> Outcome {
    let (mut output, options) = (Output::claim()?, LoadOptions::from_env()?);
    let application = Application::find(&args.application, options.timeout)?;
    let trial = Trial::new(&LoadOptions { core: Some(core_of(&application)?), ..options.clone() })?;
    let bar = progress_bar("tune".into(), 100);
    let settings = Settings {
        model: args.model.as_deref(),
        threads: args.threads.map_or_else(usual_threads, usize::from),
        timeout: args.timeout.unwrap_or(DEFAULT_TIMEOUT),
        load_timeout: options.timeout,
        trial: &trial,
        progress: &|done, step| bar.clone().with_message(escape(step)).set_position((100.0 * done) as u64),
    };
    let contestants = tune::measure(&application, &settings);
    bar.finish_and_clear();
    let contestants = contestants?;

    let choice = Choice::among(&contestants);
    let applied = tune::apply(&application, &choice, &settings, args.dry_run);
    let (application, threads, contestants) = (&application, settings.threads, &contestants[..]);
    let tuned = Tuned { args, application, threads, contestants, choice, applied };
    let has_failed = tuned.applied.failure.is_some() || contestants.iter().any(|it| it.fault.is_some());
    if args.json { output.line(tuned.json()) } else { tuned.print(&mut output) }?;
    interrupt::resume();
    Ok(if has_failed { Status::Failed } else { Status::Success })
}

fn core_of(application: &Application) -> Result<PathBuf, String> {
    match (&application.limitation, &application.core) {
        (Some(limitation), _) => Err(limitation.clone()),
        (None, Some(core)) if application.kind != Kind::Static => Ok(core.clone()),
        _ => {
            let command = application.run_command(&["--plugin", "cpu", "--prefer", "cpu-rs"]);
            let advice = command.map(|command| format!("; time it with and without: {command}")).unwrap_or_default();
            Err(format!("{} has ggml built in, so its backends cannot be measured apart{advice}", application.name))
        }
    }
}

impl Tuned<'_> {
    fn model(&self) -> String {
        self.args.model.as_ref().map_or(TYPICAL.into(), |model| model.display().to_string())
    }

    fn json(&self) -> String {
        let Self { application, choice, applied, .. } = self;
        let installed = applied.changes.iter().filter_map(|change| match change {
            Change::Installed { file, .. } => Some(file.to_string_lossy()),
            _ => None,
        });
        to_json(&serde_json::json!({
            "schema_version": SCHEMA_VERSION,
            "application": { "path": application.path.to_string_lossy(), "kind": application.kind },
            "model": self.model(),
            "threads": self.threads,
            "dry_run": self.args.dry_run,
            "backends": self.contestants,
            "before": choice.before,
            "after": choice.after,
            "speedup": choice.speedup(),
            "faster": Vec::from_iter(choice.winners.iter().map(|winner| winner.plugin.to_string_lossy())),
            "installed": Vec::from_iter(installed),
            "error": applied.failure.as_ref().map(ToString::to_string),
            "run_command": applied.run_command,
            "undo_command": applied.undo_command,
            "warnings": self.warnings(),
        }))
    }

    fn print(self, output: &mut Output) -> std::io::Result<()> {
        let (name, model) = (escape(&self.application.name), escape(self.model()));
        output.line(format_args!("{name} on {model} with {}, in estimated tokens/s\n", threads(self.threads)))?;
        output.line(speed_tables(&Vec::from_iter(self.contestants.iter().filter_map(row))) + "\n")?;
        for Contestant { plugin, fault, .. } in self.contestants {
            let Some(fault) = fault else { continue };
            output.line(format_args!("{BAD}{} is not used:{BAD:#} {}", escape(file_name(plugin)), escape(fault)))?;
        }
        for warning in self.warnings() {
            output.line(format_args!("{WARNING}warning:{WARNING:#} {}", escape(warning)))?;
        }
        output.line(self.answer())?;
        print_actions(self.applied, self.args.dry_run, output)
    }

    fn answer(&self) -> String {
        let Choice { winners, before, after, stock_gpu } = &self.choice;
        let Some((from, to)) = before.speed.zip(after.speed).filter(|_| !winners.is_empty()) else {
            let has_fault = self.contestants.iter().any(|contestant| contestant.fault.is_some());
            return format!(
                "Nothing {}of ours is faster here, so nothing was changed.",
                if has_fault { "else " } else { "" }
            );
        };
        let Speed { prompt, generation } = self.choice.speedup();
        let change =
            |from: f64, to: f64, ratio: f64| format!("{GOOD}{ratio:.2}x{GOOD:#} ({from:.1} to {to:.1} tokens/s)");
        let on_gpu = stock_gpu.filter(|_| after.role == Role::OurCpu).map(|gpu| escape(&gpu.device));
        format!(
            "{} is faster than {}: prompts {}, generation {}.{}",
            escape(file_name(&after.plugin)),
            escape(file_name(&before.plugin)),
            change(from.prompt, to.prompt, prompt),
            change(from.generation, to.generation, generation),
            on_gpu.map(|gpu| format!("\nThat holds only for the layers that do not run on {gpu}.")).unwrap_or_default()
        )
    }

    fn warnings(&self) -> Vec<String> {
        let ready = || self.contestants.iter().filter_map(|contestant| contestant.ready.as_ref());
        let mut warnings = Vec::from_iter(ready().find_map(|ready| ready.caveat.clone()));
        let too_small = ready().filter(|ready| !ready.fits);
        warnings.extend(too_small.map(|ready| format!("the model does not fit the memory of {}", ready.device)));
        if self.contestants.iter().any(Contestant::was_disturbed) {
            warnings.push("the speeds varied widely; stop other programs and run this again to be sure".into());
        }
        warnings
    }
}

fn row(contestant: &Contestant) -> Option<Row> {
    let name = format!("{} {}", if contestant.role.is_ours() { "our" } else { "its" }, contestant.device);
    Some(Row { name, detail: file_name(&contestant.plugin), speed: contestant.speed? })
}

fn print_actions(applied: Applied, is_dry_run: bool, output: &mut Output) -> std::io::Result<()> {
    let Applied { to_install, changes, failure, run_command, undo_command, uses_a_loser } = applied;
    for plugin in to_install.iter().filter(|_| is_dry_run) {
        output.line(format_args!("Without --dry-run, this installs {}.", escape(file_name(plugin))))?;
    }
    if !changes.is_empty() {
        super::install::print(changes, output)?;
    }
    if let Some(error) = failure {
        output::error(escape(format_args!("nothing was installed: {error}")));
    }
    if let Some(command) = run_command {
        output.line(format_args!("\nTo get the gain without installing, start the application as:\n  {command}"))?;
    }
    let lead = if uses_a_loser { "The application has a plugin of ours from before. To remove it" } else { "To undo" };
    undo_command.map_or(Ok(()), |command| output.line(format_args!("\n{lead}:\n  {command}")))
}
