//! The probe's side: the `ggml-host` command, started with [`ARGUMENT`](super::ARGUMENT), or a forked application.

use super::message::{self, Inbox, PROTOCOL, Reply, Request};
use crate::loader::examine::{self, Event, OpenPlan, Plugin};
use crate::os;
use crate::verdict::Refusal;
use ggml_plugin_abi::Core;
use std::io::{self, Read, Write};

/// Answers requests until the host hangs up.
pub fn serve() -> ! {
    if let [mode, arguments @ ..] = &Vec::from_iter(std::env::args_os().skip(1))[..]
        && mode == ggml_backend_bridge::child::ARGUMENT
    {
        crate::loader::isolate::serve(arguments)
    }
    match os::become_child() {
        Ok(channel) => drop(answer(channel, None)),
        Err(error) => eprintln!("ggml-host: the probe is for the host to start: {error}"),
    }
    os::exit_now(2)
}

/// Like [`serve`], in a forked copy of a process that has already opened its core.
#[cfg(target_os = "linux")]
pub fn serve_in_copy() {
    type SetLog = unsafe extern "C" fn(*const (), *const ());
    let (Ok(core), Ok(channel)) = (Core::current(), os::become_child()) else { return };
    // The application's log callback is removed, since it may wait for a thread that the forked copy does not have.
    // SAFETY: `ggml_log_set` has this signature in every release, and NULL restores the default callback.
    unsafe { core.module().function::<SetLog>(c"ggml_log_set").map(|set| set(std::ptr::null(), std::ptr::null())) };
    let _ = answer(channel, Some(core));
}

fn answer(mut channel: impl Read + Write, inherited: Option<&Core>) -> io::Result<()> {
    send(&mut channel, &Reply::Hello { protocol: PROTOCOL })?;
    if let Some(core) = inherited {
        send(&mut channel, &Reply::Core(Ok(core.version().into())))?;
    }
    let mut inbox = Inbox::default();
    loop {
        let reply = match receive(&mut channel, &mut inbox)? {
            Request::Core(plan) => {
                // SAFETY: a probe exists to run untried code. A fault ends only this process, and the host reports it.
                let core = unsafe { examine::open_core(&plan) };
                Reply::Core(core.map(|core| core.version().into()).map_err(|error| error.to_string()))
            }
            Request::Prepare => {
                Core::current().into_iter().for_each(examine::prepare_proof);
                continue;
            }
            Request::Score(plan) => Reply::Done(run(&mut channel, &plan, false)),
            Request::Prove(plan) => Reply::Done(run(&mut channel, &plan, true)),
            // SAFETY: a probe exists to run untried code. A fault ends only this process, and the host reports it.
            Request::Driver(question) => Reply::Driver(unsafe { question.answer() }),
        };
        send(&mut channel, &reply)?;
    }
}

fn run(channel: &mut impl Write, plan: &OpenPlan, prove: bool) -> Result<(), Refusal> {
    let core = Core::current().map_err(|error| Refusal::foreign(error.to_string()))?;
    let (mut unsent, mut waiting) = (Ok(()), Vec::new());
    let mut notify = |event| {
        // Each write wakes the host. `Proved` is always followed by a `Stage` event, so the two are sent together.
        let can_wait = matches!(event, Event::Proved(_));
        if unsent.is_ok() {
            unsent = message::encode(&Reply::Event(event)).map(|bytes| waiting.extend(bytes)).map_err(io::Error::other);
        }
        if unsent.is_ok() && !can_wait {
            unsent = write(channel, &std::mem::take(&mut waiting));
        }
    };
    // SAFETY: a probe exists to run untried code. A fault ends only this process, and the host reports it.
    let mut plugin = unsafe { Plugin::open(core, plan, &mut notify) }?;
    plugin.keep_loaded();
    plugin.score(&mut notify)?;
    if prove {
        plugin.prove(&mut notify)?;
    }
    unsent.map_err(|error| Refusal::malformed(format!("its description does not fit the probe's channel: {error}")))
}

fn send(channel: &mut impl Write, reply: &Reply) -> io::Result<()> {
    write(channel, &message::encode(reply).map_err(io::Error::other)?)
}

fn write(channel: &mut impl Write, bytes: &[u8]) -> io::Result<()> {
    channel.write_all(bytes).inspect_err(|error| eprintln!("the probe's channel was closed: {error}"))
}

fn receive(channel: &mut impl Read, inbox: &mut Inbox) -> io::Result<Request> {
    let mut bytes = [0; 4096];
    loop {
        if let Some(request) = inbox.pop().map_err(io::Error::other)? {
            return Ok(request);
        }
        match channel.read(&mut bytes) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => inbox.push(&bytes[..count]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}
