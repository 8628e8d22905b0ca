//! Hands each job of the build to its module in `host/build`.

#[path = "host/build/boundary.rs"]
mod boundary;
#[cfg(feature = "bundled")]
#[path = "host/build/bundled_core.rs"]
mod bundled_core;

fn main() {
    boundary::compile();
    #[cfg(feature = "bundled")]
    bundled_core::compile();
}
