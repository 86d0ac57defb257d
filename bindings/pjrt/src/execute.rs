//! Launching an executable.

use std::borrow::Cow;
use std::mem::offset_of;

use abi::ExecuteOptions;
use ferrule::{Buffer, Error, Execution, Result};
use ferrule_core::host::admitting_if_interrupted;
use smallvec::SmallVec;

use crate::buffer::give_buffer;
use crate::event::give_event;
use crate::executable::Executable;
use crate::handle::object;
use crate::{abi, blocking};

type Args = abi::LoadedExecutableExecuteArgs;

/// The positions of the arguments that the caller wants to keep, even if they are donated.
unsafe fn kept<'a>(options: *const ExecuteOptions) -> &'a [i64] {
    // SAFETY: the caller's promise; only fields within the struct's own size are read.
    unsafe {
        if options.is_null() || (*options).struct_size < offset_of!(ExecuteOptions, context) {
            return &[];
        }
        let count = (*options).num_non_donatable_input_indices;
        abi::slice((*options).non_donatable_input_indices, count)
    }
}

/// Calls `launch` with the arguments of every device, one device after another.
unsafe fn with_arguments<T>(
    this: &Executable,
    args: &Args,
    launch: impl FnOnce(&[&Buffer]) -> Result<T>,
) -> Result<T> {
    let mut buffers = SmallVec::<[&Buffer; 16]>::with_capacity(args.num_devices * args.num_args);
    let lists = if args.num_args == 0 { 0 } else { args.num_devices };
    // SAFETY: the caller's promise.
    let kept = unsafe {
        for &list in abi::slice(args.argument_lists, lists) {
            for &buffer in abi::slice(list, args.num_args) {
                buffers.push(&object(buffer)?.inner);
            }
        }
        kept(args.options)
    };
    if kept.is_empty() {
        return launch(&buffers);
    }
    let spare = |(at, buffer): (usize, _)| {
        let position = at % args.num_args;
        let is_donated = this.facts.parameters.get(position).is_some_and(|port| port.is_donated);
        match is_donated && kept.contains(&(position as i64)) {
            true => Buffer::copy_to_device(buffer, buffer.device()).map(Cow::Owned),
            false => Ok(Cow::Borrowed(buffer)),
        }
    };
    let spared = buffers.into_iter().enumerate().map(spare).collect::<Result<Vec<_>>>()?;
    launch(&spared.iter().map(Cow::as_ref).collect::<Vec<_>>())
}

unsafe fn launch(this: &Executable, args: &Args) -> Result<SmallVec<[Execution; 1]>> {
    // SAFETY: the caller's promise.
    let named = (!args.execute_device.is_null()).then(|| unsafe { object(args.execute_device) });
    let devices = match named {
        Some(device) => std::slice::from_ref(&device?.inner),
        None => &this.devices[..],
    };
    if args.num_devices != devices.len() {
        return Err(Error::invalid_argument(format!(
            "there are arguments for {} devices, but the launch is on {} (a portable executable \
             needs execute_device)",
            args.num_devices,
            devices.len()
        )));
    }
    let start = |arguments: &[&Buffer]| match (devices, &this.facts.channels) {
        ([], _) => Ok(SmallVec::new()),
        ([device], None) => Ok([this.inner.execute_on(arguments, Some(device))?].into()),
        ([device], Some(channels)) => {
            let start = || this.inner.execute_on(arguments, Some(device));
            // SAFETY: the caller's promise.
            Ok([unsafe { channels.serve(args.options, device, start)? }].into())
        }
        _ => {
            let of_device = |at: usize| &arguments[at * args.num_args..][..args.num_args];
            let lists: Vec<_> = (0..devices.len()).map(of_device).collect();
            Ok(this.inner.execute_sharded(&lists)?.into())
        }
    };
    // SAFETY: the caller's promise.
    let executions = unsafe { with_arguments(this, args, start)? };
    if this.facts.calls_host {
        let ends = executions.iter().map_while(|it| it.token.event().settle().ok());
        Vec::from_iter(ends).into_iter().try_for_each(|outcome| outcome)?;
    }
    Ok(executions)
}

pub unsafe fn execute(this: &Executable, args: &mut Args) -> Result<()> {
    // Python raises Ctrl-C by itself once this returns. An error of ours would be raised in its place.
    // SAFETY: the caller's promise.
    let executions = blocking(|| admitting_if_interrupted(|| unsafe { launch(this, args) }))?;
    for (at, Execution { results, token, .. }) in executions.into_iter().enumerate() {
        for (position, (buffer, port)) in results.into_iter().zip(&this.facts.results).enumerate() {
            let memory = this.client.devices[buffer.device().id()].memory(port.memory_kind)?;
            let buffer = give_buffer(buffer, memory, port.is_token);
            // SAFETY: C has room for each result of each device.
            unsafe { args.output_lists.add(at).read().add(position).write(buffer) };
        }
        if !args.device_complete_events.is_null() {
            // SAFETY: and for an event of each device.
            unsafe { args.device_complete_events.add(at).write(give_event(token.event().clone())) };
        }
    }
    Ok(())
}
