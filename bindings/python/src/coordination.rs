//! The native halves of the coordination classes in `ferrule/_coordination.py`.

use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use ferrule::{Error, Result};
use ferrule_coordination::{
    Client, ClientOptions, FailureCallback, MutualTls, Pending, Placement, PreemptionSync, Secret,
    Service, ServiceOptions,
};
use ferrule_core::catch_panic;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;

use crate::blocking::block;
use crate::error::{OrRaise, exception};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Coordinator>()?;
    module.add_class::<Node>()?;
    module.add_class::<PreemptionWatch>()?;
    module.add_function(wrap_pyfunction!(find_job, module)?)
}

pub fn duration(name: &str, seconds: f64) -> Result<Duration> {
    if seconds.is_nan() || seconds < 0.0 {
        return Err(Error::invalid_argument(format!("{name} cannot be {seconds} seconds")));
    }
    Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

fn node_id(id: i64) -> Result<u32> {
    id.try_into().map_err(|_| Error::invalid_argument(format!("there is no node {id}")))
}

fn node_ids(ids: Vec<i64>) -> PyResult<Vec<u32>> {
    ids.into_iter().map(node_id).collect::<Result<_>>().or_raise()
}

fn node_count(count: i64) -> Result<u32> {
    count
        .try_into()
        .map_err(|_| Error::invalid_argument(format!("a job cannot have {count} nodes")))
}

/// One of the dataclasses in `ferrule/_settings.py`, where `None` means the default.
struct Settings<'a, 'py>(&'a Bound<'py, PyAny>);

impl<'py> Settings<'_, 'py> {
    fn get<T: FromPyObjectOwned<'py>>(&self, name: &str) -> PyResult<Option<T>> {
        self.0.getattr(name)?.extract::<Option<T>>().map_err(|error| {
            let error: PyErr = error.into();
            PyErr::from_type(
                error.get_type(self.0.py()),
                format!("{name}: {}", error.value(self.0.py())),
            )
        })
    }

    fn time(&self, name: &str, time: &mut Duration) -> PyResult<()> {
        if let Some(seconds) = self.get(name)? {
            *time = duration(name, seconds).or_raise()?;
        }
        Ok(())
    }

    fn token(&self) -> PyResult<Option<Secret>> {
        self.get::<String>("token")?.map(|text| Secret::new(&text)).transpose().or_raise()
    }

    fn tls(&self) -> PyResult<Option<MutualTls>> {
        let files = self.get::<(PathBuf, PathBuf, PathBuf, Option<String>)>("tls")?;
        Ok(files.map(|(cert, key, ca, prefix)| {
            let mut files = MutualTls::new(cert, key, ca);
            files.peer_uri_prefix = prefix;
            files
        }))
    }

    fn for_service(&self) -> PyResult<ServiceOptions> {
        let mut options = ServiceOptions::default();
        self.time("heartbeat_timeout", &mut options.heartbeat_timeout)?;
        self.time("register_timeout", &mut options.register_timeout)?;
        self.time("shutdown_timeout", &mut options.shutdown_timeout)?;
        options.recoverable = self.get("recoverable")?.unwrap_or(false);
        options.state_dir = self.get("state_dir")?;
        options.http = self.get("http")?;
        (options.token, options.tls) = (self.token()?, self.tls()?);
        Ok(options)
    }

    fn for_client(&self) -> PyResult<ClientOptions> {
        let mut options = ClientOptions::default();
        self.time("rpc_timeout", &mut options.rpc_timeout)?;
        self.time("init_timeout", &mut options.init_timeout)?;
        self.time("shutdown_timeout", &mut options.shutdown_timeout)?;
        self.time("heartbeat_interval", &mut options.heartbeat_interval)?;
        self.time("heartbeat_timeout", &mut options.heartbeat_timeout)?;
        options.compression = self.get("compression")?.unwrap_or(false);
        options.on_failure = self.get("on_failure")?.map(on_failure);
        (options.token, options.tls) = (self.token()?, self.tls()?);
        // The Python class leaves the job itself, where it can do so without the GIL.
        options.shutdown_on_drop = false;
        Ok(options)
    }
}

fn on_failure(callback: Py<PyAny>) -> FailureCallback {
    FailureCallback::new(move |error, is_reported| {
        Python::try_attach(|py| {
            if let Err(raised) = callback.call1(py, (exception(error).into_value(py), is_reported))
            {
                raised.write_unraisable(py, Some(callback.bind(py)));
            }
        });
    })
}

fn wait<T: Send>(py: Python<'_>, mut call: Pending<'_, T>) -> PyResult<T> {
    // Only the main thread runs signal handlers. Any other would take the GIL for nothing.
    // SAFETY: `gettid` has no preconditions.
    let is_main = unsafe { libc::syscall(libc::SYS_gettid) } as u32 == std::process::id();
    let attempt = |slice| {
        let slice = if is_main { slice } else { Duration::MAX };
        catch_panic(|| call.wait_timeout(slice).transpose()).transpose()
    };
    block(py, attempt)?.or_raise()
}

/// A running coordination service.
#[pyclass(frozen, module = "ferrule._native")]
struct Coordinator(Service);

#[pymethods]
impl Coordinator {
    #[new]
    fn new(
        py: Python<'_>,
        address: &str,
        num_nodes: i64,
        settings: &Bound<'_, PyAny>,
    ) -> PyResult<Self> {
        ferrule::log_to_stderr();
        let options = Settings(settings).for_service()?;
        py.detach(|| Service::start(address, node_count(num_nodes)?, options)).map(Self).or_raise()
    }

    #[getter]
    fn address(&self) -> String {
        self.0.address().to_string()
    }

    #[getter]
    fn http_address(&self) -> Option<String> {
        self.0.http_address().map(|address| address.to_string())
    }

    fn is_needed(&self) -> bool {
        self.0.is_needed()
    }

    fn shutdown(&self, py: Python<'_>) -> PyResult<()> {
        self.0.stop();
        block(py, |slice| self.0.wait_timeout(slice))?.or_raise()
    }
}

/// A coordination client.
#[pyclass(frozen, module = "ferrule._native")]
pub struct Node(pub Client);

impl Node {
    /// How many nodes the job has, as its coordinator says.
    pub fn job_size(&self, py: Python<'_>) -> PyResult<usize> {
        wait(py, self.0.num_nodes())
    }
}

#[pymethods]
impl Node {
    #[new]
    fn new(address: &str, node_id: i64, settings: &Bound<'_, PyAny>) -> PyResult<Self> {
        ferrule::log_to_stderr();
        let options = Settings(settings).for_client()?;
        self::node_id(node_id).and_then(|id| Client::new(address, id, options)).map(Self).or_raise()
    }

    #[getter]
    fn address(&self) -> &str {
        self.0.address()
    }

    #[getter]
    fn node_id(&self) -> u32 {
        self.0.node_id()
    }

    fn connect(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.0.connect())
    }

    fn set(
        &self,
        py: Python<'_>,
        key: &str,
        value: PyBackedBytes,
        overwrite: bool,
    ) -> PyResult<()> {
        wait(py, self.0.set(key, Bytes::from_owner(value), overwrite))
    }

    fn get<'py>(&self, py: Python<'py>, key: &str, timeout: f64) -> PyResult<Bound<'py, PyBytes>> {
        let timeout = duration("a timeout", timeout).or_raise()?;
        Ok(PyBytes::new(py, &wait(py, self.0.get(key, timeout))?))
    }

    fn try_get<'py>(&self, py: Python<'py>, key: &str) -> PyResult<Option<Bound<'py, PyBytes>>> {
        Ok(wait(py, self.0.try_get(key))?.map(|value| PyBytes::new(py, &value)))
    }

    fn entries<'py>(
        &self,
        py: Python<'py>,
        directory: &str,
    ) -> PyResult<Vec<(String, Bound<'py, PyBytes>)>> {
        let entries = wait(py, self.0.list(directory))?;
        Ok(entries.into_iter().map(|(key, value)| (key, PyBytes::new(py, &value))).collect())
    }

    fn increment(&self, py: Python<'_>, key: &str, by: i64) -> PyResult<i64> {
        wait(py, self.0.increment(key, by))
    }

    fn delete(&self, py: Python<'_>, key: &str) -> PyResult<()> {
        wait(py, self.0.delete(key))
    }

    fn barrier(&self, py: Python<'_>, name: &str, timeout: f64, nodes: Vec<i64>) -> PyResult<()> {
        let timeout = duration("a timeout", timeout).or_raise()?;
        wait(py, self.0.barrier(name, timeout, &node_ids(nodes)?))
    }

    fn live_nodes(&self, py: Python<'_>, nodes: Vec<i64>) -> PyResult<Vec<(u32, u64)>> {
        wait(py, self.0.live_nodes(&node_ids(nodes)?))
    }

    fn shutdown(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.0.shutdown())
    }

    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        wait(py, self.0.leave())
    }

    fn abort(&self, py: Python<'_>, reason: &str) -> PyResult<()> {
        wait(py, self.0.abort(reason))
    }

    fn close(&self) {
        self.0.close();
    }
}

/// The preemption sync protocol on one node.
#[pyclass(frozen, module = "ferrule._native")]
struct PreemptionWatch(PreemptionSync);

#[pymethods]
impl PreemptionWatch {
    #[new]
    fn new(node: &Node) -> PyResult<Self> {
        PreemptionSync::new(&node.0).map(Self).or_raise()
    }

    fn reached_sync_point(&self, py: Python<'_>, step: i64) -> PyResult<bool> {
        match self.0.wait_timeout(step, Duration::ZERO) {
            Some(reached) => reached.or_raise(),
            None => block(py, |slice| self.0.wait_timeout(step, slice))?.or_raise(),
        }
    }

    fn shutdown(&self) {
        self.0.shutdown();
    }
}

/// The coordinator if this process is to run it, a client, and the number of nodes.
#[pyfunction]
fn find_job(
    address: Option<&str>,
    node_id: Option<i64>,
    num_nodes: Option<i64>,
    service: &Bound<'_, PyAny>,
    client: &Bound<'_, PyAny>,
) -> PyResult<(Option<Coordinator>, Node, u32)> {
    ferrule::log_to_stderr();
    let node_id = node_id.map(self::node_id).transpose().or_raise()?;
    let num_nodes = num_nodes.map(node_count).transpose().or_raise()?;
    let placement = Placement::detect(address, node_id, num_nodes).or_raise()?;
    let (service, client) = (Settings(service).for_service()?, Settings(client).for_client()?);
    let (service, client) = placement.prepare(service, client).or_raise()?;
    Ok((service.map(Coordinator), Node(client), placement.num_nodes))
}
