//! Identifies a file's format from its first bytes, and builds the errors that the ELF and PE parsers share.

use crate::Verdict;
use crate::verdict::{Refusal, Remedy};

const ELF: &[u8] = b"\x7fELF";
const PE: &[u8] = b"MZ";

/// The magic bytes of this platform's libraries, and the singular and plural names for them in messages.
const OURS: (&[u8], &str, &str) =
    if cfg!(windows) { (PE, "a DLL", "DLLs") } else { (ELF, "an ELF shared library", "ELF libraries") };

/// Rejects a file whose first bytes are not those of this platform's libraries, and says what the file is instead.
pub fn check(start: &[u8]) -> Result<(), Refusal> {
    let (magic, one, several) = OURS;
    let other_system = |what: &str| {
        let reason = format!("it is {what}, and this system loads {several}");
        Err(Refusal::fault(Verdict::Incompatible, reason, Remedy::OtherMachine))
    };
    let is_text = start.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    let what = match start {
        [] => "it is an empty file",
        _ if start.starts_with(magic) || magic.starts_with(start) => return Ok(()),
        _ if start.starts_with(b"version https://git-lfs") => "it is a text file: a Git LFS pointer to the library",
        _ if start.starts_with(b"!<arch>\n") => "it is a static archive, not a shared library",
        _ if is_text => &format!("it is a text file, not {one}"),
        _ if start.starts_with(PE) => return other_system("a Windows DLL"),
        _ if start.starts_with(ELF) => return other_system("an ELF library, as Linux has"),
        [0xce | 0xcf, 0xfa, 0xed, 0xfe, ..] | [0xca, 0xfe, 0xba, 0xbe, ..] => return other_system("a macOS library"),
        [b'P', b'K', 3, 4, ..] | [0x1f, 0x8b, ..] => "it is a compressed archive, not a shared library",
        _ => &format!("it is not {one}"),
    };
    Err(Refusal::broken(what, Remedy::Reinstall))
}

/// Rejects a truncated file: one of `length` bytes whose headers describe data up to the larger offset `end`.
pub fn check_length(length: u64, end: u64) -> Result<(), Refusal> {
    if end <= length {
        return Ok(());
    }
    let reason = format!("it is truncated: it has {length} bytes, and its headers describe at least {end}");
    Err(Refusal::broken(reason, Remedy::Reinstall))
}

pub fn other_architecture(theirs: &str) -> Refusal {
    let reason = format!("it is built for the architecture {theirs}, and this process is {}", std::env::consts::ARCH);
    Refusal::fault(Verdict::Incompatible, reason, Remedy::OtherMachine)
}

pub fn damaged(part: &str) -> Refusal {
    Refusal::broken(format!("it is damaged: {part} cannot be read"), Remedy::Reinstall)
}
