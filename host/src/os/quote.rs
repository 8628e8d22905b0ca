//! Quotes a command-line argument so that the user's shell reads it back unchanged.

use std::ffi::OsStr;

/// Quotes for a POSIX shell. A word that is not UTF-8, or is unsafe to print, is written as `printf` escapes.
#[cfg(not(windows))]
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let showable = word.to_str().filter(|text| !text.chars().any(crate::text::is_hazard));
    if let Some(quoted) = showable.and_then(|text| shlex::try_quote(text).ok()) {
        return quoted.into();
    }
    let spell = |&byte: &u8| match byte {
        b'/' | b'.' | b'_' | b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\0{byte:03o}"),
    };
    format!("\"$(printf %b '{}')\"", String::from_iter(word.as_encoded_bytes().iter().map(spell)))
}

/// Quotes for PowerShell, where typographic single quotes also end a string and so must be doubled.
#[cfg(windows)]
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy().into_owned();
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return word;
    }
    format!("'{}'", "'‘’‚‛".chars().fold(word, |word, mark| word.replace(mark, &format!("{mark}{mark}"))))
}
