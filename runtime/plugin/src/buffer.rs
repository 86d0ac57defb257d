//! A plugin's buffers, and their ways to and from the host.

use std::ffi::c_void;
use std::sync::{Arc, OnceLock};

use ferrule_core::backend::{AddressSpace, DeviceBuffer, DeviceId, Memory};
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Event, HostArray, HostBufferSemantics, Result, with_waiter};
use ferrule_ir::Shape;

use crate::abi::{self, Versioned};
use crate::block::Block;
use crate::connection::{Connection, Handle};
use crate::event::{Work, as_callback, follow};

/// What keeps the user's memory where it is.
pub type Owner = Arc<dyn Send + Sync>;

/// Where a buffer's memory came from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Allocated,
    /// From an argument that a launch consumed.
    Donated,
    /// From the user.
    Borrowed,
}

pub struct PluginMemory {
    /// Null in the result of a launch that failed before it began.
    pub handle: Handle<abi::Buffer>,
    connection: Arc<Connection>,
    device: DeviceId,
    shape: Shape,
    origin: Origin,
    exposure: Mutex<Option<Exposure>>,
    /// The launches that may still read it.
    readers: Mutex<Vec<Event>>,
}

/// The elements as ferrule lays them out, once someone has asked where they are.
enum Exposure {
    /// The plugin's own memory, which it has been told not to move or reuse.
    Pinned(Handle<u8>),
    /// A copy, since the plugin has them packed or in another order.
    Copied(Arc<dyn Memory>),
}

fn dims_of(shape: &Shape) -> Vec<i64> {
    shape.dims().iter().map(|&size| size as i64).collect()
}

impl PluginMemory {
    /// # Safety
    /// `handle` must be null, or a buffer of this device and shape that is now ours to destroy.
    pub unsafe fn adopt(
        connection: &Arc<Connection>,
        device: DeviceId,
        shape: &Shape,
        handle: *mut abi::Buffer,
        origin: Origin,
    ) -> Self {
        let (connection, shape, handle) = (connection.clone(), shape.clone(), Handle(handle));
        let (exposure, readers) = (Mutex::default(), Mutex::default());
        let memory = Self { handle, connection, device, shape, origin, exposure, readers };
        let mut usage = memory.connection.devices[device].usage.lock();
        usage.bytes_in_use += memory.counted_bytes();
        if origin == Origin::Allocated {
            usage.num_allocs += 1;
            usage.peak_bytes_in_use = usage.peak_bytes_in_use.max(usage.bytes_in_use);
        }
        drop(usage);
        memory
    }

    fn counted_bytes(&self) -> usize {
        let is_counted = self.origin != Origin::Borrowed && !self.handle.0.is_null();
        if is_counted { self.shape.byte_size() } else { 0 }
    }

    /// The buffer, ready once the plugin says so and `input` is complete.
    fn when_ready(self, input: &Event) -> Result<DeviceBuffer> {
        let plugin = self.connection.plugin;
        // SAFETY: the buffer is alive, and the event is new.
        unsafe {
            let event = call!(plugin, BufferReadyEventArgs { buffer: self.handle.0 })?.event;
            let ((work, ready), input) = (Work::start([input]), input.clone());
            let connection = self.connection.clone();
            follow(plugin, event, move |outcome| {
                drop(connection);
                input.on_complete(move |before| work.finish(before.and(outcome)));
            });
            Ok(DeviceBuffer { memory: Arc::new(self), ready })
        }
    }

    pub fn add_reader(&self, launch: &Event) {
        let mut readers = self.readers.lock();
        readers.retain(|reader| !reader.is_complete());
        readers.push(launch.clone());
    }

    /// Whether a launch that reads it has yet to end. Given such a buffer to consume, XLA may make
    /// the caller wait for that launch, which may itself be waiting for the caller.
    pub fn is_being_read(&self) -> bool {
        !self.readers.lock().iter().all(Event::is_complete)
    }

    /// Lets the plugin reuse the memory. Nothing may still hold its address.
    pub fn unpin(&self) {
        if let Some(Exposure::Pinned(_)) = self.exposure.lock().take() {
            let (plugin, buffer) = (self.connection.plugin, self.handle.0);
            // SAFETY: the buffer is alive, and this undoes one increase.
            _ = unsafe { call!(plugin, BufferDecreaseExternalReferenceCountArgs { buffer }) };
        }
    }

    fn is_dense(&self) -> bool {
        let (plugin, buffer) = (self.connection.plugin, self.handle.0);
        // SAFETY: the buffer is alive, and a layout's lists live as long.
        unsafe {
            let size = call!(plugin, BufferOnDeviceSizeInBytesArgs { buffer });
            if size.is_ok_and(|it| it.on_device_size_in_bytes != self.shape.byte_size()) {
                return false;
            }
            match call!(plugin, BufferGetMemoryLayoutArgs { buffer }).map(|it| it.layout) {
                Ok(layout) if layout.r#type == abi::BufferMemoryLayoutType::TILED => {
                    let tiled = layout.layout.tiled;
                    let order = abi::slice(tiled.minor_to_major, tiled.minor_to_major_size);
                    tiled.num_tiles == 0 && order.is_sorted_by(|minor, major| minor > major)
                }
                _ => self.shape.rank() < 2,
            }
        }
    }

    fn expose(&self) -> Result<Exposure> {
        let (plugin, buffer) = (self.connection.plugin, self.handle.0);
        let is_narrow = (2..8).contains(&self.shape.element().bits());
        let pin = || {
            // SAFETY: the buffer is alive.
            unsafe {
                let found = call!(plugin, BufferOpaqueDeviceMemoryDataPointerArgs { buffer })?;
                call!(plugin, BufferIncreaseExternalReferenceCountArgs { buffer })?;
                Ok::<_, Error>(Exposure::Pinned(Handle(found.device_memory_ptr.cast())))
            }
        };
        if self.shape.byte_size() == 0 {
            return Ok(Exposure::Copied(Arc::new(Block::zeroed(&self.shape)?)));
        } else if !is_narrow
            && self.is_dense()
            && let Ok(pinned) = pin()
        {
            return Ok(pinned);
        } else if self.connection.devices[self.device].address_space != AddressSpace::Host {
            return Err(Error::unimplemented("the plugin's memory is not dense and row-major"));
        }
        let copy = self.download(&Event::ready())?;
        // The caller holds a lock, so a binding must not let other threads in.
        with_waiter(None, || copy.ready.wait())?;
        Ok(Exposure::Copied(copy.memory))
    }

    /// Starts a copy to the host, which fails as `ready` does.
    pub fn download(&self, ready: &Event) -> Result<DeviceBuffer> {
        let (plugin, connection) = (self.connection.plugin, self.connection.clone());
        let arrival = Arc::new(Arrival::default());
        if self.handle.0.is_null() || self.shape.byte_size() == 0 {
            _ = arrival.0.set(Block::zeroed(&self.shape.with_dims(&[0]))?);
            return Ok(DeviceBuffer { memory: arrival, ready: ready.clone() });
        }
        let mut block = Block::zeroed(&self.shape)?;
        let order: Vec<_> = (0..self.shape.rank() as i64).rev().collect();
        let (minor_to_major, minor_to_major_size) = (order.as_ptr(), order.len());
        let mut layout = abi::BufferMemoryLayout::new();
        layout.layout.tiled =
            call!(@args BufferMemoryLayoutTiled { minor_to_major, minor_to_major_size });
        let (dst, dst_size) = (block.bytes_mut().as_mut_ptr().cast(), self.shape.byte_size());
        let (src, host_layout) = (self.handle.0, &raw mut layout);
        let ((work, done), memory) = (Work::start([ready]), arrival.clone());
        // SAFETY: the buffer is alive, and nothing reads or frees the block until the event.
        unsafe {
            match call!(plugin, BufferToHostBufferArgs { src, host_layout, dst, dst_size }) {
                Err(why) => work.finish(Err(why)),
                Ok(started) => follow(plugin, started.event, move |outcome| {
                    block.trim();
                    _ = arrival.0.set(block);
                    drop(connection);
                    work.finish(outcome);
                }),
            }
        }
        Ok(DeviceBuffer { memory, ready: done })
    }

    /// Starts a copy to a device, which fails as `ready` does.
    pub fn copy(&self, ready: &Event, to: DeviceId) -> Result<DeviceBuffer> {
        let Self { connection, shape, .. } = self;
        let (plugin, buffer, device) = (connection.plugin, self.handle.0, connection.device(to));
        // SAFETY: the buffer and the device are alive, and the copy is new.
        unsafe {
            if buffer.is_null() {
                let memory = Arc::new(Self::adopt(connection, to, shape, buffer, Origin::Borrowed));
                return Ok(DeviceBuffer { memory, ready: ready.clone() });
            }
            // Old plugins have no memories, and new ones may have only those.
            let copy = match call!(plugin, DeviceDefaultMemoryArgs { device }) {
                Ok(found) if !found.memory.is_null() => {
                    call!(plugin, BufferCopyToMemoryArgs { buffer, dst_memory: found.memory })?
                        .dst_buffer
                }
                _ => {
                    call!(plugin, BufferCopyToDeviceArgs { buffer, dst_device: device })?.dst_buffer
                }
            };
            Self::adopt(connection, to, shape, copy, Origin::Allocated).when_ready(ready)
        }
    }
}

impl Memory for PluginMemory {
    fn address(&self) -> Option<*const u8> {
        let space = self.connection.devices[self.device].address_space;
        if space == AddressSpace::Opaque || self.handle.0.is_null() {
            return None;
        }
        let mut exposure = self.exposure.lock();
        if exposure.is_none() && !self.connection.process.forked() {
            *exposure = self.expose().ok();
        }
        match exposure.as_ref()? {
            Exposure::Pinned(address) => Some(address.0),
            Exposure::Copied(copy) => copy.address(),
        }
    }

    fn is_borrowed(&self) -> bool {
        self.origin == Origin::Borrowed
    }
}

impl Drop for PluginMemory {
    fn drop(&mut self) {
        if self.handle.0.is_null() || self.connection.process.forked() {
            return;
        }
        self.connection.devices[self.device].usage.lock().bytes_in_use -= self.counted_bytes();
        self.unpin();
        // SAFETY: this is the handle's last use. The plugin keeps the memory for work in flight.
        _ = unsafe { call!(self.connection.plugin, BufferDestroyArgs { buffer: self.handle.0 }) };
    }
}

/// The place for a block that is still on its way from a device.
#[derive(Default)]
struct Arrival(OnceLock<Block>);

impl Memory for Arrival {
    fn address(&self) -> Option<*const u8> {
        self.0.get()?.address()
    }

    fn is_borrowed(&self) -> bool {
        false
    }
}

pub fn upload(
    connection: &Arc<Connection>,
    device: DeviceId,
    array: HostArray<'_>,
    semantics: HostBufferSemantics,
) -> Result<DeviceBuffer> {
    let shape = array.shape().clone();
    let (dense, is_empty) = (array.dense_address(), shape.byte_size() == 0);
    let send = |data, owner| copy_from(connection, device, &shape, data, owner);
    // Plugins differ in the strides that they take, so they get none.
    let Some(data) = dense.filter(|_| !is_empty) else {
        let block = Block::copy_of(&array)?;
        return send(block.bytes().as_ptr(), Some(Arc::new(block)));
    };
    let owner: Owner = match array.into_owned() {
        Ok(owned) => Arc::new(owned),
        Err(_borrowed) => return send(data, None),
    };
    let can_share = connection.devices[device].address_space == AddressSpace::Host
        && !(2..8).contains(&shape.element().bits());
    match semantics {
        HostBufferSemantics::ImmutableUntilTransferCompletes => send(data, Some(owner)),
        // An upload that may share might copy in the background instead. A view shares or fails.
        HostBufferSemantics::ZeroCopy if can_share => {
            // SAFETY: the array is dense, in host memory, and kept by its owner.
            unsafe { view(connection, device, &shape, data, &owner) }.or_else(|_| send(data, None))
        }
        _ => send(data, None),
    }
}

/// Uploads dense elements: in the background if they have an owner, and otherwise at once.
fn copy_from(
    connection: &Arc<Connection>,
    device: DeviceId,
    shape: &Shape,
    data: *const u8,
    owner: Option<Owner>,
) -> Result<DeviceBuffer> {
    let (plugin, dims) = (connection.plugin, dims_of(shape));
    let args = call!(@args ClientBufferFromHostBufferArgs {
        client: connection.client.0,
        device: connection.device(device),
        data: data.cast(),
        r#type: plugin.buffer_type(shape.element())?,
        dims: dims.as_ptr(),
        num_dims: dims.len(),
        host_buffer_semantics: match owner {
            Some(_) => abi::HostBufferSemantics::IMMUTABLE_UNTIL_TRANSFER_COMPLETES,
            None => abi::HostBufferSemantics::IMMUTABLE_ONLY_DURING_CALL,
        },
    });
    let (promise, released) = Event::pending(None);
    // SAFETY: `upload` keeps the elements during this call, and an owner does until the event.
    unsafe {
        let made = plugin.call(args)?;
        follow(plugin, made.done_with_host_buffer, move |outcome| {
            drop(owner);
            promise.complete(outcome);
        });
        PluginMemory::adopt(connection, device, shape, made.buffer, Origin::Allocated)
            .when_ready(&released)
    }
}

/// A buffer in the user's own memory.
///
/// # Safety
/// `data` must be a dense tensor in the device's address space, which `owner` keeps.
pub unsafe fn view(
    connection: &Arc<Connection>,
    device: DeviceId,
    shape: &Shape,
    data: *const u8,
    owner: &Owner,
) -> Result<DeviceBuffer> {
    unsafe extern "C" fn release(_: *mut c_void, hold: *mut c_void) {
        // SAFETY: the plugin calls this once, with the hold made below.
        as_callback(|| drop(unsafe { Arc::from_raw(hold.cast::<Owner>()) }));
    }
    let (dims, hold) = (dims_of(shape), Arc::new(owner.clone()));
    let args = call!(@args ClientCreateViewOfDeviceBufferArgs {
        client: connection.client.0,
        device: connection.device(device),
        device_buffer_ptr: data.cast_mut().cast(),
        element_type: connection.plugin.buffer_type(shape.element())?,
        dims: dims.as_ptr(),
        num_dims: dims.len(),
        on_delete_callback: Some(release),
        on_delete_callback_arg: Arc::into_raw(hold.clone()).cast_mut().cast(),
    });
    // SAFETY: the caller's promise. A plugin that refuses has called back by then, or never will.
    unsafe {
        let made = connection.plugin.call(args).inspect_err(|_| {
            if Arc::strong_count(&hold) > 1 {
                Arc::decrement_strong_count(Arc::as_ptr(&hold));
            }
        })?;
        PluginMemory::adopt(connection, device, shape, made.buffer, Origin::Borrowed)
            .when_ready(&Event::ready())
    }
}
