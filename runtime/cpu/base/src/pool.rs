//! Threads that share a kernel's tasks.

use std::num::NonZero;
use std::panic::resume_unwind;

use ferrule_core::sync::Mutex;

use crate::crew::{Crew, MOST_TASKS};

/// A fork-join pool in which the caller works too.
///
/// Workers start on first use, spin for a moment after each job, and then sleep.
pub struct Pool {
    threads: usize,
    /// Only ever tried, never waited for: whoever holds it leads the workers.
    crew: Mutex<Option<Crew>>,
}

impl Pool {
    /// A pool of `threads`, the caller included.
    pub fn new(threads: usize) -> Self {
        Self { threads: threads.max(1), crew: Mutex::new(None) }
    }

    /// The number of threads that this process can keep busy, given its affinity and cgroup quota.
    pub fn default_threads() -> usize {
        std::thread::available_parallelism().map_or(1, NonZero::get)
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `work(task, thread)` for each task below `tasks` and returns when all are done.
    ///
    /// `thread` is below both [`threads`](Self::threads) and `tasks`, and no two tasks that run at
    /// once get the same one. If the pool is busy, as it is within a task, the caller does all the
    /// work as thread 0. Tasks must therefore never wait for each other.
    ///
    /// Thread `i` of `n` starts on the `i`-th of `n` runs of consecutive tasks, so kernels that
    /// split a tensor alike find its parts in the same cores' caches. A thread that runs out
    /// takes tasks from the ends of the others' runs.
    ///
    /// # Panics
    /// If a task does, once no other is running.
    pub fn for_each(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        let worth_sharing = self.threads > 1 && (2..=MOST_TASKS).contains(&tasks);
        let Some(mut crew) = worth_sharing.then(|| self.crew.try_lock()).flatten() else {
            return (0..tasks).for_each(|task| work(task, 0));
        };
        crew.take_if(|crew| crew.lost_in_fork());
        if let Err(panic) = crew.get_or_insert_with(|| Crew::start(self.threads)).run(tasks, work) {
            resume_unwind(panic);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicUsize};
    use std::time::{Duration, Instant};

    use super::*;

    fn runs_each_task_once(pool: &Pool, tasks: usize) -> bool {
        let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
        let busy: Vec<_> = (0..pool.threads().min(tasks)).map(|_| AtomicBool::new(false)).collect();
        pool.for_each(tasks, &|task, thread| {
            assert!(!busy[thread].swap(true, SeqCst));
            runs[task].fetch_add(1, SeqCst);
            busy[thread].store(false, SeqCst);
        });
        runs.iter().all(|count| count.load(SeqCst) == 1)
    }

    /// Whether one task for each thread were all running at once.
    fn all_threads_meet(pool: &Pool, then: &(dyn Fn(usize) + Sync)) -> bool {
        let (arrived, met) = (AtomicUsize::new(0), AtomicBool::new(true));
        let deadline = Instant::now() + Duration::from_secs(60);
        pool.for_each(pool.threads(), &|_, thread| {
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < pool.threads() && met.load(SeqCst) {
                met.fetch_and(Instant::now() < deadline, SeqCst);
                std::thread::sleep(Duration::from_micros(100));
            }
            then(thread);
        });
        met.into_inner()
    }

    #[test]
    fn every_task_runs_once() {
        for threads in [0, 1, 2, 3, 8] {
            let pool = Pool::new(threads);
            assert!((0..3000).all(|round| runs_each_task_once(&pool, round % 41)));
        }
    }

    #[test]
    fn sleeping_workers_all_wake() {
        let pool = Pool::new(12);
        for _ in 0..3 {
            assert!(all_threads_meet(&pool, &|_| ()));
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    #[test]
    fn nested_and_concurrent_callers_finish() {
        let pool = Pool::new(3);
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| pool.for_each(50, &|_, _| assert!(runs_each_task_once(&pool, 7))));
            }
        });
    }

    #[test]
    fn a_workers_panic_reaches_the_caller() {
        let pool = Pool::new(2);
        let fail = |thread| assert!(thread == 0, "from a worker");
        let panic = catch_unwind(AssertUnwindSafe(|| all_threads_meet(&pool, &fail))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"from a worker"));
        assert!(all_threads_meet(&pool, &|_| ()));
    }

    #[test]
    fn workers_end_with_the_pool() {
        static ENDED: AtomicUsize = AtomicUsize::new(0);
        struct CountEnd;
        impl Drop for CountEnd {
            fn drop(&mut self) {
                ENDED.fetch_add(1, SeqCst);
            }
        }
        thread_local!(static WATCH: CountEnd = const { CountEnd });

        let pool = Pool::new(4);
        assert!(all_threads_meet(&pool, &|_| WATCH.with(|_| ())));
        drop(pool);
        assert_eq!(ENDED.load(SeqCst), 3);
    }
}
