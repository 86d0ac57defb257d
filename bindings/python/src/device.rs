//! `ferrule.Device`.

use std::collections::BTreeMap;

use ferrule::{Attribute, Device};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;

use crate::buffer::PyBuffer;
use crate::client::PyClient;
use crate::error::OrRaise;
use crate::host;

/// One place where buffers live and programs run. A back end's own attributes are read by name.
#[pyclass(frozen, subclass, weakref, name = "Device", module = "ferrule")]
pub struct PyDevice {
    pub device: Device,
    /// The client that it belongs to.
    #[pyo3(get)]
    pub client: Py<PyClient>,
}

#[pymethods]
impl PyDevice {
    /// Its number among the client's devices.
    #[getter]
    fn id(&self) -> usize {
        self.device.id()
    }

    /// The number of the process that has it.
    #[getter]
    fn process_index(&self) -> usize {
        self.device.process_index()
    }

    /// Another name for `process_index`.
    #[getter]
    fn host_id(&self) -> usize {
        self.process_index()
    }

    /// Another name for `process_index`.
    #[getter]
    fn task_id(&self) -> usize {
        self.process_index()
    }

    /// The back end's name.
    #[getter]
    fn platform(&self) -> &str {
        self.device.client().platform()
    }

    /// The model.
    #[getter]
    fn device_kind(&self) -> &str {
        self.device.kind()
    }

    /// Its buffers that are neither dropped, deleted nor donated, the newest first.
    fn live_buffers<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyAny>> {
        PyBuffer::objects(py, self.device.live_buffers())
    }

    /// How much of its memory is in use. Memory shared with other libraries' arrays is not counted.
    fn memory_stats(&self) -> PyResult<BTreeMap<&'static str, usize>> {
        let stats = self.device.memory_stats().or_raise()?;
        Ok(BTreeMap::from([
            ("bytes_in_use", stats.bytes_in_use),
            ("peak_bytes_in_use", stats.peak_bytes_in_use),
            ("pool_bytes", stats.pool_bytes),
            ("bytes_limit", stats.bytes_limit),
            ("num_allocs", stats.num_allocs),
        ]))
    }

    /// Copy an array, or nested tuples of them, into the queue that `ops.InfeedWithToken` reads.
    /// This waits while the queue is full.
    fn transfer_to_infeed(slf: &Bound<'_, Self>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        host::module(slf.py())?.call_method1("transfer_to_infeed", (slf, value)).map(drop)
    }

    /// Wait for the next value from `ops.OutfeedWithToken`, which must have this `Shape`.
    fn transfer_from_outfeed<'py>(
        slf: &Bound<'py, Self>,
        shape: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        host::module(slf.py())?.call_method1("transfer_from_outfeed", (slf, shape))
    }

    fn __getattr__(&self, py: Python<'_>, name: &str) -> PyResult<Py<PyAny>> {
        match self.device.attributes().find(|(each, _)| *each == name) {
            Some((_, Attribute::Integer(number))) => number.into_py_any(py),
            Some((_, Attribute::Text(text))) => text.into_py_any(py),
            Some((_, Attribute::Integers(numbers))) => numbers.into_py_any(py),
            Some((_, Attribute::Float(number))) => number.into_py_any(py),
            Some((_, Attribute::Flag(flag))) => flag.into_py_any(py),
            _ => {
                Err(PyAttributeError::new_err(format!("{} has no attribute {name:?}", self.device)))
            }
        }
    }

    fn __str__(&self) -> String {
        self.device.to_string()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.device)
    }
}
