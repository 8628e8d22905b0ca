//! Preparing an application to start with our C library preloaded, so that the library replaces ggml's registry.

use super::Obstacle;
use crate::app::install::missing::Missing;
use crate::app::install::shipped;
use crate::loader::rank::Globs;
use crate::loader::rpc;
use crate::os;
use crate::os::variable;
use crate::text::escape;
use crate::{LoadOptions, Probe};
use sha2::{Digest, Sha256};
use std::error::Error;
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
/// The cache folder for links to libraries whose paths cannot go into `LD_PRELOAD`. The number versions its layout.
const LINKS: &str = "ggml-host/links-1";

/// Whether our parent process had SIGPIPE ignored, which the application should inherit. Rust ignores the signal before
/// `main` and resets it before `exec`, so a constructor records the original setting.
static CALLER_IGNORES_SIGPIPE: AtomicBool = AtomicBool::new(false);
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: with a NULL new action `sigaction` only reads the current one, and all zeros are a valid `sigaction`.
        let is_ignored = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGPIPE, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        };
        CALLER_IGNORES_SIGPIPE.store(is_ignored, Ordering::Relaxed);
    }
    note
};

/// The command that starts `program` with our library preloaded, and with the options in its environment.
pub fn command(program: &OsStr, options: LoadOptions) -> Result<Command, Box<dyn Error>> {
    let options = validated(options)?;
    let preload = preload_list(&options)?;
    check_program(program, &options)?;
    let mut application = Command::new(program);
    pass_options(&mut application, &options)?;
    keep_sigpipe_ignored(&mut application);
    application.env(PRELOAD, preload);
    Ok(application)
}

/// Rejects bad options now: the library would notice them only once the application is running.
fn validated(mut options: LoadOptions) -> Result<LoadOptions, Box<dyn Error>> {
    options.plugins = options.plugins.iter().map(|plugin| shipped::plugin(plugin)).collect::<Result<_, _>>()?;
    Globs::new("exclude", &options.exclude)?;
    Globs::new("prefer", &options.prefer)?;
    Globs::new("isolate", &options.isolate)?;
    rpc::parse_all(&options.rpc)?;
    // The library looks for a probe helper called `ggml-host`, so a renamed command has to name itself.
    let command = std::env::current_exe()?;
    if options.probe == Probe::Auto && !command.ends_with("ggml-host") {
        options.probe = Probe::Helper(command);
    }
    Ok(options)
}

/// The value for `LD_PRELOAD`: the user's own entries, our library, and the core if one is named.
fn preload_list(options: &LoadOptions) -> Result<OsString, Box<dyn Error>> {
    let library = shipped::find(LIBRARY, &["lib", "lib64"])
        .ok_or_else(|| Missing::library().explain(&format!("{LIBRARY}, which `run` needs,")))?;
    let mut preload = preloadable(&library)?;
    // The preloaded core replaces the application's own, since both have the same SONAME.
    if let Some(core) = &options.core {
        if !core.is_file() {
            return Err(format!("cannot use the ggml core {}: it is not a file", core.display()).into());
        }
        preload.extend([OsStr::new(":"), &preloadable(&std::path::absolute(core)?)?]);
    }
    // The user's entries stay in front, since a sanitizer's runtime has to be preloaded first.
    if let Some(mut earlier) = variable(PRELOAD) {
        earlier.extend([OsStr::new(":"), &preload]);
        preload = earlier;
    }
    Ok(preload)
}

/// Warns if nothing can be preloaded into the program, and fails if the user's requirements would then go unchecked.
/// The library reports every other obstacle itself, from inside the program.
fn check_program(program: &OsStr, options: &LoadOptions) -> Result<(), String> {
    let obstacle = on_path(program).and_then(|file| Obstacle::of(&file));
    let Some(obstacle) = obstacle.filter(|obstacle| obstacle.prevents_preloading) else { return Ok(()) };
    log::warn!("{} {obstacle}", escape(program.display()));
    // Passed on as text, so that the command exits with status 1 (a failure) rather than 2 (a usage error).
    if obstacle.loses_options { options.refuse_requirements().map_err(|unmet| unmet.to_string()) } else { Ok(()) }
}

fn pass_options(application: &mut Command, options: &LoadOptions) -> crate::Result<()> {
    for (name, value) in options.to_env()? {
        if value.is_empty() {
            // ggml's own loader, in any program that the application starts, would take an empty value for a file name.
            application.env_remove(name);
        } else if name != "GGML_BACKEND_PATH" {
            // GGML_BACKEND_PATH is inherited unchanged, since it may be a bare name for the dynamic linker to find.
            application.env(name, value);
        }
    }
    Ok(())
}

fn keep_sigpipe_ignored(application: &mut Command) {
    if CALLER_IGNORES_SIGPIPE.load(Ordering::Relaxed) {
        // SAFETY: the closure calls only `signal`, which is async-signal-safe.
        unsafe {
            application.pre_exec(|| {
                libc::signal(libc::SIGPIPE, libc::SIG_IGN);
                Ok(())
            })
        };
    }
}

/// A name for `file` that can go into `LD_PRELOAD`, which has no quoting. A path with a space, a colon or a `$` is
/// replaced by a link in the cache folder.
fn preloadable(file: &Path) -> io::Result<OsString> {
    let is_plain = |path: &Path| !path.as_os_str().as_encoded_bytes().iter().any(|byte| b" :$".contains(byte));
    if is_plain(file) {
        return Ok(file.into());
    }
    if let Some(links) = os::cache_folder().map(|cache| cache.join(LINKS)).filter(|links| is_plain(links)) {
        let link = links.join(format!("{:x}.so", Sha256::digest(file.as_os_str().as_encoded_bytes())));
        // An earlier or concurrent run may have made the link, so a failure is ignored and the link is checked instead.
        let _ = std::fs::create_dir_all(&links).and_then(|()| std::os::unix::fs::symlink(file, &link));
        if link.read_link().is_ok_and(|target| target == file) {
            return Ok(link.into());
        }
    }
    // The last resort is a path in /proc, which works only while this process lives and keeps the descriptor open.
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
