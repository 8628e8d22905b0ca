//! Finding and opening Huawei's libraries.

use libloading::Library;
use std::path::{Path, PathBuf};

const HOME_VARIABLE: &str = "ASCEND_TOOLKIT_HOME";

/// A group of symbols. The current toolkit has a library for each.
#[derive(Clone, Copy)]
pub enum Part {
    Runtime,
    Objects,
    Math,
    Nn,
    Transformer,
}

struct Opened {
    path: PathBuf,
    library: Library,
}

/// One toolkit's libraries, in the order of [`Part`]. An older toolkit has one for all operators.
pub struct Libraries(Vec<Opened>);

impl Libraries {
    /// From the toolkit's folder, else from the library path. The error says what each attempt met.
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

    /// Dependencies come first, so that the loader already has them when the folder is not on its path.
    fn open_in(folder: &Path) -> Result<Self, String> {
        let open = |name: &str| {
            let path = folder.join(name);
            // SAFETY: the user installed these libraries to be loaded.
            match unsafe { Library::new(&path) } {
                Ok(library) => Ok(Opened { path, library }),
                // The loader's own words are the error's source.
                Err(error) => Err(std::error::Error::source(&error).unwrap_or(&error).to_string()),
            }
        };
        let open_older = |name: &str, current: String| open(name).map_err(|older| format!("{current}; {older}"));

        let runtime = open("libacl_rt.so").or_else(|why| open_older("libascendcl.so", why))?;
        let mut libraries = vec![runtime, open("libnnopbase.so")?];
        // The split libraries and the old one must never share a process, so the first that opens decides.
        match open("libopapi_math.so") {
            Ok(math) => libraries.extend([math, open("libopapi_nn.so")?, open("libopapi_transformer.so")?]),
            Err(why) => libraries.push(open_older("libopapi.so", why)?),
        }
        Ok(Self(libraries))
    }

    fn of(&self, part: Part) -> &Opened {
        &self.0[(part as usize).min(self.0.len() - 1)]
    }

    /// The file that serves a part.
    pub fn path(&self, part: Part) -> &Path {
        &self.of(part).path
    }

    /// # Safety
    /// `F` is the function's pointer type, and it is not called after `self` is dropped.
    pub unsafe fn function<F: Copy>(&self, part: Part, name: &str) -> Result<F, String> {
        let Opened { path, library } = self.of(part);
        // SAFETY: the caller's contract.
        let symbol = unsafe { library.get::<F>(name) };
        symbol.map(|symbol| *symbol).map_err(|_| format!("{} lacks {name}: the toolkit is too old", path.display()))
    }
}
