//! Finds and opens the shared libraries of Huawei's CANN toolkit at run time, so that the plugin builds without them.

use libloading::Library;
use std::path::{Path, PathBuf};

const HOME_VARIABLE: &str = "ASCEND_TOOLKIT_HOME";

/// A group of symbols. Current toolkits have a separate library for each group.
#[derive(Clone, Copy)]
pub enum Part {
    Runtime,
    Objects,
    Math,
    Nn,
}

struct Opened {
    path: PathBuf,
    library: Library,
}

/// The libraries of one toolkit, indexed by [`Part`] and followed by any further operator library. Older toolkits
/// have all operators in `libopapi.so`, so the list is shorter and its last entry serves both `Math` and `Nn`.
pub struct Libraries(Vec<Opened>);

impl Libraries {
    /// Opens the libraries in `$ASCEND_TOOLKIT_HOME/lib64`, or failing that on the dynamic linker's search path. The
    /// error says why each attempt failed.
    pub fn open() -> Result<Self, String> {
        let in_toolkit = match std::env::var_os(HOME_VARIABLE).filter(|home| !home.is_empty()) {
            Some(home) => Self::open_in(&Path::new(&home).join("lib64")),
            None => Err("the variable is not set".into()),
        };
        in_toolkit.or_else(|in_toolkit| {
            Self::open_in(Path::new("")).map_err(|on_path| {
                format!(
                    "cannot open Huawei's CANN runtime. In ${HOME_VARIABLE}/lib64: {in_toolkit}. \
                     On the library path: {on_path}"
                )
            })
        })
    }

    /// Opens each library after its dependencies. The dynamic linker then finds those already loaded, even when
    /// `folder` is not on its search path.
    fn open_in(folder: &Path) -> Result<Self, String> {
        let open = |name: &str| {
            let path = folder.join(name);
            // SAFETY: loading runs the library's initializers. These are the CANN libraries that the user installed,
            // which are trusted like any library that the plugin could have linked.
            match unsafe { Library::new(&path) } {
                Ok(library) => Ok(Opened { path, library }),
                // The dynamic linker's message, which gives the cause, is in the error's source.
                Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
            }
        };
        let open_older = |name: &str, current: String| open(name).map_err(|older| format!("{current}; {older}"));

        let runtime = open("libacl_rt.so").or_else(|why| open_older("libascendcl.so", why))?;
        let mut libraries = vec![runtime, open("libnnopbase.so")?];
        // Huawei forbids using the split operator libraries and the older `libopapi.so` in one process. So once
        // `libopapi_math.so` has opened, there is no fallback. The transformer operators are a separate package, which
        // models can do without.
        match open("libopapi_math.so") {
            Ok(math) => {
                libraries.extend([math, open("libopapi_nn.so")?]);
                libraries.extend(open("libopapi_transformer.so").ok());
            }
            Err(why) => libraries.push(open_older("libopapi.so", why)?),
        }
        Ok(Self(libraries))
    }

    fn of(&self, part: Part) -> &Opened {
        &self.0[(part as usize).min(self.0.len() - 1)]
    }

    /// The path of the library that provides `part`.
    pub fn path(&self, part: Part) -> &Path {
        &self.of(part).path
    }

    /// Looks up the function `name` in the library that provides `part`.
    ///
    /// # Safety
    /// `F` must be a function pointer type that matches the symbol's C signature. The result must not be called after
    /// `self` is dropped.
    pub unsafe fn function<F: Copy>(&self, part: Part, name: &str) -> Result<F, String> {
        let Opened { path, library } = self.of(part);
        // SAFETY: the caller guarantees that `F` is the symbol's type, and that the copied pointer is not called once
        // the library is closed.
        let symbol = unsafe { library.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| format!("{} lacks {name}: the toolkit is too old", path.display()))
    }

    /// Looks up an operator's `GetWorkspaceSize` function and its launch function. Huawei does not document which of
    /// the split libraries has which operator, so all are searched.
    ///
    /// # Safety
    /// As for [`function`](Self::function), for both `Prepare` and `Launch`.
    pub unsafe fn operator<Prepare: Copy, Launch: Copy>(&self, name: &str) -> Option<(Prepare, Launch)> {
        let first_step = format!("{name}GetWorkspaceSize");
        self.0[Part::Math as usize..].iter().find_map(|Opened { library, .. }| {
            // SAFETY: the caller guarantees both types, and that neither pointer is called once the library is closed.
            unsafe { Some((*library.get::<Prepare>(first_step.as_str()).ok()?, *library.get::<Launch>(name).ok()?)) }
        })
    }
}
