//! The back ends, joined to the runtime.

use ferrule_core::backend::{AddressSpace, Attribute, DeviceInfo, Platform};
use ferrule_core::host::{HostBackend, HostCompiler};
use ferrule_interpreter::Interpreter;

use crate::{Client, Error, Result};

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
}

impl Default for CpuOptions {
    fn default() -> Self {
        Self { asynchronous: true, num_devices: None, num_threads: None }
    }
}

/// A new client for this machine's processors.
pub fn get_cpu_client(options: &CpuOptions) -> Result<Client> {
    let count = options.num_devices.map_or_else(default_device_count, Ok)?;
    if !(1..=MAX_DEVICES).contains(&count) {
        let why = format!("the number of devices must be from 1 to {MAX_DEVICES}, not {count}");
        return Err(Error::invalid_argument(why));
    }
    if options.num_threads == Some(0) {
        return Err(Error::invalid_argument("the number of threads must be at least 1"));
    }
    let (compiler, isa, threads) = cpu_compiler(options.num_threads)?;
    let attributes = vec![
        ("vector_instructions".into(), Attribute::Text(isa.to_owned())),
        ("num_threads".into(), Attribute::Integer(threads as i64)),
    ];
    Ok(host_client("cpu", count, attributes, compiler, options.asynchronous))
}

/// The CPU back end's compiler, with the name of its vector instructions and its number of threads.
fn cpu_compiler(threads: Option<usize>) -> Result<(Box<dyn HostCompiler>, &'static str, usize)> {
    let compiler = ferrule_cpu::CpuCompiler::new(threads)?;
    let (isa, threads) = (compiler.isa_name(), compiler.threads());
    Ok((Box::new(compiler), isa, threads))
}

/// A new client for the reference back end, which is slow and plain.
pub fn get_interpreter_client() -> Client {
    host_client("interpreter", 1, Vec::new(), Box::new(Interpreter), true)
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
    count: usize,
    attributes: Vec<(String, Attribute)>,
    compiler: Box<dyn HostCompiler>,
    asynchronous: bool,
) -> Client {
    let device = DeviceInfo { kind: name.into(), address_space: AddressSpace::Host, attributes };
    let version = concat!("ferrule ", env!("CARGO_PKG_VERSION")).into();
    let platform = Platform { name: name.into(), version, devices: vec![device; count] };
    let backend = Box::new(HostBackend::new(platform, compiler));
    Client::new(backend, asynchronous, ferrule_compiler::specialize)
}
