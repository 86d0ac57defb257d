//! Calling back into Python while a group is being made: for the store, and for signals.

use std::time::Duration;

use ferrule::{Error, KeyValueStore, Result};
use ferrule_core::catch_panic;
use ferrule_core::sync::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::exception;
use crate::held::{collect_garbage, deferring};

/// Carries an exception through the runtime, which knows only its own errors.
#[derive(Default)]
pub struct Setup(Mutex<Option<PyErr>>);

impl Setup {
    /// Runs `work` without the GIL. If it fails after Python raised, that is what is raised.
    pub fn run<T: Send>(
        py: Python<'_>,
        work: impl FnOnce(&Self) -> Result<T> + Send,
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

    fn call<T>(&self, work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
        Python::attach(|py| {
            work(py).map_err(|raised| {
                *self.0.lock() = Some(raised);
                Self::raised()
            })
        })
    }

    pub fn check_signals(&self) -> Result<()> {
        self.call(|py| py.check_signals())
    }
}

/// One of the adapters in `ferrule/_stores.py`.
pub struct Store<'a>(pub &'a Setup, pub &'a Py<PyAny>);

impl KeyValueStore for Store<'_> {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.call(|py| self.1.call_method1(py, "set", (key, PyBytes::new(py, value))).map(drop))
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        let start = std::time::Instant::now();
        loop {
            if let Some(value) = self.try_get(key)? {
                return Ok(value);
            } else if start.elapsed() >= timeout {
                return Err(Error::deadline_exceeded(format!("no key {key} after {timeout:?}")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.call(|py| self.1.call_method1(py, "try_get", (key,))?.extract(py))
    }
}
