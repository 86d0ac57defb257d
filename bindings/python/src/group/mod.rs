//! The native half of `ProcessGroup` in `ferrule/_group.py`, and its `Work`.

mod devices;
mod operand;
mod store;

use std::time::{Duration, Instant};

use ferrule::distributed::{GroupOptions, Secret};
use ferrule::{Error, Result};
use ferrule_collectives::ProcessGroup;
use ferrule_core::catch_panic;
use ferrule_transport::Medium;
use pyo3::exceptions::PyBaseException;
use pyo3::prelude::*;

pub use self::devices::{connect_devices, node_of};
use self::operand::{array, arrays, parts};
use self::store::Store;
use crate::blocking::{Setup, block};
use crate::coordination::duration;
use crate::error::{OrRaise, exception};
use crate::held::{collect_garbage, deferring};

type Any<'py> = Bound<'py, PyAny>;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Group>()?;
    module.add_class::<Work>()
}

fn rank(number: i64) -> Result<usize> {
    number.try_into().map_err(|_| Error::invalid_argument(format!("there is no rank {number}")))
}

/// A number of seconds, or a `timedelta`.
pub fn timeout(value: &Any<'_>) -> PyResult<Duration> {
    let seconds = match value.getattr_opt("total_seconds")? {
        Some(method) => method.call0()?.extract()?,
        None => value.extract()?,
    };
    duration("a timeout", seconds).or_raise()
}

/// An operation of a `ProcessGroup`. It completes whether or not it is waited for, and has then
/// stopped using its arrays, even if it failed.
#[pyclass(frozen, module = "ferrule.distributed")]
struct Work(ferrule_collectives::Work);

#[pymethods]
impl Work {
    /// Whether the operation has ended, well or badly.
    fn is_completed(&self, py: Python<'_>) -> bool {
        let is_complete = self.0.event().is_complete();
        collect_garbage(py);
        is_complete
    }

    /// Whether the operation has ended well.
    fn is_success(&self) -> bool {
        self.0.event().outcome() == Some(Ok(()))
    }

    /// Block until the operation has ended, and return `True` or raise its error.
    ///
    /// If `timeout` passes first, or Ctrl-C is pressed, this raises and the operation goes on.
    #[pyo3(signature = (timeout=None))]
    fn wait(&self, py: Python<'_>, timeout: Option<&Any<'_>>) -> PyResult<bool> {
        let limit = timeout.map(self::timeout).transpose()?.unwrap_or(Duration::MAX);
        let event = self.0.event();
        let outcome = match event.outcome() {
            Some(outcome) => outcome,
            None => {
                let start = Instant::now();
                block(py, |slice| {
                    let left = limit.saturating_sub(start.elapsed());
                    let outcome = deferring(|| event.wait_timeout(slice.min(left)));
                    outcome.or_else(|| (left <= slice).then(|| Err(self.0.overdue(limit))))
                })?
            }
        };
        collect_garbage(py);
        outcome.map(|()| true).or_raise()
    }

    /// The error with which the operation has ended, or `None`.
    fn exception(&self, py: Python<'_>) -> Option<Py<PyBaseException>> {
        Some(exception(self.0.event().outcome()?.err()?).into_value(py))
    }

    /// The rank whose message a receive has got.
    fn source_rank(&self) -> PyResult<usize> {
        let none = || Error::failed_precondition("this work is not a receive that has a message");
        self.0.source_rank().ok_or_else(none).or_raise()
    }
}

/// A step of the engine may let go of arrays, whose destructors must not run inside it.
fn start(
    py: Python<'_>,
    operation: impl FnOnce() -> Result<ferrule_collectives::Work>,
) -> PyResult<Work> {
    let outcome = deferring(|| catch_panic(operation));
    collect_garbage(py);
    outcome.map(Work).or_raise()
}

/// One rank of a group.
#[pyclass(frozen, module = "ferrule._native")]
struct Group(ProcessGroup);

#[pymethods]
impl Group {
    #[new]
    fn new(
        store: Py<PyAny>,
        place: (i64, i64),
        timeout: &Any<'_>,
        name: String,
        token: Option<&str>,
        interface: Option<String>,
    ) -> PyResult<Self> {
        ferrule::log_to_stderr();
        let (py, mut options) = (timeout.py(), GroupOptions::default());
        (options.timeout, options.name, options.interface) =
            (self::timeout(timeout)?, name, interface);
        options.token = token.map(Secret::new).transpose().or_raise()?;
        options.store_host = store.getattr(py, "host")?.extract(py)?;
        let place = (rank(place.0).or_raise()?, place.1.try_into().unwrap_or(0));
        Setup::run(py, |setup| {
            options.connect(&Store(setup, &store), place, &|| setup.check_signals()).map(Self)
        })
    }

    #[getter]
    fn rank(&self) -> usize {
        self.0.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.0.size()
    }

    #[getter]
    fn transports(&self) -> Vec<Option<&'static str>> {
        let name = |medium| if medium == Medium::Tcp { "tcp" } else { "shared memory" };
        self.0.media().iter().map(|medium| medium.map(name)).collect()
    }

    fn set_timeout(&self, timeout: &Any<'_>) -> PyResult<()> {
        self.0.set_timeout(self::timeout(timeout)?).or_raise()
    }

    fn barrier(&self, py: Python<'_>) -> PyResult<Work> {
        start(py, || self.0.barrier())
    }

    fn broadcast(&self, data: &Any<'_>, root: i64) -> PyResult<Work> {
        let (py, data) = (data.py(), array(data)?);
        start(py, || self.0.broadcast(data, rank(root)?))
    }

    fn allreduce(&self, data: &Any<'_>, op: &str) -> PyResult<Work> {
        let (py, data) = (data.py(), array(data)?);
        start(py, || self.0.allreduce(data, op.parse()?))
    }

    fn allreduce_coalesced(&self, data: &Any<'_>, op: &str) -> PyResult<Work> {
        let (py, data) = (data.py(), arrays(data)?);
        start(py, || self.0.allreduce_coalesced(data, op.parse()?))
    }

    fn reduce(&self, data: &Any<'_>, root: i64, op: &str) -> PyResult<Work> {
        let (py, data) = (data.py(), array(data)?);
        start(py, || self.0.reduce(data, rank(root)?, op.parse()?))
    }

    fn allgather(&self, outputs: &Any<'_>, input: &Any<'_>) -> PyResult<Work> {
        let (py, outputs, input) = (input.py(), parts(outputs, None)?, array(input)?);
        start(py, || self.0.allgather(outputs, input))
    }

    fn gather(&self, outputs: Option<&Any<'_>>, input: &Any<'_>, root: i64) -> PyResult<Work> {
        let outputs = outputs.map(|outputs| parts(outputs, None)).transpose()?;
        let (py, input) = (input.py(), array(input)?);
        start(py, || self.0.gather(outputs, input, rank(root)?))
    }

    fn scatter(&self, output: &Any<'_>, inputs: Option<&Any<'_>>, root: i64) -> PyResult<Work> {
        let inputs = inputs.map(|inputs| parts(inputs, None)).transpose()?;
        let (py, output) = (output.py(), array(output)?);
        start(py, || self.0.scatter(output, inputs, rank(root)?))
    }

    fn reduce_scatter(&self, output: &Any<'_>, inputs: &Any<'_>, op: &str) -> PyResult<Work> {
        let (py, output, inputs) = (output.py(), array(output)?, parts(inputs, None)?);
        start(py, || self.0.reduce_scatter(output, inputs, op.parse()?))
    }

    fn alltoall(
        &self,
        outputs: &Any<'_>,
        inputs: &Any<'_>,
        output_splits: Option<Vec<i64>>,
        input_splits: Option<Vec<i64>>,
    ) -> PyResult<Work> {
        let py = outputs.py();
        let (outputs, inputs) = (parts(outputs, output_splits)?, parts(inputs, input_splits)?);
        start(py, || self.0.alltoall(outputs, inputs))
    }

    fn send(&self, data: &Any<'_>, destination: i64, tag: i64) -> PyResult<Work> {
        let (py, data) = (data.py(), array(data)?);
        start(py, || self.0.send(data, rank(destination)?, tag))
    }

    fn recv(&self, data: &Any<'_>, source: Option<i64>, tag: i64) -> PyResult<Work> {
        let (py, data) = (data.py(), array(data)?);
        start(py, || self.0.recv(data, source.map(rank).transpose()?, tag))
    }

    fn split(&self, py: Python<'_>, color: Option<i64>, key: i64) -> PyResult<Option<Self>> {
        Setup::run(py, |setup| Ok(self.0.split(color, key, &|| setup.check_signals())?.map(Self)))
    }

    fn abort(&self, py: Python<'_>) {
        py.detach(|| deferring(|| self.0.abort()));
        collect_garbage(py);
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| deferring(|| self.0.close()));
        collect_garbage(py);
    }
}
