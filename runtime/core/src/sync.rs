//! Locks whose whole state is their own, so that new ones work in a forked child.
//!
//! `parking_lot` lists every sleeping thread in one global table. A child inherits those entries
//! but not the stacks that they point into, and crashes when one of its own threads goes to sleep.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{self, PoisonError, TryLockError};
use std::time::Duration;

pub use std::sync::MutexGuard;

/// The standard mutex without poisoning: a panic is reported to its caller, and work goes on.
#[derive(Debug, Default)]
pub struct Mutex<T>(sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(sync::Mutex::new(value))
    }

    /// Blocks until this thread has the value.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The value, unless another thread has it.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The value, which nothing else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.0.get_mut().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The standard condition variable, which makes no system call unless a thread is asleep on it.
#[derive(Debug, Default)]
pub struct Condvar {
    inner: sync::Condvar,
    /// Changed only under the mutex, which orders it with the change that a notice tells of.
    sleepers: AtomicUsize,
}

impl Condvar {
    /// Sleeps while `pending` holds, for `timeout` at most. `Duration::MAX` means for ever.
    pub fn wait_while<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        timeout: Duration,
        pending: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.sleepers.fetch_add(1, Relaxed);
        let woken = self.inner.wait_timeout_while(guard, timeout, pending);
        self.sleepers.fetch_sub(1, Relaxed);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Wakes every sleeper. Take the mutex between the change and this, or make the change under it.
    #[inline]
    pub fn notify_all(&self) {
        if self.sleepers.load(Relaxed) > 0 {
            self.inner.notify_all();
        }
    }
}
