//! A file that may be a plugin, and what a load has learned about it so far.

use super::Origin;
use super::dependencies::{Dependency, Resolver};
use super::discover::Found;
use super::drivers::{Api, Finding};
use super::examine::{Findings, OpenPlan, Stage};
use super::file_name::{PluginName, is_core};
use super::rank::{Globs, Rank};
use crate::Verdict;
use crate::os::FileId;
use crate::os::file_name;
use crate::os::library::Library;
use crate::text::escape;
use crate::verdict::{Refusal, Remedy};
use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;

pub struct Candidate {
    pub path: PathBuf,
    pub name: PluginName,
    pub origin: Origin,
    /// The user asked for this file by name, so it loads whatever its rank.
    pub is_named: bool,
    /// The index of the first `--prefer` glob that matches the file.
    pub preference: Option<usize>,
    /// It is to run behind the bridge.
    pub is_isolated: bool,
    /// The core that it runs with if it is isolated, or that it could run with if it belongs to another release.
    pub own_core: Option<PathBuf>,
    /// Its position in the search order, which breaks ties in the ranking.
    found: usize,
    /// Its headers. `None` if the file is excluded or unreadable, and for a built-in backend.
    pub library: Option<Library>,
    pub dependencies: Vec<Dependency>,
    pub plan: OpenPlan,
    pub findings: Findings,
    /// It has had its turn in the probe, whatever the outcome.
    pub is_proved: bool,
    /// The [second try](super::retry) was made and did not help, so it is not made again.
    pub has_failed_retry: bool,
    /// Why it is not loaded. `None` while it may still be loaded, and once it is.
    pub refusal: Option<Refusal>,
    /// What in the system keeps it from loading, or from finding a device.
    pub causes: Vec<Finding>,
}

impl Candidate {
    pub fn new(Found { path, name, origin }: Found, index: usize, exclude: &Globs, prefer: &Globs) -> Self {
        let excluded = |(_, glob)| Refusal::passed_over(Verdict::Excluded, format!("it matches the exclusion {glob}"));
        Self {
            refusal: exclude.first_match(&path, &name).map(excluded),
            preference: prefer.first_match(&path, &name).map(|(index, _)| index),
            is_named: origin == Origin::Named,
            is_isolated: false,
            own_core: None,
            found: index,
            library: None,
            dependencies: Vec::new(),
            plan: OpenPlan::default(),
            findings: Findings::default(),
            is_proved: false,
            has_failed_retry: false,
            causes: Vec::new(),
            path,
            name,
            origin,
        }
    }

    /// Reads each file's headers. When one file has several names, or a copy made by `install`, only the first stays
    /// eligible.
    pub fn read_all(found: Vec<Found>, exclude: &Globs, prefer: &Globs) -> Vec<Self> {
        let mut candidates: Vec<Self> = Vec::new();
        let (mut by_path, mut files) = (HashMap::<PathBuf, usize>::new(), FileIndex::default());
        for (index, found) in found.into_iter().enumerate() {
            let mut candidate = Self::new(found, index, exclude, prefer);
            if let Some(&first) = by_path.get(&candidate.path) {
                candidates[first].merge_same_path(&candidate);
                continue;
            }
            by_path.insert(candidate.path.clone(), candidates.len());
            candidate.read();
            if let Some(first) = files.find_or_add(&candidate, &candidates) {
                candidates[first].merge_duplicate(&mut candidate);
            }
            candidates.push(candidate);
        }
        files.apply_exclusions(&mut candidates);
        candidates
    }

    /// Marks the files that match a glob under any of their names.
    pub fn mark_isolated(candidates: &mut [Self], isolate: &Globs) {
        let matching = candidates.iter().filter(|it| isolate.first_match(&it.path, &it.name).is_some());
        let files = Vec::from_iter(matching.filter_map(|candidate| FileId::of(&candidate.path)));
        for candidate in candidates {
            candidate.is_isolated = candidate.library.as_ref().is_some_and(|library| files.contains(&library.id));
        }
    }

    /// The same path came up again. It can be both found by a search and asked for by name.
    fn merge_same_path(&mut self, repeat: &Self) {
        if repeat.is_named {
            self.is_named = true;
        } else {
            self.origin = Origin::Searched;
        }
    }

    /// Refuses another name or copy of this file, and takes over what the user asked for under that name.
    fn merge_duplicate(&mut self, duplicate: &mut Self) {
        self.is_named |= duplicate.is_named;
        self.preference = self.preference.into_iter().chain(duplicate.preference).min();
        let reason = format!("it is the same file as {}", self.path.display());
        duplicate.refuse(Refusal::passed_over(Verdict::Outranked, reason));
    }

    /// Whether both files are one plugin, as after `install` has copied it, so that loading both would list its devices
    /// twice. Two copies in one searched family are not compared, since the ranking loads only one of them.
    fn is_copy_of(&self, other: &Self) -> bool {
        let stands_for =
            |a: &Self, b: &Self| a.name.family != b.name.family && a.name.borrower().as_ref() == Some(&b.name);
        let is_alike = || {
            (self.is_named || other.is_named) && self.name == other.name
                || stands_for(self, other)
                || stands_for(other, self)
        };
        let length = |it: &Self| it.path.metadata().ok().map(|metadata| metadata.len());
        let content = |it: &Self| std::fs::read(&it.path).ok();
        other.is_eligible() && is_alike() && length(self) == length(other) && content(self) == content(other)
    }

    fn read(&mut self) {
        if self.is_eligible() {
            match Library::read(&self.path) {
                Ok(library) => self.library = Some(library),
                Err(refusal) => self.refuse(refusal),
            }
        }
    }

    /// Finds the libraries that the file needs and works out how to open it, or else refuses it.
    pub fn resolve(&mut self, resolver: &Resolver) {
        let Some(library) = self.library.as_ref().filter(|_| self.is_eligible()) else { return };
        let plan = resolver.resolve(library).and_then(|dependencies| {
            let plan = dependencies.open_plan(library);
            self.dependencies = dependencies.list;
            plan
        });
        match plan {
            Ok(plan) => self.plan = plan,
            Err(refusal) => self.refuse(refusal),
        }
    }

    /// How ggml's own loader would open the file: with no library loaded first. `None` if its headers were not read.
    pub fn plan_without_preloads(&self) -> Option<OpenPlan> {
        let needed = self.library.as_ref()?.needed();
        let links_core = self.plan.links_core || needed.iter().any(|name| is_core(&name.to_string_lossy()));
        Some(OpenPlan { path: self.path.clone().into(), preload: Vec::new(), links_core, ..self.plan.clone() })
    }

    /// Whether nothing has ruled it out so far. At the end of a load, this means that it is loaded.
    pub fn is_eligible(&self) -> bool {
        self.refusal.is_none()
    }

    pub fn refuse(&mut self, refusal: Refusal) {
        self.refusal = Some(refusal);
    }

    /// Makes it eligible again and forgets all findings but its score, so that it is probed anew.
    pub fn forget_proof(&mut self) {
        self.findings = Findings { score: self.findings.score, ..Findings::default() };
        (self.is_proved, self.refusal) = (false, None);
    }

    /// Whether the file was built with our SDK, as all of our plugins are.
    pub fn is_sdk_plugin(&self) -> bool {
        self.library.as_ref().is_some_and(Library::is_sdk_plugin)
    }

    /// Whether it is a CPU plugin built with our SDK, which may hand the nodes that it lacks to a stock CPU variant.
    pub fn may_fall_back(&self) -> bool {
        self.name.is_cpu() && self.is_sdk_plugin()
    }

    /// Takes back the refusal of the plugin, and of each device, that failed only while computing a known answer.
    /// `check` needs such a plugin loaded in order to show what it gets wrong.
    pub fn admit_wrong_answers(&mut self) {
        let is_a_proof = |stage: &Stage| matches!(stage, Stage::Proof { .. });
        let own = self.refusal.take_if(|_| is_a_proof(&self.findings.stage));
        let devices = self.findings.dropped.extract_if(.., |device| is_a_proof(&device.stage));
        for Refusal { reason, .. } in own.into_iter().chain(devices.map(|device| device.refusal)) {
            log::warn!("{}", escape(format_args!("{} is tested, but would not load: {reason}", self.path.display())));
        }
    }

    pub fn rank(&self) -> Rank {
        Rank::new(self.preference, self.findings.score, &self.name, self.found)
    }

    /// Whether the plugin started in the probe and found no device.
    pub fn has_no_devices(&self) -> bool {
        self.findings.survey.as_ref().is_some_and(|survey| survey.devices.is_empty())
    }

    /// Whether it got as far as its driver and gave no device, whether it failed there or not.
    pub fn came_back_without_devices(&self) -> bool {
        match (&self.refusal, &self.findings.stage) {
            (None, _) => self.has_no_devices(),
            (Some(refusal), Stage::Score) => refusal.verdict == Verdict::Unsupported,
            (Some(refusal), Stage::Init) => matches!(refusal.remedy, Some(Remedy::CheckDriver | Remedy::MoreTime)),
            _ => false,
        }
    }

    /// The GPU API that it uses, going by its backend's name or else by its file's.
    pub fn api(&self) -> Option<Api> {
        let backend = self.findings.survey.as_ref().and_then(|survey| Api::named(&survey.backend));
        backend.or_else(|| Api::of_plugin(&self.name))
    }

    /// This file's name, or its whole path if `other` is in another folder.
    pub fn name_distinct_from(&self, other: &Self) -> String {
        if self.path.parent() == other.path.parent() { file_name(&self.path) } else { self.path.display().to_string() }
    }
}

/// Finds the earlier candidate that is the same file as a new one, or a copy of it.
#[derive(Default)]
struct FileIndex {
    /// For each file, the position of the candidate that stands for it.
    by_file: HashMap<FileId, usize>,
    /// Each candidate, under its own name and under the name that it had before `install` renamed it. This limits the
    /// comparison of contents to likely copies.
    by_name: BTreeMap<PluginName, Vec<usize>>,
}

impl FileIndex {
    /// Adds the candidate that comes after `earlier`. Returns the position of its original, if it is a duplicate.
    fn find_or_add(&mut self, candidate: &Candidate, earlier: &[Candidate]) -> Option<usize> {
        let (id, position) = (candidate.library.as_ref()?.id, earlier.len());
        let names = [Some(candidate.name.clone()), candidate.name.borrower()];
        let alike = names.iter().flatten().filter_map(|name| self.by_name.get(name)).flatten().copied();
        let original = || alike.filter(|&other| candidate.is_copy_of(&earlier[other])).min();
        let first = *self.by_file.entry(id).or_insert_with(|| original().unwrap_or(position));
        names.into_iter().flatten().for_each(|name| self.by_name.entry(name).or_default().push(position));
        (first != position).then_some(first)
    }

    /// Excluding a file under one name excludes it under all of its names.
    fn apply_exclusions(&self, candidates: &mut [Candidate]) {
        let exclusion = |candidate: &Candidate| {
            let refusal = candidate.refusal.clone().filter(|refusal| refusal.verdict == Verdict::Excluded)?;
            Some((*self.by_file.get(&FileId::of(&candidate.path)?)?, refusal))
        };
        for (position, refusal) in Vec::from_iter(candidates.iter().filter_map(exclusion)) {
            candidates[position].refuse(refusal);
        }
    }
}
