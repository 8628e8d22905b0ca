//! Warns when this library is preloaded into a program that will never call its registry functions.

use crate::{registry, standard_error};
use ggml_host::app::Obstacle;
use ggml_host::{LoadOptions, escape, is_probe, variable};
use ggml_plugin_abi::Module;
use std::path::PathBuf;

/// Runs when the library is loaded. Checking in each process also covers a program started by a script or a launcher.
#[used]
#[unsafe(link_section = ".init_array")]
static CHECK_PROGRAM: extern "C" fn() = {
    extern "C" fn check() {
        let _ = std::panic::catch_unwind(check_program);
    }
    check
};

fn check_program() {
    if variable("LD_PRELOAD").is_none() || is_probe() {
        return;
    }
    standard_error::remember();
    let Ok(program) = std::env::current_exe() else { return };
    // If this code is linked statically into the program, it was not preloaded.
    let is_preloaded = Module::this().is_some_and(|own| own.path() != program);
    if !is_preloaded {
        return;
    }
    let in_program = Obstacle::of(&program).filter(|obstacle| !obstacle.prevents_preloading);
    if let Some((file, obstacle)) = in_program.map(|obstacle| (program, obstacle)).or_else(obstacle_in_libraries) {
        standard_error::write(&format!("ggml-host: warning: {} {obstacle}\n", escape(file.display())));
        if obstacle.loses_options {
            registry::give_up_on_requirements();
        }
    }
}

/// Reading every library takes too long for each process, so this is done only when there is a requirement to fail.
fn obstacle_in_libraries() -> Option<(PathBuf, Obstacle)> {
    LoadOptions::from_env().ok()?.refuse_requirements().err()?;
    Module::loaded().iter().find_map(|module| Some((module.path().to_owned(), Obstacle::of_library(module.path())?)))
}
