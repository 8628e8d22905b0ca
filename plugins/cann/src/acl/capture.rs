//! Recording a queue's work, to run it again with one call.

use super::sys::{self, Handle};
use super::{Npu, Queue};
use ggml_plugin_sdk::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;

/// An `aclmdlRI`. All that it uses must outlive it, and its owner waits for the queue before dropping it.
pub struct Recording {
    npu: &'static Npu,
    capture: &'static sys::Capture,
    raw: Handle,
}

/// Why there is no recording. None of the work has run.
pub enum CaptureError {
    /// The queue works as before.
    Declined(Error),
    /// The queue may still be recording, so that later work would silently not run.
    Stuck(Error),
}

impl Queue {
    /// Records what `work` queues, without running it. `work` must not block, allocate or free.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Recording, CaptureError> {
        use CaptureError::Declined;
        let acl = self.npu.enter().map_err(Declined)?;
        let capture = acl.capture.as_ref().ok_or_else(|| Declined(Error::failed("the runtime cannot capture")))?;
        let (worked, recording) = {
            let _alone = acl.capture_gate.write().unwrap_or_else(PoisonError::into_inner);
            // In this mode the application's own use of ACL on other threads does no harm.
            // SAFETY: the stream is live.
            unsafe { call!(acl, capture, aclmdlRICaptureBegin(self.raw, sys::CAPTURE_MODE_THREAD_LOCAL)) }
                .map_err(Declined)?;
            (catch_unwind(AssertUnwindSafe(work)), self.end_capture(capture))
        };
        match (worked.unwrap_or_else(|panic| resume_unwind(panic)), recording) {
            (_, Err(stuck @ CaptureError::Stuck(_))) => Err(stuck),
            (Err(cause), _) => Err(Declined(cause)),
            (Ok(()), recording) => recording,
        }
    }

    fn end_capture(&self, capture: &'static sys::Capture) -> Result<Recording, CaptureError> {
        let acl = self.npu.acl;
        let end = || {
            let mut raw = Handle::default();
            // SAFETY: the stream is live, and it writes one handle.
            unsafe { call!(acl, capture, aclmdlRICaptureEnd(self.raw, &mut raw)) }?;
            Ok(Recording { npu: self.npu, capture, raw })
        };
        let has_ended = || {
            let (mut status, mut unused) = (0, Handle::default());
            // SAFETY: the stream is live, and it writes a number and a handle.
            let asked = unsafe { call!(acl, capture, aclmdlRICaptureGetInfo(self.raw, &mut status, &mut unused)) };
            asked.is_ok() && status == sys::CAPTURE_STATUS_NONE
        };
        // It is not documented whether a failed end leaves the stream recording.
        end()
            .or_else(|error| if has_ended() { Err(error) } else { end() })
            .map_err(|error| if has_ended() { CaptureError::Declined(error) } else { CaptureError::Stuck(error) })
    }

    /// Queues a recording's work.
    pub fn replay(&self, recording: &Recording) -> Result<()> {
        let acl = self.npu.enter()?;
        // SAFETY: both are live.
        unsafe { call!(acl, recording.capture, aclmdlRIExecuteAsync(recording.raw, self.raw)) }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: a capture made it.
        self.npu.release(|acl| unsafe { call!(acl, self.capture, aclmdlRIDestroy(self.raw)) });
    }
}
