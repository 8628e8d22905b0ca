//! Hands each job of the build to its module in `host/build`.

#[path = "host/build/boundary.rs"]
mod boundary;

fn main() {
    boundary::compile();
}
