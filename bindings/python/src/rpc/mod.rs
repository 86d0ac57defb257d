//! The agent under `ferrule.rpc`. Workers are named by their ids, and times are seconds.

mod payload;
mod tasks;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferrule::{Error, Result};
use ferrule_coordination::{Purpose, Secret};
use ferrule_rpc::{Agent, Leak, Member, Object, Options, Outgoing, Rendezvous, WorkerId};
use ferrule_transport::{Patience, Settings};
use pyo3::prelude::*;
use pyo3::types::PyString;

use self::payload::{Name, RpcBlob, RpcCall, RpcReference, cell_of, outgoing};
use self::tasks::GilWaits;
use crate::blocking::{Setup, block, call_copying};
use crate::client::{self, PyClient};
use crate::coordination::duration;
use crate::error::OrRaise;

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(default_client, module)?)?;
    module.add_class::<RpcBlob>()?;
    module.add_class::<RpcCall>()?;
    module.add_class::<RpcReference>()?;
    module.add_class::<RpcAgent>()
}

/// The client of the buffers that arrive.
#[pyfunction]
fn default_client(py: Python<'_>) -> PyResult<Bound<'_, PyClient>> {
    client::default_client(py)
}

type Parts<'py> = Vec<Bound<'py, PyAny>>;
type References<'py> = Vec<Bound<'py, RpcReference>>;
/// The cells of values that others still hold, each with the names of those.
type Leaks = Vec<(Option<Py<PyAny>>, Vec<String>)>;

#[derive(FromPyObject)]
enum Place {
    Host(String, u16),
    File(PathBuf),
}

/// As in torch, 0 means no limit.
fn limit(seconds: f64) -> Result<Duration> {
    if seconds == 0.0 { Ok(Duration::MAX) } else { duration("a timeout", seconds) }
}

/// Runs `work` without the GIL, and lets signals interrupt it.
fn patiently<T: Send>(
    py: Python<'_>,
    seconds: f64,
    work: impl FnOnce(Patience<'_>) -> Result<T> + Send,
) -> PyResult<T> {
    Setup::run(py, |setup| work(Patience::new(limit(seconds)?, &|| setup.check_signals())))
}

fn describe(member: Member) -> (u64, String, u64) {
    (member.id.0, member.name.to_string(), member.rank)
}

#[pyclass(frozen, module = "ferrule._native")]
struct RpcAgent {
    agent: Agent,
    gil_waits: GilWaits,
}

impl RpcAgent {
    fn send<T: Send>(
        &self,
        py: Python<'_>,
        message: Outgoing<'_>,
        send: impl FnOnce(Outgoing<'_>) -> Result<T> + Send,
    ) -> PyResult<T> {
        if !message.references.iter().all(|reference| self.agent.knows(reference)) {
            let text = "an RRef from before shutdown() cannot be sent";
            return Err(Error::failed_precondition(text)).or_raise();
        }
        call_copying(py, message.size(), || send(message)).or_raise()
    }
}

#[pymethods]
impl RpcAgent {
    #[new]
    fn new(
        py: Python<'_>,
        identity: (String, u64, Option<u64>),
        threads: usize,
        place: Place,
        timeout: f64,
        token: Option<&str>,
        interface: Option<&str>,
    ) -> PyResult<Self> {
        ferrule::log_to_stderr();
        let (name, rank, group_size) = identity;
        let rendezvous = match place {
            Place::Host(host, port) => Rendezvous::Host(host, port),
            Place::File(path) => Rendezvous::File(path),
        };
        let agent = patiently(py, timeout, |patience| {
            let key = token.map_or_else(Secret::of_job, Secret::new)?.key(Purpose::Transport);
            let settings = Settings::new(key.as_bytes(), rendezvous.host(), interface)?;
            Agent::join(
                &Options { name, rank, group_size, threads, rendezvous, settings },
                patience,
            )
        })?;
        Ok(Self { agent, gil_waits: GilWaits::default() })
    }

    #[getter]
    fn id(&self) -> u64 {
        self.agent.me().id.0
    }

    /// The worker with a name or a rank.
    fn find(&self, worker: &Bound<'_, PyAny>) -> PyResult<u64> {
        let found = match worker.cast::<PyString>() {
            Ok(name) => self.agent.find_name(name.to_str()?),
            Err(_) => self.agent.find_rank(worker.extract()?),
        };
        found.map(|worker| worker.0).or_raise()
    }

    fn member(&self, worker: u64) -> PyResult<(u64, String, u64)> {
        self.agent.member(WorkerId(worker)).map(describe).or_raise()
    }

    fn members(&self) -> PyResult<Vec<(u64, String, u64)>> {
        Ok(self.agent.members().or_raise()?.into_iter().map(describe).collect())
    }

    fn check_present(&self, worker: u64) -> PyResult<()> {
        self.agent.check_present(WorkerId(worker)).or_raise()
    }

    fn stage(&self, py: Python<'_>, to: u64, length: usize) -> PyResult<RpcBlob> {
        let blob = call_copying(py, length, || self.agent.stage(WorkerId(to), length));
        Ok(RpcBlob(Arc::new(blob.or_raise()?)))
    }

    fn call(
        &self,
        py: Python<'_>,
        to: u64,
        parts: Parts<'_>,
        references: References<'_>,
        timeout: f64,
        listener: Option<Py<PyAny>>,
    ) -> PyResult<RpcCall> {
        let listener = listener.map(|listener| Box::new(listener) as Object);
        self.send(py, outgoing(&parts, &references)?, |message| {
            self.agent.call(WorkerId(to), message, limit(timeout)?, listener).map(RpcCall)
        })
    }

    fn create(
        &self,
        py: Python<'_>,
        to: u64,
        parts: Parts<'_>,
        references: References<'_>,
        timeout: f64,
    ) -> PyResult<(RpcCall, RpcReference)> {
        let (call, reference) = self.send(py, outgoing(&parts, &references)?, |message| {
            self.agent.create(WorkerId(to), message, limit(timeout)?)
        })?;
        Ok((RpcCall(call), RpcReference(reference)))
    }

    fn reply(
        &self,
        py: Python<'_>,
        to: u64,
        call: u64,
        parts: Parts<'_>,
        references: References<'_>,
    ) -> PyResult<()> {
        let message = outgoing(&parts, &references)?;
        self.send(py, message, |message| self.agent.reply(WorkerId(to), call, message))
    }

    fn listen(&self, call: &RpcCall, listener: Py<PyAny>) -> PyResult<()> {
        self.agent.listen(&call.0, Box::new(listener)).or_raise()
    }

    /// Blocks until the call has ended, well or badly.
    fn wait(&self, py: Python<'_>, call: &RpcCall) -> PyResult<()> {
        match call.0.event().is_complete() {
            true => Ok(()),
            false => block(py, |time| self.agent.wait(&call.0, time).map(drop)),
        }
    }

    /// A reference to the value in a cell of this worker's, under its name or else a new one.
    fn own(&self, cell: Py<PyAny>, name: Option<Name>) -> PyResult<RpcReference> {
        let id = name.map_or_else(|| self.agent.name_value(), |name| Ok(RpcReference::id(name)));
        Ok(RpcReference::owned(id.or_raise()?, cell))
    }

    fn is_confirmed(&self, name: Name) -> PyResult<bool> {
        self.agent.is_confirmed(RpcReference::id(name)).or_raise()
    }

    /// Whether to start a spare thread, and the task. None when this thread is to end.
    fn next_task(&self, py: Python<'_>) -> PyResult<Option<(bool, u8, Py<PyAny>)>> {
        let Some(assignment) = tasks::next(py, &self.agent, &self.gil_waits) else {
            return Ok(None);
        };
        let (kind, arguments) = tasks::describe(py, assignment.task)?;
        Ok(Some((assignment.needs_spare, kind, arguments)))
    }

    fn step_aside(&self) {
        self.agent.step_aside();
    }

    fn lose_thread(&self) {
        self.agent.lose_thread();
    }

    fn metrics(&self) -> PyResult<HashMap<&'static str, u64>> {
        Ok(self.agent.metrics().or_raise()?.into_iter().collect())
    }

    fn measure_gil_waits(&self, is_measured: bool) {
        self.gil_waits.is_measured.store(is_measured, Relaxed);
    }

    /// How many waits there were and their nanoseconds, while they are measured.
    fn gil_waits(&self) -> Option<(u64, u64)> {
        let GilWaits { is_measured, count, nanoseconds } = &self.gil_waits;
        is_measured.load(Relaxed).then(|| (count.load(Relaxed), nanoseconds.load(Relaxed)))
    }

    fn await_calls(&self, py: Python<'_>) -> PyResult<()> {
        patiently(py, 0.0, |patience| self.agent.await_calls(patience))
    }

    fn await_group(&self, py: Python<'_>, timeout: f64) -> PyResult<()> {
        patiently(py, timeout, |patience| self.agent.await_group(patience).map(drop))
    }

    fn wind_down(&self, py: Python<'_>, timeout: f64) -> PyResult<Leaks> {
        let leaks = patiently(py, timeout, |patience| self.agent.wind_down(patience))?;
        let describe = |Leak { value, holders }| {
            (cell_of(py, &value), holders.iter().map(|holder| holder.name.to_string()).collect())
        };
        Ok(leaks.into_iter().map(describe).collect())
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| self.agent.close());
    }
}
