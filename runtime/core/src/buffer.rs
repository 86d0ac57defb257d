//! Immutable tensors on a device, and their ways out.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;

use ferrule_ir::Shape;

use crate::backend::{AddressSpace, DeviceBuffer, Memory};
use crate::sync::Mutex;
use crate::{Client, Device, Error, Event, HostArray, HostBufferSemantics, Result, Token, trace};

/// An immutable tensor on a device, perhaps still being computed. Clones share it.
///
/// Its memory outlives every launch and export that reads it, even if it is deleted or donated.
#[derive(Clone)]
pub struct Buffer(pub(crate) Arc<BufferState>);

pub(crate) struct BufferState {
    device: Device,
    shape: Shape,
    contents: Mutex<Contents>,
    slot: usize,
    wrapper: AtomicPtr<()>,
}

enum Contents {
    Live { device: DeviceBuffer, host: Option<DeviceBuffer> },
    Deleted,
    Donated,
}

impl Contents {
    fn live(&mut self) -> Result<(&DeviceBuffer, &mut Option<DeviceBuffer>)> {
        match self {
            Self::Live { device, host } => Ok((device, host)),
            Self::Deleted => Err(Error::invalid_argument("the buffer has been deleted")),
            Self::Donated => Err(Error::invalid_argument(
                "the buffer has been deleted, because it was donated to an execution",
            )),
        }
    }
}

impl Drop for BufferState {
    fn drop(&mut self) {
        let client = &self.device.client.0;
        if !client.process.forked() {
            client.buffers.remove(self.slot);
        }
    }
}

impl Buffer {
    pub(crate) fn new(client: &Client, id: usize, shape: Shape, buffer: DeviceBuffer) -> Self {
        Self(Arc::new_cyclic(|this| BufferState {
            device: Device { client: client.clone(), id },
            shape,
            contents: Mutex::new(Contents::Live { device: buffer, host: None }),
            slot: client.0.buffers.add(this),
            wrapper: AtomicPtr::default(),
        }))
    }

    /// The tensor's type.
    pub fn shape(&self) -> &Shape {
        &self.0.shape
    }

    /// Where it lives.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// A place for a language binding to note the object that wraps this buffer.
    #[doc(hidden)]
    pub fn wrapper(&self) -> &AtomicPtr<()> {
        &self.0.wrapper
    }

    #[inline]
    fn span(&self, transfer: &str) -> trace::Span {
        trace::span("transfer", transfer).with("shape", self.shape()).with("from", self.device())
    }

    /// Another hold on the memory.
    pub(crate) fn share(&self) -> Result<DeviceBuffer> {
        Ok(self.0.contents.lock().live()?.0.clone())
    }

    /// The buffer's own hold on the memory. It is gone, until [`restore`](Self::restore).
    fn take(&self, fate: Contents) -> Result<DeviceBuffer> {
        let mut contents = self.0.contents.lock();
        let buffer = contents.live()?.0.clone();
        let old = std::mem::replace(&mut *contents, fate);
        // Letting go of memory can run the user's code, so not under the lock.
        drop(contents);
        drop(old);
        Ok(buffer)
    }

    pub(crate) fn donate(&self) -> Result<DeviceBuffer> {
        self.take(Contents::Donated)
    }

    pub(crate) fn restore(&self, device: DeviceBuffer) {
        *self.0.contents.lock() = Contents::Live { device, host: None };
    }

    /// The event after which the elements exist. It fails if the work that makes them does.
    pub fn ready(&self) -> Result<Event> {
        Ok(self.0.contents.lock().live()?.0.ready.clone())
    }

    /// Waits until the elements exist.
    pub fn block_until_ready(&self) -> Result<()> {
        self.ready()?.wait()
    }

    /// Gives up the memory, for every clone. Later uses fail.
    pub fn delete(&self) {
        // The only failure is that it is gone already.
        drop(self.take(Contents::Deleted));
    }

    /// Whether it has been deleted or donated.
    pub fn is_deleted(&self) -> bool {
        !matches!(*self.0.contents.lock(), Contents::Live { .. })
    }

    /// Starts a copy to any device. One of another client is reached through the host, which
    /// waits for this buffer.
    pub fn copy_to_device(&self, target: &Device) -> Result<Self> {
        let client = self.device().client();
        let _span = self.span("device to device").with("to", target);
        if target.client != *client {
            let (host, semantics) = (self.to_host()?, HostBufferSemantics::ImmutableOnlyDuringCall);
            let array = HostArray::from_bytes(self.shape().clone(), host.bytes())?;
            return target.client.buffer_from_host(array, Some(target), semantics);
        }
        let backend = client.backend()?;
        let (from, to) = (self.device().index()?, target.index()?);
        backend.admit(from)?;
        let copy = backend.copy(from, &self.share()?, self.shape(), to)?;
        if !client.0.asynchronous {
            copy.ready.wait()?;
        }
        Ok(Self::new(client, target.id, self.shape().clone(), copy))
    }

    /// Starts to fill the buffer, in any process of the job, that has this descriptor from
    /// [`Client::make_cross_host_receive_buffers`]. If this buffer fails, so does that one.
    ///
    /// The process must live until the token is ready.
    pub fn copy_to_remote_device(&self, descriptor: &[u8]) -> Result<Token> {
        let (client, from) = (self.device().client(), self.device().index()?);
        let sent = client.backend()?.send(from, self.share()?, self.shape(), descriptor)?;
        if !client.0.asynchronous {
            sent.wait()?;
        }
        Ok(Token::new(client, sent))
    }

    fn host_copy(&self) -> Result<DeviceBuffer> {
        let client = self.device().client();
        let mut contents = self.0.contents.lock();
        let (device, host) = contents.live()?;
        if let Some(copy) = host {
            return Ok(copy.clone());
        }
        // Host memory needs none of the back end's threads, so a forked child may read it too.
        let copy = match self.device().address_space() {
            AddressSpace::Host => return Ok(device.clone()),
            _ => client.backend()?.get(self.device().index()?, device, self.shape())?,
        };
        Ok(host.insert(copy).clone())
    }

    /// Starts the transfer that [`to_host`](Self::to_host) will need, if it needs one.
    pub fn copy_to_host_async(&self) -> Result<()> {
        self.host_copy().map(drop)
    }

    /// Waits for the elements and gives them to the host, with no copy where it can address them.
    pub fn to_host(&self) -> Result<HostBuffer> {
        let _span = self.span("device to host");
        let DeviceBuffer { memory, ready } = self.host_copy()?;
        ready.wait()?;
        HostBuffer::new(self.shape().clone(), memory)
    }

    /// Like [`to_host`](Self::to_host), but gives the elements as [`Event::on_complete`] would.
    #[doc(hidden)]
    pub fn to_host_then(
        &self,
        callback: impl FnOnce(Result<HostBuffer>) + Send + 'static,
    ) -> Result<()> {
        let (DeviceBuffer { memory, ready }, shape) = (self.host_copy()?, self.shape().clone());
        ready
            .on_complete(|outcome| callback(outcome.and_then(|()| HostBuffer::new(shape, memory))));
        Ok(())
    }

    /// Waits for the elements and lends their memory, which must not be written.
    pub fn export(&self) -> Result<Export> {
        let DeviceBuffer { memory, ready } = self.share()?;
        ready.wait()?;
        Export::new(memory)
    }

    /// Like [`export`](Self::export), for another library with work of its own on the device. Given
    /// one of its streams, this has the stream wait for the elements, and not the host.
    ///
    /// # Safety
    /// `stream` must name a stream of the buffer's device.
    #[doc(hidden)]
    pub unsafe fn lend(&self, stream: Option<usize>) -> Result<Export> {
        // SAFETY: the caller's promise.
        unsafe { self.hand_over(self.share()?, stream) }
    }

    /// # Safety
    /// As for [`lend`](Self::lend).
    unsafe fn hand_over(&self, buffer: DeviceBuffer, stream: Option<usize>) -> Result<Export> {
        let device = self.device();
        Export::new(match device.address_space() {
            AddressSpace::Host => buffer.ready.wait().map(|()| buffer.memory)?,
            // SAFETY: the caller's promise.
            _ => unsafe { device.client().backend()?.lend(device.index()?, buffer, stream)? },
        })
    }

    /// Waits for the elements, deletes the buffer and gives memory that may be written. That is a
    /// copy if anything else can still see the buffer's own.
    pub fn into_export(&self) -> Result<Export> {
        self.export()?;
        let mut buffer = self.take(Contents::Deleted)?;
        // SAFETY: there is no stream.
        let give = |buffer| unsafe { self.hand_over(buffer, None) };
        if buffer.is_exclusive() {
            // How the readers end is for their own waiters.
            return match buffer.memory.idle().settle() {
                Ok(_) => give(buffer),
                Err(interrupted) => Err(interrupted).inspect_err(|_| self.restore(buffer)),
            };
        }
        let copy = || {
            let (client, index) = (self.device().client(), self.device().index()?);
            give(client.backend()?.copy(index, &buffer, self.shape(), index)?)
        };
        copy().inspect_err(|_| self.restore(buffer))
    }
}

impl PartialEq for Buffer {
    /// Whether both are the same buffer.
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = if self.is_deleted() { ", deleted" } else { "" };
        write!(f, "Buffer({}, {}{state})", self.shape(), self.device())
    }
}

/// A hold on a buffer's dense, row-major elements, in its device's address space.
#[derive(Clone)]
pub struct Export {
    address: *const u8,
    _memory: Arc<dyn Memory>,
}

// SAFETY: the address is only a fact about the memory, which is `Send` and `Sync`.
unsafe impl Send for Export {}
// SAFETY: as above.
unsafe impl Sync for Export {}

impl Export {
    fn new(memory: Arc<dyn Memory>) -> Result<Self> {
        let missing = || Error::unimplemented("this device's memory has no address to share");
        Ok(Self { address: memory.address().ok_or_else(missing)?, _memory: memory })
    }

    /// The first element, valid while this value lives.
    pub fn address(&self) -> *const u8 {
        self.address
    }
}

/// A tensor that the host can read.
#[derive(Clone)]
pub struct HostBuffer {
    shape: Shape,
    elements: Export,
}

impl HostBuffer {
    pub(crate) fn new(shape: Shape, memory: Arc<dyn Memory>) -> Result<Self> {
        Ok(Self { shape, elements: Export::new(memory)? })
    }

    /// The tensor's type.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements in row-major order, aligned for their type.
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the back end gave ready host memory of this shape, and never writes to memory
        // that has a second holder.
        unsafe { std::slice::from_raw_parts(self.elements.address, self.shape.byte_size()) }
    }
}

impl fmt::Debug for HostBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "HostBuffer({})", self.shape)
    }
}
