//! The wrappers, called gates, that run the body of every exported ACL function.
//!
//! A gate locks the state, counts the call, injects any configured failure, and turns an error into a status code and a
//! message. The gates differ in what an injected failure does to the call.

use crate::error::{Error, Result, Rule, code};
use crate::state::{self, Handle, State};
use std::mem::MaybeUninit;

/// A C output parameter: a pointer that may be null, to memory that may be uninitialized.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn output<'a, T>(out: Out<'a, T>) -> Result<&'a mut MaybeUninit<T>> {
    out.ok_or_else(|| Rule::Argument.broken("an output pointer is null"))
}

/// Writes the result of `make` to an output parameter. A null `out` fails before `make` runs, so nothing leaks.
pub fn give<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    output(out)?.write(make()?);
    Ok(())
}

/// The gate for calls that still take partial effect on an injected failure. `body` receives the failure, if any, as
/// its second argument, and decides at which point to return it.
pub fn partial(name: &'static str, body: impl FnOnce(&mut State, Result) -> Result) -> i32 {
    let state = &mut *state::lock();
    *state.counts.calls.entry(name).or_default() += 1;
    let is_aclnn = ["aclnn", "aclCreate", "aclDestroy", "aclSet"].iter().any(|prefix| name.starts_with(prefix));
    let injected = inject(state, name, is_aclnn);
    let needs_init =
        name.starts_with("aclnn") || !(is_aclnn || ["aclInit", "aclFinalize", "aclrtGetVersion"].contains(&name));
    let result = if needs_init && !state.initialized {
        Err(Rule::Order.broken("aclInit has not been called").with_code(code::UNINITIALIZED))
    } else {
        body(state, injected)
    };
    match result {
        Ok(()) => 0,
        Err(error) if is_aclnn && error.rule.is_some() => state.record(name, error.in_aclnn()),
        Err(error) => state.record(name, error),
    }
}

/// The gate for ordinary calls: on an injected failure, `body` does not run.
pub fn attempt(name: &'static str, body: impl FnOnce(&mut State) -> Result) -> i32 {
    partial(name, |state, injected| injected.and_then(|()| body(state)))
}

/// The gate for calls that free or synchronize. `body` runs even on an injected failure, because otherwise no caller
/// could avoid a leak.
pub fn always(name: &'static str, body: impl FnOnce(&mut State) -> Result) -> i32 {
    partial(name, |state, injected| body(state).and(injected))
}

/// The gate for calls that return a pointer instead of a status. Any failure returns null.
pub fn construct(name: &'static str, body: impl FnOnce(&mut State) -> Result<Handle>) -> Handle {
    let mut handle = 0;
    attempt(name, |state| body(state).map(|made| handle = made));
    handle
}

/// The gate for `aclGetRecentErrMsg`, which is not counted and never fails.
pub fn uncounted<T>(_name: &str, body: impl FnOnce(&mut State) -> T) -> T {
    body(&mut state::lock())
}

/// Returns an error if the `FAIL` setting selects this call.
fn inject(state: &mut State, name: &str, is_aclnn: bool) -> Result {
    if !state.settings.fail.as_mut().is_some_and(|trigger| trigger.fires(name)) {
        return Ok(());
    }
    state.counts.injected_failures += 1;
    let usual = match is_aclnn {
        true => code::NN_INNER,
        false if name.starts_with("aclrtMalloc") => code::OUT_OF_MEMORY,
        false => code::INTERNAL,
    };
    Err(Error::blameless(state.settings.fail_code.unwrap_or(usual), "injected failure"))
}
