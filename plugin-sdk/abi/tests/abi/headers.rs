//! Compares our structs and our function table with each release's own headers.
//!
//! bindgen translates the headers to Rust. A generated program then compares the offset and the ABI shape of every
//! field with ours.

use bindgen::FieldVisibilityKind;
use bindgen::callbacks::{FieldInfo, ParseCallbacks};
use ggml_plugin_abi::{Core, Layout};
use ggml_testkit::{Release, in_each_layout, run};
use std::fmt::Write;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

/// Pairs the name of each struct in ggml's headers with the name of our struct for the core's layout.
fn struct_pairs(core: &Core) -> Vec<(String, String)> {
    let (stream, buffer_type, buffer) = match core.layout() {
        Layout::A => ("a", "a", "a"),
        Layout::B => ("b", "a", "b"),
        Layout::C => ("b", "c", "b"),
        Layout::D => ("b", "c", "d"),
        layout => panic!("layout {layout} has no structs here"),
    };
    let mut pairs = vec![("ggml_cgraph".to_owned(), "ggml_cgraph_a".to_owned())];
    for (name, letter) in
        [("ggml_backend", stream), ("ggml_backend_buffer_type", buffer_type), ("ggml_backend_buffer", buffer)]
    {
        pairs.extend([(name.into(), format!("{name}_{letter}")), (format!("{name}_i"), format!("{name}_i_{letter}"))]);
    }
    let mut unchanged = vec![
        "ggml_backend_reg",
        "ggml_backend_reg_i",
        "ggml_backend_device",
        "ggml_backend_device_i",
        "ggml_backend_event",
        "ggml_backend_dev_props",
        "ggml_backend_dev_caps",
        "ggml_backend_feature",
        "ggml_tensor",
        "ggml_hash_set",
        "ggml_type_traits",
        "ggml_threadpool_params",
        "ggml_init_params",
    ];
    if core.layout() >= Layout::C {
        unchanged.push("ggml_backend_graph_optimize_params");
    }
    pairs.extend(unchanged.into_iter().map(|name| (name.into(), name.into())));
    pairs
}

#[derive(Debug, Default, Clone)]
struct Fields(Arc<Mutex<Vec<(String, String)>>>);

impl ParseCallbacks for Fields {
    fn field_visibility(&self, field: FieldInfo<'_>) -> Option<FieldVisibilityKind> {
        self.0.lock().unwrap().push((field.type_name.into(), field.field_name.into()));
        None
    }
}

/// Returns the generated bindings, and every field as a pair of its struct's name and its own.
fn bindings(release: Release) -> (String, Vec<(String, String)>) {
    let (ggml, fields) = (release.source().join("ggml"), Fields::default());
    let bindings = bindgen::builder()
        .header_contents("all.h", "#include <ggml-backend-impl.h>\n#include <ggml-impl.h>\n#include <ggml-alloc.h>")
        .clang_args(["include", "src"].map(|folder| format!("-I{}", ggml.join(folder).display())))
        .clang_args(["-DGGML_COMMON_DECL_C", "-ffreestanding", "-mno-sse3"])
        .allowlist_item("(?i)ggml_.*")
        .prepend_enum_name(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(fields.clone()))
        .generate()
        .unwrap();
    (bindings.to_string(), fields.0.lock().unwrap().clone())
}

fn struct_checks(core: &Core, fields: &[(String, String)]) -> String {
    let mut checks = String::new();
    for (theirs, ours) in struct_pairs(core) {
        let names: Vec<_> =
            fields.iter().filter(|(owner, _)| *owner == theirs).map(|(_, name)| name.as_str()).collect();
        assert!(!names.is_empty(), "the headers define no {theirs}");
        writeln!(checks, "by_size!(theirs::{theirs}, ours::{ours});").unwrap();
        for name in &names {
            let (their_field, our_field) = match *name {
                "type" | "type_" => ("type_", "r#type"),
                "async" | "async_" => ("async_", "r#async"),
                name => (name, name),
            };
            let check = match (theirs.as_str(), *name) {
                ("ggml_tensor", "name" | "extra" | "padding") => continue,
                ("ggml_cgraph", "uid") => "field!(theirs::ggml_cgraph, uid, ours::ggml_cgraph_b, uid);".into(),
                // Later releases added an argument to `graph_optimize` and a field to `caps`. An older core notices
                // neither, so only their offsets are compared.
                ("ggml_backend_i", "graph_optimize") if core.layout() < Layout::C => {
                    format!("offset!(theirs::{theirs}, {name}, ours::{ours}, {name});")
                }
                ("ggml_backend_dev_props", "caps") => format!("offset!(theirs::{theirs}, caps, ours::{ours}, caps);"),
                _ => format!("field!(theirs::{theirs}, {their_field}, ours::{ours}, {our_field});"),
            };
            writeln!(checks, "{check}").unwrap();
        }
        match theirs.as_str() {
            "ggml_tensor" => {
                checks += "assert_eq!(offset_of!(theirs::ggml_tensor, name), size_of::<ours::ggml_tensor>());"
            }
            "ggml_cgraph" => assert_eq!(names.contains(&"uid"), core.quirks().graph_uid),
            "ggml_backend_dev_caps" => {}
            _ => {
                writeln!(checks, "assert_eq!(size_of::<theirs::{theirs}>(), size_of::<ours::{ours}>(), \"{theirs}\");")
                    .unwrap()
            }
        }
    }
    checks
}

/// Generates a check of each function in our table, and of each constant, against the same name in the headers.
fn function_and_constant_checks(sources: &Path, bindings: &str) -> String {
    let table = std::fs::read_to_string(sources.join("core/api.rs")).unwrap();
    let mut checks: String = table.lines().filter(|line| line.starts_with("type ")).collect();
    let functions: Vec<_> =
        table.lines().filter_map(|line| line.trim().strip_prefix("fn ggml_")?.split_once('(')).collect();
    assert!(functions.len() > 50);
    for (name, signature) in functions {
        let arguments = if signature.starts_with(')') { 0 } else { signature.matches(',').count() + 1 };
        let (blanks, signature) = (vec!["_"; arguments].join(", "), signature.trim_end_matches(';'));
        writeln!(checks, "function!(ggml_{name}, fn({blanks}) -> _, fn({signature});").unwrap();
    }
    for file in ["sys/mod.rs", "sys/tensor.rs"] {
        let text = std::fs::read_to_string(sources.join(file)).unwrap();
        for (name, _) in text.lines().filter_map(|line| line.strip_prefix("pub const ")?.split_once(':')) {
            match name {
                "GGML_MAX_OP_PARAM_WORDS" => {}
                "GGML_TENSOR_FLAG_COMPUTE" if !bindings.contains(name) => {}
                _ => writeln!(checks, "assert_eq!(theirs::{name} as i64, ours::{name} as i64, \"{name}\");").unwrap(),
            }
        }
    }
    for ty in ggml_plugin_abi::Type::KNOWN.iter().filter(|ty| bindings.contains(&format!("GGML_TYPE_{ty} "))) {
        writeln!(checks, "assert_eq!(theirs::GGML_TYPE_{ty}, {});", ty.0).unwrap();
    }
    checks
}

#[test]
fn structs_functions_and_constants_match_each_releases_headers() {
    in_each_layout(|release| {
        // SAFETY: the core is from one of ggml's own releases, which the tests trust.
        let core = unsafe { Core::open(&release.core()) }.unwrap();
        let (bindings, fields) = bindings(release);
        assert_eq!(bindings.contains("GGML_TENSOR_FLAG_COMPUTE"), core.quirks().compute_flag);

        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
        let program = format!(
            "#![allow(warnings)] mod theirs {{ {bindings} }}\n#[path = {:?}] mod ours;\n{}\n\
             fn main() {{ assert_eq!(theirs::GGML_BACKEND_API_VERSION, {}); {} {} }}",
            sources.join("sys/mod.rs"),
            include_str!("shapes.rs.in"),
            core.api_version(),
            struct_checks(core, &fields),
            function_and_constant_checks(&sources, &bindings),
        );
        let folder = tempfile::tempdir().unwrap();
        let (source, executable) = (folder.path().join("compare.rs"), folder.path().join("compare"));
        std::fs::write(&source, program).unwrap();
        run(Command::new("rustc").arg("--edition=2021").arg(&source).arg("-o").arg(&executable)).success();
        run(&mut Command::new(executable)).success();
    });
}
