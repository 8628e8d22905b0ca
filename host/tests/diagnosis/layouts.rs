//! Copies of layouts that no registry serves: Debian's, and that of Ollama 0.30. The files in them are llama.cpp's.

use crate::installing::expect_installation;
use crate::rig::*;
use crate::support::{GOOD, RELEASE, command_at, compile, fake, fake_built_with, scratch, write};
use ggml_testkit::{App, conda, project, run};
use std::path::{Path, PathBuf};
use std::process::Command;

fn folder_in(app: &App, name: &str) -> PathBuf {
    app.path().join("root").join(name)
}

fn link_libraries(app: &App, folder: &Path) {
    for entry in app.path().read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".so") && !name.contains("-cpu") {
            link(&entry.path(), folder.join(name));
        }
    }
}

#[test]
fn debians_plugin_folder_is_found_from_the_program() {
    let (app, ggml) = (llama(), RELEASE.source().join("ggml"));
    let libraries = folder_in(&app, "usr/lib/x86_64-linux-gnu");
    let backends = libraries.join("ggml/backends0");
    link(&app.path().join(GOOD), backends.join(GOOD));
    link(&vulkan_plugin(), backends.join("libggml-vulkan.so"));
    let (core, registry) = (link(&RELEASE.core(), libraries.join("libggml-base.so")), libraries.join("libggml.so.0"));
    let mut cxx = Command::new("c++");
    cxx.args(["-std=c++17", "-shared", "-fPIC", "-Wl,-z,relro,-z,now,-soname,libggml.so.0", "-I"])
        .arg(ggml.join("include"));
    cxx.arg(format!("-DGGML_BACKEND_DIR={backends:?}")).arg("-o").arg(&registry);
    run(cxx.args(["src/ggml-backend-reg.cpp", "src/ggml-backend-dl.cpp"].map(|file| ggml.join(file))).arg(&core))
        .success();
    let program = write(folder_in(&app, "usr/bin/llama-cli"), "");
    let mut cc = Command::new("cc");
    cc.arg("-I").arg(ggml.join("include")).arg(project().join("host/tests/embedding/programs/devices.c"));
    run(cc.arg("-o").args([&program, &registry, &core])).success();

    // The library path stands in for the system's library folder.
    let variables = [("LD_LIBRARY_PATH", libraries.to_str().unwrap()), ANY_VULKAN_DEVICE];
    assert_eq!(run(command_at(&program).envs(variables)).stdout, "devices: Vulkan0 CPU");
    for given in [&program, &folder_in(&app, "usr"), &libraries, &backends] {
        let seen = Seen::by(doctor().arg("--json").arg(given).envs(variables));
        seen.expect("plugins", &["Vulkan0", "CPU"]).expect_no_finding();
        assert_eq!(Path::new(seen.field("plugin_folder")), backends);
    }
    expect_installation(&program, &backends, &variables[..1]);

    let without_path = see(&program);
    let remedy = without_path.only_finding(&["does not start", "libggml.so.0"]);
    assert_eq!(without_path.run.status.code(), Some(1));
    assert!(paste(&format!("{remedy}\n{}", program.display()), &[]).stdout.ends_with("CPU"));
}

/// `bin/ollama`, and `lib/ollama` with a `llama-server`, a Vulkan plugin, and a CUDA plugin that lacks its driver.
fn ollama_0_30(app: &App) -> (PathBuf, PathBuf) {
    let (libraries, elsewhere) = (folder_in(app, "lib/ollama"), scratch());
    link_libraries(app, &libraries);
    link(&app.path().join(GOOD), libraries.join(GOOD));
    link(&app.path().join("llama-bench"), libraries.join("llama-server"));
    link(&vulkan_plugin(), libraries.join("vulkan/libggml-vulkan.so"));
    let driver = elsewhere.path().join("libabsent.so.1");
    compile(&write(driver.with_extension("c"), ""), &driver, &["-Wl,-soname,libabsent.so.1"]);
    fake_built_with(libraries.join("cuda_v12/libggml-cuda.so"), &[driver.to_str().unwrap()], &[]);
    (executable(folder_in(app, "bin/ollama"), std::fs::read("/bin/true").unwrap()), libraries)
}

#[test]
fn ollama_0_30_gets_the_gpus_of_its_subfolders() {
    let app = llama();
    let (ollama, libraries) = ollama_0_30(&app);
    let mut server = command_at(&libraries.join("llama-server"));
    server.env("GGML_BACKEND_PATH", libraries.join("vulkan/libggml-vulkan.so")).env("LD_LIBRARY_PATH", &libraries);
    assert_eq!(listed_by(server.envs([ANY_VULKAN_DEVICE])), ["Vulkan0"]);

    let see_with = |variable| Seen::by(doctor().arg("--json").arg(&ollama).envs([ANY_VULKAN_DEVICE, variable]));
    let seen = see_with(("OLLAMA_IGPU_ENABLE", "1"));
    seen.expect("plugins", &["CPU", "Vulkan0"]).expect_no_finding();
    assert_eq!((seen.field("name"), Path::new(seen.field("plugin_folder"))), ("Ollama", &*libraries));
    assert_eq!(seen.verdict_on("cuda_v12/libggml-cuda.so"), "unsupported");
    expect_installation(&ollama, &libraries, &[]);

    let switched_off = see_with(("OLLAMA_VULKAN", "0"));
    switched_off.expect("plugins", &["CPU"]).expect_no_finding();
    assert!(switched_off.json["warnings"].to_string().contains("OLLAMA_VULKAN=1"), "{}", switched_off.run);
}

#[test]
fn ollama_0_30_leaves_out_an_integrated_gpu() {
    let app = llama();
    let (ollama, libraries) = ollama_0_30(&app);
    fake(libraries.join("rocm/libggml-hip.so"), &["type=2", "description=Small APU"]);
    let seen = Seen::by(doctor().arg("--json").arg(&ollama).env("OLLAMA_LLM_LIBRARY", "rocm"));
    seen.expect_no_finding();
    assert!(seen.expect("plugins", &["CPU"]).json["warnings"].to_string().contains("OLLAMA_IGPU_ENABLE=1"));
}

#[test]
fn plugins_are_judged_in_a_core_whose_layout_we_do_not_know() {
    let staged = conda("ollama").join("lib/ollama");
    let folder = tempfile::tempdir_in(conda("ollama").parent().unwrap()).unwrap();
    for name in ["libggml-base.so.0", "libggml-cpu-x64.so", "libggml-cpu-sse42.so"] {
        link(&staged.join(name).canonicalize().unwrap(), folder.path().join(name));
    }
    fake(folder.path().join("libggml-cpu-crashing.so"), &["do=segv"]);
    write(folder.path().join("libggml-cuda.so"), "not a library");
    let seen = Seen::by(doctor().args(["--json", "--path"]).arg(folder.path()));
    let verdicts = ["crashing.so", "cuda.so", "sse42.so", "x64.so"].map(|ending| seen.verdict_on(ending));
    assert_eq!((verdicts, seen.devices()), (["crashed", "broken", "loaded", "outranked"], vec!["CPU"]));
}
