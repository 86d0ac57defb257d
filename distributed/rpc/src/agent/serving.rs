//! The binding's threads, as they come for tasks.

use std::sync::atomic::Ordering::Acquire;
use std::thread;
use std::time::{Duration, Instant};

use super::Agent;
use super::driver::Afterwards;
use crate::Assignment;
use crate::pool::Errand;

/// How long a thread that is not needed stays.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

/// The binding starts one thread, which takes tasks and awaits more in turn. Python calls
/// `take_task` with the GIL, so that a thread that waits for the GIL is never taken for a busy one.
impl Agent {
    /// Ends this thread's last task, and gives it the next if there is one. Never blocks.
    pub fn take_task(&self) -> Option<Assignment> {
        let (thread, now) = (thread::current().id(), Instant::now());
        self.shared().ok()?.change(|state| state.pool.take(thread, now))
    }

    /// Blocks until there may be a task. False means that this thread is to end.
    pub fn await_task(&self) -> bool {
        let Ok(shared) = self.shared() else { return false };
        let thread = thread::current();
        let (mut may_scout, start) = (true, Instant::now());
        loop {
            let errand = shared.change(|state| {
                let is_surplus = !may_scout && start.elapsed() >= IDLE_LIMIT;
                let is_over = state.check_open().is_err() && !state.pool.has_work();
                let ends = is_over || (is_surplus && state.pool.retire(thread.id()));
                (!ends).then(|| match state.check_open() {
                    Ok(()) => state.pool.errand(&thread, may_scout),
                    Err(_) => Errand::Take,
                })
            });
            match errand {
                None => return false,
                Some(Errand::Take) => return true,
                Some(Errand::Scout) => {
                    shared.spin(Afterwards::Returns, || shared.has_work.load(Acquire));
                }
                Some(Errand::Sleep) => thread::park_timeout(IDLE_LIMIT),
            }
            may_scout = false;
        }
    }

    /// Says that this thread's task, if it has one, is about to wait for another.
    pub fn step_aside(&self) {
        if let Ok(shared) = self.shared() {
            shared.change(|state| state.pool.step_aside(thread::current().id()));
        }
    }

    /// Says that the thread which an [`Assignment`] asked for could not be started.
    pub fn lose_thread(&self) {
        self.shared.state.lock().pool.lose_thread();
    }
}
