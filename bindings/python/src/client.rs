//! `ferrule.Client`, and the functions that make one.

use std::path::Path;

use ferrule::{
    AddressSpace, Client, CompileOptions, CpuOptions, Error, Executable, HostBufferSemantics,
    Shape, TpuDevice,
};
use ferrule_core::sync::Mutex;
use numpy::PyArrayDescr;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes, PyList, PyMemoryView, PyString, PyWeakrefReference};

use crate::blocking::call;
use crate::buffer::PyBuffer;
use crate::builder::PyComputation;
use crate::device::PyDevice;
use crate::dtype::element_of;
use crate::error::{OrRaise, exception};
use crate::executable::PyExecutable;
use crate::gpu::PyGpuDevice;
use crate::group::{connect_devices, timeout};
use crate::guard::{self, Route};
use crate::host;
use crate::plugins::PyTpuDevice;
use crate::upload::upload;

/// A set of devices, and a compiler for them.
#[pyclass(frozen, weakref, name = "Client", module = "ferrule")]
pub struct PyClient {
    pub client: Client,
    /// Whether this holds the buffers that were made with no client, which any client may use.
    pub is_default: bool,
    /// Whether a launch may block in a plugin's code, where no waiter of ours can release the GIL.
    pub is_plugin: bool,
    /// For each device, `None` or a weak reference to its one object, which holds this client.
    devices: Py<PyList>,
    /// A `weakref.WeakSet` of the executables' objects.
    executables: Py<PyAny>,
}

impl PyClient {
    pub fn wrap(py: Python<'_>, client: Client, is_default: bool) -> PyResult<Bound<'_, Self>> {
        Self::new(py, client, is_default, false)
    }

    pub fn wrap_plugin(py: Python<'_>, client: Client) -> PyResult<Bound<'_, Self>> {
        Self::new(py, client, false, true)
    }

    fn new(
        py: Python<'_>,
        client: Client,
        is_default: bool,
        is_plugin: bool,
    ) -> PyResult<Bound<'_, Self>> {
        let devices = PyList::new(py, vec![None::<bool>; client.device_count()])?.unbind();
        let executables = py.import("weakref")?.call_method0("WeakSet")?.unbind();
        Bound::new(py, Self { client, is_default, is_plugin, devices, executables })
    }

    /// The one object for a device.
    pub fn device<'py>(slf: &Bound<'py, Self>, id: usize) -> PyResult<Bound<'py, PyDevice>> {
        let (device, known) =
            (slf.get().client.device(id).or_raise()?, slf.get().devices.bind(slf.py()));
        if let Ok(reference) = known.get_item(id)?.cast::<PyWeakrefReference>()
            && let Some(object) = reference.upgrade_as()?
        {
            return Ok(object);
        }
        let is_gpu = matches!(device.address_space(), AddressSpace::Cuda { .. });
        let tpu = TpuDevice::of(&device);
        let base = PyClassInitializer::from(PyDevice { device, client: slf.clone().unbind() });
        let object = match tpu {
            Some(tpu) => Bound::new(slf.py(), base.add_subclass(PyTpuDevice(tpu)))?.into_super(),
            None if is_gpu => Bound::new(slf.py(), base.add_subclass(PyGpuDevice))?.into_super(),
            None => Bound::new(slf.py(), base)?,
        };
        known.set_item(id, PyWeakrefReference::new(&object)?)?;
        Ok(object)
    }

    fn load<'py>(
        slf: &Bound<'py, Self>,
        calls_python: bool,
        make: impl FnOnce(&Client) -> ferrule::Result<Executable>,
    ) -> PyResult<Bound<'py, PyExecutable>> {
        let client = &slf.get().client;
        // The compiler may have a warning.
        ferrule::log_to_stderr();
        let executable = call(slf.py(), || host::link(client).and_then(|()| make(client)))?;
        let object = Bound::new(slf.py(), PyExecutable::new(slf, executable, calls_python)?)?;
        slf.get().executables.call_method1(slf.py(), "add", (&object,))?;
        Ok(object)
    }
}

#[pymethods]
impl PyClient {
    /// The back end's name.
    #[getter]
    fn platform(&self) -> &str {
        self.client.platform()
    }

    /// The back end's version.
    #[getter]
    fn platform_version(&self) -> &str {
        self.client.platform_version()
    }

    /// The runtime's name.
    #[getter]
    fn runtime_type(&self) -> &'static str {
        "ferrule"
    }

    /// How many devices there are, in all processes.
    fn device_count(&self) -> usize {
        self.client.device_count()
    }

    /// How many devices this process has.
    fn local_device_count(&self) -> usize {
        self.client.local_device_count()
    }

    /// Every device, in the order of their ids.
    fn devices<'py>(slf: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyDevice>>> {
        (0..slf.get().client.device_count()).map(|id| Self::device(slf, id)).collect()
    }

    /// The devices of this process.
    fn local_devices<'py>(slf: &Bound<'py, Self>) -> PyResult<Vec<Bound<'py, PyDevice>>> {
        let devices = slf.get().client.local_devices();
        devices.iter().map(|device| Self::device(slf, device.id())).collect()
    }

    /// This process's number in its job.
    fn process_index(&self) -> usize {
        self.client.process_index()
    }

    /// Another name for `process_index`.
    fn host_id(&self) -> usize {
        self.process_index()
    }

    /// Another name for `process_index`.
    fn task_id(&self) -> usize {
        self.process_index()
    }

    /// The buffers that are neither dropped, deleted nor donated, the newest first.
    fn live_buffers<'py>(&self, py: Python<'py>) -> Vec<Bound<'py, PyAny>> {
        PyBuffer::objects(py, self.client.live_buffers())
    }

    /// The executables that are neither dropped nor deleted, the newest first.
    fn live_executables<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyExecutable>>> {
        let mut live = Vec::<Bound<'py, PyExecutable>>::new();
        for object in self.executables.bind(py).try_iter()? {
            live.push(object?.cast_into()?);
        }
        live.retain(|object| !object.get().executable.is_deleted());
        live.sort_by_key(|object| std::cmp::Reverse(object.get().serial));
        Ok(live)
    }

    /// A device for each replica; or, given `num_partitions`, a list of them for each replica.
    #[pyo3(signature = (num_replicas, num_partitions=None))]
    fn get_default_device_assignment(
        slf: &Bound<'_, Self>,
        num_replicas: i64,
        num_partitions: Option<i64>,
    ) -> PyResult<Py<PyAny>> {
        let replicas = count("num_replicas", num_replicas)?;
        let partitions = count("num_partitions", num_partitions.unwrap_or(1))?;
        let ids = slf.get().client.default_device_assignment(replicas, partitions).or_raise()?;
        let devices = |ids: &Vec<usize>| -> PyResult<Vec<_>> {
            ids.iter().map(|&id| Self::device(slf, id)).collect()
        };
        match num_partitions {
            None => devices(&ids.concat())?.into_py_any(slf.py()),
            Some(_) => ids.iter().map(devices).collect::<PyResult<Vec<_>>>()?.into_py_any(slf.py()),
        }
    }

    /// Give pooled memory back to the system.
    fn defragment(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.client.defragment())
    }

    /// Make a buffer of an array, or of anything that NumPy can make one of.
    ///
    /// By default it shares the array's memory, which must not change while the buffer lives.
    /// `force_copy` rules that out, and `HostBufferSemantics` lists the choices.
    #[pyo3(signature = (argument, device=None, force_copy=false, host_buffer_semantics=2))]
    fn buffer_from_pyval<'py>(
        slf: &Bound<'py, Self>,
        argument: &Bound<'py, PyAny>,
        device: Option<Bound<'py, PyDevice>>,
        force_copy: bool,
        host_buffer_semantics: i64,
    ) -> PyResult<Bound<'py, PyBuffer>> {
        let client = &slf.get().client;
        let semantics = match (host_buffer_semantics, force_copy) {
            (0, _) | (1 | 2, true) => HostBufferSemantics::ImmutableOnlyDuringCall,
            (1, false) => HostBufferSemantics::ImmutableUntilTransferCompletes,
            (2, false) => HostBufferSemantics::ZeroCopy,
            (other, _) => {
                return Err(PyValueError::new_err(format!("{other} is not a HostBufferSemantics")));
            }
        };
        let device = match device.as_ref().map(|device| &device.get().device) {
            None => client.default_device(),
            Some(device) if device.client() == client => device.clone(),
            Some(device) => {
                let why = format!("the device {device} belongs to another client");
                return Err(exception(Error::invalid_argument(why)));
            }
        };
        let Ok(object) = argument.cast::<PyBuffer>() else {
            let buffer = upload(argument, &device, semantics)?;
            guard::check_explicit(slf.py(), Route::ToDevice(&device), buffer.shape())?;
            return PyBuffer::wrap(slf, buffer);
        };
        let buffer = &object.get().buffer;
        if semantics == HostBufferSemantics::ZeroCopy
            && *buffer.device() == device
            && !buffer.is_deleted()
        {
            return Ok(object.clone());
        }
        guard::check_explicit(slf.py(), Route::Between(buffer.device(), &device), buffer.shape())?;
        PyBuffer::wrap(slf, call(slf.py(), || buffer.copy_to_device(&device))?)
    }

    /// Make a buffer of each shape, with a descriptor by which any process of the job can fill it.
    ///
    /// A shape is a pair of sizes and dtype, or anything with `shape` and `dtype`. This returns
    /// `(descriptor, buffer)` pairs. See `Buffer.copy_to_remote_device`.
    fn make_cross_host_receive_buffers<'py>(
        slf: &Bound<'py, Self>,
        shapes: Vec<Bound<'py, PyAny>>,
        device: &Bound<'py, PyDevice>,
    ) -> PyResult<Vec<(Vec<u8>, Bound<'py, PyBuffer>)>> {
        let read = slf.py().import("ferrule._types")?.getattr("_sizes_and_dtype")?;
        let shape = |shape| {
            let (dims, dtype): (Vec<usize>, Bound<'py, PyArrayDescr>) =
                read.call1((shape,))?.extract()?;
            Ok(Shape::new(element_of(&dtype)?, &dims))
        };
        let shapes = shapes.iter().map(shape).collect::<PyResult<Vec<_>>>()?;
        let (client, device) = (&slf.get().client, &device.get().device);
        let made = call(slf.py(), || client.make_cross_host_receive_buffers(&shapes, device))?;
        let wrap = |(descriptor, buffer)| Ok((descriptor, PyBuffer::wrap(slf, buffer)?));
        made.into_iter().map(wrap).collect()
    }

    /// Compile StableHLO text or bytecode, given as `str`, as `bytes` or as a path object.
    #[pyo3(signature = (computation, compile_options=None, host_callbacks=Vec::new()))]
    #[pyo3(text_signature = "($self, computation, compile_options=None, host_callbacks=())")]
    fn compile<'py>(
        slf: &Bound<'py, Self>,
        computation: &Bound<'py, PyAny>,
        compile_options: Option<&Bound<'py, PyAny>>,
        host_callbacks: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyExecutable>> {
        let mut options = compile_options.map(options).transpose()?.unwrap_or_default();
        host::connect(&host_callbacks, &mut options.host_callbacks)?;
        let calls_python = !host_callbacks.is_empty();
        if computation.is_instance(&slf.py().import("ferrule")?.getattr("XlaComputation")?)? {
            let callbacks: Vec<_> = computation.getattr("_callbacks")?.extract()?;
            host::connect(&callbacks, &mut options.host_callbacks)?;
            let built = computation.getattr("_handle")?.cast_into::<PyComputation>()?;
            let calls_python = calls_python || !callbacks.is_empty();
            return Self::load(slf, calls_python, |client| built.get().0.compile(client, &options));
        }
        if let Ok(text) = computation.cast::<PyString>() {
            let text = text.to_string_lossy();
            // Every program has a brace, so this never refuses one.
            if !text.contains('{') && Path::new(&*text).is_file() {
                return Err(exception(Error::invalid_argument(format!(
                    "a str is read as the program's text; to read the file {text:?}, pass a \
                     pathlib.Path"
                ))));
            }
            return Self::load(slf, calls_python, |client| client.compile(&*text, &options));
        }
        let bytes = if computation.hasattr("__fspath__")? {
            let path = slf.py().import("pathlib")?.call_method1("Path", (computation,))?;
            path.call_method0("read_bytes")?.cast_into()?
        } else {
            bytes(computation, "an XlaComputation, or StableHLO as str, bytes or a path object")?
        };
        Self::load(slf, calls_python, |client| client.compile(bytes.as_bytes(), &options))
    }

    /// An executable's program and options, in a form that any machine and later release can load.
    fn serialize_executable(&self, executable: &Bound<'_, PyExecutable>) -> PyResult<Vec<u8>> {
        call(executable.py(), || self.client.serialize_executable(&executable.get().executable))
    }

    /// Compile what `serialize_executable` gave, with the options that it stored or with others.
    #[pyo3(signature = (serialized, compile_options=None, host_callbacks=Vec::new()))]
    #[pyo3(text_signature = "($self, serialized, compile_options=None, host_callbacks=())")]
    fn deserialize_executable<'py>(
        slf: &Bound<'py, Self>,
        serialized: &Bound<'py, PyAny>,
        compile_options: Option<&Bound<'py, PyAny>>,
        host_callbacks: Vec<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyExecutable>> {
        let mut options = compile_options.map(options).transpose()?;
        let serialized = bytes(serialized, "the bytes from serialize_executable")?;
        if !host_callbacks.is_empty() {
            let stored = || CompileOptions::stored_in(serialized.as_bytes()).or_raise();
            let mut given = options.map_or_else(stored, Ok)?;
            host::connect(&host_callbacks, &mut given.host_callbacks)?;
            options = Some(given);
        }
        Self::load(slf, !host_callbacks.is_empty(), |client| {
            client.deserialize_executable(serialized.as_bytes(), options.as_ref())
        })
    }

    /// The live buffers and executables, by where they were made, in pprof's format.
    ///
    /// Places are known only for what was made while `Traceback.enabled` was true.
    fn heap_profile<'py>(slf: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        slf.py().import("ferrule._pprof")?.call_method1("heap_profile", (slf,))
    }

    /// A new channel between devices.
    fn create_channel_handle<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        host::module(py)?.call_method1("new_channel", (1,))
    }

    /// A new channel for `ops.SendToHost`.
    fn create_device_to_host_channel_handle<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        host::module(py)?.call_method1("new_channel", (2,))
    }

    /// A new channel for `ops.RecvFromHost`.
    fn create_host_to_device_channel_handle<'py>(
        &self,
        py: Python<'py>,
    ) -> PyResult<Bound<'py, PyAny>> {
        host::module(py)?.call_method1("new_channel", (3,))
    }

    /// Return a number that stands for a Python function, and an object that keeps it valid.
    ///
    /// A program passes the number, as a `uint64`, and then the operands to the custom call
    /// `xla_python_cpu_callback`. The object belongs in `host_callbacks` or `keep_alive`.
    #[pyo3(signature = (callable, operand_shapes, result_shapes=None))]
    fn get_emit_python_callback_descriptor<'py>(
        &self,
        callable: Bound<'py, PyAny>,
        operand_shapes: Bound<'py, PyAny>,
        result_shapes: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let module = host::module(callable.py())?;
        module.call_method1("describe_callback", (callable, operand_shapes, result_shapes))
    }

    /// Return an entry for `host_callbacks`. It takes an operand from each channel that the program
    /// sends on, calls the function, and has a result for each that the program receives on.
    fn make_python_callback_from_host_send_and_recv<'py>(
        &self,
        callable: Bound<'py, PyAny>,
        operand_shapes: Bound<'py, PyAny>,
        result_shapes: Bound<'py, PyAny>,
        send_channel_ids: Bound<'py, PyAny>,
        recv_channel_ids: Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let module = host::module(callable.py())?;
        let parts = (callable, operand_shapes, result_shapes, send_channel_ids, recv_channel_ids);
        module.call_method1("ChannelCallback", parts)
    }

    /// Add a call of a Python function to a builder. Return the tuple of its results, and an object
    /// that keeps the function, as the computation and its executables also do.
    #[pyo3(signature = (
        callable, builder, operands, result_shapes, operand_layouts=None, has_side_effects=false
    ))]
    fn emit_python_callback<'py>(
        &self,
        callable: Bound<'py, PyAny>,
        builder: Bound<'py, PyAny>,
        operands: Bound<'py, PyAny>,
        result_shapes: Bound<'py, PyAny>,
        operand_layouts: Option<Bound<'py, PyAny>>,
        has_side_effects: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        // A callback gets NumPy arrays, whose values do not depend on a layout.
        drop(operand_layouts);
        let module = host::module(callable.py())?;
        module.call_method1(
            "emit_callback",
            (callable, builder, operands, result_shapes, has_side_effects),
        )
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.client)
    }
}

fn bytes<'py>(value: &Bound<'py, PyAny>, expected: &str) -> PyResult<Bound<'py, PyBytes>> {
    if value.is_instance_of::<PyByteArray>() || value.is_instance_of::<PyMemoryView>() {
        return Ok(value.py().get_type::<PyBytes>().call1((value,))?.cast_into()?);
    }
    let found = value.get_type().name()?;
    let refuse = |_| PyTypeError::new_err(format!("expected {expected}, but got {found}"));
    value.cast().cloned().map_err(refuse)
}

pub fn count(name: &str, value: i64) -> PyResult<usize> {
    let refuse = |_| exception(Error::invalid_argument(format!("{name} cannot be {value}")));
    usize::try_from(value).map_err(refuse)
}

/// Reads a `ferrule.CompileOptions`.
fn options(object: &Bound<'_, PyAny>) -> PyResult<CompileOptions> {
    if !object.is_instance(&object.py().import("ferrule")?.getattr("CompileOptions")?)? {
        let found = object.get_type().name()?;
        return Err(PyTypeError::new_err(format!("expected CompileOptions, but got {found}")));
    }
    let field = |name| {
        let value = object.getattr(name)?;
        let refuse = |_| PyTypeError::new_err(format!("{name} must be a count, not {value:?}"));
        count(name, value.extract().map_err(refuse)?)
    };
    let mut options = CompileOptions::default();
    options.num_replicas = field("num_replicas")?;
    options.num_partitions = field("num_partitions")?;
    options.device_assignment = object.call_method0("_device_ids")?.extract()?;
    options.parameter_is_tupled_arguments =
        object.getattr("parameter_is_tupled_arguments")?.is_truthy()?;
    Ok(options)
}

/// A new client for this machine's processors.
///
/// Unless it is `asynchronous`, each call waits for the work that it starts. `num_devices` defaults
/// to `FERRULE_CPU_DEVICES` or 1, and `num_threads` to `FERRULE_NUM_THREADS` or the cores allowed.
///
/// With a connected `distributed_client`, every process of the job must call this, and each gets the
/// devices of all. `node_id` and `num_nodes` default to the client's and its job's. A device waits
/// `collective_timeout` for another, by default 10 minutes.
#[pyfunction]
#[pyo3(signature = (
    asynchronous=true, *, num_devices=None, num_threads=None, distributed_client=None, node_id=None,
    num_nodes=None, collective_timeout=None
))]
#[expect(clippy::too_many_arguments, reason = "they are keywords in Python")]
pub fn get_cpu_client<'py>(
    py: Python<'py>,
    asynchronous: bool,
    num_devices: Option<i64>,
    num_threads: Option<i64>,
    distributed_client: Option<&Bound<'py, PyAny>>,
    node_id: Option<i64>,
    num_nodes: Option<i64>,
    collective_timeout: Option<&Bound<'py, PyAny>>,
) -> PyResult<Bound<'py, PyClient>> {
    let count = |name, value: Option<i64>| value.map(|value| count(name, value)).transpose();
    let mut options = CpuOptions::default();
    options.asynchronous = asynchronous;
    options.num_devices = count("num_devices", num_devices)?;
    options.num_threads = count("num_threads", num_threads)?;
    if let Some(limit) = collective_timeout {
        options.collective_timeout = timeout(limit)?;
    }
    let client =
        match (distributed_client, count("node_id", node_id)?, count("num_nodes", num_nodes)?) {
            (Some(job), node_id, num_nodes) => connect_devices(&options, job, node_id, num_nodes)?,
            (None, None | Some(0), None | Some(1)) => {
                call(py, || ferrule::get_cpu_client(&options))?
            }
            (None, ..) => {
                let why = "a job of several nodes needs a distributed_client";
                return Err(exception(Error::invalid_argument(why)));
            }
        };
    PyClient::wrap(py, client, false)
}

/// A new client for the reference back end, which is slow and plain.
#[pyfunction]
#[pyo3(signature = (*, num_devices=1))]
pub fn get_interpreter_client(py: Python<'_>, num_devices: i64) -> PyResult<Bound<'_, PyClient>> {
    let mut options = CpuOptions::default();
    options.num_devices = Some(count("num_devices", num_devices)?);
    PyClient::wrap(py, ferrule::get_interpreter_client_with(&options).or_raise()?, false)
}

/// The CPU client for buffers that are made without one. A forked child gets its own.
pub fn default_client(py: Python<'_>) -> PyResult<Bound<'_, PyClient>> {
    static DEFAULT: Mutex<Option<Py<PyClient>>> = Mutex::new(None);
    if let Some(client) = DEFAULT.lock().as_ref().filter(|client| !client.get().client.is_forked())
    {
        return Ok(client.bind(py).clone());
    }
    let client =
        PyClient::wrap(py, call(py, || ferrule::get_cpu_client(&CpuOptions::default()))?, true)?;
    let replaced = DEFAULT.lock().replace(client.clone().unbind());
    drop(replaced);
    Ok(client)
}
