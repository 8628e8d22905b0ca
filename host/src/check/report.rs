//! What a check found.

use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::text::escape;
use crate::{CoreReport, Error};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// Everything that a [`Check`](super::Check) found. Its `Display` is what `ggml-host check` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use = "a failed case is not an `Err`: call `assert_passed` or `passed`"]
pub struct Report {
    schema_version: u32,
    /// The core that the cases ran in.
    pub core: Option<CoreReport>,
    /// What the inputs were made from.
    pub seed: u64,
    /// One for each device.
    pub devices: Vec<DeviceResult>,
}

/// One device's cases.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceResult {
    /// The name that `--device` takes, such as `CPU-haswell`.
    pub device: String,
    /// Its plugin's file.
    pub plugin: String,
    /// Its cases, counted.
    #[serde(flatten)]
    pub counts: Counts,
    /// The same for each buffer type.
    pub buffer_types: Vec<BufferTypeResult>,
    /// Each case.
    pub cases: Vec<CaseResult>,
}

/// The cases that ran in one buffer type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BufferTypeResult {
    /// Its name, such as `CPU_REPACK`.
    pub name: String,
    /// Its cases, counted.
    #[serde(flatten)]
    pub counts: Counts,
    /// The types of weights that ran repacked in it.
    pub repacked: BTreeSet<String>,
}

/// How many cases ended in each way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// They ran and were right.
    pub passed: usize,
    /// They were wrong, crashed or hung.
    pub failed: usize,
    /// The device or the core declined them.
    pub unsupported: usize,
}

/// One case in one buffer type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// What `-o` matches.
    pub op: String,
    /// What `-p` matches.
    pub parameters: String,
    /// Where its weights, or all its tensors, lay.
    pub buffer_type: String,
    /// The types of weights that it repacked.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub repacked: BTreeSet<String>,
    /// How it ended.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// How long it took, with the reference's share.
    pub seconds: f64,
}

/// How a case ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// It ran and was right.
    Passed,
    /// The device or the core declined it.
    Unsupported {
        /// What was declined.
        reason: String,
    },
    /// It went wrong.
    Failed(Failure),
}

/// What went wrong in a case.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of fault.
    pub kind: FailureKind,
    /// What was seen.
    pub message: String,
    /// The figures of a wrong result.
    pub difference: Option<Box<Difference>>,
    /// A shell command that runs this case alone, on the same bytes.
    pub repeat: String,
}

/// The kinds of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureKind {
    /// A result is too far from the reference's.
    WrongResult,
    /// Bytes that were only stored or copied have changed.
    WrongBytes,
    /// Memory outside a tensor was written.
    StrayWrite,
    /// A call failed, or broke the interface's contract.
    Error,
    /// The process died.
    Crashed,
    /// The case did not end in time.
    TimedOut,
}

/// How and where a result differs. JSON has no NaN or infinity, so there those are strings.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// `element error` or `NMSE`.
    pub measure: String,
    /// Its value.
    #[serde(with = "any_number")]
    pub error: f64,
    /// The most that it may be.
    pub limit: f64,
    /// The first element that is too far off.
    pub position: [usize; 4],
    /// The reference's value there.
    #[serde(with = "any_number")]
    pub expected: f64,
    /// The device's.
    #[serde(with = "any_number")]
    pub actual: f64,
}

mod any_number {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(number: &f64, serializer: S) -> Result<S::Ok, S::Error> {
        if number.is_finite() { serializer.serialize_f64(*number) } else { serializer.collect_str(number) }
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).ok_or_else(|| D::Error::custom("not a number"))
    }
}

impl Failure {
    pub(super) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), difference: None, repeat: String::new() }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(FailureKind::Error, error.to_string())
    }
}

impl Counts {
    pub(super) fn add(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::Unsupported { .. } => &mut self.unsupported,
        } += 1;
    }
}

impl DeviceResult {
    pub(super) fn new(device: String, plugin: String, cases: Vec<CaseResult>) -> Self {
        let (mut counts, mut groups) = (Counts::default(), BTreeMap::<_, (Counts, BTreeSet<_>)>::new());
        for case in &cases {
            let (group, repacked) = groups.entry(case.buffer_type.clone()).or_default();
            counts.add(&case.outcome);
            group.add(&case.outcome);
            if !matches!(case.outcome, Outcome::Unsupported { .. }) {
                repacked.extend(case.repacked.iter().cloned());
            }
        }
        let buffer_types =
            groups.into_iter().map(|(name, (counts, repacked))| BufferTypeResult { name, counts, repacked });
        Self { device, plugin, counts, buffer_types: buffer_types.collect(), cases }
    }

    /// Whether at least one case ran and none failed.
    pub fn passed(&self) -> bool {
        self.counts.failed == 0 && self.counts.passed > 0
    }
}

impl Report {
    pub(super) fn new(core: Option<CoreReport>, seed: u64, devices: Vec<DeviceResult>) -> Self {
        Self { schema_version: SCHEMA_VERSION, core, seed, devices }
    }

    /// Whether on every device at least one case ran and none failed.
    pub fn passed(&self) -> bool {
        self.devices.iter().all(DeviceResult::passed)
    }

    /// For a test.
    ///
    /// # Panics
    /// With the whole report, unless it [`passed`](Self::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "\n{self}");
    }

    /// The JSON that `ggml-host check --json` prints.
    pub fn to_json(&self) -> String {
        to_json(self)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} passed, {} failed, {} unsupported", self.passed, self.failed, self.unsupported)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.lines().try_for_each(|line| writeln!(formatter, "  {}", escape(line)))?;
        if let Some(Difference { measure, error, limit, position, expected, actual }) = self.difference.as_deref() {
            writeln!(formatter, "  {measure} {error:.2e}, limit {limit:.0e}")?;
            writeln!(formatter, "  first at {position:?}: expected {:?}, got {:?}", *expected as f32, *actual as f32)?;
        }
        writeln!(formatter, "  repeat: {}", escape(&self.repeat))
    }
}

impl fmt::Display for DeviceResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = escape(&self.device);
        for case in &self.cases {
            if let Outcome::Failed(failure) = &case.outcome {
                writeln!(formatter, "FAILED {device} {}({})\n{failure}", case.op, escape(&case.parameters))?;
            }
        }
        let verdict = match self.counts {
            _ if self.passed() => "ok",
            Counts { failed: 0, .. } => "FAILED, since no case ran",
            _ => "FAILED",
        };
        writeln!(formatter, "{device}: {verdict}: {}", self.counts)?;
        for BufferTypeResult { name, counts, repacked } in &self.buffer_types {
            let types = Vec::from_iter(repacked.iter().map(String::as_str)).join(" ");
            writeln!(
                formatter,
                "  in {}: {counts}{}{types}",
                escape(name),
                if types.is_empty() { "" } else { "; repacked " }
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.devices.iter().try_for_each(|device| device.fmt(formatter))
    }
}
