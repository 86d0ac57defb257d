//! What an executable says of itself. PJRT's loaded and unloaded executables are one object here.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use abi::{BufferType, LogicalDeviceIds, Versioned, proto};
use ferrule::{Error, Result, Shape};
use ferrule_ir::sharding::Sharding;

use crate::buffer::described;
use crate::client::Client;
use crate::compile::{Facts, Port, Request};
use crate::handle::{List, Part, Strings, give, give_bytes, raw_text};
use crate::layout::RowMajor;
use crate::memory::KINDS;
use crate::{abi, blocking};

pub struct Executable {
    pub inner: ferrule::Executable,
    pub client: Part<Client>,
    pub request: Request,
    pub facts: Facts,
    /// Those of this process. A portable executable has none: each launch names one.
    pub devices: Vec<ferrule::Device>,
    device_list: List<abi::Device>,
    places: Vec<LogicalDeviceIds>,
    parameters: Side,
    results: Side,
}

/// The parameters or the results, as the arrays that C asks for.
struct Side {
    types: Vec<BufferType>,
    dims: Vec<i64>,
    ranks: Vec<usize>,
    memory_kinds: Strings,
    /// None if the program is not partitioned.
    shardings: Option<Strings>,
    layouts: List<abi::LayoutsMemoryLayout>,
    _layouts: Vec<RowMajor>,
}

impl Side {
    fn new(shapes: &[Shape], ports: &[Port], shardings: Option<Strings>) -> Self {
        let all = || shapes.iter().zip(ports).map(|(shape, port)| described(shape, port.is_token));
        let layouts: Vec<_> = all().map(|(_, dims)| RowMajor { rank: dims.len() }).collect();
        Self {
            types: all().map(|(element, _)| element).collect(),
            dims: all().flat_map(|(_, dims)| dims).map(|&size| size as i64).collect(),
            ranks: all().map(|(_, dims)| dims.len()).collect(),
            memory_kinds: ports.iter().map(|port| KINDS[port.memory_kind]).collect(),
            shardings,
            layouts: layouts.iter().collect(),
            _layouts: layouts,
        }
    }

    fn raw_shardings(&self) -> (*const *const u8, *const usize, usize) {
        self.shardings.as_ref().map_or((ptr::null(), ptr::null(), 0), Strings::as_raw)
    }
}

fn encode_sharding(sharding: Option<&Sharding>) -> Vec<u8> {
    match sharding.filter(|sharding| !sharding.is_replicated()).map(Sharding::tiling) {
        Some(it) => proto::encode_sharding(&it.tiles, it.unreduced, it.copies, &it.partitions),
        None => Vec::new(),
    }
}

impl Executable {
    pub fn new(
        client: &Client,
        inner: ferrule::Executable,
        request: Request,
        facts: Facts,
        is_portable: bool,
    ) -> Result<Self> {
        let count = inner.num_replicas() * inner.num_partitions();
        if facts.channels.is_some() && count > 1 {
            return Err(Error::unimplemented(format!(
                "host send and recv need a program of one device, and this has {count}"
            )));
        }
        let (devices, places) = match is_portable && count == 1 {
            true => Default::default(),
            false => (inner.local_devices(), inner.local_logical_device_ids()),
        };
        let place = |(replica, partition)| LogicalDeviceIds {
            replica: replica as c_int,
            partition: partition as c_int,
        };
        let shardings = inner.shardings()?;
        let side = |shapes: Vec<Shape>, ports: &[Port], shardings: Option<&Vec<Sharding>>| {
            let encoded = (0..ports.len()).map(|at| encode_sharding(shardings.map(|all| &all[at])));
            // jaxlib refuses an empty list of shardings.
            let is_stated = inner.num_partitions() > 1 && !ports.is_empty();
            Side::new(&shapes, ports, is_stated.then(|| encoded.collect()))
        };
        let shardings = shardings.as_deref();
        Ok(Self {
            client: client.into(),
            device_list: devices.iter().map(|device| &*client.devices[device.id()]).collect(),
            places: places.into_iter().map(place).collect(),
            parameters: side(
                inner.parameters()?,
                &facts.parameters,
                shardings.map(|it| &it.parameters),
            ),
            results: side(inner.results()?, &facts.results, shardings.map(|it| &it.results)),
            inner,
            request,
            facts,
            devices,
        })
    }
}

pub fn unloaded(
    this: &Arc<Executable>,
    args: &mut abi::LoadedExecutableGetExecutableArgs,
) -> Result<()> {
    args.executable = give(this.clone());
    Ok(())
}

pub fn delete(this: &Executable, _: &mut abi::LoadedExecutableDeleteArgs) -> Result<()> {
    this.inner.delete();
    Ok(())
}

pub fn is_deleted(this: &Executable, args: &mut abi::LoadedExecutableIsDeletedArgs) -> Result<()> {
    args.is_deleted = this.inner.is_deleted();
    Ok(())
}

pub fn name(this: &Executable, args: &mut abi::ExecutableNameArgs) -> Result<()> {
    (args.executable_name, args.executable_name_size) = raw_text(&this.facts.name);
    Ok(())
}

pub fn fingerprint(this: &Executable, args: &mut abi::ExecutableFingerprintArgs) -> Result<()> {
    (args.executable_fingerprint, args.executable_fingerprint_size) =
        raw_text(&this.request.fingerprint);
    Ok(())
}

pub fn loaded_fingerprint(
    this: &Executable,
    args: &mut abi::LoadedExecutableFingerprintArgs,
) -> Result<()> {
    (args.executable_fingerprint, args.executable_fingerprint_size) =
        raw_text(&this.request.fingerprint);
    Ok(())
}

pub fn options(this: &Executable, args: &mut abi::ExecutableGetCompileOptionsArgs) -> Result<()> {
    (
        args.serialized_bytes,
        args.serialized_bytes_size,
        args.serialized_compile_options,
        args.serialized_compile_options_deleter,
    ) = give_bytes(this.request.options.clone());
    Ok(())
}

pub fn num_replicas(this: &Executable, args: &mut abi::ExecutableNumReplicasArgs) -> Result<()> {
    args.num_replicas = this.inner.num_replicas();
    Ok(())
}

pub fn num_partitions(
    this: &Executable,
    args: &mut abi::ExecutableNumPartitionsArgs,
) -> Result<()> {
    args.num_partitions = this.inner.num_partitions();
    Ok(())
}

pub fn devices(
    this: &Executable,
    args: &mut abi::LoadedExecutableAddressableDevicesArgs,
) -> Result<()> {
    (args.addressable_devices, args.num_addressable_devices) = this.device_list.as_raw();
    Ok(())
}

pub fn places(
    this: &Executable,
    args: &mut abi::LoadedExecutableAddressableDeviceLogicalIdsArgs,
) -> Result<()> {
    args.addressable_device_logical_ids = this.places.as_ptr();
    args.num_addressable_device_logical_ids = this.places.len();
    Ok(())
}

pub fn assignment(
    this: &Executable,
    args: &mut abi::LoadedExecutableGetDeviceAssignmentArgs,
) -> Result<()> {
    let message = match (this.inner.device_assignment(), this.devices.first()) {
        (Some(assignment), _) => proto::encode_device_assignment(assignment),
        (None, Some(device)) => proto::encode_device_assignment(&[vec![device.id()]]),
        (None, None) => Vec::new(),
    };
    (
        args.serialized_bytes,
        args.serialized_bytes_size,
        args.serialized_device_assignment,
        args.serialized_device_assignment_deleter,
    ) = give_bytes(message);
    Ok(())
}

pub fn num_outputs(this: &Executable, args: &mut abi::ExecutableNumOutputsArgs) -> Result<()> {
    args.num_outputs = this.results.types.len();
    Ok(())
}

pub fn output_types(
    this: &Executable,
    args: &mut abi::ExecutableOutputElementTypesArgs,
) -> Result<()> {
    let types = &this.results.types;
    (args.output_types, args.num_output_types) = (types.as_ptr(), types.len());
    Ok(())
}

pub fn output_dimensions(
    this: &Executable,
    args: &mut abi::ExecutableOutputDimensionsArgs,
) -> Result<()> {
    let Side { dims, ranks, .. } = &this.results;
    (args.dims, args.dim_sizes, args.num_outputs) = (dims.as_ptr(), ranks.as_ptr(), ranks.len());
    Ok(())
}

pub fn output_memory_kinds(
    this: &Executable,
    args: &mut abi::ExecutableOutputMemoryKindsArgs,
) -> Result<()> {
    (args.memory_kinds, args.memory_kind_sizes, args.num_outputs) =
        this.results.memory_kinds.as_raw();
    Ok(())
}

pub fn output_layouts(
    this: &Executable,
    args: &mut abi::LayoutsExecutableGetOutputLayoutsArgs,
) -> Result<()> {
    (args.layouts, args.num_outputs) = this.results.layouts.as_raw();
    Ok(())
}

pub fn parameter_layouts(
    this: &Executable,
    args: &mut abi::LayoutsExecutableGetParameterLayoutsArgs,
) -> Result<()> {
    (args.layouts, args.num_parameters) = this.parameters.layouts.as_raw();
    Ok(())
}

pub fn output_shardings(
    this: &Executable,
    args: &mut abi::ShardingsExecutableOutputShardingsArgs,
) -> Result<()> {
    (args.shardings, args.sharding_sizes, args.num_outputs) = this.results.raw_shardings();
    Ok(())
}

pub fn parameter_shardings(
    this: &Executable,
    args: &mut abi::ShardingsExecutableParameterShardingsArgs,
) -> Result<()> {
    (args.shardings, args.sharding_sizes, args.num_parameters) = this.parameters.raw_shardings();
    Ok(())
}

pub fn code_size(
    this: &Executable,
    args: &mut abi::ExecutableSizeOfGeneratedCodeInBytesArgs,
) -> Result<()> {
    // jaxlib aborts on an error from here. One that is deleted or not yet specialized has no code.
    let size = this.inner.memory_stats().map_or(0, |stats| stats.generated_code_size_in_bytes);
    args.size_in_bytes = size as i64;
    Ok(())
}

pub fn memory_stats(
    this: &Executable,
    args: &mut abi::ExecutableGetCompiledMemoryStatsArgs,
) -> Result<()> {
    let stats = this.inner.memory_stats()?;
    *args = abi::ExecutableGetCompiledMemoryStatsArgs {
        struct_size: args.struct_size,
        extension_start: args.extension_start,
        executable: args.executable,
        generated_code_size_in_bytes: stats.generated_code_size_in_bytes as i64,
        argument_size_in_bytes: stats.argument_size_in_bytes as i64,
        output_size_in_bytes: stats.output_size_in_bytes as i64,
        alias_size_in_bytes: stats.alias_size_in_bytes as i64,
        temp_size_in_bytes: stats.temp_size_in_bytes as i64,
        ..Versioned::new()
    };
    args.peak_memory_in_bytes = [args.output_size_in_bytes, args.temp_size_in_bytes]
        .into_iter()
        .fold(args.argument_size_in_bytes - args.alias_size_in_bytes, i64::saturating_add);
    args.total_size_in_bytes = args.peak_memory_in_bytes;
    Ok(())
}

/// Gives the size if there is no room yet, and the text otherwise.
pub unsafe fn program(
    this: &Executable,
    args: &mut abi::ExecutableOptimizedProgramArgs,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let program = unsafe { args.program.as_mut() };
    let program = program.ok_or_else(|| Error::invalid_argument("the PJRT_Program is null"))?;
    let text = blocking(|| this.inner.text())?;
    if !program.code.is_null() {
        if program.code_size < text.len() {
            let (needed, room) = (text.len(), program.code_size);
            let why = format!("the program takes {needed} bytes, but there is room for {room}");
            return Err(Error::invalid_argument(why));
        }
        // SAFETY: there is room, as just checked.
        unsafe { program.code.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
    }
    program.code_size = text.len();
    (program.format, program.format_size) = raw_text("mlir");
    Ok(())
}
