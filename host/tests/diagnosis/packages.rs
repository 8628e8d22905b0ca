//! Real applications as their makers package them: `doctor APP` lists what they list, and finds no fault in them.

use crate::product::shipped_command;
use crate::rig::*;
use crate::support::{RELEASE, command_at, scratch, text, write};
use ggml_testkit::{App, Finished, conda, plugin, run, script, smollm2};
use std::path::Path;

#[test]
fn the_plugin_build_of_llama_cpp_gets_what_it_lists() {
    let app = App::new(RELEASE, &["llama"]).with_env(ANY_VULKAN_DEVICE.0, ANY_VULKAN_DEVICE.1);
    app.add(&vulkan_plugin());
    assert_eq!(listed_by(&mut app.command("llama-bench")), ["Vulkan0"]);
    for given in [app.path().join("llama-bench"), app.path().to_owned()] {
        let seen = Seen::by(doctor().arg("--json").arg(given).envs([ANY_VULKAN_DEVICE]));
        seen.expect("plugins", &["Vulkan0", "CPU"]).expect_no_finding();
        assert_eq!((seen.field("release"), seen.field("plugin_folder").as_ref()), ("0.29.0", app.path()));
    }
}

#[test]
fn conda_forges_llama_cpp_links_its_backends() {
    let prefix = conda("llama.cpp");
    let listed = listed_by(&mut command_at(&prefix.join("bin/llama-server")));
    let on_path = Seen::by(doctor().args(["--json", "llama-server"]).env("PATH", prefix.join("bin")));
    let by_option = Seen::by(doctor().args(["--json", "--path"]).arg(prefix.join("lib")));
    for seen in [on_path, see(&prefix), by_option] {
        seen.expect("linked", &["BLAS", "CPU"]);
        assert_eq!(seen.besides_the_cpu(), listed);
        assert!(seen.recommends("run --plugin cpu --prefer cpu-rs -- ") && !seen.recommends("--into"), "{}", seen.run);
    }
}

#[test]
fn conda_forges_whisper_cpp_is_built_without_avx2() {
    let seen = see(conda("whisper.cpp").join("bin/whisper-cli"));
    let remedy = seen.expect("linked", &["CPU"]).only_finding(&["SSE3", "AVX2"]);
    assert!(remedy.contains("run --plugin cpu --prefer cpu-rs -- ") && remedy.ends_with("whisper-cli"), "{remedy}");
}

#[test]
fn ollama_0_24_is_healthy_and_cannot_take_our_plugins() {
    let prefix = conda("ollama");
    let by_option = Seen::by(doctor().args(["--json", "--path"]).arg(prefix.join("lib/ollama")));
    for seen in [Seen::by(doctor().args(["--json", "ollama"]).env("PATH", prefix.join("bin"))), see(&prefix), by_option]
    {
        seen.expect("unsupported", &["CPU"]).expect_no_finding();
        assert!(seen.field("name") == "Ollama" && seen.recommends("Ollama 0.30"), "{}", seen.run);
        assert_eq!(seen.verdict_on("libggml-cpu-x64.so"), "outranked");
    }
}

#[test]
fn a_ggml_that_is_too_old_for_us_still_lists_its_devices() {
    let seen = see(conda("llama-cpp-python").join("bin/python"));
    assert!(seen.field("kind") == "unsupported" && seen.devices().contains(&"CPU"), "{}", seen.run);
    assert!(seen.recommends("0.9.4 or later") && seen.run.status.success(), "{}", seen.run);
}

#[test]
fn pywhispercpp_is_found_from_each_part_of_its_environment() {
    let environment = python_environment();
    let packages = environment.join("lib").read_dir().unwrap().next().unwrap().unwrap().path().join("site-packages");
    let parts = ["bin/python", "bin/pwcpp", ""].map(|part| environment.join(part));
    for given in parts.into_iter().chain(["pywhispercpp", "pywhispercpp.libs", ""].map(|part| packages.join(part))) {
        let seen = see(given);
        seen.expect("linked", &["CPU"]);
        assert_eq!((seen.field("name"), seen.field("release")), ("pywhispercpp", "0.13.1"));
        // The wheel also installs a copy that nothing loads.
        assert!(seen.field("core").contains("pywhispercpp.libs/libggml-base-"), "{}", seen.run);
    }
    Seen::by(doctor().args(["--json", "--path"]).arg(packages.join("pywhispercpp.libs"))).expect("linked", &["CPU"]);
}

/// The last command that the shipped `doctor` prints.
fn last_command(app: &Path) -> String {
    plugin("cpu");
    let report = run(shipped_command().arg("doctor").arg(app)).success();
    report.stdout.lines().last().unwrap().trim().to_owned()
}

fn as_pywhispercpp_user(script: &str, arguments: &str) -> Finished {
    let folder = scratch();
    let script = write(folder.path().join("transcribe.py"), script);
    let line = format!("{} {} {arguments}", last_command(&python_environment()), script.display());
    paste(&line, &[("GGML_PLUGIN_LOG", "info")])
}

#[test]
fn the_report_leads_pywhispercpp_to_our_cpu_plugin() {
    let ran = as_pywhispercpp_user("import _pywhispercpp as w; print(w.whisper_print_system_info())", "");
    assert!(ran.stdout.contains("RUST = 1") && !ran.stderr.contains("broken"), "{ran}");
}

#[test]
#[ignore = "it needs the whisper model, which takes minutes to make"]
fn the_report_leads_pywhispercpp_to_a_transcript_from_our_cpu_plugin() {
    let staged = script("stage-whisper", &[]);
    let transcribe = "import sys\nfrom pywhispercpp.model import Model
print(Model(sys.argv[1], n_threads=2).transcribe(sys.argv[2]))";
    let ran = as_pywhispercpp_user(transcribe, &format!("{0}/tiny-q8_0.bin {0}/speech.wav", staged.display()));
    assert!(ran.stdout.contains("your country") && ran.counter("mul_mat") > 0, "{ran}");
}

/// Prints the folder of the build that node-llama-cpp takes and its GPUs, and completes a prompt if given a model.
const NODE_SCRIPT: &str = r#"
import { getLlama, LlamaCompletion } from "node-llama-cpp";
const llama = await getLlama({ build: "never", logLevel: "debug", logger: (_, line) => console.error(line) });
console.log(JSON.stringify({ gpu: llama.gpu, devices: await llama.getGpuDeviceNames() }));
if (process.argv[2]) {
    const context = await (await llama.loadModel({ modelPath: process.argv[2] })).createContext({ contextSize: 64, threads: 2 });
    const completion = new LlamaCompletion({ contextSequence: context.getSequence() });
    console.log(await completion.generateCompletion("The capital of France is", { maxTokens: 1 }));
    await context.dispose();
}
"#;

/// A copy of the Node project that may be changed, with `main.mjs` in it.
pub fn node_copy() -> tempfile::TempDir {
    let staged = node_project();
    let copy = tempfile::Builder::new().prefix("app-").tempdir_in(staged.parent().unwrap()).unwrap();
    run(command_at(Path::new("cp")).arg("-al").arg(staged.join(".")).arg(copy.path())).success();
    write(copy.path().join("main.mjs"), NODE_SCRIPT);
    copy
}

#[test]
fn of_node_llama_cpps_folders_we_find_the_one_that_it_chooses() {
    let project = node_copy();
    // Each package has one folder. npm skips an optional package that its registry does not have.
    let packages = project.path().join("node_modules/@node-llama-cpp").read_dir().unwrap().count();
    assert!(packages >= 4);
    for (variable, folder) in [(ANY_VULKAN_DEVICE, "linux-x64-vulkan"), (("NODE_LLAMA_CPP_GPU", "false"), "linux-x64")]
    {
        let seen = Seen::by(doctor().arg("--json").arg(project.path()).envs([variable]));
        let mut really = doctor();
        really.args(["--json", "--"]).arg(project.path().join("node")).arg(project.path().join("main.mjs"));
        let really = Seen::by(really.envs([variable]));
        let its_own: serde_json::Value =
            serde_json::from_str(really.run.stderr.lines().find(|it| it.starts_with('{')).unwrap()).unwrap();

        seen.expect("plugins", &really.devices()).expect_no_finding();
        assert_eq!(seen.field("plugin_folder"), really.field("plugin_folder"));
        assert_eq!(seen.besides_the_cpu().len(), its_own["devices"].as_array().unwrap().len(), "{its_own}");
        // A machine with CUDA takes that build instead.
        assert!(seen.field("plugin_folder").ends_with(folder) || text(&its_own["gpu"]) == "cuda", "{}", seen.run);
        assert_eq!(seen.json["application"]["unused_folders"].as_array().unwrap().len(), packages - 1, "{}", seen.run);
    }
    let unused = project.path().join("node_modules/@node-llama-cpp/linux-x64/bins/linux-x64");
    Seen::by(doctor().args(["--json", "--path"]).arg(unused)).only_finding(&["does not use", "bins/linux-x64-"]);
}

#[test]
fn the_report_leads_node_llama_cpp_to_our_cpu_plugin() {
    let project = node_copy();
    let (node, last) = (project.path().join("node"), last_command(project.path()));
    let arguments = format!("{} {}", project.path().join("main.mjs").display(), smollm2("Q8_0").display());
    // Where a stock variant outscores ours, the report gives `run` instead of `install`.
    let lines = match last.strip_suffix(" node") {
        Some(run) => format!("{run} {} {arguments}", node.display()),
        None => format!("{last}\n{} {arguments}", node.display()),
    };
    let ran =
        paste(&lines, &[("GGML_PLUGIN_LOG", "info"), ("GGML_VK_VISIBLE_DEVICES", ""), ("CUDA_VISIBLE_DEVICES", "")]);
    assert!(ran.stdout.contains("Paris") && ran.counter("mul_mat") > 0, "{ran}");
}
