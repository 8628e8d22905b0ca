//! Recognizing a ggml that is compiled into a program or a library, by the strings that survive stripping.

use super::files::{hints_at_ggml, is_library};
use super::linkage::Linkage;
use super::{Kind, SeenDevice, View};
use crate::app::markers::{DEVICE_COUNT, OUR_VARIABLE, REGISTRY_SOURCE};
use crate::os::file_name;
use crate::os::library::exports;
use memchr::memmem;
use object::{Object, ObjectSection, ReadCache};
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// How much one search reads of files that may hold a ggml.
const SCANNED_BYTES: u64 = 256 << 20;
/// No file that holds a ggml is smaller.
const SMALLEST_BYTES: u64 = 100 << 10;
const CHUNK_BYTES: u64 = 1 << 20;
/// More than the longest string that is looked for.
const OVERLAP_BYTES: usize = 64;

/// The name of the function that allocates tensors, which its messages contain in every release.
const ALLOCATOR: &str = "ggml_new_object";
/// Each GPU backend's family, and the file name in its assertions. HIP and MUSA are compiled from CUDA's source.
const GPU_SOURCES: [(&str, &str); 5] = [
    ("cuda", "ggml-cuda.cu"),
    ("vulkan", "ggml-vulkan.cpp"),
    ("sycl", "ggml-sycl.cpp"),
    ("opencl", "ggml-opencl.cpp"),
    ("cann", "ggml-cann.cpp"),
];

#[derive(Clone)]
pub struct Embedded {
    pub file: PathBuf,
    /// ggml before late 2024 has no registry.
    has_registry: bool,
    /// It is a library that exports ggml's functions, so they can be called and replaced from outside.
    pub is_exported: bool,
    /// The GPU backends that are compiled in.
    pub gpu_families: Vec<&'static str>,
}

impl Embedded {
    pub fn classify(&self) -> (Kind, Option<String>) {
        let file = file_name(&self.file);
        if !self.has_registry {
            let why = format!("Our plugins need ggml 0.9.4 or later, and the one in {file} is older.");
            return (Kind::Unsupported, Some(why));
        }
        let why =
            format!("Our plugins cannot join a ggml that is hidden in {file}. Use a build with shared libraries.");
        (Kind::Static, (!self.is_exported).then_some(why))
    }

    /// If this ggml could not be asked, replaces the view with what is certain: every ggml has a CPU backend.
    pub fn complete(&self, view: &mut View) {
        if view.devices.is_empty() {
            let (name, backend, device_type) = ("CPU".into(), "CPU".into(), "cpu".into());
            let cpu = SeenDevice { name, backend, device_type, plugin: Some(self.file.clone()), ..Default::default() };
            *view = View { devices: vec![cpu], is_inferred: true, ..View::default() };
        }
    }
}

/// Reads files until a budget is spent.
pub struct Scanner {
    bytes_left: u64,
}

impl Default for Scanner {
    fn default() -> Self {
        Self { bytes_left: SCANNED_BYTES }
    }
}

impl Scanner {
    pub fn in_file(&mut self, file: &Path) -> Option<Embedded> {
        file.metadata().ok().filter(|metadata| metadata.len() >= SMALLEST_BYTES)?;
        let [has_ggml] = self.holds(file, [ALLOCATOR]);
        let [has_registry, is_ours] = has_ggml.then(|| Self::default().holds(file, [REGISTRY_SOURCE, OUR_VARIABLE]))?;
        let compiled_in = Self::default().holds(file, GPU_SOURCES.map(|(_, source)| source));
        let gpu_families =
            GPU_SOURCES.iter().zip(compiled_in).filter(|(_, is_in)| *is_in).map(|(it, _)| it.0).collect();
        let is_exported = is_library(file) && exports::list(file).iter().any(|name| name == DEVICE_COUNT);
        let has_registry = has_registry || is_exported;
        (!is_ours).then(|| Embedded { file: file.to_owned(), has_registry, is_exported, gpu_families })
    }

    /// Looks in a binary, and then in the libraries that it links, the likely ones first.
    pub fn in_binary(&mut self, file: &Path, linkage: &Linkage) -> Option<Embedded> {
        let mut libraries = Vec::from_iter(linkage.libraries.iter().map(|(_, library)| library.as_path()));
        libraries.sort_by_key(|library| !hints_at_ggml(&file_name(library)));
        [file].into_iter().chain(libraries).find_map(|file| self.in_file(file))
    }

    /// Which of `words` are among a binary's constants, as far as the budget reaches.
    pub fn holds<const N: usize>(&mut self, file: &Path, words: [&str; N]) -> [bool; N] {
        let (mut found, mut window) = ([false; N], Vec::new());
        let Some(mut constants) = constants_of(file) else { return found };
        while found.contains(&false)
            && let Ok(count @ 1..) = constants.by_ref().take(CHUNK_BYTES.min(self.bytes_left)).read_to_end(&mut window)
        {
            self.bytes_left -= count as u64;
            for (is_found, word) in found.iter_mut().zip(words) {
                *is_found = *is_found || memmem::find(&window, word.as_bytes()).is_some();
            }
            window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
        }
        found
    }
}

/// The section with a binary's strings, or the whole file if it names no sections.
fn constants_of(path: &Path) -> Option<impl Read> {
    let mut file = path.is_file().then(|| File::open(path).ok())??;
    let content = ReadCache::new(file.try_clone().ok()?);
    let binary = object::File::parse(&content).ok();
    let section =
        binary.iter().flat_map(|it| [".rodata", ".rdata"].map(|name| it.section_by_name(name))).flatten().next();
    let (start, length) = section.and_then(|section| section.file_range()).unwrap_or((0, u64::MAX));
    file.seek(SeekFrom::Start(start)).ok()?;
    Some(file.take(length))
}
