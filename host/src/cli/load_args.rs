//! The options that say what to load, the same for every subcommand that loads.

use crate::app::install::shipped;
use crate::loader::options::parse_timeout;
use crate::{Error, Host, LoadOptions, Probe, Result};
use ggml_plugin_sdk::entry_points;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "What to load")]
pub struct LoadArgs {
    /// Search here in place of the default places; repeatable
    #[arg(long, value_name = "DIR")]
    pub path: Vec<PathBuf>,
    /// Also load this file, or cpu, webgpu or cann, outside the ranking; repeatable
    #[arg(long, value_name = "FILE")]
    pub plugin: Vec<PathBuf>,
    /// Drop the files that match, such as '*vulkan*' or zen4; repeatable
    #[arg(long, value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Let a supported variant that matches win whatever its score; repeatable
    #[arg(long, value_name = "GLOB")]
    pub prefer: Vec<String>,
    /// Run the plugins that match in a child process, each with its own core; repeatable
    #[arg(long, value_name = "GLOB")]
    pub isolate: Vec<String>,
    /// Fail when there is no such device, in place of falling back; repeatable
    #[arg(long, value_name = "TYPE-OR-NAME")]
    pub require: Vec<String>,
    /// Add the devices of a ggml RPC server; repeatable
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',')]
    pub rpc: Vec<String>,
    #[command(flatten)]
    pub probe: ProbeArgs,
}

/// The load options that also apply to a subcommand that takes a single plugin.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct ProbeArgs {
    /// Use this core [default: the one that the plugins belong to, else the bundled one]
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// How long one plugin's probe, or an RPC server's answer, may take [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// Run plugins directly in this process, without probing them first; for debugging
    #[arg(long)]
    pub no_probe: bool,
}

/// Resolves an alias such as `webgpu` to the shipped plugin, unless a file of that name exists. Any other path is kept
/// even if it does not exist, so that the load gives it a verdict.
pub fn file_or_shipped(plugin: &Path) -> Result<PathBuf> {
    if shipped::is_alias(plugin) && !plugin.is_file() { shipped::plugin(plugin) } else { Ok(plugin.into()) }
}

fn timeout(text: &str) -> Result<Duration> {
    parse_timeout("--timeout", text)
}

impl ProbeArgs {
    pub fn options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::from_env()?;
        options.core = self.core.clone().or(options.core);
        options.timeout = self.timeout.unwrap_or(options.timeout);
        if self.no_probe {
            options.probe = Probe::Off;
        }
        options.on_core = Some(super::logging::take_over);
        Ok(options)
    }
}

impl LoadArgs {
    /// The environment's options, each replaced by its flag where that is given, and the built-in backends.
    pub fn options(&self) -> Result<LoadOptions> {
        fn replace<T: Clone>(setting: &mut Vec<T>, flags: &[T]) {
            if !flags.is_empty() {
                *setting = flags.to_vec();
            }
        }

        let mut options = self.probe.options()?;
        replace(&mut options.paths, &self.path);
        replace(
            &mut options.plugins,
            &self.plugin.iter().map(|plugin| file_or_shipped(plugin)).collect::<Result<Vec<_>>>()?,
        );
        replace(&mut options.exclude, &self.exclude);
        replace(&mut options.prefer, &self.prefer);
        replace(&mut options.isolate, &self.isolate);
        replace(&mut options.require, &self.require);
        replace(&mut options.rpc, &self.rpc);
        let options = options.built_in("cpu-rs", entry_points::<ggml_backend_cpu::CpuBackend>());
        Ok(options.built_in("cpu-ref", entry_points::<ggml_backend_cpu_ref::ReferenceBackend>()))
    }

    /// Loads the plugins. A missing required device or a failed RPC server is returned beside the host, so that the
    /// caller can print its results before failing.
    pub fn load_for_report(&self) -> Result<(Host, Option<Error>)> {
        let host = Host::new();
        match host.load_more(&self.options()?) {
            Err(unmet @ (Error::NoDevice { .. } | Error::AmbiguousDevice { .. } | Error::Rpc { .. })) => {
                Ok((host, Some(unmet)))
            }
            loaded => loaded.map(|_| (host, None)),
        }
    }
}
