//! Has a plugin compile a program.

use std::borrow::Cow;
use std::sync::Arc;

use ferrule_core::backend::DeviceId;
use ferrule_core::{Code, CompileOptions, Error, Result, Signature, Source};
use ferrule_ir::Module;

use crate::abi::{self, proto};
use crate::adapt::{Adapted, adapt};
use crate::channels::Traffic;
use crate::connection::{Connection, Handle};
use crate::launch::{Loaded, PluginProgram};
use crate::signature;

const BYTECODE_MAGIC: &[u8] = b"ML\xefR";

/// `first_id` is that of this process's first device.
pub fn compile(
    connection: &Arc<Connection>,
    first_id: usize,
    source: &Source,
    options: &CompileOptions,
) -> Result<PluginProgram> {
    let module = source.module().map(|verified| &**verified);
    let Adapted { module: adapted, transfers } = match module {
        Ok(module) => adapt(module, &options.host_callbacks)?,
        Err(_) => Adapted { module: None, transfers: Vec::new() },
    };
    if adapted.is_some() && options.num_partitions > 1 {
        return Err(Error::unimplemented(
            "on a plugin, a program of several partitions can have no feeds, and no tuples or \
             tokens among its parameters and results",
        ));
    }
    let has_layouts = source.bytes().is_some_and(chooses_layouts);
    if has_layouts && (module.is_err() || options.num_partitions > 1) {
        return Err(Error::unimplemented(
            "a buffer has its device's default layout, but the program's mhlo.layout_mode chooses \
             another; export it without layouts",
        ));
    }
    let code = match (&adapted, source.bytes(), &module) {
        (Some(adapted), ..) => print(adapted),
        (None, Some(bytes), Ok(module)) if !has_layouts && is_standard(bytes, module) => {
            bytes.into()
        }
        (None, _, Ok(module)) => print(module),
        (None, Some(bytes), Err(_)) => bytes.into(),
        (None, None, Err(why)) => return Err(why.clone()),
    };

    // The API takes no callbacks for a launch that names its device.
    let is_portable = options.num_replicas * options.num_partitions == 1 && transfers.is_empty();
    let mut theirs = options.clone();
    theirs.parameter_is_tupled_arguments = false;
    let ours = options.device_assignment.clone().unwrap_or(vec![vec![first_id]]);
    let renumber = |row: Vec<usize>| row.into_iter().map(|id| connection.ids[id]).collect();
    theirs.device_assignment = (!is_portable).then(|| ours.into_iter().map(renumber).collect());
    let loaded = load(connection, &code, &encode(&theirs, is_portable, &code))
        .map_err(|why| explain(connection, why, module.as_ref().err(), &code))?;

    let (plugin, loaded_executable) = (connection.plugin, loaded.handle.0);
    let traffic = Arc::new(Traffic { transfers, callbacks: options.host_callbacks.clone() });
    // SAFETY: both executables are alive until the second is destroyed, after its last use.
    unsafe {
        let devices = if is_portable { Vec::new() } else { local_devices(&loaded)? };
        let executable =
            call!(plugin, LoadedExecutableGetExecutableArgs { loaded_executable })?.executable;
        let signature = find_signature(connection, executable, module, options.num_partitions);
        let stats = call!(plugin, ExecutableGetCompiledMemoryStatsArgs { executable });
        let [code_bytes, temp_bytes] = stats.map_or([0; 2], |it| {
            [it.generated_code_size_in_bytes, it.temp_size_in_bytes]
                .map(|size| size.max(0) as usize)
        });
        _ = call!(plugin, ExecutableDestroyArgs { executable });
        let loaded = Arc::new(loaded);
        Ok(PluginProgram {
            loaded,
            signature: signature?,
            devices,
            traffic,
            code_bytes,
            temp_bytes,
        })
    }
}

/// Reading drops each product's precision, since ours is always the highest. This says so.
fn print(module: &Module) -> Cow<'static, [u8]> {
    format!("{module:#}").into_bytes().into()
}

/// Whether MLIR would read this as we did. We also take other encodings, and other entries.
fn is_standard(bytes: &[u8], module: &Module) -> bool {
    let is_plain = |text: &str| !text.starts_with('\u{feff}') && !text.contains(['\0', '\x1b']);
    module.functions[module.entry].name == "main"
        && (bytes.starts_with(BYTECODE_MAGIC) || str::from_utf8(bytes).is_ok_and(is_plain))
}

fn contains(code: &[u8], part: &[u8]) -> bool {
    code.windows(part.len()).any(|window| window == part)
}

/// Whether a parameter or a result may have another layout than the default. A plugin need not
/// check its arguments' layouts, nor undo a result's, so it must not be given such a program.
fn chooses_layouts(code: &[u8]) -> bool {
    // Bytecode ends each string with a zero, and keeps it apart from where it is used.
    let quote = if code.starts_with(BYTECODE_MAGIC) { 0 } else { b'"' };
    let is_order = |it: &[u8]| it[0] == quote && it[1] == b'{' && it[2].is_ascii_digit();
    contains(code, b"mhlo.layout_mode")
        && (contains(code, &[quote, b'a', b'u', b't', b'o', quote])
            || code.windows(3).any(is_order))
}

fn encode(options: &CompileOptions, is_portable: bool, code: &[u8]) -> Vec<u8> {
    const BUILD_OPTIONS: u64 = 3;
    const USE_SHARDY: u64 = 19;
    let mut message = proto::encode_compile_options(options, is_portable);
    // XLA reads Shardy's annotations only if told to. Bytecode names the dialect apart from its ops.
    let name: &[u8] = if code.starts_with(BYTECODE_MAGIC) { b"sdy\0" } else { b"sdy." };
    if contains(code, name) {
        let build = proto::Writer::default().number(USE_SHARDY, 1).finish();
        message.extend(proto::Writer::default().bytes(BUILD_OPTIONS, &build).finish());
    }
    message
}

fn load(connection: &Arc<Connection>, code: &[u8], options: &[u8]) -> Result<Loaded> {
    const FORMAT: &str = "mlir";
    // MLIR's text reader looks one byte past the end.
    let mut terminated = [code, b"\0"].concat();
    let program = call!(@args Program {
        code: terminated.as_mut_ptr(),
        code_size: code.len(),
        format: FORMAT.as_ptr(),
        format_size: FORMAT.len(),
    });
    // SAFETY: the client is alive, and the program and the options outlive the call.
    let compiled = unsafe {
        call!(
            connection.plugin,
            ClientCompileArgs {
                client: connection.client.0,
                program: &raw const program,
                compile_options: options.as_ptr(),
                compile_options_size: options.len(),
            }
        )
    }?;
    Ok(Loaded { connection: connection.clone(), handle: Handle(compiled.executable) })
}

/// Adds to the plugin's refusal what we know of the program.
fn explain(connection: &Connection, theirs: Error, ours: Option<&Error>, code: &[u8]) -> Error {
    let mut message = format!("the plugin refused the program: {}", theirs.message().trim_end());
    let version = connection.plugin.stablehlo_version();
    if let Some(version) = version.filter(|_| code.starts_with(BYTECODE_MAGIC)) {
        message += &format!("\nThe plugin reads StableHLO up to version {version}");
    }
    if let Some(ours) = ours.filter(|ours| !theirs.message().contains(ours.message())) {
        message += &format!("\nferrule's reader refuses it too: {}", ours.message());
    }
    let is_invalid = ours.is_some_and(|ours| ours.code() == Code::InvalidArgument);
    Error::new(if is_invalid { Code::InvalidArgument } else { theirs.code() }, message)
}

/// The executable's devices in this process, in the order that a launch lists them.
fn local_devices(loaded: &Loaded) -> Result<Vec<DeviceId>> {
    let Loaded { connection, handle } = loaded;
    // SAFETY: the executable is alive, and its list with it.
    let devices = unsafe {
        let list = call!(
            connection.plugin,
            LoadedExecutableAddressableDevicesArgs { executable: handle.0 }
        )?;
        abi::slice(list.addressable_devices, list.num_addressable_devices)
    };
    let index = |&device| connection.devices.iter().position(|local| local.handle.0 == device);
    let unknown =
        || Error::internal("the plugin placed the program on a device that it did not list");
    devices.iter().map(|device| index(device).ok_or_else(unknown)).collect()
}

/// # Safety
/// The executable must be alive.
unsafe fn find_signature(
    connection: &Connection,
    executable: *mut abi::Executable,
    module: Result<&Module>,
    partitions: usize,
) -> Result<Signature> {
    let plugin = connection.plugin;
    let unknown = |ours: &str, theirs: Error| {
        Error::unimplemented(format!(
            "the plugin compiled the program, but its parameters cannot be learnt: {}; and {ours}",
            theirs.message()
        ))
    };
    // SAFETY: the caller's promise.
    let (signature, outputs) = unsafe {
        let signature = match module {
            Ok(module) if partitions == 1 => Signature::of(module)?,
            Ok(module) => match signature::from_hlo(plugin, executable) {
                Ok(signature) => signature,
                Err(first) => signature::from_shardings(plugin, executable, Signature::of(module)?)
                    .map_err(|second| unknown(second.message(), first))?,
            },
            Err(ours) => signature::from_hlo(plugin, executable).map_err(|theirs| {
                unknown(&format!("ferrule cannot read it: {}", ours.message()), theirs)
            })?,
        };
        (signature, call!(plugin, ExecutableNumOutputsArgs { executable })?.num_outputs)
    };
    // A launch gives the plugin room for this many.
    if outputs != signature.results.len() {
        let ours = signature.results.len();
        return Err(Error::internal(format!("the plugin counts {outputs} results, not {ours}")));
    }
    Ok(signature)
}
