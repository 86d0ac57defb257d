//! Completion, and the failures that travel with it.

use std::any::Any;
use std::cell::Cell;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use crate::sync::{Condvar, Mutex};
use crate::{Error, ForkGuard, Result};

/// How long a thread polls before it sleeps. Any longer takes a core from the kernels.
const SPIN: Duration = Duration::from_micros(20);

/// The most work that a thread which is not waiting takes on.
const HELP: Duration = Duration::from_millis(10);

/// Polls `done` for a few microseconds, and tells whether it came true.
pub(crate) fn spin_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > SPIN {
            return false;
        }
        (0..8).for_each(|_| std::hint::spin_loop());
    }
    true
}

/// The end of some work: success, or an error. Clones share it, and it can be awaited.
#[derive(Clone, Default)]
pub struct Event(Option<Arc<State>>);

struct State {
    outcome: OnceLock<Result<()>>,
    wakers: Mutex<Vec<Waker>>,
    completed: Condvar,
    producer: Option<Arc<dyn Producer>>,
    interrupted: AtomicBool,
    process: ForkGuard,
}

/// What an event's waiters can ask of the work behind it.
pub trait Producer: Send + Sync {
    /// Stops work that might never end. The event still completes, perhaps with `CANCELLED`.
    fn interrupt(&self);

    /// Lets a waiter do work towards `event`, for about `time`, instead of sleeping through it.
    fn help(&self, _event: &Event, _time: Duration) {}

    /// Whether `event` cannot complete until this thread has returned from a host callback.
    fn awaits_caller(&self, _event: &Event) -> bool {
        false
    }

    /// A device's own marker, which its other streams can wait for without the host.
    fn fence(&self) -> Option<&dyn Any> {
        None
    }
}

/// The right to complete an [`Event`]. Dropping it fails the event, so that no waiter hangs.
pub struct Promise(Arc<State>);

/// Blocks until an event is complete, or fails to say that the thread gave up.
pub type Waiter = fn(&Event) -> Result<()>;

thread_local! {
    static WAITER: Cell<Option<Waiter>> = const { Cell::new(None) };
}

/// Runs `work`, whose every [`Event::wait`] on this thread blocks through `waiter`.
///
/// This is how a language binding releases its lock and sees signals in any call.
#[inline]
pub fn with_waiter<T>(waiter: Option<Waiter>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Waiter>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WAITER.set(self.0);
        }
    }
    let _restore = Restore(WAITER.replace(waiter));
    work()
}

impl Event {
    /// An event that has succeeded. It allocates nothing.
    pub const fn ready() -> Self {
        Self(None)
    }

    /// An event that has this outcome.
    pub fn completed(outcome: Result<()>) -> Self {
        if outcome.is_ok() {
            return Self::ready();
        }
        let (promise, event) = Self::pending(None);
        promise.complete(outcome);
        event
    }

    /// An event that the promise will complete.
    #[doc(hidden)]
    pub fn pending(producer: Option<Arc<dyn Producer>>) -> (Promise, Self) {
        let state = Arc::new(State {
            outcome: OnceLock::new(),
            wakers: Mutex::default(),
            completed: Condvar::default(),
            producer,
            interrupted: AtomicBool::new(false),
            process: ForkGuard::new(),
        });
        (Promise(state.clone()), Self(Some(state)))
    }

    /// The outcome, if there is one yet.
    #[inline]
    pub fn outcome(&self) -> Option<Result<()>> {
        let Some(state) = &self.0 else { return Some(Ok(())) };
        state.outcome.get().cloned().or_else(|| state.process.check().err().map(Err))
    }

    /// Whether the work has ended, well or badly.
    #[inline]
    pub fn is_complete(&self) -> bool {
        self.outcome().is_some()
    }

    /// Blocks until the work has ended, and gives its outcome.
    #[inline]
    pub fn wait(&self) -> Result<()> {
        match self.outcome() {
            Some(outcome) => outcome,
            None => self.settle()?,
        }
    }

    /// Like [`wait`](Self::wait), but tells a [`Waiter`] that gave up (the outer error) from work
    /// that failed (the inner one).
    #[doc(hidden)]
    pub fn settle(&self) -> Result<Result<()>> {
        self.check_reachable()?;
        if let Some(waiter) = WAITER.get() {
            with_waiter(None, || waiter(self))?;
        }
        loop {
            if let Some(outcome) = self.wait_timeout(Duration::MAX) {
                return Ok(outcome);
            }
        }
    }

    /// Refuses a wait that could never end.
    pub(crate) fn check_reachable(&self) -> Result<()> {
        let producer = self.0.as_ref().and_then(|state| state.producer.as_ref());
        if producer.is_some_and(|producer| producer.awaits_caller(self)) {
            return Err(Error::failed_precondition(
                "a host callback cannot use the results of its own launch, or of a later one on \
                 the same device",
            ));
        }
        Ok(())
    }

    /// Whether both are the same pending or failed event.
    pub(crate) fn is(&self, other: &Self) -> bool {
        self.0.as_ref().zip(other.0.as_ref()).is_some_and(|(a, b)| Arc::ptr_eq(a, b))
    }

    /// Blocks for about `timeout` at most, and gives the outcome if there is one by then.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<()>> {
        let Some(state) = self.0.as_deref().filter(|_| !self.is_complete()) else {
            return self.outcome();
        };
        let start = Instant::now();
        if let Some(producer) = &state.producer {
            producer.help(self, timeout);
        }
        if !spin_until(|| state.outcome.get().is_some()) {
            let left = timeout.saturating_sub(start.elapsed());
            let pending = |_: &mut Vec<Waker>| state.outcome.get().is_none();
            drop(state.completed.wait_while(state.wakers.lock(), left, pending));
        }
        self.outcome()
    }

    /// Does what brief work towards the event this thread can, as a waiter would, but never sleeps.
    #[doc(hidden)]
    pub fn help(&self) {
        if let Some(producer) = self.0.as_ref().and_then(|state| state.producer.as_ref())
            && !self.is_complete()
        {
            producer.help(self, HELP);
        }
    }

    /// Asks long or endless work that this event waits for to stop, which fails it with
    /// `CANCELLED`. Short work runs to its end, so that its results are kept.
    pub fn interrupt(&self) {
        if let Some(state) = &self.0
            && let Some(producer) = &state.producer
            && !self.is_complete()
            // Producers pass this on to their inputs, which may lead back here.
            && !state.interrupted.swap(true, Ordering::Relaxed)
        {
            producer.interrupt();
        }
    }

    /// Gives the outcome to `callback`: now, or else on the thread that completes the event. It is
    /// for the runtime's own brief steps, which never wait, and not for users' code.
    #[doc(hidden)]
    pub fn on_complete(&self, callback: impl FnOnce(Result<()>) + Send + 'static) {
        struct Callback<F>(Mutex<Option<(Event, F)>>);
        impl<F: FnOnce(Result<()>)> Wake for Callback<F> {
            fn wake(self: Arc<Self>) {
                let taken = self.0.lock().take();
                if let Some((event, callback)) = taken {
                    callback(event.wait());
                }
            }
        }
        let waker = Waker::from(Arc::new(Callback(Mutex::new(Some((self.clone(), callback))))));
        if Pin::new(&mut self.clone()).poll(&mut Context::from_waker(&waker)).is_ready() {
            waker.wake();
        }
    }

    /// The [`Producer::fence`] of the work.
    #[doc(hidden)]
    pub fn fence(&self) -> Option<&dyn Any> {
        self.0.as_ref()?.producer.as_ref()?.fence()
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(state) = self.0.as_deref().filter(|_| !self.is_complete()) {
            let mut wakers = state.wakers.lock();
            if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
        }
        self.outcome().map_or(Poll::Pending, Poll::Ready)
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.outcome()).finish()
    }
}

impl Promise {
    /// Ends the event and wakes its waiters.
    pub fn complete(self, outcome: Result<()>) {
        self.0.complete(outcome);
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        if self.0.outcome.get().is_none() {
            self.0.complete(Err(Error::aborted("the work was abandoned before it ended")));
        }
    }
}

impl State {
    fn complete(&self, outcome: Result<()>) {
        self.outcome.get_or_init(|| outcome);
        // Waiters look at the outcome under this lock, so none can miss the notice.
        let wakers = std::mem::take(&mut *self.wakers.lock());
        self.completed.notify_all();
        wakers.into_iter().for_each(Waker::wake);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Code;

    #[test]
    fn a_dropped_promise_fails_its_waiters() {
        let (promise, event) = Event::pending(None);
        assert_eq!(event.wait_timeout(Duration::from_millis(1)), None);
        let waiter = std::thread::spawn(move || event.wait());
        drop(promise);
        assert_eq!(waiter.join().unwrap().unwrap_err().code(), Code::Aborted);
    }

    #[test]
    fn completion_wakes_a_future() {
        struct Flag(AtomicBool);
        impl Wake for Flag {
            fn wake(self: Arc<Self>) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let flag = Arc::new(Flag(AtomicBool::new(false)));
        let waker = Waker::from(flag.clone());
        let mut context = Context::from_waker(&waker);
        let (promise, mut event) = Event::pending(None);
        assert_eq!(Pin::new(&mut event).poll(&mut context), Poll::Pending);
        promise.complete(Ok(()));
        assert!(flag.0.load(Ordering::Relaxed));
        assert_eq!(Pin::new(&mut event).poll(&mut context), Poll::Ready(Ok(())));
    }

    #[test]
    fn a_waiter_that_gives_up_leaves_the_event_pending() {
        let (_promise, event) = Event::pending(None);
        let outcome = with_waiter(Some(|_| Err(Error::cancelled("enough"))), || event.wait());
        assert_eq!(outcome.unwrap_err().code(), Code::Cancelled);
        assert!(!event.is_complete());
    }
}
