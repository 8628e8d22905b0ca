//! Reading the load options from environment variables, and writing them back for a child process.

use super::options::parse_timeout;
use super::{LoadOptions, Probe};
use crate::os::{absolute, variable};
use crate::{Error, Result};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

const BACKEND_PATH: &str = "GGML_BACKEND_PATH";
const PATH: &str = "GGML_HOST_PATH";
const PLUGIN: &str = "GGML_HOST_PLUGIN";
const CORE: &str = "GGML_HOST_CORE";
const EXCLUDE: &str = "GGML_HOST_EXCLUDE";
const PREFER: &str = "GGML_HOST_PREFER";
const ISOLATE: &str = "GGML_HOST_ISOLATE";
const REQUIRE: &str = "GGML_HOST_REQUIRE";
const RPC: &str = "GGML_HOST_RPC";
const TIMEOUT: &str = "GGML_HOST_TIMEOUT";
const PROBE: &str = "GGML_HOST_PROBE";

impl LoadOptions {
    /// The options that `GGML_BACKEND_PATH` and the `GGML_HOST_*` variables give.
    ///
    /// A set-user-ID or set-group-ID program ignores all of them.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(variable)
    }

    pub(crate) fn from_variables(variable: impl Fn(&str) -> Option<OsString>) -> Result<Self> {
        let paths = |name| variable(name).map(|list| split_paths(&list)).unwrap_or_default();
        let words = |name| variable(name).map(|list| split_words(&list.to_string_lossy())).unwrap_or_default();
        let timeout = variable(TIMEOUT).map(|text| parse_timeout(TIMEOUT, &text.to_string_lossy())).transpose()?;
        Ok(Self {
            paths: paths(PATH),
            plugins: paths(PLUGIN),
            backend_path: paths(BACKEND_PATH),
            core: variable(CORE).map(PathBuf::from),
            exclude: words(EXCLUDE),
            prefer: words(PREFER),
            isolate: words(ISOLATE),
            require: words(REQUIRE),
            rpc: words(RPC),
            timeout: timeout.unwrap_or(Self::DEFAULT_TIMEOUT),
            probe: variable(PROBE).map(parse_probe).unwrap_or_default(),
            ..Self::default()
        })
    }

    /// The variables that make [`from_env`](Self::from_env) return these options in a child process. Paths are made
    /// absolute, so the child's current folder does not matter.
    pub fn to_env(&self) -> Result<Vec<(&'static str, OsString)>> {
        let probe = match &self.probe {
            Probe::Auto => "auto".into(),
            Probe::Off => "off".into(),
            Probe::Helper(helper) => absolute(helper).into(),
        };
        Ok(vec![
            (BACKEND_PATH, join_paths(BACKEND_PATH, &self.backend_path)?),
            (PATH, join_paths(PATH, &self.paths)?),
            (PLUGIN, join_paths(PLUGIN, &self.plugins)?),
            (CORE, self.core.as_deref().map(absolute).unwrap_or_default().into()),
            (EXCLUDE, self.exclude.join(",").into()),
            (PREFER, self.prefer.join(",").into()),
            (ISOLATE, self.isolate.join(",").into()),
            (REQUIRE, self.require.join(",").into()),
            (RPC, self.rpc.join(",").into()),
            (TIMEOUT, self.timeout.as_secs_f64().to_string().into()),
            (PROBE, probe),
        ])
    }
}

fn parse_probe(value: OsString) -> Probe {
    match value.to_string_lossy().trim().to_ascii_lowercase().as_str() {
        "off" | "0" | "no" | "false" => Probe::Off,
        "auto" | "on" | "1" | "yes" | "true" => Probe::Auto,
        _ => Probe::Helper(value.into()),
    }
}

/// Splits a list of paths. An empty entry would mean the current folder, so it is dropped.
fn split_paths(list: &OsStr) -> Vec<PathBuf> {
    // ggml's own loader takes the whole value as one file, whose name may contain the separator.
    if Path::new(list).exists() {
        return vec![list.into()];
    }
    std::env::split_paths(list).filter(|path| !path.as_os_str().is_empty()).collect()
}

fn join_paths(name: &str, paths: &[PathBuf]) -> Result<OsString> {
    match paths {
        [only] => Ok(absolute(only).into()),
        _ => std::env::join_paths(paths.iter().map(|path| absolute(path)))
            .map_err(|error| Error::Setting { name: name.into(), reason: error.to_string() }),
    }
}

fn split_words(list: &str) -> Vec<String> {
    list.split(',').map(str::trim).filter(|word| !word.is_empty()).map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn options_survive_the_trip_through_variables() {
        let options = LoadOptions::new().path("/a b").path("/显卡").plugin("/c/libggml-x.so").core("/d/core.so");
        let options =
            options.exclude("*vulkan*").exclude("sse42").prefer("haswell").isolate("cuda").require("0000:01:00.0");
        let options = options.timeout(Duration::from_millis(1500)).probe(Probe::Helper("/e/ggml-host".into()));
        let variables = options.to_env().unwrap();
        let lookup = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.clone());
        assert_eq!(format!("{:?}", LoadOptions::from_variables(lookup).unwrap()), format!("{options:?}"));
    }

    #[test]
    fn a_timeout_that_is_junk_is_refused_by_name() {
        for junk in ["soon", "0", "-1", "inf", "NaN", "1e400"] {
            let error = LoadOptions::from_variables(|name| (name == TIMEOUT).then(|| junk.into())).unwrap_err();
            assert!(error.to_string().contains(TIMEOUT) && error.to_string().contains(junk), "{error}");
        }
    }
}
