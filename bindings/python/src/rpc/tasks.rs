//! Handing tasks to Python's threads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use ferrule_rpc::{Agent, Assignment, Message, Request, Task};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use super::payload::{RpcCall, RpcReference, python_object, wrap_blobs, wrap_references};
use crate::error::exception;

/// How long threads with a task have waited for the GIL.
#[derive(Default)]
pub struct GilWaits {
    pub is_measured: AtomicBool,
    pub count: AtomicU64,
    pub nanoseconds: AtomicU64,
}

/// Blocks until this thread has a task, or is to end.
pub fn next(py: Python<'_>, agent: &Agent, waits: &GilWaits) -> Option<Assignment> {
    loop {
        if let Some(assignment) = agent.take_task() {
            return Some(assignment);
        }
        let is_measured = || waits.is_measured.load(Relaxed);
        if let Some(since) =
            py.detach(|| agent.await_task().then(|| is_measured().then(Instant::now)))?
        {
            waits.count.fetch_add(1, Relaxed);
            waits.nanoseconds.fetch_add(since.elapsed().as_nanos() as u64, Relaxed);
        }
    }
}

/// The number of the function that runs the task, in `ferrule/rpc/_agent.py`, and its arguments.
pub fn describe(py: Python<'_>, task: Task) -> PyResult<(u8, Py<PyAny>)> {
    Ok(match task {
        Task::Serve(Request { from, call, creates, message: Message { blobs, references } }) => {
            let blobs = match blobs {
                Ok(blobs) => wrap_blobs(blobs).into_py_any(py)?,
                Err(cause) => exception(cause).into_value(py).into_any(),
            };
            (0, (from.0, call, creates, blobs, wrap_references(references)).into_py_any(py)?)
        }
        Task::Settle(call, listener) => {
            (1, (python_object(listener), RpcCall(call)).into_py_any(py)?)
        }
        Task::Orphan(reference) => (2, (RpcReference(reference),).into_py_any(py)?),
        Task::Mourn { member, cause, is_sudden } => {
            (3, (member.id.0, cause.message(), is_sudden).into_py_any(py)?)
        }
        // A destructor may block, so it too runs as a task, after any spare thread has started.
        Task::Free(value) => (4, (super::payload::cell_of(py, &value),).into_py_any(py)?),
    })
}
