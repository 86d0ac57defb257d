//! Memory spaces. On a device in host memory, all kinds are one pool under several names.

use std::ffi::{c_int, c_void};
use std::ptr;

use abi::{MemoryFunctionTable, Versioned};
use ferrule::Result;
use ferrule_core::sync::Mutex;

use crate::abi;
use crate::device::Device;
use crate::event::UserData;
use crate::handle::{List, Part, object, raw_text};

/// The names that JAX knows, the default first.
pub const KINDS: [&str; 3] = ["device", "pinned_host", "unpinned_host"];

#[repr(C)]
pub struct Memory {
    header: abi::Memory,
    pub device: Part<Device>,
    /// A position in [`KINDS`].
    kind: usize,
    device_list: List<abi::Device>,
    name: String,
    attached: Mutex<Vec<Attached>>,
}

// SAFETY: the header points to a constant, and the other fields are `Sync`.
unsafe impl Sync for Memory {}

/// What C keeps with a memory.
struct Attached {
    key: usize,
    data: UserData,
    deleter: abi::Deleter,
}

impl Drop for Attached {
    fn drop(&mut self) {
        // SAFETY: C gave the data with this deleter, for when it is replaced or the memory goes.
        self.deleter.inspect(|delete| unsafe { delete(self.data.get()) });
    }
}

impl Memory {
    pub fn new(device: &Device, kind: usize) -> Self {
        const FUNCTIONS: &MemoryFunctionTable = &MemoryFunctionTable {
            struct_size: MemoryFunctionTable::SIZE,
            extension_start: ptr::null_mut(),
            instance_struct_size: size_of::<abi::Memory>(),
            get_user_data: Some(get_user_data),
            set_user_data: Some(set_user_data),
        };
        Self {
            header: abi::Memory { vtable: FUNCTIONS },
            device: device.into(),
            kind,
            device_list: [device].into_iter().collect(),
            name: format!("FerruleMemory(device_id={}, kind={})", device.inner.id(), KINDS[kind]),
            attached: Mutex::default(),
        }
    }
}

unsafe extern "C" fn get_user_data(memory: *mut abi::Memory, key: *const c_void) -> *mut c_void {
    // SAFETY: C passes a memory of a live client.
    let Ok(memory) = (unsafe { object(memory) }) else { return ptr::null_mut() };
    let attached = memory.attached.lock();
    attached.iter().find(|each| each.key == key.addr()).map_or(ptr::null_mut(), |it| it.data.get())
}

unsafe extern "C" fn set_user_data(
    memory: *mut abi::Memory,
    key: *const c_void,
    data: *mut c_void,
    deleter: abi::Deleter,
) {
    // SAFETY: C passes a memory of a live client.
    let Ok(memory) = (unsafe { object(memory) }) else { return };
    let mut attached = memory.attached.lock();
    let old = attached.iter().position(|each| each.key == key.addr());
    let old = old.map(|at| attached.swap_remove(at));
    attached.push(Attached { key: key.addr(), data: UserData(data), deleter });
    // The deleter may come back here.
    drop(attached);
    drop(old);
}

pub fn id(this: &Memory, args: &mut abi::MemoryIdArgs) -> Result<()> {
    args.id = (this.device.inner.id() * KINDS.len() + this.kind) as c_int;
    Ok(())
}

pub fn kind(this: &Memory, args: &mut abi::MemoryKindArgs) -> Result<()> {
    (args.kind, args.kind_size) = raw_text(KINDS[this.kind]);
    Ok(())
}

pub fn kind_id(this: &Memory, args: &mut abi::MemoryKindIdArgs) -> Result<()> {
    args.kind_id = this.kind as c_int;
    Ok(())
}

pub fn debug_string(this: &Memory, args: &mut abi::MemoryDebugStringArgs) -> Result<()> {
    (args.debug_string, args.debug_string_size) = raw_text(&this.name);
    Ok(())
}

pub fn to_string(this: &Memory, args: &mut abi::MemoryToStringArgs) -> Result<()> {
    (args.to_string, args.to_string_size) = raw_text(&this.name);
    Ok(())
}

pub fn devices(this: &Memory, args: &mut abi::MemoryAddressableByDevicesArgs) -> Result<()> {
    (args.devices, args.num_devices) = this.device_list.as_raw();
    Ok(())
}
