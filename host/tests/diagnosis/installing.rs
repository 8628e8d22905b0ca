//! `install` into packages whose plugin folder is not the obvious one, or that have none.

use crate::packages::node_copy;
use crate::rig::*;
use crate::support::command;
use ggml_testkit::{Finished, folder_state, plugin, run};
use std::path::Path;

fn install(application: &Path, variables: &[(&str, &str)]) -> Finished {
    run(command().arg("install").arg(plugin("cpu")).arg("--into").arg(application).envs(variables.iter().copied()))
}

/// Installs into the application and uninstalls, and asserts that the plugin was in `folder` in between.
#[track_caller]
pub fn expect_installation(application: &Path, folder: &Path, variables: &[(&str, &str)]) {
    let before = folder_state(folder);
    let installed = install(application, variables).success();
    assert!(folder.join("libggml-cpu-rs.so").exists(), "{installed}");
    run(command().args(["uninstall", "--from"]).arg(application).envs(variables.iter().copied())).success();
    assert_eq!(folder_state(folder), before);
}

#[track_caller]
fn expect_refusal(folder: &Path, variables: &[(&str, &str)], remedy: &str) {
    let before = folder_state(folder);
    let refused = install(folder, variables);
    assert!(refused.status.code() == Some(1) && refused.stderr.trim_end().ends_with(remedy), "{refused}");
    assert_eq!(folder_state(folder), before);
}

#[test]
fn node_llama_cpp_gets_a_plugin_only_in_the_folder_that_it_uses() {
    let (project, variables) = (node_copy(), [("NODE_LLAMA_CPP_GPU", "false")]);
    let build = |name: &str| project.path().join(format!("node_modules/@node-llama-cpp/{name}/bins/{name}"));
    expect_refusal(&build("linux-x64-vulkan"), &variables, "bins/linux-x64");
    expect_installation(project.path(), &build("linux-x64"), &variables);
}

#[test]
fn a_wheel_is_refused_with_the_run_command_for_its_python() {
    let python = python_environment().join("lib").read_dir().unwrap().next().unwrap().unwrap().path();
    expect_refusal(&python.join("site-packages/pywhispercpp.libs"), &[], "bin/python");
}
