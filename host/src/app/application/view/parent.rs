//! Starting the child in the application's environment, and turning its events into a [`View`].

use super::super::build::Build;
use super::super::files::{in_real_folder, is_same};
use super::message::{Event, Job, Registered, line};
use super::{ARGUMENT, Attempt, LIBRARY_PATH, Loading, SeenBackend, SeenDevice, View};
use crate::os::{absolute, file_name};
use crate::{Verdict, limits};
use ggml_host_process::{Ending, Process, describe};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

const BACKEND_PATH: &str = "GGML_BACKEND_PATH";
/// Our own program links these, and a process has one library of each name. An application that ships newer ones
/// needs them loaded first.
const RUNTIMES: [&str; 2] = ["libgcc_s.so.1", "libstdc++.so.6"];
/// How many plugins may end the child before the rest are left unjudged.
const RESTARTS: usize = 8;

impl View {
    /// Asks a build's libraries. A ggml that exports nothing cannot be asked, and gives an empty view.
    pub fn of(build: &Build, loading: &Loading, timeout: Duration) -> Self {
        let Some(mut job) = job(build, loading) else { return Self::default() };
        let (mut view, start) = (Self::default(), Instant::now());
        loop {
            let fatal = view.run(build, loading, &job, timeout);
            // With a registry library the application would have died too. Without one, the aim is a verdict on each.
            match fatal.filter(|_| job.registry.is_none() && job.skipped.len() < RESTARTS) {
                Some(file) => job.skipped.push(file.into()),
                None => return Self { duration: start.elapsed(), ..view },
            }
        }
    }

    /// Runs one child. Returns the plugin that ended it, if one did.
    fn run(&mut self, build: &Build, loading: &Loading, job: &Job, timeout: Duration) -> Option<PathBuf> {
        let named = backend_path(build, loading);
        let mut process = match command(build, job, named.as_deref()).and_then(Process::spawn) {
            Ok(process) => process,
            Err(error) => {
                self.failure = Some(format!("no process could be started to ask its libraries: {error}"));
                return None;
            }
        };
        process.send(&line(job), timeout);
        let (mut inbox, mut current) = (Vec::new(), None::<usize>);
        loop {
            let event = receive(&mut process, &mut inbox, timeout);
            let printed = process.take_printed();
            current.into_iter().for_each(|index| self.attempts[index].printed += &printed);
            match event {
                Ok(Event::Core { release, problem }) => (self.release, self.core_problem) = (release, problem),
                Ok(Event::Opening(file)) => current = Some(self.attempt_index(file.as_ref(), named.as_deref())),
                Ok(Event::Opened(outcome)) => current.into_iter().for_each(|index| {
                    let attempt = &mut self.attempts[index];
                    (attempt.score, attempt.linker_error) = (outcome.clone().ok().flatten(), outcome.clone().err());
                }),
                Ok(Event::Listing) => current = None,
                Ok(Event::Done(listing)) => {
                    self.failure = listing.map(|backends| backends.into_iter().for_each(|it| self.add(it))).err();
                    return None;
                }
                Err(death) => return self.blame(current, death, &printed),
            }
        }
    }

    /// The loader opens a file once to score it and again to load it. Both count as one attempt.
    fn attempt_index(&mut self, file: &Path, named: Option<&Path>) -> usize {
        let (file, is_named) = (in_real_folder(file), named.is_some_and(|named| named == file));
        self.attempts.iter().position(|attempt| attempt.file == file).unwrap_or_else(|| {
            self.attempts.push(Attempt { file, is_named, ..Attempt::default() });
            self.attempts.len() - 1
        })
    }

    fn add(&mut self, Registered { name, file, is_linked, features, devices }: Registered) {
        let file = file.map(|file| in_real_folder(file.as_ref()));
        self.backends.push(SeenBackend { name, file: file.clone(), is_linked, devices: devices.len(), features });
        self.devices.extend(devices.into_iter().map(|device| SeenDevice { plugin: file.clone(), ..device }));
    }

    fn blame(&mut self, current: Option<usize>, (verdict, how): (Verdict, String), printed: &str) -> Option<PathBuf> {
        let Some(attempt) = current.map(|index| &mut self.attempts[index]) else {
            let last_words = printed.trim().lines().last().map(|words| format!("; it printed: {words}"));
            self.failure = Some(format!("its ggml {how}{}", last_words.unwrap_or_default()));
            return None;
        };
        self.failure = Some(format!("its ggml {how} while loading {}", file_name(&attempt.file)));
        attempt.death = Some((verdict, format!("it {how}")));
        Some(attempt.file.clone())
    }
}

fn job(build: &Build, loading: &Loading) -> Option<Job> {
    let exported = build.embedded.as_ref().filter(|embedded| embedded.is_exported).map(|embedded| &embedded.file);
    let users = variable_of(build, LIBRARY_PATH).unwrap_or_default();
    // An empty entry would mean the current folder.
    let users = std::env::split_paths(&users).filter(|folder| !folder.as_os_str().is_empty());
    let library_path = loading.library_path.iter().cloned().chain(users.map(|folder| absolute(&folder)));
    Some(Job {
        libraries: build.linkage.libraries.iter().map(|(name, file)| (name.clone(), file.into())).collect(),
        core: build.core.as_ref().or(exported)?.into(),
        registry: build.registry.as_ref().or(exported).map(Into::into),
        search: loading.search.clone(),
        skipped: Vec::new(),
        inherited_folders: build.linkage.inherited_folders.iter().map(Into::into).collect(),
        library_path: join(library_path),
    })
}

fn command(build: &Build, job: &Job, backend_path: Option<&Path>) -> io::Result<Command> {
    let own = std::env::current_exe()?;
    let mut command = Command::new(&own);
    command.arg(ARGUMENT).envs(build.variables.iter().cloned()).env("GGML_NO_BACKTRACE", "1");
    // ggml's loader searches the current folder. Ours may be any folder, whose files nobody asked us to run.
    command.current_dir(own.ancestors().last().unwrap_or(&own));
    let own_path = std::env::split_paths(&job.library_path).filter(|folder| !folder.as_os_str().is_empty());
    command.env(LIBRARY_PATH, join(job.inherited_folders.iter().map(PathBuf::from).chain(own_path)));
    backend_path.into_iter().for_each(|file| _ = command.env(BACKEND_PATH, file));
    let runtimes = job.libraries.iter().filter(|(name, _)| RUNTIMES.iter().any(|runtime| name == runtime));
    // `LD_PRELOAD` has no quoting, so a path with a space cannot go into it.
    let runtimes = runtimes.map(|(_, file)| PathBuf::from(file)).filter(|file| !file.to_string_lossy().contains(' '));
    command.env("LD_PRELOAD", join(runtimes));
    Ok(command)
}

/// The file in the application's `GGML_BACKEND_PATH`. A bare name stays as it is, for the dynamic linker to find.
fn backend_path(build: &Build, loading: &Loading) -> Option<PathBuf> {
    let file = loading.backend_path.clone().or_else(|| variable_of(build, BACKEND_PATH).map(PathBuf::from))?;
    let is_bare = file.parent().is_none_or(|folder| is_same(folder, "".as_ref()));
    Some(if is_bare { file } else { absolute(&file) })
}

fn variable_of(build: &Build, name: &str) -> Option<OsString> {
    let wrappers = build.variables.iter().find(|(known, _)| known == name).map(|(_, value)| value.clone());
    wrappers.or_else(|| std::env::var_os(name))
}

/// A list for a variable, without the folders that it cannot hold because they contain its separator.
fn join(folders: impl Iterator<Item = PathBuf>) -> OsString {
    std::env::join_paths(folders.filter(|folder| std::env::join_paths([folder]).is_ok())).unwrap_or_default()
}

/// The child's next event, or how it ended: a verdict, and the rest of a sentence.
fn receive(process: &mut Process, inbox: &mut Vec<u8>, timeout: Duration) -> Result<Event, (Verdict, String)> {
    let (deadline, mut piece) = (Instant::now().checked_add(timeout), [0; 1 << 14]);
    let garbled = || (Verdict::Crashed, "wrote to a descriptor that is not its own".to_owned());
    loop {
        if let Some(end) = memchr::memchr(b'\n', inbox) {
            return serde_json::from_slice(&Vec::from_iter(inbox.drain(..=end))).map_err(|_| garbled());
        }
        match process.receive(&mut piece, deadline) {
            Ok(_) if inbox.len() > limits::MESSAGE_BYTES => return Err(garbled()),
            Ok(count) => inbox.extend_from_slice(&piece[..count]),
            Err(Ending::Overdue) => return Err((Verdict::TimedOut, format!("hung for {timeout:?}"))),
            Err(Ending::Ended(status)) => return Err((Verdict::Crashed, describe(status))),
        }
    }
}
