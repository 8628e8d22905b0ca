//! Running the user's command to its end, with the dynamic linker's log turned on.

use crate::app::application::files::{entries, start_of};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString, c_int};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, SystemTime};

const VARIABLES: [&str; 2] = ["LD_DEBUG", "LD_DEBUG_OUTPUT"];
/// How often the command's processes are looked at.
const PULSE: Duration = Duration::from_millis(10);
/// How much of one process's log is read. A library takes about 600 bytes.
const LOG_BYTES: u64 = 64 << 20;

/// The last signal that this process received, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);

pub struct Ran {
    /// Unknown if this process was started with `SIGCHLD` ignored.
    pub status: Option<ExitStatus>,
    /// The user ended it, as one ends a server.
    pub was_interrupted: bool,
}

#[derive(Default)]
pub struct Process {
    pub log: Vec<u8>,
    /// This and the variables are known only if the process lived long enough to be looked at.
    pub executable: Option<PathBuf>,
    pub variables: Vec<(OsString, OsString)>,
    last_logged: Option<SystemTime>,
    logged_bytes: u64,
}

/// Returns the command's processes, with the one that logged last at the end.
pub fn run(command: &[OsString]) -> io::Result<(Ran, Vec<Process>)> {
    let folder = tempfile::Builder::new().prefix("ggml-host-").tempdir()?;
    let values = ["files".into(), std::path::absolute(folder.path())?.join("log")];
    survive_signals();
    let child = Command::new(&command[0]).args(&command[1..]).envs(VARIABLES.into_iter().zip(values)).spawn();
    let child =
        child.map_err(|error| io::Error::new(error.kind(), format!("cannot run {}: {error}", command[0].display())))?;

    let mut processes = BTreeMap::new();
    let ran = wait(child, || look_at_new_logs(folder.path(), &mut processes));
    look_at_new_logs(folder.path(), &mut processes);
    let mut processes =
        Vec::from_iter(processes.into_iter().map(|(file, it)| Process { log: start_of(&file, LOG_BYTES), ..it }));
    // The clock of files is coarse. Of two processes that end together, the parent has the longer log.
    processes.sort_by_key(|process| (process.last_logged, process.logged_bytes));
    Ok((ran, processes))
}

/// Ctrl-C ends the command, and the report follows. Unlike an ignored signal, a handler is not inherited.
fn survive_signals() {
    extern "C" fn note(signal: c_int) {
        SIGNAL.store(signal, Ordering::Relaxed);
    }

    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

fn wait(mut child: Child, mut meanwhile: impl FnMut()) -> Ran {
    let mut was_interrupted = false;
    let status = loop {
        match child.try_wait() {
            Ok(None) => meanwhile(),
            ended => break ended.ok().flatten(),
        }
        if let signal @ 1.. = SIGNAL.swap(0, Ordering::Relaxed) {
            was_interrupted = true;
            // SAFETY: these calls take no pointers. The child has not been reaped, so the id is still its own.
            unsafe {
                // A terminal sends Ctrl-C to the command too, and a second one would cut its shutdown short.
                let is_from_terminal = signal == libc::SIGINT && libc::tcgetpgrp(libc::STDIN_FILENO) == libc::getpgrp();
                if !is_from_terminal {
                    libc::kill(child.id() as libc::pid_t, signal);
                }
            }
        }
        std::thread::sleep(PULSE);
    };
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: this only restores the signal's default action.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    Ran { status, was_interrupted: was_interrupted || SIGNAL.load(Ordering::Relaxed) != 0 }
}

/// Each process logs to a file that ends in its id. When that has grown, the process may have become another program.
fn look_at_new_logs(folder: &Path, processes: &mut BTreeMap<PathBuf, Process>) {
    for file in entries(folder) {
        let (Ok(metadata), Some(id)) = (file.metadata(), file.extension()) else { continue };
        let system = Path::new("/proc").join(id);
        let process = processes.entry(file).or_default();
        if std::mem::replace(&mut process.logged_bytes, metadata.len()) == metadata.len() {
            continue;
        }
        process.last_logged = metadata.modified().ok();
        if let (Ok(executable), Ok(variables @ [_, ..])) =
            (system.join("exe").read_link(), std::fs::read(system.join("environ")).as_deref())
        {
            (process.executable, process.variables) = (Some(executable), parse_variables(variables));
        }
    }
}

/// A process's variables, without those that would make our child log or preload as the command did.
fn parse_variables(block: &[u8]) -> Vec<(OsString, OsString)> {
    let pair = |entry: &[u8]| {
        let at = entry.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?;
        Some((OsStr::from_bytes(&entry[..at]).to_owned(), OsStr::from_bytes(&entry[at + 1..]).to_owned()))
    };
    let is_kept = |(name, _): &(OsString, OsString)| !VARIABLES.iter().chain(&["LD_PRELOAD"]).any(|it| name == it);
    block.split(|byte| *byte == 0).filter_map(pair).filter(is_kept).collect()
}
