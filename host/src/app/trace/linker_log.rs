//! Reading what glibc's dynamic linker logs under `LD_DEBUG=files`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// What one process had loaded since its last `exec`.
#[derive(Default)]
pub struct Image {
    /// Its `argv[0]`.
    pub program: Option<PathBuf>,
    /// Every library whose constructors ran, each after its dependencies.
    pub libraries: Vec<PathBuf>,
    /// The files that it asked `dlopen` for, in the order of the last requests.
    pub opened: Vec<Opened>,
}

pub struct Opened {
    pub file: PathBuf,
    /// The library or program that asked.
    pub by: PathBuf,
    /// It loaded, and was not closed again.
    pub is_kept: bool,
    /// Why it did not load, in the dynamic linker's words.
    pub error: Option<String>,
}

pub fn parse(log: &[u8]) -> Image {
    let mut image = Image::default();
    // The library that the dynamic linker is looking for. If the log goes on without mapping it, it was not found.
    let mut sought: Option<&[u8]> = None;
    // A line starts with a process id and a tab. A forked child logs to its parent's file, under its own id.
    let lines = log.split(|byte| *byte == b'\n').filter_map(|line| split(line, ":\t"));
    let own_id = lines.clone().next().map(|(id, _)| id);
    for (_, line) in lines.filter(|(id, line)| Some(*id) == own_id && !line.is_empty()) {
        let request = line.strip_prefix(b"file=").and_then(|rest| split(rest, " [0];  "));
        if let Some(name) = sought.take().filter(|name| request != Some((name, b"generating link map"))) {
            image.fail(|| format!("{}: cannot open shared object file: No such file or directory", text(name)));
        }
        match request {
            Some((b"libc.so.6", b"generating link map")) => image = Image::default(),
            Some((name, action)) if action.starts_with(b"needed by ") => sought = Some(name),
            Some((name, action)) => image.note_request(name, action),
            None => image.note(line),
        }
    }
    image
}

impl Image {
    fn note_request(&mut self, name: &[u8], action: &[u8]) {
        let file = path(name);
        if let Some(caller) = action.strip_prefix(b"dynamically loaded by ") {
            self.opened.retain(|earlier| earlier.file != file);
            let by = path(caller.strip_suffix(b" [0]").unwrap_or(caller));
            self.opened.push(Opened { file, by, is_kept: false, error: None });
        } else if action == b"destroying link map" {
            self.opened.iter_mut().filter(|opened| opened.file == file).for_each(|opened| opened.is_kept = false);
        }
    }

    fn note(&mut self, line: &[u8]) {
        if let Some(file) = line.strip_prefix(b"calling init: ").map(path) {
            // A bare name has been resolved by now.
            for opened in self.opened.iter_mut().filter(|opened| file.ends_with(&opened.file)) {
                (opened.file, opened.is_kept, opened.error) = (file.clone(), true, None);
            }
            self.libraries.extend(Some(file).filter(|file| !self.libraries.contains(file)));
        } else if let Some(program) = line.strip_prefix(b"initialize program: ") {
            self.program = Some(path(program));
        } else if let Some(error) = line.strip_suffix(b" (fatal)") {
            self.fail(|| text(error).replace(": error: ", ": "));
        }
    }

    /// Notes why the last `dlopen` failed, unless it has succeeded already.
    fn fail(&mut self, error: impl FnOnce() -> String) {
        if let Some(opened) = self.opened.last_mut().filter(|opened| !self.libraries.contains(&opened.file)) {
            opened.error.get_or_insert_with(error);
        }
    }
}

fn split<'a>(line: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = memchr::memmem::find(line, separator.as_bytes())?;
    Some((&line[..at], &line[at + separator.len()..]))
}

fn path(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
