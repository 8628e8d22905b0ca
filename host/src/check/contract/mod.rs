//! Contract tests ("promises"): the rules of ggml's backend interface that computing an operation does not exercise.

mod memory;
mod streams;

use super::report::{Failure, FailureKind};
use super::trial::Stop;
use crate::{BufferType, Device, Stream};
use fastrand::Rng;

/// The operation name under which `-o` selects these tests.
pub const OP: &str = "CONTRACT";

/// The device and buffer type that a contract test runs on.
pub struct Subject<'a> {
    pub device: &'a Device,
    /// Whether the device belongs to an RPC server, which the test must not crash.
    pub is_remote: bool,
    pub buffer_type: &'a BufferType,
    pub reference: &'a Stream,
    pub rng: Rng,
}

/// The buffer types that a contract test applies to.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Default,
    /// The default and the host buffer type.
    Plain,
    Every,
}

pub struct Promise {
    pub name: &'static str,
    pub scope: Scope,
    pub verify: fn(&mut Subject<'_>) -> Result<(), Stop>,
}

macro_rules! promises {
    ($($scope:ident $module:ident::$name:ident,)*) => {
        pub const PROMISES: &[Promise] =
            &[$(Promise { name: stringify!($name), scope: Scope::$scope, verify: $module::$name }),*];
    };
}

promises! {
    Plain memory::whole_set_and_get,
    Plain memory::partial_set_and_get,
    Plain memory::quantized_set_in_pieces,
    Plain memory::set_through_view,
    Plain memory::memset,
    Plain memory::clear,
    Plain memory::copy,
    Every memory::alignment,
    Plain memory::empty_tensors,
    Every memory::impossible_allocation,
    Default streams::capabilities,
    Default streams::async_order,
    Default streams::async_copy,
    Default streams::events,
    Default streams::two_streams_at_once,
    Default streams::scheduled_with_cpu,
    Default streams::in_place_in_foreign_buffer,
}

fn expect(holds: bool, broken: impl FnOnce() -> String) -> Result<(), Stop> {
    if holds { Ok(()) } else { Err(Failure::new(FailureKind::Error, broken()).into()) }
}
