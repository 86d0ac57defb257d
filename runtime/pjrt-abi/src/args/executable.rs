//! Executables, and the streams through which their `recv` ops are fed.

use std::ffi::c_void;

use crate::{
    Buffer, BufferType, Chunk, Client, CopyToDeviceStream, Deleter, Device, Event, Executable,
    ExecuteOptions, LoadedExecutable, LogicalDeviceIds, Program,
};

structs! {
    versioned {
        ExecutableDestroyArgs { executable: *mut Executable }
        ExecutableNameArgs {
            executable: *mut Executable,
            executable_name: *const u8,
            executable_name_size: usize,
        }
        ExecutableNumReplicasArgs { executable: *mut Executable, num_replicas: usize }
        ExecutableNumPartitionsArgs { executable: *mut Executable, num_partitions: usize }
        ExecutableNumOutputsArgs { executable: *mut Executable, num_outputs: usize }
        ExecutableSizeOfGeneratedCodeInBytesArgs { executable: *mut Executable, size_in_bytes: i64 }
        ExecutableOptimizedProgramArgs { executable: *mut Executable, program: *mut Program }
        ExecutableFingerprintArgs {
            executable: *mut Executable,
            executable_fingerprint: *const u8,
            executable_fingerprint_size: usize,
        }
        ExecutableGetCompiledMemoryStatsArgs {
            executable: *mut Executable,
            generated_code_size_in_bytes: i64,
            argument_size_in_bytes: i64,
            output_size_in_bytes: i64,
            alias_size_in_bytes: i64,
            temp_size_in_bytes: i64,
            host_generated_code_size_in_bytes: i64,
            host_argument_size_in_bytes: i64,
            host_output_size_in_bytes: i64,
            host_alias_size_in_bytes: i64,
            host_temp_size_in_bytes: i64,
            peak_memory_in_bytes: i64,
            total_size_in_bytes: i64,
            total_allocation_bytes: i64,
            indefinite_allocations: i64,
            peak_unpadded_heap_bytes: i64,
        }
        ExecutableOutputElementTypesArgs {
            executable: *mut Executable,
            output_types: *const BufferType,
            num_output_types: usize,
        }
        ExecutableOutputDimensionsArgs {
            executable: *mut Executable,
            num_outputs: usize,
            dims: *const i64,
            dim_sizes: *const usize,
        }
        ExecutableParameterMemoryKindsArgs {
            executable: *mut Executable,
            num_parameters: usize,
            memory_kinds: *const *const u8,
            memory_kind_sizes: *const usize,
        }
        ExecutableOutputMemoryKindsArgs {
            executable: *mut Executable,
            num_outputs: usize,
            memory_kinds: *const *const u8,
            memory_kind_sizes: *const usize,
        }
        ExecutableSerializeArgs {
            executable: *mut Executable,
            serialized_bytes: *const u8,
            serialized_bytes_size: usize,
            serialized_executable: *mut c_void,
            serialized_executable_deleter: Deleter,
        }
        ExecutableGetCompileOptionsArgs {
            executable: *mut Executable,
            serialized_bytes: *const u8,
            serialized_bytes_size: usize,
            serialized_compile_options: *mut c_void,
            serialized_compile_options_deleter: Deleter,
        }
        ExecutableDeserializeAndLoadArgs {
            client: *mut Client,
            serialized_executable: *const u8,
            serialized_executable_size: usize,
            loaded_executable: *mut LoadedExecutable,
            overridden_serialized_compile_options: *const u8,
            overridden_serialized_compile_options_size: usize,
            load_options: *mut c_void,
        }

        LoadedExecutableDestroyArgs { executable: *mut LoadedExecutable }
        LoadedExecutableGetExecutableArgs {
            loaded_executable: *mut LoadedExecutable,
            executable: *mut Executable,
        }
        LoadedExecutableGetDeviceAssignmentArgs {
            executable: *mut LoadedExecutable,
            serialized_bytes: *const u8,
            serialized_bytes_size: usize,
            serialized_device_assignment: *mut c_void,
            serialized_device_assignment_deleter: Deleter,
        }
        LoadedExecutableAddressableDevicesArgs {
            executable: *mut LoadedExecutable,
            addressable_devices: *const *mut Device,
            num_addressable_devices: usize,
        }
        LoadedExecutableAddressableDeviceLogicalIdsArgs {
            executable: *mut LoadedExecutable,
            addressable_device_logical_ids: *const LogicalDeviceIds,
            num_addressable_device_logical_ids: usize,
        }
        LoadedExecutableDeleteArgs { executable: *mut LoadedExecutable }
        LoadedExecutableIsDeletedArgs { executable: *mut LoadedExecutable, is_deleted: bool }
        LoadedExecutableFingerprintArgs {
            executable: *mut LoadedExecutable,
            executable_fingerprint: *const u8,
            executable_fingerprint_size: usize,
        }
        LoadedExecutableExecuteArgs {
            executable: *mut LoadedExecutable,
            options: *mut ExecuteOptions,
            argument_lists: *const *const *mut Buffer,
            num_devices: usize,
            num_args: usize,
            output_lists: *const *mut *mut Buffer,
            device_complete_events: *mut *mut Event,
            execute_device: *mut Device,
        }

        CopyToDeviceStreamDestroyArgs { stream: *mut CopyToDeviceStream }
        CopyToDeviceStreamAddChunkArgs {
            stream: *mut CopyToDeviceStream,
            chunk: *mut Chunk,
            transfer_complete: *mut Event,
        }
        CopyToDeviceStreamTotalBytesArgs { stream: *mut CopyToDeviceStream, total_bytes: i64 }
        CopyToDeviceStreamGranuleSizeArgs {
            stream: *mut CopyToDeviceStream,
            granule_size_in_bytes: i64,
        }
        CopyToDeviceStreamCurrentBytesArgs { stream: *mut CopyToDeviceStream, current_bytes: i64 }
    }
}
