//! Tests of the thread pool and of plan execution, with tasks that only record where and when they run.

use super::*;
use crate::plan::{Plan, Workspace};
use ggml_plugin_sdk::{Error, Result};
use std::collections::HashSet;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Barrier, Mutex};

/// Runs `phases` steps of `tasks` tasks, each step depending on the one before. `task` receives the phase number.
fn run(
    (pool, threads, settings): (&mut Pool, usize, Option<ThreadPoolSettings>),
    (phases, tasks): (usize, usize),
    task: impl Fn(usize) -> Result<()> + Send + Sync + 'static,
    proceed: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (mut plan, mut workspace, task) = (Plan::new(threads), Workspace::default(), Arc::new(task));
    for phase in 0..phases {
        let task = task.clone();
        plan.add(([], 100..200), tasks, move |_, _| task(phase));
    }
    let execution = Arc::new(plan.prepare(&mut workspace)?);
    pool.start(&execution, settings.map(Arc::new).as_ref());
    execution.lead(proceed)
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(60), "never {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Collects the results of `look` from every thread, three times each. A barrier forces all threads to take part.
fn on_each_thread<T: Send + 'static>(setup: (&mut Pool, usize, Option<ThreadPoolSettings>), look: fn() -> T) -> Vec<T> {
    let (threads, seen) = (setup.1, Arc::new(Mutex::new(Vec::new())));
    let (everyone, noted) = (Barrier::new(threads), seen.clone());
    let task = move |_| {
        everyone.wait();
        noted.lock().unwrap().push(look());
        Ok(())
    };
    run(setup, (3, threads), task, || Ok(())).unwrap();
    std::mem::take(&mut seen.lock().unwrap())
}

#[test]
fn exactly_the_wanted_number_of_threads_work_and_they_are_kept() {
    let (mut pool, mut ever) = (Pool::default(), HashSet::new());
    for threads in [1, 2, 7, 3, 64, 1, 5] {
        let ids = HashSet::from_iter(on_each_thread((&mut pool, threads, None), || thread::current().id()));
        assert!(ids.len() == threads && ids.contains(&thread::current().id()), "{ids:?}");
        ever.extend::<HashSet<_>>(ids);
    }
    assert_eq!(ever.len(), 64);
}

#[test]
fn every_task_runs_once_and_after_all_of_the_phase_before() {
    let mut pool = Pool::default();
    for threads in [1, 2, 3, 16, 64] {
        let done = Arc::new(AtomicUsize::new(0));
        let counted = done.clone();
        let task = move |phase| match counted.fetch_add(1, SeqCst) / 37 {
            reached if reached == phase => Ok(()),
            reached => Err(Error::Failed(format!("a task of phase {phase} ran in {reached}"))),
        };
        run((&mut pool, threads, None), (50, 37), task, || Ok(())).unwrap();
        assert_eq!(done.load(SeqCst), 50 * 37);
    }
}

#[test]
fn phases_of_one_task_keep_their_place_among_shared_ones() {
    let (mut pool, mut workspace, mut rng) = (Pool::default(), Workspace::default(), fastrand::Rng::with_seed(1));
    for _ in 0..300 {
        let (mut plan, done, mut planned) = (Plan::new(rng.usize(1..24)), Arc::new(AtomicUsize::new(0)), 0);
        for _ in 0..rng.usize(1..12) {
            let (tasks, done) = (if rng.bool() { 1 } else { rng.usize(2..30) }, done.clone());
            let due = planned..planned + tasks;
            // Relaxed, so that only the execution orders the tasks.
            plan.add(([], 100..200), tasks, move |_, _| match done.fetch_add(1, Ordering::Relaxed) {
                number if due.contains(&number) => Ok(()),
                number => Err(Error::Failed(format!("a task of {due:?} ran as number {number}"))),
            });
            planned += tasks;
        }
        let execution = Arc::new(plan.prepare(&mut workspace).unwrap());
        pool.start(&execution, None);
        execution.lead(|| Ok(())).unwrap();
        assert_eq!(done.load(Ordering::Relaxed), planned);
    }
}

#[test]
fn a_helper_alone_finishes_an_execution_before_the_caller_joins() {
    let (mut plan, mut workspace, done) = (Plan::new(2), Workspace::default(), Arc::new(AtomicUsize::new(0)));
    for tasks in [1, 5, 1] {
        let done = done.clone();
        plan.add(([], 100..200), tasks, move |_, _| {
            done.fetch_add(1, SeqCst);
            Ok(())
        });
    }
    let execution = plan.prepare(&mut workspace).unwrap();
    execution.help();
    assert_eq!(done.load(SeqCst), 7);
    execution.lead(|| Ok(())).unwrap();
    assert_eq!(done.load(SeqCst), 7);
}

#[test]
fn the_other_threads_take_over_the_share_of_a_slow_one() {
    let started = AtomicUsize::new(0);
    // The thread that starts first stays in its task until every other task has started.
    let task = move |_| {
        if started.fetch_add(1, SeqCst) == 0 {
            eventually("taken over", || started.load(SeqCst) == 40);
        }
        Ok(())
    };
    run((&mut Pool::default(), 3, None), (1, 40), task, || Ok(())).unwrap();
}

#[test]
fn an_error_or_a_panic_in_a_task_ends_the_execution_and_spares_the_pool() {
    let mut pool = Pool::default();
    let fails = |phase| if phase < 2 { Ok(()) } else { Err(Error::Failed(format!("in phase {phase}"))) };
    let failure = run((&mut pool, 4, None), (5, 9), fails, || Ok(())).unwrap_err();
    assert!(failure.to_string().contains("in phase 2"), "{failure}");
    let panic = run((&mut pool, 4, None), (5, 9), |_| panic!("out of cheese"), || Ok(())).unwrap_err();
    assert!(panic.to_string().contains("a kernel panicked: out of cheese"), "{panic}");
    assert_eq!(on_each_thread((&mut pool, 4, None), || ()).len(), 12);
}

#[test]
fn an_abort_leaves_the_later_phases_undone() {
    let (last, mut asked) = (Arc::new(AtomicUsize::new(0)), 0);
    let reached = last.clone();
    let task = move |phase| {
        reached.fetch_max(phase, SeqCst);
        Ok(())
    };
    let proceed = || {
        asked += 1;
        if asked > 3 { Err(Error::Aborted) } else { Ok(()) }
    };
    assert!(matches!(run((&mut Pool::default(), 1, None), (10, 4), task, proceed), Err(Error::Aborted)));
    assert_eq!(last.load(SeqCst), 2);
}

#[cfg(target_os = "linux")]
mod as_the_system_sees_it {
    use super::*;
    use std::path::{Path, PathBuf};

    fn this_thread() -> PathBuf {
        Path::new("/proc/thread-self").canonicalize().unwrap()
    }

    fn status(thread: &Path, field: &str) -> String {
        let status = std::fs::read_to_string(thread.join("status")).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap().trim().to_owned()
    }

    #[test]
    fn idle_helpers_sleep_without_waking_and_end_with_the_pool() {
        let mut pool = Pool::default();
        let mut helpers = on_each_thread((&mut pool, 3, None), this_thread);
        helpers.retain(|thread| *thread != this_thread());
        let activity = || -> Vec<_> {
            helpers.iter().map(|thread| [status(thread, "State"), status(thread, "voluntary_ctxt_switches")]).collect()
        };
        eventually("asleep", || {
            let before = activity();
            thread::sleep(Duration::from_millis(100));
            before.iter().all(|[state, _]| state.starts_with('S')) && before == activity()
        });
        drop(pool);
        eventually("gone", || helpers.iter().all(|thread| !thread.exists()));
    }

    #[test]
    fn threads_keep_to_the_processors_asked_for() {
        let allowed = || status(&this_thread(), "Cpus_allowed_list");
        let ours = allowed();
        let ends = [ours.split([',', '-']).next(), ours.rsplit([',', '-']).next()].map(Option::unwrap);
        let (mut pool, mut settings) = (Pool::default(), ThreadPoolSettings::for_threads(2));

        settings.cpus = vec![ends[1].parse().unwrap()];
        assert_eq!(on_each_thread((&mut pool, 2, Some(settings.clone())), allowed), [ends[1]; 6]);

        (settings.cpus, settings.strict) = (ends.map(|cpu| cpu.parse().unwrap()).into(), true);
        let placed = on_each_thread((&mut pool, 2, Some(settings)), allowed);
        assert_eq!(placed.iter().map(String::as_str).collect::<HashSet<_>>(), ends.into());
        assert_eq!(allowed(), ends[0], "the calling thread is the first");
    }
}
