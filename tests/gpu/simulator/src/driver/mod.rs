//! The driver's functions: here, those about devices and contexts.

mod graphs;
mod memory;
mod modules;
mod streams;

use std::collections::HashMap;
use std::ffi::{CStr, c_char, c_int, c_uint};

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};

use crate::world::{CONTEXTS, Handle, Mark, Plant, Work, World, setting, world};
use crate::{complain, complaint, require};

/// The handle of the first device's context. The others follow.
const FIRST_CONTEXT: Handle = 0x10;

/// Objects of one kind, each with the device of the context that it was made in.
pub struct Table<T>(HashMap<Handle, (usize, T)>);

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<T> Table<T> {
    fn insert(&mut self, handle: Handle, device: usize, object: T) {
        self.0.insert(handle, (device, object));
    }

    /// An object of any context, and its device.
    fn any(&mut self, handle: Handle) -> Result<&mut (usize, T), CUresult> {
        let unknown = || complain(CUDA_ERROR_INVALID_HANDLE, "there is no such object");
        self.0.get_mut(&handle).ok_or_else(unknown)
    }

    fn get(&mut self, handle: Handle, device: usize) -> Result<&mut T, CUresult> {
        let (owner, object) = self.any(handle)?;
        require!(*owner == device, CUDA_ERROR_INVALID_HANDLE, "the object is another context's");
        Ok(object)
    }

    fn remove(&mut self, handle: Handle, device: usize) -> Result<T, CUresult> {
        self.get(handle, device)?;
        Ok(self.0.remove(&handle).expect("it was just found").1)
    }

    fn forget(&mut self, device: usize) {
        self.0.retain(|_, (owner, _)| *owner != device);
    }
}

#[derive(Default)]
pub struct Objects {
    events: Table<Option<Mark>>,
    pools: Table<memory::Pool>,
    modules: Table<modules::Module>,
    functions: Table<modules::Function>,
    graphs: Table<Vec<Work>>,
    executable_graphs: Table<Vec<Work>>,
}

impl Objects {
    pub fn forget(&mut self, device: usize) {
        self.events.forget(device);
        self.pools.forget(device);
        self.modules.forget(device);
        self.functions.forget(device);
        self.graphs.forget(device);
        self.executable_graphs.forget(device);
    }
}

fn status(outcome: Result<(), CUresult>) -> CUresult {
    outcome.err().unwrap_or(CUDA_SUCCESS)
}

/// Runs a call that needs a current context, and counts it.
fn in_context(
    name: &'static str,
    call: impl FnOnce(&mut World, usize) -> Result<(), CUresult>,
) -> CUresult {
    let mut world = world();
    status(world.current().and_then(|device| {
        call(&mut world, device)?;
        *world.devices[device].calls.entry(name).or_default() += 1;
        Ok(())
    }))
}

/// Runs a call about a device that it names.
fn on_device(
    ordinal: c_int,
    call: impl FnOnce(&mut World, usize) -> Result<(), CUresult>,
) -> CUresult {
    let mut world = world();
    match ordinal as usize {
        _ if !world.initialized => complain(CUDA_ERROR_NOT_INITIALIZED, "cuInit comes first"),
        device if device < world.devices.len() => status(call(&mut world, device)),
        _ => complain(CUDA_ERROR_INVALID_DEVICE, format!("there is no device {ordinal}")),
    }
}

fn ordinal_of(context: Handle) -> c_int {
    context.wrapping_sub(FIRST_CONTEXT) as c_int
}

/// A device's compute capability, as in `sm_90`. Odd ones are older, so that clients are mixed.
fn architecture(device: usize) -> usize {
    setting("FERRULE_SIMULATOR_ARCH", if device.is_multiple_of(2) { 90 } else { 80 })
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: c_uint) -> CUresult {
    let mut world = world();
    if flags != 0 {
        return complain(CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
    }
    if world.devices.is_empty() {
        return complain(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected");
    }
    world.initialized = true;
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: &mut c_int) -> CUresult {
    *version = setting("FERRULE_SIMULATOR_VERSION", 13000) as c_int;
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorName(error: CUresult, name: &mut *const c_char) -> CUresult {
    *name = format!("{error:?}\0").leak().as_ptr().cast();
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(_: CUresult, text: &mut *const c_char) -> CUresult {
    *text = complaint();
    CUDA_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: &mut c_int) -> CUresult {
    on_device(0, |world, _| {
        *count = world.devices.len() as c_int;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: &mut c_int, ordinal: c_int) -> CUresult {
    *device = ordinal;
    on_device(ordinal, |_, _| Ok(()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuDeviceGetName(name: *mut u8, room: c_int, device: c_int) -> CUresult {
    const NAME: &[u8] = b"Simulated GPU\0";
    on_device(device, |_, _| {
        require!(room >= NAME.len() as c_int, CUDA_ERROR_INVALID_VALUE, "the name does not fit");
        // SAFETY: the caller has that much room.
        unsafe { name.copy_from_nonoverlapping(NAME.as_ptr(), NAME.len()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(
    value: &mut c_int,
    attribute: CUdevice_attribute,
    device: c_int,
) -> CUresult {
    on_device(device, |_, device| {
        *value = match attribute {
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR => architecture(device) as c_int / 10,
            CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR => architecture(device) as c_int % 10,
            CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT => 4,
            CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED => 1,
            _ => return Err(complain(CUDA_ERROR_NOT_SUPPORTED, "the attribute is not simulated")),
        };
        Ok(())
    })
}

/// Devices are linked in pairs, so that both answers are seen.
fn are_linked(device: usize, peer: usize) -> bool {
    device ^ 1 == peer
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceCanAccessPeer(can: &mut c_int, device: c_int, peer: c_int) -> CUresult {
    *can = are_linked(device as usize, peer as usize).into();
    on_device(device, |_, _| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxEnablePeerAccess(peer: Handle, flags: c_uint) -> CUresult {
    in_context("cuCtxEnablePeerAccess", |world, device| {
        require!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags must be 0");
        let is_linked = are_linked(device, ordinal_of(peer) as usize);
        require!(is_linked, CUDA_ERROR_PEER_ACCESS_UNSUPPORTED, "the devices have no link");
        let is_new = !world.devices[device].calls.contains_key("cuCtxEnablePeerAccess");
        require!(is_new, CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, "it is enabled");
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: &mut Handle, device: c_int) -> CUresult {
    on_device(device, |world, device| {
        if world.devices[device].holders == 0 {
            world.devices[device].legacy_stream = world.new_stream(device);
        }
        world.devices[device].holders += 1;
        *context = FIRST_CONTEXT + device;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> CUresult {
    on_device(device, |world, device| {
        let holders = &mut world.devices[device].holders;
        require!(*holders > 0, CUDA_ERROR_INVALID_CONTEXT, "the context is not retained");
        *holders -= 1;
        if *holders == 0 {
            world.reset(device);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> CUresult {
    on_device(ordinal_of(context), |world, device| {
        let is_alive = world.devices[device].holders > 0;
        require!(is_alive, CUDA_ERROR_CONTEXT_IS_DESTROYED, "the context is not retained");
        CONTEXTS.with_borrow_mut(|pushed| pushed.push(device));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(context: &mut Handle) -> CUresult {
    let Some(device) = CONTEXTS.with_borrow_mut(Vec::pop) else {
        return complain(CUDA_ERROR_INVALID_CONTEXT, "no context is current");
    };
    *context = FIRST_CONTEXT + device;
    CUDA_SUCCESS
}

/// For tests: while a device is paused, none of its work runs.
#[unsafe(no_mangle)]
extern "C" fn simulatorPause(device: c_int, paused: u32) {
    world().devices[device as usize].paused = paused != 0;
}

/// For tests: makes a mistake from now on.
#[unsafe(no_mangle)]
extern "C" fn simulatorPlant(device: c_int, plant: Plant) {
    world().devices[device as usize].plant = plant;
}

/// For tests: how often a function, named without its `_v2`, has succeeded on a device.
#[unsafe(no_mangle)]
unsafe extern "C" fn simulatorCalls(device: c_int, function: *const c_char) -> usize {
    // SAFETY: the caller gives a C string.
    let function = unsafe { CStr::from_ptr(function) }.to_string_lossy();
    world().devices[device as usize].calls.get(&*function).copied().unwrap_or(0)
}
