//! From a program and its options to an executable, and the stored form of the two.

use std::sync::Arc;

use abi::proto::{self, Field, Writer};
use ferrule::{CompileOptions, Error, Result};
use ferrule_core::{Cancel, run_compiler};
use ferrule_ir::sharding::ShardingOp;
use ferrule_ir::{Function, Literal, Module, Op, OpKind, Type, ValueId, Values};
use xxhash_rust::xxh3::Xxh3;

use crate::buffer::token_shape;
use crate::channels::Channels;
use crate::client::Client;
use crate::executable::Executable;
use crate::handle::{give, give_bytes};
use crate::memory::KINDS;
use crate::{HOST, abi, blocking};

/// What C gave to be compiled.
pub struct Request {
    program: Arc<[u8]>,
    /// A `CompileOptionsProto`.
    pub options: Vec<u8>,
    pub fingerprint: String,
}

impl Request {
    fn new(program: &[u8], options: &[u8]) -> Self {
        let mut hash = Xxh3::with_seed(program.len() as u64);
        hash.update(program);
        hash.update(options);
        let fingerprint = format!("{:032x}", hash.digest128());
        Self { program: program.into(), options: options.into(), fingerprint }
    }
}

/// What PJRT says of a parameter or a result beside its type.
#[derive(Clone, Copy, Default)]
pub struct Port {
    pub is_token: bool,
    pub is_donated: bool,
    /// A position in [`KINDS`].
    pub memory_kind: usize,
}

/// What is learned from the module on its way to the compiler.
pub struct Facts {
    pub name: String,
    /// With tuples flattened.
    pub parameters: Vec<Port>,
    pub results: Vec<Port>,
    pub calls_host: bool,
    pub channels: Option<Arc<Channels>>,
}

fn tensor_count(value: &Type) -> usize {
    match value {
        Type::Tensor(_) => 1,
        Type::Tuple(members) => members.iter().map(tensor_count).sum(),
        _ => 0,
    }
}

/// One port for each buffer of `values`, starting from what `port` says of each value's position.
fn ports(entry: &Function, values: &[ValueId], port: impl Fn(usize) -> Port) -> Vec<Port> {
    let of_value = |(position, &value): (usize, &ValueId)| {
        let is_token = entry.types[value] == Type::Token;
        let count = if is_token { 1 } else { tensor_count(&entry.types[value]) };
        std::iter::repeat_n(Port { is_token, ..port(position) }, count)
    };
    values.iter().enumerate().flat_map(of_value).collect()
}

/// Makes the entry function take and give an empty tensor for each token. A launch waits for its
/// arguments, so effects keep their order from one launch to the next, on any device.
fn pass_tokens_as_tensors(entry: &mut Function) {
    let Function { types, body, location, .. } = entry;
    let define = |kind, value| Op {
        kind,
        operands: Values::new(),
        results: Values::from_slice(&[value]),
        regions: Vec::new(),
        location: *location,
    };
    for parameter in &mut body.parameters {
        if types[*parameter] == Type::Token {
            body.ops.insert(0, define(OpKind::AfterAll, *parameter));
            *parameter = types.push(token_shape().into());
        }
    }
    for result in &mut body.results {
        if types[*result] == Type::Token {
            *result = types.push(token_shape().into());
            body.ops.push(define(OpKind::Constant(Literal::new(token_shape(), &[][..])), *result));
        }
    }
}

/// Fits a module and its options to PJRT's way of calling.
fn adapt(module: &mut Module, options: &mut CompileOptions) -> Result<Facts> {
    let (mut calls_host, mut channels) = (false, None::<Arc<Channels>>);
    let mut regions: Vec<_> = module.functions.values().map(|function| &function.body).collect();
    while let Some(region) = regions.pop() {
        for op in &region.ops {
            regions.extend(&op.regions);
            let kind = match &op.kind {
                OpKind::Sharding(placed) => match &**placed {
                    ShardingOp::OnPartition { op, .. } => op,
                    _ => continue,
                },
                kind => kind,
            };
            match kind {
                OpKind::CustomCall(call) => {
                    calls_host |=
                        HOST.get().is_some_and(|host| host.callback_target == call.target);
                }
                OpKind::Send(channel) | OpKind::Recv(channel) if channel.is_host_transfer => {
                    let channels = channels.get_or_insert_default();
                    channels.connect(channel.id, &mut options.host_callbacks);
                }
                _ => {}
            }
        }
    }

    let entry = &module.functions[module.entry];
    let mut donated = vec![false; entry.body.parameters.len()];
    for &(position, _) in &entry.donations {
        donated[position] = true;
    }
    let mut kinds = vec![0; entry.body.results.len()];
    for (position, name) in &entry.annotations.result_memory_kinds {
        kinds[*position] = KINDS.iter().position(|kind| kind == name).ok_or_else(|| {
            let why = format!("result {position} asks for {name:?} memory; there are {KINDS:?}");
            Error::invalid_argument(why)
        })?;
    }
    let facts = Facts {
        name: if module.name.is_empty() { &entry.name } else { &module.name }.clone(),
        parameters: ports(entry, &entry.body.parameters, |position| Port {
            is_donated: donated[position],
            ..Port::default()
        }),
        results: ports(entry, &entry.body.results, |position| Port {
            memory_kind: kinds[position],
            ..Port::default()
        }),
        calls_host,
        channels,
    };
    pass_tokens_as_tensors(&mut module.functions[module.entry]);
    Ok(facts)
}

fn load(client: &Client, request: Request) -> Result<*mut abi::LoadedExecutable> {
    let (mut options, is_portable) = proto::decode_compile_options(&request.options)?;
    let program = request.program.clone();
    let read = move |_: &Cancel| {
        let mut module = ferrule_ir::parse(&program)?;
        let facts = adapt(&mut module, &mut options)?;
        Ok((ferrule_ir::verify(module)?, options, facts))
    };
    let (module, options, facts) = blocking(|| run_compiler(read))?;
    let inner = blocking(|| client.inner.compile_module(module, &options))?;
    Ok(give(Arc::new(Executable::new(client, inner, request, facts, is_portable)?)))
}

pub unsafe fn compile(client: &Client, args: &mut abi::ClientCompileArgs) -> Result<()> {
    let no_program = || Error::invalid_argument("the PJRT_Program is null");
    // SAFETY: the caller's promise.
    let (format, code, options) = unsafe {
        let program = args.program.as_ref().ok_or_else(no_program)?;
        (
            abi::text(program.format, program.format_size),
            abi::slice(program.code, program.code_size),
            abi::slice(args.compile_options, args.compile_options_size),
        )
    };
    if format != "mlir" {
        return Err(Error::unimplemented(format!(
            "the program's format is {format:?}, but only \"mlir\" is supported: StableHLO as text \
             or bytecode"
        )));
    }
    args.executable = load(client, Request::new(code, options))?;
    Ok(())
}

/// The stored form is this, then a message of the program, the options and their fingerprint.
const MAGIC: &[u8] = b"FERRULEP";

pub fn serialize(this: &Executable, args: &mut abi::ExecutableSerializeArgs) -> Result<()> {
    let Request { program, options, fingerprint } = &this.request;
    let message =
        Writer::default().bytes(1, program).bytes(2, options).bytes(3, fingerprint.as_bytes());
    (
        args.serialized_bytes,
        args.serialized_bytes_size,
        args.serialized_executable,
        args.serialized_executable_deleter,
    ) = give_bytes([MAGIC, &message.finish()].concat());
    Ok(())
}

pub unsafe fn deserialize(
    client: &Client,
    args: &mut abi::ExecutableDeserializeAndLoadArgs,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (stored, other_options) = unsafe {
        (
            abi::slice(args.serialized_executable, args.serialized_executable_size),
            abi::slice(
                args.overridden_serialized_compile_options,
                args.overridden_serialized_compile_options_size,
            ),
        )
    };
    let message = stored.strip_prefix(MAGIC).ok_or_else(|| {
        Error::invalid_argument("these bytes are not an executable that this plugin serialized")
    })?;
    let damaged = || Error::data_loss("the serialized executable is damaged or cut short");
    let [(1, Field::Bytes(program)), (2, Field::Bytes(options)), (3, Field::Bytes(fingerprint))] =
        proto::fields(message).map_err(|_| damaged())?[..]
    else {
        return Err(damaged());
    };
    let mut request = Request::new(program, options);
    if request.fingerprint.as_bytes() != fingerprint {
        return Err(damaged());
    }
    if !other_options.is_empty() {
        request = Request::new(program, other_options);
    }
    args.loaded_executable = load(client, request)?;
    Ok(())
}
