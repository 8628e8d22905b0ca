//! Step 3 of a load: choosing the ggml core for this process, and starting the probes for that core.

use super::candidate::Candidate;
use super::dependencies::Resolver;
use super::examine::{self, OpenPlan};
use super::file_name::is_core;
use super::probe::{Prober, StartError};
use super::{LoadOptions, Probe, bundled};
use crate::os::FileId;
use crate::os::absolute;
use crate::os::file_name;
use crate::os::library::Library;
use crate::{Error, Result};
use ggml_plugin_abi::{Core, CoreError};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The open core, the reason for choosing it, and the probes that use it.
pub struct Chosen {
    pub core: &'static Core,
    pub why: &'static str,
    pub prober: Option<Prober>,
}

/// The core that this process has loaded, if any. It is an error if the options ask for a different one.
pub fn existing(options: &LoadOptions) -> Result<Option<&'static Core>> {
    let core = match Core::current() {
        Ok(core) => core,
        Err(CoreError::NotLoaded) => return Ok(None),
        Err(CoreError::Ambiguous(_)) if options.core.is_some() => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    match &options.core {
        Some(wanted) if FileId::of(&requested_file(wanted)) != FileId::of(core.path()) => {
            Err(CoreError::AlreadyChosen { wanted: wanted.clone(), current: core.path().to_owned() }.into())
        }
        _ => Ok(Some(core)),
    }
}

pub struct Chooser<'a> {
    pub options: &'a LoadOptions,
    pub candidates: &'a [Candidate],
    pub warnings: &'a mut Vec<String>,
}

impl Chooser<'_> {
    /// Takes the first of these that applies: the core that the process has, the one asked for, one that the plugins
    /// link or lie beside, and the bundled one.
    pub fn choose(mut self, existing: Option<&'static Core>) -> Result<Chosen> {
        let resolver = Resolver::new(None);
        if let Some(core) = existing {
            return self.adopt(&resolver, core);
        }
        if let Some(path) = &self.options.core {
            return self.open(&resolver, &requested_file(path), "it was asked for");
        }
        if let Some(chosen) = self.open_plugins_core(&resolver)? {
            return Ok(chosen);
        }
        let path = bundled::file().map_err(|error| Error::NoCore(error.to_string()))?;
        self.open(&resolver, path, "it is bundled, and no other was found")
    }

    /// Uses the core that this process has already. If a child cannot open that core, plugins load unprobed.
    fn adopt(&mut self, resolver: &Resolver, core: &'static Core) -> Result<Chosen> {
        let plan = open_plan(resolver, core.path()).map_err(StartError::Core);
        let prober = match plan.and_then(|plan| self.prober(&plan)) {
            Ok(prober) => prober,
            Err(StartError::Core(why)) => self.go_unprobed(&format!("a child cannot open this process's core: {why}")),
            Err(StartError::Helper(reason)) => return Err(Error::Probe(reason)),
        };
        Ok(Chosen { core, why: "this process has it already", prober })
    }

    /// Opens the first usable core that the plugins link or lie beside. Each unusable one becomes a warning.
    fn open_plugins_core(&mut self, resolver: &Resolver) -> Result<Option<Chosen>> {
        let linked = self.linked_cores(resolver).into_iter().map(|path| (path, "the plugins link it"));
        let voters = Vec::from_iter(self.candidates.iter().filter(|it| self.has_a_say(it)));
        let libraries = voters.into_iter().filter_map(|candidate| candidate.library.as_ref());
        let (mut folders, mut tried) = (HashSet::new(), HashSet::new());
        let beside = libraries.flat_map(Library::folders).filter(|folder| folders.insert(folder.clone()));
        let beside = beside.filter_map(|folder| core_in(&folder)).map(|path| (path, "it lies beside the plugins"));
        for (path, why) in linked.chain(beside).filter(|(path, _)| tried.insert(FileId::of(path))) {
            match self.open(resolver, &path, why) {
                Err(error @ Error::UnusableCore { .. }) => self.warnings.push(error.to_string()),
                chosen => return chosen.map(Some),
            }
        }
        Ok(None)
    }

    /// An isolated plugin works with any core, so its own counts only if no other plugin has one to offer.
    fn has_a_say(&self, candidate: &Candidate) -> bool {
        let needs_its_core = |it: &Candidate| it.is_eligible() && !it.is_isolated && !it.is_sdk_plugin();
        !candidate.is_isolated || !self.candidates.iter().any(needs_its_core)
    }

    /// The cores that the plugins link, folder by folder. Within a folder, the core that most CPU plugins link comes
    /// first, then the one that most plugins link, so that a leftover of another release cannot decide for the rest.
    fn linked_cores(&self, resolver: &Resolver) -> Vec<PathBuf> {
        let mut cores = Vec::new();
        for folder in self.candidates.chunk_by(|a, b| a.path.parent() == b.path.parent()) {
            let mut votes: Vec<(PathBuf, [usize; 2])> = Vec::new();
            for candidate in folder.iter().filter(|candidate| candidate.is_eligible() && self.has_a_say(candidate)) {
                let Some(core) = candidate.library.as_ref().and_then(|it| resolver.own_core(it)) else { continue };
                let known = votes.iter().position(|(known, _)| *known == core);
                let (_, [of_cpus, of_all]) = match known {
                    Some(index) => &mut votes[index],
                    None => votes.push_mut((core, [0; 2])),
                };
                (*of_cpus, *of_all) = (*of_cpus + usize::from(candidate.name.is_cpu()), *of_all + 1);
            }
            votes.sort_by_key(|(_, votes)| std::cmp::Reverse(*votes));
            cores.extend(votes.into_iter().map(|(core, _)| core));
        }
        cores
    }

    /// Has a probe open the core first, and then opens it in this process.
    fn open(&mut self, resolver: &Resolver, path: &Path, why: &'static str) -> Result<Chosen> {
        let unusable = |reason| Error::UnusableCore { path: path.to_owned(), reason };
        let plan = open_plan(resolver, path).map_err(unusable)?;
        let prober = self.prober(&plan).map_err(|error| match error {
            StartError::Core(reason) => unusable(reason),
            StartError::Helper(reason) => Error::Probe(reason),
        })?;
        let one_at_a_time = super::registry::exclusive();
        // Another thread may have opened a core meanwhile, and a process must never have two.
        if let Some(core) = existing(self.options)? {
            let is_the_same = FileId::of(core.path()) == FileId::of(path);
            drop(one_at_a_time);
            let again = Chooser { options: self.options, candidates: self.candidates, warnings: self.warnings };
            return if is_the_same { Ok(Chosen { core, why, prober }) } else { again.choose(Some(core)) };
        }
        // SAFETY: the core was named by the caller of `Host::load`, belongs to plugins that the caller trusts, or is
        // bundled.
        let core = unsafe { examine::open_core(&plan) }.map_err(|error| unusable(error.to_string()))?;
        Ok(Chosen { core, why, prober })
    }

    /// Starts the probes, unless probing is off or there is nothing to probe. Fails with [`StartError::Helper`] only if
    /// the user named the helper: otherwise a missing helper means loading unprobed.
    fn prober(&mut self, core: &OpenPlan) -> Result<Option<Prober>, StartError> {
        let files = self.candidates.iter().filter(|candidate| candidate.is_eligible()).count();
        let is_needed = files > 0 || self.options.core.is_some();
        if self.options.probe == Probe::Off || !is_needed {
            return Ok(None);
        }
        match Prober::start(&self.options.probe, core, self.options.timeout, files > 1) {
            Err(StartError::Helper(why)) if self.options.probe == Probe::Auto => Ok(self.go_unprobed(&why)),
            started => started.map(Some),
        }
    }

    fn go_unprobed(&mut self, why: &str) -> Option<Prober> {
        if self.options.probe != Probe::Off && self.candidates.iter().any(Candidate::is_eligible) {
            self.warnings.push(format!("cannot probe, so a faulty plugin can crash this process: {why}"));
        }
        None
    }
}

/// Works out how to open a core, or says why the file cannot serve as one.
pub fn open_plan(resolver: &Resolver, path: &Path) -> Result<OpenPlan, String> {
    let library = Library::read(path).map_err(|refusal| refusal.reason)?;
    // A library that only links a core, such as `libggml.so`, would resolve the core's symbols too. But every plugin
    // would then appear to bind to a different core.
    if let Some(core) = resolver.own_core(&library) {
        return Err(format!("it is no core, but links one: {}", core.display()));
    }
    resolver
        .resolve(&library)
        .and_then(|dependencies| dependencies.open_plan(&library))
        .map_err(|refusal| refusal.reason)
}

/// The file that `--core` means: the path itself, or the core inside it if the path is a folder.
pub fn requested_file(path: &Path) -> PathBuf {
    absolute(&core_in(path).unwrap_or_else(|| path.to_owned()))
}

pub fn core_in(folder: &Path) -> Option<PathBuf> {
    let files = folder.read_dir().ok()?.flatten().map(|entry| entry.path());
    files.filter(|file| is_core(&file_name(file))).min()
}
