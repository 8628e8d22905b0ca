//! Listing the symbols that a library exports, for `ggml-host inspect`.

use std::fs::File;
use std::path::Path;

/// The symbols that a library exports. Empty if the file cannot be read, or if its ELF section headers were stripped.
pub fn list(path: &Path) -> Vec<String> {
    let file = path.is_file().then(|| File::open(path).ok()).flatten();
    #[cfg(target_os = "linux")]
    let names = file.and_then(|file| of_elf(&object::ReadCache::new(file)));
    #[cfg(windows)]
    let names = file.and_then(|file| super::pe::read_file(file, path).ok()).map(|links| Vec::from_iter(links.exports));
    names.unwrap_or_default()
}

/// The defined symbols in an ELF file's dynamic symbol table.
#[cfg(target_os = "linux")]
pub fn of_elf<'data>(data: impl object::ReadRef<'data>) -> Option<Vec<String>> {
    use object::read::elf::{FileHeader, Sym};

    let endian = object::NativeEndian::default();
    let sections = super::elf::Header::parse(data).ok()?.sections(endian, data).ok()?;
    let symbols = sections.symbols(endian, data, object::elf::SHT_DYNSYM).ok()?;
    let defined = symbols.iter().filter(|symbol| !symbol.is_undefined(endian));
    let names = defined.filter_map(|symbol| symbols.symbol_name(endian, symbol).ok());
    Some(names.map(|name| String::from_utf8_lossy(name).into_owned()).collect())
}
