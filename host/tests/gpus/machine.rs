//! A machine laid out in a folder, with an application on it.

use crate::support::*;
use ggml_testkit::App;
use serde_json::Value;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const NVIDIA: &str = "0000:01:00.0";
pub const AMD: &str = "0000:03:00.0";

pub struct Machine {
    root: tempfile::TempDir,
    pub app: App,
}

impl Machine {
    /// Debian, with no GPU.
    pub fn new() -> Self {
        let machine = Self { root: scratch(), app: app() };
        machine.file("/etc/os-release", "NAME=\"Debian GNU/Linux\"\nID=debian\n");
        machine.file("/usr/bin/sudo", "");
        machine
    }

    pub fn with_nvidia() -> Self {
        let machine = Self::new();
        machine.pci(NVIDIA, ["0x030000", "0x10de", "0x2684"], Some("nvidia"));
        let information = "Model: \t\t NVIDIA GeForce RTX 4090\nIRQ:   \t\t 145\nDevice Minor: \t 0\n";
        machine.file(&format!("/proc/driver/nvidia/gpus/{NVIDIA}/information"), information);
        machine.file("/sys/module/nvidia/version", "535.183.01\n");
        for node in ["/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"] {
            machine.file(node, "");
        }
        machine
    }

    pub fn with_amd() -> Self {
        let machine = Self::new();
        machine.pci(AMD, ["0x030000", "0x1002", "0x744c"], Some("amdgpu"));
        machine.file(&format!("/sys/bus/pci/devices/{AMD}/drm/renderD128/dev"), "226:128\n");
        machine.file("/dev/dri/renderD128", "");
        machine.file("/dev/kfd", "");
        machine
    }

    pub fn path(&self, absolute: &str) -> PathBuf {
        self.root.path().join(&absolute[1..])
    }

    pub fn file(&self, absolute: &str, content: &str) -> PathBuf {
        write(self.path(absolute), content)
    }

    /// Adds or replaces a PCI device with this class, vendor and device id.
    pub fn pci(&self, address: &str, ids: [&str; 3], driver: Option<&str>) {
        for (name, id) in ["class", "vendor", "device"].into_iter().zip(ids) {
            self.file(&format!("/sys/bus/pci/devices/{address}/{name}"), &format!("{id}\n"));
        }
        let link = self.path(&format!("/sys/bus/pci/devices/{address}/driver"));
        let _ = fs::remove_file(&link);
        driver.inspect(|driver| symlink(format!("../../../bus/pci/drivers/{driver}"), link).unwrap());
    }

    /// Gives a node a mode, and its group a line in `/etc/group`. Only the owner's bits apply to the test.
    pub fn close(&self, node: &str, mode: u32, group: &str, members: &str) {
        let node = self.file(node, "");
        self.file("/etc/group", &format!("{group}:x:{}:{members}\n", node.metadata().unwrap().gid()));
        fs::set_permissions(node, fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Adds a fake plugin to the application.
    pub fn plugin(&self, family: &str, flags: &[&str], settings: &[&str]) -> PathBuf {
        fake_built_with(self.app.path().join(format!("libggml-{family}.so")), flags, settings)
    }

    /// The command on this machine, with only the variables that a test gives it.
    pub fn command(&self, arguments: &[&str], variables: &[(&str, &str)]) -> Command {
        const CAP_DAC_OVERRIDE: libc::c_ulong = 1;
        let mut command = Command::new(COMMAND);
        command.args(arguments).arg("--path").arg(self.app.path());
        command.env_clear().env("GGML_HOST_SYSTEM_ROOT", self.root.path()).env("LD_LIBRARY_PATH", self.path("/lib"));
        command.env("XDG_RUNTIME_DIR", self.root.path()).env("USER", "ada").envs(variables.iter().copied());
        // With this capability root would open any node. For other users the call fails, and is not needed.
        // SAFETY: `prctl` is async-signal-safe, and takes no pointer here.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_CAPBSET_DROP, CAP_DAC_OVERRIDE);
                Ok(())
            })
        };
        command
    }

    pub fn doctor(&self, variables: &[(&str, &str)]) -> Diagnosis {
        Diagnosis::of(&mut self.command(&["doctor", "--json"], variables))
    }
}

/// A name that no library of this system has: `name`, or that name with a longer version.
pub fn absent(name: &str) -> String {
    let cache = fs::read("/etc/ld.so.cache").unwrap_or_default();
    let is_installed = cache.windows(name.len()).any(|window| window == name.as_bytes());
    if is_installed { format!("{name}.99") } else { name.into() }
}

#[track_caller]
pub fn expect_words(value: &Value, words: &[&str]) {
    assert!(words.iter().all(|word| text(value).contains(word)), "{words:?} in {value}");
}

impl Diagnosis {
    #[track_caller]
    pub fn expect_advice(&self, plugin: &Path, words: &[&str]) -> &Self {
        expect_words(&self.plugin(plugin)["advice"], words);
        self
    }

    /// Asserts the cause and the remedy of the first GPU's first finding, and returns its command.
    #[track_caller]
    pub fn expect_unused(&self, cause: &[&str], remedy: &[&str]) -> &str {
        let gpu = &self.json["gpus"][0];
        assert_eq!(gpu["used_as"], serde_json::json!([]), "{}", self.run);
        expect_words(&gpu["findings"][0]["cause"], cause);
        expect_words(&gpu["findings"][0]["remedy"], remedy);
        text(&gpu["findings"][0]["command"])
    }
}
