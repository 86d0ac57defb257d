//! `ferrule.Executable` and `ferrule.Token`.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrule::{
    AddressSpace, Buffer, Device, Error, Executable, Execution, HostArray, HostBufferSemantics,
    Token,
};
use ferrule_core::sync::Mutex;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use smallvec::SmallVec;

use crate::blocking::call;
use crate::buffer::PyBuffer;
use crate::client::PyClient;
use crate::device::PyDevice;
use crate::error::{OrRaise, exception};

/// A compiled program. Any number of threads may execute it at once.
#[pyclass(frozen, weakref, name = "Executable", module = "ferrule")]
pub struct PyExecutable {
    pub executable: Executable,
    /// Greater for one that was made later.
    pub serial: u64,
    /// The client that compiled it.
    #[pyo3(get)]
    client: Py<PyClient>,
    /// Where it was compiled, if `Traceback.enabled` was true then.
    #[pyo3(get)]
    traceback: Option<Py<PyAny>>,
    kept: Mutex<Vec<Py<PyAny>>>,
    calls_python: bool,
}

/// The end of one launch or transfer.
#[pyclass(frozen, name = "Token", module = "ferrule")]
pub struct PyToken(pub Token);

#[pymethods]
impl PyToken {
    /// Wait for the launch, and raise if it failed.
    fn block_until_ready(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.block_until_ready())
    }
}

/// Buffers by position, and then by device.
type Shards<'py> = Vec<Vec<Bound<'py, PyBuffer>>>;

type Objects<'py> = SmallVec<[Bound<'py, PyBuffer>; 8]>;

fn collect_buffers<'py>(arguments: &Bound<'py, PyAny>, objects: &mut Objects<'py>) -> PyResult<()> {
    let mut add = |argument: Bound<'py, PyAny>| match argument.cast_into_exact() {
        Ok(object) => {
            objects.push(object);
            Ok(())
        }
        Err(other) => Err(PyTypeError::new_err(format!(
            "parameter {} expects a Buffer, but got {}; make one with Client.buffer_from_pyval",
            objects.len(),
            other.into_inner().get_type().name()?
        ))),
    };
    if let Ok(list) = arguments.cast_exact::<PyList>() {
        list.iter().try_for_each(add)
    } else if let Ok(tuple) = arguments.cast_exact::<PyTuple>() {
        tuple.iter().try_for_each(add)
    } else {
        let found = arguments.get_type().name()?;
        let refuse =
            |_| PyTypeError::new_err(format!("expected a list of Buffers, but got {found}"));
        arguments.try_iter().map_err(refuse)?.try_for_each(|argument| add(argument?))
    }
}

impl PyExecutable {
    pub fn new(
        client: &Bound<'_, PyClient>,
        executable: Executable,
        calls_python: bool,
    ) -> PyResult<Self> {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        let traceback = crate::traceback::capture(client.py())?.map(Bound::unbind);
        let client = client.clone().unbind();
        Ok(Self { executable, serial, client, traceback, kept: Mutex::default(), calls_python })
    }

    /// Runs a launch of it, within [`call`].
    #[inline]
    pub fn launching<T: Send>(
        &self,
        py: Python<'_>,
        launch: impl FnOnce(&Executable) -> T + Send,
    ) -> T {
        match self.client.get().is_plugin {
            true => py.detach(|| launch(&self.executable)),
            false => launch(&self.executable),
        }
    }

    /// Notes a launch of it, so that an exit lets its callbacks run.
    #[inline]
    pub fn launched(&self, token: &Token) {
        if self.calls_python {
            crate::host::await_at_exit(token.event());
        }
    }

    fn launch<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
        device: Option<&Bound<'py, PyDevice>>,
    ) -> PyResult<(Bound<'py, PyList>, Token)> {
        let (py, device) = (arguments.py(), device.map(|device| &device.get().device));
        let mut objects = Objects::new();
        collect_buffers(arguments, &mut objects)?;
        let is_guest = |object: &PyBuffer| self.is_guest(object);
        let Execution { results, token, .. } = call(py, || {
            let objects = objects.iter().map(Bound::get);
            let buffers: SmallVec<[_; 8]> = objects.clone().map(|object| &object.buffer).collect();
            if objects.clone().any(is_guest) {
                let guests = Vec::from_iter(objects.map(is_guest));
                return self.launching(py, |_| self.launch_with_guests(&buffers, &guests, device));
            }
            self.launching(py, |it| it.execute_on(&buffers, device))
        })?;
        self.launched(&token);
        let list = PyList::empty(py);
        for result in results {
            list.append(PyBuffer::wrap(self.client.bind(py), result)?)?;
        }
        Ok((list, token))
    }

    /// Launches with some arguments that were made with no client, and so are welcome in any. They
    /// share their memory with the device where it allows.
    #[cold]
    fn launch_with_guests(
        &self,
        buffers: &[&Buffer],
        guests: &[bool],
        device: Option<&Device>,
    ) -> ferrule::Result<Execution> {
        let resident = buffers.iter().zip(guests).find(|&(_, &is_guest)| !is_guest);
        let home = self.executable.device();
        let target = device.or(resident.map(|(buffer, _)| buffer.device())).unwrap_or(&home);
        let adopted = adopt_guests(buffers, guests, target)?;
        let execution = self.executable.execute_on(&adopted.iter().collect::<Vec<_>>(), device)?;
        pass_on_donations(buffers, &adopted);
        Ok(execution)
    }

    fn is_guest(&self, object: &PyBuffer) -> bool {
        !object.client.is(&self.client) && object.client.get().is_default
    }

    /// Launches on every local device. Arguments and results are by position and then by device.
    fn launch_sharded<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
    ) -> PyResult<(Shards<'py>, Vec<PyToken>)> {
        let (py, devices) = (arguments.py(), self.executable.local_devices());
        let objects = by_device(arguments, devices.len())?;
        let buffers = objects.iter().map(|own| own.iter().map(|it| &it.get().buffer).collect());
        let buffers: Vec<Vec<_>> = buffers.collect();
        let execute = |lists: &[Vec<&Buffer>]| {
            let lists = Vec::from_iter(lists.iter().map(Vec::as_slice));
            self.launching(py, |it| it.execute_sharded(&lists))
        };
        let executions = call(py, || {
            if !objects.iter().flatten().any(|object| self.is_guest(object.get())) {
                return execute(&buffers);
            }
            let mut adopted = Vec::new();
            for ((objects, buffers), device) in objects.iter().zip(&buffers).zip(&devices) {
                let guests = Vec::from_iter(objects.iter().map(|it| self.is_guest(it.get())));
                adopted.push(adopt_guests(buffers, &guests, device)?);
            }
            let executions = execute(&Vec::from_iter(adopted.iter().map(Vec::from_iter)))?;
            buffers.iter().zip(&adopted).for_each(|(own, adopted)| pass_on_donations(own, adopted));
            Ok(executions)
        })?;
        let (mut results, mut tokens) = (vec![Vec::new(); executions[0].results.len()], Vec::new());
        for execution in executions {
            self.launched(&execution.token);
            for (shards, result) in results.iter_mut().zip(execution.results) {
                shards.push(PyBuffer::wrap(self.client.bind(py), result)?);
            }
            tokens.push(PyToken(execution.token));
        }
        Ok((results, tokens))
    }
}

/// Each device's arguments, given each argument's buffers.
fn by_device<'py>(arguments: &Bound<'py, PyAny>, count: usize) -> PyResult<Vec<Objects<'py>>> {
    let mut lists = vec![Objects::new(); count];
    for (position, argument) in arguments.try_iter()?.enumerate() {
        let argument = argument?;
        let refuse = |_| {
            PyTypeError::new_err(format!(
                "parameter {position} expects a list with a Buffer for each local device, but got \
                 {argument:?}"
            ))
        };
        let shards: Vec<Bound<'py, PyBuffer>> = argument.extract().map_err(refuse)?;
        if shards.len() != count {
            return Err(exception(Error::invalid_argument(format!(
                "the executable has {count} devices in this process, but parameter {position} has \
                 {} buffers",
                shards.len()
            ))));
        }
        lists.iter_mut().zip(shards).for_each(|(list, shard)| list.push(shard));
    }
    Ok(lists)
}

/// The arguments, with a stand-in on `target` for each of the guests.
fn adopt_guests(
    buffers: &[&Buffer],
    guests: &[bool],
    target: &Device,
) -> ferrule::Result<Vec<Buffer>> {
    let adopt = |buffer: &Buffer| {
        let space = buffer.device().address_space();
        if matches!(space, AddressSpace::Cuda { .. }) && space == target.address_space() {
            return crate::dlpack::share_on_gpu(buffer, target);
        }
        let host = buffer.to_host()?;
        let (shape, data) = (host.shape().clone(), host.bytes().as_ptr());
        // SAFETY: `host` keeps these dense elements, and nothing writes them.
        let array = unsafe { HostArray::from_raw_parts(shape, data, None, Some(Box::new(host))) };
        target.client().buffer_from_host(array, Some(target), HostBufferSemantics::ZeroCopy)
    };
    let mut adopted = Vec::<Buffer>::with_capacity(buffers.len());
    for (position, (&buffer, &is_guest)) in buffers.iter().zip(guests).enumerate() {
        let name = |error: Error| {
            Error::new(error.code(), format!("parameter {position}: {}", error.message()))
        };
        let stand_in = if !is_guest {
            buffer.clone()
        } else if let Some(first) = buffers[..position].iter().position(|&each| each == buffer) {
            // One stand-in for each guest, so that donating it and using it again is noticed.
            adopted[first].clone()
        } else {
            adopt(buffer).map_err(name)?
        };
        adopted.push(stand_in);
    }
    Ok(adopted)
}

fn pass_on_donations(buffers: &[&Buffer], adopted: &[Buffer]) {
    let donated = buffers.iter().zip(adopted).filter(|(_, stand_in)| stand_in.is_deleted());
    donated.for_each(|(buffer, _)| buffer.delete());
}

#[pymethods]
impl PyExecutable {
    /// Start a launch and return its results, which become ready when it ends.
    ///
    /// It runs on `device`, or else on the one in the compile options, or else where its arguments
    /// are. Wrong arguments raise here; a failure of the launch is raised by whoever waits.
    /// For a program of several devices, this starts the share of one.
    #[pyo3(signature = (arguments, device=None))]
    fn execute<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
        device: Option<&Bound<'py, PyDevice>>,
    ) -> PyResult<Bound<'py, PyList>> {
        Ok(self.launch(arguments, device)?.0)
    }

    /// Like `execute`, and also return a token for the end of the launch.
    #[pyo3(signature = (arguments, device=None))]
    fn execute_with_token<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
        device: Option<&Bound<'py, PyDevice>>,
    ) -> PyResult<(Bound<'py, PyList>, PyToken)> {
        self.launch(arguments, device).map(|(results, token)| (results, PyToken(token)))
    }

    /// Start a launch on all of `local_devices`, and return its results.
    ///
    /// `arguments[i][d]` is argument i on local device d, and the results are laid out likewise. The
    /// other processes that it spans must launch it too, and all launches in the same order.
    fn execute_sharded_on_local_devices<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
    ) -> PyResult<Shards<'py>> {
        Ok(self.launch_sharded(arguments)?.0)
    }

    /// Like `execute_sharded_on_local_devices`, and also return a token for the launch's ends.
    fn execute_sharded_on_local_devices_with_tokens<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
    ) -> PyResult<(Shards<'py>, Bound<'py, PyAny>)> {
        let (results, tokens) = self.launch_sharded(arguments)?;
        let types = arguments.py().import("ferrule._types")?;
        Ok((results, types.call_method1("ShardedToken", (tokens,))?))
    }

    /// A hash of the program and options, which ignores how the text was laid out.
    #[getter]
    fn fingerprint(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(format!("{:032x}", call(py, || self.executable.fingerprint())?).into_bytes())
    }

    /// Its devices in this process, by replica and then by partition.
    fn local_devices<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDevice>>> {
        let devices = self.executable.local_devices();
        devices.iter().map(|device| PyClient::device(self.client.bind(py), device.id())).collect()
    }

    /// The replica and partition of each of `local_devices`.
    fn local_logical_device_ids(&self) -> Vec<(usize, usize)> {
        self.executable.local_logical_device_ids()
    }

    /// The size of its machine code and constants.
    fn size_of_generated_code_in_bytes(&self) -> PyResult<usize> {
        Ok(self.executable.memory_stats().or_raise()?.generated_code_size_in_bytes)
    }

    /// The memory that one launch needs.
    fn get_compiled_memory_stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let stats = self.executable.memory_stats().or_raise()?;
        let sizes = (
            stats.generated_code_size_in_bytes,
            stats.argument_size_in_bytes,
            stats.output_size_in_bytes,
            stats.alias_size_in_bytes,
            stats.temp_size_in_bytes,
        );
        py.import("ferrule._types")?.call_method1("CompiledMemoryStats", sizes)
    }

    /// The verified program, whose `to_string()` is StableHLO text.
    fn hlo_modules<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let text = call(py, || self.executable.text())?;
        Ok(vec![py.import("ferrule._types")?.call_method1("HloModule", (text,))?])
    }

    /// Keep an object for as long as this executable lives.
    fn keep_alive(&self, obj: Py<PyAny>) {
        self.kept.lock().push(obj);
    }

    /// Free the code, once the launches in flight have ended. Later uses raise.
    fn delete(&self) {
        self.executable.delete();
    }

    /// Whether it has been deleted.
    fn is_deleted(&self) -> bool {
        self.executable.is_deleted()
    }

    fn __repr__(&self) -> String {
        format!("{:?}", self.executable)
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.kept.lock().iter().try_for_each(|object| visit.call(object))
    }

    fn __clear__(&self) {
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
    }
}
