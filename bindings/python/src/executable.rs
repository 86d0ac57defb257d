//! `ferrule.Executable` and `ferrule.Token`.

use std::sync::atomic::{AtomicU64, Ordering};

use ferrule::{
    Buffer, Device, Error, Executable, Execution, HostArray, HostBufferSemantics, Token,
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
use crate::error::OrRaise;

/// A compiled program. Any number of threads may execute it at once.
#[pyclass(frozen, weakref, name = "Executable", module = "ferrule")]
pub struct PyExecutable {
    pub executable: Executable,
    /// Greater for one that was made later.
    pub serial: u64,
    /// The client that compiled it.
    #[pyo3(get)]
    client: Py<PyClient>,
    kept: Mutex<Vec<Py<PyAny>>>,
}

/// The end of one launch.
#[pyclass(frozen, name = "Token", module = "ferrule")]
pub struct PyToken(Token);

#[pymethods]
impl PyToken {
    /// Wait for the launch, and raise if it failed.
    fn block_until_ready(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.block_until_ready())
    }
}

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
    pub fn new(client: &Bound<'_, PyClient>, executable: Executable) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        Self { executable, serial, client: client.clone().unbind(), kept: Mutex::default() }
    }

    fn launch<'py>(
        &self,
        arguments: &Bound<'py, PyAny>,
        device: Option<&Bound<'py, PyDevice>>,
    ) -> PyResult<(Bound<'py, PyList>, Token)> {
        let (py, device) = (arguments.py(), device.map(|device| &device.get().device));
        let mut objects = Objects::new();
        collect_buffers(arguments, &mut objects)?;
        let is_guest =
            |object: &PyBuffer| !object.client.is(&self.client) && object.client.get().is_default;
        let Execution { results, token, .. } = call(py, || {
            let objects = objects.iter().map(Bound::get);
            let buffers: SmallVec<[_; 8]> = objects.clone().map(|object| &object.buffer).collect();
            if objects.clone().any(is_guest) {
                return self.launch_with_guests(
                    &buffers,
                    &objects.map(is_guest).collect::<Vec<_>>(),
                    device,
                );
            }
            self.executable.execute_on(&buffers, device)
        })?;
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
        let adopt = |buffer: &Buffer| {
            let host = buffer.to_host()?;
            let (shape, data) = (host.shape().clone(), host.bytes().as_ptr());
            // SAFETY: `host` keeps these dense elements, and nothing writes them.
            let array =
                unsafe { HostArray::from_raw_parts(shape, data, None, Some(Box::new(host))) };
            target.client().buffer_from_host(array, Some(target), HostBufferSemantics::ZeroCopy)
        };
        let mut adopted = Vec::<Buffer>::with_capacity(buffers.len());
        for (position, (&buffer, &is_guest)) in buffers.iter().zip(guests).enumerate() {
            let name = |error: Error| {
                Error::new(error.code(), format!("parameter {position}: {}", error.message()))
            };
            let stand_in = if !is_guest {
                buffer.clone()
            } else if let Some(first) = buffers[..position].iter().position(|&each| each == buffer)
            {
                // One stand-in for each guest, so that donating it and using it again is noticed.
                adopted[first].clone()
            } else {
                adopt(buffer).map_err(name)?
            };
            adopted.push(stand_in);
        }
        let execution = self.executable.execute_on(&adopted.iter().collect::<Vec<_>>(), device)?;
        let donated = buffers.iter().zip(&adopted).filter(|(_, stand_in)| stand_in.is_deleted());
        donated.for_each(|(buffer, _)| buffer.delete());
        Ok(execution)
    }
}

#[pymethods]
impl PyExecutable {
    /// Start a launch and return its results, which become ready when it ends.
    ///
    /// It runs on `device`, or else on the one in the compile options, or else where its arguments
    /// are. Wrong arguments raise here; a failure of the launch is raised by whoever waits.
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

    /// A hash of the program and options, which ignores how the text was laid out.
    #[getter]
    fn fingerprint(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(format!("{:032x}", call(py, || self.executable.fingerprint())?).into_bytes())
    }

    /// The device that its options name, or else the first.
    fn local_devices<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyDevice>>> {
        Ok(vec![PyClient::device(self.client.bind(py), self.executable.device().id())?])
    }

    /// The replica and partition of each of `local_devices`.
    fn local_logical_device_ids(&self) -> Vec<(usize, usize)> {
        vec![(0, 0)]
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
