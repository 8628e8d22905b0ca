//! What the parent and the child say to each other, as one line of JSON each. Paths are `OsString`s, since JSON takes a
//! `PathBuf` only if it is UTF-8.

use super::SeenDevice;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

#[derive(Clone, Serialize, Deserialize)]
pub enum Search {
    /// It uses only the backends that it links.
    Nothing,
    /// `ggml_backend_load_all`, called by a program in this folder.
    Beside(OsString),
    /// `ggml_backend_load_all_from_path` on each folder, until there is a GPU.
    Folders(Vec<OsString>),
    /// `ggml_backend_load` on each file.
    Files(Vec<OsString>),
}

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The libraries that the application links, by name and file, each after its dependencies.
    pub libraries: Vec<(OsString, OsString)>,
    pub core: OsString,
    pub registry: Option<OsString>,
    pub search: Search,
    /// The plugins that ended an earlier child.
    pub skipped: Vec<OsString>,
    /// The folders of the program's `RPATH`, which the child has on its library path instead.
    pub inherited_folders: Vec<OsString>,
    /// The library path that the application itself has.
    pub library_path: OsString,
}

#[derive(Serialize, Deserialize)]
pub enum Event {
    Core {
        release: Option<String>,
        problem: Option<String>,
    },
    /// Until the next `Opening` or `Listing`, this file is to blame for a crash or a hang.
    Opening(OsString),
    /// The file's score if it has one, or the dynamic linker's message.
    Opened(Result<Option<i32>, String>),
    Listing,
    /// The last event.
    Done(Result<Vec<Registered>, String>),
}

/// One backend in the application's registry.
#[derive(Serialize, Deserialize)]
pub struct Registered {
    pub name: String,
    pub file: Option<OsString>,
    pub is_linked: bool,
    pub features: Vec<(String, String)>,
    pub devices: Vec<SeenDevice>,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has only string keys");
    line.push(b'\n');
    line
}
