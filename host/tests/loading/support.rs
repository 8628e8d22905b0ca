//! Test helpers: an application folder with a real core and CPU plugin, the fake plugin, and the command's JSON output.

use ggml_host::{LoadOptions, Probe};
use ggml_testkit::{App, Finished, Release, project, run};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

pub const COMMAND: &str = env!("CARGO_BIN_EXE_ggml-host");
pub const RELEASE: Release = Release("0.29.0");
pub const GOOD: &str = "libggml-cpu-haswell.so";

/// A release's folder with one good CPU plugin.
pub fn app() -> App {
    let app = App::new(RELEASE, &[]);
    app.keep_cpu_plugins(&[GOOD]);
    app
}

pub fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// Builds a shared library.
pub fn compile(source: &Path, library: &Path, flags: &[&str]) {
    fs::create_dir_all(library.parent().unwrap()).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-fexceptions", "-Wl,--no-as-needed", "-I"]).arg(project().join("include"));
    run(cc.arg(source).arg("-o").arg(library).args(flags).args(["-ldl", "-lstdc++"])).success();
}

/// Builds an empty library with the `SONAME` `name` that depends on the libraries in `needs`.
pub fn library(folder: &Path, name: &str, needs: &[&Path]) -> PathBuf {
    let (file, soname) = (folder.join(name), format!("-Wl,-soname,{name}"));
    let flags = Vec::from_iter(needs.iter().map(|needed| needed.to_str().unwrap()).chain(["-xc", &soname]));
    compile(&write(folder.join("empty.c"), ""), &file, &flags);
    file
}

/// Writes the fake plugin with some of the settings that `fake.c` lists.
pub fn fake(file: impl AsRef<Path>, settings: &[&str]) -> PathBuf {
    fake_built_with(file, &[], settings)
}

pub fn fake_built_with(file: impl AsRef<Path>, flags: &[&str], settings: &[&str]) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Vec<u8>>> = Mutex::new(BTreeMap::new());
    let build = || {
        let folder = scratch();
        let library = folder.path().join("fake.so");
        compile(&project().join("host/tests/loading/fake.c"), &library, flags);
        fs::read(library).unwrap()
    };
    let mut bytes = BUILT.lock().unwrap().entry(flags.join(" ")).or_insert_with(build).clone();
    let blank = bytes.windows(10).position(|window| window == b"<settings>").unwrap();
    let settings = settings.join("\0") + &"\0".repeat(12);
    bytes[blank..][..settings.len()].copy_from_slice(settings.as_bytes());
    write(file, bytes)
}

pub fn write(file: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let file = file.as_ref();
    fs::create_dir_all(file.parent().unwrap()).unwrap();
    fs::write(file, content).unwrap();
    file.to_owned()
}

/// The command under test, isolated from the developer's own environment variables.
pub fn command() -> Command {
    command_at(Path::new(COMMAND))
}

pub fn command_at(program: &Path) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        let prefixes = ["GGML_", "LD_LIBRARY_PATH", "RUST_LOG", "NO_COLOR", "CLICOLOR"];
        if prefixes.iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes())) {
            command.env_remove(name);
        }
    }
    command.env("GGML_HOST_SYSTEM_ROOT", Path::new(env!("CARGO_TARGET_TMPDIR")).join("a machine without GPUs"));
    command.envs(["XDG_CACHE_HOME", "XDG_STATE_HOME"].map(|name| (name, env!("CARGO_TARGET_TMPDIR"))));
    command
}

/// Copies the command to `program`. It uses `cp` because, if this process wrote the file, a child forked meanwhile
/// could inherit the open descriptor and make running the copy fail with ETXTBSY.
pub fn install_command(program: &Path) -> Command {
    fs::create_dir_all(program.parent().unwrap()).unwrap();
    if fs::hard_link(COMMAND, program).is_err() {
        run(Command::new("cp").arg(COMMAND).arg(program)).success();
    }
    command_at(program)
}

/// Options that probe with the command under test.
pub fn options() -> LoadOptions {
    LoadOptions::new().default_places(false).probe(Probe::Helper(COMMAND.into()))
}

/// The output of `doctor --json`.
pub struct Diagnosis {
    pub json: Value,
    pub run: Finished,
}

pub fn doctor(folder: &Path, more: &[&str]) -> Diagnosis {
    Diagnosis::of(command().args(["doctor", "--json", "--path"]).arg(folder).args(more))
}

impl Diagnosis {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let run = run(command);
        assert!(run.status.code().is_some_and(|code| code < 2), "the host must live: {run}");
        let json: Value = serde_json::from_str(&run.stdout).unwrap_or_else(|error| panic!("{error}: {run}"));
        for plugin in json["plugins"].as_array().into_iter().flatten() {
            let is_fault = ["incompatible", "broken", "crashed", "timed-out"].contains(&text(&plugin["verdict"]));
            let is_idle = plugin["verdict"] == "loaded" && text(&plugin["reason"]).contains("no device");
            assert_eq!(plugin["reason"].is_null(), plugin["verdict"] == "loaded" && !is_idle, "{plugin}");
            // An unsupported plugin has advice only on a machine with its kind of GPU.
            assert!(
                plugin["verdict"] == "unsupported" || plugin["advice"].is_string() == (is_fault || is_idle),
                "{plugin}"
            );
        }
        Self { json, run }
    }

    /// The value of `field` in each entry of the JSON array `list`.
    pub fn column(&self, list: &str, field: &str) -> Vec<&str> {
        self.json[list].as_array().unwrap().iter().map(|entry| text(&entry[field])).collect()
    }

    pub fn devices(&self) -> Vec<&str> {
        self.column("devices", "label")
    }

    #[track_caller]
    pub fn plugin(&self, file: impl AsRef<OsStr>) -> &Value {
        let file = file.as_ref().to_string_lossy();
        let mut plugins = self.json["plugins"].as_array().unwrap().iter();
        let found = plugins.find(|plugin| Path::new(text(&plugin["path"])).ends_with(&*file));
        found.unwrap_or_else(|| panic!("no verdict on {file}: {}", self.run))
    }

    /// Asserts a file's verdict, and that its reason contains each of `words`.
    #[track_caller]
    pub fn expect(&self, file: impl AsRef<OsStr>, verdict: &str, words: &[&str]) -> &Self {
        let plugin = self.plugin(file);
        assert_eq!(plugin["verdict"], verdict, "{plugin:#}");
        assert!(words.iter().all(|word| text(&plugin["reason"]).contains(word)), "{words:?} in {plugin:#}");
        self
    }

    #[track_caller]
    pub fn expect_good_cpu(&self) -> &Self {
        assert!(self.run.status.success() && self.devices().contains(&"CPU"), "{}", self.run);
        self.expect(GOOD, "loaded", &[])
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Asserts the verdicts of faulty plugins. Each row is the fake plugin's settings, the expected verdict, and words
/// expected in the reason.
///
/// Each fault is tried both as a variant that outscores the good CPU plugin and as its own family. All are loaded at
/// once, to show that no fault hides or causes another.
#[track_caller]
pub fn expect_faults(rows: &[(&[&str], &str, &[&str])], more: &[&str]) {
    let app = app();
    let files = |index| [format!("libggml-cpu-fake{index}.so"), format!("libggml-fake{index}.so")];
    for (index, (settings, ..)) in rows.iter().enumerate() {
        for file in files(index) {
            fake(app.path().join(file), &[settings, &["score=5000"][..]].concat());
        }
    }
    let diagnosis = doctor(app.path(), more);
    for (index, (_, verdict, words)) in rows.iter().enumerate() {
        for file in files(index) {
            diagnosis.expect(file, verdict, words);
        }
    }
    assert_eq!(diagnosis.expect_good_cpu().devices(), ["CPU"]);
}
