//! Real ggml releases, staged by `ci/stage`.

use std::fmt;
use std::path::PathBuf;

/// The releases that CI runs, oldest first.
pub const RELEASES: [Release; 6] =
    [Release("0.9.4"), Release("0.9.7"), Release("0.17.0"), Release("0.23.0"), Release("0.29.0"), Release("1.0.0")];

/// ggml 0.27.0, which has ABI layout C. None of [`RELEASES`] has that layout.
pub const LAYOUT_C: Release = Release("npm:3.22.2");

/// A ggml release, identified by the name that `ci/stage` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release(pub &'static str);

impl Release {
    /// The folder with the core, the registry library and the stock CPU plugins.
    pub fn bin(self) -> PathBuf {
        self.stage(&[]).join("bin")
    }

    /// The path of the release's core library, `libggml-base.so`.
    pub fn core(self) -> PathBuf {
        self.bin().join("libggml-base.so")
    }

    /// The path of the release's registry library (`libggml`), which contains the stock backend loader.
    pub fn registry(self) -> PathBuf {
        let files = self.bin().read_dir().expect("a staged folder").map(|entry| entry.expect("an entry").path());
        let mut registries = files.filter(|file| {
            file.extension().is_some_and(|extension| extension == "so")
                && file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"libggml."))
        });
        registries.next().expect("a release has a registry library")
    }

    /// The path of the release's stock CPU plugin for AVX2.
    pub fn avx2_plugin(self) -> PathBuf {
        self.bin().join(if self.0 == "1.0.0" { "libggml-cpu.so" } else { "libggml-cpu-haswell.so" })
    }

    /// The matching llama.cpp source. ggml's headers are in `ggml/include` and `ggml/src`.
    pub fn source(self) -> PathBuf {
        self.stage(&["src"]).join("src")
    }

    /// Stages the release with extras such as `ops`, `llama` or `rpc`, and returns its folder.
    pub fn stage(self, extras: &[&str]) -> PathBuf {
        crate::script("stage", &[&[self.0], extras].concat())
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.0)
    }
}
