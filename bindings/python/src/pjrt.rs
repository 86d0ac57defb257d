//! What the PJRT plugin needs of Python when JAX is its caller: callbacks, the GIL and signals.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::time::Duration;

use ferrule::{CustomCallArguments, Error, Event, Result};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyString};

use crate::blocking::{SIGNAL_INTERVAL, block};
use crate::host;

static DISPATCH: OnceLock<Py<PyAny>> = OnceLock::new();

/// Has the plugin's clients run callbacks through `dispatch(key, operands)`, which returns the
/// results as bytes, or else a string that says why it failed.
#[pyfunction]
pub fn serve_pjrt_callbacks(dispatch: Py<PyAny>) {
    DISPATCH.get_or_init(|| dispatch);
    let callback_target = "ferrule_python_callback";
    ferrule_pjrt::set_host(ferrule_pjrt::Host { waiter, callback_target, callback });
}

fn callback(call: CustomCallArguments<'_, '_>) -> Result<()> {
    let internal = |error: PyErr| Error::internal(error.to_string());
    let run = |py: Python<'_>| {
        let dispatch = DISPATCH.get().expect("it is set before the host").bind(py);
        let operands: Vec<_> = call.operands.iter().map(|it| PyBytes::new(py, it.bytes)).collect();
        let arguments = (PyBytes::new(py, call.config), operands).into_pyobject(py);
        let reply = arguments.and_then(|it| host::call_back(dispatch, &it)).map_err(internal)?;
        if let Ok(why) = reply.cast::<PyString>() {
            return Err(Error::internal(why.to_string_lossy()));
        }
        let values: Vec<Bound<'_, PyBytes>> = reply.extract().map_err(internal)?;
        let sizes = values.iter().map(|value| value.as_bytes().len());
        if !sizes.eq(call.results.iter().map(|result| result.bytes.len())) {
            return Err(Error::internal("the callback's results are not those of its op"));
        }
        for (result, value) in call.results.iter_mut().zip(&values) {
            result.bytes.copy_from_slice(value.as_bytes());
        }
        Ok(())
    };
    host::attach(run)
}

/// Waits inside a call from jaxlib, which may or may not have released the GIL.
fn waiter(event: &Event) -> Result<()> {
    // SAFETY: this may be asked on any thread, at any time, with or without the GIL.
    let is_native = unsafe { ffi::PyGILState_GetThisThreadState() }.is_null();
    // Nearly always it has, so most waits end without taking it.
    if is_native || event.wait_timeout(SIGNAL_INTERVAL).is_some() {
        return Ok(());
    }
    let wait = |py: Python<'_>| {
        block(py, |time: Duration| event.wait_timeout(time).map(drop)).map_err(|raised| {
            raise_soon(raised);
            Error::cancelled("the wait was interrupted")
        })
    };
    Python::try_attach(wait).unwrap_or(Ok(()))
}

/// The C API has no way to pass on what a signal handler raised, so Python raises it by itself as
/// soon as it runs again.
fn raise_soon(raised: PyErr) {
    extern "C" fn raise(raised: *mut c_void) -> c_int {
        // SAFETY: Python makes this call once, with the GIL, and with the box below.
        unsafe { Box::from_raw(raised.cast::<PyErr>()).restore(Python::assume_attached()) };
        -1
    }
    // SAFETY: this may be called at any time. If Python's queue is full, the error leaks.
    unsafe { ffi::Py_AddPendingCall(Some(raise), Box::into_raw(Box::new(raised)).cast()) };
}
