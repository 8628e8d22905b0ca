//! One load, from the options to a verdict on every file. [`run`] has the six steps of `docs/loading.md`.

mod activate;
mod explain;
mod prove;
mod score;

use super::announce::{dropped_device_warnings, log_outcome, unmatched_glob_warnings};
use super::candidate::Candidate;
use super::choose_core::{self, Chooser, Chosen};
use super::dependencies::Resolver;
use super::discover::{Found, Search};
use super::examine::{Observer, OpenPlan, Plugin};
use super::isolate::{self, OwnCores};
use super::neighbours::Neighbours;
use super::probe::{Prober, Trial};
use super::rank::{Globs, family_order};
use super::registry::Registry;
use super::{CoreReport, LoadOptions, Origin, PluginReport, linked, retry};
use crate::os::FileId;
use crate::verdict::Refusal;
use crate::{Result, Verdict};
use ggml_plugin_abi::Core;
use std::cell::LazyCell;
use std::collections::HashMap;

/// The candidates that compete for one place: the variants of a family, or a named file by itself.
type Family<'a> = &'a mut [Candidate];

/// Finds and loads plugins as `options` says, and records them in the registry. A faulty plugin is described in its
/// report, and causes no error.
pub fn run(registry: &Registry, options: &LoadOptions) -> Result<Vec<PluginReport>> {
    let filters = Filters::new(options)?;
    let existing_core = choose_core::existing(options)?;

    // 1. Search the folders.
    let Search { found, places, mut warnings, .. } = search(options, existing_core)?;

    // 2. Read each file's headers, without running any of its code.
    let mut candidates = read_headers(found, &filters, registry, options);

    // 3. Choose the core. Only then can each file's dependencies be resolved.
    let chosen = Chooser { options, candidates: &candidates, warnings: &mut warnings }.choose(existing_core)?;
    let mut load = Load::new(options, filters, registry, chosen);
    load.resolve_dependencies(&mut candidates, &mut warnings);

    // 4. Score and rank the variants of each family.
    let mut families = group_into_families(&mut candidates);
    load.score_and_rank(&mut families);

    // 5. Prove the best variant of each family in a child process.
    load.prove_best_variants(&mut families);

    // 6. Load the winners. The files that were asked for by name follow, and then the built-in backends.
    load.load_winners(families);
    load.prove_and_load_named_files(&mut candidates);
    load.refine_reasons(&mut candidates);
    load.explain_lost_gpus(&mut candidates);
    load.load_built_ins(&mut candidates);

    let reports: Vec<_> = candidates.into_iter().map(Candidate::into_report).collect();
    warnings.extend(unmatched_glob_warnings(options, &reports));
    warnings.extend(reports.iter().flat_map(dropped_device_warnings));
    log_outcome(&reports, &warnings);
    registry.record(&reports, places, warnings);
    Ok(reports)
}

/// The compiled globs of `--exclude`, `--prefer` and `--isolate`.
struct Filters {
    exclude: Globs,
    prefer: Globs,
    isolate: Globs,
}

impl Filters {
    fn new(options: &LoadOptions) -> Result<Self> {
        Ok(Self {
            exclude: Globs::new("exclude", &options.exclude)?,
            prefer: Globs::new("prefer", &options.prefer)?,
            isolate: Globs::new("isolate", &options.isolate)?,
        })
    }
}

fn search(options: &LoadOptions, existing_core: Option<&Core>) -> Result<Search> {
    let requested_core = options.core.as_deref().map(choose_core::requested_file);
    Search::run(options, existing_core.map(Core::path).or(requested_core.as_deref()))
}

fn read_headers(found: Vec<Found>, filters: &Filters, registry: &Registry, options: &LoadOptions) -> Vec<Candidate> {
    let mut candidates = Candidate::read_all(found, &filters.exclude, &filters.prefer);
    Candidate::mark_isolated(&mut candidates, &filters.isolate);
    linked::skip_registered(registry, &mut candidates);
    // Choosing the core starts the probes, which have to inherit these variables.
    for candidate in candidates.iter().filter(|candidate| candidate.is_eligible()) {
        options.env_defaults.apply_to_file(&candidate.name);
    }
    candidates
}

/// Sorts the files that a search found by family, and returns the families. Named files move to the end, in their
/// original order, and are not returned.
fn group_into_families(candidates: &mut [Candidate]) -> Vec<Family<'_>> {
    fn sort_key(candidate: &Candidate) -> (bool, Option<(u8, &str)>) {
        let is_searched = candidate.origin == Origin::Searched;
        (!is_searched, is_searched.then(|| family_order(&candidate.name.family)))
    }

    candidates.sort_by(|a, b| sort_key(a).cmp(&sort_key(b)));
    let searched = candidates.partition_point(|candidate| candidate.origin == Origin::Searched);
    candidates[..searched].chunk_by_mut(|a, b| a.name.family == b.name.family).collect()
}

/// What the steps after the choice of the core share.
struct Load<'a> {
    options: &'a LoadOptions,
    filters: Filters,
    registry: &'a Registry,
    core: &'static Core,
    /// `None` when probing is off or no helper works. Plugins then first run in this process.
    prober: Option<Prober>,
    own_cores: OwnCores,
}

impl<'a> Load<'a> {
    fn new(options: &'a LoadOptions, filters: Filters, registry: &'a Registry, chosen: Chosen) -> Self {
        registry.set_core(chosen.core, CoreReport::new(chosen.core, chosen.why));
        if let Some(on_core) = options.on_core {
            on_core(chosen.core);
        }
        Self { options, filters, registry, core: chosen.core, prober: chosen.prober, own_cores: OwnCores::default() }
    }

    fn neighbours(&self) -> Neighbours<'_> {
        Neighbours { core: self.core.path(), exclude: &self.filters.exclude }
    }

    /// Works out how to open each file: which libraries to load first, and which stock CPU variants it must not use.
    fn resolve_dependencies(&mut self, candidates: &mut [Candidate], warnings: &mut Vec<String>) {
        let resolver = Resolver::new(Some(self.core.path()));
        for candidate in &mut *candidates {
            match candidate.is_isolated {
                true => self.own_cores.resolve(candidate, self.core, self.options),
                false => candidate.resolve(&resolver),
            }
        }
        let find_unusable = || self.neighbours().unusable(candidates, &resolver, self.prober.as_ref(), warnings);
        let unusable = self.options.pass_over.clone().unwrap_or_else(find_unusable);
        candidates.iter_mut().for_each(|candidate| candidate.plan.pass_over = unusable.clone());
    }

    /// A named file competes with no other, so each is treated as a family of its own.
    fn prove_and_load_named_files(&self, candidates: &mut [Candidate]) {
        let refused = prove::refused_cpu_variants(candidates);
        let searched = candidates.partition_point(|candidate| candidate.origin == Origin::Searched);
        let named = &mut candidates[searched..];
        named.iter_mut().for_each(|candidate| candidate.plan.pass_over.extend(refused.clone()));
        let mut families: Vec<_> = named.chunks_mut(1).collect();
        self.prove_best_variants(&mut families);
        self.load_winners(families);
    }

    /// Opens a plugin in this process. When the load stands in for an application's loader, `plain` (no libraries
    /// preloaded) is tried before `full`, so that the plugin gets the same libraries as it would without us.
    fn open_here(&self, plain: Option<OpenPlan>, full: &OpenPlan, notify: Observer) -> Result<Plugin, Refusal> {
        // SAFETY: whoever calls `Host::load` asks for the files that it finds to be run, and is told to trust them.
        let mut open = |plan: &OpenPlan| unsafe { Plugin::open(self.core, plan, notify) };
        match plain.filter(|plain| self.options.replaces_stock_loader && plain != full) {
            Some(plain) => open(&plain).or_else(|_| open(full)),
            None => open(full),
        }
    }

    /// Inside an application, gives a refused candidate [a second try](retry). Returns whether it is eligible again.
    fn retry(&self, candidate: &mut Candidate, trial: Trial) -> bool {
        self.options.replaces_stock_loader && retry::in_application(candidate, trial, self.prober.as_ref())
    }

    /// Makes two kinds of refusal more precise: a plugin of another release, and a backend that is no plugin at all.
    fn refine_reasons(&self, candidates: &mut [Candidate]) {
        self.add_own_core_versions(candidates);
        linked::reclassify_linked_backends(candidates);
    }

    /// Appends the version of the core that an incompatible plugin was shipped with, which gives its exact release.
    fn add_own_core_versions(&self, candidates: &mut [Candidate]) {
        let (resolver, mut versions) = (LazyCell::new(|| Resolver::new(None)), HashMap::new());
        for candidate in candidates.iter_mut().filter(|candidate| !candidate.is_isolated) {
            if let Some(refusal) = candidate.refusal.as_mut().filter(|refusal| refusal.verdict == Verdict::Incompatible)
                && let Some(own) = candidate.library.as_ref().and_then(|library| isolate::own_core(library, &resolver))
                && FileId::of(&own) != FileId::of(self.core.path())
                && let Some(version) = versions
                    .entry(own.clone())
                    .or_insert_with(|| self.prober.as_ref()?.version_of(&choose_core::open_plan(&resolver, &own).ok()?))
            {
                refusal.reason += &format!("; its own core is ggml {version}, at {}", own.display());
                candidate.own_core = Some(own);
            }
        }
    }
}
