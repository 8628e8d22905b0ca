//! The results of a check, and their JSON form.

use crate::loader::drivers::without_repeats;
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::{CoreReport, Error};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The results of a [`Check`](super::Check). Its `Display` output is what `ggml-host check` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
#[must_use = "a failed case is not an `Err`: call `assert_passed` or `passed`"]
pub struct Report {
    schema_version: u32,
    /// The core that the cases ran in.
    pub core: Option<CoreReport>,
    /// The random seed for the inputs.
    pub seed: u64,
    /// The results of each device.
    pub devices: Vec<DeviceResult>,
}

/// The results of one device.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceResult {
    /// The name that `--device` takes, such as `CPU-haswell`.
    pub device: String,
    /// The path of the device's plugin.
    pub plugin: String,
    /// The totals over all of the device's cases.
    #[serde(flatten)]
    pub counts: Counts,
    /// The totals for each buffer type.
    pub buffer_types: Vec<BufferTypeResult>,
    /// The known faults of upstream's backend that the cases met.
    pub known_faults: Vec<KnownFault>,
    /// The result of each case.
    pub cases: Vec<CaseResult>,
}

/// The cases that ran in one buffer type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct BufferTypeResult {
    /// The buffer type's name, such as `CPU_REPACK`.
    pub name: String,
    /// The totals over the cases in this buffer type.
    #[serde(flatten)]
    pub counts: Counts,
    /// The weight types that this buffer type repacked.
    pub repacked: BTreeSet<String>,
}

/// The number of cases with each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Cases that ran and gave the correct result.
    pub passed: usize,
    /// Cases that gave a wrong result or an error, crashed or timed out.
    pub failed: usize,
    /// Cases that failed just as a [known fault](KnownFault) makes them. In a strict check they count as failed.
    pub known: usize,
    /// Cases that the device or the core does not support.
    pub unsupported: usize,
}

/// The result of one case in one buffer type.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CaseResult {
    /// The operation name, which `-o` filters on.
    pub op: String,
    /// The case's parameters, which `-p` filters on.
    pub parameters: String,
    /// The buffer type that held the case's tensors, or only its weights for an extra buffer type.
    pub buffer_type: String,
    /// The weight types that were repacked in this case.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub repacked: BTreeSet<String>,
    /// Whether the case passed, failed or was unsupported.
    #[serde(flatten)]
    pub outcome: Outcome,
    /// The elapsed time, including the reference backend's computation.
    pub seconds: f64,
}

/// How a case ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Outcome {
    /// The case ran and gave the correct result.
    Passed,
    /// The device or the core does not support the case.
    Unsupported {
        /// What is not supported.
        reason: String,
    },
    /// The case failed.
    Failed(Failure),
    /// The case failed because of a known fault in upstream's backend, which says nothing about this device.
    KnownFault(Failure),
}

/// A fault that a stock backend of ggml has on every machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct KnownFault {
    /// Its short name, such as `q8_1-sum-overflow`.
    pub id: String,
    /// The releases of ggml that have it, such as `0.9.4 to 1.0.0`.
    pub releases: String,
    /// What the backend does wrong.
    pub cause: String,
}

/// What went wrong in a case.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Failure {
    /// The kind of failure.
    pub kind: FailureKind,
    /// A description of the failure.
    pub message: String,
    /// The numerical details, for a wrong result.
    pub difference: Option<Box<Difference>>,
    /// A shell command that reruns only this case, with the same inputs.
    pub repeat: String,
    /// The known fault that fails this case in just this way.
    pub known_fault: Option<Box<KnownFault>>,
}

/// The ways in which a case can fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum FailureKind {
    /// A result differs from the reference backend's by more than the tolerance.
    WrongResult,
    /// Bytes that were only stored or copied have changed.
    WrongBytes,
    /// Memory outside a tensor was written.
    StrayWrite,
    /// A call failed, or violated the contract of ggml's backend interface.
    Error,
    /// The child process that ran the case crashed.
    Crashed,
    /// The case did not end in time.
    TimedOut,
}

/// How and where a result differs from the reference. In JSON, NaN and infinity are written as strings.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Difference {
    /// The error metric that exceeded its limit: `element error` or `NMSE`.
    pub measure: String,
    /// The metric's value.
    #[serde(with = "any_number")]
    pub error: f64,
    /// The largest value allowed.
    pub limit: f64,
    /// The coordinates of the first element that is out of tolerance.
    pub position: [usize; 4],
    /// The reference backend's value at `position`.
    #[serde(with = "any_number")]
    pub expected: f64,
    /// The device's value at `position`.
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
        Self { kind, message: message.into(), difference: None, repeat: String::new(), known_fault: None }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(FailureKind::Error, error.to_string())
    }
}

impl Outcome {
    /// What went wrong, whether or not a known fault explains it.
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) | Self::KnownFault(failure) => Some(failure),
            Self::Passed | Self::Unsupported { .. } => None,
        }
    }
}

impl Counts {
    pub(super) fn add(&mut self, outcome: &Outcome) {
        *match outcome {
            Outcome::Passed => &mut self.passed,
            Outcome::Failed(_) => &mut self.failed,
            Outcome::KnownFault(_) => &mut self.known,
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
        let known_faults =
            without_repeats(cases.iter().filter_map(|case| case.outcome.failure()?.known_fault.as_deref().cloned()));
        Self { device, plugin, counts, buffer_types: buffer_types.collect(), known_faults, cases }
    }

    /// Whether at least one case ran and none failed, apart from known faults.
    pub fn passed(&self) -> bool {
        self.counts.failed == 0 && self.counts.passed + self.counts.known > 0
    }
}

impl Report {
    pub(super) fn new(core: Option<CoreReport>, seed: u64, devices: Vec<DeviceResult>) -> Self {
        Self { schema_version: SCHEMA_VERSION, core, seed, devices }
    }

    /// Whether on every device at least one case ran and none failed, apart from known faults.
    pub fn passed(&self) -> bool {
        self.devices.iter().all(DeviceResult::passed)
    }

    /// Asserts that the check passed, for use in a test.
    ///
    /// # Panics
    /// Panics with the whole report unless the check [`passed`](Self::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "\n{self}");
    }

    /// The JSON that `ggml-host check --json` prints.
    pub fn to_json(&self) -> String {
        to_json(self)
    }
}
