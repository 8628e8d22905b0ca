//! A llama.cpp, and a private copy of the command whose shipped plugins a test can replace.

use crate::support::{RELEASE, command_at, compile, scratch};
use ggml_testkit::gguf::Header;
use ggml_testkit::{App, dist, plugin, project, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const OURS: &str = "libggml-cpu-rs.so";
/// The application's only CPU variant. It outscores our plugin on every machine.
pub const STOCK: &str = "libggml-cpu-wide.so";
/// Many times what a layer of the tests' model takes.
pub const SLOW: &str = "-DPAUSE=15000";
pub const PROMPT: &str = "-DPAUSE=0";

pub struct Rig {
    pub app: App,
    prefix: tempfile::TempDir,
}

impl Rig {
    /// `pause` is [`SLOW`] or [`PROMPT`], for the application's CPU variant.
    pub fn new(pause: &str) -> Self {
        let rig = Self { app: App::new(RELEASE, &["llama"]), prefix: scratch() };
        rig.app.keep_cpu_plugins(&[]);
        slowed(&RELEASE.avx2_plugin(), &rig.app.path().join(STOCK), &[pause, "-DSCORE=1000000"]);
        for folder in ["bin", "lib/ggml-host"] {
            fs::create_dir_all(rig.file(folder)).unwrap();
        }
        fs::hard_link(dist("host").join("bin/ggml-host"), rig.file("bin/ggml-host")).unwrap();
        fs::copy(plugin("cpu"), rig.shipped(OURS)).unwrap();
        Header::dense(1).write(rig.file("model.gguf"));
        rig
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.prefix.path().join(name)
    }

    pub fn shipped(&self, plugin: &str) -> PathBuf {
        self.file("lib/ggml-host").join(plugin)
    }

    /// Ships a wrapper around our CPU plugin in its place.
    pub fn ship_slowed(&self, flags: &[&str]) {
        slowed(&plugin("cpu"), &self.shipped(OURS), &[flags, &["-DSCORE=65"]].concat());
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = command_at(&self.file("bin/ggml-host"));
        command.arg(subcommand).env("XDG_STATE_HOME", self.file("state"));
        command
    }

    pub fn tune(&self, application: &Path) -> Command {
        let mut command = self.command("tune");
        command.arg(application).args(["-t", "1", "--model"]).arg(self.file("model.gguf"));
        command
    }

    /// The name of the CPU plugin that the unmodified application loads.
    pub fn cpu_in_use(&self) -> String {
        let listed = run(self.app.command("llama-bench").arg("--list-devices")).success();
        let line = listed.stderr.lines().find(|line| line.contains("loaded CPU backend"));
        line.and_then(|line| line.rsplit('/').next()).unwrap_or_else(|| panic!("{listed}")).into()
    }
}

/// Builds `slowed.c` around a real plugin.
pub fn slowed(real: &Path, file: &Path, flags: &[&str]) {
    let source = RELEASE.source();
    let [public, private] = ["ggml/include", "ggml/src"].map(|folder| format!("-I{}", source.join(folder).display()));
    let fixed = [&*public, &private, &format!("-DREAL={real:?}"), RELEASE.core().to_str().unwrap()].map(String::from);
    let flags =
        Vec::from_iter(fixed.iter().map(String::as_str).chain(flags.iter().copied()).chain(["-Wl,-rpath,$ORIGIN"]));
    compile(&project().join("host/tests/tuning/slowed.c"), file, &flags);
}
