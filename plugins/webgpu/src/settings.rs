//! The plugin's settings, read from the `GGML_WEBGPU_*` environment variables.

use crate::engine::{GIGAFLOP, Tier};

#[derive(Clone, Copy)]
pub struct Settings {
    pub software: bool,
    pub profile: bool,
    pub highest_tier: Tier,
    /// Replaces each device's default budget for one submission, in FLOP.
    pub submission_budget: Option<u64>,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self {
            software: switch("GGML_WEBGPU_SOFTWARE"),
            profile: switch("GGML_WEBGPU_PROFILE"),
            highest_tier: choice("GGML_WEBGPU_TIER", &Tier::ALL.map(|tier| (tier.name(), tier)))
                .unwrap_or(Tier::Matrix),
            submission_budget: gigaflop("GGML_WEBGPU_SUBMIT_GFLOP"),
        }
    }
}

fn switch(variable: &str) -> bool {
    let on = ["1", "on", "true", "yes"].map(|word| (word, true));
    let off = ["0", "off", "false", "no"].map(|word| (word, false));
    choice(variable, &[on, off].concat()).unwrap_or(false)
}

fn choice<T: Copy>(variable: &str, choices: &[(&str, T)]) -> Option<T> {
    let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
    read(variable, &format!("one of {}", words.join(", ")), |value| {
        choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value)).map(|&(_, choice)| choice)
    })
}

/// Reads an amount of GFLOP as FLOP. The lower limit keeps a large graph from becoming millions of submissions.
fn gigaflop(variable: &str) -> Option<u64> {
    read(variable, "a number of at least 0.001", |value| {
        value.parse().ok().filter(|&amount: &f64| amount >= 0.001).map(|amount| (amount * GIGAFLOP as f64) as u64)
    })
}

/// Parses a variable, unless it is unset or blank. A value that does not parse is ignored with a warning.
fn read<T>(variable: &str, expected: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let value = std::env::var_os(variable)?;
    let value = value.to_string_lossy();
    let parsed = parse(value.trim());
    if parsed.is_none() && !value.trim().is_empty() {
        log::warn!("{variable}={value:?} is ignored: use {expected}");
    }
    parsed
}
