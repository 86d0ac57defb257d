//! A key-value store that is written in Python.

use std::time::Duration;

use ferrule::{Error, KeyValueStore, Result};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::blocking::Setup;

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
