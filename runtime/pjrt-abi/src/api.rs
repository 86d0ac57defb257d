//! The table of functions that a plugin gives, and calls through it.

use std::ffi::c_int;
use std::mem::offset_of;
use std::ptr;

use ferrule_core::{Code, Result};

use crate::args::*;
use crate::{Error, ExtensionBase, ExtensionType, MAJOR_VERSION, MINOR_VERSION, Versioned, text};

/// The one symbol that a plugin exports.
pub type GetPjrtApi = unsafe extern "C" fn() -> *const Api;

/// A function of the API. It returns null, or an error that the caller must destroy.
pub type Function<A> = unsafe extern "C" fn(*mut A) -> *mut Error;

/// The arguments of one of the table's functions.
pub trait Call: Versioned {
    /// The name of the function's field.
    const NAME: &'static str;
    /// Where that field is in the table.
    const OFFSET: usize;
}

/// What a plugin puts wherever it has no function of its own. Callers expect no null there.
pub trait Fallback {
    /// The function for one call.
    fn function<A: Call>() -> Function<A>;
}

macro_rules! table {
    ($($slot:ident: $args:ident,)*) => {
        structs! {
            versioned {
                ApiVersion { major_version: c_int, minor_version: c_int }
                Api {
                    pjrt_api_version: ApiVersion,
                    error_destroy: Option<unsafe extern "C" fn(*mut ErrorDestroyArgs)>,
                    error_message: Option<unsafe extern "C" fn(*mut ErrorMessageArgs)>,
                    $($slot: Option<Function<$args>>,)*
                }
            }
        }

        $(impl Call for $args {
            const NAME: &'static str = stringify!($slot);
            const OFFSET: usize = offset_of!(Api, $slot);
        })*

        impl Api {
            /// A table of this version, with the fallback for all but the first two functions.
            pub fn falling_back<F: Fallback>() -> Self {
                Self {
                    pjrt_api_version: ApiVersion {
                        major_version: MAJOR_VERSION,
                        minor_version: MINOR_VERSION,
                        ..ApiVersion::new()
                    },
                    $($slot: Some(F::function()),)*
                    ..Self::new()
                }
            }
        }
    };
}

impl Api {
    /// A copy of a plugin's table. Functions that came after the plugin's version are `None`.
    ///
    /// # Safety
    /// `table` must point to as many bytes as its first field says.
    pub unsafe fn read(table: *const Self) -> Self {
        let mut api = Self::new();
        // SAFETY: the caller's promise, and the copy is no longer than `api`.
        unsafe {
            let size = table.cast::<usize>().read().min(Self::SIZE);
            ptr::copy_nonoverlapping(table.cast::<u8>(), (&raw mut api).cast(), size);
        }
        api
    }

    /// The function that takes `A`, if the plugin has it.
    pub fn function<A: Call>(&self) -> Option<Function<A>> {
        // SAFETY: `table!` paired the offset with a field of this type.
        unsafe { ptr::from_ref(self).byte_add(A::OFFSET).cast::<Option<Function<A>>>().read() }
    }

    /// Calls the function that takes `args`.
    ///
    /// # Safety
    /// The table must be a plugin's, and `args` as the header requires.
    pub unsafe fn call<A: Call>(&self, args: &mut A) -> Result<()> {
        let Some(function) = self.function::<A>() else {
            let why = format!("the plugin has no function {}", A::NAME);
            return Err(ferrule_core::Error::unimplemented(why));
        };
        // SAFETY: the caller's promise; what the function returns is ours to destroy.
        unsafe { self.outcome(function(args)) }
    }

    /// Reads and destroys what one of the plugin's functions returned.
    ///
    /// # Safety
    /// `error` must be null, or this plugin's and not used again.
    pub unsafe fn outcome(&self, error: *mut Error) -> Result<()> {
        if error.is_null() {
            return Ok(());
        }
        let mut code = ErrorGetCodeArgs { error, ..Versioned::new() };
        let mut message = ErrorMessageArgs { error, ..Versioned::new() };
        // SAFETY: the error is alive until the last of these calls, and its text with it.
        unsafe {
            self.error_get_code.inspect(|get| _ = get(&mut code));
            self.error_message.inspect(|get| get(&mut message));
            let message = text(message.message, message.message_size);
            let mut destroy = ErrorDestroyArgs { error, ..Versioned::new() };
            self.error_destroy.inspect(|function| function(&mut destroy));
            Err(ferrule_core::Error::new(Code::from_number(code.code), message))
        }
    }

    /// The plugin's extension of one type.
    ///
    /// # Safety
    /// The table must be a plugin's.
    pub unsafe fn extension(&self, wanted: ExtensionType) -> Option<*const ExtensionBase> {
        let mut next = self.extension_start;
        // SAFETY: a plugin's chain lives as long as its table.
        while let Some(extension) = unsafe { next.as_ref() } {
            if extension.r#type == wanted {
                return Some(next);
            }
            next = extension.next;
        }
        None
    }
}

table! {
    error_get_code: ErrorGetCodeArgs,
    plugin_initialize: PluginInitializeArgs,
    plugin_attributes: PluginAttributesArgs,
    event_destroy: EventDestroyArgs,
    event_is_ready: EventIsReadyArgs,
    event_error: EventErrorArgs,
    event_await: EventAwaitArgs,
    event_on_ready: EventOnReadyArgs,
    client_create: ClientCreateArgs,
    client_destroy: ClientDestroyArgs,
    client_platform_name: ClientPlatformNameArgs,
    client_process_index: ClientProcessIndexArgs,
    client_platform_version: ClientPlatformVersionArgs,
    client_devices: ClientDevicesArgs,
    client_addressable_devices: ClientAddressableDevicesArgs,
    client_lookup_device: ClientLookupDeviceArgs,
    client_lookup_addressable_device: ClientLookupAddressableDeviceArgs,
    client_addressable_memories: ClientAddressableMemoriesArgs,
    client_compile: ClientCompileArgs,
    client_default_device_assignment: ClientDefaultDeviceAssignmentArgs,
    client_buffer_from_host_buffer: ClientBufferFromHostBufferArgs,
    device_description_id: DeviceDescriptionIdArgs,
    device_description_process_index: DeviceDescriptionProcessIndexArgs,
    device_description_attributes: DeviceDescriptionAttributesArgs,
    device_description_kind: DeviceDescriptionKindArgs,
    device_description_debug_string: DeviceDescriptionDebugStringArgs,
    device_description_to_string: DeviceDescriptionToStringArgs,
    device_get_description: DeviceGetDescriptionArgs,
    device_is_addressable: DeviceIsAddressableArgs,
    device_local_hardware_id: DeviceLocalHardwareIdArgs,
    device_addressable_memories: DeviceAddressableMemoriesArgs,
    device_default_memory: DeviceDefaultMemoryArgs,
    device_memory_stats: DeviceMemoryStatsArgs,
    memory_id: MemoryIdArgs,
    memory_kind: MemoryKindArgs,
    memory_debug_string: MemoryDebugStringArgs,
    memory_to_string: MemoryToStringArgs,
    memory_addressable_by_devices: MemoryAddressableByDevicesArgs,
    executable_destroy: ExecutableDestroyArgs,
    executable_name: ExecutableNameArgs,
    executable_num_replicas: ExecutableNumReplicasArgs,
    executable_num_partitions: ExecutableNumPartitionsArgs,
    executable_num_outputs: ExecutableNumOutputsArgs,
    executable_size_of_generated_code_in_bytes: ExecutableSizeOfGeneratedCodeInBytesArgs,
    executable_get_cost_analysis: ExecutableGetCostAnalysisArgs,
    executable_output_memory_kinds: ExecutableOutputMemoryKindsArgs,
    executable_optimized_program: ExecutableOptimizedProgramArgs,
    executable_serialize: ExecutableSerializeArgs,
    loaded_executable_destroy: LoadedExecutableDestroyArgs,
    loaded_executable_get_executable: LoadedExecutableGetExecutableArgs,
    loaded_executable_addressable_devices: LoadedExecutableAddressableDevicesArgs,
    loaded_executable_delete: LoadedExecutableDeleteArgs,
    loaded_executable_is_deleted: LoadedExecutableIsDeletedArgs,
    loaded_executable_execute: LoadedExecutableExecuteArgs,
    executable_deserialize_and_load: ExecutableDeserializeAndLoadArgs,
    loaded_executable_fingerprint: LoadedExecutableFingerprintArgs,
    buffer_destroy: BufferDestroyArgs,
    buffer_element_type: BufferElementTypeArgs,
    buffer_dimensions: BufferDimensionsArgs,
    buffer_unpadded_dimensions: BufferUnpaddedDimensionsArgs,
    buffer_dynamic_dimension_indices: BufferDynamicDimensionIndicesArgs,
    buffer_get_memory_layout: BufferGetMemoryLayoutArgs,
    buffer_on_device_size_in_bytes: BufferOnDeviceSizeInBytesArgs,
    buffer_device: BufferDeviceArgs,
    buffer_memory: BufferMemoryArgs,
    buffer_delete: BufferDeleteArgs,
    buffer_is_deleted: BufferIsDeletedArgs,
    buffer_copy_to_device: BufferCopyToDeviceArgs,
    buffer_to_host_buffer: BufferToHostBufferArgs,
    buffer_is_on_cpu: BufferIsOnCpuArgs,
    buffer_ready_event: BufferReadyEventArgs,
    buffer_unsafe_pointer: BufferUnsafePointerArgs,
    buffer_increase_external_reference_count: BufferIncreaseExternalReferenceCountArgs,
    buffer_decrease_external_reference_count: BufferDecreaseExternalReferenceCountArgs,
    buffer_opaque_device_memory_data_pointer: BufferOpaqueDeviceMemoryDataPointerArgs,
    copy_to_device_stream_destroy: CopyToDeviceStreamDestroyArgs,
    copy_to_device_stream_add_chunk: CopyToDeviceStreamAddChunkArgs,
    copy_to_device_stream_total_bytes: CopyToDeviceStreamTotalBytesArgs,
    copy_to_device_stream_granule_size: CopyToDeviceStreamGranuleSizeArgs,
    copy_to_device_stream_current_bytes: CopyToDeviceStreamCurrentBytesArgs,
    topology_description_create: TopologyDescriptionCreateArgs,
    topology_description_destroy: TopologyDescriptionDestroyArgs,
    topology_description_platform_name: TopologyDescriptionPlatformNameArgs,
    topology_description_platform_version: TopologyDescriptionPlatformVersionArgs,
    topology_description_get_device_descriptions: TopologyDescriptionGetDeviceDescriptionsArgs,
    topology_description_serialize: TopologyDescriptionSerializeArgs,
    topology_description_attributes: TopologyDescriptionAttributesArgs,
    compile: CompileArgs,
    executable_output_element_types: ExecutableOutputElementTypesArgs,
    executable_output_dimensions: ExecutableOutputDimensionsArgs,
    buffer_copy_to_memory: BufferCopyToMemoryArgs,
    client_create_view_of_device_buffer: ClientCreateViewOfDeviceBufferArgs,
    executable_fingerprint: ExecutableFingerprintArgs,
    client_topology_description: ClientTopologyDescriptionArgs,
    executable_get_compiled_memory_stats: ExecutableGetCompiledMemoryStatsArgs,
    memory_kind_id: MemoryKindIdArgs,
    execute_context_create: ExecuteContextCreateArgs,
    execute_context_destroy: ExecuteContextDestroyArgs,
    buffer_copy_raw_to_host: BufferCopyRawToHostArgs,
    async_host_to_device_transfer_manager_destroy: AsyncHostToDeviceTransferManagerDestroyArgs,
    async_host_to_device_transfer_manager_transfer_data:
        AsyncHostToDeviceTransferManagerTransferDataArgs,
    client_create_buffers_for_async_host_to_device: ClientCreateBuffersForAsyncHostToDeviceArgs,
    async_host_to_device_transfer_manager_retrieve_buffer:
        AsyncHostToDeviceTransferManagerRetrieveBufferArgs,
    async_host_to_device_transfer_manager_device: AsyncHostToDeviceTransferManagerDeviceArgs,
    async_host_to_device_transfer_manager_buffer_count:
        AsyncHostToDeviceTransferManagerBufferCountArgs,
    async_host_to_device_transfer_manager_buffer_size:
        AsyncHostToDeviceTransferManagerBufferSizeArgs,
    async_host_to_device_transfer_manager_set_buffer_error:
        AsyncHostToDeviceTransferManagerSetBufferErrorArgs,
    async_host_to_device_transfer_manager_add_metadata:
        AsyncHostToDeviceTransferManagerAddMetadataArgs,
    client_dma_map: ClientDmaMapArgs,
    client_dma_unmap: ClientDmaUnmapArgs,
    client_create_uninitialized_buffer: ClientCreateUninitializedBufferArgs,
    client_update_global_process_info: ClientUpdateGlobalProcessInfoArgs,
    topology_description_deserialize: TopologyDescriptionDeserializeArgs,
    client_create_alias_buffer: ClientCreateAliasBufferArgs,
    client_fulfill_alias_buffer: ClientFulfillAliasBufferArgs,
    loaded_executable_get_device_assignment: LoadedExecutableGetDeviceAssignmentArgs,
    client_create_error_buffer: ClientCreateErrorBufferArgs,
    async_host_to_device_transfer_manager_transfer_literal:
        AsyncHostToDeviceTransferManagerTransferLiteralArgs,
    buffer_copy_raw_to_host_future: BufferCopyRawToHostFutureArgs,
    device_poison_execution: DevicePoisonExecutionArgs,
    device_create_async_tracking_event: DeviceCreateAsyncTrackingEventArgs,
    async_tracking_event_destroy: AsyncTrackingEventDestroyArgs,
    executable_get_compile_options: ExecutableGetCompileOptionsArgs,
    buffer_donate_with_control_dependency: BufferDonateWithControlDependencyArgs,
    event_create: EventCreateArgs,
    event_set: EventSetArgs,
    device_get_attributes: DeviceGetAttributesArgs,
    client_load: ClientLoadArgs,
    loaded_executable_addressable_device_logical_ids:
        LoadedExecutableAddressableDeviceLogicalIdsArgs,
    buffer_bitcast: BufferBitcastArgs,
    error_for_each_payload: ErrorForEachPayloadArgs,
    topology_description_fingerprint: TopologyDescriptionFingerprintArgs,
    executable_parameter_memory_kinds: ExecutableParameterMemoryKindsArgs,
    device_clear_memory_stats: DeviceClearMemoryStatsArgs,
    topology_description_make_canonical_shape_for_memory_space:
        TopologyDescriptionMakeCanonicalShapeForMemorySpaceArgs,
    topology_description_get_memory_space_kind_ids: TopologyDescriptionGetMemorySpaceKindIdsArgs,
}
