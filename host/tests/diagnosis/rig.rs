//! Applications to diagnose, and ways to read a diagnosis.

use crate::support::{GOOD, RELEASE, command, command_at, text, write};
use ggml_testkit::{App, Finished, run, script};
use serde_json::Value;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Makes ggml's Vulkan backend take the first device even if it is Mesa's software driver.
pub const ANY_VULKAN_DEVICE: (&str, &str) = ("GGML_VK_VISIBLE_DEVICES", "0");

/// llama.cpp's plugin build, with one CPU variant.
pub fn llama() -> App {
    let app = App::new(RELEASE, &["llama"]);
    app.keep_cpu_plugins(&[GOOD]);
    app
}

pub fn vulkan_plugin() -> PathBuf {
    RELEASE.stage(&["vulkan"]).join("vulkan/libggml-vulkan.so")
}

pub fn python_environment() -> PathBuf {
    script("upstream/stage-python", &[])
}

pub fn node_project() -> PathBuf {
    script("upstream/stage-node", &[])
}

/// `ggml-host doctor`, to which the caller adds arguments.
pub fn doctor() -> Command {
    let mut doctor = command();
    doctor.arg("doctor");
    doctor
}

pub fn link(file: &Path, to: impl AsRef<Path>) -> PathBuf {
    fs::create_dir_all(to.as_ref().parent().unwrap()).unwrap();
    fs::hard_link(file, &to).unwrap();
    to.as_ref().to_owned()
}

pub fn executable(file: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
    let file = write(file, content);
    fs::set_permissions(&file, fs::Permissions::from_mode(0o755)).unwrap();
    file
}

/// The devices that llama.cpp lists, which are all but the CPU.
#[track_caller]
pub fn listed_by(llama_tool: &mut Command) -> Vec<String> {
    names_in(&run(llama_tool.arg("--list-devices")).success())
}

pub fn names_in(listing: &Finished) -> Vec<String> {
    let lines = listing.stdout.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(':'));
    lines.map(|(name, _)| name.to_owned()).collect()
}

/// Runs lines as a user who pastes them would.
#[track_caller]
pub fn paste(lines: &str, variables: &[(&str, &str)]) -> Finished {
    run(command_at(Path::new("sh")).args(["-e", "-c", lines]).envs(variables.iter().copied())).success()
}

/// The output of `doctor --json` for an application.
pub struct Seen {
    pub json: Value,
    pub run: Finished,
}

pub fn see(app: impl AsRef<OsStr>) -> Seen {
    Seen::by(doctor().arg("--json").arg(app))
}

impl Seen {
    #[track_caller]
    pub fn by(doctor: &mut Command) -> Self {
        let run = run(doctor);
        Self { json: serde_json::from_str(&run.stdout).unwrap_or_else(|error| panic!("{error}: {run}")), run }
    }

    pub fn field(&self, name: &str) -> &str {
        text(&self.json["application"][name])
    }

    fn list(&self, name: &str) -> &[Value] {
        self.json["application"][name].as_array().unwrap_or_else(|| panic!("no {name}: {}", self.run))
    }

    pub fn devices(&self) -> Vec<&str> {
        self.list("devices").iter().map(|device| text(&device["name"])).collect()
    }

    pub fn besides_the_cpu(&self) -> Vec<&str> {
        self.devices().into_iter().filter(|name| *name != "CPU").collect()
    }

    pub fn verdict_on(&self, ending: &str) -> &str {
        let mut plugins = self.json["plugins"].as_array().unwrap().iter();
        let plugin = plugins.find(|plugin| text(&plugin["path"]).ends_with(ending));
        text(&plugin.unwrap_or_else(|| panic!("no verdict on {ending}: {}", self.run))["verdict"])
    }

    /// Asserts the kind and the devices, and that no plugin is called faulty.
    #[track_caller]
    pub fn expect(&self, kind: &str, devices: &[&str]) -> &Self {
        assert!(self.run.status.success(), "{}", self.run);
        assert_eq!((self.field("kind"), self.devices()), (kind, devices.to_vec()), "{}", self.run);
        let is_sound = |plugin: &Value| ["loaded", "outranked", "unsupported"].contains(&text(&plugin["verdict"]));
        assert!(self.json["plugins"].as_array().unwrap().iter().all(is_sound), "{:#}", self.json["plugins"]);
        self
    }

    #[track_caller]
    pub fn expect_no_finding(&self) -> &Self {
        assert!(self.list("findings").is_empty(), "{:#?}", self.list("findings"));
        self
    }

    /// Asserts that there is one finding and that its cause has all of `words`. Returns its command.
    #[track_caller]
    pub fn only_finding(&self, words: &[&str]) -> &str {
        let [finding] = self.list("findings") else { panic!("not one finding: {:#?}", self.list("findings")) };
        assert!(words.iter().all(|word| text(&finding["cause"]).contains(word)), "{words:?} in {finding:#}");
        assert!(self.json["warnings"].to_string().contains(words[0]), "{}", self.run);
        text(&finding["command"])
    }

    pub fn recommends(&self, words: &str) -> bool {
        self.list("recommendations").iter().any(|it| text(it).contains(words))
    }
}
