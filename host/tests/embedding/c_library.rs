//! C and C++ programs, built outside the checkout against `target/dist`.

use crate::product::{add_crashing_plugin, compile_c, copy_product, ggml_headers, product};
use crate::support::{COMMAND, GOOD, RELEASE, app, command_at, fake, write};
use ggml_testkit::{Finished, plugin, project, run};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const EXAMPLES: &str = "host/c-library/examples";
const RESULT: &str = "result: 12 34 0";

/// The build command that `docs/c-library.md` shows.
const BUILD_WITH_PKG_CONFIG: &str =
    r#"cc compute.c -o compute $(pkg-config --cflags --libs ggml-host) -I "$GGML/include" -L "$GGML/lib" -lggml-base"#;

fn build_with_pkg_config(folder: &Path, core_folder: &Path) -> PathBuf {
    fs::copy(project().join(EXAMPLES).join("compute.c"), folder.join("compute.c")).unwrap();
    std::os::unix::fs::symlink(ggml_headers(RELEASE), folder.join("include")).unwrap();
    std::os::unix::fs::symlink(core_folder, folder.join("lib")).unwrap();
    let mut shell = Command::new("sh");
    shell.arg("-c").arg(format!(r#"{BUILD_WITH_PKG_CONFIG} -std=c11 -g -Wall -Werror -Wl,-rpath,"$GGML/lib""#));
    run(shell.current_dir(folder).env("GGML", folder).env("PKG_CONFIG_PATH", product().join("lib/pkgconfig")))
        .success();
    folder.join("compute")
}

fn build_with_cmake(folder: &Path, prefix: &Path, core_folder: &Path, target: &str) -> PathBuf {
    for file in ["CMakeLists.txt", "compute.cpp"] {
        let text = fs::read_to_string(project().join(EXAMPLES).join(file)).unwrap();
        write(folder.join(file), text.replace("ggml-host::ggml-host", target));
    }
    let mut cmake = Command::new("cmake");
    cmake.args(["-G", "Ninja", "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror", "-S", ".", "-B", "build"]);
    cmake.arg(format!("-DCMAKE_PREFIX_PATH={}", prefix.display()));
    cmake.arg(format!("-DCMAKE_INCLUDE_PATH={}", ggml_headers(RELEASE).display()));
    run(cmake.arg(format!("-DCMAKE_LIBRARY_PATH={}", core_folder.display())).current_dir(folder)).success();
    run(Command::new("cmake").args(["--build", "build"]).current_dir(folder)).success();
    folder.join("build/compute")
}

/// Runs an example program on `device`, with our Rust example and CPU plugins. `ggml-host` is not on its `PATH`.
fn compute_on(mut example: Command, stock: &Path, device: &str) -> Finished {
    example.args([plugin("example-rust"), plugin("cpu")]).env("PATH", "/usr/bin:/bin");
    let finished = run(example.env("GGML_HOST_PATH", stock).env("GGML_HOST_DEVICE", device)).success();
    assert!(finished.stdout.contains(RESULT) && finished.stdout.contains(&format!("using {device} (")), "{finished}");
    finished
}

fn expect_graphs_on_rust_and_c_plugins(example: &Path, stock: &Path) {
    let on_stock = compute_on(command_at(example), stock, "CPU");
    assert!(on_stock.stdout.contains(&format!("{GOOD}: loaded")) && on_stock.stdout.contains("SIGSEGV"), "{on_stock}");
    compute_on(command_at(example), stock, "CPU-rs");
    let on_rust = compute_on(command_at(example), stock, "ExampleRust0");
    assert!(on_rust.stdout.contains("1 nodes on the accelerator and 1 on the CPU"), "{on_rust}");
}

#[test]
fn a_c_program_built_with_pkg_config_computes_on_rust_and_c_plugins() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    add_crashing_plugin(app.path());
    expect_graphs_on_rust_and_c_plugins(&build_with_pkg_config(outside.path(), app.path()), app.path());
}

#[test]
fn a_cpp_program_built_with_cmake_computes_on_rust_and_c_plugins() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    add_crashing_plugin(app.path());
    let example = build_with_cmake(outside.path(), &product(), app.path(), "ggml-host::ggml-host");
    expect_graphs_on_rust_and_c_plugins(&example, app.path());
}

#[test]
fn the_cmake_package_can_move_and_has_the_static_library() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    let prefix = copy_product(&outside.path().join("moved 显卡"));
    fs::copy(product().join("lib/libggml-host.a"), prefix.join("lib/libggml-host.a")).unwrap();
    for (target, is_shared) in [("ggml-host::ggml-host", true), ("ggml-host::static", false)] {
        let example = build_with_cmake(outside.path(), &prefix, app.path(), target);
        compute_on(command_at(&example), app.path(), "ExampleRust0");
        let linked = run(command_at(Path::new("ldd")).arg(example)).success();
        let moved = format!("{}/lib/libggml-host.so", prefix.display());
        assert_eq!([&moved, "libggml-host"].map(|name| linked.stdout.contains(name)), [is_shared; 2], "{linked}");
    }
}

#[test]
fn valgrind_finds_no_error_and_no_leak_in_the_c_example() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    let example = build_with_pkg_config(outside.path(), app.path());
    let mut valgrind = command_at(Path::new("valgrind"));
    valgrind.args(["--error-exitcode=9", "--leak-check=full", "--errors-for-leak-kinds=definite,indirect,possible"]);
    valgrind.arg(example);
    let checked = compute_on(valgrind, app.path(), "ExampleRust0");
    assert!(checked.stderr.contains("ERROR SUMMARY: 0 errors"), "{checked}");
    println!("{}", checked.stderr);
}

#[test]
fn every_function_keeps_its_contract_in_the_shared_and_the_static_library() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    fake(app.path().join("libggml-fake.so"), &["devices=2"]);
    fake(app.path().join("libggml-crash.so"), &["do=segv"]);
    for library in ["libggml-host.so", "libggml-host.a"] {
        let (program, libraries) =
            (outside.path().join("api"), [product().join("lib").join(library), app.path().join("libggml-base.so")]);
        compile_c(RELEASE, "host/tests/embedding/programs/api.c", &program, &libraries);
        let mut api = command_at(&program);
        let checked = run(api.arg(app.path()).arg(plugin("example-rust")).env("PATH", product().join("bin"))).success();
        assert_eq!(checked.stdout, "all checks passed\n");
    }
}

#[test]
fn without_its_helper_the_library_says_that_it_cannot_probe() {
    let (app, outside) = (app(), tempfile::tempdir().unwrap());
    let prefix = copy_product(&outside.path().join("deep/prefix"));
    fs::remove_file(prefix.join("bin/ggml-host")).unwrap();
    let (program, libraries) =
        (outside.path().join("deep/compute"), [prefix.join("lib/libggml-host.so"), app.path().join("libggml-base.so")]);
    compile_c(RELEASE, &format!("{EXAMPLES}/compute.c"), &program, &libraries);
    let unprobed = run(command_at(&program).env("PATH", "")).success();
    assert!(unprobed.stdout.contains(RESULT) && unprobed.stderr.contains("cannot probe"), "{unprobed}");
}

#[test]
fn the_headers_compile_alone_and_beside_ggmls_in_either_order() {
    let outside = tempfile::tempdir().unwrap();
    let orders: [&[&str]; 3] =
        [&["ggml-host.h"], &["ggml-host.h", "ggml-backend.h"], &["ggml-backend.h", "ggml-host.h"]];
    let in_c = orders.map(|headers| ("cc", "-std=c11", "use.c", headers));
    let in_cpp =
        orders.into_iter().chain([&["ggml-host.hpp"][..]]).map(|headers| ("c++", "-std=c++17", "use.cpp", headers));
    for (compiler, standard, file, headers) in in_c.into_iter().chain(in_cpp) {
        let source = String::from_iter(headers.iter().map(|header| format!("#include <{header}>\n")));
        for release in [crate::OLDEST, crate::NEWEST] {
            let mut cc = Command::new(compiler);
            cc.args([standard, "-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Werror", "-I"]);
            cc.arg(product().join("include")).arg("-isystem").arg(ggml_headers(release));
            run(cc.arg(write(outside.path().join(file), &source))).success();
        }
    }
}

fn defined_in(file: &Path, table: &str) -> BTreeSet<String> {
    let listed = run(Command::new("nm").args([table, "--defined-only", "--format=just-symbols"]).arg(file)).success();
    listed.stdout.lines().filter(|line| !line.is_empty() && !line.ends_with(':')).map(String::from).collect()
}

#[test]
fn the_libraries_show_the_header_and_ggmls_registry_and_rust_programs_neither() {
    let mut registry = defined_in(&crate::NEWEST.registry(), "--dynamic");
    registry.retain(|name| name.starts_with("ggml_backend_"));
    assert_eq!(registry.len(), 16);
    let header = fs::read_to_string(product().join("include/ggml-host.h")).unwrap();
    let code = header.lines().filter(|line| !line.starts_with("//")).filter_map(|line| line.split_once('('));
    let declared =
        code.filter_map(|(before, _)| before.rsplit([' ', '*']).next()).filter(|name| name.starts_with("ggml_host_"));
    let api: BTreeSet<_> = declared.map(String::from).chain(registry).collect();

    assert_eq!(defined_in(&product().join("lib/libggml-host.so"), "--dynamic"), api);
    assert_eq!(defined_in(&product().join("lib/libggml-host.a"), "--extern-only"), api);
    for program in [PathBuf::from(COMMAND), std::env::current_exe().unwrap()] {
        assert!(defined_in(&program, "--no-sort").is_disjoint(&api));
    }
}
