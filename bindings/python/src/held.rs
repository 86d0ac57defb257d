//! Letting go of Python's memory from any thread. Native threads never take the GIL: they queue.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use ferrule_core::sync::Mutex;
use pyo3::prelude::*;

type Owner = Box<dyn Send + Sync>;

static GARBAGE: Mutex<Vec<Owner>> = Mutex::new(Vec::new());
static HAS_GARBAGE: AtomicBool = AtomicBool::new(false);

thread_local! {
    static DEFERRING: Cell<bool> = const { Cell::new(false) };
}

/// An owner whose destructor needs the GIL.
struct Held(Option<Owner>);

/// Wraps an owner whose destructor needs the GIL in one that any thread may drop.
pub fn hold(owner: impl Send + Sync + 'static) -> Owner {
    Box::new(Held(Some(Box::new(owner))))
}

impl Drop for Held {
    fn drop(&mut self) {
        // SAFETY: this may be asked on any thread, at any time, with or without the GIL.
        let is_native = unsafe { pyo3::ffi::PyGILState_GetThisThreadState() }.is_null();
        if is_native || DEFERRING.get() {
            GARBAGE.lock().extend(self.0.take());
            HAS_GARBAGE.store(true, Ordering::Release);
        } else {
            Python::try_attach(|_| self.0 = None);
        }
    }
}

/// Runs `work` as a native thread would, since it may take a turn at a device's queue.
pub fn deferring<T>(work: impl FnOnce() -> T) -> T {
    let before = DEFERRING.replace(true);
    let value = work();
    DEFERRING.set(before);
    value
}

/// Lets go of the arrays that background work has finished with. Every call into ferrule that can
/// wait or launch also does.
#[pyfunction]
#[inline]
pub fn collect_garbage(_py: Python<'_>) {
    if HAS_GARBAGE.load(Ordering::Relaxed) && HAS_GARBAGE.swap(false, Ordering::Acquire) {
        // Destructors may come back here, so not under the lock.
        let garbage = std::mem::take(&mut *GARBAGE.lock());
        drop(garbage);
    }
}
