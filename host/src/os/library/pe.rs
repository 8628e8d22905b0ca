//! Parses a DLL's PE headers: validates its format, architecture and length, and lists its imports and exports.

use super::format::{self, damaged};
use crate::limits;
use crate::verdict::{Refusal, Remedy};
use ggml_plugin_abi::SDK_MARKER;
use object::read::pe::{DataDirectories, ImageNtHeaders, Import, SectionTable};
use object::{LittleEndian as LE, ReadRef, pe};
use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
#[cfg(windows)]
use std::{fs::File, path::Path};

/// Each PE machine type, with Rust's name for the architecture.
const MACHINES: [(u16, &str); 4] = [(0x14c, "x86"), (0x1c4, "arm"), (0x8664, "x86_64"), (0xaa64, "aarch64")];

/// The most symbols that are read from a table. A DLL cannot export more, and further imports are left to Windows to
/// check.
const SYMBOLS: usize = 1 << 16;

/// A DLL's imports and exports.
#[derive(Debug, Default)]
pub struct Links {
    /// The DLL's file name. Like an ELF `SONAME`, it satisfies every import of that name once the DLL is loaded.
    pub soname: Option<OsString>,
    /// The DLLs that this one imports from, except delay-loaded DLLs and API sets, which are not files.
    pub needed: Vec<OsString>,
    /// Each function imported by name, with the index of its DLL in `needed`.
    imports: Vec<(usize, String)>,
    pub(super) exports: HashSet<String>,
    pub has_sdk_marker: bool,
}

impl Links {
    /// The first function that this DLL imports from the DLL `name` and that `provider` does not export.
    pub fn unmet_import(&self, name: &OsStr, provider: &Self) -> Option<&str> {
        let imports = self.imports.iter().filter(|(from, _)| self.needed[*from].eq_ignore_ascii_case(name));
        imports.map(|(_, function)| function.as_str()).find(|function| !provider.exports.contains(*function))
    }
}

#[cfg(windows)]
pub fn read_file(file: File, path: &Path) -> Result<Links, Refusal> {
    Ok(Links { soname: path.file_name().map(Into::into), ..parse(&map(&file)?)? })
}

/// The imports and exports of a program. `None` if the file is no PE file for this architecture.
#[cfg(all(windows, feature = "cli"))]
pub fn read_program(file: File) -> Option<Links> {
    parse_image(&map(&file).ok()?, false).ok()
}

#[cfg(windows)]
fn map(file: &File) -> Result<memmap2::Mmap, Refusal> {
    // Map the file rather than read it: the tables share a section with up to hundreds of megabytes of GPU code.
    // SAFETY: Windows does not let a mapped file shrink, and the parser bounds-checks every offset. This assumes that
    // no other process rewrites the DLL while it is being parsed.
    let data = unsafe { memmap2::Mmap::map(file) };
    let data = data.map_err(|error| Refusal::broken(format!("it cannot be read: {error}"), Remedy::CheckPath))?;
    format::check(&data[..data.len().min(256)])?;
    Ok(data)
}

/// Checks that `data` is a complete DLL for this architecture, and reads its imports and exports. This function is
/// portable, so that it can be fuzzed on Linux.
pub fn parse(data: &[u8]) -> Result<Links, Refusal> {
    parse_image(data, true)
}

fn parse_image(data: &[u8], must_be_dll: bool) -> Result<Links, Refusal> {
    let needs = |end: u64| format::check_length(data.len() as u64, end);
    needs(size_of::<pe::ImageDosHeader>() as u64)?;
    let mut offset = u64::from(pe::ImageDosHeader::parse(data).map_err(|_| damaged("its header"))?.nt_headers_offset());
    let optional_header = offset + 4 + size_of::<pe::ImageFileHeader>() as u64;
    needs(optional_header)?;
    if data.read_bytes_at(offset, 4) != Ok(b"PE\0\0") {
        return Err(damaged("its PE header"));
    }

    // The COFF file header is the same in 32-bit and 64-bit files, so read it before assuming 64 bits.
    let header = data.read_at::<pe::ImageFileHeader>(offset + 4).map_err(|()| damaged("its PE header"))?;
    check_architecture(header.machine.get(LE).0)?;
    if must_be_dll && !header.characteristics.get(LE).contains(pe::IMAGE_FILE_DLL) {
        return Err(Refusal::broken("it is a program, not a DLL", Remedy::Reinstall));
    }
    let section_table = optional_header + u64::from(header.size_of_optional_header.get(LE));
    needs(section_table + u64::from(header.number_of_sections.get(LE)) * size_of::<pe::ImageSectionHeader>() as u64)?;

    let (headers, directories) =
        pe::ImageNtHeaders64::parse(data, &mut offset).map_err(|_| damaged("its PE header"))?;
    let sections = headers.sections(data, offset).map_err(|_| damaged("its section table"))?;
    let end = |section: &pe::ImageSectionHeader| match section.size_of_raw_data.get(LE) {
        0 => 0,
        size => u64::from(section.pointer_to_raw_data.get(LE)) + u64::from(size),
    };
    needs(sections.iter().map(end).max().unwrap_or(0))?;

    let links = imports(data, &directories, &sections).ok_or_else(|| damaged("its imports"))?;
    let exports = exports(data, &directories, &sections).ok_or_else(|| damaged("its exports"))?;
    Ok(Links { has_sdk_marker: exports.contains(&*SDK_MARKER.to_string_lossy()), exports, ..links })
}

fn imports(data: &[u8], directories: &DataDirectories, sections: &SectionTable) -> Option<Links> {
    let mut links = Links::default();
    let Some(table) = directories.import_table(data, sections).ok()? else { return Some(links) };
    // Read one entry more than the limit, so that the dependency walk can tell that the limit was exceeded.
    for descriptor in table.descriptors().ok()?.take(limits::DEPENDENCIES + 1) {
        let descriptor = descriptor.ok()?;
        let library = text(table.name(descriptor.name.get(LE)).ok()?)?;
        if is_api_set(&library) {
            continue;
        }
        let lists = [descriptor.original_first_thunk, descriptor.first_thunk].map(|address| address.get(LE));
        let mut thunks = table.thunks(lists.into_iter().find(|&address| address != 0)?).ok()?;
        while links.imports.len() < SYMBOLS
            && let Some(thunk) = thunks.next::<pe::ImageNtHeaders64>().ok()?
        {
            if let Import::Name(_, function) = table.import::<pe::ImageNtHeaders64>(thunk).ok()? {
                links.imports.push((links.needed.len(), text(function)?));
            }
        }
        links.needed.push(library.into());
    }
    Some(links)
}

fn exports(data: &[u8], directories: &DataDirectories, sections: &SectionTable) -> Option<HashSet<String>> {
    let Some(table) = directories.export_table(data, sections).ok()? else { return Some(HashSet::new()) };
    let names = table.name_iter().take(SYMBOLS).map(|(pointer, _)| table.name_from_pointer(pointer).ok());
    names.map(|name| text(name?)).collect()
}

fn text(name: &[u8]) -> Option<String> {
    (name.len() <= limits::NAME_BYTES).then(|| String::from_utf8_lossy(name).into_owned())
}

/// Whether `library` names an API set: a virtual DLL that Windows maps to a real one.
fn is_api_set(library: &str) -> bool {
    library.get(..7).is_some_and(|start| ["api-ms-", "ext-ms-"].iter().any(|set| start.eq_ignore_ascii_case(set)))
}

fn check_architecture(machine: u16) -> Result<(), Refusal> {
    match MACHINES.iter().find(|known| known.0 == machine) {
        Some((_, name)) if *name == std::env::consts::ARCH => Ok(()),
        Some((_, name)) => Err(format::other_architecture(name)),
        None => Err(format::other_architecture(&format!("PE machine {machine:#x}"))),
    }
}
