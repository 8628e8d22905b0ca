//! What the workspace's tests share: real ggml releases, the built product, models and upstream's tools.
//!
//! Everything is made on demand by the scripts in `ci/`. What cannot be made fails the test: nothing is skipped.

mod app;
mod child;
mod node;
mod process;
mod release;
mod rpc_server;
mod slice;
mod suite;

pub use app::App;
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

/// The checkout.
pub fn project() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(3).expect("the test kit lies in ci/crates/testkit")
}

/// Builds one part of `ci/dist` and gives `target/dist`.
pub fn dist(part: &str) -> PathBuf {
    script("dist", &[part])
}

/// Builds one plugin and gives its file: `cpu`, `cpu-ref`, `webgpu`, `cann`, `example-rust` or `example-c`.
pub fn plugin(part: &str) -> PathBuf {
    let file = match part {
        "cpu" | "cann" => format!("libggml-{part}-rs.so"),
        _ if part.starts_with("example-") => format!("examples/libggml-{part}.so"),
        _ => format!("libggml-{part}.so"),
    };
    dist(part).join("lib/ggml-host").join(file)
}

/// SmolLM2-135M-Instruct with weights of one type, such as `F16`, `Q8_0` or `Q4_K_M`.
pub fn smollm2(weights: &str) -> PathBuf {
    script("model", &["smollm2", weights])
}

/// The prefix of an application from conda-forge: `llama.cpp`, `llama-cpp-python` or `ollama`.
pub fn conda(application: &str) -> PathBuf {
    script("upstream/stage-conda", &[application])
}

/// Runs a script of `ci/` that prints a path, once for each process.
pub fn script(name: &str, arguments: &[&str]) -> PathBuf {
    static MADE: Mutex<BTreeMap<String, PathBuf>> = Mutex::new(BTreeMap::new());
    let mut made = MADE.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
    let make = || {
        let mut command = Command::new(project().join("ci").join(name));
        PathBuf::from(run(outside_cargo(&mut command).args(arguments)).success().stdout.trim_end())
    };
    made.entry(format!("{name} {arguments:?}")).or_insert_with(make).clone()
}

/// What cargo tells a test about its package would make a nested cargo rerun build scripts.
pub fn outside_cargo(command: &mut Command) -> &mut Command {
    for (variable, _) in std::env::vars_os() {
        let name = variable.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") || name == "OUT_DIR" {
            command.env_remove(&variable);
        }
    }
    command
}
