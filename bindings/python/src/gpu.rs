//! `ferrule.get_gpu_client`, and what only a GPU's devices and buffers have.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ferrule::{
    AddressSpace, Buffer, Client, Error, GpuAllocatorKind, GpuOptions, KeyValueStore, Result,
};
use ferrule_core::sync::Mutex;
use ferrule_cuda::Job;
use numpy::PyArrayDescrMethods;
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::blocking::{Setup, call};
use crate::client::{PyClient, count};
use crate::coordination::{Node, duration};
use crate::device::PyDevice;
use crate::dtype::dtype_of;
use crate::error::OrRaise;
use crate::group::node_of;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<PyGpuDevice>()?;
    module.add_function(wrap_pyfunction!(get_gpu_client, module)?)
}

/// An NVIDIA GPU. It also has `device_vendor`, `compute_capability`, `core_count`, and
/// `local_hardware_id`, which is CUDA's number for it.
#[pyclass(frozen, extends = PyDevice, name = "GpuDevice", module = "ferrule")]
pub struct PyGpuDevice;

/// Lets clients find the libraries in NVIDIA's wheels, wherever Python would import them from.
pub fn find_wheels(py: Python<'_>) -> PyResult<()> {
    for entry in py.import("sys")?.getattr("path")?.try_iter()? {
        // The working folder is on the path too, but is no place to load a library from.
        if let Ok(folder) = entry?.extract::<PathBuf>()
            && folder.is_absolute()
            && folder.join("nvidia").is_dir()
        {
            ferrule_cuda::add_site_packages(folder);
        }
    }
    Ok(())
}

/// A coordination client as a store that also tells of a lost node, for whom NCCL would wait.
struct JobStore(Py<Node>);

impl KeyValueStore for JobStore {
    fn set(&self, key: &str, value: &[u8]) -> Result<()> {
        KeyValueStore::set(&self.0.get().0, key, value)
    }

    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>> {
        KeyValueStore::get(&self.0.get().0, key, timeout)
    }

    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let node = &self.0.get().0;
        match KeyValueStore::try_get(node, key)? {
            None => node.failure().map_or(Ok(None), Err),
            found => Ok(found),
        }
    }
}

fn read_allocator(object: &Bound<'_, PyAny>, options: &mut GpuOptions) -> PyResult<()> {
    let class = object.py().import("ferrule")?.getattr("GpuAllocatorConfig")?;
    if !object.is_instance(&class)? {
        let found = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("expected GpuAllocatorConfig, but got {found}")));
    }
    let kind = class.getattr("Kind")?.call1((object.getattr("kind")?,))?;
    options.allocator.kind = match kind.extract()? {
        1 => GpuAllocatorKind::Platform,
        2 => GpuAllocatorKind::Bfc,
        3 => GpuAllocatorKind::CudaAsync,
        _ => GpuAllocatorKind::Default,
    };
    options.allocator.memory_fraction = object.getattr("memory_fraction")?.extract()?;
    options.allocator.preallocate = object.getattr("preallocate")?.is_truthy()?;
    Ok(())
}

fn connect(
    py: Python<'_>,
    options: &GpuOptions,
    job: Option<(Py<Node>, usize, usize)>,
) -> PyResult<Client> {
    ferrule::log_to_stderr();
    find_wheels(py)?;
    Setup::run(py, |setup| {
        let interruption = &|| setup.check_signals();
        let job = job.map(|(node, node_id, num_nodes)| Job {
            store: Arc::new(JobStore(node)),
            node_id,
            num_nodes,
            interruption,
        });
        ferrule::connect_gpu_client(options, job)
    })
}

/// A new client for this machine's NVIDIA GPUs, or for those whose CUDA ordinals are in
/// `allowed_devices`. With no driver it raises `XlaRuntimeError`.
///
/// With a `distributed_client`, every process of its job must call this, and the client has the
/// devices of all. `node_id` and `num_nodes` default to the client's and its job's. A device waits
/// `collective_timeout` seconds at most for a launch with collectives: 10 minutes by default.
#[pyfunction]
#[pyo3(signature = (
    asynchronous=true, allocator_config=None, distributed_client=None, node_id=None,
    allowed_devices=None, platform_name=None, *, num_nodes=None, collective_timeout=None
))]
#[allow(clippy::too_many_arguments)]
fn get_gpu_client<'py>(
    py: Python<'py>,
    asynchronous: bool,
    allocator_config: Option<&Bound<'py, PyAny>>,
    distributed_client: Option<&Bound<'py, PyAny>>,
    node_id: Option<i64>,
    allowed_devices: Option<&Bound<'py, PyAny>>,
    platform_name: Option<String>,
    num_nodes: Option<i64>,
    collective_timeout: Option<f64>,
) -> PyResult<Bound<'py, PyClient>> {
    let mut options = GpuOptions::default();
    (options.asynchronous, options.platform_name) = (asynchronous, platform_name);
    if let Some(config) = allocator_config {
        read_allocator(config, &mut options)?;
    }
    if let Some(allowed) = allowed_devices {
        let ordinals =
            allowed.try_iter()?.map(|each| count("a device's ordinal", each?.extract()?));
        options.allowed_devices = Some(ordinals.collect::<PyResult<_>>()?);
    }
    if let Some(seconds) = collective_timeout {
        options.collective_timeout = duration("collective_timeout", seconds).or_raise()?;
    }
    let node_id = node_id.map(|value| count("node_id", value)).transpose()?;
    let num_nodes = num_nodes.map(|value| count("num_nodes", value)).transpose()?;
    let job = match distributed_client {
        Some(job) => {
            let (node, size) = node_of(job, num_nodes)?;
            let id = node_id.unwrap_or(node.get().0.node_id() as usize);
            Some((node.unbind(), id, size))
        }
        None if node_id.unwrap_or(0) == 0 && num_nodes.unwrap_or(1) == 1 => None,
        None => {
            return Err(Error::invalid_argument(
                "a job of several nodes needs a distributed_client",
            ))
            .or_raise();
        }
    };
    PyClient::wrap(py, connect(py, &options, job)?, false)
}

/// The client for a GPU's tensors that come without one. It takes memory only as it needs it.
pub fn default_gpu_client(py: Python<'_>, ordinal: i32) -> PyResult<Bound<'_, PyClient>> {
    static DEFAULTS: Mutex<BTreeMap<i32, Py<PyClient>>> = Mutex::new(BTreeMap::new());
    if let Some(client) = DEFAULTS.lock().get(&ordinal) {
        return Ok(client.bind(py).clone());
    }
    let mut options = GpuOptions::default();
    options.allowed_devices = Some(vec![count("a device's ordinal", ordinal.into())?]);
    (options.allocator.preallocate, options.allocator.memory_fraction) = (false, 1.0);
    let made = PyClient::wrap(py, connect(py, &options, None)?, true)?;
    Ok(DEFAULTS.lock().entry(ordinal).or_insert_with(|| made.clone().unbind()).bind(py).clone())
}

/// Version 3 of the CUDA Array Interface. The buffer is waited for, so it names no stream.
pub fn cuda_array_interface<'py>(py: Python<'py>, buffer: &Buffer) -> PyResult<Bound<'py, PyDict>> {
    let (shape, dtype) = (buffer.shape(), dtype_of(py, buffer.shape().element())?);
    // Consumers ask with `hasattr`, and try something else.
    if !matches!(buffer.device().address_space(), AddressSpace::Cuda { .. }) {
        let why = format!("a buffer on {} has no __cuda_array_interface__", buffer.device());
        return Err(PyAttributeError::new_err(why));
    } else if dtype.num() >= numpy::npyffi::NPY_TYPES::NPY_USERDEF as i32 {
        let why = format!("__cuda_array_interface__ has no name for {dtype}; use DLPack");
        return Err(PyAttributeError::new_err(why));
    }
    let address = call(py, || Ok(buffer.export()?.address().addr()))?;
    let interface = PyDict::new(py);
    interface.set_item("shape", PyTuple::new(py, shape.dims())?)?;
    interface.set_item("typestr", dtype.getattr("str")?)?;
    interface.set_item("data", (if shape.element_count() == 0 { 0 } else { address }, true))?;
    interface.set_item("strides", py.None())?;
    interface.set_item("stream", py.None())?;
    interface.set_item("version", 3)?;
    Ok(interface)
}
