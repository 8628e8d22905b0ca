//! `tune` on Windows.

use crate::listing::Listing;
use crate::port::{Application, Port};
use ggml_testkit::gguf::Header;

#[test]
#[ignore = "it measures unoptimized code under Wine"]
fn both_cpu_plugins_are_measured_in_children() {
    let (application, product) = (Application::new(Port::Windows), Application::empty(Port::Windows));
    product.add(&Port::Windows.plugin("cpu"));
    Header::dense(1).write(product.path().join("model.gguf"));
    let folder = format!(r"..\{}", application.path().file_name().unwrap().display());
    let arguments = ["tune", &folder, "--model", "model.gguf", "--dry-run", "--json", "-t", "1"];
    let Listing { json, run } = Listing::of(&mut product.host(&arguments));
    let backends = json["backends"].as_array().unwrap_or_else(|| panic!("{run}"));
    assert_eq!(Vec::from_iter(backends.iter().map(|it| it["generation"].is_number())), [true, true], "{run}");
}
