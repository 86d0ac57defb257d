//! One array among a call's arguments, and its way to a device.

use std::borrow::Cow;

use ferrule::{Buffer, Device, HostBufferSemantics, Shape};
use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::exceptions::PyTypeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyComplex, PyFloat, PyInt, PyType};

use super::sharded::ShardedBuffer;
use crate::blocking::call;
use crate::buffer::PyBuffer;
use crate::client::PyClient;
use crate::dtype::element_of;
use crate::guard::{self, Route};
use crate::upload::{native_array, upload};

/// A call may return before its launch has read the arguments, so the host's are copied at once.
const COPIED: HostBufferSemantics = HostBufferSemantics::ImmutableOnlyDuringCall;

pub enum Leaf<'py> {
    Resident(Bound<'py, PyBuffer>),
    /// The copy of a DLPack tensor, which has no say in where the call runs.
    Imported(Bound<'py, PyBuffer>),
    /// A result of `pmap`, with the type of the whole.
    Sharded(Bound<'py, ShardedBuffer>, Shape),
    Host {
        array: Bound<'py, PyUntypedArray>,
        shape: Shape,
        is_number: bool,
    },
}

/// The client of a value that is on devices already.
pub fn client_of<'a>(value: &'a Bound<'_, PyAny>) -> Option<&'a Py<PyClient>> {
    match value.cast_exact::<PyBuffer>() {
        Ok(buffer) => Some(&buffer.get().client),
        Err(_) => Some(&value.cast_exact::<ShardedBuffer>().ok()?.get().shards[0].get().client),
    }
}

impl<'py> Leaf<'py> {
    /// Gives `None` for the value of an enclosing trace.
    #[inline]
    pub fn of(value: Bound<'py, PyAny>, client: &Bound<'py, PyClient>) -> PyResult<Option<Self>> {
        match value.cast_into_exact::<PyBuffer>() {
            Ok(buffer) => Ok(Some(Self::Resident(buffer))),
            Err(other) => Self::of_other(&other.into_inner(), client),
        }
    }

    fn of_other(
        value: &Bound<'py, PyAny>,
        client: &Bound<'py, PyClient>,
    ) -> PyResult<Option<Self>> {
        static XLA_OP: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = value.py();
        let is_number = value.is_exact_instance_of::<PyFloat>()
            || value.is_exact_instance_of::<PyInt>()
            || value.is_exact_instance_of::<PyComplex>();
        if !(is_number || value.is_instance_of::<PyUntypedArray>()) {
            if let Ok(sharded) = value.cast_exact::<ShardedBuffer>() {
                return Ok(Some(Self::Sharded(sharded.clone(), sharded.get().whole())));
            } else if value.is_instance(XLA_OP.import(py, "ferrule", "XlaOp")?)? {
                return Ok(None);
            } else if value.hasattr(intern!(py, "__dlpack__"))? {
                let device = client.get().client.default_device();
                let buffer = upload(value, &device, COPIED)?;
                guard::check(py, Route::ToDevice(&device), buffer.shape())?;
                return Ok(Some(Self::Imported(PyBuffer::wrap(client, buffer)?)));
            }
        }
        let array = native_array(value)?;
        let element = element_of(&array.dtype()).map_err(|cause| {
            let error = PyTypeError::new_err(format!(
                "an argument must be a tree of arrays and numbers, but holds {value:?}; for other \
                 values use static_argnums"
            ));
            error.set_cause(py, Some(cause));
            error
        })?;
        Ok(Some(Self::Host { shape: Shape::new(element, array.shape()), array, is_number }))
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        match self {
            Self::Resident(buffer) | Self::Imported(buffer) => buffer.get().buffer.shape(),
            Self::Sharded(_, shape) | Self::Host { shape, .. } => shape,
        }
    }

    /// Whether it is a Python number, which takes the type of the arrays that it meets.
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Host { is_number: true, .. })
    }

    pub fn buffer(&self) -> Option<&Buffer> {
        match self {
            Self::Resident(buffer) => Some(&buffer.get().buffer),
            Self::Imported(_) | Self::Sharded(..) | Self::Host { .. } => None,
        }
    }

    #[inline]
    pub fn whole_on(&self, device: &Device) -> PyResult<Cow<'_, Buffer>> {
        match self {
            Self::Resident(buffer) | Self::Imported(buffer) => {
                moved(buffer.py(), &buffer.get().buffer, device)
            }
            Self::Sharded(sharded, _) => sent(&sharded.get().gather(sharded.py())?, device),
            Self::Host { array, .. } => sent(array, device),
        }
    }

    /// One entry along its first axis.
    pub fn row_on(&self, index: usize, device: &Device) -> PyResult<Cow<'_, Buffer>> {
        let array = match self {
            Self::Sharded(sharded, _) => {
                return moved(sharded.py(), &sharded.get().shards[index].get().buffer, device);
            }
            Self::Resident(buffer) | Self::Imported(buffer) => buffer.get().fetch(buffer.py())?,
            Self::Host { array, .. } => array.clone().into_any(),
        };
        sent(&array.get_item((index, array.py().Ellipsis()))?, device)
    }
}

#[inline]
fn moved<'a>(py: Python<'_>, buffer: &'a Buffer, device: &Device) -> PyResult<Cow<'a, Buffer>> {
    if buffer.device() == device {
        return Ok(Cow::Borrowed(buffer));
    }
    guard::check(py, Route::Between(buffer.device(), device), buffer.shape())?;
    call(py, || buffer.copy_to_device(device)).map(Cow::Owned)
}

fn sent(array: &Bound<'_, PyAny>, device: &Device) -> PyResult<Cow<'static, Buffer>> {
    let buffer = upload(array, device, COPIED)?;
    guard::check(array.py(), Route::ToDevice(device), buffer.shape())?;
    Ok(Cow::Owned(buffer))
}
