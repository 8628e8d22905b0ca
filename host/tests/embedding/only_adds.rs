//! Tests that an application that works without `ggml-host run` also works with it.

use crate::product::{add_crashing_plugin, ggml_headers, under_run, utf8};
use crate::support::{GOOD, RELEASE, app, command_at, compile, fake, fake_built_with, scratch, write};
use ggml_testkit::{Finished, Release, conda, project, run, smollm2};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Builds `devices.c` into `folder` with a `DT_RPATH`, linked against `registry` and the core in that folder.
fn devices_program(folder: &Path, registry: &Path, first_rpath: &str) -> Command {
    let mut cc = Command::new("cc");
    cc.arg("-I").arg(ggml_headers(RELEASE)).arg(project().join("host/tests/embedding/programs/devices.c"));
    cc.arg("-o").args([&folder.join("devices"), registry, &folder.join("libggml-base.so")]);
    run(cc.arg("-rdynamic").arg(format!("-Wl,--disable-new-dtags,-rpath,{first_rpath}$ORIGIN"))).success();
    command_at(&folder.join("devices"))
}

fn registry_in(folder: &Path) -> PathBuf {
    folder.join(RELEASE.registry().file_name().unwrap())
}

/// Asserts that the application prints `expected` both without and with `ggml-host run`, and returns the second run.
#[track_caller]
fn both_print(application: &mut Command, expected: &str) -> Finished {
    let stock = run(application).success();
    assert_eq!(stock.stdout, expected, "{stock}");
    let ours = run(&mut under_run(&[], application)).success();
    assert_eq!(ours.stdout, expected, "{ours}");
    ours
}

fn library(file: PathBuf, source: &str, flags: &[&str]) -> PathBuf {
    compile(&write(file.with_extension("c"), source), &file, flags);
    file
}

#[test]
fn a_plugin_that_the_dynamic_linker_can_load_in_the_application_is_kept() {
    let (app, current) = (app(), scratch());
    let private = app.path().join("private");
    let plugin = |family: &str, flags: &[&str]| {
        fake_built_with(app.path().join(format!("libggml-{family}.so")), flags, &[&format!("name={family}")])
    };
    // The program's RPATH has the right library, and a stale one lies beside the plugin.
    let named = library(private.join("libnamed.so.1"), "void needed(void) {}", &["-Wl,-soname,libnamed.so.1"]);
    library(app.path().join("libnamed.so.1"), "", &["-Wl,-soname,libnamed.so.1"]);
    plugin("blas", &[utf8(&named), "-DIMPORTS=needed"]);
    library(private.join("libunnamed.so"), "", &[]);
    plugin("cuda", &["-L", utf8(&private), "-lunnamed"]);
    plugin("hip", &["-DIMPORTS=exported_by_the_program"]);
    // A driver that the plugin opens with `dlopen`.
    library(private.join("libdriver.so"), "", &[]);
    let opens_driver = "void *dlopen(const char *, int); void abort(void);
        __attribute__((constructor)) static void start(void) { if (!dlopen(\"libdriver.so\", 1)) abort(); }";
    plugin("sycl", &[utf8(&write(private.join("opens_driver.c"), opens_driver))]);
    // An empty RUNPATH entry means the current folder.
    let here = library(current.path().join("libhere.so"), "", &["-Wl,-soname,libhere.so"]);
    plugin("vulkan", &[utf8(&here), "-Wl,--enable-new-dtags,-rpath,$ORIGIN:"]);

    let mut program = devices_program(app.path(), &registry_in(app.path()), "$ORIGIN/private:");
    program.current_dir(current.path());
    let expected = "devices: blas0 cuda0 hip0 sycl0 vulkan0 CPU";
    assert_eq!(run(&mut program).success().stdout, expected);

    // Plugins that import the program's symbols are still probed, both as a family's best variant and device by device.
    let flags = ["-DIMPORTS=exported_by_the_program"];
    let crashing = ["score=9", "at=compute", "do=segv"];
    fake_built_with(app.path().join("libggml-hip-best.so"), &flags, &crashing);
    fake_built_with(app.path().join("libggml-musa.so"), &flags, &[&crashing[..], &["devices=2", "only=1"]].concat());
    let ours = run(&mut under_run(&[], &program)).success();
    let mut names = Vec::from_iter(ours.stdout.split(' '));
    names.sort_unstable();
    assert_eq!(names, ["CPU", "Fake0", "blas0", "cuda0", "devices:", "hip0", "sycl0", "vulkan0"], "{ours}");
    assert!(ours.stderr.contains("hip-best.so: crashed") && ours.stderr.contains("Fake1 is dropped"), "{ours}");
}

#[test]
fn a_plugin_that_opens_a_library_of_the_program_only_when_it_computes_is_kept() {
    let app = app();
    library(app.path().join("private/libdriver.so"), "", &[]);
    fake(app.path().join("libggml-cuda.so"), &["at=compute", "do=need_driver"]);
    both_print(&mut devices_program(app.path(), &registry_in(app.path()), "$ORIGIN/private:"), "devices: Fake0 CPU");
}

#[test]
fn a_requirement_holds_for_a_program_that_loads_single_files() {
    let (app, elsewhere) = (app(), scratch());
    let mut program = devices_program(app.path(), &registry_in(app.path()), "");
    let unmet = run(&mut under_run(&["--require", "gpu"], program.arg(app.path().join(GOOD))));
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains("gpu"), "{unmet}");
    program.arg(fake(elsewhere.path().join("gpu.so"), &[]));
    assert!(run(&mut under_run(&["--require", "gpu"], &program)).success().stdout.contains("Fake0"));
}

#[test]
fn a_registry_that_is_hidden_in_a_linked_library_fails_a_requirement() {
    let folder = scratch();
    let hidden = library(folder.path().join("libhidden.so"), "const char *file = \"ggml-backend-reg.cpp\";", &[]);
    let (source, program) = (write(folder.path().join("main.c"), "int main(void) {}"), folder.path().join("main"));
    run(Command::new("cc").arg("-Wl,--no-as-needed").args([source, hidden]).arg("-o").arg(&program)).success();
    both_print(&mut command_at(&program), "");
    let unmet = run(&mut under_run(&["--require", "gpu"], &command_at(&program)));
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains("libhidden.so has ggml's registry"), "{unmet}");
}

/// Debian's packages have such a folder, and their registry also logs each plugin that it fails to open.
#[test]
fn a_plugin_folder_that_was_fixed_at_build_time_is_searched() {
    let (app, fixed, ggml) = (app(), scratch(), RELEASE.source().join("ggml"));
    std::fs::copy(app.path().join(GOOD), fixed.path().join(GOOD)).unwrap();
    app.keep_cpu_plugins(&[]);
    fake(fixed.path().join("libggml-vulkan.so"), &[]);
    let registry = app.path().join("libggml.so");
    let mut cxx = Command::new("c++");
    cxx.args(["-std=c++17", "-shared", "-fPIC", "-Wl,-z,relro,-z,now", "-I"]).arg(ggml.join("include"));
    cxx.arg(format!("-DGGML_BACKEND_DIR={:?}", fixed.path())).arg("-o").arg(&registry);
    run(cxx
        .args(["src/ggml-backend-reg.cpp", "src/ggml-backend-dl.cpp"].map(|file| ggml.join(file)))
        .arg(app.path().join("libggml-base.so")))
    .success();

    let mut program = devices_program(app.path(), &registry, "");
    let ours = both_print(&mut program, "devices: Fake0 CPU");
    assert!(!ours.stderr.contains("failed to load"), "{ours}");
    add_crashing_plugin(fixed.path());
    assert_eq!(run(&mut under_run(&[], &program)).success().stdout, "devices: Fake0 CPU");
}

#[test]
fn the_current_folder_gives_what_it_gives_the_stock_loader_and_no_more() {
    let (app, current) = (app(), scratch());
    fake(current.path().join("libggml-cuda.so"), &[]);
    fake(current.path().join("libggml-unlisted.so"), &["name=Unlisted"]);
    fake(current.path().join("inner/libggml-hip.so"), &["name=Inner"]);
    let mut program = devices_program(app.path(), &registry_in(app.path()), "");
    both_print(program.current_dir(current.path()), "devices: Fake0 CPU");
}

#[test]
fn a_bare_name_in_the_backend_path_is_the_dynamic_linkers_to_find() {
    let (app, libraries) = (app(), scratch());
    fake(libraries.path().join("libextra.so"), &[]);
    let mut program = devices_program(app.path(), &registry_in(app.path()), "");
    program.env("GGML_BACKEND_PATH", "libextra.so").env("LD_LIBRARY_PATH", libraries.path());
    both_print(&mut program, "devices: CPU Fake0");
}

/// A Python command that imitates a language binding. Each of its `libraries` links one release, as `libllama` does,
/// and `sys.argv[2::2]` are their folders.
fn binding(script: &str, releases: &[Release], folder: &Path) -> Command {
    let source = "#include <ggml-backend.h>
        int linked_count(void) { return ggml_backend_dev_count(); }
        void linked_load(const char *folder) { ggml_backend_load_all_from_path(folder); }
        int linked_api(void) { return *(int *)ggml_backend_dev_backend_reg(ggml_backend_dev_get(0)); }";
    let mut python = command_at(Path::new("python3"));
    python.arg("-c").arg(format!("import ctypes, sys\nlibraries = list(map(ctypes.CDLL, sys.argv[1::2]))\n{script}"));
    for release in releases {
        let (headers, rpath) = (ggml_headers(RELEASE), format!("-Wl,-rpath,{}", release.bin().display()));
        let (registry, core) = (release.registry(), release.core());
        let flags = ["-I", utf8(&headers), utf8(&registry), utf8(&core), &rpath];
        python.arg(library(folder.join(format!("libuser{release}.so")), source, &flags)).arg(release.bin());
    }
    python
}

#[test]
fn a_binding_that_uses_dlsym_and_the_library_that_it_drives_see_the_same_devices() {
    let folder = scratch();
    let gpu = fake(folder.path().join("gpu.so"), &[]);
    let script = format!(
        "library, = libraries
def show(): print(library.ggml_backend_dev_count(), library.linked_count(), end='; ')
library.linked_load(sys.argv[2].encode()); show()
library.ggml_backend_load.restype = ctypes.c_void_p
gpu = library.ggml_backend_load(b{gpu:?}); show()
library.ggml_backend_unload(ctypes.c_void_p(gpu)); show()"
    );
    for release in [crate::OLDEST, RELEASE] {
        both_print(&mut binding(&script, &[release], folder.path()), "1 1; 2 2; 1 1; ");
    }
}

#[test]
fn a_second_ggml_in_the_process_keeps_its_own_loader() {
    let script = "
for library, folder in zip(libraries, sys.argv[2::2]): library.linked_load(folder.encode())
print([(library.linked_count(), library.linked_api()) for library in libraries])";
    let folder = scratch();
    let ours = both_print(&mut binding(script, &[crate::OLDEST, crate::NEWEST], folder.path()), "[(1, 2), (1, 3)]\n");
    assert_eq!(ours.stderr.matches("keeps its own loader").count(), 1, "{ours}");
}

#[test]
fn an_application_whose_ggml_is_too_old_keeps_its_own_loader_with_a_warning() {
    let script = "import llama_cpp, sys
model = llama_cpp.Llama(sys.argv[1], n_ctx=64, n_threads=1, n_threads_batch=1, verbose=False)
print(model('The capital of France is', max_tokens=1, temperature=0)['choices'][0]['text'])";
    let mut python = command_at(&conda("llama-cpp-python").join("bin/python"));
    python.args(["-c", script]).arg(smollm2("Q8_0"));
    let ours = both_print(&mut python, " Paris\n");
    assert_eq!(ours.stderr.matches("keeps its own loader").count(), 1, "{ours}");

    let unmet = run(&mut under_run(&["--require", "gpu"], &python));
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains("gpu cannot be ensured"), "{unmet}");
}

#[test]
fn ollamas_hidden_ggml_gets_a_warning_and_fails_a_requirement() {
    let (ollama, home) = (conda("ollama").join("bin/ollama"), scratch());
    let free_port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // `timeout` plays the part of a launcher, and also kills a server that should not have started.
    let start = |options: &[&str], argument| {
        let mut launcher = Command::new("timeout");
        launcher.arg("10").arg(&ollama).arg(argument).env("HOME", home.path());
        run(&mut under_run(options, launcher.env("OLLAMA_HOST", free_port.to_string()).env("OLLAMA_NO_CLOUD", "1")))
    };
    let warning = "ollama has ggml's registry linked in, so it keeps its own loader";
    let warned = start(&[], "--help").success();
    assert!(warned.stderr.contains(warning) && warned.stdout.contains("serve"), "{warned}");
    let unmet = start(&["--require", "gpu"], "serve");
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains(warning), "{unmet}");
    assert!(unmet.stderr.contains("gpu cannot be ensured"), "{unmet}");
}
