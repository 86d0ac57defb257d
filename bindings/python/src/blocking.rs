//! The one way to block from Python.

use std::cell::Cell;
use std::time::Duration;

use ferrule::{Error, Event};
use ferrule_core::sync::Mutex;
use ferrule_core::{catch_panic, with_waiter};
use pyo3::prelude::*;

use crate::error::exception;
use crate::held::{collect_garbage, deferring};

/// The longest that a signal goes unnoticed.
pub const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

/// Calls `attempt` without the GIL until it has a value, and runs signal handlers in between.
///
/// `attempt` may block for about as long as it is told. If a handler raises, as on Ctrl-C, so does
/// this.
pub fn block<T: Send>(
    py: Python<'_>,
    mut attempt: impl FnMut(Duration) -> Option<T> + Send,
) -> PyResult<T> {
    loop {
        if let Some(value) = py.detach(|| attempt(SIGNAL_INTERVAL)) {
            return Ok(value);
        }
        py.check_signals()?;
    }
}

thread_local! {
    /// What a signal handler raised, on its way out through the runtime.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

fn wait_for(event: &Event) -> ferrule::Result<()> {
    let attempt = |time| deferring(|| event.wait_timeout(time).map(drop));
    Python::attach(|py| block(py, attempt)).map_err(|raised| {
        event.interrupt();
        RAISED.set(Some(raised));
        Error::cancelled("the wait was interrupted")
    })
}

/// Calls into the runtime. The GIL is kept unless it has to wait, which it does through [`block`].
/// An exception from a signal handler interrupts the work that it waited for.
#[inline]
pub fn call<T>(py: Python<'_>, work: impl FnOnce() -> ferrule::Result<T>) -> PyResult<T> {
    call_raising(py, exception, work)
}

/// Like [`call`], with another exception for the runtime's errors.
#[inline]
pub fn call_raising<T>(
    py: Python<'_>,
    raise: fn(Error) -> PyErr,
    work: impl FnOnce() -> ferrule::Result<T>,
) -> PyResult<T> {
    let outcome = with_waiter(Some(wait_for), || catch_panic(work));
    let outcome = outcome.map_err(|error| RAISED.take().unwrap_or_else(|| raise(error)));
    collect_garbage(py);
    outcome
}

/// Calls a part of the runtime that never waits but copies `bytes`, without the GIL if they are many.
pub fn call_copying<T: Send>(
    py: Python<'_>,
    bytes: usize,
    work: impl FnOnce() -> ferrule::Result<T> + Send,
) -> ferrule::Result<T> {
    const MANY_BYTES: usize = 1 << 20;
    let work = || with_waiter(None, || catch_panic(work));
    let outcome = if bytes < MANY_BYTES { work() } else { py.detach(work) };
    collect_garbage(py);
    outcome
}

/// A wait that polls for signals itself and may call Python, as making a group does. It carries an
/// exception through the runtime, which knows only its own errors.
#[derive(Default)]
pub struct Setup(Mutex<Option<PyErr>>);

impl Setup {
    /// Runs `work` without the GIL. If it fails after Python raised, that is what is raised.
    pub fn run<T: Send>(
        py: Python<'_>,
        work: impl FnOnce(&Self) -> ferrule::Result<T> + Send,
    ) -> PyResult<T> {
        let setup = Self::default();
        let outcome = py.detach(|| deferring(|| catch_panic(|| work(&setup))));
        collect_garbage(py);
        outcome.map_err(|error| match setup.0.lock().take() {
            Some(raised) if error == Self::raised() => raised,
            _ => exception(error),
        })
    }

    fn raised() -> Error {
        Error::cancelled("Python raised an exception")
    }

    /// Runs Python code from within the work.
    pub fn call<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> ferrule::Result<T> {
        Python::attach(|py| {
            work(py).map_err(|raised| {
                *self.0.lock() = Some(raised);
                Self::raised()
            })
        })
    }

    pub fn check_signals(&self) -> ferrule::Result<()> {
        self.call(|py| py.check_signals())
    }
}
