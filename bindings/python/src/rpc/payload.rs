//! Messages, calls and references as Python objects.

use std::ffi::c_int;
use std::sync::Arc;

use ferrule::Error;
use ferrule_rpc::{Blob, Call, Message, Object, Outgoing, Part, RefId, Reference, Value, WorkerId};
use numpy::npyffi::_PyArray_GET_ITEM_DATA;
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::error::{OrRaise, exception};

/// A message's blobs and references.
pub type Contents = (Vec<RpcBlob>, Vec<RpcReference>);

/// Writable memory that arrays are made on.
#[pyclass(frozen, module = "ferrule._native")]
pub struct RpcBlob(pub Arc<Blob>);

#[pymethods]
impl RpcBlob {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let bytes = this.get().0.as_ptr();
        let (start, length) = (bytes.cast(), bytes.len() as isize);
        // SAFETY: Python gives a writable view, which then holds this object and so the memory.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, length, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}

/// A value's owner, creator and serial number.
pub type Name = (u64, u64, u64);

/// On the owner, a value's name and place. Elsewhere, a hold on the value.
#[pyclass(frozen, module = "ferrule._native")]
pub struct RpcReference(pub Reference);

impl RpcReference {
    pub fn owned(id: RefId, cell: Py<PyAny>) -> Self {
        Self(Reference::Owned(id, Arc::new((Box::new(cell) as Object).into())))
    }

    pub fn id((owner, creator, serial): Name) -> RefId {
        RefId { owner: WorkerId(owner), creator: WorkerId(creator), serial }
    }
}

#[pymethods]
impl RpcReference {
    #[getter]
    fn name(&self) -> Name {
        let RefId { owner, creator, serial } = self.0.id();
        (owner.0, creator.0, serial)
    }

    /// On the owner, the object that has the value. The first to ask makes it with `make`.
    fn cell(&self, make: &Bound<'_, PyAny>) -> PyResult<Option<Py<PyAny>>> {
        let Reference::Owned(_, value) = &self.0 else { return Ok(None) };
        if value.get().is_none() {
            _ = value.set(Box::new(make.call0()?.unbind()));
        }
        Ok(cell_of(make.py(), value))
    }
}

pub fn cell_of(py: Python<'_>, value: &Value) -> Option<Py<PyAny>> {
    Some(value.get()?.downcast_ref::<Py<PyAny>>()?.clone_ref(py))
}

pub fn python_object(object: Object) -> Option<Py<PyAny>> {
    object.downcast().ok().map(|object| *object)
}

/// A request that has been sent.
#[pyclass(frozen, module = "ferrule._native")]
pub struct RpcCall(pub Arc<Call>);

#[pymethods]
impl RpcCall {
    /// Raises if the call has failed.
    fn check(&self) -> PyResult<()> {
        self.0.event().outcome().unwrap_or(Ok(())).or_raise()
    }

    /// The reply of a call that has ended, once.
    fn take_reply(&self) -> PyResult<Contents> {
        self.check()?;
        let missing = || exception(Error::internal("the call has no reply"));
        let Message { blobs, references } = self.0.take_reply().ok_or_else(missing)?;
        Ok((wrap_blobs(blobs.or_raise()?), wrap_references(references)))
    }

    /// Takes over telling the listener of the call's end. True for one caller at most.
    fn take_listener(&self) -> bool {
        self.0.take_listener().is_some()
    }
}

pub fn wrap_blobs(blobs: Vec<Arc<Blob>>) -> Vec<RpcBlob> {
    blobs.into_iter().map(RpcBlob).collect()
}

pub fn wrap_references(references: Vec<Reference>) -> Vec<RpcReference> {
    references.into_iter().map(RpcReference).collect()
}

pub fn outgoing<'a>(
    parts: &'a [Bound<'_, PyAny>],
    references: &'a [Bound<'_, RpcReference>],
) -> PyResult<Outgoing<'a>> {
    let references = references.iter().map(|reference| &reference.get().0).collect();
    Ok(Outgoing { parts: parts.iter().map(part).collect::<PyResult<_>>()?, references })
}

/// Bytes, a staged blob, a contiguous NumPy array, or an address and a length with their owner.
fn part<'a>(object: &'a Bound<'_, PyAny>) -> PyResult<Part<'a>> {
    if let Ok(bytes) = object.cast::<PyBytes>() {
        return Ok(Part::Borrowed(bytes.as_bytes()));
    } else if let Ok(blob) = object.cast::<RpcBlob>() {
        return Ok(Part::Staged(blob.get().0.clone()));
    }
    let (start, length) = match object.cast::<PyUntypedArray>() {
        Ok(array) if array.is_contiguous() => {
            // SAFETY: this is a field of a live array.
            let start = unsafe { (*_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data };
            (start.cast_const().cast::<u8>(), array.len() * array.dtype().itemsize())
        }
        _ => {
            let (address, length, _owner): (usize, usize, Bound<'_, PyAny>) = object.extract()?;
            (std::ptr::with_exposed_provenance(address), length)
        }
    };
    Ok(Part::Borrowed(match length {
        0 => &[],
        // SAFETY: the object keeps these bytes for as long as it is borrowed. For an address, that
        // is the promise of `ferrule.rpc`, the only caller.
        _ => unsafe { std::slice::from_raw_parts(start, length) },
    }))
}
