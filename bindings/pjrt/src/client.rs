//! Making a client, and what it says of itself.

use std::ffi::c_int;
use std::sync::LazyLock;

use abi::{NamedValues, Value};
use ferrule::distributed::GroupOptions;
use ferrule::{CpuOptions, Error, Result};

use crate::device::Device;
use crate::handle::{List, give, lend, raw_text};
use crate::store::Store;
use crate::{HOST, abi};

/// JAX chooses lowerings by this name, so it is the same whichever back end is behind it.
pub const PLATFORM: &str = "ferrule";

pub struct Client {
    pub inner: ferrule::Client,
    /// By id. Boxed, since their memories point back at them.
    #[allow(clippy::vec_box)]
    pub devices: Vec<Box<Device>>,
    all: List<abi::Device>,
    local: List<abi::Device>,
    memories: List<abi::Memory>,
}

impl Client {
    fn new(inner: ferrule::Client) -> Result<Self> {
        if let Some(host) = HOST.get() {
            inner.register_custom_call(host.callback_target, host.callback)?;
        }
        let devices: Vec<_> = inner.devices().into_iter().map(Device::new).collect();
        let all = || devices.iter().map(|device| &**device);
        Ok(Self {
            all: all().collect(),
            local: all().filter(|device| device.inner.is_local()).collect(),
            memories: all().flat_map(|device| &device.memories).collect(),
            inner,
            devices,
        })
    }
}

/// The options of `PJRT_Client_Create`.
#[derive(Default)]
struct Options {
    cpu: CpuOptions,
    group: GroupOptions,
    node_id: usize,
    num_nodes: usize,
}

impl Options {
    fn set(&mut self, name: &str, value: Value) -> Result<()> {
        let wrong = |wanted| {
            Error::invalid_argument(format!("the option {name} must be {wanted}, not {value:?}"))
        };
        let count = || match value {
            Value::Int64(count @ 0..) => Ok(count as usize),
            _ => Err(wrong("a count")),
        };
        match (name, &value) {
            ("num_devices", _) => self.cpu.num_devices = Some(count()?),
            ("num_threads", _) => self.cpu.num_threads = Some(count()?),
            ("asynchronous", &Value::Bool(flag)) => self.cpu.asynchronous = flag,
            ("asynchronous", _) => return Err(wrong("a bool")),
            ("node_id", _) => self.node_id = count()?,
            ("num_nodes", _) => self.num_nodes = count()?,
            ("store_host", Value::String(host)) => self.group.store_host = Some(host.clone()),
            ("store_host", _) => return Err(wrong("a string")),
            // JAX gives this to every plugin. It groups accelerators by their fast links.
            ("partition_index", _) => {}
            _ => {
                return Err(Error::invalid_argument(format!(
                    "there is no option {name:?}: the options are num_devices, num_threads, \
                     asynchronous, node_id, num_nodes and store_host"
                )));
            }
        }
        Ok(())
    }
}

pub unsafe fn create(args: &mut abi::ClientCreateArgs) -> Result<()> {
    let mut options = Options::default();
    // SAFETY: the caller's promise.
    for (name, value) in unsafe { NamedValues::read(args.create_options, args.num_options) } {
        options.set(&name, value)?;
    }
    let Options { cpu, group, node_id, num_nodes } = options;
    let inner = if num_nodes > 1 {
        // SAFETY: the store is used only during this call.
        let store = unsafe { Store::new(args)? };
        ferrule::get_distributed_cpu_client(&cpu, &store, node_id, num_nodes, &group)?
    } else {
        ferrule::get_cpu_client(&cpu)?
    };
    args.client = give(Client::new(inner)?);
    Ok(())
}

pub fn initialize(_: &mut abi::PluginInitializeArgs) -> Result<()> {
    ferrule::log_to_stderr();
    Ok(())
}

pub fn plugin_attributes(args: &mut abi::PluginAttributesArgs) -> Result<()> {
    static ATTRIBUTES: LazyLock<NamedValues> = LazyLock::new(|| {
        let versions = [
            ("stablehlo_current_version", ferrule_ir::STABLEHLO_VERSION),
            ("stablehlo_minimum_version", ferrule_ir::OLDEST_STABLEHLO_VERSION),
        ];
        let versions = versions.map(|(name, version)| {
            (name.to_owned(), Value::Int64List(version.map(|part| part as i64).into()))
        });
        NamedValues::new(versions.into())
    });
    (args.attributes, args.num_attributes) = ATTRIBUTES.as_raw();
    Ok(())
}

pub fn platform_name(args: &mut abi::ClientPlatformNameArgs) -> Result<()> {
    (args.platform_name, args.platform_name_size) = raw_text(PLATFORM);
    Ok(())
}

pub fn platform_version(this: &Client, args: &mut abi::ClientPlatformVersionArgs) -> Result<()> {
    (args.platform_version, args.platform_version_size) = raw_text(this.inner.platform_version());
    Ok(())
}

pub fn process_index(this: &Client, args: &mut abi::ClientProcessIndexArgs) -> Result<()> {
    args.process_index = this.inner.process_index() as c_int;
    Ok(())
}

pub fn devices(this: &Client, args: &mut abi::ClientDevicesArgs) -> Result<()> {
    (args.devices, args.num_devices) = this.all.as_raw();
    Ok(())
}

pub fn local_devices(this: &Client, args: &mut abi::ClientAddressableDevicesArgs) -> Result<()> {
    (args.addressable_devices, args.num_addressable_devices) = this.local.as_raw();
    Ok(())
}

pub fn memories(this: &Client, args: &mut abi::ClientAddressableMemoriesArgs) -> Result<()> {
    (args.addressable_memories, args.num_addressable_memories) = this.memories.as_raw();
    Ok(())
}

pub fn find_device(this: &Client, args: &mut abi::ClientLookupDeviceArgs) -> Result<()> {
    let found = usize::try_from(args.id).ok().and_then(|id| this.devices.get(id));
    let missing = || Error::invalid_argument(format!("there is no device {}", args.id));
    args.device = lend::<abi::Device>(found.ok_or_else(missing)?);
    Ok(())
}

pub fn find_local_device(
    this: &Client,
    args: &mut abi::ClientLookupAddressableDeviceArgs,
) -> Result<()> {
    let id = args.local_hardware_id;
    let found = this.devices.iter().find(|device| device.local_id() == Some(id));
    let missing = || Error::invalid_argument(format!("this process has no device {id}"));
    args.addressable_device = lend::<abi::Device>(found.ok_or_else(missing)?);
    Ok(())
}

pub unsafe fn default_assignment(
    this: &Client,
    args: &mut abi::ClientDefaultDeviceAssignmentArgs,
) -> Result<()> {
    let count = |count: c_int| count.max(0) as usize;
    let (replicas, partitions) = (count(args.num_replicas), count(args.num_partitions));
    let ids = this.inner.default_device_assignment(replicas, partitions)?.concat();
    if args.default_assignment_size < ids.len() {
        return Err(Error::invalid_argument(format!(
            "the assignment has {} devices, but there is room for {}",
            ids.len(),
            args.default_assignment_size
        )));
    }
    for (at, id) in ids.into_iter().enumerate() {
        // SAFETY: the array has the size that was just checked.
        unsafe { args.default_assignment.add(at).write(id as c_int) };
    }
    Ok(())
}
