//! Helpers that locate the built distribution and compile C programs against it.

use crate::support::{command_at, fake};
use ggml_testkit::{Release, dist, project, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Builds the command and the C library, and returns the distribution's folder.
pub fn product() -> PathBuf {
    dist("host");
    dist("c-library")
}

/// Copies the command and the C library, and no plugin, to another prefix.
pub fn copy_product(prefix: &Path) -> PathBuf {
    fs::create_dir_all(prefix).unwrap();
    let mut cp = Command::new("cp");
    cp.args(["-R", "--parents", "bin/ggml-host", "include", "lib/libggml-host.so", "lib/pkgconfig", "lib/cmake"]);
    run(cp.arg(prefix).current_dir(product())).success();
    prefix.to_owned()
}

/// The shipped command, isolated from the developer's own environment variables.
pub fn shipped_command() -> Command {
    command_at(&product().join("bin/ggml-host"))
}

/// `ggml-host run OPTIONS -- APPLICATION`, with the application's folder and variables.
pub fn under_run(options: &[&str], application: &Command) -> Command {
    let mut command = shipped_command();
    command.arg("run").args(options).arg("--").arg(application.get_program()).args(application.get_args());
    command.envs(application.get_envs().filter_map(|(name, value)| Some((name, value?))));
    application.get_current_dir().map(|folder| command.current_dir(folder));
    command
}

pub fn ggml_headers(release: Release) -> PathBuf {
    release.source().join("ggml/include")
}

/// Compiles a file of the checkout as strict C11. The libraries are linked in the given order, with their folders on
/// the rpath.
pub fn compile_c(release: Release, source: &str, program: &Path, libraries: &[PathBuf]) {
    let mut cc = Command::new("cc");
    cc.args(["-std=c11", "-g", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Wno-unused-parameter"]);
    cc.arg(format!("-DVERSION={:?}", env!("CARGO_PKG_VERSION"))).arg("-I").arg(product().join("include"));
    cc.arg("-isystem").arg(ggml_headers(release)).arg(project().join(source)).arg("-o").arg(program);
    for library in libraries {
        cc.arg(library).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(library.parent().unwrap());
    }
    run(cc.args(["-ldl", "-lm", "-lstdc++", "-pthread"])).success();
}

/// Adds a plugin that crashes ggml's stock loader when it is opened.
pub fn add_crashing_plugin(folder: &Path) -> PathBuf {
    fake(folder.join("libggml-cpu-crashing.so"), &["do=segv"])
}

pub fn utf8(path: &Path) -> &str {
    path.to_str().unwrap()
}
