//! Tests of `doctor APP`, `doctor -- COMMAND` and `apps`, against real applications and copies of others' layouts.

mod apps;
mod commands;
mod finding;
mod installing;
mod layouts;
mod losses;
mod packages;
#[path = "../embedding/product.rs"]
#[expect(dead_code, reason = "the tests of the C library use the rest")]
mod product;
mod report;
mod rig;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;
