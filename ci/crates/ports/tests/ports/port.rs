//! The test fixtures for a target platform: our build for it, a real ggml release, and the emulator that runs both.

use ggml_testkit::{Release, project, run, script};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// Set this environment variable to test the optimized release build instead of the unoptimized quick build.
const RELEASE_VARIABLE: &str = "GGML_TEST_PORTS_RELEASE";

/// The output of a successful run of `fixtures/compute.c`.
pub const COMPUTE_OUTPUT: &str = "0 4032 10080";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Port {
    Windows,
    /// Linux on aarch64, with the name of the CPU model that qemu emulates.
    Aarch64(&'static str),
    /// The native x86-64 Linux build, with the name of the CPU model that qemu emulates.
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

    /// Builds one part of the distribution with `ci/dist`, and returns the platform's output folder.
    pub fn dist(self, part: &str) -> PathBuf {
        let platform = format!("--{}", self.name());
        match std::env::var_os(RELEASE_VARIABLE).filter(|value| !value.is_empty()) {
            _ if matches!(self, Self::X86(_)) => ggml_testkit::dist(part),
            Some(_) => script("dist", &[&platform, part]),
            None => script("dist", &[&platform, "--quick", part]),
        }
    }

    /// Builds the `cpu` or `cpu-ref` plugin, and returns the path of its library.
    pub fn plugin(self, part: &str) -> PathBuf {
        let name = if part == "cpu" { "cpu-rs" } else { part };
        self.dist(part).join(match self {
            Self::Windows => format!("bin/ggml-{name}.dll"),
            _ => format!("lib/ggml-host/libggml-{name}.so"),
        })
    }

    /// The folder of the platform's ggml release, which contains `bin` and `src`.
    pub fn release(self) -> PathBuf {
        match self {
            Self::X86(_) => Release("0.29.0").stage(&["src"]),
            _ => script("upstream/stage-port", &[self.name()]),
        }
    }
}

/// A test's own copy of a platform's release. The folder's name mixes scripts that no single Windows code page can
/// encode, which exposes any use of non-Unicode path APIs.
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

    /// The application's folder. The release's files in it are hard links shared with other tests, so they may be
    /// removed but never modified.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Copies a file into the application's folder, and returns the copy's path.
    pub fn add(&self, file: &Path) -> PathBuf {
        let copy = self.path().join(file.file_name().unwrap());
        fs::copy(file, &copy).unwrap();
        copy
    }

    /// Writes a file in the application's folder, creating any subfolders in `name`.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let file = self.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(&file, content).unwrap();
        file
    }

    /// A command that runs `program` under the emulator, in the application's folder. The tester's own `GGML_HOST_*`,
    /// `GGML_BACKEND_*` and `LD_*` variables are removed.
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

    /// The qemu command. It is configured through environment variables rather than flags, so that the qemu which runs
    /// the probe's child process inherits the settings.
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

    /// Copies the `ggml-host` executable into the folder, and returns its file name.
    pub fn add_host(&self) -> &'static str {
        let program = if self.port == Port::Windows { "ggml-host.exe" } else { "ggml-host" };
        if !self.path().join(program).exists() {
            self.add(&self.port.dist("host").join("bin").join(program));
        }
        program
    }

    /// A command that runs `ggml-host` from the application's folder.
    pub fn host(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(self.add_host());
        command.args(arguments);
        command
    }

    /// Compiles `fixtures/compute.c` into the folder, and returns a command that runs it. It prints [`COMPUTE_OUTPUT`].
    pub fn compute(&self) -> Command {
        let (program, arguments): (_, &[_]) = match self.port {
            Port::Windows => ("compute.exe", &["ggml.v0.4.0.dll", "ggml-base.dll"]),
            _ => ("compute", &["libggml.v0.9.0.so", "libggml-base.so", "-Wl,-rpath,$ORIGIN"]),
        };
        self.compile("compute.c", program, arguments);
        self.command(program)
    }

    /// Compiles a C file from `ci/crates/ports/fixtures` for the platform. `output` and any paths in `arguments` are
    /// relative to the application's folder.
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
