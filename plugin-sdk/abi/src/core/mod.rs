//! The ggml core, `libggml-base`, which implements tensors, graphs, the allocator and the scheduler.

mod api;
mod locate;
mod quirks;
mod tables;
mod vtables;

pub use api::Api;
pub use quirks::Quirks;

use crate::{Layout, Measurement, Module, ModuleError};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The symbol that identifies a core: only a core defines it, and every plugin that has its own buffers imports it.
const BUFFER_INIT: &CStr = c"ggml_backend_buffer_init";

static CURRENT: OnceLock<Core> = OnceLock::new();

/// Borrows a C string that a core or a plugin has returned. NULL gives an empty string, which matches no name.
///
/// # Safety
/// `text` is NULL, or points to a NUL-terminated string that stays unchanged for `'a`.
pub unsafe fn c_text<'a>(text: *const c_char) -> &'a CStr {
    // SAFETY: `text` is not NULL here, so the caller guarantees a NUL-terminated string that lasts for `'a`.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }
}

/// Why there is no usable core.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum CoreError {
    /// No loaded module exports ggml's backend interface.
    #[error("no ggml core (libggml-base) is loaded in this process, or the application does not export its own")]
    NotLoaded,
    /// Several cores are loaded, and nothing tells which of them to use.
    #[error("this process holds several ggml cores and none can be preferred: {0:?}")]
    Ambiguous(Vec<PathBuf>),
    /// The file could not be opened.
    #[error("cannot open the ggml core: {0}")]
    Open(#[from] ModuleError),
    /// A function that every supported release has is missing.
    #[error("{} is not a supported ggml core (0.9.4 or later): it lacks {symbol}", path.display())]
    MissingSymbol {
        /// The library.
        path: PathBuf,
        /// The first missing function.
        symbol: &'static str,
    },
    /// The core's vtable sizes match no known [`Layout`].
    #[error("ggml {version} at {} has an unknown layout: {measurement}", path.display())]
    UnknownLayout {
        /// The core's library file.
        path: PathBuf,
        /// The result of `ggml_version()`.
        version: String,
        /// The vtable sizes that were measured.
        measurement: Measurement,
    },
    /// The core's `ggml_tensor` has other fields, or was built with other limits such as `GGML_MAX_SRC`.
    #[error("ggml {version} at {} has an unknown layout: its tensors' fields have moved", path.display())]
    UnknownTensor {
        /// The core's library file.
        path: PathBuf,
        /// The result of `ggml_version()`.
        version: String,
    },
    /// The vtables have known sizes, but something else in the core differs from every known release.
    #[error("ggml {version} at {} is patched or of an unknown release: {difference}", path.display())]
    Patched {
        /// The core's library file.
        path: PathBuf,
        /// The result of `ggml_version()`.
        version: String,
        /// The first difference that was found.
        difference: String,
    },
    /// This process has already chosen another core, and the choice is final.
    #[error("cannot use the ggml core {}: this process already uses {}", wanted.display(), current.display())]
    AlreadyChosen {
        /// The core asked for.
        wanted: PathBuf,
        /// The core in use.
        current: PathBuf,
    },
}

/// The process's ggml core, with its measured ABI. The core stays loaded until the process ends.
pub struct Core {
    module: Module,
    api: Api,
    version: String,
    layout: Layout,
    quirks: Quirks,
    buffer_init: usize,
}

impl Core {
    /// Returns the core that was chosen earlier, or else finds, measures and chooses the one that the process has
    /// loaded.
    ///
    /// If several cores are loaded, prefers the one that the calling library links, and then the one in the same folder
    /// as this module.
    pub fn current() -> Result<&'static Self, CoreError> {
        match CURRENT.get() {
            Some(core) => Ok(core),
            None => Self::choose(Self::locate()?),
        }
    }

    /// Opens a core and makes it the one in use. Opening the core that is already in use is no error.
    ///
    /// # Safety
    /// The file must be trusted: its constructors, and the functions that measuring calls, run in this process.
    pub unsafe fn open(path: &Path) -> Result<&'static Self, CoreError> {
        // SAFETY: the caller trusts the file's code to run in this process.
        Self::choose(unsafe { Module::open(path) }?)
    }

    /// Finds the loaded module that [`current`](Self::current) would measure. This works even if its layout is unknown.
    pub fn locate() -> Result<Module, CoreError> {
        locate::loaded_core()
    }

    /// Returns the core that a module's imports are bound to, or `None` if the module links no core.
    pub fn linked_by(module: &Module) -> Option<Module> {
        Module::containing(module.address(BUFFER_INIT)?)
    }

    /// Measures a core and makes it the process's core, unless a different core was chosen first.
    fn choose(module: Module) -> Result<&'static Self, CoreError> {
        let core = Self::measure(module)?;
        let (wanted, identity) = (core.path().to_owned(), core.buffer_init);
        let current = CURRENT.get_or_init(|| core);
        if current.buffer_init != identity {
            return Err(CoreError::AlreadyChosen { wanted, current: current.path().to_owned() });
        }
        Ok(current)
    }

    fn measure(module: Module) -> Result<Self, CoreError> {
        let path = module.path().to_owned();
        let missing = |symbol| CoreError::MissingSymbol { path: path.clone(), symbol };
        let buffer_init = module.address(BUFFER_INIT).ok_or_else(|| missing("ggml_backend_buffer_init"))?;
        // SAFETY: these signatures are the same in every release, and `Self` keeps the module open.
        let api = unsafe { Api::load(&module) }.map_err(missing)?;
        // SAFETY: `ggml_version` takes no argument, and returns NULL or a string literal in the core.
        let stated = unsafe { c_text((api.ggml_version)()) }.to_string_lossy();
        let version = if stated.is_empty() { "(no version)".to_owned() } else { stated.to_string() };
        // The order matters: each check makes it safe for the next one to pass dummy objects to more of the core's
        // functions.
        let measurement = vtables::sizes(&api);
        let Some(layout) = measurement.layout() else {
            return Err(CoreError::UnknownLayout { path, version, measurement });
        };
        let patched = |difference| CoreError::Patched { path: path.clone(), version: version.clone(), difference };
        if stated.is_empty() {
            return Err(patched("ggml_version returns NULL or nothing".into()));
        }
        tables::check(&api).map_err(patched)?;
        vtables::check(&module, &api, layout).map_err(patched)?;
        let Some(quirks) = Quirks::of(&module, &api, layout) else {
            return Err(CoreError::UnknownTensor { path, version });
        };
        Ok(Self { module, api, version, layout, quirks, buffer_init: buffer_init.expose_provenance() })
    }

    /// The library file that the core was loaded from.
    pub fn path(&self) -> &Path {
        self.module.path()
    }

    /// The result of `ggml_version()`. Use it only in messages: one version string can cover several ABIs.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// The measured layout of the core's vtables.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The `api_version` that the core requires of a plugin.
    pub fn api_version(&self) -> c_int {
        self.layout.api_version()
    }

    /// The core's behaviours that vary between releases of the same layout.
    pub fn quirks(&self) -> Quirks {
        self.quirks
    }

    /// The functions that every supported core exports.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// The core's library, for finding functions that [`Api`] lacks or that only some releases have.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// Whether the core exports a symbol.
    pub fn has(&self, symbol: &CStr) -> bool {
        self.module.address(symbol).is_some()
    }

    /// Whether a module's imports are bound to this core. `None` if the module links no core.
    pub fn is_linked_by(&self, module: &Module) -> Option<bool> {
        module.address(BUFFER_INIT).map(|address| address.addr() == self.buffer_init)
    }

    /// The address of `ggml_backend_buffer_init`. It takes a vtable by value, and that struct differs between ggml
    /// releases, so the caller must cast it to the right signature.
    pub fn buffer_init(&self) -> *const c_void {
        std::ptr::with_exposed_provenance(self.buffer_init)
    }
}

impl std::fmt::Debug for Core {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "ggml {} (layout {}) at {}", self.version, self.layout, self.path().display())
    }
}
