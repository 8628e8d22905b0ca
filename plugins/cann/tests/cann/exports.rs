//! Calls ggml's public CANN functions from C and C++ programs that link the plugin directly.

use crate::rig::{RELEASE, toolkit};
use ggml_testkit::{dist, plugin, project, run};
use std::process::Command;

#[test]
fn a_program_built_with_our_header_or_upstreams_calls_every_function() {
    let (plugin, folder) = (plugin("cann"), tempfile::tempdir().unwrap());
    let program = folder.path().join("caller");
    for (compiler, language, header) in
        [("cc", "c", "ggml-cann-rs.h"), ("c++", "c++", "ggml-cann-rs.h"), ("cc", "c", "ggml-cann.h")]
    {
        let mut build = Command::new(compiler);
        build.args(["-Wall", "-Werror", "-include", header, "-I"]).arg(dist("cann").join("include"));
        build.arg("-I").arg(RELEASE.source().join("ggml/include"));
        build.args(["-x", language]).arg(project().join("plugins/cann/tests/cann/caller.c")).args(["-x", "none"]);
        run(build.arg(&plugin).arg(RELEASE.core()).arg("-o").arg(&program)).success();

        let mut command = Command::new(&program);
        command.env("LD_LIBRARY_PATH", RELEASE.bin()).env("ACL_STANDIN_DEVICES", "2").env("ACL_STANDIN_MEMORY", "1M");
        let without = run(command.env_remove("ASCEND_TOOLKIT_HOME")).success();
        assert_eq!(without.stdout, "0 devices\n");
        assert!(without.stderr.contains("cannot open Huawei's CANN runtime"), "{without}");

        let with = run(command.env("ASCEND_TOOLKIT_HOME", toolkit())).success();
        assert_eq!(with.stdout, "2 devices\nCANN CANN1 CANN1 CANN_Host Ascend910B3 1048576\n");
        assert!(
            with.stderr.contains("there is no device -1") && with.stderr.contains("there is no device 2"),
            "{with}"
        );
    }
}
