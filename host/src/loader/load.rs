//! One load, from the options to the verdicts.

use super::announce::{dropped_device_warnings, log_outcome};
use super::candidate::Candidate;
use super::choose_core::{self, Chooser};
use super::dependencies::Resolver;
use super::discover::{Found, Search};
use super::examine::{self, Opening, Plugin, Stage, Tell};
use super::file_name::PluginName;
use super::neighbours::{self, Neighbours};
use super::probe::{Prober, Trial};
use super::rank::{Globs, family_order};
use super::registry::{self, Registry, Source};
use super::{CoreReport, LoadOptions, Origin, PluginReport, linked, retry};
use crate::Result;
use crate::Verdict;
use crate::os::FileId;
use crate::verdict::Refusal;
use ggml_plugin_abi::{Core, EntryPoints, pass_over};
use std::collections::HashMap;
use std::sync::Mutex;

/// How many families are probed at once. A GPU's driver spends most of its start waiting.
const PARALLEL_PROBES: usize = 4;

struct Load<'a> {
    options: &'a LoadOptions,
    registry: &'a Registry,
    core: &'static Core,
    prober: Option<Prober>,
}

pub fn run(registry: &Registry, options: &LoadOptions) -> Result<Vec<PluginReport>> {
    let (exclude, prefer) = (Globs::new("exclude", &options.exclude)?, Globs::new("prefer", &options.prefer)?);
    let existing = choose_core::existing(options)?;
    let asked_for = options.core.as_deref().map(choose_core::asked_for);
    let Search { found, places, mut warnings, .. } =
        Search::run(options, existing.map(Core::path).or(asked_for.as_deref()))?;
    let mut candidates = Candidate::read_all(found, &exclude, &prefer);
    linked::pass_over_registered(registry, &mut candidates);
    candidates.iter().filter(|file| file.is_running()).for_each(|file| options.env_defaults.apply_to_file(&file.name));
    let chosen = Chooser { options, candidates: &candidates, warnings: &mut warnings }.choose(existing)?;
    registry.set_core(chosen.core, CoreReport::new(chosen.core, chosen.why));
    if let Some(prepare) = options.on_core {
        prepare(chosen.core);
    }
    let load = Load { options, registry, core: chosen.core, prober: chosen.prober };

    let resolver = Resolver::new(Some(load.core.path()));
    candidates.iter_mut().for_each(|candidate| candidate.resolve(&resolver));
    let neighbours = Neighbours { core: load.core.path(), exclude: &exclude, resolver: &resolver };
    let unfit =
        options.pass_over.clone().unwrap_or_else(|| neighbours.unfit(&candidates, load.prober.as_ref(), &mut warnings));
    candidates.iter_mut().for_each(|candidate| candidate.opening.pass_over = unfit.clone());
    candidates.sort_by(|a, b| contest(a).cmp(&contest(b)));
    let count = candidates.partition_point(|candidate| candidate.origin == Origin::Searched);
    let (searched, named) = candidates.split_at_mut(count);
    let mut families: Vec<_> = searched.chunk_by_mut(|a, b| a.name.family == b.name.family).collect();
    load.rank(&mut families);
    load.decide(families);
    let refused = refused_files(searched.iter().chain(&*named));
    named.iter_mut().for_each(|candidate| candidate.opening.pass_over.extend(refused.clone()));
    load.decide(named.chunks_mut(1).collect());
    load.name_own_cores(&mut candidates, &resolver);
    linked::excuse(&mut candidates);

    if options.paths.is_empty() && options.plugins.is_empty() && !options.built_ins.is_empty() {
        let unproved = options.pass_over.clone().unwrap_or_else(|| neighbours.unproved(&candidates));
        unproved.iter().for_each(|key| pass_over::add(key));

        for (short_name, entry_points) in &options.built_ins {
            let (path, name) = (format!("built-in:{short_name}").into(), PluginName::from_short(short_name));
            let mut candidate = Candidate::new(Found { path, name, origin: Origin::BuiltIn }, 0, &exclude, &prefer);
            candidate.opening.pass_over = unproved.clone();
            load.built_in(&mut candidate, *entry_points, &candidates);
            candidates.push(candidate);
        }
    }
    let reports: Vec<_> = candidates.into_iter().map(Candidate::into_report).collect();
    let unmatched = |glob: &&String| {
        let glob = Globs::new("prefer", std::slice::from_ref(glob));
        !glob.is_ok_and(|glob| reports.iter().any(|report| glob.first_match(&report.path, &report.name()).is_some()))
    };
    warnings
        .extend(options.prefer.iter().filter(unmatched).map(|glob| format!("no plugin matches the preference {glob}")));
    warnings.extend(reports.iter().flat_map(dropped_device_warnings));
    log_outcome(&reports, &warnings);
    registry.record(&reports, places, warnings);
    Ok(reports)
}

/// Searched files compete within their family. Named ones stand alone, after those.
fn contest(candidate: &Candidate) -> Result<(u8, &str), ()> {
    if candidate.origin == Origin::Searched { Ok(family_order(&candidate.name.family)) } else { Err(()) }
}

/// The CPU plugin falls back on a stock variant beside it, which must not be one of these.
fn refused_files<'a>(candidates: impl Iterator<Item = &'a Candidate>) -> Vec<Vec<u8>> {
    let is_refused = |candidate: &&Candidate| {
        let verdict = candidate.refusal.as_ref().map(|refusal| refusal.verdict);
        candidate.name.is_cpu() && verdict.is_some_and(|verdict| verdict != Verdict::Outranked)
    };
    candidates.filter(is_refused).map(|candidate| pass_over::key(&candidate.path)).collect()
}

impl Load<'_> {
    fn decide(&self, mut contests: Vec<&mut [Candidate]>) {
        self.prove_leaders(&mut contests);
        contests.into_iter().for_each(|contest| self.settle(contest));
    }

    /// Scores the variants and puts the best first.
    fn rank(&self, families: &mut [&mut [Candidate]]) {
        let mut scorer = self.prober.as_ref().map(Prober::scorer);
        for family in families {
            // An only candidate is scored when it is proved.
            let may_appeal = |candidate| self.options.replaces_stock_loader && retry::may_succeed(candidate);
            if family.iter().filter(|candidate| candidate.is_running() || may_appeal(candidate)).count() > 1 {
                for candidate in family.iter_mut().filter(|candidate| candidate.is_running()) {
                    let scored = match &mut scorer {
                        Some(scorer) => scorer.score(&candidate.opening, &mut candidate.findings),
                        None => self.score_here(candidate),
                    };
                    candidate.refusal = scored.err();
                }
                for candidate in family.iter_mut() {
                    self.appeal(candidate, Trial::Score);
                }
            }
            family.sort_by_cached_key(|candidate| (!candidate.is_running(), candidate.rank()));
        }
    }

    fn score_here(&self, candidate: &mut Candidate) -> Result<(), Refusal> {
        let _one_at_a_time = registry::exclusive();
        let unaided = candidate.unaided_opening();
        let tell = &mut |event| candidate.findings.note(event);
        self.open_here(unaided, &candidate.opening, tell)?.score(tell)
    }

    /// In an application the dynamic linker chooses first, so that a plugin gets the libraries that it gets without us.
    fn open_here(&self, unaided: Option<Opening>, aided: &Opening, tell: Tell) -> Result<Plugin, Refusal> {
        // SAFETY: running the plugins is what the caller asked for.
        let mut open = |opening: &Opening| unsafe { Plugin::open(self.core, opening, tell) };
        match unaided.filter(|unaided| self.options.replaces_stock_loader && unaided != aided) {
            Some(unaided) => open(&unaided).or_else(|_| open(aided)),
            None => open(aided),
        }
    }

    /// Whether a refused candidate is back in the running.
    fn appeal(&self, candidate: &mut Candidate, trial: Trial) -> bool {
        self.options.replaces_stock_loader && retry::appeal(candidate, trial, self.prober.as_ref())
    }

    /// Probes each family down to its first sound variant, several families at once.
    fn prove_leaders(&self, families: &mut [&mut [Candidate]]) {
        let helpers = if self.prober.is_some() { families.len().min(PARALLEL_PROBES) } else { 0 };
        let waiting = Mutex::new(families.iter_mut());
        let work = || {
            while let Some(family) = waiting.lock().ok().and_then(|mut waiting| waiting.next()) {
                (0..family.len()).any(|index| self.prove(family, index) && !family[index].is_idle());
            }
        };
        std::thread::scope(|scope| {
            // Without a thread, this one does its share.
            (1..helpers).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
    }

    /// Whether it is still in the running after its probe.
    fn prove(&self, family: &mut [Candidate], index: usize) -> bool {
        if family[index].is_running() && !std::mem::replace(&mut family[index].is_proved, true) {
            let refused = refused_files(family.iter());
            let candidate = &mut family[index];
            candidate.opening.pass_over.extend(refused);
            if let Some(prober) = &self.prober {
                candidate.refusal = prober.prove(&candidate.opening, &mut candidate.findings).err();
            }
            if self.options.admit_wrong && candidate.is_named {
                candidate.admit_wrong_answers();
            }
            if neighbours::doubts_fallback(family, index) {
                self.prove_fallback(family, index);
            }
        }
        family[index].is_running()
    }

    /// Probes the stock variants that our CPU plugin outranks, down to the first sound one, so that a faulty one gets
    /// its own verdict. Ours is then probed again, without those.
    fn prove_fallback(&self, family: &mut [Candidate], ours: usize) {
        let refused_others = |family: &[Candidate]| refused_files(family[ours + 1..].iter()).len();
        let before = refused_others(family);
        (ours + 1..family.len()).any(|index| !family[index].may_fall_back() && self.prove(family, index));
        if refused_others(family) > before {
            family[ours].forget_proof();
            self.prove(family, ours);
        }
    }

    /// Loads a family's best variant that works, and gives every other one its verdict.
    fn settle(&self, family: &mut [Candidate]) {
        let mut winner: Option<usize> = None;
        let mut idle = Vec::new();
        for index in 0..family.len() {
            if let Some(winner) = winner.map(|winner| &family[winner])
                && let loser = &family[index]
                && loser.is_running()
                && !loser.is_named
                && !self.options.all_variants
            {
                let reason = format!("{} {}", winner.named_beside(loser), winner.rank().why_before(&loser.rank()));
                family[index].refuse(Refusal::passed_over(Verdict::Outranked, reason));
            }
            let may_win = winner.is_none() || family[index].is_named || self.options.all_variants;
            if !(self.prove(family, index) || may_win && self.appeal(&mut family[index], Trial::Prove)) {
                continue;
            }
            let candidate = &mut family[index];
            // Another variant may find a device: one for an older CUDA, say.
            if candidate.is_idle() && !candidate.is_named {
                idle.push(index);
            } else if self.activate(candidate, None) {
                winner.get_or_insert(index);
            }
        }
        // A backend without devices still has its extensions. RPC is one.
        for index in idle {
            if winner.is_some() {
                family[index].refuse(Refusal::passed_over(Verdict::Unsupported, "it finds no device"));
            } else if self.activate(&mut family[index], None) {
                winner = Some(index);
            }
        }
    }

    fn built_in(&self, candidate: &mut Candidate, entry_points: EntryPoints, files: &[Candidate]) {
        if !candidate.is_running() {
            return;
        }
        match files.iter().find(|file| file.is_running() && file.name == candidate.name) {
            Some(file) => {
                let reason = format!("{} is loaded in its place", file.path.display());
                candidate.refuse(Refusal::passed_over(Verdict::Outranked, reason));
            }
            None => drop(self.activate(candidate, Some(entry_points))),
        }
    }

    /// Starts a candidate in this process and registers it. Whether that worked.
    fn activate(&self, candidate: &mut Candidate, linked: Option<EntryPoints>) -> bool {
        let source = Source {
            path: candidate.path.clone(),
            file: candidate.library.as_ref().map(|library| library.id),
            name: candidate.name.clone(),
            won_family: candidate.origin == Origin::Searched && !candidate.is_named && !self.options.all_variants,
            preference: candidate.preference,
            label_variant: self.options.all_variants && candidate.name.is_cpu(),
        };
        candidate.opening.dropped = candidate.findings.dropped.iter().map(|device| device.index).collect();
        let unaided = candidate.unaided_opening();
        let findings = &mut candidate.findings;
        let start = || {
            let _one_at_a_time = registry::exclusive();
            if self.registry.holds(&source)? {
                return Ok(());
            }
            let tell = &mut |event| findings.note(event);
            let mut plugin = match linked {
                Some(entry_points) => Plugin::linked(self.core, entry_points),
                None => self.open_here(unaided, &candidate.opening, tell)?,
            };
            plugin.score(tell)?;
            let backend = plugin.start(tell)?;
            if !findings.probed {
                findings.survey = Some(plugin.survey(&backend)?);
            }
            let added = self.registry.add_backend(&backend, Some(source.clone()));
            added.map_err(|error| examine::failed(&Stage::Devices, error))
        };
        candidate.refusal = start().err();
        candidate.is_running()
    }

    /// The core that an incompatible plugin was shipped with tells its release exactly.
    fn name_own_cores(&self, candidates: &mut [Candidate], resolver: &Resolver) {
        let mut versions = HashMap::new();
        for candidate in candidates {
            if let Some(refusal) = candidate.refusal.as_mut().filter(|refusal| refusal.verdict == Verdict::Incompatible)
                && let Some(own) = candidate.library.as_ref().and_then(|library| resolver.own_core(library))
                && FileId::of(&own) != FileId::of(self.core.path())
                && let Some(version) = versions.entry(own.clone()).or_insert_with(|| {
                    self.prober.as_ref()?.version_of(&choose_core::opening(&Resolver::new(None), &own).ok()?)
                })
            {
                refusal.reason += &format!("; its own core is ggml {version}, at {}", own.display());
            }
        }
    }
}
