//! loom's types, and what it lacks of the standard ones.

pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult};
use std::time::Duration;

pub use loom::sync::MutexGuard;
use loom::sync::atomic::{AtomicBool, Ordering};

pub mod atomic {
    pub use loom::sync::atomic::*;

    /// loom may order a store between the read and the write of another thread's swap, which no
    /// machine does. So stores are swaps here.
    #[derive(Default)]
    pub struct AtomicU64(loom::sync::atomic::AtomicU64);

    impl AtomicU64 {
        pub fn load(&self, order: Ordering) -> u64 {
            self.0.load(order)
        }

        pub fn swap(&self, value: u64, order: Ordering) -> u64 {
            self.0.swap(value, order)
        }

        pub fn store(&self, value: u64, order: Ordering) {
            self.0.swap(value, order);
        }
    }
}

/// loom's has no constant constructor, so it is made at its first use.
#[derive(Debug)]
pub struct Mutex<T> {
    first: std::sync::Mutex<Option<T>>,
    made: std::sync::OnceLock<loom::sync::Mutex<T>>,
}

impl<T> Mutex<T> {
    pub const fn new(value: T) -> Self {
        Self { first: std::sync::Mutex::new(Some(value)), made: std::sync::OnceLock::new() }
    }

    fn made(&self) -> &loom::sync::Mutex<T> {
        let make = || loom::sync::Mutex::new(self.first.lock().unwrap().take().unwrap());
        self.made.get_or_init(make)
    }

    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.made().lock()
    }

    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        self.made().try_lock()
    }

    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.made();
        self.made.get_mut().unwrap().get_mut()
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

/// Its waits never time out, so a lost notice shows as a deadlock.
#[derive(Debug, Default)]
pub struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub fn wait_timeout_while<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        _: Duration,
        mut pending: impl FnMut(&mut T) -> bool,
    ) -> LockResult<(MutexGuard<'a, T>, ())> {
        while pending(&mut guard) {
            guard = self.0.wait(guard).unwrap();
        }
        Ok((guard, ()))
    }

    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// For one writer. As in the standard one, a reader may miss a value that nothing orders before it.
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    is_set: AtomicBool,
}

impl<T> OnceLock<T> {
    #[expect(clippy::new_without_default)]
    pub fn new() -> Self {
        Self { value: std::sync::OnceLock::new(), is_set: AtomicBool::new(false) }
    }

    pub fn get(&self) -> Option<&T> {
        self.is_set.load(Ordering::Acquire).then(|| self.value.get().unwrap())
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        let value = self.value.get_or_init(make);
        self.is_set.store(true, Ordering::Release);
        value
    }
}
