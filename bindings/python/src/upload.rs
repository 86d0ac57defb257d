//! Python's values as buffers.

use ferrule::{Buffer, Device, HostArray, HostBufferSemantics, Shape};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::blocking::call_copying;
use crate::dlpack;
use crate::dtype::element_of;
use crate::error::OrRaise;
use crate::held::hold;

/// Makes a buffer of an array, a DLPack tensor, or anything that NumPy can make an array of.
pub fn upload(
    value: &Bound<'_, PyAny>,
    device: &Device,
    semantics: HostBufferSemantics,
) -> PyResult<Buffer> {
    let py = value.py();
    let array = match value.is_instance_of::<PyUntypedArray>() {
        false if value.hasattr(intern!(py, "__dlpack__"))? => {
            let copy = (semantics != HostBufferSemantics::ZeroCopy).then_some(true);
            match dlpack::import(value, device, copy) {
                // Some producers can give NumPy a type or a device that DLPack has no word for.
                Err(why) if why.is_instance_of::<pyo3::exceptions::PyException>(py) => {
                    native_array(value).map_err(|_| why)?
                }
                outcome => return outcome,
            }
        }
        _ => native_array(value)?,
    };
    let array = host_array(&array)?;
    let bytes = array.shape().byte_size();
    call_copying(py, bytes, || device.client().buffer_from_host(array, Some(device), semantics))
        .or_raise()
}

/// A value as a NumPy array in the machine's byte order.
pub fn native_array<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyUntypedArray>> {
    static AS_ARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let array = match value.cast::<PyUntypedArray>() {
        Ok(array) => array.clone(),
        Err(_) => AS_ARRAY.import(value.py(), "numpy", "asarray")?.call1((value,))?.cast_into()?,
    };
    if array.dtype().is_native_byteorder() == Some(false) {
        let native = array.dtype().call_method1("newbyteorder", ("=",))?;
        return Ok(array.call_method1("astype", (native,))?.cast_into()?);
    }
    Ok(array)
}

/// The memory of a [`native_array`], and a hold on it.
pub fn host_array(array: &Bound<'_, PyUntypedArray>) -> PyResult<HostArray<'static>> {
    let shape = Shape::new(element_of(&array.dtype())?, array.shape());
    let owner = hold(array.clone().unbind());
    // SAFETY: the pointer and strides are those of a live array, whose memory stays while we hold
    // it. The user promised not to write it, by the choice of semantics.
    Ok(unsafe {
        let data = (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data;
        HostArray::from_raw_parts(shape, data.cast(), Some(array.strides()), Some(owner))
    })
}
