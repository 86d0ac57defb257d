//! The optional tables that are chained to [`Api::extension_start`](crate::Api).

use std::ffi::c_void;

use crate::{Buffer, BufferType, Client, Deleter, Executable, Function, TopologyDescription};

enumeration! {
    /// Which table follows an [`ExtensionBase`].
    ExtensionType { LAYOUTS = 4, SHARDINGS = 19 }
}

opaque!(LayoutsMemoryLayout);

structs! {
    versioned {
        ShardingsExecutableParameterShardingsArgs {
            executable: *mut Executable,
            num_parameters: usize,
            shardings: *const *const u8,
            sharding_sizes: *const usize,
        }
        ShardingsExecutableOutputShardingsArgs {
            executable: *mut Executable,
            num_outputs: usize,
            shardings: *const *const u8,
            sharding_sizes: *const usize,
        }

        LayoutsMemoryLayoutDestroyArgs { layout: *mut LayoutsMemoryLayout }
        LayoutsMemoryLayoutSerializeArgs {
            layout: *mut LayoutsMemoryLayout,
            serialized_bytes: *const u8,
            serialized_bytes_size: usize,
            serialized_layout: *mut c_void,
            serialized_layout_deleter: Deleter,
        }
        LayoutsBufferMemoryLayoutArgs { buffer: *mut Buffer, layout: *mut LayoutsMemoryLayout }
        LayoutsClientGetDefaultLayoutArgs {
            client: *mut Client,
            r#type: BufferType,
            dims: *const i64,
            num_dims: usize,
            layout: *mut LayoutsMemoryLayout,
        }
        LayoutsTopologyGetDefaultLayoutArgs {
            topology_description: *mut TopologyDescription,
            r#type: BufferType,
            dims: *const i64,
            num_dims: usize,
            layout: *mut LayoutsMemoryLayout,
        }
        LayoutsExecutableGetOutputLayoutsArgs {
            executable: *mut Executable,
            num_outputs: usize,
            layouts: *const *mut LayoutsMemoryLayout,
        }
        LayoutsExecutableGetParameterLayoutsArgs {
            executable: *mut Executable,
            num_parameters: usize,
            layouts: *const *mut LayoutsMemoryLayout,
        }
    }
    plain {
        ExtensionBase { struct_size: usize, r#type: ExtensionType, next: *mut ExtensionBase }
        ShardingsExtension {
            base: ExtensionBase,
            shardings_executable_parameter_shardings:
                Option<Function<ShardingsExecutableParameterShardingsArgs>>,
            shardings_executable_output_shardings:
                Option<Function<ShardingsExecutableOutputShardingsArgs>>,
        }
        LayoutsExtension {
            base: ExtensionBase,
            layouts_memory_layout_destroy: Option<Function<LayoutsMemoryLayoutDestroyArgs>>,
            layouts_memory_layout_serialize: Option<Function<LayoutsMemoryLayoutSerializeArgs>>,
            layouts_client_get_default_layout: Option<Function<LayoutsClientGetDefaultLayoutArgs>>,
            layouts_buffer_memory_layout: Option<Function<LayoutsBufferMemoryLayoutArgs>>,
            layouts_topology_get_default_layout:
                Option<Function<LayoutsTopologyGetDefaultLayoutArgs>>,
            layouts_executable_get_output_layouts:
                Option<Function<LayoutsExecutableGetOutputLayoutsArgs>>,
            layouts_executable_get_parameter_layouts:
                Option<Function<LayoutsExecutableGetParameterLayoutsArgs>>,
        }
    }
}
