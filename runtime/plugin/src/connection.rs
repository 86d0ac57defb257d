//! One of a plugin's clients, and what it says of its devices.

use std::sync::Arc;

use ferrule_core::backend::{AddressSpace, Attribute, DeviceId, DeviceInfo, MemoryStats};
use ferrule_core::collective::Topology;
use ferrule_core::host::Feed;
use ferrule_core::sync::Mutex;
use ferrule_core::{Cancel, Error, Event, ForkGuard, Result};

use crate::abi::{self, NamedValues, Value};
use crate::block::Block;
use crate::event::{follow, is_in_callback};
use crate::library::Plugin;
use crate::store::{self, Store};

/// One of a plugin's objects. The API lets any thread use it.
pub struct Handle<T>(pub *mut T);

// SAFETY: as the type says.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// A client, which every buffer and executable of it keeps alive.
pub struct Connection {
    pub plugin: &'static Plugin,
    pub client: Handle<abi::Client>,
    /// The plugin's id for each device of the job, in the order of our ids.
    pub ids: Vec<usize>,
    pub devices: Vec<LocalDevice>,
    /// Set when the back end is dropped, so that launches stop waiting for the host.
    pub closing: Cancel,
    /// Held while a launch on several devices is made, so that all get them in one order.
    pub launching: Mutex<()>,
    pub process: ForkGuard,
    store: Option<Box<Store>>,
}

/// A device of this process.
pub struct LocalDevice {
    pub handle: Handle<abi::Device>,
    pub address_space: AddressSpace,
    pub infeed: Feed<Block>,
    pub outfeed: Feed<Block>,
    /// The launches that may not have ended, the oldest first.
    pub launches: Mutex<Vec<Event>>,
    /// Our count of its buffers, for a plugin that keeps none.
    pub usage: Mutex<MemoryStats>,
}

/// What a client says of itself.
pub struct Description {
    pub name: String,
    pub version: String,
    pub topology: Topology,
    /// Every device of the job.
    pub devices: Vec<DeviceInfo>,
}

struct Found {
    process: usize,
    id: usize,
    handle: *mut abi::Device,
    info: DeviceInfo,
}

impl Connection {
    pub fn open(
        plugin: &'static Plugin,
        options: Vec<(String, Attribute)>,
        store: Option<Store>,
    ) -> Result<(Arc<Self>, Description)> {
        let options = options.into_iter().map(option).collect::<Result<_>>()?;
        let (options, store) = (NamedValues::new(options), store.map(Box::new));
        let (create_options, num_options) = options.as_raw();
        let mut args = call!(@args ClientCreateArgs { create_options, num_options });
        store.iter().for_each(|store| store::lend(store, &mut args));
        // SAFETY: the options outlive the call, and the store is kept until the client has gone.
        let created = unsafe { plugin.call(args) }.map_err(|why| {
            Error::new(why.code(), format!("the plugin could not make a client: {}", why.message()))
        })?;
        let mut connection = Self {
            plugin,
            client: Handle(created.client),
            ids: Vec::new(),
            devices: Vec::new(),
            closing: Cancel::default(),
            launching: Mutex::default(),
            process: ForkGuard::new(),
            store,
        };
        // SAFETY: the client is alive.
        let description = unsafe { connection.explore() }?;
        Ok((Arc::new(connection), description))
    }

    /// Finds the devices, and numbers them from 0 through the processes as ferrule does.
    unsafe fn explore(&mut self) -> Result<Description> {
        let (plugin, client) = (self.plugin, self.client.0);
        // SAFETY: the client is alive, and so are its devices and the texts that it gives.
        unsafe {
            let name = call!(plugin, ClientPlatformNameArgs { client })?;
            let name = abi::text(name.platform_name, name.platform_name_size);
            let version = call!(plugin, ClientPlatformVersionArgs { client })?;
            let version = abi::text(version.platform_version, version.platform_version_size);
            let own = call!(plugin, ClientProcessIndexArgs { client })?.process_index as usize;
            let all = call!(plugin, ClientDevicesArgs { client })?;
            let all = abi::slice(all.devices, all.num_devices).iter();
            let mut all =
                all.map(|&device| describe(plugin, device)).collect::<Result<Vec<_>>>()?;
            all.sort_by_key(|found| (found.process, found.id));

            for found in all.iter_mut().filter(|found| found.process == own) {
                found.info.address_space = self.address_space(&name, found.handle);
                self.devices.push(LocalDevice {
                    handle: Handle(found.handle),
                    address_space: found.info.address_space,
                    infeed: Feed::default(),
                    outfeed: Feed::default(),
                    launches: Mutex::default(),
                    usage: Mutex::default(),
                });
            }
            let Some(last) = all.last().filter(|_| !self.devices.is_empty()) else {
                return Err(Error::not_found(format!("the {name} plugin found no device")));
            };
            let mut device_counts = vec![0; last.process + 1];
            all.iter().for_each(|found| device_counts[found.process] += 1);
            self.ids = all.iter().map(|found| found.id).collect();
            let devices = all.into_iter().map(|found| found.info).collect();
            let topology = Topology { process_index: own, device_counts };
            Ok(Description { name, version, topology, devices })
        }
    }

    /// Only a buffer can be asked whether it is in host memory, so this makes one.
    unsafe fn address_space(&self, platform: &str, device: *mut abi::Device) -> AddressSpace {
        let (plugin, client) = (self.plugin, self.client.0);
        // SAFETY: the device is alive, the byte is static, and the buffer is destroyed once.
        let is_on_host = || unsafe {
            let (data, r#type) = (c"".as_ptr().cast(), ferrule_ir::ElementType::U8.into());
            let made =
                call!(plugin, ClientBufferFromHostBufferArgs { client, device, data, r#type })?;
            follow(plugin, made.done_with_host_buffer, drop);
            let answer = call!(plugin, BufferIsOnCpuArgs { buffer: made.buffer });
            call!(plugin, BufferDestroyArgs { buffer: made.buffer })?;
            answer.map(|it| it.is_on_cpu)
        };
        // SAFETY: the device is alive.
        match unsafe { call!(plugin, DeviceLocalHardwareIdArgs { device }) } {
            Ok(it) if platform == "cuda" => AddressSpace::Cuda { ordinal: it.local_hardware_id },
            _ if is_on_host() == Ok(true) => AddressSpace::Host,
            _ => AddressSpace::Opaque,
        }
    }

    pub fn device(&self, device: DeviceId) -> *mut abi::Device {
        self.devices[device].handle.0
    }

    pub fn memory_stats(&self, device: DeviceId) -> MemoryStats {
        let mut stats = *self.devices[device].usage.lock();
        // SAFETY: the device is alive.
        let own =
            unsafe { call!(self.plugin, DeviceMemoryStatsArgs { device: self.device(device) }) };
        let Ok(own) = own else { return stats };
        for (field, value, is_set) in [
            (&mut stats.bytes_in_use, own.bytes_in_use, true),
            (&mut stats.peak_bytes_in_use, own.peak_bytes_in_use, own.peak_bytes_in_use_is_set),
            (&mut stats.num_allocs, own.num_allocs, own.num_allocs_is_set),
            (&mut stats.bytes_limit, own.bytes_limit, own.bytes_limit_is_set),
            // A plugin's pool includes what is in use.
            (&mut stats.pool_bytes, own.pool_bytes - own.bytes_in_use, own.pool_bytes_is_set),
        ] {
            if is_set {
                *field = value.max(0) as usize;
            }
        }
        stats
    }
}

fn option((name, value): (String, Attribute)) -> Result<(String, Value)> {
    let value = match value {
        Attribute::Text(text) => Value::String(text),
        Attribute::Integer(number) => Value::Int64(number),
        Attribute::Integers(numbers) => Value::Int64List(numbers),
        Attribute::Float(number) => Value::Float(number as f32),
        Attribute::Flag(flag) => Value::Bool(flag),
        other => {
            return Err(Error::invalid_argument(format!("the option {name} cannot be {other:?}")));
        }
    };
    Ok((name, value))
}

/// # Safety
/// The device must be alive.
unsafe fn describe(plugin: &Plugin, device: *mut abi::Device) -> Result<Found> {
    // SAFETY: a description and its texts live as long as its device.
    unsafe {
        let device_description =
            call!(plugin, DeviceGetDescriptionArgs { device })?.device_description;
        let id = call!(plugin, DeviceDescriptionIdArgs { device_description })?.id;
        let process = call!(plugin, DeviceDescriptionProcessIndexArgs { device_description })?;
        let kind = call!(plugin, DeviceDescriptionKindArgs { device_description })?;
        let attributes = call!(plugin, DeviceDescriptionAttributesArgs { device_description })
            .map_or(Vec::new(), |list| NamedValues::read(list.attributes, list.num_attributes));
        let attribute = |(name, value)| match value {
            Value::String(text) => (name, Attribute::Text(text)),
            Value::Int64(number) => (name, Attribute::Integer(number)),
            Value::Int64List(numbers) => (name, Attribute::Integers(numbers)),
            Value::Float(number) => (name, Attribute::Float(number.into())),
            Value::Bool(flag) => (name, Attribute::Flag(flag)),
        };
        let info = DeviceInfo {
            kind: abi::text(kind.device_kind, kind.device_kind_size),
            address_space: AddressSpace::Opaque,
            attributes: attributes.into_iter().map(attribute).collect(),
        };
        Ok(Found {
            process: process.process_index.max(0) as usize,
            id: id as usize,
            handle: device,
            info,
        })
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (plugin, client, store) = (self.plugin, Handle(self.client.0), self.store.take());
        let destroy = move || {
            let client = client;
            // SAFETY: nothing of the client's is left.
            _ = unsafe { call!(plugin, ClientDestroyArgs { client: client.0 }) };
            drop(store);
        };
        if self.process.forked() {
            std::mem::forget(destroy);
        } else if is_in_callback() {
            // A client waits for its threads to end, and this may be one.
            _ = std::thread::Builder::new().name("ferrule-plugin".into()).spawn(destroy);
        } else {
            destroy();
        }
    }
}
