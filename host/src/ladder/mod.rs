//! One call that brings up the best backend, and helpers for the application that drives it.

mod advice;
pub(crate) mod names;
