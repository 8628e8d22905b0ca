//! An LRU cache of captured graphs.
//!
//! A graph is captured only on its second run. By then its first run has grown the memory pool and uploaded the
//! constants, neither of which is allowed during a capture. It also means that graphs which never repeat, such as those
//! of prompt processing, do not evict anything.

use lru::LruCache;
use std::hash::Hash;
use std::num::NonZeroUsize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    /// The graph has not run recently, and should be launched directly.
    New,
    /// The graph has run once recently, and should be captured now.
    Repeated,
    /// A capture has already been attempted. [`Cache::get`] returns the recording if it succeeded.
    Known,
}

pub struct Cache<K, V> {
    /// `None` marks a graph whose capture failed, so that the capture is not retried on every run.
    known: LruCache<K, Option<V>>,
    seen_once: LruCache<K, ()>,
}

impl<K: Clone + Eq + Hash, V> Cache<K, V> {
    pub fn new(capacity: NonZeroUsize) -> Self {
        Self { known: LruCache::new(capacity), seen_once: LruCache::new(capacity) }
    }

    /// Classifies a graph that is about to run, and marks it as recently used.
    pub fn look_up(&mut self, key: &K) -> Lookup {
        if self.known.get(key).is_some() {
            Lookup::Known
        } else if self.seen_once.pop(key).is_some() {
            Lookup::Repeated
        } else {
            self.seen_once.put(key.clone(), ());
            Lookup::New
        }
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.known.peek(key)?.as_ref()
    }

    /// Stores the result of a capture, `None` if it failed. This may evict and drop the least recently used recording.
    pub fn insert(&mut self, key: K, recording: Option<V>) {
        self.known.put(key, recording);
    }

    /// Drops every recording, and forgets which graphs have run.
    pub fn clear(&mut self) {
        self.known.clear();
        self.seen_once.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::rc::Rc;

    /// The reference LRU list: moves `key` to the front, and keeps at most `capacity` keys.
    fn touch(order: &mut Vec<u8>, key: u8, capacity: usize) {
        order.retain(|&other| other != key);
        order.insert(0, key);
        order.truncate(capacity);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_keeps_the_most_recent_repeated_graphs_and_drops_the_rest(
            capacity in 1..6_usize,
            runs in prop::collection::vec(prop::option::weighted(0.97, 0..9_u8), 1..200),
        ) {
            let mut cache = Cache::new(NonZeroUsize::new(capacity).unwrap());
            let (mut known, mut seen_once, alive) = (Vec::new(), Vec::new(), Rc::new(()));
            let can_record = |key: &u8| !key.is_multiple_of(4);
            for run in runs {
                if let Some(key) = run {
                    let expected = match (known.contains(&key), seen_once.contains(&key)) {
                        (true, _) => Lookup::Known,
                        (_, true) => Lookup::Repeated,
                        _ => Lookup::New,
                    };
                    prop_assert_eq!(cache.look_up(&key), expected);
                    if expected == Lookup::Repeated {
                        cache.insert(key, can_record(&key).then(|| (key, alive.clone())));
                        seen_once.retain(|&other| other != key);
                    }
                    touch(if expected == Lookup::New { &mut seen_once } else { &mut known }, key, capacity);
                } else {
                    cache.clear();
                    (known, seen_once) = Default::default();
                }
                for key in 0..9 {
                    let kept = known.contains(&key) && can_record(&key);
                    prop_assert_eq!(cache.get(&key).map(|(made_for, _)| *made_for), kept.then_some(key));
                }
                prop_assert_eq!(Rc::strong_count(&alive) - 1, known.iter().copied().filter(can_record).count());
            }
        }

        #[test]
        fn a_cycle_too_long_to_keep_is_never_recorded(capacity in 1..6_usize, excess in 1..4_usize) {
            let mut cache = Cache::<_, ()>::new(NonZeroUsize::new(capacity).unwrap());
            prop_assert!((0..capacity + excess).cycle().take(50).all(|key| cache.look_up(&key) == Lookup::New));
        }
    }
}
