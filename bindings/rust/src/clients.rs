//! The back ends, joined to the runtime.

use std::sync::Arc;
use std::time::Duration;

use ferrule_collectives::HostCommunicator;
use ferrule_core::backend::{AddressSpace, Attribute, DeviceInfo, Platform};
use ferrule_core::collective::Communicator;
use ferrule_core::host::{HostBackend, HostCompiler};
use ferrule_interpreter::Interpreter;

use crate::distributed::GroupOptions;
use crate::{Client, Error, KeyValueStore, Result};

const MAX_DEVICES: usize = 4096;

/// The choices for a CPU client. Start from `default()` and set fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CpuOptions {
    /// Whether calls return before the work that they start has ended.
    pub asynchronous: bool,
    /// By default `FERRULE_CPU_DEVICES`, or else 1.
    pub num_devices: Option<usize>,
    /// The threads that all devices share. By default `FERRULE_NUM_THREADS`, or else as many as the
    /// process's affinity and quota allow.
    pub num_threads: Option<usize>,
    /// The longest that a device waits for another in a collective: 10 minutes.
    pub collective_timeout: Duration,
}

impl Default for CpuOptions {
    fn default() -> Self {
        let collective_timeout = Duration::from_secs(10 * 60);
        Self { asynchronous: true, num_devices: None, num_threads: None, collective_timeout }
    }
}

impl CpuOptions {
    /// The number of devices, once it and the timeout are checked.
    fn device_count(&self) -> Result<usize> {
        let count = self.num_devices.map_or_else(default_device_count, Ok)?;
        if !(1..=MAX_DEVICES).contains(&count) {
            let why = format!("the number of devices must be from 1 to {MAX_DEVICES}, not {count}");
            return Err(Error::invalid_argument(why));
        }
        if self.collective_timeout.is_zero() {
            return Err(Error::invalid_argument("the collective timeout must be more than 0"));
        }
        Ok(count)
    }
}

/// A new client for this machine's processors.
pub fn get_cpu_client(options: &CpuOptions) -> Result<Client> {
    cpu_client(options, |count| Ok(HostCommunicator::alone(count, options.collective_timeout)))
}

/// Like [`get_cpu_client`], for one of the `num_nodes` processes of a job. Its devices are those of
/// them all, and its executables may span them.
///
/// All must call this. It returns once they have met in `store`, which is not needed after that.
pub fn get_distributed_cpu_client(
    options: &CpuOptions,
    store: &dyn KeyValueStore,
    node_id: usize,
    num_nodes: usize,
    group: &GroupOptions,
) -> Result<Client> {
    connect_cpu_client(options, store, (node_id, num_nodes), group, &|| Ok(()))
}

/// [`get_distributed_cpu_client`], for a binding that has signals. Not part of the stable API.
#[doc(hidden)]
pub fn connect_cpu_client(
    options: &CpuOptions,
    store: &dyn KeyValueStore,
    (node_id, num_nodes): (usize, usize),
    group: &GroupOptions,
    interruption: &dyn Fn() -> Result<()>,
) -> Result<Client> {
    if node_id >= num_nodes {
        let why = format!("there is no node {node_id} in a job of {num_nodes}; nodes count from 0");
        return Err(Error::invalid_argument(why));
    }
    let group = GroupOptions { name: format!("devices/{}", group.name), ..group.clone() };
    let connect = |count| {
        let group = group.connect(store, (node_id, num_nodes), interruption)?;
        HostCommunicator::among(group, count, options.collective_timeout, interruption)
    };
    let in_our_terms = |it: Error| Error::new(it.code(), it.message().replace("rank ", "node "));
    cpu_client(options, |count| connect(count).map_err(in_our_terms))
}

fn cpu_client(
    options: &CpuOptions,
    connect: impl FnOnce(usize) -> Result<HostCommunicator>,
) -> Result<Client> {
    let count = options.device_count()?;
    if options.num_threads == Some(0) {
        return Err(Error::invalid_argument("the number of threads must be at least 1"));
    }
    let (compiler, isa, threads) = cpu_compiler(options.num_threads)?;
    let attributes = vec![
        ("vector_instructions".into(), Attribute::Text(isa.to_owned())),
        ("num_threads".into(), Attribute::Integer(threads as i64)),
    ];
    Ok(host_client("cpu", connect(count)?, attributes, compiler, options.asynchronous))
}

/// The CPU back end's compiler, with the name of its vector instructions and its number of threads.
fn cpu_compiler(threads: Option<usize>) -> Result<(Box<dyn HostCompiler>, &'static str, usize)> {
    let compiler = ferrule_cpu::CpuCompiler::new(threads)?;
    let (isa, threads) = (compiler.isa_name(), compiler.threads());
    Ok((Box::new(compiler), isa, threads))
}

/// A new client for the reference back end, which is slow and plain.
pub fn get_interpreter_client() -> Client {
    let options = CpuOptions { num_devices: Some(1), ..CpuOptions::default() };
    get_interpreter_client_with(&options).expect("these options are valid")
}

/// Like [`get_interpreter_client`], with a CPU client's options. Each device has one thread.
pub fn get_interpreter_client_with(options: &CpuOptions) -> Result<Client> {
    let devices = HostCommunicator::alone(options.device_count()?, options.collective_timeout);
    Ok(host_client("interpreter", devices, Vec::new(), Box::new(Interpreter), options.asynchronous))
}

fn default_device_count() -> Result<usize> {
    let text = std::env::var_os("FERRULE_CPU_DEVICES").unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(1),
        text => text.parse().map_err(|_| {
            Error::invalid_argument(format!("FERRULE_CPU_DEVICES must be a count, not {text:?}"))
        }),
    }
}

fn host_client(
    name: &str,
    communicator: HostCommunicator,
    attributes: Vec<(String, Attribute)>,
    compiler: Box<dyn HostCompiler>,
    asynchronous: bool,
) -> Client {
    let device = DeviceInfo { kind: name.into(), address_space: AddressSpace::Host, attributes };
    let version = concat!("ferrule ", env!("CARGO_PKG_VERSION")).into();
    let count = communicator.topology().local_ids().len();
    let platform = Platform { name: name.into(), version, devices: vec![device; count] };
    let backend = Box::new(HostBackend::new(platform, compiler, Arc::new(communicator)));
    Client::new(backend, asynchronous, ferrule_compiler::PASSES)
}
