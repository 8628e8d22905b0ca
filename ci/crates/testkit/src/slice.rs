//! Lists the `test-backend-ops` cases that a device supports, and picks a quick subset (a slice) that covers every
//! operation.

use crate::{App, SuiteRun, run};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The case names are passed in one argument, which Linux limits to 128 KiB.
const CASES_PER_RUN: usize = 300;

/// The size percentile at which each operation's large case is picked. The very largest cases need gigabytes, and are
/// left to `ci/suite`.
const LARGE_PERCENTILE: usize = 85;

/// One case listed by `test-backend-ops support`. Most releases omit multi-node cases from that list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SuiteCase {
    /// The operation's name, such as `ADD` or `GELU`.
    pub operation: String,
    /// The case's parameters, such as `type=f32,ne=[10,5,4,3]`.
    pub parameters: String,
    /// Whether the device supports the case's last node.
    pub supported: bool,
}

impl SuiteCase {
    /// The case's full name, as `-o` accepts it and [`SuiteRun::passed`] lists it.
    pub fn name(&self) -> String {
        format!("{}({})", self.operation, self.parameters)
    }

    /// Reads the output of `test-backend-ops support --output csv`.
    pub fn parse_all(csv: &str) -> Vec<Self> {
        let case = |line: &str| match line.split("\",\"").collect::<Vec<_>>()[..] {
            [_, operation, parameters, "support", supported, ..] => {
                Some(Self { operation: operation.into(), parameters: parameters.into(), supported: supported == "1" })
            }
            _ => None,
        };
        csv.lines().filter_map(case).collect()
    }

    /// Picks from `cases` as [`App::slice`] describes.
    pub fn pick(cases: impl Iterator<Item = Self>, per_operation: usize) -> Vec<Self> {
        let mut operations = BTreeMap::<_, Vec<_>>::new();
        // `-o` ends a case's name at the first closing parenthesis, so cases with nested parentheses cannot be
        // selected.
        for case in cases.filter(|case| !case.parameters.contains(')')) {
            operations.entry(case.operation.clone()).or_default().push(case);
        }
        let choose = |mut cases: Vec<Self>| {
            cases.sort_by(|a, b| a.size().total_cmp(&b.size()));
            let smaller = cases.len().div_ceil(2);
            let count = per_operation.min(smaller);
            let large =
                Some(cases.len() * LARGE_PERCENTILE / 100).filter(|&large| per_operation > 1 && large >= smaller);
            (0..count).map(move |number| number * smaller / count).chain(large).map(move |index| cases[index].clone())
        };
        operations.into_values().flat_map(choose).collect()
    }

    /// A rough cost for ranking the cases of one operation: the logarithm of the product of the numbers in its
    /// parameters.
    fn size(&self) -> f64 {
        let numbers = self.parameters.split(['=', ',', '[', ']']).filter_map(|word| word.parse::<u32>().ok());
        numbers.map(|number| f64::from(number.max(1)).ln()).sum()
    }
}

impl App {
    /// Lists every case in the suite's order, with whether `device` supports it. `CPU` is the application's stock CPU
    /// backend.
    pub fn suite_cases(&self, plugin: &Path, device: &str) -> Vec<SuiteCase> {
        let mut command = self.command("test-backend-ops");
        command.env("GGML_BACKEND_PATH", plugin).args(["support", "-b", device, "--output", "csv"]);
        let listed = run(&mut command).success();
        let cases = SuiteCase::parse_all(&listed.stdout);
        assert!(!cases.is_empty(), "no device {device}: {listed}");
        cases
    }

    /// Picks up to `per_operation` cases of each operation that both the device and the stock CPU backend support,
    /// spread over the smaller half of the operation's cases. If `per_operation` is at least 2, a large case is added,
    /// since only large cases span several tiles and threads. Filter the list as needed, and pass it to
    /// [`run_slice`](Self::run_slice).
    pub fn slice(&self, plugin: &Path, device: &str, per_operation: usize) -> Vec<SuiteCase> {
        let cases = self.suite_cases(plugin, device).into_iter().zip(self.suite_cases(plugin, "CPU"));
        SuiteCase::pick(
            cases.filter(|(case, stock)| case.supported && stock.supported).map(|(case, _)| case),
            per_operation,
        )
    }

    /// Runs the cases. Fails the test if any case fails, or if an operation among them has no passing case.
    #[track_caller]
    pub fn run_slice(&self, plugin: &Path, device: &str, cases: &[SuiteCase]) -> Vec<SuiteRun> {
        assert!(!cases.is_empty(), "an empty slice");
        let run = |cases: &[SuiteCase]| {
            let names: Vec<_> = cases.iter().map(SuiteCase::name).collect();
            // OpenMP's spin-waiting makes the stock CPU backend very slow on a busy machine.
            let mut command = self.suite_command(plugin, device);
            SuiteRun::passing(command.env("OMP_WAIT_POLICY", "passive").args(["-o", &names.join(",")]))
        };
        let runs: Vec<_> = cases.chunks(CASES_PER_RUN).map(run).collect();
        let mut missing: BTreeSet<_> = cases.iter().map(|case| case.operation.as_str()).collect();
        for (operation, _) in runs.iter().flat_map(|run| &run.passed).filter_map(|case| case.split_once('(')) {
            missing.remove(operation);
        }
        assert!(missing.is_empty(), "no case ran of {missing:?}");
        runs
    }
}
