//! `ferrule.ShardedBuffer`.

use ferrule::Shape;
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyIndexError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::blocking::call;
use crate::buffer::PyBuffer;
use crate::dtype::dtype_of;

/// A result of `pmap`: an array whose entries along the first axis are each on their own device.
#[pyclass(frozen, weakref, sequence, module = "ferrule")]
pub struct ShardedBuffer {
    /// One or more, of one type.
    pub shards: Vec<Py<PyBuffer>>,
}

impl ShardedBuffer {
    pub fn whole(&self) -> Shape {
        let shard = self.shards[0].get().buffer.shape();
        shard.with_dims(&[&[self.shards.len()], shard.dims()].concat())
    }

    pub fn gather<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let shards = self.shards.iter().map(|shard| shard.get().fetch(py));
        py.import("numpy")?.call_method1("stack", (shards.collect::<PyResult<Vec<_>>>()?,))
    }
}

#[pymethods]
impl ShardedBuffer {
    /// The number of devices, and then the size of each axis on one.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.whole().dims())
    }

    /// The NumPy dtype of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype_of(py, self.whole().element())
    }

    /// The number of axes, with that of the devices.
    #[getter]
    fn ndim(&self) -> usize {
        self.whole().rank()
    }

    /// Each device's `Buffer`.
    #[getter]
    fn device_buffers(&self, py: Python<'_>) -> Vec<Py<PyBuffer>> {
        self.shards.iter().map(|shard| shard.clone_ref(py)).collect()
    }

    /// Wait for every device, raise the first failure, and return this array.
    fn block_until_ready(slf: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        let mut shards = slf.get().shards.iter();
        call(slf.py(), || shards.try_for_each(|shard| shard.get().buffer.block_until_ready()))?;
        Ok(slf)
    }

    /// Give up the memory on every device.
    fn delete(&self) {
        self.shards.iter().for_each(|shard| shard.get().buffer.delete());
    }

    fn __len__(&self) -> usize {
        self.shards.len()
    }

    fn __getitem__(&self, py: Python<'_>, index: isize) -> PyResult<Py<PyBuffer>> {
        let count = self.shards.len();
        let at = if index < 0 { count.wrapping_add_signed(index) } else { index as usize };
        let missing = || PyIndexError::new_err(format!("{count} devices have no shard {index}"));
        Ok(self.shards.get(at).ok_or_else(missing)?.clone_ref(py))
    }

    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.gather(py)?.is_truthy()
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(false) {
            return Err(PyValueError::new_err("the shards can be joined only by a copy"));
        }
        py.import("numpy")?.call_method1("asarray", (self.gather(py)?, dtype))
    }

    /// It comes back as one `Buffer`, which `pmap` splits again.
    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        Ok((py.import("ferrule._native")?.getattr("_unpickle_buffer")?, (self.gather(py)?,)))
    }

    fn __repr__(&self) -> String {
        format!("ShardedBuffer({})", self.whole())
    }
}
