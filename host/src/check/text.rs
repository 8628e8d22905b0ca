//! A check's report as text.

use super::report::{BufferTypeResult, Counts, DeviceResult, Difference, Failure, KnownFault, Outcome, Report};
use crate::text::escape;
use std::fmt;

impl fmt::Display for Counts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} passed, {} failed, {} unsupported", self.passed, self.failed, self.unsupported)?;
        if self.known > 0 { write!(formatter, ", {} with known upstream faults", self.known) } else { Ok(()) }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.lines().try_for_each(|line| writeln!(formatter, "  {}", escape(line)))?;
        if let Some(Difference { measure, error, limit, position, expected, actual }) = self.difference.as_deref() {
            writeln!(formatter, "  {measure} {error:.2e}, limit {limit:.0e}")?;
            writeln!(formatter, "  first at {position:?}: expected {:?}, got {:?}", *expected as f32, *actual as f32)?;
        }
        self.known_fault.iter().try_for_each(|fault| writeln!(formatter, "  known upstream fault: {fault}"))?;
        writeln!(formatter, "  repeat: {}", escape(&self.repeat))
    }
}

impl fmt::Display for KnownFault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, in ggml {}. {}", self.id, self.releases, self.cause)
    }
}

impl DeviceResult {
    /// Each known fault with the cases that it excuses.
    fn write_known_faults(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for fault in &self.known_faults {
            writeln!(formatter, "KNOWN upstream fault on {}: {fault}", escape(&self.device))?;
            for case in &self.cases {
                if case.outcome.failure().is_some_and(|failure| failure.known_fault.as_deref() == Some(fault)) {
                    writeln!(formatter, "  {}({})", case.op, escape(&case.parameters))?;
                }
            }
            writeln!(formatter)?;
        }
        writeln!(
            formatter,
            "Known faults are in ggml's code, not in this machine. --strict shows each case, and fails.\n"
        )
    }
}

impl fmt::Display for DeviceResult {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let device = escape(&self.device);
        if self.counts.known > 0 {
            self.write_known_faults(formatter)?;
        }
        for case in &self.cases {
            if let Outcome::Failed(failure) = &case.outcome {
                writeln!(formatter, "FAILED {device} {}({})\n{failure}", case.op, escape(&case.parameters))?;
            }
        }
        let verdict = match self.counts {
            _ if self.passed() => "ok",
            Counts { failed: 0, .. } => "FAILED, since no case ran",
            _ => "FAILED",
        };
        writeln!(formatter, "{device}: {verdict}: {}", self.counts)?;
        for BufferTypeResult { name, counts, repacked } in &self.buffer_types {
            let types = Vec::from_iter(repacked.iter().map(String::as_str)).join(" ");
            writeln!(
                formatter,
                "  in {}: {counts}{}{types}",
                escape(name),
                if types.is_empty() { "" } else { "; repacked " }
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.devices.iter().try_for_each(|device| device.fmt(formatter))
    }
}
