//! Property tests of both pools, on a fake device with 1 MiB of memory.

use super::best_fit::{Allocator, BestFitPool};
use super::virtual_memory::{Pages, VirtualPool};
use super::*;
use crate::acl::padded;
use crate::{lock, seeded};
use ggml_plugin_sdk::Error;
use proptest::prelude::*;
use std::ops::Range;
use std::sync::{Arc, Mutex};

const CAPACITY: usize = 1 << 20;
const PAGE: usize = 1 << 14;
const BASE: usize = 1 << 32;

/// The fake device: the address ranges that are currently backed by memory, oldest first.
#[derive(Clone, Default)]
struct Model(Arc<Mutex<Vec<Range<usize>>>>);

impl Model {
    fn backed(&self) -> Vec<Range<usize>> {
        lock(&self.0).clone()
    }

    fn back(&self, range: Range<usize>) -> Result<()> {
        if self.backed().iter().map(Range::len).sum::<usize>() + range.len() > CAPACITY {
            return Err(Error::OutOfMemory("the model is full".into()));
        }
        assert!(self.backed().iter().all(|other| !overlap(other, &range)), "{range:?} is backed twice");
        lock(&self.0).push(range);
        Ok(())
    }

    fn covers(&self, range: &Range<usize>) -> bool {
        let shared = |backed: &Range<usize>| backed.end.min(range.end).saturating_sub(backed.start.max(range.start));
        self.backed().iter().map(shared).sum::<usize>() == range.len()
    }
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}

struct Allocation(Model, usize);

impl Drop for Allocation {
    fn drop(&mut self) {
        lock(&self.0.0).retain(|range| range.start != self.1);
    }
}

impl Allocator for Model {
    type Memory = Allocation;

    fn allocate(&mut self, len: usize) -> Result<(Address, Allocation)> {
        let start = self.backed().last().map_or(BASE, |last| last.end + PAGE);
        self.back(start..start.saturating_add(padded(len)?))?;
        Ok((Address(start), Allocation(self.clone(), start)))
    }
}

impl Pages for Model {
    fn start(&self) -> Address {
        Address(BASE)
    }

    fn len(&self) -> usize {
        2 * CAPACITY
    }

    fn granularity(&self) -> usize {
        PAGE
    }

    fn map(&mut self, offset: usize, len: usize) -> Result<()> {
        assert!(len > 0 && len.is_multiple_of(PAGE) && offset.is_multiple_of(PAGE) && offset + len <= self.len());
        self.back(BASE + offset..BASE + offset + len)
    }

    fn unmap_last(&mut self) {
        lock(&self.0).pop().expect("a mapping");
    }
}

#[derive(Clone, Copy, Debug)]
enum Step {
    Take(usize),
    GiveBack(usize),
    Trim,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        4 => (1..200_usize).prop_map(Step::Take),
        4 => (1..CAPACITY / 3).prop_map(Step::Take),
        1 => (1..4_usize, 0..70_usize).prop_map(|(pages, short)| Step::Take(pages * PAGE - short)),
        1 => prop_oneof![Just(3 * CAPACITY), Just(usize::MAX)].prop_map(Step::Take),
        4 => (0..6_usize).prop_map(Step::GiveBack),
        1 => Just(Step::Trim),
    ];
    prop::collection::vec(step, 1..80)
}

/// Runs `steps` and checks the invariants that both pools share. After each successful take, `check_choice` gets the
/// pieces already in use, the requested length and the new piece's address.
fn exercise(pool: &mut dyn Pool, model: &Model, steps: &[Step], check_choice: impl Fn(&[Range<usize>], usize, usize)) {
    let mut out: Vec<Range<usize>> = Vec::new();
    for &step in steps {
        match step {
            Step::Take(len) => {
                let before = model.backed();
                let mut piece = pool.take(len);
                assert_eq!(model.backed(), before, "a capture takes pieces, and must not allocate");
                if piece.is_none() {
                    match pool.grow(len) {
                        Ok(()) => piece = Some(pool.take(len).expect("the pool has grown")),
                        Err(error) => assert!(matches!(error, Error::OutOfMemory(_)) && model.backed() == before),
                    }
                }
                if let Some(Address(start)) = piece {
                    let room = start..start + len.next_multiple_of(32) + 32;
                    assert!(start.is_multiple_of(64) && out.iter().all(|other| !overlap(other, &room)));
                    check_choice(&out, len, start);
                    out.push(room);
                }
            }
            Step::GiveBack(count) => {
                out.truncate(out.len().saturating_sub(count));
                pool.rewind(out.len());
            }
            Step::Trim => {
                pool.trim();
                assert!(model.backed().iter().all(|backed| out.iter().any(|piece| overlap(piece, backed))));
            }
        }
        assert_eq!(pool.depth(), out.len());
        assert!(out.iter().all(|piece| model.covers(piece)));
    }
    pool.rewind(0);
    pool.trim();
    assert_eq!(model.backed(), []);
}

/// Simulates one run of a graph, and returns whether the pool had to grow. Each node makes requests of
/// `(len, is_workspace)`. A workspace is released at once, and a temporary at the end of its node.
fn grew(pool: &mut dyn Pool, nodes: &[Vec<(usize, bool)>]) -> bool {
    let mut grew = false;
    for requests in nodes {
        for &(len, is_workspace) in requests {
            if pool.take(len).is_none() {
                grew = true;
                pool.grow(len).and(pool.take(len).ok_or(Error::Aborted)).unwrap();
            }
            pool.rewind(pool.depth() - usize::from(is_workspace));
        }
        pool.rewind(0);
    }
    grew
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_best_fit_pool_gives_the_smallest_idle_block_that_fits(steps in steps()) {
        let model = Model::default();
        exercise(&mut BestFitPool::new(model.clone()), &model, &steps, |out, len, start| {
            let mut idle = model.backed();
            idle.retain(|block| block.len() >= len + 64 && out.iter().all(|piece| !overlap(piece, block)));
            let chosen = idle.iter().find(|block| block.start == start).map(Range::len);
            assert_eq!(chosen, idle.iter().map(Range::len).min());
        });
    }

    #[test]
    fn the_virtual_pool_leaves_no_gap_between_pieces(steps in steps()) {
        let model = Model::default();
        exercise(&mut VirtualPool::new(model.clone()), &model, &steps, |out, _, start| {
            assert_eq!(start, out.last().map_or(BASE, |last| last.end.next_multiple_of(64)));
        });
    }

    #[test]
    fn a_graph_that_has_run_once_needs_no_more_memory(
        nodes in prop::collection::vec(prop::collection::vec((1..20_000_usize, any::<bool>()), 0..5), 1..8),
    ) {
        let pools: [Box<dyn Pool>; 2] =
            [Box::new(BestFitPool::new(Model::default())), Box::new(VirtualPool::new(Model::default()))];
        for mut pool in pools {
            prop_assert_eq!(grew(&mut *pool, &nodes), nodes.iter().any(|requests| !requests.is_empty()));
            prop_assert!(!grew(&mut *pool, &nodes));
        }
    }
}
