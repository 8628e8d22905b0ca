//! Putting the C library in front of an application's own registry.

use crate::LoadOptions;
use crate::cli::{Outcome, output};
use crate::install::shipped;
use crate::loader::application::Obstacle;
use crate::loader::environment::variable;
use crate::loader::os;
use crate::loader::text::escape;
use sha2::{Digest, Sha256};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

const LIBRARY: &str = "libggml-host.so";
const PRELOAD: &str = "LD_PRELOAD";
/// The number is the version of this folder's layout.
const LINKS: &str = "ggml-host/links-1";

/// Rust ignores SIGPIPE before `main` and resets it before `exec`, so the caller's choice is noted earlier still.
static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: with no new action this only reads, into a struct that may be all zeros.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        };
        CALLER_IGNORES_SIGPIPE.store(is_ignored, Ordering::Relaxed);
    }
    note
};

/// Returns only if the application was not started.
pub fn become_application(command: &[OsString], options: &LoadOptions) -> Outcome {
    let library = shipped::find(LIBRARY, &["lib", "lib64"]).ok_or_else(|| {
        format!("`run` needs {LIBRARY} in ../lib or beside this command; ci/dist builds it, `cargo install` does not")
    })?;
    let mut preload = preloadable(&library)?;
    // In place of the application's own, which has the same SONAME.
    if let Some(core) = &options.core {
        if !core.is_file() {
            return Err(format!("cannot use the ggml core {}: it is not a file", core.display()).into());
        }
        preload.extend([OsStr::new(":"), &preloadable(&std::path::absolute(core)?)?]);
    }
    // A sanitizer's runtime has to come first.
    if let Some(mut earlier) = variable(PRELOAD) {
        earlier.extend([OsStr::new(":"), &preload]);
        preload = earlier;
    }
    let (program, arguments) = command.split_first().ok_or("there is no application to run")?;
    // The library reports every other obstacle by itself, from inside the program.
    if let Some(obstacle) = on_path(program).and_then(|file| Obstacle::of(&file)).filter(|it| it.prevents_preloading) {
        log::warn!("{} {obstacle}", escape(program.display()));
        if obstacle.loses_options
            && let Err(unmet) = crate::embedding::refuse_requirements(options)
        {
            output::error(escape(unmet));
            os::exit_now(1)
        }
    }
    let mut application = Command::new(program);
    for (name, value) in options.to_env()? {
        // ggml's own loader, in a program that this one starts, takes an empty variable for a file's name.
        if value.is_empty() {
            application.env_remove(name);
        // That one is the application's own, and may be a bare name for the dynamic linker to find.
        } else if name != "GGML_BACKEND_PATH" {
            application.env(name, value);
        }
    }
    if CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed) {
        // SAFETY: `signal` may be called at any time.
        unsafe {
            application.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
    let error = application.args(arguments).env(PRELOAD, preload).exec();
    output::error(escape(format_args!("cannot run {}: {error}", program.display())));
    os::exit_now(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}

/// `LD_PRELOAD` has no way to quote. A path that it would split or expand goes through a link in the cache folder.
fn preloadable(file: &Path) -> io::Result<OsString> {
    let is_plain = |path: &Path| !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte));
    if is_plain(file) {
        return Ok(file.into());
    }
    if let Some(links) = os::cache_folder().map(|cache| cache.join(LINKS)).filter(|links| is_plain(links)) {
        let link = links.join(format!("{:x}.so", Sha256::digest(file.as_os_str().as_encoded_bytes())));
        // An earlier or a simultaneous run may have made it.
        let _ = std::fs::create_dir_all(&links).and_then(|()| std::os::unix::fs::symlink(file, &link));
        if link.read_link().is_ok_and(|target| target == file) {
            return Ok(link.into());
        }
    }
    // This serves only while this process lives and keeps the descriptor.
    let descriptor = File::open(file)?.into_raw_fd();
    // SAFETY: the descriptor is ours, and this only keeps it open across `exec`.
    if unsafe { libc::fcntl(descriptor, libc::F_SETFD, 0) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(format!("/proc/{}/fd/{descriptor}", std::process::id()).into())
}

fn on_path(program: &OsStr) -> Option<PathBuf> {
    if program.as_encoded_bytes().contains(&b'/') {
        return Some(program.into());
    }
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|file| file.is_file())
}
