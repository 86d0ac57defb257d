//! Threads that share a kernel's tasks.

/// A fork-join pool in which the caller works too.
pub struct Pool {
    threads: usize,
}

impl Pool {
    /// A pool of `threads`, the caller included.
    pub fn new(threads: usize) -> Self {
        Self { threads }
    }

    /// The number of threads, the caller included.
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// Calls `work(task, thread)` for each task below `tasks` and returns when all are done.
    ///
    /// `thread` is below [`threads`](Self::threads), and no two tasks that run at once get the
    /// same one. If the pool is busy, as it is within a task, the caller does all the work as
    /// thread 0. Tasks must therefore never wait for each other.
    pub fn for_each(&self, tasks: usize, work: &(dyn Fn(usize, usize) + Sync)) {
        (0..tasks).for_each(|task| work(task, 0));
    }
}
