//! The known faults of upstream's backends, and the test of whether a failure is one of them.
//!
//! An entry must match the backend, the release, the case and the symptom, so that a faulty device still fails.

use super::message::Planned;
use super::report::{Failure, FailureKind, KnownFault};
use super::subjects::plugin_of;
use crate::{DeviceReport, Origin, Report};
use regex_lite::Regex;

type Version = [u32; 3];

struct Entry {
    id: &'static str,
    backends: &'static [&'static str],
    /// The first and the last release in which the fault was seen.
    releases: [Version; 2],
    /// A regular expression for the start of `OP(parameters)`.
    cases: &'static str,
    symptom: Symptom,
    cause: &'static str,
}

enum Symptom {
    /// Infinity or NaN where the reference is finite.
    NotFinite,
    /// NaN, with which a result is filled beforehand, in any element.
    Unwritten,
    /// Wrong but finite numbers, and none of them in the first row.
    WrongAfterFirstRow,
    /// Any wrong numbers.
    Wrong,
    /// An error of at most this many times the limit.
    JustOverLimit(f64),
    /// A crash, after output that matches this regular expression.
    Abort(&'static str),
}

const CPU: &[&str] = &["CPU"];
/// The backends that are compiled from the CUDA source.
const CUDA_SOURCE: &[&str] = &["CUDA", "ROCm", "MUSA"];
const ALL_RELEASES: [Version; 2] = [[0, 9, 4], [1, 0, 0]];

const ENTRIES: &[Entry] = &[
    Entry {
        id: "q8_1-sum-overflow",
        backends: CPU,
        releases: ALL_RELEASES,
        cases: r"MUL_MAT(_ID)?\(type=Q[45]_1,.*,values=Outliers,",
        symptom: Symptom::NotFinite,
        cause: "Q4_1 and Q5_1 matmuls quantize the activations to Q8_1, whose F16 block sum overflows on outliers.",
    },
    Entry {
        id: "repack-row-gaps",
        backends: CPU,
        releases: ALL_RELEASES,
        cases: r"MUL_MAT\(.*,n=([4-9]|\d\d+),form=Window,buffer=CPU_REPACK,",
        symptom: Symptom::WrongAfterFirstRow,
        cause: "With repacked weights, four rows of activations at a time are read as if they were adjacent.",
    },
    Entry {
        id: "repack-skips-batches",
        backends: CPU,
        releases: [[0, 9, 4], [0, 9, 4]],
        cases: r"MUL_MAT\(.*,batches=1x1/3x2,(form=Heads,)?buffer=CPU_REPACK,",
        symptom: Symptom::Unwritten,
        cause: "With repacked weights, only the first batch of activations is multiplied.",
    },
    Entry {
        id: "repack-fourth-dimension",
        backends: CPU,
        releases: [[0, 9, 5], [1, 0, 0]],
        cases: r"MUL_MAT\(.*,batches=1x1/3x2,(form=Heads,)?buffer=CPU_REPACK,",
        symptom: Symptom::Abort(r"GGML_ASSERT\(ne13 == 1\)"),
        cause: "With repacked weights, supports_op accepts activations with a fourth dimension, and the kernel aborts.",
    },
    Entry {
        id: "k-quant-block-rounding",
        backends: CPU,
        releases: ALL_RELEASES,
        cases: r"BLOCK\(.*,type=Q[456]_K,",
        symptom: Symptom::JustOverLimit(1.5),
        cause: "K-quant matmuls give 256 activations one scale, and in a whole block that rounding can add up.",
    },
    Entry {
        id: "cuda-norm-in-place",
        backends: CUDA_SOURCE,
        releases: ALL_RELEASES,
        cases: r"(NORM|RMS_NORM|L2_NORM)\(shape=\d+x([^,]+,form=Window|\d+x[^,]+,form=Heads),in_place,",
        symptom: Symptom::Wrong,
        cause: "The norm kernels read a strided view by its strides, but write it in place as if it were contiguous.",
    },
    Entry {
        id: "cuda-unary-in-place",
        backends: CUDA_SOURCE,
        releases: [[0, 29, 0], [1, 0, 0]],
        cases: r"\w+\(type=F32,form=Window,in_place,",
        symptom: Symptom::Wrong,
        cause: "The unary kernels read a strided view by its strides, but write it in place as if it were contiguous.",
    },
    Entry {
        id: "cuda-unary-strided",
        backends: CUDA_SOURCE,
        releases: [[0, 9, 4], [0, 23, 0]],
        cases: r"(SQR|SQRT|LOG|SIN|COS)\(type=F32,form=Window,",
        symptom: Symptom::Abort(r"GGML_ASSERT\(ggml_is_contiguous\(src0\)\)"),
        cause: "supports_op accepts a strided view for these functions, and the kernel aborts.",
    },
    Entry {
        id: "cuda-softcap-head-64",
        backends: CUDA_SOURCE,
        releases: ALL_RELEASES,
        cases: r"FLASH_ATTN_EXT\(type=F16,head=64/64,.*,extra=Softcap,",
        symptom: Symptom::Abort(r"has no device code|(CUDA|ROCm|MUSA) error"),
        cause: "supports_op accepts a soft cap for heads of 64, but no kernel is compiled for that.",
    },
    Entry {
        id: "cuda-f16-unaligned-view",
        backends: &["CUDA"],
        releases: ALL_RELEASES,
        cases: r"MUL_MAT\(type=F16,input=F16,.*,cache=Window,",
        symptom: Symptom::Abort("CUDA error"),
        cause: "A view that is aligned to 8 bytes goes to a batched cuBLAS call, which needs 16.",
    },
];

/// The entries that apply to one device.
pub struct KnownFaults(Vec<&'static Entry>);

impl KnownFaults {
    /// There are none for our own plugins, whatever they call their backend, nor for a remote device.
    pub fn of(device: &DeviceReport, loaded: &Report) -> Self {
        let may_be_stock =
            plugin_of(loaded, device).is_some_and(|it| it.origin != Origin::BuiltIn && !it.details.is_sdk_plugin);
        if may_be_stock { Self::in_release(&device.backend, device.device.core().version()) } else { Self(Vec::new()) }
    }

    fn in_release(backend: &str, version: &str) -> Self {
        let version = parse_version(version);
        let applies = |entry: &&Entry| {
            let [first, last] = entry.releases;
            entry.backends.contains(&backend) && version.is_some_and(|version| (first..=last).contains(&version))
        };
        Self(ENTRIES.iter().filter(applies).collect())
    }

    pub fn explaining(&self, case: &Planned, failure: &Failure) -> Option<Box<KnownFault>> {
        let name = format!("{}({})", case.op, case.parameters);
        let entry = self
            .0
            .iter()
            .find(|entry| entry.symptom.shows_in(failure) && matches(&format!("^{}", entry.cases), &name))?;
        let [first, last] = entry.releases.map(|[major, minor, patch]| format!("{major}.{minor}.{patch}"));
        let releases = if first == last { first } else { format!("{first} to {last}") };
        Some(Box::new(KnownFault { id: entry.id.into(), releases, cause: entry.cause.into() }))
    }
}

impl Symptom {
    fn shows_in(&self, failure: &Failure) -> bool {
        let Some(difference) = &failure.difference else {
            return failure.kind == FailureKind::Crashed
                && matches!(self, Self::Abort(words) if matches(words, &failure.message));
        };
        match self {
            Self::NotFinite => difference.expected.is_finite() && !difference.actual.is_finite(),
            Self::Unwritten => difference.error.is_infinite(),
            Self::WrongAfterFirstRow => difference.error.is_finite() && difference.position[1] > 0,
            Self::Wrong => true,
            Self::JustOverLimit(factor) => difference.error <= factor * difference.limit,
            Self::Abort(_) => false,
        }
    }
}

fn matches(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).expect("the table's patterns are valid").is_match(text)
}

/// Ignores a suffix such as `-dev`.
fn parse_version(text: &str) -> Option<Version> {
    let mut numbers = text.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

#[cfg(test)]
mod tests {
    use super::super::report::Difference;
    use super::*;

    fn is_known(backend: &str, version: &str, parameters: &str, failure: &Failure) -> bool {
        let case = Planned { op: "MUL_MAT".into(), parameters: parameters.into(), buffer_type: String::new() };
        KnownFaults::in_release(backend, version).explaining(&case, failure).is_some()
    }

    fn wrong(actual: f64) -> Failure {
        let (measure, error) = ("element error".into(), (actual - 1.0).abs());
        let difference = Difference { measure, error, limit: 0.05, position: [0; 4], expected: 1.0, actual };
        Failure { difference: Some(Box::new(difference)), ..Failure::new(FailureKind::WrongResult, "") }
    }

    #[test]
    fn the_backend_the_release_the_case_and_the_symptom_must_all_match() {
        let (case, overflow) = ("type=Q4_1,k=512,m=32,n=1,values=Outliers,buffer=CPU", wrong(f64::INFINITY));
        for version in ["0.9.4", "0.10.0-dev", "1.0.0"] {
            assert!(is_known("CPU", version, case, &overflow), "{version}");
        }
        for version in ["0.9.3", "1.0.1", "0.29", "unknown", ""] {
            assert!(!is_known("CPU", version, case, &overflow), "{version}");
        }
        assert!(!is_known("Vulkan", "1.0.0", case, &overflow));
        assert!(!is_known("CPU", "1.0.0", &case.replace("Q4_1", "Q4_0"), &overflow));
        assert!(!is_known("CPU", "1.0.0", case, &wrong(2.0)));
        assert!(!is_known("CPU", "1.0.0", case, &Failure::new(FailureKind::Crashed, "it died of SIGSEGV")));
    }

    #[test]
    fn a_crash_must_be_the_known_one() {
        let case = "type=Q4_0,k=512,m=32,n=1,batches=1x1/3x2,buffer=CPU_REPACK,threads=2";
        let is_known = |kind, message: &str| is_known("CPU", "1.0.0", case, &Failure::new(kind, message));
        assert!(is_known(FailureKind::Crashed, "it died of SIGABRT\n| GGML_ASSERT(ne13 == 1) failed"));
        assert!(!is_known(FailureKind::TimedOut, "it did not end\n| GGML_ASSERT(ne13 == 1) failed"));
        assert!(!is_known(FailureKind::Crashed, "it died of SIGILL"));
    }
}
