//! An unmodified ggml application in a temporary folder, to which a test adds plugins.

use crate::{Finished, Release, run};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

/// A private copy of a release's `bin` folder.
pub struct App {
    folder: TempDir,
    variables: Vec<(String, OsString)>,
}

impl App {
    /// Copies a release, staged with the given `ci/stage` extras, such as `ops` or `llama`.
    pub fn new(release: Release, extras: &[&str]) -> Self {
        Self::copy_of(&release.stage(extras))
    }

    /// Copies the `bin` folder of `staged`, a folder that one of the staging scripts made.
    pub fn copy_of(staged: &Path) -> Self {
        // The copy is on the same file system so that hard links work. With symbolic links, `$ORIGIN` would resolve to
        // the staged folder.
        let folder = tempfile::Builder::new().prefix("app-").tempdir_in(staged).expect("a scratch folder");
        for entry in staged.join("bin").read_dir().expect("a staged folder") {
            let entry = entry.expect("an entry");
            let file = entry.path().canonicalize().expect("a staged file");
            fs::hard_link(file, folder.path().join(entry.file_name())).expect("a hard link");
        }
        Self { folder, variables: Vec::new() }
    }

    /// Sets an environment variable for all of the application's tools.
    pub fn with_env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.variables.push((name.into(), value.into()));
        self
    }

    /// The application's folder. Its files are hard links to shared files: add or remove files, but never write to one.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Copies a plugin into the folder under its own file name, and returns the copy's path.
    pub fn add(&self, plugin: &Path) -> PathBuf {
        self.add_as(plugin, plugin.file_name().and_then(|name| name.to_str()).expect("a file name"))
    }

    /// Copies a plugin into the folder as `name`, replacing any file of that name, and returns the copy's path.
    pub fn add_as(&self, plugin: &Path, name: &str) -> PathBuf {
        let copy = self.path().join(name);
        if copy.exists() {
            fs::remove_file(&copy).expect("removing a link");
        }
        fs::copy(plugin, &copy).expect("copying a plugin");
        copy
    }

    /// Removes all stock CPU plugins except the files named in `kept`.
    pub fn keep_cpu_plugins(&self, kept: &[&str]) {
        for entry in self.path().read_dir().expect("the folder") {
            let entry = entry.expect("an entry");
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with("libggml-cpu") && !kept.contains(&name.as_str()) {
                fs::remove_file(entry.path()).expect("removing a link");
            }
        }
    }

    /// Compiles a C program against the llama.cpp of `release`, which the application must be a copy of. The program
    /// becomes one of the application's tools, named like its source without the extension.
    pub fn compile(&self, release: Release, program: &Path) {
        let (source, mut compiler) = (release.source(), Command::new("cc"));
        compiler.current_dir(self.path()).arg(program).arg("-o").arg(program.file_stem().expect("a file name"));
        compiler.arg("-I").arg(source.join("include")).arg("-I").arg(source.join("ggml/include"));
        let files = self.path().read_dir().expect("the folder").map(|entry| entry.expect("an entry").file_name());
        let is_needed =
            |name: &OsString| ["libllama.", "libggml."].iter().any(|stem| name.to_string_lossy().starts_with(stem));
        run(compiler.args(files.filter(is_needed)).arg("-Wl,-rpath,$ORIGIN")).success();
    }

    /// A command that runs one of the application's tools in its folder, with logging of the SDK's counters enabled.
    pub fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(self.path().join(tool));
        command.current_dir(self.path()).env_remove("GGML_BACKEND_PATH").env("GGML_PLUGIN_LOG", "info");
        command.envs(self.variables.iter().cloned());
        command
    }

    /// A command that runs `llama-perplexity` on `chunks` chunks of 256 tokens of the Apache licence.
    pub fn perplexity_command(&self, model: &Path, chunks: usize) -> Command {
        let mut command = self.command("llama-perplexity");
        command.arg("-m").arg(model).arg("-f").arg(crate::project().join("LICENSE-APACHE"));
        command.args(["-v", "-c", "256", "-b", "256", "--no-warmup", "--chunks", &chunks.to_string()]);
        command
    }

    /// A command that runs `llama-completion` with greedy sampling. It prints the prompt and the generated text.
    pub fn completion_command(&self, model: &Path, prompt: &str, tokens: usize) -> Command {
        let mut command = self.command("llama-completion");
        command.arg("-m").arg(model).args(["-p", prompt, "-n", &tokens.to_string()]);
        command.args(["-v", "-c", "256", "--temp", "0", "-no-cnv"]);
        command
    }

    /// Runs [`perplexity_command`](Self::perplexity_command) with no further arguments, and returns the perplexity.
    pub fn perplexity(&self, model: &Path, chunks: usize) -> f64 {
        run(&mut self.perplexity_command(model, chunks)).success().perplexity()
    }
}

impl Finished {
    /// The final estimate of `llama-perplexity`.
    #[track_caller]
    pub fn perplexity(&self) -> f64 {
        let estimate =
            [&self.stderr, &self.stdout].into_iter().find_map(|text| text.split_once("Final estimate: PPL = "));
        estimate.and_then(|(_, rest)| rest.split(' ').next()?.parse().ok()).unwrap_or_else(|| panic!("{self}"))
    }
}

/// A snapshot of `folder` that changes whenever an entry is added, removed, replaced or written.
pub fn folder_state(folder: &Path) -> BTreeMap<OsString, impl PartialEq + std::fmt::Debug + use<>> {
    let describe = |entry: fs::DirEntry| {
        let file = entry.metadata().unwrap();
        (entry.file_name(), (file.ino(), file.mode(), file.len(), file.modified().unwrap()))
    };
    folder.read_dir().unwrap().map(Result::unwrap).map(describe).collect()
}
