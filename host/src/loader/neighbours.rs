//! The stock CPU variants that a CPU backend of ours may fall back on: those beside it, and those beside the core.
//!
//! It opens them by itself, also when no search came their way, so it is told which to leave alone.

use super::Origin;
use super::candidate::Candidate;
use super::dependencies::Resolver;
use super::discover::Found;
use super::file_name::PluginName;
use super::probe::Prober;
use super::rank::Globs;
use crate::os::file_name;
use ggml_plugin_abi::{Module, pass_over};
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

/// After the probe of a ranked family's candidate: whether it is our CPU plugin, and either failed or skipped the best
/// stock variant below it. That variant may then be what is at fault.
pub fn suspects_fallback(family: &[Candidate], index: usize) -> bool {
    let ours = &family[index];
    let best_stock = family[index + 1..].iter().find(|it| it.is_eligible() && !it.may_fall_back());
    let Some(best_stock) = best_stock.filter(|_| ours.may_fall_back()) else { return false };
    let mut features = ours.findings.survey.iter().flat_map(|survey| &survey.features);
    !ours.is_eligible() || features.any(|(name, file)| name == "FALLBACK" && *file != file_name(&best_stock.path))
}

pub struct Neighbours<'a> {
    pub core: &'a Path,
    pub exclude: &'a Globs,
}

impl Neighbours<'_> {
    /// For plugin files: the neighbours that are no candidates, and are excluded or faulty by their headers or score.
    pub fn unusable(
        &self,
        candidates: &[Candidate],
        resolver: &Resolver,
        prober: Option<&Prober>,
        warnings: &mut Vec<String>,
    ) -> Vec<Vec<u8>> {
        let may_fall_back = |it: &&Candidate| it.is_eligible() && it.may_fall_back();
        let ours: Vec<_> = candidates.iter().filter(may_fall_back).map(|candidate| candidate.path.as_path()).collect();
        if ours.is_empty() {
            return Vec::new();
        }
        let known: HashSet<_> = candidates.iter().map(|candidate| pass_over::key(&candidate.path)).collect();
        let unknown = self.beside(ours).filter(|found| !known.contains(&pass_over::key(&found.path))).collect();
        let (mut scorer, mut unusable) = (prober.map(Prober::scorer), Vec::new());
        for mut neighbour in Candidate::read_all(unknown, self.exclude, &Globs::default()) {
            neighbour.resolve(resolver);
            if let Some(scorer) = scorer.as_mut().filter(|_| neighbour.is_eligible()) {
                neighbour.refusal = scorer.score(&neighbour.plan, &mut neighbour.findings).err();
            }
            let Some(refusal) = neighbour.refusal.filter(|it| it.verdict != crate::Verdict::Outranked) else {
                continue;
            };
            if refusal.verdict.is_fault() {
                warnings.push(format!("{} is no fallback: {}", neighbour.path.display(), refusal.reason));
            }
            unusable.push(pass_over::key(&neighbour.path));
        }
        unusable
    }

    /// For a built-in backend, which has no probe: every neighbour but those that are loaded.
    pub fn unproved(&self, candidates: &[Candidate]) -> Vec<Vec<u8>> {
        let loaded = candidates.iter().filter(|candidate| candidate.is_eligible());
        let loaded: HashSet<_> = loaded.map(|candidate| pass_over::key(&candidate.path)).collect();
        let this = Module::this().map(|module| module.path().to_owned());
        let homes: Vec<_> = this.into_iter().chain(std::env::current_exe()).collect();
        let keys = self.beside(homes.iter().map(AsRef::as_ref).collect()).map(|found| pass_over::key(&found.path));
        keys.filter(|key| !loaded.contains(key)).collect()
    }

    fn beside<'a>(&'a self, files: Vec<&'a Path>) -> impl Iterator<Item = Found> {
        let folders: BTreeSet<_> = files.into_iter().chain([self.core]).filter_map(Path::parent).collect();
        let entries = folders.into_iter().flat_map(Path::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter_map(|path| {
            let name = PluginName::parse(&file_name(&path)).filter(|name| name.is_cpu())?;
            Some(Found { path, name, origin: Origin::Searched })
        })
    }
}
