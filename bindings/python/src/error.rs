//! The one place where errors become exceptions.

use ferrule::Error;
use pyo3::prelude::*;

pyo3::import_exception!(ferrule._errors, XlaRuntimeError);
pyo3::import_exception!(ferrule._errors, ExchangeError);

/// The `XlaRuntimeError` for an error.
pub fn exception(error: Error) -> PyErr {
    XlaRuntimeError::new_err(error.to_string())
}

/// An `XlaRuntimeError` that is also the `BufferError` that DLPack and the buffer protocol ask for.
pub fn exchange_exception(error: Error) -> PyErr {
    ExchangeError::new_err(error.to_string())
}

/// Turns a failure into an `XlaRuntimeError`.
pub trait OrRaise<T> {
    /// The value, or the exception.
    fn or_raise(self) -> PyResult<T>;
}

impl<T> OrRaise<T> for ferrule::Result<T> {
    fn or_raise(self) -> PyResult<T> {
        self.map_err(exception)
    }
}
