//! Events. An event holds a copy of a stream's vector clock (see `queue`) from when it was last recorded.

use super::queue::{Clock, merge};
use crate::error::{Error, Result, code};
use crate::gate::{Out, give};
use crate::settings::Chip;
use crate::state::{Handle, State};

const SYNC: u32 = 0x1;
const KNOWN_FLAGS: u32 = SYNC | 0x2 | 0x8;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    WithFlag,
    Extended,
}

pub struct Event {
    device: usize,
    kind: Kind,
    syncs: bool,
    clock: Clock,
    polled: bool,
}

impl State {
    fn create_event(&mut self, kind: Kind, flags: u32) -> Result<Handle> {
        let device = self.current_device()?;
        require!(flags & !KNOWN_FLAGS == 0, Argument, "unknown event flags {flags:#x}");
        let limit = if self.settings.chip == Chip::Ascend310P { 1023 } else { 65536 };
        if self.events.0.len() >= limit
            && self.events.0.values().filter(|event| event.device == device).count() >= limit
        {
            return Err(Error::blameless(code::NO_EVENT, format!("all {limit} events are in use")));
        }
        Ok(self.events.add(Event { device, kind, syncs: flags & SYNC != 0, clock: Clock::new(), polled: false }))
    }

    fn clock_for_events(&mut self, stream: Handle) -> Result<&mut Clock> {
        let stream = self.own_stream(stream)?;
        let stream = self.streams.get(stream)?;
        require!(stream.capture.is_none(), NotModelled, "an event inside a capture");
        Ok(&mut stream.clock)
    }

    fn set_event(&mut self, event: Handle, clock: Clock) -> Result {
        let device = self.events.get(event)?.device;
        self.require_current(device, "the event")?;
        let event = self.events.get(event)?;
        (event.clock, event.polled) = (clock, false);
        Ok(())
    }

    fn awaited_clock(&mut self, event: Handle) -> Result<Clock> {
        self.forbid_wait_in_capture(|_, _| false)?;
        Ok(self.events.get(event)?.clock.clone())
    }
}

export! { "rt":
    fn aclrtCreateEvent(out: Out<Handle>) = attempt(|state| give(out, || state.create_event(Kind::Plain, 0)));

    fn aclrtCreateEventWithFlag(out: Out<Handle>, flags: u32) = attempt(|state| {
        give(out, || state.create_event(Kind::WithFlag, flags))
    });

    fn aclrtCreateEventExWithFlag(out: Out<Handle>, flags: u32) = attempt(|state| {
        give(out, || state.create_event(Kind::Extended, flags))
    });

    fn aclrtDestroyEvent(event: Handle) = always(|state| state.events.remove(event).map(drop));

    fn aclrtRecordEvent(event: Handle, stream: Handle) = attempt(|state| {
        let clock = state.clock_for_events(stream)?.clone();
        state.set_event(event, clock)
    });

    fn aclrtResetEvent(event: Handle, stream: Handle) = attempt(|state| {
        state.clock_for_events(stream)?;
        let &mut Event { kind, syncs, .. } = state.events.get(event)?;
        require!(kind == Kind::WithFlag && syncs, Argument, "the event is not from aclrtCreateEventWithFlag with SYNC");
        state.set_event(event, Clock::new())
    });

    fn aclrtStreamWaitEvent(stream: Handle, event: Handle) = attempt(|state| {
        let event = state.events.get(event)?;
        require!(event.kind != Kind::Extended || event.syncs, Argument, "the event lacks ACL_EVENT_SYNC");
        let (clock, device) = (event.clock.clone(), event.device);
        state.require_current(device, "the event")?;
        merge(state.clock_for_events(stream)?, &clock);
        Ok(())
    });

    fn aclrtSynchronizeEvent(event: Handle) = always(|state| {
        let clock = state.awaited_clock(event)?;
        state.run_until(&clock)
    });

    fn aclrtQueryEventStatus(event: Handle, status: Out<i32>) = attempt(|state| give(status, || {
        let clock = state.awaited_clock(event)?;
        // The first query runs nothing, so that callers see "not ready". The second runs the pending work, so that a
        // polling loop ends.
        if std::mem::replace(&mut state.events.get(event)?.polled, true) {
            state.run_until(&clock)?;
        }
        Ok(state.next_due(&clock).is_none().into())
    }));
}
