//! Saying so when this library was preloaded into a program that will never call it.

use crate::{registry, standard_error};
use ggml_host::app::Obstacle;
use ggml_host::{escape, is_probe, variable};
use ggml_plugin_abi::Module;

/// Each process checks itself, so that a program behind a script or a launcher is covered too.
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
    // Where this code is linked into the program, nothing was preloaded over it.
    let is_preloaded = Module::this().is_some_and(|own| own.path() != program);
    if is_preloaded && let Some(obstacle) = Obstacle::of(&program).filter(|obstacle| !obstacle.prevents_preloading) {
        standard_error::write(&format!("ggml-host: warning: {} {obstacle}\n", escape(program.display())));
        if obstacle.loses_options {
            registry::give_up_on_requirements();
        }
    }
}
