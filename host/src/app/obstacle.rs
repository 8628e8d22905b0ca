//! Detecting programs in which preloading our library cannot replace ggml's registry, by reading their ELF files.

use super::markers::{DEVICE_COUNT, OUR_VARIABLE, REGISTRY_SOURCE};
use memchr::memmem;
use object::{Object, ObjectSection, ObjectSymbol, ReadCache};
use std::fmt;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Why a program keeps its own loader.
#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    why: &'static str,
    /// The dynamic linker preloads nothing into the program, so our library cannot report the obstacle from inside.
    pub prevents_preloading: bool,
    /// The load options certainly have no effect. This is false for a static program without ggml, since that may start
    /// another program which honours them.
    pub loses_options: bool,
}

impl Obstacle {
    /// The program's obstacle, if it has one. Also `None` for anything but a readable ELF file, such as a script.
    pub fn of(program: &Path) -> Option<Self> {
        let metadata = program.metadata().ok().filter(|metadata| metadata.is_file())?;
        // SAFETY: `getuid` and `getgid` take no arguments and always succeed.
        let (user, group) = unsafe { (libc::getuid(), libc::getgid()) };
        let has = |bit| metadata.mode() & bit != 0;
        if has(libc::S_ISUID) && metadata.uid() != user || has(libc::S_ISGID) && metadata.gid() != group {
            return Some(Self {
                why: "is set-user-ID or set-group-ID",
                prevents_preloading: true,
                loses_options: true,
            });
        }
        let content = ReadCache::new(File::open(program).ok()?);
        let elf = object::File::parse(&content).ok()?;
        let holds = |section, text| section_holds(&elf, section, text);
        // Searching the string tables first avoids walking every symbol of the many programs that do not use ggml.
        let is_named = holds(".dynstr", DEVICE_COUNT) || holds(".strtab", DEVICE_COUNT);
        let mut symbols = elf.dynamic_symbols().chain(elf.symbols());
        let symbol = is_named.then(|| symbols.find(|symbol| symbol.name() == Ok(DEVICE_COUNT))).flatten();
        let is_ours = || holds(".rodata", OUR_VARIABLE);
        let has_registry = match symbol {
            Some(symbol) => symbol.is_definition(),
            None => holds(".rodata", REGISTRY_SOURCE) && !is_ours(),
        };
        let is_static = elf.section_by_name(".interp").is_none() && elf.sections().next().is_some();
        let why = if has_registry { "has ggml's registry linked in" } else { "is linked statically" };
        (has_registry || is_static).then(|| Self {
            why,
            prevents_preloading: is_static,
            loses_options: has_registry && !is_ours(),
        })
    }

    /// For a shared library that has a registry of its own and exports none of it.
    pub fn of_library(library: &Path) -> Option<Self> {
        let content = ReadCache::new(File::open(library).ok()?);
        let elf = object::File::parse(&content).ok()?;
        let holds = |section, text| section_holds(&elf, section, text);
        let is_hidden =
            !holds(".dynstr", DEVICE_COUNT) && holds(".rodata", REGISTRY_SOURCE) && !holds(".rodata", OUR_VARIABLE);
        is_hidden.then_some(Self {
            why: "has ggml's registry linked in",
            prevents_preloading: false,
            loses_options: true,
        })
    }
}

fn section_holds<'a>(elf: &impl Object<'a>, section: &str, text: &str) -> bool {
    let data = elf.section_by_name(section).and_then(|section| section.data().ok());
    data.is_some_and(|data| memmem::find(data, text.as_bytes()).is_some())
}

/// The rest of a sentence that starts with the program.
impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, so it keeps its own loader; see `ggml-host install`", self.why)
    }
}
