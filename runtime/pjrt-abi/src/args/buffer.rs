//! Buffers.

use std::ffi::c_void;

use crate::{Buffer, BufferMemoryLayout, BufferType, Device, Event, Memory};

structs! {
    versioned {
        BufferDestroyArgs { buffer: *mut Buffer }
        BufferElementTypeArgs { buffer: *mut Buffer, r#type: BufferType }
        BufferDimensionsArgs { buffer: *mut Buffer, dims: *const i64, num_dims: usize }
        BufferUnpaddedDimensionsArgs {
            buffer: *mut Buffer,
            unpadded_dims: *const i64,
            num_dims: usize,
        }
        BufferDynamicDimensionIndicesArgs {
            buffer: *mut Buffer,
            dynamic_dim_indices: *const usize,
            num_dynamic_dims: usize,
        }
        BufferGetMemoryLayoutArgs { buffer: *mut Buffer, layout: BufferMemoryLayout }
        BufferOnDeviceSizeInBytesArgs { buffer: *mut Buffer, on_device_size_in_bytes: usize }
        BufferDeviceArgs { buffer: *mut Buffer, device: *mut Device }
        BufferMemoryArgs { buffer: *mut Buffer, memory: *mut Memory }
        BufferDeleteArgs { buffer: *mut Buffer }
        BufferIsDeletedArgs { buffer: *mut Buffer, is_deleted: bool }
        BufferIsOnCpuArgs { buffer: *mut Buffer, is_on_cpu: bool }
        BufferReadyEventArgs { buffer: *mut Buffer, event: *mut Event }
        BufferToHostBufferArgs {
            src: *mut Buffer,
            host_layout: *mut BufferMemoryLayout,
            dst: *mut c_void,
            dst_size: usize,
            event: *mut Event,
        }
        BufferCopyRawToHostArgs {
            buffer: *mut Buffer,
            dst: *mut c_void,
            offset: i64,
            transfer_size: i64,
            event: *mut Event,
        }
        BufferCopyToDeviceArgs {
            buffer: *mut Buffer,
            dst_device: *mut Device,
            dst_buffer: *mut Buffer,
        }
        BufferCopyToMemoryArgs {
            buffer: *mut Buffer,
            dst_memory: *mut Memory,
            dst_buffer: *mut Buffer,
        }
        BufferUnsafePointerArgs { buffer: *mut Buffer, buffer_pointer: usize }
        BufferIncreaseExternalReferenceCountArgs { buffer: *mut Buffer }
        BufferDecreaseExternalReferenceCountArgs { buffer: *mut Buffer }
        BufferOpaqueDeviceMemoryDataPointerArgs {
            buffer: *mut Buffer,
            device_memory_ptr: *mut c_void,
        }
    }
}
