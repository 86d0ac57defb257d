//! StableHLO as text or bytecode. What verifies is printed and read again, compiled, and run.

use std::sync::LazyLock;
use std::time::Duration;

use ferrule::{
    Buffer, Client, CompileOptions, CpuOptions, DYNAMIC, Executable, HostArray,
    HostBufferSemantics, Shape,
};
use ferrule_compiler::specialize;
use ferrule_ir::{Module, Type, Verified, parse, verify};
use ferrule_test_programs::random::Program;

use crate::accepted;

/// A program with a larger tensor is only compiled.
const MOST_ELEMENTS: usize = 1 << 12;
/// A launch that takes longer may be an endless loop, and is interrupted.
const RUN_TIME: Duration = Duration::from_millis(30);
const DEVICES: usize = 8;

pub(super) static CLIENTS: LazyLock<[Client; 2]> = LazyLock::new(|| {
    let mut options = CpuOptions::default();
    (options.num_devices, options.num_threads) = (Some(DEVICES), Some(1));
    [ferrule::get_cpu_client(&options), ferrule::get_interpreter_client_with(&options)]
        .map(Result::unwrap)
});

pub fn run(input: &[u8]) -> bool {
    let Some(module) = accepted(parse(input).and_then(verify).map_err(Into::into)) else {
        return false;
    };
    let printed = module.to_string();
    if let Err(why) = parse(printed.as_bytes()).and_then(verify) {
        panic!("the printed program is refused: {why}\n{printed}");
    }
    let (mut options, grid) = (CompileOptions::default(), module.grid());
    (options.num_replicas, options.num_partitions) = (grid.replicas, grid.partitions);
    for client in &*CLIENTS {
        let executable = accepted(client.compile(input, &options));
        executable.filter(|it| stays_small(&module, it)).inspect(|it| _ = launch(it));
    }
    true
}

/// Open sizes may grow within the program, so it is judged with those of `launch` filled in too.
pub(super) fn stays_small(module: &Verified, executable: &Executable) -> bool {
    let shapes = Vec::from_iter(executable.parameters().unwrap().iter().map(sized));
    is_small(module) && specialize(module, &shapes).ok().is_none_or(|it| is_small(&it))
}

fn is_small(module: &Module) -> bool {
    let is_small = |it: &Type| {
        let sizes = it.as_tensor().map(|shape| sized(shape).dims().to_vec()).unwrap_or_default();
        sizes.iter().fold(1_usize, |count, &size| count.saturating_mul(size.max(1)))
            <= MOST_ELEMENTS
    };
    module.functions.values().flat_map(|function| function.types.values()).all(is_small)
}

fn sized(shape: &Shape) -> Shape {
    let sizes = shape.dims().iter().map(|&size| if size == DYNAMIC { 4 } else { size });
    shape.with_dims(&Vec::from_iter(sizes))
}

pub(super) fn launch(executable: &Executable) -> Option<()> {
    let (shapes, mut random) = (executable.parameters().unwrap(), fastrand::Rng::with_seed(0));
    let mut upload = |shape: &Shape, device| {
        // Mostly zeros, so that indices are sometimes within bounds.
        let (shape, mut byte) = (sized(shape), || [0, 0, 0, 1, 2, 0x40, 0xff][random.usize(..7)]);
        let bytes = Vec::from_iter((0..shape.byte_size()).map(|_| byte()));
        let array = HostArray::from_bytes(shape, &bytes).unwrap();
        let copied = HostBufferSemantics::ImmutableOnlyDuringCall;
        executable.client().buffer_from_host(array, Some(device), copied).unwrap()
    };
    let devices = executable.local_devices();
    let devices = if devices.is_empty() { vec![executable.device()] } else { devices };
    let buffers: Vec<Vec<Buffer>> =
        devices.iter().map(|device| shapes.iter().map(|it| upload(it, device)).collect()).collect();
    let arguments = Vec::from_iter(buffers.iter().map(Vec::from_iter));
    let arguments = Vec::from_iter(arguments.iter().map(Vec::as_slice));
    for execution in accepted(executable.execute_sharded(&arguments))? {
        let end = execution.token.event();
        if end.wait_timeout(RUN_TIME).is_none() {
            end.interrupt();
        }
        accepted(end.wait());
    }
    Some(())
}

pub fn texts() -> Vec<Vec<u8>> {
    let every_op = include_str!("../../../../runtime/ir/tests/text/every_op.mlir");
    let sharded = include_str!("../../../../runtime/ir/tests/text/sharded.mlir");
    // The first function only calls the others.
    let functions = every_op.split("\n  func.func").skip(2);
    let functions =
        functions.filter_map(|it| Some(format!("func.func{}}}", it.split_once("\n  }")?.0)));
    let op_files = ferrule_test_programs::op_files::programs()
        .into_iter()
        .filter_map(|it| Some(parse(it.text.as_bytes()).and_then(verify).ok()?.to_string()));
    let random = (0..100)
        .filter_map(|seed| Some(verify(Program::generate(seed).module()).ok()?.to_string()));
    let whole = [every_op, sharded].map(String::from);
    whole.into_iter().chain(functions).chain(op_files).chain(random).map(Vec::from).collect()
}

pub fn artifacts() -> Vec<Vec<u8>> {
    vec![
        include_bytes!("../../../../runtime/ir/tests/text/every_op.mlirbc").into(),
        include_bytes!("../../../../runtime/ir/tests/text/sharded.mlirbc").into(),
    ]
}
