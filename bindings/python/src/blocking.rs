//! The one way to block from Python.

use std::time::Duration;

use pyo3::prelude::*;

/// The longest that a signal goes unnoticed.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);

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
