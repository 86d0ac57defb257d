//! Python's arrays as the operands of a collective, never copied.

use ferrule::{Error, Shape};
use ferrule_collectives::{Array, Parts};
use numpy::npyffi::{_PyArray_GET_ITEM_DATA, NPY_ARRAY_WRITEABLE};
use numpy::{PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};

use crate::dlpack;
use crate::dtype::element_of;
use crate::error::{OrRaise, exception};
use crate::held::hold;

/// A NumPy array, an object with `__dlpack__`, or a DLPack capsule.
pub fn array(value: &Bound<'_, PyAny>) -> PyResult<Array> {
    if let Ok(array) = value.cast::<PyUntypedArray>() {
        return of_numpy(array);
    }
    let is_capsule = value.is_instance_of::<PyCapsule>();
    let capsule = if is_capsule { value.clone() } else { dlpack::request(value, Some(false))? };
    let tensor = dlpack::consume(&capsule).or_raise()?;
    let layout = tensor.layout().or_raise()?;
    // A producer of legacy tensors cannot say that its array is immutable, as JAX's are.
    let is_writable = layout.is_writable.unwrap_or(is_capsule);
    let strides = layout.byte_strides.as_deref();
    // SAFETY: the tensor keeps its elements until it is dropped, and says if they may be written.
    Ok(unsafe { Array::new(layout.shape, layout.data, strides, is_writable, hold(tensor)) })
}

fn of_numpy(array: &Bound<'_, PyUntypedArray>) -> PyResult<Array> {
    let dtype = array.dtype();
    if dtype.is_native_byteorder() == Some(false) {
        let text = format!("the dtype {dtype} is not in this machine's byte order; use astype");
        return Err(exception(Error::invalid_argument(text)));
    }
    let (shape, owner) = (Shape::new(element_of(&dtype)?, array.shape()), array.clone().unbind());
    // SAFETY: these are the fields of a live array, whose memory stays while we hold it.
    unsafe {
        let fields = &*_PyArray_GET_ITEM_DATA(array.as_array_ptr());
        let is_writable = fields.flags & NPY_ARRAY_WRITEABLE != 0;
        Ok(Array::new(shape, fields.data.cast(), Some(array.strides()), is_writable, hold(owner)))
    }
}

pub fn arrays(values: &Bound<'_, PyAny>) -> PyResult<Vec<Array>> {
    values.try_iter()?.map(|value| array(&value?)).collect()
}

/// A list with an array for each rank, or one array to cut up: evenly, or by `splits` of its rows.
pub fn parts(value: &Bound<'_, PyAny>, splits: Option<Vec<i64>>) -> PyResult<Parts> {
    let refuse = |text: String| exception(Error::invalid_argument(text));
    let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
    match (is_list, splits) {
        (true, None) => Ok(Parts::List(arrays(value)?)),
        (true, Some(_)) => Err(refuse("splits are for one array, not for a list".into())),
        (false, None) => Ok(Parts::Even(array(value)?)),
        (false, Some(splits)) => {
            let rows: Result<_, _> = splits.iter().map(|&rows| rows.try_into()).collect();
            let rows = rows.map_err(|_| refuse(format!("a split in {splits:?} is negative")))?;
            Ok(Parts::Rows(array(value)?, rows))
        }
    }
}
