//! The table of functions, and the one way in from C.

use std::ptr;
use std::sync::LazyLock;

use abi::{Api, Call, ExtensionBase, ExtensionType, Fallback, Function, Versioned};
use ferrule::{Error, Result};
use ferrule_core::catch_panic;

use crate::handle::{destroy, object};
use crate::{
    abi, buffer, channels, client, compile, device, error, event, executable, execute, layout,
    memory, transfer,
};

/// Runs `work` on a struct from C, and gives C the outcome.
///
/// # Safety
/// `args` must be null, or point to as many bytes as its first field says.
#[inline]
unsafe fn enter<A: Versioned>(
    args: *mut A,
    work: impl FnOnce(&mut A) -> Result<()>,
) -> *mut abi::Error {
    // SAFETY: the caller's promise; neither copy goes beyond the caller's struct or ours.
    error::give_outcome(catch_panic(|| unsafe {
        let size = *args.cast::<usize>().as_ref().ok_or_else(no_arguments)?;
        if size >= A::SIZE {
            return work(&mut *args);
        }
        // An older caller's struct ends early. The fields that it lacks read as zero.
        let mut whole = A::new();
        ptr::copy_nonoverlapping(args.cast::<u8>(), (&raw mut whole).cast(), size);
        let outcome = work(&mut whole);
        ptr::copy_nonoverlapping((&raw const whole).cast(), args.cast::<u8>(), size);
        outcome
    }))
}

fn no_arguments() -> Error {
    Error::invalid_argument("the pointer to the call's arguments is null")
}

/// Fills slots. `function(field)` calls `function` with the object in that field of the arguments,
/// and then the arguments. `drop(field)` destroys that object.
macro_rules! serve {
    ($table:ident { $($slot:ident: $($function:ident)::+($($field:ident)?),)* }) => {
        $(fill(&mut $table.$slot, serve!(@work $($function)::+($($field)?)));)*
    };
    (@work drop($field:ident)) => {
        |args| {
            // SAFETY: C gives up the object, which it had from us.
            unsafe { destroy(args.$field) };
            Ok(())
        }
    };
    (@work $($function:ident)::+($($field:ident)?)) => {
        // SAFETY: C passes live objects of ours, and all else as the API says.
        |args| unsafe { $($function)::+($(object(args.$field)?,)? args) }
    };
}

/// Makes a C function of a closure that captures nothing.
fn fill<A: Versioned, F: Fn(&mut A) -> Result<()> + Copy>(slot: &mut Option<Function<A>>, _: F) {
    unsafe extern "C" fn call<A: Versioned, F: Fn(&mut A) -> Result<()> + Copy>(
        args: *mut A,
    ) -> *mut abi::Error {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: `F` has no bytes, and a value of it exists to copy. C passes its own struct.
        unsafe { enter(args, std::mem::zeroed::<F>()) }
    }
    *slot = Some(call::<A, F>);
}

fn nothing<A>(_: &mut A) -> Result<()> {
    Ok(())
}

struct Unimplemented;

impl Fallback for Unimplemented {
    fn function<A: Call>() -> Function<A> {
        extern "C" fn refuse<A: Call>(_: *mut A) -> *mut abi::Error {
            let why = format!("ferrule's PJRT plugin does not provide {}", A::NAME);
            error::give_outcome(Err(Error::unimplemented(why)))
        }
        refuse::<A>
    }
}

pub fn api() -> &'static Api {
    struct Table(Api);
    // SAFETY: nothing writes to the table or its extensions once they are made.
    unsafe impl Send for Table {}
    // SAFETY: as above.
    unsafe impl Sync for Table {}

    static TABLE: LazyLock<Table> = LazyLock::new(|| Table(functions()));
    &TABLE.0
}

/// Leaks an extension whose slots `serve` fills, and puts it ahead of `next`.
///
/// # Safety
/// `E` must be an [`ExtensionBase`] and then optional functions.
unsafe fn extension<E>(
    r#type: ExtensionType,
    next: *mut ExtensionBase,
    serve: impl FnOnce(&mut E),
) -> *mut ExtensionBase {
    // SAFETY: the caller's promise.
    unsafe {
        let mut table = Box::new(std::mem::zeroed());
        serve(&mut table);
        let base = Box::into_raw(table).cast::<ExtensionBase>();
        base.write(ExtensionBase { struct_size: size_of::<E>(), r#type, next });
        base
    }
}

#[allow(unused_unsafe)]
fn extensions() -> *mut ExtensionBase {
    let shardings = |table: &mut abi::ShardingsExtension| {
        serve!(table {
            shardings_executable_parameter_shardings: executable::parameter_shardings(executable),
            shardings_executable_output_shardings: executable::output_shardings(executable),
        });
    };
    let layouts = |table: &mut abi::LayoutsExtension| {
        serve!(table {
            layouts_memory_layout_destroy: drop(layout),
            layouts_memory_layout_serialize: layout::serialize(layout),
            layouts_client_get_default_layout: layout::client_default(),
            layouts_buffer_memory_layout: layout::of_buffer(buffer),
            layouts_topology_get_default_layout: layout::topology_default(),
            layouts_executable_get_output_layouts: executable::output_layouts(executable),
            layouts_executable_get_parameter_layouts: executable::parameter_layouts(executable),
        });
    };
    // SAFETY: both are such tables.
    unsafe {
        let last = extension(ExtensionType::SHARDINGS, ptr::null_mut(), shardings);
        extension(ExtensionType::LAYOUTS, last, layouts)
    }
}

#[allow(unused_unsafe)]
fn functions() -> Api {
    let mut api = Api {
        extension_start: extensions(),
        error_destroy: Some(error::destroy),
        error_message: Some(error::message),
        ..Api::falling_back::<Unimplemented>()
    };
    serve!(api {
        error_get_code: error::code(error),
        // Our errors have no payloads.
        error_for_each_payload: nothing(),

        event_create: event::create(),
        event_set: event::set(event),
        event_destroy: drop(event),
        event_is_ready: event::is_ready(event),
        event_error: event::error(event),
        event_await: event::wait(event),
        event_on_ready: event::on_ready(event),

        plugin_initialize: client::initialize(),
        plugin_attributes: client::plugin_attributes(),
        client_create: client::create(),
        client_destroy: drop(client),
        client_platform_name: client::platform_name(),
        client_platform_version: client::platform_version(client),
        client_process_index: client::process_index(client),
        client_devices: client::devices(client),
        client_addressable_devices: client::local_devices(client),
        client_addressable_memories: client::memories(client),
        client_lookup_device: client::find_device(client),
        client_lookup_addressable_device: client::find_local_device(client),
        client_default_device_assignment: client::default_assignment(client),
        // Collectives learn of a dead process from their own connections.
        client_update_global_process_info: nothing(),
        client_compile: compile::compile(client),
        client_buffer_from_host_buffer: transfer::upload(client),
        client_create_view_of_device_buffer: transfer::view(client),

        device_description_id: device::id(device_description),
        device_description_process_index: device::process_index(device_description),
        device_description_attributes: device::described_attributes(device_description),
        device_description_kind: device::kind(device_description),
        device_description_debug_string: device::debug_string(device_description),
        device_description_to_string: device::to_string(device_description),
        device_get_description: device::description(device),
        device_get_attributes: device::attributes(device),
        device_is_addressable: device::is_local(device),
        device_local_hardware_id: device::local_id(device),
        device_addressable_memories: device::memories(device),
        device_default_memory: device::default_memory(device),
        device_memory_stats: device::memory_stats(device),

        memory_id: memory::id(memory),
        memory_kind: memory::kind(memory),
        memory_kind_id: memory::kind_id(memory),
        memory_debug_string: memory::debug_string(memory),
        memory_to_string: memory::to_string(memory),
        memory_addressable_by_devices: memory::devices(memory),

        executable_destroy: drop(executable),
        executable_name: executable::name(executable),
        executable_num_replicas: executable::num_replicas(executable),
        executable_num_partitions: executable::num_partitions(executable),
        executable_num_outputs: executable::num_outputs(executable),
        executable_output_element_types: executable::output_types(executable),
        executable_output_dimensions: executable::output_dimensions(executable),
        executable_output_memory_kinds: executable::output_memory_kinds(executable),
        executable_size_of_generated_code_in_bytes: executable::code_size(executable),
        executable_get_compiled_memory_stats: executable::memory_stats(executable),
        executable_optimized_program: executable::program(executable),
        executable_fingerprint: executable::fingerprint(executable),
        executable_get_compile_options: executable::options(executable),
        executable_serialize: compile::serialize(executable),
        executable_deserialize_and_load: compile::deserialize(client),

        loaded_executable_destroy: drop(executable),
        loaded_executable_get_executable: executable::unloaded(loaded_executable),
        loaded_executable_addressable_devices: executable::devices(executable),
        loaded_executable_addressable_device_logical_ids: executable::places(executable),
        loaded_executable_get_device_assignment: executable::assignment(executable),
        loaded_executable_fingerprint: executable::loaded_fingerprint(executable),
        loaded_executable_delete: executable::delete(executable),
        loaded_executable_is_deleted: executable::is_deleted(executable),
        loaded_executable_execute: execute::execute(executable),

        buffer_destroy: drop(buffer),
        buffer_element_type: buffer::element_type(buffer),
        buffer_dimensions: buffer::dimensions(buffer),
        buffer_unpadded_dimensions: buffer::unpadded_dimensions(buffer),
        buffer_dynamic_dimension_indices: buffer::dynamic_dimensions(),
        buffer_get_memory_layout: buffer::layout(buffer),
        buffer_on_device_size_in_bytes: buffer::size(buffer),
        buffer_device: buffer::device(buffer),
        buffer_memory: buffer::memory(buffer),
        buffer_is_on_cpu: buffer::is_on_cpu(buffer),
        buffer_delete: buffer::delete(buffer),
        buffer_is_deleted: buffer::is_deleted(buffer),
        buffer_ready_event: buffer::ready_event(buffer),
        buffer_unsafe_pointer: buffer::unsafe_pointer(buffer),
        buffer_opaque_device_memory_data_pointer: buffer::data_pointer(buffer),
        buffer_increase_external_reference_count: buffer::pin(buffer),
        buffer_decrease_external_reference_count: buffer::unpin(buffer),
        buffer_to_host_buffer: transfer::download(src),
        buffer_copy_raw_to_host: transfer::download_bytes(buffer),
        buffer_copy_to_device: transfer::copy_to_device(buffer),
        buffer_copy_to_memory: transfer::copy_to_memory(buffer),

        copy_to_device_stream_destroy: drop(stream),
        copy_to_device_stream_add_chunk: channels::add_chunk(stream),
        copy_to_device_stream_total_bytes: channels::total_bytes(stream),
        copy_to_device_stream_granule_size: channels::granule_size(),
        copy_to_device_stream_current_bytes: channels::current_bytes(stream),
    });
    api
}
