//! The product, a vendor's plugin with its own core, and an application on libllama.

use ggml_host::{Device, Host, LoadOptions, Probe};
use ggml_testkit::{App, Release, dist, project, run, script};
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

pub const OLD: Release = Release("0.9.7");
pub const RECENT: Release = Release("0.29.0");
pub const NEW: Release = Release("1.0.0");

/// The `ggml-host` command, with the C library and the bridge installed around it.
pub fn program() -> PathBuf {
    dist("c-library");
    dist("bridge");
    dist("host").join("bin/ggml-host")
}

pub fn ggml_host(arguments: &[&dyn AsRef<OsStr>]) -> Command {
    let mut command = Command::new(program());
    command.args(arguments).env_remove("GGML_BACKEND_PATH").env("OMP_WAIT_POLICY", "passive");
    command.env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR")).env("GGML_VK_VISIBLE_DEVICES", "0");
    command
}

/// A command that runs one of an application's programs on our loader, with `plugin` isolated.
pub fn isolating(plugin: &Path, app: &App, program: &str) -> Command {
    let mut command =
        ggml_host(&[&"run", &"--plugin", &plugin, &"--isolate", &plugin, &"--", &app.path().join(program)]);
    command.current_dir(app.path());
    command
}

/// A release's folder, with only its CPU plugin for AVX2.
pub fn app(release: Release, extras: &[&str]) -> App {
    let app = App::new(release, extras).with_env("GGML_VK_VISIBLE_DEVICES", "0");
    app.keep_cpu_plugins(&[release.avx2_plugin().file_name().and_then(OsStr::to_str).unwrap()]);
    app
}

pub fn small_model() -> PathBuf {
    script("model", &["small-llama", "Q8_0"])
}

/// Compiles one of the C files here against a release, and links it with the files of `app` that start with
/// `libraries`.
fn compile(source: &str, release: Release, app: &App, libraries: &[&str], output: &str, flags: &[&str]) -> PathBuf {
    let mut cc = Command::new("cc");
    cc.args(["-O1", "-Wall", "-Werror", "-Wno-deprecated-declarations", "-o", output])
        .arg(project().join("plugins/bridge/tests/bridge").join(source));
    for headers in ["include", "ggml/include", "ggml/src"] {
        cc.arg("-isystem").arg(release.source().join(headers));
    }
    let names = app.path().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    cc.args(names.filter(|name| name.ends_with(".so") && libraries.iter().any(|start| name.starts_with(start))));
    run(cc.args(flags).args(["-Wl,-rpath,$ORIGIN", "-lm", "-ldl", "-pthread"]).current_dir(app.path())).success();
    app.path().join(output)
}

/// A release's folder with the program `llama`, built from `llama.c`.
pub fn llama(release: Release) -> App {
    let app = app(release, if release == NEW { &["llama"] } else { &[] });
    compile("llama.c", release, &app, &["libllama.", "libggml.", "libggml-base."], "llama", &[]);
    app
}

/// A plugin in a folder with the core of its release.
pub struct Vendor {
    pub folder: App,
    pub plugin: PathBuf,
}

impl Vendor {
    /// The plugin of `npu.c`.
    pub fn npu(release: Release) -> Self {
        let folder = App::new(release, &[]);
        folder.keep_cpu_plugins(&[]);
        let defines = [format!("-DFOLDER={:?}", folder.path()), format!("-DCPU_PLUGIN={:?}", release.avx2_plugin())];
        let flags = ["-shared", "-fPIC", &defines[0], &defines[1]];
        Self { plugin: compile("npu.c", release, &folder, &["libggml-base."], "libggml-npu.so", &flags), folder }
    }

    pub fn vulkan(release: Release) -> Self {
        let folder = app(release, &[]);
        Self { plugin: folder.add(&release.stage(&["vulkan"]).join("vulkan/libggml-vulkan.so")), folder }
    }

    /// Makes the NPU's next graph `abort`, `hang`, `loop` or `sleep`.
    pub fn fail_next_graph(&self, fault: &str) {
        fs::write(self.folder.path().join("fault"), fault).unwrap();
    }
}

/// Options that load a release's core and CPU plugin into this process, and isolate `plugins`.
pub fn options(release: Release, plugins: &[&Path]) -> LoadOptions {
    let options = LoadOptions::new().default_places(false).core(release.core()).probe(Probe::Helper(program()));
    let isolate = |options: LoadOptions, plugin: &&Path| options.plugin(plugin).isolate(plugin.to_str().unwrap());
    plugins.iter().fold(options.plugin(release.avx2_plugin()), isolate)
}

/// The device of a loaded plugin.
#[track_caller]
pub fn device_of(host: &Host, plugin: &Path) -> Device {
    let backend = host.backend_of(plugin).unwrap_or_else(|| panic!("{}", host.report().to_json()));
    backend.devices().unwrap().remove(0)
}

/// The running children of a process.
pub fn children_of(process: u32) -> Vec<u32> {
    let threads = fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten();
    let lists = String::from_iter(threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()));
    lists.split_whitespace().map(|child| child.parse().unwrap()).filter(|&child| is_running(child)).collect()
}

pub fn is_running(process: u32) -> bool {
    fs::read_to_string(format!("/proc/{process}/status")).is_ok_and(|status| !status.contains("State:\tZ"))
}

/// Sends a signal to a process that the test has started, directly or not.
pub fn signal(process: u32, signal: i32) {
    // SAFETY: `kill` takes no pointers.
    assert_eq!(unsafe { libc::kill(process as i32, signal) }, 0);
}
