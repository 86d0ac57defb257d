//! Where buffers and executables were made.

use std::sync::atomic::{AtomicBool, Ordering};

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

static ENABLED: AtomicBool = AtomicBool::new(false);

/// Tells whether tracebacks are kept, after setting that if a value is given.
#[pyfunction]
#[pyo3(signature = (enabled=None))]
pub fn tracebacks_enabled(enabled: Option<bool>) -> bool {
    enabled.inspect(|&enabled| ENABLED.store(enabled, Ordering::Relaxed));
    ENABLED.load(Ordering::Relaxed)
}

/// The `Traceback` of this call, if they are kept.
#[inline]
pub fn capture(py: Python<'_>) -> PyResult<Option<Bound<'_, PyAny>>> {
    static TRACEBACK: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if !ENABLED.load(Ordering::Relaxed) {
        return Ok(None);
    }
    TRACEBACK.import(py, "ferrule", "Traceback")?.call_method0("get_traceback").map(Some)
}
