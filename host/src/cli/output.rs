//! Standard output, kept for results alone, and the colours.

use crate::Verdict;
use crate::os;
use anstream::AutoStream;
use anstyle::{AnsiColor, Style};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Write};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default().bold();

/// Where results go. Colours are dropped unless it is a terminal, and `NO_COLOR` and `CLICOLOR_FORCE` are honoured.
pub struct Output(AutoStream<File>);

impl Output {
    /// Takes standard output, before any plugin is loaded. What a plugin then prints there goes to standard error.
    pub fn claim() -> io::Result<Self> {
        os::stdout::claim().map(|file| Self(AutoStream::auto(file)))
    }

    /// Prints text and a newline. It is not an error if the reader has closed the pipe, as `head` does.
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        match self.0.write_all(format!("{text}\n").as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(io::Error::new(error.kind(), format!("cannot write the results: {error}")))
            }
            _ => Ok(()),
        }
    }
}

pub fn error(message: impl Display) {
    let _ = writeln!(anstream::stderr(), "{BAD}error:{BAD:#} {message}");
}

pub fn heading(title: &str) -> String {
    format!("{BOLD}{title}{BOLD:#}")
}

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Loaded => GOOD,
        Verdict::Unsupported => WARNING,
        verdict if verdict.is_fault() => BAD,
        _ => DIM,
    }
}

/// A device's free and total memory as text, or `-` if it reports none.
pub fn memory(free: usize, total: usize) -> String {
    let size = |bytes: usize| bytesize::ByteSize(bytes as u64).display().iec();
    match total {
        0 => "-".into(),
        _ if free == total => size(total).to_string(),
        _ => format!("{} of {} free", size(free), size(total)),
    }
}
