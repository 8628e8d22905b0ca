//! How the host finds a Windows plugin's dependencies, including ggml-base.dll, and reports those that are missing or
//! damaged.

use crate::listing::{LIST, Listing};
use crate::port::{Application, Port};
use std::fs;
use std::path::Path;

/// An import, as the path of a DLL and the name of a function in it.
type Import<'a> = (&'a str, &'a str);

fn library(application: &Application, file: &str, exports: &str, import: Option<Import>) {
    let mut arguments = vec!["-shared".to_owned(), format!("-DEXPORTS={exports}")];
    arguments.extend(import.into_iter().flat_map(|(from, function)| [from.into(), format!("-DIMPORTS={function}")]));
    application.compile("library.c", file, &Vec::from_iter(arguments.iter().map(String::as_str)));
}

fn plugin(application: &Application, file: &str, (from, function): Import) {
    application.compile("faulty.c", file, &["-shared", from, &format!("-DIMPORTS={function}")]);
}

fn on_windows(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', "\\")
}

/// Simulates the CUDA plugin on a machine without the CUDA toolkit, and then with the toolkit on `PATH`.
#[test]
fn a_missing_dll_is_named_with_who_needs_it_and_is_found_on_path_but_never_in_the_current_folder() {
    let (application, toolkit) = (Application::new(Port::Windows), Application::empty(Port::Windows));
    library(&toolkit, "bin/absentLt64_12.dll", "inner", None);
    let nested = toolkit.path().join("bin/absentLt64_12.dll");
    library(&application, "blas64_12.dll", "outer", Some((nested.to_str().unwrap(), "inner")));
    plugin(&application, "ggml-cuda.dll", ("blas64_12.dll", "outer"));

    let mut inside_the_toolkit = application.host(LIST);
    inside_the_toolkit.current_dir(nested.parent().unwrap()).env("WINEPATH", ".");
    let words = ["missing", "absentLt64_12.dll (needed by blas64_12.dll)"];
    Listing::of(&mut inside_the_toolkit).expect("ggml-cuda.dll", "broken", &words);

    let mut with_path = application.host(LIST);
    Listing::of(with_path.env("WINEPATH", on_windows(nested.parent().unwrap()))).expect("ggml-cuda.dll", "loaded", &[]);
}

#[test]
fn nvcuda_is_named_as_nvidias_driver_and_the_driver_chain_says_that_it_is_not_available() {
    let (application, elsewhere) = (Application::new(Port::Windows), Application::empty(Port::Windows));
    library(&elsewhere, "nvcuda.dll", "cuInit", None);
    plugin(&application, "ggml-cuda.dll", (elsewhere.path().join("nvcuda.dll").to_str().unwrap(), "cuInit"));
    application.compile("faulty.c", "ggml-vulkan.dll", &["-shared"]);
    let listing = Listing::of(&mut application.host(LIST));
    listing.expect("ggml-cuda.dll", "broken", &["nvcuda.dll, which is part of NVIDIA's driver"]);
    listing.expect("ggml-vulkan.dll", "loaded", &["no device", "not available on Windows"]);
}

/// Uses Ollama's layout, with the GPU plugin in a subfolder. `ggml-host.exe` is in an unrelated folder.
#[test]
fn dlls_and_the_core_are_found_beside_a_plugin_and_in_the_folder_above() {
    let (application, tools) = (Application::new(Port::Windows), Application::empty(Port::Windows));
    library(&application, "above.dll", "inner", Some(("ggml-base.dll", "ggml_time_init")));
    library(&application, "gpu_v1/beside.dll", "outer", Some(("above.dll", "inner")));
    plugin(&application, "gpu_v1/ggml-gpu.dll", ("gpu_v1/beside.dll", "outer"));
    let folder = on_windows(&application.path().join("gpu_v1"));
    let listing = Listing::of(tools.host(LIST).args(["--path", &folder, "--path", &on_windows(application.path())]));
    assert_eq!(listing.expect("ggml-gpu.dll", "loaded", &[]).json["core"]["version"], "0.23.0");
}

#[test]
fn a_dll_that_is_cut_short_or_lacks_a_function_is_named() {
    let application = Application::new(Port::Windows);
    library(&application, "cut.dll", "any", None);
    plugin(&application, "ggml-a.dll", ("cut.dll", "any"));
    application.write("cut.dll", &fs::read(application.path().join("cut.dll")).unwrap()[..2000]);

    library(&application, "driver.dll", "cuInit", None);
    plugin(&application, "ggml-b.dll", ("driver.dll", "cuInit"));
    library(&application, "driver.dll", "cuOlder", None);

    library(&application, "later/ggml-base.dll", "ggml_rope_set_truncate", None);
    plugin(&application, "ggml-c.dll", ("later/ggml-base.dll", "ggml_rope_set_truncate"));

    Listing::of(&mut application.host(LIST))
        .expect("ggml-a.dll", "broken", &["cut.dll", "truncated"])
        .expect("ggml-b.dll", "broken", &["driver.dll", "cuInit"])
        .expect("ggml-c.dll", "incompatible", &["ggml_rope_set_truncate", "1.0.0 or later"]);
}
