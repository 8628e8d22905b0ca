//! One release's stock CPU plugin, bridged into another release's `test-backend-ops`.

use crate::rig::{NEW, RECENT, app, device_of, isolating, options};
use ggml_device_testkit::{Job, assert_same_on};
use ggml_host::{Context, Host, Rope, RopeMode, Type};
use ggml_testkit::{RELEASES, Release, SuiteCase, SuiteRun, in_releases, run};
use std::collections::BTreeSet;

/// The case names are passed in one argument, which Linux limits to 128 KiB.
const CASES_PER_RUN: usize = 300;
/// Every release has these, and no translation may decline them all.
const ESSENTIAL: [&str; 7] = ["MUL_MAT", "FLASH_ATTN_EXT", "ROPE", "RMS_NORM", "SOFT_MAX", "GET_ROWS", "SET_ROWS"];

/// Runs a slice with every operation that the bridged plugin accepts. Both it and the application's own are named CPU,
/// so the suite goes through each case twice.
fn passes_slice(application: Release, plugin: Release) {
    let app = app(application, &["ops"]);
    let suite = |mode: &str| {
        let mut command = isolating(&plugin.avx2_plugin(), &app, "test-backend-ops");
        command.args([mode, "-b", "CPU"]);
        command
    };
    let listed = run(suite("support").args(["--output", "csv"])).success();
    let cases = SuiteCase::parse_all(&listed.stdout);
    let (stock, bridged) = cases.split_at(cases.len() / 2);
    assert!(stock.iter().map(|case| &case.operation).eq(bridged.iter().map(|case| &case.operation)), "{listed}");
    let accepted = bridged.iter().zip(stock).filter(|(bridged, stock)| bridged.supported && stock.supported);
    let slice = SuiteCase::pick(accepted.map(|(case, _)| case.clone()), 1);

    let mut outcomes = Vec::new();
    for cases in slice.chunks(CASES_PER_RUN) {
        let names = Vec::from_iter(cases.iter().map(SuiteCase::name)).join(",");
        let output = SuiteRun::passing(suite("test").args(["-o", &names])).finished.stdout;
        let (_, bridged) = output.split_once("(isolated)").expect("the bridged device is tested");
        let outcome =
            |line: &str| Some((line.trim().split_once('(')?.0.to_owned(), line.rsplit_once("): ")?.1.contains("OK")));
        outcomes.extend(bridged.lines().filter_map(outcome));
    }
    // A case of several nodes is listed by its last one, so the bridge may still decline it.
    let missing = Vec::from_iter(slice.iter().filter(|case| outcomes.iter().all(|(ran, _)| *ran != case.operation)));
    outcomes.retain(|(_, has_passed)| *has_passed);
    let operations = BTreeSet::from_iter(outcomes.iter().map(|(operation, _)| operation.as_str()));
    let declined = Vec::from_iter(ESSENTIAL.iter().filter(|operation| !operations.contains(*operation)));
    assert!(declined.is_empty(), "{plugin} in {application}: no case passed of {declined:?}");
    let operations = operations.len();
    println!("{plugin} in {application}: {} cases of {operations} operations pass", outcomes.len());
    assert!(missing.is_empty() && operations >= 75, "{plugin} in {application}: no case ran of {missing:?}");
}

#[test]
fn the_oldest_plugin_passes_the_newest_suite() {
    passes_slice(NEW, RELEASES[0]);
}

#[test]
fn the_newest_plugin_passes_the_oldest_suite() {
    passes_slice(RELEASES[0], NEW);
}

fn all_pass_the_suites_of(applications: &[Release]) {
    for &application in applications {
        let others = RELEASES.into_iter().filter(|plugin| *plugin != application);
        others.for_each(|plugin| passes_slice(application, plugin));
    }
}

#[test]
#[ignore = "takes minutes"]
fn every_plugin_passes_the_older_suites() {
    all_pass_the_suites_of(&RELEASES[..4]);
}

#[test]
#[ignore = "takes minutes"]
fn every_plugin_passes_the_newer_suites() {
    all_pass_the_suites_of(&RELEASES[4..]);
}

/// A plugin from before 0.21 loads into some later cores, ignores the offset, and gives wrong numbers.
#[test]
fn rope_with_an_offset_is_right_or_declined() {
    in_releases(&[Release("0.23.0"), RECENT, NEW], |application| {
        let others = Vec::from_iter(RELEASES.into_iter().filter(|release| *release != application));
        let plugins = Vec::from_iter(others.iter().map(|release| release.avx2_plugin()));
        let host = Host::load(&options(application, &Vec::from_iter(plugins.iter().map(AsRef::as_ref)))).unwrap();
        let stock = device_of(&host, &application.avx2_plugin());
        let rope = |context: &Context| {
            let (x, positions) = (context.tensor(Type::F32, &[32, 2, 5])?, context.tensor(Type::I32, &[5])?);
            let mut settings = Rope::new(RopeMode::Neox, 16);
            settings.offset = 8;
            context.rope(&x, &positions, settings)
        };
        for (release, plugin) in others.iter().zip(&plugins) {
            let bridged = device_of(&host, plugin);
            let job = Job::new(&bridged, rope);
            let has_offset = RELEASES[3..].contains(release);
            assert_eq!(bridged.supports(&job.output).unwrap(), has_offset, "{release}");
            match has_offset {
                true => assert_same_on([&bridged, &stock], 1e-12, rope),
                false => drop(job.try_run(&bridged.stream().unwrap()).unwrap_err()),
            }
        }
    });
}
