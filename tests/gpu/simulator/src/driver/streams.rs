//! Streams and events.

use std::ffi::c_uint;

use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;

use super::{in_context, status};
use crate::world::{Handle, Mark, Plant, world};
use crate::{complain, require};

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: &mut Handle, flags: c_uint) -> CUresult {
    in_context("cuStreamCreate", |world, device| {
        let is_independent = flags == CU_STREAM_NON_BLOCKING as c_uint;
        require!(is_independent, CUDA_ERROR_NOT_SUPPORTED, "blocking streams are not simulated");
        *stream = world.new_stream(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> CUresult {
    in_context("cuStreamDestroy", |world, _| {
        require!(stream > 2, CUDA_ERROR_INVALID_HANDLE, "a default stream cannot be destroyed");
        let stream = world.stream(stream)?;
        world.stream_mut(stream).destroyed = true;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> CUresult {
    let mark = {
        let mut world = world();
        world.live_stream(stream).map(|stream| world.mark(stream))
    };
    status(mark.and_then(|mark| mark.synchronize()))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, flags: c_uint) -> CUresult {
    in_context("cuStreamWaitEvent", |world, device| {
        require!(flags == 0, CUDA_ERROR_INVALID_VALUE, "the flags are for captures");
        let stream = world.live_stream(stream)?;
        let mark = world.objects.events.any(event)?.1.clone();
        if let Some(mark) = mark.filter(|_| world.devices[device].plant != Plant::MissingWait) {
            world.wait_for(stream, mark);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: &mut Handle, flags: c_uint) -> CUresult {
    in_context("cuEventCreate", |world, device| {
        require!(flags < 4, CUDA_ERROR_INVALID_VALUE, "the flags {flags} are not simulated");
        *event = world.new_handle();
        world.objects.events.insert(*event, device, None);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> CUresult {
    in_context("cuEventDestroy", |world, device| {
        world.objects.events.remove(event, device).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> CUresult {
    in_context("cuEventRecord", |world, device| {
        let stream = world.live_stream(stream)?;
        let mark = world.mark(stream);
        *world.objects.events.get(event, device)? = Some(mark);
        Ok(())
    })
}

/// What must end before the host sees an event as complete.
fn awaited(event: Handle) -> Result<Option<Mark>, CUresult> {
    let mut world = world();
    world.current()?;
    world.forbid_capture()?;
    let (device, mark) = world.objects.events.any(event)?.clone();
    Ok(mark.filter(|_| world.devices[device].plant != Plant::EarlyFree))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventQuery(event: Handle) -> CUresult {
    status(awaited(event).and_then(|mark| match mark {
        Some(mark) if !(mark.latency().is_zero() && world().reach(&mark)?) => {
            Err(complain(CUDA_ERROR_NOT_READY, "device not ready"))
        }
        _ => Ok(()),
    }))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> CUresult {
    status(awaited(event).and_then(|mark| {
        let Some(mark) = mark else { return Ok(()) };
        std::thread::sleep(mark.latency());
        mark.synchronize()
    }))
}
