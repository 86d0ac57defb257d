//! Modules, and the launching of their kernels.

use std::ffi::{CStr, c_char, c_uint};
use std::sync::{Arc, Weak};

use cudarc::driver::sys::CUresult::{self, *};

use super::{architecture, in_context};
use crate::kernel::{Code, Kernel};
use crate::nvrtc::Image;
use crate::world::{Fault, Handle, Plant, Work};
use crate::{complain, require};

pub struct Module {
    code: Arc<Code>,
    functions: Vec<Handle>,
}

pub struct Function {
    /// Gone once its module is unloaded.
    code: Weak<Code>,
    kernel: Kernel,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(module: &mut Handle, image: *const c_char) -> CUresult {
    // SAFETY: the simulated NVRTC's images end with a zero.
    let text = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    let Some(image) = Image::parse(&text) else {
        return complain(CUDA_ERROR_INVALID_IMAGE, "the image is not the simulator's");
    };
    let code = Code::load(image.source);
    in_context("cuModuleLoadData", |world, device| {
        world.forbid_capture()?;
        let ours = architecture(device);
        // PTX runs on any later device, and a cubin only within its major version.
        let fits = image.arch <= ours && (image.is_ptx || image.arch / 10 == ours / 10);
        require!(fits, CUDA_ERROR_NO_BINARY_FOR_GPU, "sm_{} is not for sm_{ours}", image.arch);
        let code = Arc::new(code.map_err(|why| complain(CUDA_ERROR_INVALID_IMAGE, why))?);
        *module = world.new_handle();
        world.objects.modules.insert(*module, device, Module { code, functions: Vec::new() });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> CUresult {
    in_context("cuModuleUnload", |world, device| {
        let Module { functions, .. } = world.objects.modules.remove(module, device)?;
        let objects = &mut world.objects;
        functions.into_iter().try_for_each(|each| objects.functions.remove(each, device).map(drop))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: &mut Handle,
    module: Handle,
    name: *const c_char,
) -> CUresult {
    // SAFETY: the caller gives a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context("cuModuleGetFunction", |world, device| {
        *function = world.new_handle();
        let module = world.objects.modules.get(module, device)?;
        let missing = || complain(CUDA_ERROR_NOT_FOUND, format!("there is no kernel {name}"));
        let kernel = module.code.kernel(&name).ok_or_else(missing)?;
        module.functions.push(*function);
        let code = Arc::downgrade(&module.code);
        world.objects.functions.insert(*function, device, Function { code, kernel });
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks: c_uint,
    grid_y: c_uint,
    grid_z: c_uint,
    threads: c_uint,
    block_y: c_uint,
    block_z: c_uint,
    shared_bytes: c_uint,
    stream: Handle,
    parameters: *const &u64,
    extra: usize,
) -> CUresult {
    in_context("cuLaunchKernel", |world, device| {
        let is_plain = [grid_y, grid_z, block_y, block_z] == [1; 4] && shared_bytes == 0;
        require!(is_plain && extra == 0, CUDA_ERROR_NOT_SUPPORTED, "that is not simulated");
        let stray = if world.devices[device].plant == Plant::StrayKernel { 16 } else { 0 };
        let Function { code, kernel } = world.objects.functions.get(function, device)?;
        require!(
            (1..1 << 31).contains(&blocks)
                && (1..=kernel.most_threads.min(1024)).contains(&threads),
            CUDA_ERROR_INVALID_VALUE,
            "{} cannot have {blocks} blocks of {threads} threads",
            kernel.name
        );
        require!(kernel.parameters <= 512, CUDA_ERROR_INVALID_VALUE, "the parameters pass 4 KiB");
        // SAFETY: the caller gives the address of a pointer for each parameter.
        let argument = |at| unsafe { **parameters.add(at) } + stray;
        let arguments: Vec<_> = (0..kernel.parameters).map(argument).collect();
        let (code, kernel) = (code.clone(), kernel.clone());
        let work = Work::new("a kernel", move |access| {
            let unloaded = || Fault(CUDA_ERROR_LAUNCH_FAILED, "its module was unloaded".into());
            code.upgrade().ok_or_else(unloaded)?.run(&kernel, blocks, threads, &arguments, access)
        });
        world.submit(stream, work)
    })
}
