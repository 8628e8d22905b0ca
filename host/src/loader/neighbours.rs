//! The stock CPU variants that our CPU backend may fall back on for operations that it lacks. These "neighbours" are
//! the `libggml-cpu-*` files beside that backend and beside the core.
//!
//! The backend opens them by itself, even if the load never found them, so the loader has to tell it which to avoid.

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

/// Whether a stock CPU variant may be to blame for the outcome of probing `family[index]`. That is so if the candidate
/// is our CPU plugin, and it either failed or did not fall back on the best stock variant ranked below it.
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
    /// The neighbours that our CPU plugin must avoid, among those that are not candidates of this load: each that is
    /// excluded, or is refused for its headers, dependencies or score. Each is given as its [`pass_over::key`].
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

    /// The neighbours that a built-in CPU backend must avoid: all that this load has not loaded. A built-in backend has
    /// no probe, so a faulty neighbour would crash the process.
    pub fn unproved(&self, candidates: &[Candidate]) -> Vec<Vec<u8>> {
        let loaded = candidates.iter().filter(|candidate| candidate.is_eligible() && !candidate.is_isolated);
        let loaded: HashSet<_> = loaded.map(|candidate| pass_over::key(&candidate.path)).collect();
        let this = Module::this().map(|module| module.path().to_owned());
        let homes: Vec<_> = this.into_iter().chain(std::env::current_exe()).collect();
        let keys = self.beside(homes.iter().map(AsRef::as_ref).collect()).map(|found| pass_over::key(&found.path));
        keys.filter(|key| !loaded.contains(key)).collect()
    }

    /// The CPU plugins in the folders of `files` and of the core.
    fn beside<'a>(&'a self, files: Vec<&'a Path>) -> impl Iterator<Item = Found> {
        let folders: BTreeSet<_> = files.into_iter().chain([self.core]).filter_map(Path::parent).collect();
        let entries = folders.into_iter().flat_map(Path::read_dir).flatten().flatten();
        entries.map(|entry| entry.path()).filter_map(|path| {
            let name = PluginName::parse(&file_name(&path)).filter(|name| name.is_cpu())?;
            Some(Found { path, name, origin: Origin::Searched })
        })
    }
}
