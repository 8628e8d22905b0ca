//! How the plugin finds the CANN runtime, and the messages that it gives when it cannot.

use crate::rig::{RELEASE, on_stand_in, toolkit};
use ggml_host::DeviceType;
use ggml_testkit::{App, plugin, run};
use std::ffi::OsStr;
use std::path::Path;
use tempfile::TempDir;

/// Returns the stdout and stderr of a stock `test-backend-ops` that loads the plugin and lists its devices.
fn load(variables: &[(&str, &dyn AsRef<OsStr>)]) -> String {
    let app = App::new(RELEASE, &["ops"]);
    app.add(&plugin("cann"));
    let mut command = app.command("test-backend-ops");
    command.env_remove("ASCEND_TOOLKIT_HOME").env_remove("LD_LIBRARY_PATH");
    command.envs(variables.iter().map(|(name, value)| (name, value.as_ref())));
    let finished = run(command.args(["support", "-o", "SILU"])).success();
    assert!(finished.stdout.contains("CPU"), "{finished}");
    finished.stdout + &finished.stderr
}

#[track_caller]
fn assert_says(output: &str, has_device: bool, words: &[&str]) {
    assert!(output.contains(": CANN0") == has_device && words.iter().all(|words| output.contains(words)), "{output}");
}

/// Builds a toolkit from the stand-in's `folders`, without the file `left_out`. Its path has spaces and non-ASCII
/// characters.
pub fn toolkit_of(folders: &[&str], left_out: &str) -> TempDir {
    let home = tempfile::Builder::new().prefix("昇腾 toolkit ").tempdir().unwrap();
    std::fs::create_dir(home.path().join("lib64")).unwrap();
    for file in folders.iter().flat_map(|folder| toolkit().join(folder).read_dir().unwrap()).map(Result::unwrap) {
        if file.file_name() != left_out {
            std::fs::copy(file.path(), home.path().join("lib64").join(file.file_name())).unwrap();
        }
    }
    home
}

/// Hides a function of the toolkit in `home`, by changing its name in the libraries that export it.
pub fn remove_function(home: &Path, name: &str) {
    let name = format!("{name}\0");
    for library in ["math", "nn", "transformer"].map(|part| home.join(format!("lib64/libopapi_{part}.so"))) {
        let mut bytes = std::fs::read(&library).unwrap();
        while let Some(start) = bytes.windows(name.len()).position(|window| window == name.as_bytes()) {
            bytes[start] = b'_';
        }
        std::fs::write(library, bytes).unwrap();
    }
}

#[test]
fn both_generations_of_library_names_load_from_the_toolkit_and_from_the_library_path() {
    for home in [toolkit(), toolkit().join("legacy")] {
        assert_says(&load(&[("ASCEND_TOOLKIT_HOME", &home)]), true, &[]);
        for unusable in ["", "/nowhere"] {
            let variables: [(_, &dyn AsRef<OsStr>); 2] =
                [("LD_LIBRARY_PATH", &home.join("lib64")), ("ASCEND_TOOLKIT_HOME", &unusable)];
            assert_says(&load(&variables), true, &[]);
        }
    }
}

#[test]
fn the_old_operator_library_is_never_opened_beside_the_split_ones() {
    let home = toolkit_of(&["legacy/lib64", "lib64"], "");
    let output = load(&[("ASCEND_TOOLKIT_HOME", &home.path()), ("LD_DEBUG", &"files")]);
    assert_says(&output, true, &["libopapi_nn.so"]);
    assert!(!output.contains("libopapi.so"));

    let home = toolkit_of(&["legacy/lib64", "lib64"], "libopapi_nn.so");
    assert_says(&load(&[("ASCEND_TOOLKIT_HOME", &home.path())]), false, &["scores 0", "libopapi_nn.so"]);
}

#[test]
fn without_a_runtime_it_scores_0_and_names_what_it_tried() {
    assert_says(&load(&[]), false, &["scores 0", "ASCEND_TOOLKIT_HOME", "not set", "libacl_rt.so", "libascendcl.so"]);
    assert_says(&load(&[("ASCEND_TOOLKIT_HOME", &"/nowhere")]), false, &["/nowhere/lib64/libacl_rt.so"]);
}

#[test]
fn missing_operators_are_named_and_only_the_one_that_everything_needs_costs_the_device() {
    let home = toolkit_of(&["lib64"], "");
    remove_function(home.path(), "aclnnDiv");
    std::fs::remove_file(home.path().join("lib64/libopapi_transformer.so")).unwrap();
    let missing = "the toolkit lacks aclnnDiv, aclnnRotaryPositionEmbedding, aclnnFusedInferAttentionScoreV2,";
    assert_says(&load(&[("ASCEND_TOOLKIT_HOME", &home.path())]), true, &[missing]);

    let home = toolkit_of(&["lib64"], "");
    remove_function(home.path(), "aclnnInplaceCopy");
    let output = load(&[("ASCEND_TOOLKIT_HOME", &home.path())]);
    assert_says(&output, false, &["scores 0", "libopapi_math.so lacks aclnnInplaceCopy"]);
}

#[test]
fn asking_a_310p_for_capture_is_reported() {
    let home = toolkit();
    let output = load(&[("ASCEND_TOOLKIT_HOME", &home), ("ACL_STANDIN_CHIP", &"310P"), ("GGML_CANN_ACL_GRAPH", &"on")]);
    assert_says(&output, true, &["GGML_CANN_ACL_GRAPH is ignored: the 310P cannot capture graphs"]);
}

#[test]
fn a_runtime_without_devices_or_that_cannot_start_says_so() {
    let home = toolkit();
    assert_says(&load(&[("ASCEND_TOOLKIT_HOME", &home), ("ACL_STANDIN_DEVICES", &"0")]), false, &["sees no NPU"]);
    let output = load(&[("ASCEND_TOOLKIT_HOME", &home), ("ACL_STANDIN_FAIL", &"aclInit:1+")]);
    assert_says(&output, false, &["aclInit returned 507000"]);
}

#[test]
fn a_junk_setting_is_reported_in_the_applications_log() {
    let output = load(&[("ASCEND_TOOLKIT_HOME", &toolkit()), ("GGML_CANN_MEM_POOL", &"100%s")]);
    assert_says(&output, true, &["GGML_CANN_MEM_POOL=\"100%s\" is ignored: use auto, vmm or best-fit"]);
}

#[test]
fn devices_have_the_chips_name_and_their_own_memory() {
    on_stand_in(&["ACL_STANDIN_MEMORY=64M", "ACL_STANDIN_MEMORY=64M ACL_STANDIN_CHIP=310P"], |rig| {
        let devices = rig.backend().unwrap().devices().unwrap();
        let chip = if rig.is_310p() { "Ascend310P3" } else { "Ascend910B3" };
        assert_eq!(devices.iter().map(|device| device.name()).collect::<Vec<_>>(), ["CANN0", "CANN1"]);
        assert_eq!(devices[1].description(), format!("{chip} (this plugin has not run on hardware)"));
        assert_eq!(devices[1].device_type(), DeviceType::Gpu);

        let _buffer = devices[1].buffer_type().unwrap().allocate(16 << 20).unwrap();
        let [first, second] = [0, 1].map(|index| devices[index].memory().unwrap());
        assert_eq!((first.free, first.total, second.total), (64 << 20, 64 << 20, 64 << 20));
        assert!(second.free <= 48 << 20);
        assert_eq!(rig.count("calls/aclrtSetDevice"), 2);
    });
}
