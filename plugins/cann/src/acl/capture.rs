//! ACL graph capture: recording the work submitted to a queue, so that one call can replay all of it.

use super::sys::{self, Handle};
use super::{Npu, Queue};
use ggml_plugin_sdk::{Error, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::PoisonError;

/// A captured ACL graph (`aclmdlRI`).
///
/// All device memory that the graph uses must outlive it. The owner must synchronize any queue that replays the graph
/// before dropping it.
pub struct Recording {
    npu: &'static Npu,
    capture: &'static sys::Capture,
    raw: Handle,
}

/// Why a capture failed. In either case, none of the work submitted during the capture has run.
pub enum CaptureError {
    /// The queue is not capturing, so the caller can launch the work directly.
    Declined(Error),
    /// The queue may still be in capture mode, where later work would be recorded and silently never run.
    Stuck(Error),
}

impl Queue {
    /// Records the operators that `work` submits to this queue, without running them.
    ///
    /// `work` must not synchronize, make a blocking copy, allocate or free: such calls wait for the capture to end.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<Recording, CaptureError> {
        use CaptureError::Declined;
        let acl = self.npu.enter().map_err(Declined)?;
        let capture = acl.capture.as_ref().ok_or_else(|| Declined(Error::failed("the runtime cannot capture")))?;
        let (worked, recording) = {
            let _alone = acl.capture_gate.write().unwrap_or_else(PoisonError::into_inner);
            // In thread-local mode, the application's own ACL calls on other threads do not invalidate the capture.
            // SAFETY: `self.raw` is a live stream, which only `Queue::drop` destroys.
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
            // SAFETY: `self.raw` is a live stream, and `raw` is a local for the call to write the graph handle to.
            unsafe { call!(acl, capture, aclmdlRICaptureEnd(self.raw, &mut raw)) }?;
            Ok(Recording { npu: self.npu, capture, raw })
        };
        let has_ended = || {
            let (mut status, mut unused) = (0, Handle::default());
            // SAFETY: `self.raw` is a live stream, and both output pointers refer to locals.
            let asked = unsafe { call!(acl, capture, aclmdlRICaptureGetInfo(self.raw, &mut status, &mut unused)) };
            asked.is_ok() && status == sys::CAPTURE_STATUS_NONE
        };
        // Huawei does not document whether a failed `aclmdlRICaptureEnd` leaves the stream capturing. So query the
        // stream, and try once more if it still is.
        end()
            .or_else(|error| if has_ended() { Err(error) } else { end() })
            .map_err(|error| if has_ended() { CaptureError::Declined(error) } else { CaptureError::Stuck(error) })
    }

    /// Enqueues one run of a captured graph.
    pub fn replay(&self, recording: &Recording) -> Result<()> {
        let acl = self.npu.enter()?;
        // SAFETY: the graph and the stream are live, because the values that own them are borrowed for the call.
        unsafe { call!(acl, recording.capture, aclmdlRIExecuteAsync(recording.raw, self.raw)) }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: `self.raw` came from a successful `aclmdlRICaptureEnd`, and only this drop destroys it.
        self.npu.release(|acl| unsafe { call!(acl, self.capture, aclmdlRIDestroy(self.raw)) });
    }
}
