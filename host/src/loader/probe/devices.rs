//! Proving a plugin that has some faulty devices. Each faulty device is dropped, and the proof starts again without it.

use crate::Verdict;
use crate::limits;
use crate::loader::examine::{DroppedDevice, Findings, OpenPlan};
use crate::verdict::Refusal;

/// Calls `attempt`, which proves the plugin in a fresh child, until it succeeds. If a failure is not one device's, no
/// device would be left, or a limit is reached, the first failure becomes the plugin's verdict.
pub fn prove_each(
    plan: &OpenPlan,
    findings: &mut Findings,
    mut attempt: impl FnMut(&OpenPlan, &mut Findings) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let mut plan = OpenPlan { dropped: Vec::new(), ..plan.clone() };
    let mut dropped: Vec<DroppedDevice> = Vec::new();
    let mut first_failure = None;
    while let Err(refusal) = attempt(&plan, findings) {
        let (first_refusal, first_findings) = first_failure.get_or_insert_with(|| (refusal.clone(), findings.clone()));
        let hangs = dropped.iter().filter(|device| device.refusal.verdict == Verdict::TimedOut).count();
        let is_past_limit = dropped.len() == limits::DROPPED_DEVICES
            || hangs == limits::HUNG_DEVICES && refusal.verdict == Verdict::TimedOut;
        let Some(device) = findings.device.take().filter(|device| dropped.len() + 1 < device.count && !is_past_limit)
        else {
            *findings = first_findings.clone();
            return Err(first_refusal.clone());
        };
        plan.dropped.push(device.index);
        dropped.push(DroppedDevice {
            index: device.index,
            name: device.name.unwrap_or_else(|| format!("number {}", device.index)),
            stage: findings.stage.clone(),
            refusal: refusal.without_suspected_release(),
            printed: std::mem::take(&mut findings.printed),
        });
    }
    findings.dropped = dropped;
    Ok(())
}
