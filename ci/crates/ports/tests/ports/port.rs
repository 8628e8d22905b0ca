//! Another platform: our build for it, its real ggml release, and the emulator that runs both.

use ggml_testkit::{Release, project, run, script};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Set it to test the optimized files that are shipped, in place of the quick build.
const RELEASE_VARIABLE: &str = "GGML_TEST_PORTS_RELEASE";

/// What `fixtures/compute.c` prints when all is well.
pub const PRODUCT: &str = "0 4032 10080";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Windows,
    /// With the processor that qemu emulates.
    Aarch64(&'static str),
    /// The usual build, with the processor that qemu emulates.
    X86(&'static str),
}

impl Port {
    fn name(self) -> &'static str {
        match self {
            Self::Windows => "windows",
            Self::Aarch64(_) => "aarch64",
            Self::X86(_) => "x86_64",
        }
    }

    /// Builds one part of `ci/dist` and gives the platform's folder.
    pub fn dist(self, part: &str) -> PathBuf {
        let platform = format!("--{}", self.name());
        match std::env::var_os(RELEASE_VARIABLE).filter(|value| !value.is_empty()) {
            _ if matches!(self, Self::X86(_)) => ggml_testkit::dist(part),
            Some(_) => script("dist", &[&platform, part]),
            None => script("dist", &[&platform, "--quick", part]),
        }
    }

    /// Builds `cpu` or `cpu-ref` and gives its file.
    pub fn plugin(self, part: &str) -> PathBuf {
        let name = if part == "cpu" { "cpu-rs" } else { part };
        self.dist(part).join(match self {
            Self::Windows => format!("bin/ggml-{name}.dll"),
            _ => format!("lib/ggml-host/libggml-{name}.so"),
        })
    }

    /// The folder of the real release: `bin` and `src`.
    pub fn release(self) -> PathBuf {
        match self {
            Self::X86(_) => Release("0.29.0").stage(&["src"]),
            _ => script("upstream/stage-port", &[self.name()]),
        }
    }
}

/// A private copy of a platform's release, in a folder whose name no single Windows code page can spell.
pub struct Application {
    port: Port,
    folder: TempDir,
}

impl Application {
    pub fn new(port: Port) -> Self {
        let application = Self::empty(port);
        for entry in port.release().join("bin").read_dir().unwrap().map(Result::unwrap) {
            fs::hard_link(entry.path(), application.path().join(entry.file_name())).unwrap();
        }
        application
    }

    pub fn empty(port: Port) -> Self {
        Self { port, folder: tempfile::Builder::new().prefix("app 显卡 é я ").tempdir_in(port.release()).unwrap() }
    }

    /// The release's files in it are hard links: remove or add, never write to one.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Copies a file in.
    pub fn add(&self, file: &Path) -> PathBuf {
        let copy = self.path().join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        copy
    }

    /// Writes a file, in a subfolder if need be.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let file = self.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
        file
    }

    /// One of its programs under the emulator, set to run in its folder, untouched by the tester's own settings.
    pub fn command(&self, program: &str) -> Command {
        let mut command = match self.port {
            Port::Windows => Command::new(project().join("ci/wine")),
            Port::Aarch64(processor) | Port::X86(processor) => self.qemu(processor),
        };
        for (name, _) in std::env::vars_os() {
            if ["GGML_HOST_", "GGML_BACKEND_", "LD_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.arg(self.path().join(program)).current_dir(self.path()).env("GGML_PLUGIN_LOG", "info");
        command
    }

    /// Its settings are variables, so that they also reach the probe.
    fn qemu(&self, processor: &str) -> Command {
        let emulator = format!("qemu-{}", self.port.name());
        self.compile("spawn_emulated.c", "spawn.so", &["-shared", "-fPIC", &format!("-DEMULATOR=\"{emulator}\"")]);
        let mut qemu = Command::new(emulator);
        qemu.env("QEMU_CPU", processor).env("QEMU_SET_ENV", "LD_PRELOAD=./spawn.so");
        if let Port::Aarch64(_) = self.port {
            qemu.env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
        }
        qemu
    }

    /// Copies the `ggml-host` command in, and gives its name.
    pub fn add_host(&self) -> &'static str {
        let program = if self.port == Port::Windows { "ggml-host.exe" } else { "ggml-host" };
        if !self.path().join(program).exists() {
            self.add(&self.port.dist("host").join("bin").join(program));
        }
        program
    }

    /// The `ggml-host` command as one of its programs.
    pub fn host(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.add_host());
        command.args(arguments);
        command
    }

    /// `fixtures/compute.c` as one of its programs. It prints [`PRODUCT`].
    pub fn compute(&self) -> Command {
        let (program, arguments): (_, &[_]) = match self.port {
            Port::Windows => ("compute.exe", &["ggml.v0.4.0.dll", "ggml-base.dll"]),
            _ => ("compute", &["libggml.v0.9.0.so", "libggml-base.so", "-Wl,-rpath,$ORIGIN"]),
        };
        self.compile("compute.c", program, arguments);
        self.command(program)
    }

    /// Compiles a file of `ci/crates/ports/fixtures`. The output and any path among the arguments start at the folder.
    pub fn compile(&self, source: &str, output: &str, arguments: &[&str]) -> PathBuf {
        let file = self.path().join(output);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let mut compiler = Command::new(match self.port {
            Port::Windows => "x86_64-w64-mingw32-gcc",
            Port::Aarch64(_) => "aarch64-linux-gnu-gcc",
            Port::X86(_) => "cc",
        });
        compiler.args(["-Wall", "-Werror", "-s"]).arg(project().join("ci/crates/ports/fixtures").join(source));
        for headers in ["src/include", "src/ggml/include", "src/ggml/src"] {
            compiler.arg("-isystem").arg(self.port.release().join(headers));
        }
        run(compiler.args(arguments).args(["-o", output]).current_dir(self.path())).success();
        file
    }
}
