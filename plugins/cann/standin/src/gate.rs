//! What every call passes through: counting, injected failures, and turning an error into a code and a text.

use crate::error::{Error, Result, Rule, code};
use crate::state::{self, Handle, State};
use std::mem::MaybeUninit;

/// An output parameter.
pub type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

pub fn output<'a, T>(out: Out<'a, T>) -> Result<&'a mut MaybeUninit<T>> {
    out.ok_or_else(|| Rule::Argument.broken("an output pointer is null"))
}

/// Makes a value only if there is somewhere to put it.
pub fn give<T>(out: Out<T>, make: impl FnOnce() -> Result<T>) -> Result {
    output(out)?.write(make()?);
    Ok(())
}

/// A call that decides for itself what an injected failure leaves undone.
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

/// A call that an injected failure prevents.
pub fn attempt(name: &'static str, body: impl FnOnce(&mut State) -> Result) -> i32 {
    partial(name, |state, injected| injected.and_then(|()| body(state)))
}

/// A release or a wait: it happens even when it is made to fail, since no caller could recover otherwise.
pub fn always(name: &'static str, body: impl FnOnce(&mut State) -> Result) -> i32 {
    partial(name, |state, injected| body(state).and(injected))
}

/// A call that gives a pointer, or null.
pub fn construct(name: &'static str, body: impl FnOnce(&mut State) -> Result<Handle>) -> Handle {
    let mut handle = 0;
    attempt(name, |state| body(state).map(|made| handle = made));
    handle
}

/// A call that is neither counted nor made to fail.
pub fn uncounted<T>(_name: &str, body: impl FnOnce(&mut State) -> T) -> T {
    body(&mut state::lock())
}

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
