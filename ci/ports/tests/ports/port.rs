//! Another platform: our build for it, its real ggml release, and the emulator that runs both.

use ggml_testkit::{project, run, script};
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
}

impl Port {
    fn name(self) -> &'static str {
        if self == Self::Windows { "windows" } else { "aarch64" }
    }

    /// Builds one part of `ci/dist` and gives the platform's folder.
    pub fn dist(self, part: &str) -> PathBuf {
        let platform = format!("--{}", self.name());
        match std::env::var_os(RELEASE_VARIABLE).filter(|value| !value.is_empty()) {
            Some(_) => script("dist", &[&platform, part]),
            None => script("dist", &[&platform, "--quick", part]),
        }
    }

    /// Builds `cpu` or `cpu-ref` and gives its file.
    pub fn plugin(self, part: &str) -> PathBuf {
        let name = if part == "cpu" { "cpu-rs" } else { part };
        self.dist(part).join(match self {
            Self::Windows => format!("bin/ggml-{name}.dll"),
            Self::Aarch64(_) => format!("lib/ggml-host/libggml-{name}.so"),
        })
    }

    /// The folder of the real release: `bin` and `src`.
    pub fn release(self) -> PathBuf {
        script("stage-port", &[self.name()])
    }

    /// One of the platform's programs, under its emulator.
    pub fn command(self, program: &Path) -> Command {
        let mut command = match self {
            Self::Windows => Command::new(project().join("ci/wine")),
            Self::Aarch64(processor) => {
                // As variables, so that they also reach the probe.
                let mut qemu = Command::new("qemu-aarch64");
                qemu.env("QEMU_CPU", processor).env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu");
                qemu
            }
        };
        command.arg(program).env_remove("GGML_BACKEND_PATH");
        command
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

    /// One of its programs, set to run in its folder.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.port.command(&self.path().join(program));
        command.current_dir(self.path()).env("GGML_PLUGIN_LOG", "info");
        command
    }

    /// `fixtures/compute.c` as one of its programs. It prints [`PRODUCT`].
    pub fn compute(&self) -> Command {
        let (program, arguments): (_, &[_]) = match self.port {
            Port::Windows => ("compute.exe", &["ggml.v0.4.0.dll", "ggml-base.dll"]),
            Port::Aarch64(_) => ("compute", &["libggml.v0.9.0.so", "libggml-base.so", "-Wl,-rpath,$ORIGIN"]),
        };
        self.compile("compute.c", program, arguments);
        self.command(program)
    }

    /// Compiles a file of `ci/ports/fixtures`. The output and any path among the arguments start at the folder.
    pub fn compile(&self, source: &str, output: &str, arguments: &[&str]) -> PathBuf {
        let file = self.path().join(output);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let mut compiler = Command::new(match self.port {
            Port::Windows => "x86_64-w64-mingw32-gcc",
            Port::Aarch64(_) => "aarch64-linux-gnu-gcc",
        });
        compiler.args(["-Wall", "-Werror", "-s"]).arg(project().join("ci/ports/fixtures").join(source));
        for headers in ["src/include", "src/ggml/include"] {
            compiler.arg("-isystem").arg(self.port.release().join(headers));
        }
        run(compiler.args(arguments).args(["-o", output]).current_dir(self.path())).success();
        file
    }
}
