//! Clients of PJRT plugins, and `ferrule.TpuDevice`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrule::{Attribute, Code, Error, KeyValueStore, PluginOptions, Result, TpuDevice};
use ferrule_core::{Cancel, run_interruptibly};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyList, PyString, PyTuple};

use crate::blocking::call;
use crate::client::{PyClient, count};
use crate::coordination::Node;
use crate::device::PyDevice;

/// One core of a TPU.
#[pyclass(frozen, extends = PyDevice, name = "TpuDevice", module = "ferrule")]
pub struct PyTpuDevice(pub TpuDevice);

#[pymethods]
impl PyTpuDevice {
    /// Where its chip is in the slice.
    #[getter]
    fn coords(&self) -> &[i64] {
        self.0.coords()
    }

    /// Which of its chip's cores it is.
    #[getter]
    fn core_on_chip(&self) -> i64 {
        self.0.core_on_chip()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.0)
    }
}

/// The coordinator's keys, whose waits end once the user has given up on the client.
struct Store(Py<Node>, Cancel);

impl KeyValueStore for Store {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        KeyValueStore::set(&self.0.get().0, key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        const SLICE: Duration = Duration::from_millis(500);
        let start = Instant::now();
        loop {
            self.1.check()?;
            let left = timeout.saturating_sub(start.elapsed());
            match KeyValueStore::get(&self.0.get().0, key, left.min(SLICE)) {
                Err(why) if why.code() == Code::DeadlineExceeded && left > SLICE => {}
                Err(why) if why.code() == Code::DeadlineExceeded => {
                    return Err(Error::deadline_exceeded(format!(
                        "no key {key} after {timeout:?}"
                    )));
                }
                outcome => return outcome,
            }
        }
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        KeyValueStore::try_get(&self.0.get().0, key)
    }
}

fn option(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Attribute> {
    let converted = if let Ok(flag) = value.cast::<PyBool>() {
        Ok(Attribute::Flag(flag.is_true()))
    } else if value.is_instance_of::<PyString>() {
        value.extract().map(Attribute::Text)
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        value.extract().map(Attribute::Integers)
    } else if value.hasattr("__index__")? {
        value.extract().map(Attribute::Integer)
    } else {
        value.extract().map(Attribute::Float)
    };
    converted.map_err(|why| {
        if why.is_instance_of::<PyOverflowError>(value.py()) {
            return PyOverflowError::new_err(format!("the option {name:?} does not fit 64 bits"));
        }
        PyTypeError::new_err(format!(
            "the option {name:?} must be a str, bool, int, float or list of ints, not {value:?}"
        ))
    })
}

#[pyfunction]
fn plugin_client<'py>(
    py: Python<'py>,
    path: PathBuf,
    values: Vec<(String, Bound<'py, PyAny>)>,
    asynchronous: bool,
    node: Option<Py<Node>>,
) -> PyResult<Bound<'py, PyClient>> {
    let mut options = PluginOptions::default();
    options.asynchronous = asynchronous;
    for (name, value) in values {
        options.values.push((name.clone(), option(&name, &value)?));
    }
    let make = move |cancel: &Cancel| {
        options.store = node.map(|node| Arc::new(Store(node, cancel.clone())) as _);
        // SAFETY: the user named this library to have its code run, as an import would.
        unsafe { ferrule::get_plugin_client(path, &options) }
    };
    PyClient::wrap_plugin(py, call(py, || run_interruptibly("ferrule-plugin", make))?)
}

#[pyfunction]
fn tpu_client(
    py: Python<'_>,
    limit: i64,
    packaged: Option<PathBuf>,
) -> PyResult<Bound<'_, PyClient>> {
    let limit = count("max_inflight_computations", limit)?;
    let make = move |_: &Cancel| ferrule::tpu_client(limit, packaged);
    PyClient::wrap_plugin(py, call(py, || run_interruptibly("ferrule-plugin", make))?)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyTpuDevice>()?;
    module.add_function(wrap_pyfunction!(plugin_client, module)?)?;
    module.add_function(wrap_pyfunction!(tpu_client, module)?)
}
