//! What a buffer says of itself, and loans of its memory.

use std::sync::OnceLock;

use abi::{BufferType, Versioned};
use ferrule::{AddressSpace, ElementType, Error, Event, Export, Result, Shape};
use ferrule_core::sync::Mutex;

use crate::device::Device;
use crate::event::give_event;
use crate::handle::{Part, give, lend};
use crate::memory::Memory;
use crate::{abi, blocking};

pub struct Buffer {
    pub inner: ferrule::Buffer,
    memory: Part<Memory>,
    /// PJRT passes tokens as buffers. Inside, each is of the type [`token_shape`].
    pub is_token: bool,
    /// One for each external reference.
    pins: Mutex<Vec<Export>>,
    minor_to_major: OnceLock<Vec<i64>>,
}

/// The tensor that stands for a token. JAX starts a chain of effects with one of these too.
pub fn token_shape() -> Shape {
    Shape::new(ElementType::Pred, &[0])
}

/// A tensor's or a token's type, as C sees it.
pub fn described(shape: &Shape, is_token: bool) -> (BufferType, &[usize]) {
    if is_token { (BufferType::TOKEN, &[]) } else { (shape.element().into(), shape.dims()) }
}

pub fn give_buffer(inner: ferrule::Buffer, memory: &Memory, is_token: bool) -> *mut abi::Buffer {
    let (pins, minor_to_major) = Default::default();
    give(Buffer { inner, memory: memory.into(), is_token, pins, minor_to_major })
}

impl Buffer {
    pub fn dims(&self) -> &[usize] {
        described(self.inner.shape(), self.is_token).1
    }

    fn raw_dims(&self) -> (*const i64, usize) {
        const { assert!(size_of::<usize>() == size_of::<i64>()) };
        (self.dims().as_ptr().cast(), self.dims().len())
    }

    /// Memory is allocated when the work that fills it begins, so this waits for that work.
    fn export(&self) -> Result<Export> {
        let pinned = self.pins.lock().last().cloned();
        pinned.map_or_else(|| blocking(|| self.inner.export()), Ok)
    }
}

pub fn element_type(this: &Buffer, args: &mut abi::BufferElementTypeArgs) -> Result<()> {
    args.r#type = described(this.inner.shape(), this.is_token).0;
    Ok(())
}

pub fn dimensions(this: &Buffer, args: &mut abi::BufferDimensionsArgs) -> Result<()> {
    (args.dims, args.num_dims) = this.raw_dims();
    Ok(())
}

pub fn unpadded_dimensions(
    this: &Buffer,
    args: &mut abi::BufferUnpaddedDimensionsArgs,
) -> Result<()> {
    (args.unpadded_dims, args.num_dims) = this.raw_dims();
    Ok(())
}

pub fn dynamic_dimensions(args: &mut abi::BufferDynamicDimensionIndicesArgs) -> Result<()> {
    (args.dynamic_dim_indices, args.num_dynamic_dims) = (std::ptr::null(), 0);
    Ok(())
}

pub fn layout(this: &Buffer, args: &mut abi::BufferGetMemoryLayoutArgs) -> Result<()> {
    let axes = this.minor_to_major.get_or_init(|| (0..this.dims().len() as i64).rev().collect());
    args.layout = Versioned::new();
    args.layout.r#type = abi::BufferMemoryLayoutType::TILED;
    args.layout.layout.tiled = abi::BufferMemoryLayoutTiled {
        minor_to_major: axes.as_ptr(),
        minor_to_major_size: axes.len(),
        ..Versioned::new()
    };
    Ok(())
}

pub fn size(this: &Buffer, args: &mut abi::BufferOnDeviceSizeInBytesArgs) -> Result<()> {
    args.on_device_size_in_bytes = this.inner.shape().byte_size();
    Ok(())
}

pub fn device(this: &Buffer, args: &mut abi::BufferDeviceArgs) -> Result<()> {
    let device: &Device = &this.memory.device;
    args.device = lend(device);
    Ok(())
}

pub fn memory(this: &Buffer, args: &mut abi::BufferMemoryArgs) -> Result<()> {
    args.memory = lend(&*this.memory);
    Ok(())
}

pub fn is_on_cpu(this: &Buffer, args: &mut abi::BufferIsOnCpuArgs) -> Result<()> {
    args.is_on_cpu = this.inner.device().address_space() == AddressSpace::Host;
    Ok(())
}

pub fn delete(this: &Buffer, _: &mut abi::BufferDeleteArgs) -> Result<()> {
    this.inner.delete();
    Ok(())
}

pub fn is_deleted(this: &Buffer, args: &mut abi::BufferIsDeletedArgs) -> Result<()> {
    args.is_deleted = this.inner.is_deleted();
    Ok(())
}

pub fn ready_event(this: &Buffer, args: &mut abi::BufferReadyEventArgs) -> Result<()> {
    // jaxlib aborts on an error from here, so one goes in the event.
    let event = this.inner.ready().unwrap_or_else(|deleted| Event::completed(Err(deleted)));
    // It also waits by callback, and asking for this event is the only sign that it is about to.
    event.help();
    args.event = give_event(event);
    Ok(())
}

pub fn unsafe_pointer(this: &Buffer, args: &mut abi::BufferUnsafePointerArgs) -> Result<()> {
    args.buffer_pointer = this.export()?.address().expose_provenance();
    Ok(())
}

pub fn data_pointer(
    this: &Buffer,
    args: &mut abi::BufferOpaqueDeviceMemoryDataPointerArgs,
) -> Result<()> {
    args.device_memory_ptr = this.export()?.address().cast_mut().cast();
    Ok(())
}

pub fn pin(this: &Buffer, _: &mut abi::BufferIncreaseExternalReferenceCountArgs) -> Result<()> {
    let export = blocking(|| this.inner.export())?;
    this.pins.lock().push(export);
    Ok(())
}

pub fn unpin(this: &Buffer, _: &mut abi::BufferDecreaseExternalReferenceCountArgs) -> Result<()> {
    let export = this.pins.lock().pop();
    export.map(drop).ok_or_else(|| Error::invalid_argument("the buffer has no external reference"))
}
