//! Selects cases by operation (`-o`) and by a regular expression on their parameters (`-p`).

use crate::{Error, Result};
use regex_lite::{Regex, RegexBuilder};
use std::collections::BTreeSet;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Operation names. Each entry may itself be a comma-separated list.
    pub ops: Vec<String>,
    pub pattern: Option<String>,
}

pub struct Matcher {
    ops: Vec<String>,
    pattern: Regex,
}

impl Filter {
    pub fn matcher(&self) -> Result<Matcher> {
        let ops = self.ops.iter().flat_map(|list| list.split([',', ' '])).filter(|op| !op.is_empty());
        let text = self.pattern.as_deref().unwrap_or_default();
        let pattern = RegexBuilder::new(text).case_insensitive(true).build().map_err(|error| Error::Setting {
            name: "-p".into(),
            reason: format!("{text:?} is not a regular expression: {error}"),
        })?;
        Ok(Matcher { ops: ops.map(|op| op.to_ascii_uppercase().replace('-', "_")).collect(), pattern })
    }
}

impl Matcher {
    /// Fails if a requested operation has no cases, so that a misspelled name is not silently skipped.
    pub fn check_ops<'a>(&self, known: impl Iterator<Item = &'a str>) -> Result<()> {
        let known: BTreeSet<_> = known.collect();
        let Some(unknown) = self.ops.iter().find(|op| !known.contains(op.as_str())) else { return Ok(()) };
        let reason = format!("there are no cases of {unknown}, only of {}", Vec::from_iter(known).join(", "));
        Err(Error::Setting { name: "-o".into(), reason })
    }

    pub fn keeps(&self, op: &str, parameters: &str) -> bool {
        (self.ops.is_empty() || self.ops.iter().any(|wanted| wanted == op)) && self.pattern.is_match(parameters)
    }
}
