//! Work that runs in order, on a thread that starts when it is first needed.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::event::spin_until;
use crate::sync::{Condvar, Mutex, MutexGuard};
use crate::{Cancel, Event, Producer, Promise, Result, catch_panic, task, with_waiter};

/// How many jobs may be in flight before the next caller waits.
const IN_FLIGHT: usize = 32;
/// An interruption lets shorter jobs finish: their results may be all that is left of donated state.
const LONG: Duration = Duration::from_secs(1);
/// The longest job that a waiter runs itself. It cannot see signals meanwhile, and costs are rough.
const BRIEF: Duration = Duration::from_millis(10);

/// What a job does. It has let go of all that it holds by the time its event completes.
type Work = Box<dyn FnOnce(&Cancel) -> Result<()> + Send>;

/// A device's jobs. Its owner must [`close`](Self::close) it.
pub struct Queue(Arc<Shared>);

#[derive(Default)]
struct Shared {
    name: &'static str,
    state: Mutex<State>,
    changed: Condvar,
    /// The length of `jobs`, readable without the lock.
    length: AtomicUsize,
}

#[derive(Default)]
struct State {
    /// The first may be running.
    jobs: VecDeque<Job>,
    has_thread: bool,
    closed: bool,
}

struct Job {
    /// `None` once a thread has started on it.
    work: Option<(Work, Promise)>,
    /// The events that must succeed first.
    inputs: Arc<[Event]>,
    /// A rough run time, if it is bounded and there are no effects.
    cost: Option<Duration>,
    cancel: Cancel,
    done: Event,
}

thread_local! {
    /// The queue whose job this thread is in. Only a host callback can ask for more work from there.
    static RUNNING: Cell<*const Shared> = const { Cell::new(ptr::null()) };
    /// For what this thread's callbacks ask for, which must not stand behind their own launch.
    static NESTED: Nested = Nested(Queue::new("ferrule-nested"));
    static ADMISSION: Cell<Admission> = const { Cell::new(Admission::InTurn) };
}

#[derive(Clone, Copy, PartialEq)]
enum Admission {
    InTurn,
    InTurnUnlessInterrupted,
    AtOnce,
}

/// Runs `work`, whose launches go past the limit rather than fail if their wait for room is
/// interrupted. This is for a caller that can report an interruption only after a call that succeeds.
pub fn admitting_if_interrupted<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let outer = ADMISSION.replace(Admission::InTurnUnlessInterrupted);
    let outcome = catch_panic(work);
    ADMISSION.set(outer);
    outcome
}

struct Nested(Queue);

impl Drop for Nested {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Whether the caller is a host callback.
#[inline]
pub(super) fn in_callback() -> bool {
    !RUNNING.get().is_null()
}

impl Queue {
    /// Gives `push` this queue, unless the caller is a host callback, which has one of its own.
    #[inline]
    pub(super) fn route<T>(&self, push: impl FnOnce(&Self) -> T) -> T {
        if in_callback() { NESTED.with(|nested| push(&nested.0)) } else { push(self) }
    }

    /// An empty queue, whose thread will have this name.
    pub fn new(name: &'static str) -> Self {
        Self(Arc::new(Shared { name, ..Shared::default() }))
    }

    /// Waits until there is room for another job.
    #[inline]
    pub fn admit(&self) -> Result<()> {
        while self.0.length.load(Ordering::Relaxed) >= IN_FLIGHT
            && !in_callback()
            && ADMISSION.get() != Admission::AtOnce
        {
            let oldest = self.0.state.lock().jobs.front().map(|job| job.done.clone());
            // Its outcome is for its own waiters.
            match oldest.unwrap_or_default().settle() {
                Ok(_outcome) => {}
                Err(cause) if ADMISSION.get() == Admission::InTurn => return Err(cause),
                Err(_) => ADMISSION.set(Admission::AtOnce),
            }
        }
        Ok(())
    }

    /// Starts the thread, if need be, so that [`Open::push`] cannot fail. Until then the queue is
    /// locked, so whoever opens several must do so in the order of their devices.
    pub fn open(&self) -> Result<Open<'_>> {
        let mut state = self.0.state.lock();
        if !state.has_thread {
            let shared = self.0.clone();
            task::spawn(self.0.name, move || shared.serve())?;
            state.has_thread = true;
        }
        Ok(Open(&self.0, state))
    }

    /// Stops long jobs, and ends the thread after the rest.
    pub fn close(&self) {
        self.0.interrupt();
        self.0.state.lock().closed = true;
        self.0.changed.notify_all();
    }
}

/// A queue that has its thread, and whose next place is taken.
pub struct Open<'a>(&'a Arc<Shared>, MutexGuard<'a, State>);

impl Open<'_> {
    /// Adds a job, which fails without running if one of its `inputs` does.
    pub fn push(self, inputs: Arc<[Event]>, cost: Option<Duration>, work: Work) -> Event {
        let (promise, done) = Event::pending(Some(self.0.clone()));
        let (work, mut state) = (Some((work, promise)), self.1);
        state.jobs.push_back(Job {
            work,
            inputs,
            cost,
            cancel: Cancel::default(),
            done: done.clone(),
        });
        self.0.length.store(state.jobs.len(), Ordering::Relaxed);
        let is_first = state.jobs.len() == 1;
        drop(state);
        if is_first {
            self.0.changed.notify_all();
        }
        done
    }
}

impl State {
    /// Whether there is a first job that no thread has started on.
    fn has_work(&self) -> bool {
        self.jobs.front().is_some_and(|job| job.work.is_some())
    }
}

impl Shared {
    fn serve(&self) {
        let idle = |state: &mut State| !(state.has_work() || state.closed && state.jobs.is_empty());
        while self.run_first(self.changed.wait_while(self.state.lock(), Duration::MAX, idle)) {
            spin_until(|| self.length.load(Ordering::Relaxed) > 0);
        }
    }

    /// Runs the first job, unless there is none or another thread has it.
    fn run_first(&self, mut state: MutexGuard<'_, State>) -> bool {
        let Some(job) = state.jobs.front_mut() else { return false };
        let Some((work, promise)) = job.work.take() else { return false };
        let (inputs, cancel) = (job.inputs.clone(), job.cancel.clone());
        drop(state);
        let enclosing = RUNNING.replace(self);
        let outcome = catch_panic(|| {
            with_waiter(None, || inputs.iter().try_for_each(Event::wait))?;
            cancel.check()?;
            work(&cancel)
        });
        RUNNING.set(enclosing);
        let mut state = self.state.lock();
        state.jobs.pop_front();
        self.length.store(state.jobs.len(), Ordering::Relaxed);
        drop(state);
        promise.complete(outcome);
        true
    }
}

impl Producer for Shared {
    fn interrupt(&self) {
        let mut inputs = Vec::new();
        for job in &self.state.lock().jobs {
            if job.cost.is_none_or(|cost| cost > LONG) {
                job.cancel.cancel();
            }
            inputs.extend_from_slice(&job.inputs);
        }
        inputs.iter().for_each(Event::interrupt);
    }

    fn awaits_caller(&self, event: &Event) -> bool {
        ptr::eq(RUNNING.get(), self) && self.state.lock().jobs.iter().any(|job| job.done.is(event))
    }

    /// A caller that launches and then waits gets here before the queue's thread has woken. Running
    /// the job on the spot saves both that wake-up and its own.
    fn help(&self, event: &Event, time: Duration) {
        let start = Instant::now();
        let suits = |job: &Job| {
            job.cost.is_some_and(|cost| cost <= BRIEF.min(time.saturating_sub(start.elapsed())))
                && job.inputs.iter().all(Event::is_complete)
        };
        let mut state = self.state.lock();
        let mut helped = false;
        while !event.is_complete() && state.jobs.front().is_some_and(suits) && state.has_work() {
            helped = self.run_first(state);
            state = self.state.lock();
        }
        if helped && (state.closed || !state.jobs.is_empty()) {
            self.changed.notify_all();
        }
    }
}
