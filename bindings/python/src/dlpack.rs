//! DLPack's capsules, and the Python protocol that hands them over.

use std::ffi::CStr;

use ferrule::dlpack::{self, Abi, ManagedTensor, Ownership};
use ferrule::{AddressSpace, Buffer, Client, Device, Error};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::blocking::call_raising;
use crate::buffer::PyBuffer;
use crate::client::{PyClient, default_client};
use crate::error::exchange_exception;
use crate::gpu::default_gpu_client;
use crate::held::hold;

/// Each kind of capsule, with its name before and after a consumer has taken its tensor.
const CAPSULES: [(Abi, &CStr, &CStr); 2] = [
    (Abi::Legacy, c"dltensor", c"used_dltensor"),
    (Abi::Versioned, c"dltensor_versioned", c"used_dltensor_versioned"),
];

/// Takes the tensor out of a capsule that still has one, and marks the capsule as used.
///
/// # Safety
/// `capsule` must be an object, and the GIL held.
unsafe fn take_tensor(capsule: *mut ffi::PyObject) -> Option<ferrule::Result<ManagedTensor>> {
    // SAFETY: by the protocol, a capsule of this name owns a struct of this kind until it is renamed.
    // The new name is static. Whoever holds the tensor keeps its deleter off native threads.
    unsafe {
        let is_fresh =
            |(_, fresh, _): &(Abi, &CStr, _)| ffi::PyCapsule_IsValid(capsule, fresh.as_ptr()) != 0;
        let (abi, fresh, used) = CAPSULES.into_iter().find(is_fresh)?;
        let raw = ffi::PyCapsule_GetPointer(capsule, fresh.as_ptr());
        ffi::PyCapsule_SetName(capsule, used.as_ptr());
        Some(ManagedTensor::from_raw(raw, abi))
    }
}

/// Deletes the tensor of a capsule that nobody used.
unsafe extern "C" fn destroy_capsule(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with the capsule, under the GIL. An exception in flight is set aside,
    // since the deleter may run Python code.
    unsafe {
        let raised = PyErr::take(Python::assume_attached());
        drop(take_tensor(capsule));
        if let Some(raised) = raised {
            raised.restore(Python::assume_attached());
        }
    }
}

/// DLPack's name for CUDA's legacy default stream, after which our own streams come.
const LEGACY_STREAM: usize = 1;

/// A capsule of the newest kind that the consumer knows, for use on its stream if it names one.
pub fn export<'py>(
    py: Python<'py>,
    buffer: &Buffer,
    max_version: Option<(u32, u32)>,
    ownership: Ownership,
    stream: Option<usize>,
) -> PyResult<Bound<'py, PyAny>> {
    let (abi, name, _) = CAPSULES[usize::from(max_version.is_some_and(|(major, _)| major >= 1))];
    // SAFETY: by the protocol, a consumer names one of its streams on the buffer's device.
    let export = || unsafe { dlpack::export_to_stream(buffer, abi, ownership, stream) };
    let raw = call_raising(py, exchange_exception, export)?.into_raw();
    // SAFETY: the name is static, and the capsule owns the tensor; or, if there is none, we do again.
    unsafe {
        let capsule = ffi::PyCapsule_New(raw, name.as_ptr(), Some(destroy_capsule));
        Bound::from_owned_ptr_or_err(py, capsule)
            .inspect_err(|_| drop(ManagedTensor::from_raw(raw, abi)))
    }
}

/// Asks a producer for a capsule. We make any copy ourselves, but it must not make one unbidden.
pub fn request<'py>(
    producer: &Bound<'py, PyAny>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = producer.py();
    let Some(method) = producer.getattr_opt(intern!(py, "__dlpack__"))? else {
        return Err(PyTypeError::new_err(format!(
            "expected a DLPack capsule or an object with __dlpack__, but got {}",
            producer.get_type().name()?
        )));
    };
    // PyTorch negates some views lazily, and exports their memory with no word of it.
    if let Some(is_negated) = producer.getattr_opt(intern!(py, "is_neg"))?
        && is_negated.call0()?.is_truthy()?
    {
        if copy == Some(false) {
            let why = "the tensor is a lazily negated view, so its values need a copy";
            return Err(exchange_exception(Error::invalid_argument(why)));
        }
        return request(&producer.call_method0("resolve_neg")?, copy);
    }
    let oldest = PyDict::new(py);
    if let Some(locate) = producer.getattr_opt(intern!(py, "__dlpack_device__"))?
        && dlpack::is_cuda(locate.call0()?.get_item(0)?.extract()?)
    {
        oldest.set_item(intern!(py, "stream"), LEGACY_STREAM)?;
    }
    let keywords = oldest.copy()?;
    keywords.set_item(intern!(py, "max_version"), dlpack::VERSION)?;
    if copy == Some(false) {
        keywords.set_item(intern!(py, "copy"), false)?;
    }
    match method.call((), Some(&keywords)) {
        // Producers from before DLPack 1.0 take only the stream.
        Err(refusal) if refusal.is_instance_of::<PyTypeError>(py) => method.call((), Some(&oldest)),
        outcome => outcome,
    }
}

/// Takes the tensor out of a capsule.
pub fn consume(capsule: &Bound<'_, PyAny>) -> ferrule::Result<ManagedTensor> {
    // SAFETY: we hold the object and the GIL.
    unsafe { take_tensor(capsule.as_ptr()) }.unwrap_or_else(|| {
        Err(Error::invalid_argument(format!(
            "a DLPack tensor must be a capsule named \"dltensor\" or \"dltensor_versioned\", \
             and may be consumed at most once, but got {capsule}"
        )))
    })
}

/// The tensor of a capsule or of an object with `__dlpack__`.
fn receive(source: &Bound<'_, PyAny>, copy: Option<bool>) -> PyResult<ManagedTensor> {
    let capsule =
        if source.is_instance_of::<PyCapsule>() { source.clone() } else { request(source, copy)? };
    consume(&capsule).map_err(exchange_exception)
}

/// Makes a buffer of a tensor. One on a GPU gets to any other device by way of its own.
fn place(
    py: Python<'_>,
    tensor: ManagedTensor,
    device: &Device,
    copy: Option<bool>,
) -> PyResult<Buffer> {
    let import = |tensor, device: &Device, copy| dlpack::import_held(tensor, device, copy, hold);
    let is_elsewhere = |&ordinal: &i32| device.address_space() != AddressSpace::Cuda { ordinal };
    let Some(ordinal) = tensor.cuda_ordinal().filter(|it| is_elsewhere(it) && copy != Some(false))
    else {
        return call_raising(py, exchange_exception, || import(tensor, device, copy));
    };
    let home = match gpu_of(device.client(), ordinal) {
        Some(home) => home,
        None => default_gpu_client(py, ordinal)?.get().client.default_device(),
    };
    call_raising(py, exchange_exception, || {
        let moved = import(tensor, &home, None)?.copy_to_device(device)?;
        moved.block_until_ready().map(|()| moved)
    })
}

fn gpu_of(client: &Client, ordinal: i32) -> Option<Device> {
    let mut devices = client.local_devices().into_iter();
    devices.find(|device| device.address_space() == AddressSpace::Cuda { ordinal })
}

/// Makes a buffer on a device, of a capsule or of an object with `__dlpack__`.
pub fn import(source: &Bound<'_, PyAny>, device: &Device, copy: Option<bool>) -> PyResult<Buffer> {
    place(source.py(), receive(source, copy)?, device, copy)
}

/// Makes a buffer in the client that is given for the tensor's kind of device, or else a default.
fn import_into<'py>(
    source: &Bound<'py, PyAny>,
    [for_host, for_gpu]: [Option<Bound<'py, PyClient>>; 2],
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyBuffer>> {
    let (py, tensor) = (source.py(), receive(source, copy)?);
    let client = match tensor.cuda_ordinal() {
        None => for_host.map_or_else(|| default_client(py), Ok)?,
        Some(ordinal) => for_gpu.map_or_else(|| default_gpu_client(py, ordinal), Ok)?,
    };
    let own = tensor.cuda_ordinal().and_then(|ordinal| gpu_of(&client.get().client, ordinal));
    let device = own.unwrap_or_else(|| client.get().client.default_device());
    PyBuffer::wrap(&client, place(py, tensor, &device, copy)?)
}

/// A GPU's buffer in another client of the same GPU, with no copy.
pub fn share_on_gpu(buffer: &Buffer, target: &Device) -> ferrule::Result<Buffer> {
    // SAFETY: every device has this stream.
    let tensor = unsafe {
        dlpack::export_to_stream(buffer, Abi::Versioned, Ownership::Share, Some(LEGACY_STREAM))?
    };
    dlpack::import(tensor, target, None)
}

/// Make a buffer of any array with `__dlpack__`, or of a capsule.
///
/// It shares memory that is dense and row-major, which must not change while the buffer lives, and
/// copies any other. `copy=True` always copies, and `copy=False` raises `BufferError` instead. A
/// buffer made with no `client` can be an argument in any.
#[pyfunction]
#[pyo3(signature = (x, *, client=None, copy=None))]
pub fn from_dlpack<'py>(
    x: &Bound<'py, PyAny>,
    client: Option<Bound<'py, PyClient>>,
    copy: Option<bool>,
) -> PyResult<Bound<'py, PyBuffer>> {
    import_into(x, [client.clone(), client], copy)
}

/// Make a buffer of a capsule, as `from_dlpack` does. `gpu_backend` is for tensors on a GPU.
#[pyfunction]
#[pyo3(signature = (dlpack, cpu_backend=None, gpu_backend=None))]
pub fn dlpack_managed_tensor_to_buffer<'py>(
    dlpack: &Bound<'py, PyAny>,
    cpu_backend: Option<Bound<'py, PyClient>>,
    gpu_backend: Option<Bound<'py, PyClient>>,
) -> PyResult<Bound<'py, PyBuffer>> {
    import_into(dlpack, [cpu_backend, gpu_backend], None)
}

/// Wait for a buffer and put it in a capsule: a legacy one, unless `max_version` allows DLPack 1.x.
///
/// With `take_ownership` the buffer is deleted and the tensor is writable; without, it is read-only.
#[pyfunction]
#[pyo3(signature = (buffer, take_ownership=true, *, max_version=None))]
pub fn buffer_to_dlpack_managed_tensor<'py>(
    buffer: &Bound<'py, PyBuffer>,
    take_ownership: bool,
    max_version: Option<(u32, u32)>,
) -> PyResult<Bound<'py, PyAny>> {
    let ownership = if take_ownership { Ownership::Take } else { Ownership::Share };
    export(buffer.py(), &buffer.get().buffer, max_version, ownership, None)
}
