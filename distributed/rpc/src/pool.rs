//! Which of the binding's threads runs what, and when one more is woken.
//!
//! Waking a thread costs more than a short task, and in Python it would only wait for the GIL. So
//! while tasks are short one thread runs them all, and another is called only when that one has
//! been away for too long. The limit on threads counts only requests, and not those that have
//! stepped aside to wait: replies and nested calls always find a thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread::{Thread, ThreadId};
use std::time::{Duration, Instant};

use ferrule_core::Error;
use rustc_hash::FxHashMap;

use crate::{Call, Member, Message, Object, Reference, Value, WorkerId};

/// A task that takes longer is worth another thread for those behind it.
const SHORT: Duration = Duration::from_micros(250);
/// Idle threads beyond these leave after a while.
const IDLE_KEPT: usize = 2;

/// A call from a worker, to be answered once with [`Agent::reply`](crate::Agent::reply).
pub struct Request {
    /// The caller.
    pub from: WorkerId,
    /// The caller's number for it.
    pub call: u64,
    /// The result is to stay here, as the value of the message's last reference.
    pub creates: bool,
    /// What was sent.
    pub message: Message,
}

/// Work for a thread of the binding's.
pub enum Task {
    /// Run a call.
    Serve(Request),
    /// A call has ended. Tell its listener.
    Settle(Arc<Call>, Object),
    /// Drop a value that no other worker holds any more.
    Free(Value),
    /// Fail a value whose creator died before its request came.
    Orphan(Reference),
    /// A worker has gone.
    Mourn {
        /// Who.
        member: Member,
        /// What calls to it now fail with.
        cause: Error,
        /// It did not shut down.
        is_sudden: bool,
    },
}

/// A task, and what must be done before it.
pub struct Assignment {
    /// The task.
    pub task: Task,
    /// No thread is idle now, so this one must start another, or say that it could not.
    pub needs_spare: bool,
}

pub(crate) enum Chore {
    /// A task, unless a waiter takes the listener first.
    Settle(Arc<Call>),
    Other(Task),
}

struct Busy {
    since: Instant,
    caller: Option<WorkerId>,
    counts: bool,
}

/// What an idle thread does next.
pub(crate) enum Errand {
    Take,
    Scout,
    Sleep,
}

#[derive(Default)]
pub(crate) struct Pool {
    requests: VecDeque<Request>,
    chores: VecDeque<Chore>,
    limit: usize,
    counted: usize,
    threads: usize,
    busy: FxHashMap<ThreadId, Busy>,
    /// The warmest last.
    sleepers: Vec<Thread>,
    /// The idle thread that is awake: it looks for tasks, or is on its way to take one.
    scout: Option<ThreadId>,
    /// The thread that should be back for more in a moment, and when it left.
    expected: Option<(ThreadId, Instant)>,
    are_tasks_long: bool,
    /// Calls whose waiters were first. They may hold references, so are dropped without the lock.
    pub(crate) spent: Vec<Arc<Call>>,
}

impl Pool {
    /// A pool whose binding starts one thread.
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, threads: 1, ..Self::default() }
    }

    pub(crate) fn push_request(&mut self, request: Request) {
        self.requests.push_back(request);
    }

    pub(crate) fn push_chore(&mut self, chore: Chore) {
        self.chores.push_back(chore);
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.chores.is_empty() || (!self.requests.is_empty() && self.counted < self.limit)
    }

    /// Whether there is work that no thread is on its way to.
    pub(crate) fn is_neglected(&self) -> bool {
        self.has_work() && self.scout.is_none()
    }

    /// The thread to wake, if the work cannot wait for one that is awake.
    pub(crate) fn rouse(&mut self, now: impl FnOnce() -> Instant) -> Option<Thread> {
        if !self.is_neglected() {
            return None;
        }
        if let Some((_, since)) = self.expected {
            if now() - since < SHORT {
                return None;
            }
            (self.expected, self.are_tasks_long) = (None, true);
        }
        self.sleepers.pop().inspect(|thread| self.scout = Some(thread.id()))
    }

    /// Ends the thread's last task, and gives it the next if there is one.
    pub(crate) fn take(&mut self, thread: ThreadId, now: Instant) -> Option<Assignment> {
        self.step_aside(thread);
        if let Some(last) = self.busy.remove(&thread) {
            self.are_tasks_long = now - last.since > SHORT;
        }
        self.scout.take_if(|scout| *scout == thread);
        let task = self.next_task()?;
        let caller = if let Task::Serve(request) = &task { Some(request.from) } else { None };
        self.counted += usize::from(caller.is_some());
        self.busy.insert(thread, Busy { since: now, caller, counts: caller.is_some() });
        self.expected = (!self.are_tasks_long).then_some((thread, now));
        let needs_spare = self.busy.len() >= self.threads;
        self.threads += usize::from(needs_spare);
        Some(Assignment { task, needs_spare })
    }

    fn next_task(&mut self) -> Option<Task> {
        while let Some(chore) = self.chores.pop_front() {
            match chore {
                Chore::Other(task) => return Some(task),
                Chore::Settle(call) => match call.take_listener() {
                    Some(listener) => return Some(Task::Settle(call, listener)),
                    None => self.spent.push(call),
                },
            }
        }
        self.has_work().then(|| self.requests.pop_front())?.map(Task::Serve)
    }

    /// The thread's task, if it has one, may now wait for other tasks.
    pub(crate) fn step_aside(&mut self, thread: ThreadId) {
        if let Some(busy) = self.busy.get_mut(&thread) {
            self.counted -= usize::from(std::mem::take(&mut busy.counts));
            self.expected.take_if(|expected| expected.0 == thread);
        }
    }

    pub(crate) fn errand(&mut self, thread: &Thread, may_scout: bool) -> Errand {
        self.sleepers.retain(|sleeper| sleeper.id() != thread.id());
        if self.scout.is_none_or(|scout| scout == thread.id()) {
            self.scout = (self.has_work() || may_scout).then(|| thread.id());
            if self.scout.is_some() {
                return if self.has_work() { Errand::Take } else { Errand::Scout };
            }
        }
        self.sleepers.push(thread.clone());
        Errand::Sleep
    }

    /// Lets a thread that has slept for long leave, if enough others are asleep.
    pub(crate) fn retire(&mut self, thread: ThreadId) -> bool {
        let at = self.sleepers.iter().position(|sleeper| sleeper.id() == thread);
        let Some(at) = at.filter(|_| self.sleepers.len() > IDLE_KEPT) else { return false };
        self.sleepers.remove(at);
        self.lose_thread();
        true
    }

    pub(crate) fn lose_thread(&mut self) {
        self.threads -= 1;
    }

    /// Whether all is done, but for the task of the thread that asks and requests of the dead,
    /// which may be waiting for their next.
    pub(crate) fn is_idle(&self, asker: ThreadId, is_dead: impl Fn(WorkerId) -> bool) -> bool {
        let is_excused =
            |(&thread, busy): (_, &Busy)| thread == asker || busy.caller.is_some_and(&is_dead);
        self.chores.is_empty()
            && self.requests.iter().all(|request| is_dead(request.from))
            && self.busy.iter().all(is_excused)
    }

    /// Gives up the requests that have not started, and the threads to wake.
    pub(crate) fn close(&mut self) -> (VecDeque<Request>, Vec<Thread>) {
        (std::mem::take(&mut self.requests), std::mem::take(&mut self.sleepers))
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    /// How many more requests could start at once.
    pub(crate) fn vacancies(&self) -> usize {
        self.limit - self.counted
    }

    pub(crate) fn running_requests(&self) -> usize {
        self.busy.values().filter(|busy| busy.caller.is_some()).count()
    }

    pub(crate) fn queued_requests(&self) -> usize {
        self.requests.len()
    }
}
