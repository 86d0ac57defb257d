//! `ferrule.Buffer`.

use std::ffi::c_int;
use std::sync::atomic::Ordering::Relaxed;

use ferrule::dlpack::Ownership;
use ferrule::{Buffer, Error, HostBufferSemantics};
use numpy::PyArrayDescr;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::blocking::call;
use crate::client::{PyClient, default_client};
use crate::device::PyDevice;
use crate::dtype::dtype_of;
use crate::error::{OrRaise, exchange_exception};
use crate::executable::PyToken;
use crate::guard::{self, Route};
use crate::held::collect_garbage;
use crate::upload::upload;
use crate::{dlpack, traceback, view};

/// An immutable array on a device, perhaps still being computed.
#[pyclass(frozen, weakref, name = "Buffer", module = "ferrule")]
pub struct PyBuffer {
    pub buffer: Buffer,
    /// The client that made it.
    #[pyo3(get)]
    pub client: Py<PyClient>,
    /// Where it was made, if `Traceback.enabled` was true then.
    #[pyo3(get)]
    traceback: Option<Py<PyAny>>,
}

impl PyBuffer {
    /// Makes the one Python object for a new buffer.
    pub fn wrap<'py>(client: &Bound<'py, PyClient>, buffer: Buffer) -> PyResult<Bound<'py, Self>> {
        Self::wrap_traced(client, buffer, traceback::capture(client.py())?.as_ref())
    }

    /// Like [`wrap`](Self::wrap), for one of several buffers that share a traceback.
    #[inline]
    pub fn wrap_traced<'py>(
        client: &Bound<'py, PyClient>,
        buffer: Buffer,
        traceback: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, Self>> {
        let (py, client) = (client.py(), client.clone().unbind());
        let traceback = traceback.map(|traceback| traceback.clone().unbind());
        let object = Bound::new(py, Self { buffer, client, traceback })?;
        object.get().buffer.wrapper().store(object.as_ptr().cast(), Relaxed);
        Ok(object)
    }

    /// Its elements, for a caller that did not ask for a transfer by name.
    pub fn fetch<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        guard::check(py, Route::ToHost(self.buffer.device()), self.buffer.shape())?;
        view::to_numpy(py, &self.buffer)
    }

    /// The Python objects of those buffers that have one.
    pub fn objects(py: Python<'_>, buffers: Vec<Buffer>) -> Vec<Bound<'_, PyAny>> {
        let object = |buffer: &Buffer| {
            // SAFETY: the pointer is null unless the object lives: it is cleared, under the GIL that
            // we hold, as the first step of the object's end.
            unsafe { Bound::from_borrowed_ptr_or_opt(py, buffer.wrapper().load(Relaxed).cast()) }
        };
        buffers.iter().filter_map(object).collect()
    }
}

impl Drop for PyBuffer {
    fn drop(&mut self) {
        self.buffer.wrapper().store(std::ptr::null_mut(), Relaxed);
    }
}

#[pymethods]
impl PyBuffer {
    /// The size of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.buffer.shape().dims())
    }

    /// The NumPy dtype of the elements.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyArrayDescr>> {
        dtype_of(py, self.buffer.shape().element())
    }

    /// The number of axes.
    #[getter]
    fn ndim(&self) -> usize {
        self.buffer.shape().rank()
    }

    /// The number of elements.
    #[getter]
    fn size(&self) -> usize {
        self.buffer.shape().element_count()
    }

    /// The bytes that the elements take.
    #[getter]
    fn nbytes(&self) -> usize {
        self.buffer.shape().byte_size()
    }

    /// Where it lives.
    fn device<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDevice>> {
        PyClient::device(self.client.bind(py), self.buffer.device().id())
    }

    /// Wait for the elements, raise if the work behind them failed, and return this buffer.
    fn block_until_ready(slf: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        call(slf.py(), || slf.get().buffer.block_until_ready())?;
        Ok(slf)
    }

    /// Whether the work behind it has ended, well or badly.
    fn is_ready(&self, py: Python<'_>) -> PyResult<bool> {
        call(py, || Ok(self.buffer.ready()?.is_complete()))
    }

    /// Give up the memory. Launches and views that read it keep it until they end.
    fn delete(&self, py: Python<'_>) {
        self.buffer.delete();
        collect_garbage(py);
    }

    /// Whether it has been deleted or donated.
    fn is_deleted(&self) -> bool {
        self.buffer.is_deleted()
    }

    /// Start a copy to a device of any client.
    pub fn copy_to_device<'py>(&self, device: &Bound<'py, PyDevice>) -> PyResult<Bound<'py, Self>> {
        let (py, target) = (device.py(), device.get());
        let route = Route::Between(self.buffer.device(), &target.device);
        guard::check_explicit(py, route, self.buffer.shape())?;
        Self::wrap(target.client.bind(py), call(py, || self.buffer.copy_to_device(&target.device))?)
    }

    /// Start to fill the buffer that a descriptor from `make_cross_host_receive_buffers` stands for.
    ///
    /// If this buffer fails, so does that one. The process must live until the token is ready.
    fn copy_to_remote_device(&self, py: Python<'_>, descriptor: &[u8]) -> PyResult<PyToken> {
        call(py, || self.buffer.copy_to_remote_device(descriptor)).map(PyToken)
    }

    /// Start the transfer that `to_py` will need, if it needs one.
    fn copy_to_host_async(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.buffer.copy_to_host_async())
    }

    /// Wait for the elements and return a read-only NumPy array, with no copy on the CPU.
    fn to_py<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        guard::check_explicit(py, Route::ToHost(self.buffer.device()), self.buffer.shape())?;
        view::to_numpy(py, &self.buffer)
    }

    /// Wait for the elements and return their address, valid until the buffer is deleted or donated.
    fn unsafe_buffer_pointer(&self, py: Python<'_>) -> PyResult<usize> {
        call(py, || Ok(self.buffer.export()?.address().expose_provenance()))
    }

    /// The bytes that it takes on its device.
    fn on_device_size_in_bytes(&self) -> PyResult<usize> {
        self.buffer.ready().or_raise().map(|_| self.nbytes())
    }

    // Without these, every buffer is true, and `int` and `float` read its bytes as a numeral.
    fn __bool__(&self, py: Python<'_>) -> PyResult<bool> {
        self.fetch(py)?.is_truthy()
    }

    fn __int__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.fetch(py)?.call_method0("__int__")
    }

    fn __float__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.fetch(py)?.call_method0("__float__")
    }

    fn __complex__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.fetch(py)?.call_method0("__complex__")
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        dtype: Option<Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        view::raise_discarded(py)?;
        let array = self.fetch(py)?;
        match (dtype, copy) {
            (Some(dtype), _) if !self.dtype(py)?.eq(&dtype)? => match copy {
                Some(false) => Err(PyValueError::new_err("another dtype needs a copy")),
                _ => array.call_method1("astype", (dtype,)),
            },
            (_, Some(true)) => array.call_method0("copy"),
            _ => Ok(array),
        }
    }

    unsafe fn __getbuffer__(
        slf: Bound<'_, Self>,
        view: *mut pyo3::ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        // SAFETY: Python gives a writable view, and releases it once if this succeeds.
        unsafe { view::lend(&slf, &slf.get().buffer, view, flags) }
    }

    unsafe fn __releasebuffer__(&self, view: *mut pyo3::ffi::Py_buffer) {
        // SAFETY: Python gives back a view that `__getbuffer__` filled.
        unsafe { view::take_back(view) }
    }

    /// Wait for the elements and lend them, read-only, in a capsule; or give a writable copy.
    /// On a GPU, the consumer's `stream` does the waiting if one is given.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<i64>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let refuse = |why| Err(exchange_exception(Error::invalid_argument(why)));
        let own = self.__dlpack_device__()?;
        let is_on_gpu = ferrule::dlpack::is_cuda(own.0);
        if let Some(other) = dl_device.filter(|&other| other != own) {
            let host = default_client(py)?.get().client.default_device();
            if copy == Some(false) || ferrule::dlpack::device_of(&host) != Ok(other) {
                return refuse(format!(
                    "the buffer is on the DLPack device {own:?}, not {other:?}"
                ));
            }
            let moved = call(py, || self.buffer.copy_to_device(&host))?;
            return dlpack::export(py, &moved, max_version, Ownership::Copy, None);
        }
        let stream = match stream {
            // -1 asks for no synchronization, which a ready buffer needs none of.
            None | Some(-1) => None,
            Some(stream @ 1..) if is_on_gpu => Some(stream as usize),
            Some(stream) if is_on_gpu => {
                return refuse(format!("{stream} names no CUDA stream; the default one is 1"));
            }
            Some(stream) => {
                return refuse(format!("host memory has no stream {stream}; pass stream=None"));
            }
        };
        let ownership = if copy == Some(true) { Ownership::Copy } else { Ownership::Share };
        dlpack::export(py, &self.buffer, max_version, ownership, stream)
    }

    /// Where a GPU's buffer is, read-only, for CuPy and Numba. It waits for the elements, and holds
    /// until the buffer is deleted or donated.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        crate::gpu::cuda_array_interface(py, &self.buffer)
    }

    fn __dlpack_device__(&self) -> PyResult<(u32, i32)> {
        ferrule::dlpack::device_of(self.buffer.device()).map_err(exchange_exception)
    }

    fn __reduce__<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyAny>,))> {
        Ok((py.import("ferrule._native")?.getattr("_unpickle_buffer")?, (self.fetch(py)?,)))
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.buffer)
    }
}

/// Pickles name this function, so its name and argument are a stored format.
#[pyfunction(name = "_unpickle_buffer")]
pub fn unpickle_buffer<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBuffer>> {
    let client = default_client(array.py())?;
    let device = client.get().client.default_device();
    PyBuffer::wrap(&client, upload(array, &device, HostBufferSemantics::ImmutableOnlyDuringCall)?)
}
