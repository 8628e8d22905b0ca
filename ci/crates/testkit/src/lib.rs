//! Shared helpers for the workspace's tests: real ggml releases, this project's built binaries, models and upstream's
//! tools.
//!
//! The scripts in `ci/` build or download everything on demand. If a script fails, the test fails: nothing is skipped.

mod app;
mod child;
pub mod gguf;
mod node;
mod process;
mod release;
mod rpc_server;
mod slice;
mod suite;

pub use app::{App, folder_state};
pub use child::{in_child, in_each_layout, in_each_release, in_releases};
pub use process::{Finished, run};
pub use release::{LAYOUT_C, RELEASES, Release};
pub use rpc_server::RpcServer;
pub use slice::SuiteCase;
pub use suite::SuiteRun;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

/// The root of the repository.
pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("the test kit lies in ci/crates/testkit")
}

/// Builds one part of the distribution with `ci/dist`, and returns the path of `target/dist`.
pub fn dist(part: &str) -> PathBuf {
    script("dist", &[part])
}

/// Builds one plugin and returns its path. `part` is `cpu`, `cpu-ref`, `webgpu`, `cann`, `example-rust` or `example-c`.
pub fn plugin(part: &str) -> PathBuf {
    let file = match part {
        "cpu" | "cann" => format!("libggml-{part}-rs.so"),
        _ if part.starts_with("example-") => format!("examples/libggml-{part}.so"),
        _ => format!("libggml-{part}.so"),
    };
    dist(part).join("lib/ggml-host").join(file)
}

/// The path of SmolLM2-135M-Instruct with the given quantization, such as `F16`, `Q8_0` or `Q4_K_M`.
pub fn smollm2(weights: &str) -> PathBuf {
    script("model", &["smollm2", weights])
}

/// The installation prefix of an application from conda-forge: `llama.cpp`, `llama-cpp-python`, `ollama` or
/// `whisper.cpp`.
pub fn conda(application: &str) -> PathBuf {
    script("upstream/stage-conda", &[application])
}

/// Runs a script in `ci/` and returns the path that it prints. The result is cached for the rest of the process.
pub fn script(name: &str, arguments: &[&str]) -> PathBuf {
    static MADE: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let make = || {
        let mut command = Command::new(project().join("ci").join(name));
        PathBuf::from(run(outside_cargo(&mut command).args(arguments)).success().stdout.trim_end())
    };
    made.entry(format!("{name} {arguments:?}")).or_insert_with(make).clone()
}

/// Removes the package variables that cargo sets for a test, which would make a nested cargo rerun build scripts.
pub fn outside_cargo(command: &mut Command) -> &mut Command {
    for (variable, _) in std::env::vars_os() {
        let name = variable.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") || name == "OUT_DIR" {
            command.env_remove(&variable);
        }
    }
    command
}
