//! What a device supports of upstream's suite, and a quick slice of that with every operation in it.

use crate::{App, SuiteRun, run};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// Linux takes at most 128 KiB in one argument.
const CASES_PER_RUN: usize = 300;

/// The rank by size of each operation's large case. The very largest take gigabytes, and are left to `ci/suite`.
const LARGE_PERCENTILE: usize = 85;

/// One case of the suite's `support` mode. Most releases leave out the cases of several nodes there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SuiteCase {
    /// Such as `ADD` or `GELU`.
    pub operation: String,
    /// Such as `type=f32,ne=[10,5,4,3]`.
    pub parameters: String,
    /// Whether the device accepts its last node.
    pub supported: bool,
}

impl SuiteCase {
    /// As `-o` takes it and [`SuiteRun::passed`] has it.
    pub fn name(&self) -> String {
        format!("{}({})", self.operation, self.parameters)
    }

    /// A rough rank of its cost within its operation: the logarithm of the product of the sizes that it names.
    fn size(&self) -> f64 {
        let numbers = self.parameters.split(['=', ',', '[', ']']).filter_map(|word| word.parse::<u32>().ok());
        numbers.map(|number| f64::from(number.max(1)).ln()).sum()
    }
}

impl App {
    /// Every case in the suite's order, and whether a device supports it. `CPU` is the application's own.
    pub fn suite_cases(&self, plugin: &Path, device: &str) -> Vec<SuiteCase> {
        let mut command = self.command("test-backend-ops");
        command.env("GGML_BACKEND_PATH", plugin).args(["support", "-b", device, "--output", "csv"]);
        let listed = run(&mut command).success();
        let case = |line: &str| match line.split("\",\"").collect::<Vec<_>>()[..] {
            [_, operation, parameters, "support", supported, ..] => Some(SuiteCase {
                operation: operation.into(),
                parameters: parameters.into(),
                supported: supported == "1",
            }),
            _ => None,
        };
        let cases: Vec<_> = listed.stdout.lines().filter_map(case).collect();
        assert!(!cases.is_empty(), "no device {device}: {listed}");
        cases
    }

    /// Up to `per_operation` cases of each operation that both the device and the application's CPU support,
    /// spread over the smaller half of its cases. With two or more, a large case is added, since only those cross
    /// a kernel's tiles and split among its threads. Filter the list as needed, and [`run_slice`](Self::run_slice).
    pub fn slice(&self, plugin: &Path, device: &str, per_operation: usize) -> Vec<SuiteCase> {
        let mut operations = BTreeMap::<_, Vec<_>>::new();
        for (case, stock) in self.suite_cases(plugin, device).into_iter().zip(self.suite_cases(plugin, "CPU")) {
            // `-o` ends a case's name at the first parenthesis.
            if case.supported && stock.supported && !case.parameters.contains(')') {
                operations.entry(case.operation.clone()).or_default().push(case);
            }
        }
        let choose = |mut cases: Vec<SuiteCase>| {
            cases.sort_by(|a, b| a.size().total_cmp(&b.size()));
            let smaller = cases.len().div_ceil(2);
            let count = per_operation.min(smaller);
            let large =
                Some(cases.len() * LARGE_PERCENTILE / 100).filter(|&large| per_operation > 1 && large >= smaller);
            (0..count).map(move |number| number * smaller / count).chain(large).map(move |index| cases[index].clone())
        };
        operations.into_values().flat_map(choose).collect()
    }

    /// Runs some cases, and fails the test unless none failed and some passed of each of their operations.
    #[track_caller]
    pub fn run_slice(&self, plugin: &Path, device: &str, cases: &[SuiteCase]) -> Vec<SuiteRun> {
        assert!(!cases.is_empty(), "an empty slice");
        let run = |cases: &[SuiteCase]| {
            let names: Vec<_> = cases.iter().map(SuiteCase::name).collect();
            // OpenMP's spinning threads make the stock side crawl on a busy machine.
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
