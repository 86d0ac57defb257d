//! Devices, their descriptions and their memories.

use std::ffi::{c_int, c_void};

use crate::{Deleter, Device, DeviceDescription, Memory, NamedValue};

structs! {
    versioned {
        DeviceDescriptionIdArgs { device_description: *mut DeviceDescription, id: c_int }
        DeviceDescriptionProcessIndexArgs {
            device_description: *mut DeviceDescription,
            process_index: c_int,
        }
        DeviceDescriptionAttributesArgs {
            device_description: *mut DeviceDescription,
            num_attributes: usize,
            attributes: *const NamedValue,
        }
        DeviceDescriptionKindArgs {
            device_description: *mut DeviceDescription,
            device_kind: *const u8,
            device_kind_size: usize,
        }
        DeviceDescriptionDebugStringArgs {
            device_description: *mut DeviceDescription,
            debug_string: *const u8,
            debug_string_size: usize,
        }
        DeviceDescriptionToStringArgs {
            device_description: *mut DeviceDescription,
            to_string: *const u8,
            to_string_size: usize,
        }

        DeviceGetDescriptionArgs { device: *mut Device, device_description: *mut DeviceDescription }
        DeviceIsAddressableArgs { device: *mut Device, is_addressable: bool }
        DeviceLocalHardwareIdArgs { device: *mut Device, local_hardware_id: c_int }
        DeviceAddressableMemoriesArgs {
            device: *mut Device,
            memories: *const *mut Memory,
            num_memories: usize,
        }
        DeviceDefaultMemoryArgs { device: *mut Device, memory: *mut Memory }
        DeviceMemoryStatsArgs {
            device: *mut Device,
            bytes_in_use: i64,
            peak_bytes_in_use: i64,
            peak_bytes_in_use_is_set: bool,
            num_allocs: i64,
            num_allocs_is_set: bool,
            largest_alloc_size: i64,
            largest_alloc_size_is_set: bool,
            bytes_limit: i64,
            bytes_limit_is_set: bool,
            bytes_reserved: i64,
            bytes_reserved_is_set: bool,
            peak_bytes_reserved: i64,
            peak_bytes_reserved_is_set: bool,
            bytes_reservable_limit: i64,
            bytes_reservable_limit_is_set: bool,
            largest_free_block_bytes: i64,
            largest_free_block_bytes_is_set: bool,
            pool_bytes: i64,
            pool_bytes_is_set: bool,
            peak_pool_bytes: i64,
            peak_pool_bytes_is_set: bool,
            peak_allocated_bytes: i64,
            peak_allocated_bytes_is_set: bool,
        }
        DeviceGetAttributesArgs {
            device: *mut Device,
            attributes: *const NamedValue,
            num_attributes: usize,
            device_attributes: *mut c_void,
            attributes_deleter: Deleter,
        }

        MemoryIdArgs { memory: *mut Memory, id: c_int }
        MemoryKindArgs { memory: *mut Memory, kind: *const u8, kind_size: usize }
        MemoryKindIdArgs { memory: *mut Memory, kind_id: c_int }
        MemoryDebugStringArgs {
            memory: *mut Memory,
            debug_string: *const u8,
            debug_string_size: usize,
        }
        MemoryToStringArgs { memory: *mut Memory, to_string: *const u8, to_string_size: usize }
        MemoryAddressableByDevicesArgs {
            memory: *mut Memory,
            devices: *const *mut Device,
            num_devices: usize,
        }
    }
}
