//! Toolkits that lack an operator, which must turn off only the operations that need it.

use crate::loading::{remove_function, toolkit_of};
use crate::rig::{Rig, in_fork, on_stand_in, toolkit};
use crate::samples;
use ggml_host::{Context, Graph};
use std::path::Path;

/// The number of samples that the plugin supports with the toolkit in `home`. Asserts that each of them is computed
/// correctly. The count comes from a forked child, because a process opens its toolkit only once.
fn supported_samples(rig: &Rig, home: &Path, check: impl Fn()) -> Option<u8> {
    in_fork(|| {
        // SAFETY: the forked child has only this thread.
        unsafe { std::env::set_var("ASCEND_TOOLKIT_HOME", home) };
        let is_supported = |build: &samples::Build| {
            let graph = Graph::new(&[&build(&Context::new(rig.core)).unwrap()]).unwrap();
            graph.nodes().all(|node| rig.npu(0).supports(node).unwrap())
        };
        let supported: Vec<_> = samples::all().into_iter().filter(is_supported).collect();
        supported.iter().for_each(|build| rig.compare(5e-4, build));
        check();
        rig.assert_clean();
        supported.len() as u8
    })
}

/// The operators in the plugin's list of declarations, whose entries have the form `Name => fn method(..);`.
fn declared_operators() -> Vec<String> {
    let declarations = include_str!("../../src/acl/operators.rs").split_once("\noperators! {").unwrap().1;
    declarations.lines().filter_map(|line| Some(format!("aclnn{}", line.split_once(" => fn ")?.0.trim()))).collect()
}

#[test]
fn without_any_one_operator_everything_that_is_still_supported_works() {
    on_stand_in(&[""], |rig| {
        let (operators, all) = (declared_operators(), samples::all().len() as u8);
        let uses_every_operator =
            || operators.iter().for_each(|operator| assert!(rig.count(&format!("calls/{operator}")) > 0, "{operator}"));
        assert_eq!(supported_samples(rig, &toolkit(), uses_every_operator), Some(all));

        let replaceable = ["Cast", "Gather", "SwiGlu", "AddRmsNorm", "RotaryPositionEmbedding"];
        for operator in operators.iter().filter(|&operator| operator != "aclnnInplaceCopy") {
            let home = toolkit_of(&["lib64"], "");
            remove_function(home.path(), &format!("{operator}GetWorkspaceSize"));
            let supported = supported_samples(rig, home.path(), || {}).unwrap_or_else(|| panic!("without {operator}"));
            let expected = if replaceable.contains(&&operator["aclnn".len()..]) { all..all + 1 } else { all / 2..all };
            assert!(expected.contains(&supported), "without {operator}, {supported} of {all} samples are supported");
        }
    });
}
