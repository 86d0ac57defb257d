//! A buffer's memory as a read-only NumPy array, or through the buffer protocol.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;

use ferrule::{Buffer, Error, HostBuffer};
use numpy::PyArrayDescrMethods;
use numpy::npyffi::{self, PY_ARRAY_API};
use pyo3::ffi;
use pyo3::prelude::*;

use crate::blocking::{call, call_raising};
use crate::dtype::{dtype_of, format_of};
use crate::error::{XlaRuntimeError, exchange_exception};
use crate::guard::{self, Route};

thread_local! {
    /// NumPy tries the buffer protocol, discards whatever that raises, and calls `__array__`. A
    /// Ctrl-C in the first is kept here for the second, with the traceback that it had.
    static DISCARDED: Cell<Option<(PyErr, Py<PyAny>)>> = const { Cell::new(None) };
}

/// Keeps the memory of an array whose base it is.
#[pyclass(frozen, module = "ferrule._native")]
struct BufferMemory {
    _elements: HostBuffer,
}

/// Waits for a buffer and views it.
pub fn to_numpy<'py>(py: Python<'py>, buffer: &Buffer) -> PyResult<Bound<'py, PyAny>> {
    view_of(py, call(py, || buffer.to_host())?)
}

/// A read-only array that keeps these elements.
pub fn view_of(py: Python<'_>, elements: HostBuffer) -> PyResult<Bound<'_, PyAny>> {
    let dtype = dtype_of(py, elements.shape().element())?;
    let mut dims: Vec<_> = elements.shape().dims().iter().map(|&size| size as isize).collect();
    let data = elements.bytes().as_ptr().cast_mut().cast();
    let base = Bound::new(py, BufferMemory { _elements: elements })?;
    // SAFETY: `data` holds a dense tensor of this dtype and these sizes for as long as `base` lives,
    // and no flag makes the array writable. The calls take over the dtype and the base.
    unsafe {
        let class = npyffi::get_type_object(py, npyffi::NpyTypes::PyArray_Type);
        let (rank, dims, dtype) = (dims.len() as c_int, dims.as_mut_ptr(), dtype.into_dtype_ptr());
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            class,
            dtype,
            rank,
            dims,
            ptr::null_mut(),
            data,
            0,
            ptr::null_mut(),
        );
        let array = Bound::from_owned_ptr_or_err(py, array)?;
        if PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_ptr().cast(), base.into_ptr()) < 0 {
            return Err(PyErr::fetch(py));
        }
        Ok(array)
    }
}

/// Raises what a signal handler raised in the latest [`lend`], unless Python code has seen it,
/// which gave it another traceback.
pub fn raise_discarded(py: Python<'_>) -> PyResult<()> {
    match DISCARDED.take() {
        Some((raised, traceback)) if traceback_of(py, &raised).is(&traceback) => Err(raised),
        _ => Ok(()),
    }
}

fn traceback_of(py: Python<'_>, raised: &PyErr) -> Py<PyAny> {
    raised.value(py).getattr("__traceback__").map_or_else(|_| py.None(), Bound::unbind)
}

/// What a `Py_buffer` points into.
struct Loan {
    elements: HostBuffer,
    dims: Vec<isize>,
    strides: Vec<isize>,
}

/// Waits for the buffer inside `owner`, and describes it in `view`.
///
/// # Safety
/// `view` must be writable, and on success must later go to [`take_back`].
pub unsafe fn lend(
    owner: &Bound<'_, PyAny>,
    buffer: &Buffer,
    view: *mut ffi::Py_buffer,
    flags: c_int,
) -> PyResult<()> {
    let (py, shape) = (owner.py(), buffer.shape());
    let asks = |request| flags & request == request;
    let refuse = |why: String| Err(exchange_exception(Error::invalid_argument(why)));
    // SAFETY: the caller vouches for `view`. The protocol wants no object in it on failure.
    unsafe { (*view).obj = ptr::null_mut() };
    DISCARDED.set(None);
    if asks(ffi::PyBUF_WRITABLE) {
        return refuse("a Buffer is read-only".into());
    }
    let long_axes = shape.dims().iter().filter(|&&size| size > 1).count();
    if asks(ffi::PyBUF_F_CONTIGUOUS) && long_axes > 1 {
        return refuse("a Buffer is row-major".into());
    }
    let format = match format_of(shape.element()) {
        _ if !asks(ffi::PyBUF_FORMAT) => ptr::null(),
        Some(format) => format.as_ptr(),
        None => {
            return refuse(format!("the buffer protocol has no format for {}", shape.element()));
        }
    };
    guard::check(py, Route::ToHost(buffer.device()), shape)?;
    let elements =
        call_raising(py, exchange_exception, || buffer.to_host()).inspect_err(|raised| {
            if !raised.is_instance_of::<XlaRuntimeError>(py) {
                DISCARDED.set(Some((raised.clone_ref(py), traceback_of(py, raised))));
            }
        })?;
    let size = shape.element().size();
    let loan = Box::leak(Box::new(Loan {
        elements,
        dims: shape.dims().iter().map(|&size| size as isize).collect(),
        strides: shape.strides().iter().map(|stride| stride.wrapping_mul(size) as isize).collect(),
    }));
    let axes = |request, values: &mut Vec<isize>| {
        if asks(request) && !values.is_empty() { values.as_mut_ptr() } else { ptr::null_mut() }
    };
    let mut filled = ffi::Py_buffer::new();
    filled.obj = owner.clone().into_ptr();
    filled.buf = loan.elements.bytes().as_ptr().cast_mut().cast();
    filled.len = shape.byte_size() as isize;
    filled.itemsize = size as isize;
    filled.readonly = 1;
    filled.ndim = if asks(ffi::PyBUF_ND) { shape.rank() as c_int } else { 1 };
    filled.format = format.cast_mut();
    filled.shape = axes(ffi::PyBUF_ND, &mut loan.dims);
    filled.strides = axes(ffi::PyBUF_STRIDES, &mut loan.strides);
    filled.internal = ptr::from_mut(loan).cast();
    // SAFETY: the caller vouches for `view`.
    unsafe { view.write(filled) };
    Ok(())
}

/// # Safety
/// `view` must have been filled by [`lend`], and not be taken back twice.
pub unsafe fn take_back(view: *mut ffi::Py_buffer) {
    // SAFETY: `lend` leaked this box.
    drop(unsafe { Box::from_raw((*view).internal.cast::<Loan>()) });
}
