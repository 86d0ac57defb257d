//! Tensors on their way to a device, from it, and between two.

use std::ffi::c_void;

use abi::{BufferType, HostBufferSemantics as Asked};
use ferrule::{AddressSpace, Error, Event, HostArray, HostBuffer, HostBufferSemantics, Result};
use ferrule_core::catch_panic;

use crate::buffer::{Buffer, give_buffer, token_shape};
use crate::client::Client;
use crate::event::{UserData, give_event};
use crate::handle::object;
use crate::layout::{axis_order, check_row_major};
use crate::memory::Memory;
use crate::{abi, blocking};

/// XLA's CPU client shares a dense source that is aligned to this, and copies any other. Programs
/// that refill their batch array rely on those copies, so we share no more than it does.
const SHARED_ALIGNMENT: usize = 64;

/// Does something when the runtime lets go of the caller's memory.
struct OnRelease<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> Drop for OnRelease<F> {
    fn drop(&mut self) {
        if let Some(release) = self.0.take() {
            release();
        }
    }
}

fn on_release(release: impl FnOnce() + Send + Sync + 'static) -> Option<Box<dyn Send + Sync>> {
    Some(Box::new(OnRelease(Some(release))))
}

/// The memory that a call names, or else the default one of its device.
unsafe fn destination<'a>(
    memory: *mut abi::Memory,
    device: *mut abi::Device,
) -> Result<&'a Memory> {
    // SAFETY: the caller's promise.
    unsafe { if memory.is_null() { object(device)?.memory(0) } else { object(memory) } }
}

pub unsafe fn upload(
    client: &Client,
    args: &mut abi::ClientBufferFromHostBufferArgs,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (memory, dims, strides) = unsafe {
        (
            destination(args.memory, args.device)?,
            abi::slice(args.dims, args.num_dims),
            abi::slice(args.byte_strides.cast::<isize>(), args.num_byte_strides),
        )
    };
    let is_token = args.r#type == BufferType::TOKEN;
    let shape = if is_token { token_shape() } else { args.r#type.shape(dims)? };
    if !is_token {
        // SAFETY: the caller's promise.
        unsafe { check_row_major(args.device_layout, &shape)? };
    }
    let strides = Some(strides).filter(|strides| !strides.is_empty());
    if strides.is_some_and(|strides| strides.len() != shape.rank()) {
        return Err(Error::invalid_argument(format!("the strides {strides:?} do not fit {shape}")));
    }
    if args.data.is_null() && shape.byte_size() > 0 {
        return Err(Error::invalid_argument(format!("the data for {shape} is null")));
    }

    let is_packed_by_xla = (2..8).contains(&shape.element().bits());
    let semantics = match args.host_buffer_semantics {
        Asked::IMMUTABLE_UNTIL_TRANSFER_COMPLETES => {
            HostBufferSemantics::ImmutableUntilTransferCompletes
        }
        Asked::IMMUTABLE_ZERO_COPY | Asked::MUTABLE_ZERO_COPY
            if args.data.addr().is_multiple_of(SHARED_ALIGNMENT) && !is_packed_by_xla =>
        {
            HostBufferSemantics::ZeroCopy
        }
        _ => HostBufferSemantics::ImmutableOnlyDuringCall,
    };
    let (owner, released) = match semantics {
        HostBufferSemantics::ImmutableOnlyDuringCall => (None, Event::ready()),
        _ => {
            let (promise, released) = Event::pending(None);
            (on_release(|| promise.complete(Ok(()))), released)
        }
    };
    // SAFETY: C keeps the array unchanged during this call, and with an owner, until `released`.
    let array = unsafe { HostArray::from_raw_parts(shape, args.data.cast(), strides, owner) };
    let buffer = client.inner.buffer_from_host(array, Some(&memory.device.inner), semantics)?;
    args.buffer = give_buffer(buffer, memory, is_token);
    args.done_with_host_buffer = give_event(released);
    Ok(())
}

pub unsafe fn view(
    client: &Client,
    args: &mut abi::ClientCreateViewOfDeviceBufferArgs,
) -> Result<()> {
    // SAFETY: the caller's promise.
    let (memory, shape) = unsafe {
        let shape = args.element_type.shape(abi::slice(args.dims, args.num_dims))?;
        check_row_major(args.layout, &shape)?;
        (destination(args.memory, args.device)?, shape)
    };
    let (device, data) = (&memory.device.inner, UserData(args.device_buffer_ptr));
    if device.address_space() != AddressSpace::Host {
        return Err(Error::unimplemented(format!("{device} cannot view memory of the caller's")));
    }
    let alignment = shape.element().real_part().size();
    if shape.byte_size() > 0 && (data.0.is_null() || !data.0.addr().is_multiple_of(alignment)) {
        return Err(Error::invalid_argument(format!("{shape} cannot start at {:p}", data.0)));
    }
    let (callback, argument) = (args.on_delete_callback, UserData(args.on_delete_callback_arg));
    // SAFETY: C keeps the array until this one call.
    let array = unsafe {
        let release = move || _ = callback.inspect(|call| call(data.get(), argument.get()));
        HostArray::from_raw_parts(shape, data.0.cast(), None, on_release(release))
    };
    let buffer =
        client.inner.buffer_from_host(array, Some(device), HostBufferSemantics::ZeroCopy)?;
    args.buffer = give_buffer(buffer, memory, false);
    Ok(())
}

/// Starts a transfer that `write` ends, given the elements and `target`.
fn start_download(
    buffer: &Buffer,
    target: *mut c_void,
    write: impl FnOnce(&HostBuffer, *mut u8) + Send + 'static,
) -> Result<*mut abi::Event> {
    let ((promise, done), target) = (Event::pending(None), UserData(target));
    buffer.inner.to_host_then(move |elements| {
        promise.complete(catch_panic(|| elements.map(|it| write(&it, target.get().cast()))));
    })?;
    Ok(give_event(done))
}

pub unsafe fn download(this: &Buffer, args: &mut abi::BufferToHostBufferArgs) -> Result<()> {
    let shape = this.inner.shape();
    if args.dst.is_null() {
        (args.dst_size, args.event) = (shape.byte_size(), std::ptr::null_mut());
        return Ok(());
    }
    if args.dst_size < shape.byte_size() {
        let (needed, room) = (shape.byte_size(), args.dst_size);
        let why = format!("{shape} takes {needed} bytes, but there is room for {room}");
        return Err(Error::invalid_argument(why));
    }
    let layout = if this.is_token { std::ptr::null() } else { args.host_layout };
    // SAFETY: the caller's promise.
    let order = unsafe { axis_order(layout, shape)? };
    // The host's array is the row-major copy of a transposed view.
    let (steps, size) = (shape.strides(), shape.element().size());
    let strides: Vec<_> = order.iter().map(|&axis| (steps[axis] * size) as isize).collect();
    let dims: Vec<_> = order.iter().map(|&axis| shape.dims()[axis]).collect();
    let transposed = shape.with_dims(&dims);
    // SAFETY: the view has the buffer's own elements, and C keeps room for them until the event.
    args.event = start_download(this, args.dst, move |elements, target| unsafe {
        let start = elements.bytes().as_ptr();
        HostArray::from_raw_parts(transposed, start, Some(&strides), None).copy_to(target);
    })?;
    Ok(())
}

pub unsafe fn download_bytes(this: &Buffer, args: &mut abi::BufferCopyRawToHostArgs) -> Result<()> {
    let (offset, size, shape) = (args.offset, args.transfer_size, this.inner.shape());
    if offset < 0 || size < 0 || offset as usize + size as usize > shape.byte_size() {
        let why = format!("{shape} has no {size} bytes at offset {offset}");
        return Err(Error::invalid_argument(why));
    }
    args.event = start_download(this, args.dst, move |elements, target| {
        let bytes = &elements.bytes()[offset as usize..][..size as usize];
        // SAFETY: C keeps room for these bytes until the event.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    })?;
    Ok(())
}

fn copy(buffer: &Buffer, to: &Memory) -> Result<*mut abi::Buffer> {
    let copy = blocking(|| buffer.inner.copy_to_device(&to.device.inner))?;
    Ok(give_buffer(copy, to, buffer.is_token))
}

pub unsafe fn copy_to_device(this: &Buffer, args: &mut abi::BufferCopyToDeviceArgs) -> Result<()> {
    // SAFETY: the caller's promise.
    args.dst_buffer = copy(this, unsafe { object(args.dst_device)? }.memory(0)?)?;
    Ok(())
}

pub unsafe fn copy_to_memory(this: &Buffer, args: &mut abi::BufferCopyToMemoryArgs) -> Result<()> {
    // SAFETY: the caller's promise.
    args.dst_buffer = copy(this, unsafe { object(args.dst_memory)? })?;
    Ok(())
}
