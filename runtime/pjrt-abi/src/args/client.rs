//! The plugin, its clients, and the store that a caller lends them.

use std::ffi::{c_int, c_void};

use crate::{
    Buffer, BufferMemoryLayout, BufferType, CallbackError, Client, Deleter, Device, Event,
    Function, HostBufferSemantics, LoadedExecutable, Memory, NamedValue, Program,
};

structs! {
    versioned {
        PluginInitializeArgs {}
        PluginAttributesArgs { attributes: *const NamedValue, num_attributes: usize }

        KeyValueGetCallbackArgs {
            key: *const u8,
            key_size: usize,
            timeout_in_ms: c_int,
            callback_error: *mut CallbackError,
            user_arg: *mut c_void,
            value: *mut u8,
            value_size: usize,
            value_deleter_callback: Deleter<u8>,
        }
        KeyValueTryGetCallbackArgs {
            key: *const u8,
            key_size: usize,
            callback_error: *mut CallbackError,
            user_arg: *mut c_void,
            value: *mut u8,
            value_size: usize,
            value_deleter_callback: Deleter<u8>,
        }
        KeyValuePutCallbackArgs {
            key: *const u8,
            key_size: usize,
            value: *const u8,
            value_size: usize,
            callback_error: *mut CallbackError,
            user_arg: *mut c_void,
        }

        ClientCreateArgs {
            create_options: *const NamedValue,
            num_options: usize,
            kv_get_callback: Option<Function<KeyValueGetCallbackArgs>>,
            kv_get_user_arg: *mut c_void,
            kv_put_callback: Option<Function<KeyValuePutCallbackArgs>>,
            kv_put_user_arg: *mut c_void,
            client: *mut Client,
            kv_try_get_callback: Option<Function<KeyValueTryGetCallbackArgs>>,
            kv_try_get_user_arg: *mut c_void,
        }
        ClientDestroyArgs { client: *mut Client }
        ClientPlatformNameArgs {
            client: *mut Client,
            platform_name: *const u8,
            platform_name_size: usize,
        }
        ClientProcessIndexArgs { client: *mut Client, process_index: c_int }
        ClientPlatformVersionArgs {
            client: *mut Client,
            platform_version: *const u8,
            platform_version_size: usize,
        }
        ClientDevicesArgs { client: *mut Client, devices: *const *mut Device, num_devices: usize }
        ClientAddressableDevicesArgs {
            client: *mut Client,
            addressable_devices: *const *mut Device,
            num_addressable_devices: usize,
        }
        ClientLookupDeviceArgs { client: *mut Client, id: c_int, device: *mut Device }
        ClientLookupAddressableDeviceArgs {
            client: *mut Client,
            local_hardware_id: c_int,
            addressable_device: *mut Device,
        }
        ClientUpdateGlobalProcessInfoArgs {
            client: *mut Client,
            process_infos: *mut c_void,
            num_process_infos: usize,
        }
        ClientAddressableMemoriesArgs {
            client: *mut Client,
            addressable_memories: *const *mut Memory,
            num_addressable_memories: usize,
        }
        ClientCompileArgs {
            client: *mut Client,
            program: *const Program,
            compile_options: *const u8,
            compile_options_size: usize,
            executable: *mut LoadedExecutable,
        }
        ClientDefaultDeviceAssignmentArgs {
            client: *mut Client,
            num_replicas: c_int,
            num_partitions: c_int,
            default_assignment_size: usize,
            default_assignment: *mut c_int,
        }
        ClientBufferFromHostBufferArgs {
            client: *mut Client,
            data: *const c_void,
            r#type: BufferType,
            dims: *const i64,
            num_dims: usize,
            byte_strides: *const i64,
            num_byte_strides: usize,
            host_buffer_semantics: HostBufferSemantics,
            device: *mut Device,
            memory: *mut Memory,
            device_layout: *mut BufferMemoryLayout,
            done_with_host_buffer: *mut Event,
            buffer: *mut Buffer,
        }
        ClientCreateUninitializedBufferArgs {
            client: *mut Client,
            shape_dims: *const i64,
            shape_num_dims: usize,
            shape_element_type: BufferType,
            shape_layout: *mut BufferMemoryLayout,
            device: *mut Device,
            memory: *mut Memory,
            buffer: *mut Buffer,
        }
        ClientCreateViewOfDeviceBufferArgs {
            client: *mut Client,
            device_buffer_ptr: *mut c_void,
            dims: *const i64,
            num_dims: usize,
            element_type: BufferType,
            layout: *mut BufferMemoryLayout,
            device: *mut Device,
            on_delete_callback: Option<unsafe extern "C" fn(*mut c_void, *mut c_void)>,
            on_delete_callback_arg: *mut c_void,
            stream: isize,
            buffer: *mut Buffer,
            memory: *mut Memory,
        }
    }
}
