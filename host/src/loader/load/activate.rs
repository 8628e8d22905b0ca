//! Step 6 of a load: starting the winners in this process, and registering their devices.

use super::{Family, Load};
use crate::Backend;
use crate::loader::Origin;
use crate::loader::candidate::Candidate;
use crate::loader::discover::Found;
use crate::loader::examine::{self, Plugin, Stage, Survey};
use crate::loader::file_name::PluginName;
use crate::loader::probe::Trial;
use crate::loader::registry::{self, Source};
use crate::verdict::{Refusal, Verdict};
use ggml_plugin_abi::{EntryPoints, pass_over};

impl Load<'_> {
    pub(super) fn load_winners(&self, families: Vec<Family<'_>>) {
        families.into_iter().for_each(|family| self.load_best_variant(family));
    }

    /// Loads the best variant of a ranked family that works, and gives each other variant its verdict.
    fn load_best_variant(&self, family: &mut [Candidate]) {
        let mut winner: Option<usize> = None;
        let mut without_devices = Vec::new();
        for index in 0..family.len() {
            let ignores_rank = family[index].is_named || self.options.all_variants;
            if let Some(winner) = winner.filter(|_| !ignores_rank && family[index].is_eligible()) {
                let refusal = outranked(&family[index], &family[winner]);
                family[index].refuse(refusal);
            }
            let may_load = winner.is_none() || ignores_rank;
            if !(self.prove(family, index) || may_load && self.retry(&mut family[index], Trial::Prove)) {
                continue;
            }
            let candidate = &mut family[index];
            // A lower-ranked variant may still find a device, such as a build for an older CUDA.
            if candidate.has_no_devices() && !candidate.is_named {
                without_devices.push(index);
            } else if self.activate(candidate, None) {
                winner.get_or_insert(index);
            }
        }
        // If no variant has a device, the best is loaded anyway for its extensions. The RPC backend depends on this.
        for index in without_devices {
            if winner.is_some() {
                family[index].refuse(Refusal::passed_over(Verdict::Unsupported, "it finds no device"));
            } else if self.activate(&mut family[index], None) {
                winner = Some(index);
            }
        }
    }

    /// Adds the backends that are linked into the program to the candidates, and loads each unless a file of the same
    /// name was loaded. There are none when the user names folders or files.
    pub(super) fn load_built_ins(&self, candidates: &mut Vec<Candidate>) {
        let options = self.options;
        if !options.paths.is_empty() || !options.plugins.is_empty() || options.built_ins.is_empty() {
            return;
        }
        let unproved = options.pass_over.clone().unwrap_or_else(|| self.neighbours().unproved(candidates));
        unproved.iter().for_each(|key| pass_over::add(key));

        for (short_name, entry_points) in &options.built_ins {
            let (path, name) = (format!("built-in:{short_name}").into(), PluginName::from_short(short_name));
            let found = Found { path, name, origin: Origin::BuiltIn };
            let mut candidate = Candidate::new(found, 0, &self.filters.exclude, &self.filters.prefer);
            candidate.plan.pass_over = unproved.clone();
            if candidate.is_eligible() {
                self.load_built_in(&mut candidate, *entry_points, candidates);
            }
            candidates.push(candidate);
        }
    }

    fn load_built_in(&self, candidate: &mut Candidate, entry_points: EntryPoints, files: &[Candidate]) {
        match files.iter().find(|file| file.is_eligible() && file.name == candidate.name) {
            Some(file) => {
                let reason = format!("{} is loaded in its place", file.path.display());
                candidate.refuse(Refusal::passed_over(Verdict::Outranked, reason));
            }
            None => drop(self.activate(candidate, Some(entry_points))),
        }
    }

    /// Starts a candidate in this process and registers it, or else refuses it. Returns whether it was loaded.
    /// `linked` has the entry points of a built-in backend, and is `None` for a file.
    fn activate(&self, candidate: &mut Candidate, linked: Option<EntryPoints>) -> bool {
        candidate.plan.dropped = candidate.findings.dropped.iter().map(|device| device.index).collect();
        candidate.refusal = self.start_and_register(candidate, linked).err();
        candidate.is_eligible()
    }

    fn start_and_register(&self, candidate: &mut Candidate, linked: Option<EntryPoints>) -> Result<(), Refusal> {
        let source = self.source_of(candidate);
        let _one_at_a_time = registry::exclusive();
        if self.registry.is_registered(&source)? {
            return Ok(());
        }
        let backend =
            if candidate.is_isolated { self.start_isolated(candidate) } else { self.start_here(candidate, linked) }?;
        self.registry.add_backend(&backend, Some(source)).map_err(|error| examine::failed(&Stage::Devices, error))
    }

    fn start_isolated(&self, candidate: &mut Candidate) -> Result<Backend, Refusal> {
        let backend = self.own_cores.start(candidate, self.core, self.options)?;
        if !candidate.findings.probed {
            candidate.findings.survey = Some(Survey::of(&backend, candidate.is_sdk_plugin(), &mut drop)?);
        }
        Ok(backend)
    }

    fn start_here(&self, candidate: &mut Candidate, linked: Option<EntryPoints>) -> Result<Backend, Refusal> {
        let plain = candidate.plan_without_preloads();
        let notify = &mut |event| candidate.findings.note(event);
        let mut plugin = match linked {
            Some(entry_points) => Plugin::linked(self.core, entry_points),
            None => self.open_here(plain, &candidate.plan, notify)?,
        };
        plugin.score(notify)?;
        let backend = plugin.start(notify)?;
        if !candidate.findings.probed {
            candidate.findings.survey = Some(plugin.survey(&backend)?);
        }
        Ok(backend)
    }

    fn source_of(&self, candidate: &Candidate) -> Source {
        Source {
            path: candidate.path.clone(),
            file: candidate.library.as_ref().map(|library| library.id),
            name: candidate.name.clone(),
            won_family: candidate.origin == Origin::Searched && !candidate.is_named && !self.options.all_variants,
            preference: candidate.preference,
            label_variant: self.options.all_variants && candidate.name.is_cpu(),
        }
    }
}

fn outranked(loser: &Candidate, winner: &Candidate) -> Refusal {
    let reason = format!("{} {}", winner.name_distinct_from(loser), winner.rank().why_before(&loser.rank()));
    Refusal::passed_over(Verdict::Outranked, reason)
}
