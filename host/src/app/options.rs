//! Deriving the load options for an application that our loader runs in, from what its user has set.

use crate::loader::probe::is_probe;
use crate::{Error, LoadOptions, Probe, Result};
use std::path::PathBuf;

#[doc(hidden)]
impl LoadOptions {
    /// Fills each option that is not set from its environment variable, as the command does for its flags.
    /// The timeout always comes from the environment.
    pub fn or_env(mut self) -> Result<Self> {
        fn fill<T>(given: &mut Vec<T>, environment: Vec<T>) {
            if given.is_empty() {
                *given = environment;
            }
        }

        let environment = Self::from_env()?;
        fill(&mut self.paths, environment.paths);
        fill(&mut self.plugins, environment.plugins);
        fill(&mut self.backend_path, environment.backend_path);
        fill(&mut self.exclude, environment.exclude);
        fill(&mut self.prefer, environment.prefer);
        fill(&mut self.isolate, environment.isolate);
        fill(&mut self.require, environment.require);
        fill(&mut self.rpc, environment.rpc);
        self.core = self.core.or(environment.core);
        if self.probe == Probe::Auto {
            self.probe = environment.probe;
        }
        Ok(self.timeout(environment.timeout))
    }

    /// A copy that finds nothing by itself and requires nothing. It keeps the core, the filters and the probe settings.
    pub fn without_search_paths(&self) -> Self {
        let Self { core, exclude, prefer, isolate, timeout, probe, replaces_stock_loader, .. } = self.clone();
        Self { core, exclude, prefer, isolate, timeout, probe, replaces_stock_loader, ..Self::new() }
            .default_places(false)
    }

    /// Makes the load stand in for an application's own loader, which would try `stock_files`.
    pub fn for_application(self, stock_files: Vec<PathBuf>) -> Self {
        Self { library_plugins: false, replaces_stock_loader: true, stock_files, ..self }
    }

    /// Removes and returns the required devices, for a caller that checks them after further loads.
    pub fn take_requirements(&mut self) -> Vec<String> {
        std::mem::take(&mut self.require)
    }

    /// Removes and returns the entries of `GGML_BACKEND_PATH` that are bare file names. ggml leaves finding such a file
    /// to the dynamic linker.
    pub fn take_bare_names(&mut self) -> Vec<PathBuf> {
        self.backend_path.extract_if(.., |path| path.file_name() == Some(path.as_os_str()) && !path.is_dir()).collect()
    }

    /// Fails if the user requires a device or an RPC server. For an application that keeps its own loader, where
    /// neither can be guaranteed.
    pub fn refuse_requirements(&self) -> Result<()> {
        let demands = [("--require", &self.require), ("--rpc", &self.rpc)];
        let Some((flag, values)) = demands.into_iter().find(|(_, values)| !values.is_empty()) else { return Ok(()) };
        let reason = format!("{} cannot be ensured, since the application keeps its own loader", values.join(", "));
        Err(Error::Setting { name: flag.into(), reason })
    }

    /// Whether the user names folders, plugins, RPC servers or required devices, which the application would not load
    /// or check by itself. Always false in a probe, which must not start probes of its own.
    pub fn has_overrides(&self) -> bool {
        let Self { paths, plugins, rpc, require, .. } = self;
        !is_probe() && paths.len() + plugins.len() + rpc.len() + require.len() > 0
    }

    /// Whether folders are named to be searched in place of the default places.
    pub fn has_paths(&self) -> bool {
        !self.paths.is_empty()
    }

    /// Whether a load with these options failed because of something that the user has set.
    pub fn is_users_error(&self, error: &Error) -> bool {
        let is_about_the_core = matches!(error, Error::Core(_) | Error::UnusableCore { .. });
        matches!(error, Error::Rpc { .. } | Error::Setting { .. } | Error::Probe(_))
            || is_about_the_core && self.core.is_some()
    }
}
