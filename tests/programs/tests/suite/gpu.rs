//! The GPU: on the simulated driver or, with `FERRULE_TEST_GPU=real`, on the machine's own.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;

use ferrule_core::host::{Alias, Frame, HostCompiler, HostProgram, ProgramInfo};
use ferrule_core::sync::Mutex;
use ferrule_core::{
    Cancel, Client, CompileOptions, Error, Executable, HostArray, HostBufferSemantics, Result,
};
use ferrule_cuda::{CudaBackend, GpuAllocatorKind, GpuOptions};
use ferrule_ir::op::Channel;
use ferrule_ir::{Donation, Module, OpKind, Shape, verify};
use ferrule_test_programs::{Backend, op_files, random};

use crate::reach;

/// A fault lasts, so each test has a simulated device of its own.
fn gpu(simulated_device: usize) -> Backend {
    let mut options = GpuOptions::default();
    if std::env::var_os("FERRULE_TEST_GPU").is_none_or(|which| which != "real") {
        options.library_paths = vec![ferrule_gpu_simulator::install()];
        options.allowed_devices = Some(vec![simulated_device]);
    }
    options.cache_dir = Some("".into());
    // Each buffer is then an allocation, whose bounds the simulator knows.
    options.allocator.kind = GpuAllocatorKind::Platform;
    let backend = Box::new(CudaBackend::new(&options, None).unwrap());
    Backend::new("the GPU", Remote(Client::new(backend, true, ferrule_compiler::PASSES)))
}

#[test]
fn passes_the_op_files() {
    op_files::check(&[gpu(0)]);
}

#[test]
fn matches_the_interpreter() {
    random::check(&[vec![gpu(1)]], random::chosen_seeds(0..120));
}

#[test]
fn random_programs_reach_every_path() {
    random::check(&[vec![gpu(2)]], reach::seeds_for_every_path());
}

/// Runs programs on a client, with their tensors copied there and back.
struct Remote(Client);

struct RemoteProgram {
    executable: Executable,
    aliases: Vec<Alias>,
}

impl HostCompiler for Remote {
    fn compile(
        &self,
        module: &Module,
        aliases: &[Alias],
        _: &Cancel,
    ) -> Result<Box<dyn HostProgram>> {
        let mut module = module.clone();
        let entry = &mut module.functions[module.entry];
        let donation = |alias: &Alias| (alias.parameter, Donation::ToResult(alias.result));
        entry.donations = aliases.iter().map(donation).collect();

        // All that goes out must come back in order, so every way in and out becomes one channel.
        let channel = Channel { id: 1, is_host_transfer: true };
        for op in &mut entry.body.ops {
            match op.kind {
                OpKind::Outfeed | OpKind::Send(_) => op.kind = OpKind::Send(channel),
                OpKind::Infeed | OpKind::Recv(_) => op.kind = OpKind::Recv(channel),
                _ => {}
            }
        }
        let (mut options, queue) =
            (CompileOptions::default(), Arc::new(Mutex::new(VecDeque::new())));
        let sent = Arc::clone(&queue);
        options.host_callbacks.on_send(channel.id, move |operands| {
            sent.lock().extend(operands.iter().map(|operand| operand.bytes.to_vec()));
            Ok(())
        });
        options.host_callbacks.on_recv(channel.id, move |results| {
            for result in results {
                result.bytes.copy_from_slice(&queue.lock().pop_front().expect("it was sent"));
            }
            Ok(())
        });
        let executable = self.0.compile_module(verify(module)?, &options)?;
        Ok(Box::new(RemoteProgram { executable, aliases: aliases.into() }))
    }
}

impl HostProgram for RemoteProgram {
    fn info(&self) -> ProgramInfo {
        ProgramInfo::default()
    }

    unsafe fn run(&self, frame: &Frame<'_>) -> Result<()> {
        let (client, shapes) = (self.executable.client(), self.executable.parameters()?);
        // SAFETY: the frame has a tensor for each parameter, which is not written until the end.
        let given =
            |n: usize| unsafe { slice::from_raw_parts(frame.parameters[n], shapes[n].byte_size()) };
        let put = |(n, shape): (usize, &Shape)| {
            let array = HostArray::from_bytes(shape.clone(), given(n))?;
            client.buffer_from_host(array, None, HostBufferSemantics::ImmutableOnlyDuringCall)
        };
        let arguments = shapes.iter().enumerate().map(put).collect::<Result<Vec<_>>>()?;
        let results = self.executable.execute(&Vec::from_iter(&arguments))?;
        let results = results.iter().map(|result| result.to_host()).collect::<Result<Vec<_>>>()?;
        for (n, argument) in arguments.iter().enumerate() {
            let is_donated = self.aliases.iter().any(|alias| alias.parameter == n);
            if !is_donated && argument.to_host()?.bytes() != given(n) {
                return Err(Error::internal(format!("the program changed parameter {n}")));
            }
        }
        for (result, &to) in results.iter().zip(frame.results) {
            // SAFETY: the frame has room for each result.
            unsafe { to.copy_from_nonoverlapping(result.bytes().as_ptr(), result.bytes().len()) };
        }
        Ok(())
    }
}
