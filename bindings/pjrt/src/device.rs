//! Devices. Each is also its own description.

use std::ffi::{c_int, c_void};
use std::ptr;

use abi::{NamedValues, Value, Versioned};
use ferrule::{AddressSpace, Attribute, Error, Result};

use crate::abi;
use crate::client::PLATFORM;
use crate::handle::{List, lend, raw_text};
use crate::memory::{KINDS, Memory};

pub struct Device {
    pub inner: ferrule::Device,
    /// In the order of [`KINDS`]. A device of another process has none.
    pub memories: Vec<Memory>,
    memory_list: List<abi::Memory>,
    attributes: NamedValues,
    short_name: String,
    long_name: String,
}

impl Device {
    pub fn new(inner: ferrule::Device) -> Box<Self> {
        let attributes = inner.attributes().filter_map(|(name, value)| match value {
            Attribute::Integer(number) => Some((name.into(), Value::Int64(*number))),
            Attribute::Text(text) => Some((name.into(), Value::String(text.clone()))),
            _ => None,
        });
        let mut device = Box::new(Self {
            memories: Vec::new(),
            memory_list: [].into_iter().collect(),
            attributes: NamedValues::new(attributes.collect()),
            short_name: format!("{PLATFORM}:{}", inner.id()),
            long_name: format!("FerruleDevice(id={})", inner.id()),
            inner,
        });
        let kinds = match device.inner.address_space() {
            _ if !device.inner.is_local() => 0,
            AddressSpace::Host => KINDS.len(),
            _ => 1,
        };
        device.memories = (0..kinds).map(|kind| Memory::new(&device, kind)).collect();
        device.memory_list = device.memories.iter().collect();
        device
    }

    /// Its position among the devices of this process.
    pub fn local_id(&self) -> Option<c_int> {
        let first = self.inner.client().default_device().id();
        self.inner.is_local().then(|| (self.inner.id() - first) as c_int)
    }

    /// Its memory of one of the [`KINDS`].
    pub fn memory(&self, kind: usize) -> Result<&Memory> {
        self.memories.get(kind).ok_or_else(|| {
            let (name, kind) = (&self.short_name, KINDS[kind]);
            Error::invalid_argument(format!("{name} has no {kind} memory in this process"))
        })
    }
}

pub fn id(this: &Device, args: &mut abi::DeviceDescriptionIdArgs) -> Result<()> {
    args.id = this.inner.id() as c_int;
    Ok(())
}

pub fn process_index(
    this: &Device,
    args: &mut abi::DeviceDescriptionProcessIndexArgs,
) -> Result<()> {
    args.process_index = this.inner.process_index() as c_int;
    Ok(())
}

pub fn described_attributes(
    this: &Device,
    args: &mut abi::DeviceDescriptionAttributesArgs,
) -> Result<()> {
    (args.attributes, args.num_attributes) = this.attributes.as_raw();
    Ok(())
}

pub fn attributes(this: &Device, args: &mut abi::DeviceGetAttributesArgs) -> Result<()> {
    extern "C" fn keep(_: *mut c_void) {}
    (args.attributes, args.num_attributes) = this.attributes.as_raw();
    args.device_attributes = ptr::null_mut();
    args.attributes_deleter = Some(keep);
    Ok(())
}

pub fn kind(this: &Device, args: &mut abi::DeviceDescriptionKindArgs) -> Result<()> {
    (args.device_kind, args.device_kind_size) = raw_text(this.inner.kind());
    Ok(())
}

pub fn debug_string(this: &Device, args: &mut abi::DeviceDescriptionDebugStringArgs) -> Result<()> {
    (args.debug_string, args.debug_string_size) = raw_text(&this.short_name);
    Ok(())
}

pub fn to_string(this: &Device, args: &mut abi::DeviceDescriptionToStringArgs) -> Result<()> {
    (args.to_string, args.to_string_size) = raw_text(&this.long_name);
    Ok(())
}

pub fn description(this: &Device, args: &mut abi::DeviceGetDescriptionArgs) -> Result<()> {
    args.device_description = lend(this);
    Ok(())
}

pub fn is_local(this: &Device, args: &mut abi::DeviceIsAddressableArgs) -> Result<()> {
    args.is_addressable = this.inner.is_local();
    Ok(())
}

pub fn local_id(this: &Device, args: &mut abi::DeviceLocalHardwareIdArgs) -> Result<()> {
    args.local_hardware_id = this.local_id().unwrap_or(-1);
    Ok(())
}

pub fn memories(this: &Device, args: &mut abi::DeviceAddressableMemoriesArgs) -> Result<()> {
    (args.memories, args.num_memories) = this.memory_list.as_raw();
    Ok(())
}

pub fn default_memory(this: &Device, args: &mut abi::DeviceDefaultMemoryArgs) -> Result<()> {
    args.memory = lend(this.memory(0)?);
    Ok(())
}

pub fn memory_stats(this: &Device, args: &mut abi::DeviceMemoryStatsArgs) -> Result<()> {
    let stats = this.inner.memory_stats()?;
    *args = abi::DeviceMemoryStatsArgs {
        struct_size: args.struct_size,
        extension_start: args.extension_start,
        device: args.device,
        bytes_in_use: stats.bytes_in_use as i64,
        peak_bytes_in_use: stats.peak_bytes_in_use as i64,
        peak_bytes_in_use_is_set: true,
        num_allocs: stats.num_allocs as i64,
        num_allocs_is_set: true,
        bytes_limit: stats.bytes_limit.try_into().unwrap_or(i64::MAX),
        bytes_limit_is_set: true,
        // PJRT's pool includes what is in use.
        pool_bytes: (stats.pool_bytes + stats.bytes_in_use) as i64,
        pool_bytes_is_set: true,
        ..Versioned::new()
    };
    Ok(())
}
