//! Joining a CPU client to those of a job's other processes.

use std::time::Duration;

use ferrule::distributed::GroupOptions;
use ferrule::{Client, CpuOptions};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::blocking::Setup;
use crate::coordination::Node;

/// The processes have all joined the job, so this is only for one that is slow to follow.
const MEETING_TIME: Duration = Duration::from_secs(300);

/// The node of a `DistributedRuntimeClient`, and the size of its job unless that is given.
pub fn node_of<'py>(
    job: &Bound<'py, PyAny>,
    num_nodes: Option<usize>,
) -> PyResult<(Bound<'py, Node>, usize)> {
    let py = job.py();
    if !job.is_instance(&py.import("ferrule")?.getattr("DistributedRuntimeClient")?)? {
        let found = job.get_type().name()?;
        let why = format!("distributed_client must be a DistributedRuntimeClient, not {found}");
        return Err(PyTypeError::new_err(why));
    }
    ferrule::log_to_stderr();
    let node = job.getattr("_node")?.cast_into::<Node>()?;
    let size = match num_nodes.or(job.getattr("num_nodes")?.extract()?) {
        Some(size) => size,
        None => node.get().job_size(py)?,
    };
    Ok((node, size))
}

/// A client for a `DistributedRuntimeClient`'s node in its job, unless the numbers say otherwise.
pub fn connect_devices(
    options: &CpuOptions,
    job: &Bound<'_, PyAny>,
    node_id: Option<usize>,
    num_nodes: Option<usize>,
) -> PyResult<Client> {
    let (py, (node, size)) = (job.py(), node_of(job, num_nodes)?);
    let (store, mut group) = (&node.get().0, GroupOptions::default());
    (group.timeout, group.token) = (MEETING_TIME, store.token().cloned());
    let store_host =
        py.import("ferrule._stores")?.call_method1("adapt", (job,))?.getattr("host")?;
    group.store_host = store_host.extract()?;
    let place = (node_id.unwrap_or(store.node_id() as usize), size);
    Setup::run(py, |setup| {
        let interruption = || match store.failure() {
            // A dead node will never come, but those who name their own number may do without it.
            Some(failure) if num_nodes.is_none() => Err(failure),
            _ => setup.check_signals(),
        };
        ferrule::connect_cpu_client(options, store, place, &group, &interruption)
    })
}
