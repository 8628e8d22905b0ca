//! Bringing our loader and an application together: its backends in this process, or our plugins in the application.

use super::files::{self, is_same};
use super::view::registry::Registry;
use super::{Application, Kind};
use crate::os::{self, quote};
use crate::{Error, Host, LoadOptions, Result};
use ggml_plugin_abi::{Core, Module};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

impl Application {
    /// Gives a host the application's core and linked backends, and the best of the plugin `files`.
    pub fn load_into(&self, host: &Host, options: LoadOptions, files: Vec<PathBuf>) -> Result<()> {
        let core = self.core.as_ref().filter(|_| matches!(self.kind, Kind::Plugins | Kind::Linked));
        let core = core.ok_or_else(|| Error::unsupported("ggml-host", format!("loading the ggml of {}", self.name)))?;
        // A library that failed in the child must not run here.
        if self.view.failure.is_none() {
            // SAFETY: the user named this application, and the same libraries have just loaded in the child.
            unsafe { self.adopt_linked_backends(host, core, &options) }?;
        }
        let places = LoadOptions { paths: Vec::new(), backend_path: Vec::new(), stock_files: files, ..options };
        host.load_more(&places.default_places(false).core(core)).map(drop)
    }

    /// Loads the libraries that the application links, which its plugins may rely on, and registers their backends.
    ///
    /// # Safety
    /// The application's libraries must be trusted to run in this process.
    unsafe fn adopt_linked_backends(&self, host: &Host, core: &Path, options: &LoadOptions) -> Result<()> {
        // SAFETY: the caller trusts the libraries. The registry library is ggml's and stays loaded, so its entries were
        // built for the core and live as long as the process.
        unsafe {
            self.build.linkage.libraries.iter().for_each(|(name, file)| os::preload(name, file));
            let has_linked = self.view.backends.iter().any(|backend| backend.is_linked);
            let Some(file) = self.registry.as_ref().filter(|_| has_linked) else { return Ok(()) };
            let core = Core::open(core)?;
            options.on_core.into_iter().for_each(|on_core| on_core(core));
            let module = Module::open(file).map_err(|error| Error::backend(&self.name, error.to_string()))?;
            let registry = Registry::of(module).map_err(|reason| Error::backend(&self.name, reason))?;
            let entries = crate::call("starting the linked backends", || registry.entries())?;
            entries.into_iter().try_for_each(|entry| host.register_raw(entry).map(drop))
        }
    }

    /// The command that starts the application under `ggml-host run FLAGS`, to which the user adds their arguments.
    /// `None` where `run` cannot work.
    pub fn run_command(&self, flags: &[&str]) -> Option<String> {
        let launcher = self.build.launcher.as_deref().map_or("YOUR-PROGRAM".as_ref(), Path::as_os_str);
        let arguments = super::secrets::masked(&self.build.arguments);
        let arguments = arguments.iter().map(OsString::as_os_str);
        let words = ["run"].iter().chain(flags).chain(&["--"]).map(OsStr::new).chain([launcher]).chain(arguments);
        let can_run = cfg!(target_os = "linux") && self.limitation.is_none();
        can_run.then(|| own_command(words))
    }

    /// `ggml-host WORDS... APP`
    pub fn command(&self, words: &[&str]) -> String {
        own_command(words.iter().map(OsStr::new).chain([self.path.as_os_str()]))
    }
}

/// A line that runs this command with arguments, quoted for the user's shell. It has the command's whole path unless
/// `PATH` leads to it.
pub fn own_command(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
    let on_path = files::on_path("ggml-host".as_ref());
    // The scripts of the wheel and the npm package pass the bare name if they are what `PATH` leads to.
    let is_called_by_name = std::env::args_os().next().is_some_and(|name| name == "ggml-host");
    let is_on_path = |own: &Path| on_path.is_some_and(|found| is_called_by_name || is_same(&found, own));
    let elsewhere = std::env::current_exe().ok().filter(|own| !is_on_path(own));
    // PowerShell runs a quoted path only after `&`.
    let call = if cfg!(windows) { "& " } else { "" };
    let command = elsewhere.map_or("ggml-host".into(), |own| format!("{call}{}", quote(own)));
    Vec::from_iter([command].into_iter().chain(arguments.into_iter().map(quote))).join(" ")
}

/// A line that sets an environment variable in the user's shell.
pub fn set_variable(name: &str, value: &OsStr) -> String {
    if cfg!(windows) { format!("$env:{name} = {}", quote(value)) } else { format!("export {name}={}", quote(value)) }
}
