//! Parses an ELF library's headers: validates its format, architecture and length, and lists its dependencies.

use super::format::{self, damaged};
use crate::limits;
use crate::verdict::{Refusal, Remedy};
use ggml_plugin_abi::SDK_MARKER;
use object::read::elf::{Dyn, FileHeader, ProgramHeader};
use object::{NativeEndian, ReadCache, ReadRef, elf};
use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

#[cfg(target_pointer_width = "64")]
pub(super) type Header = elf::FileHeader64<NativeEndian>;
#[cfg(target_pointer_width = "32")]
pub(super) type Header = elf::FileHeader32<NativeEndian>;

/// Each `e_machine` value, with the architecture's name in 32-bit and in 64-bit files, as Rust spells it.
const MACHINES: [(u16, &str, &str); 11] = [
    (3, "x86", "x86"),
    (8, "mips", "mips64"),
    (20, "powerpc", "powerpc"),
    (21, "powerpc64", "powerpc64"),
    (22, "s390", "s390x"),
    (40, "arm", "arm"),
    (43, "sparc64", "sparc64"),
    (62, "32-bit x86_64", "x86_64"),
    (183, "32-bit aarch64", "aarch64"),
    (243, "riscv32", "riscv64"),
    (258, "loongarch32", "loongarch64"),
];

/// The linking information in a library's dynamic section.
#[derive(Debug, Default)]
pub struct Links {
    pub soname: Option<OsString>,
    pub needed: Vec<OsString>,
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    pub has_sdk_marker: bool,
}

pub fn read_file(file: File, _path: &Path) -> Result<Links, Refusal> {
    read(&ReadCache::new(file))
}

/// The dynamic section of this process's executable.
pub fn own_program() -> Option<Links> {
    read_program(File::open("/proc/self/exe").ok()?)
}

/// The dynamic section of a program. `None` if the file is no ELF file, or is linked statically.
pub fn read_program(file: File) -> Option<Links> {
    let data = &ReadCache::new(file);
    links(Header::parse(data).ok()?.program_headers(NativeEndian::default(), data).ok()?, data)
}

/// Checks that `data` is a complete shared library for this architecture, and reads its dynamic section.
pub fn read<'data>(data: impl ReadRef<'data>) -> Result<Links, Refusal> {
    let length = data.len().map_err(|()| damaged("its length"))?;
    let start = data.read_bytes_at(0, length.min(256)).map_err(|()| damaged("its first bytes"))?;
    format::check(start)?;
    let needs = |end: u64| format::check_length(length, end);
    needs(size_of::<Header>() as u64)?;
    check_architecture(start)?;

    let endian = NativeEndian::default();
    let header = Header::parse(data).map_err(|_| damaged("its ELF header"))?;
    if header.e_type(endian) != elf::ET_DYN {
        return Err(Refusal::broken("it is a program or an object file, not a shared library", Remedy::Reinstall));
    }
    let table_end = |offset: u64, count: u16, size: u16| offset.saturating_add(u64::from(count) * u64::from(size));
    // The section headers are at the end of the file, so this check detects truncation at any point.
    needs(table_end(wide(header.e_shoff(endian)), header.e_shnum(endian), header.e_shentsize(endian)))?;
    needs(table_end(wide(header.e_phoff(endian)), header.e_phnum(endian), header.e_phentsize(endian)))?;
    let segments = header.program_headers(endian, data).map_err(|_| damaged("its program headers"))?;
    for (offset, size) in segments.iter().map(|segment| segment.file_range(endian)) {
        needs(if size == 0 { 0 } else { offset.saturating_add(size) })?;
    }
    links(segments, data).ok_or_else(|| damaged("its dynamic section"))
}

fn links<'data>(segments: &[<Header as FileHeader>::ProgramHeader], data: impl ReadRef<'data>) -> Option<Links> {
    let endian = NativeEndian::default();
    let entries = segments.iter().find_map(|segment| segment.dynamic(endian, data).ok()?)?;
    let entries = entries.iter().take_while(|entry| entry.d_tag(endian) != elf::DT_NULL);
    let values = |tag| entries.clone().filter(move |entry| entry.d_tag(endian) == tag).map(|e| wide(e.d_val(endian)));

    let address = values(elf::DT_STRTAB).next()?;
    let offset = segments.iter().filter(|segment| segment.p_type(endian) == elf::PT_LOAD).find_map(|segment| {
        let (offset, size) = segment.file_range(endian);
        let inside = address.checked_sub(wide(segment.p_vaddr(endian))).filter(|inside| *inside < size)?;
        offset.checked_add(inside)
    })?;
    let strings = data.read_bytes_at(offset, values(elf::DT_STRSZ).next()?).ok()?;
    let string = |at: u64| {
        let text = CStr::from_bytes_until_nul(strings.get(usize::try_from(at).ok()?..)?).ok()?;
        Some(OsStr::from_bytes(text.to_bytes()).to_owned())
    };
    let name = |at| string(at).filter(|name| name.len() <= limits::NAME_BYTES);
    Some(Links {
        soname: values(elf::DT_SONAME).next().and_then(name),
        // Keep one entry more than the limit, so that the dependency walk can tell that the limit was exceeded.
        needed: values(elf::DT_NEEDED).take(limits::DEPENDENCIES + 1).map(name).collect::<Option<_>>()?,
        rpath: values(elf::DT_RPATH).next().and_then(string),
        runpath: values(elf::DT_RUNPATH).next().and_then(string),
        // No library imports the marker symbol, so finding its name in the dynamic string table means it is exported.
        has_sdk_marker: memchr::memmem::find(strings, SDK_MARKER.to_bytes_with_nul()).is_some(),
    })
}

/// Rejects a library for another architecture. `header` must hold a complete ELF header, of any class and byte order.
fn check_architecture(header: &[u8]) -> Result<(), Refusal> {
    let (class @ (1 | 2), order @ (1 | 2)) = (header[4], header[5]) else { return Err(damaged("its ELF header")) };
    let is_big = order == 2;
    let machine = if is_big { u16::from_be_bytes } else { u16::from_le_bytes }([header[18], header[19]]);
    let known = MACHINES.iter().find(|known| known.0 == machine);
    let name =
        known.map_or(format!("ELF machine {machine}"), |known| if class == 1 { known.1 } else { known.2 }.into());
    let theirs = if is_big != cfg!(target_endian = "big") {
        format!("{}-endian {name}", if is_big { "big" } else { "little" })
    } else if name != std::env::consts::ARCH {
        name
    } else {
        return Ok(());
    };
    Err(format::other_architecture(&theirs))
}

/// Widens an ELF word, which has 32 or 64 bits depending on the target.
fn wide(word: impl Into<u64>) -> u64 {
    word.into()
}
