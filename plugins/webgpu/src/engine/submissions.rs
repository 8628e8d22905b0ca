//! Splits a plan into submissions that are short enough for the driver's watchdog.
//!
//! A driver resets a GPU that one submission keeps busy for about two seconds. So work is estimated, in floating-point
//! operations (FLOP), and each submission gets a budget that takes a slow GPU of its class a fraction of that time.

use super::Tier;
use std::ops::Range;
use wgpu::DeviceType;

pub const GIGAFLOP: u64 = 1_000_000_000;
/// A kernel is cut into several dispatches only above this many budgets, because each cut leaves the GPU partly idle.
const BUDGETS_PER_DISPATCH: u64 = 4;
/// The first submission has this fraction of the most steps, so that the GPU starts working while the rest are recorded.
const FIRST_FRACTION: usize = 4;

/// The budget of one submission. Upstream's Vulkan backend allows 200 GFLOP, and down to a few on small GPUs.
pub fn default_budget(device_type: DeviceType, tier: Tier) -> u64 {
    GIGAFLOP
        * match (device_type, tier) {
            (DeviceType::DiscreteGpu, Tier::Matrix) => 200,
            (DeviceType::DiscreteGpu, _) => 50,
            _ => 10,
        }
}

/// Divides a kernel's workgroups, which do `work` together, evenly among as few dispatches as the budget allows.
pub fn dispatches(groups: usize, work: u64, budget: u64) -> impl Iterator<Item = Range<usize>> {
    let for_work = work.div_ceil(budget.saturating_mul(BUDGETS_PER_DISPATCH)).min(groups as u64) as usize;
    let len = groups.div_ceil(for_work.max(1));
    (0..groups).step_by(len).map(move |first| first..groups.min(first + len))
}

/// Groups consecutive steps, given the work of each, into submissions. A step that exceeds the budget runs alone.
pub fn batches(work: &[u64], budget: u64, most_steps: usize) -> Vec<Range<usize>> {
    let (mut batches, mut start, mut limit) = (Vec::new(), 0, most_steps / FIRST_FRACTION);
    while start < work.len() {
        let mut total = 0;
        let fitting = work[start..].iter().take(limit).take_while(|&&step| {
            total += step;
            total <= budget
        });
        let end = start + fitting.count().max(1);
        batches.push(start..end);
        (start, limit) = (end, most_steps);
    }
    batches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn light_steps_are_bounded_by_their_number_and_heavy_ones_by_their_work() {
        assert_eq!(batches(&[1; 200], 1000, 128), [0..32, 32..160, 160..200]);
        assert_eq!(batches(&[4, 6, 1, 25, 9, 1, 1], 10, 128), [0..2, 2..3, 3..4, 4..6, 6..7]);
    }

    #[test]
    fn a_kernel_is_cut_only_for_its_work() {
        let cut = |groups, work| Vec::from_iter(dispatches(groups, work, 10).map(|groups| groups.len()));
        assert_eq!([cut(10, 0), cut(10, 40), cut(10, 81), cut(2, 1000)], [&[10][..], &[10], &[4, 4, 2], &[1, 1]]);
        assert_eq!(cut(65_536, 1), [65_536]);
    }

    #[test]
    fn an_integrated_gpu_has_the_smallest_budget_in_any_tier() {
        let discrete = default_budget(DeviceType::DiscreteGpu, Tier::Portable);
        assert!(Tier::ALL.iter().all(|&tier| default_budget(DeviceType::IntegratedGpu, tier) < discrete));
    }
}
