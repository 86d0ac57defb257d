//! Getting buffers to a device and back, between devices, and to and from other libraries.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrule_core::backend::{DeviceBuffer, ForeignMemory, Memory};
use ferrule_core::{Error, Event, HostArray, HostBufferSemantics, Result};
use ferrule_cuda_codegen::ALIGNMENT;
use ferrule_ir::Shape;

use crate::context::Stream;
use crate::device::Device;
use crate::lane::{self, Effort, Issue, Lane};
use crate::memory::{GpuMemory, Staged, address_of};

/// Smaller arrays are staged at once: handing them to a thread would take about as long.
const INLINE_BYTES: usize = 256 << 10;
const BYTES_PER_NANOSECOND: u64 = 8;

/// Where a download ends up: in ordinary memory, since pinned pages are scarce and a forked child
/// does not get them.
#[derive(Default)]
struct Downloaded(OnceLock<Arc<dyn Memory>>);

impl Memory for Downloaded {
    fn address(&self) -> Option<*const u8> {
        self.0.get()?.address()
    }

    fn is_borrowed(&self) -> bool {
        false
    }
}

/// Memory that another library has. It may let go while its kernels are still queued, so the
/// memory is kept until the default stream, and every stream that blocks it, is past that point.
struct Lent {
    memory: Arc<dyn Memory>,
    legacy: Arc<Lane>,
}

impl Memory for Lent {
    fn address(&self) -> Option<*const u8> {
        self.memory.address()
    }

    fn is_borrowed(&self) -> bool {
        self.memory.is_borrowed()
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if !self.legacy.stream.context.process.forked() {
            self.legacy.catch_up(self.memory.clone());
        }
    }
}

impl Device {
    fn stage(&self, array: &HostArray<'_>) -> Result<Staged> {
        let staged = self.staging.allocate(array.shape().byte_size())?;
        // SAFETY: the memory is fresh, and as large as the array.
        unsafe { array.copy_to(staged.start()) };
        Ok(staged)
    }

    /// A buffer of `size` bytes, whose address `fill` gets when it is issued to one of the copy lanes.
    fn filled_by(
        self: &Arc<Self>,
        lane: &Arc<Lane>,
        inputs: Vec<Event>,
        (effort, size): (Effort, usize),
        fill: impl FnOnce(&Self, &mut Issue<'_>, u64) -> Result<()> + Send + 'static,
    ) -> DeviceBuffer {
        let memory = GpuMemory::unfilled();
        let (device, target) = (self.clone(), memory.clone());
        let ready = lane.submit(inputs, effort, move |issue| {
            let address = target.fill(device.allocator.allocate(size, issue.stream)?);
            issue.hold(target);
            fill(&device, issue, address)
        });
        DeviceBuffer { memory, ready }
    }

    pub fn put(
        self: &Arc<Self>,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer> {
        let size = array.shape().byte_size();
        let send = move |issue: &mut Issue<'_>, staged: Staged, address| {
            let from = staged.start();
            issue.hold(staged);
            // SAFETY: both have `size` bytes, and are held until the copy is done.
            unsafe { issue.stream.upload(address, from, size) }
        };
        Ok(match (array.into_owned(), semantics) {
            (Ok(array), HostBufferSemantics::ImmutableUntilTransferCompletes)
                if size > INLINE_BYTES =>
            {
                let time = Duration::from_nanos(size as u64 / BYTES_PER_NANOSECOND);
                let task = (Effort::Copying(time), size);
                self.filled_by(&self.uploads, Vec::new(), task, move |device, issue, to| {
                    send(issue, device.stage(&array)?, to)
                })
            }
            (Ok(array) | Err(array), _) => {
                let (staged, task) = (self.stage(&array)?, (Effort::Brief, size));
                self.filled_by(&self.uploads, Vec::new(), task, move |_, issue, to| {
                    send(issue, staged, to)
                })
            }
        })
    }

    pub fn get(self: &Arc<Self>, buffer: &DeviceBuffer, shape: &Shape) -> DeviceBuffer {
        let memory = Arc::new(Downloaded::default());
        let (device, source, target, shape) =
            (self.clone(), buffer.clone(), memory.clone(), shape.clone());
        let ready =
            self.downloads.submit(vec![buffer.ready.clone()], Effort::Brief, move |issue| {
                let (staged, from) =
                    (device.staging.allocate(shape.byte_size())?, address_of(&source));
                let (to, size) = (staged.start(), shape.byte_size());
                issue.hold(source);
                issue.finish_with(move || {
                    // SAFETY: the copy has filled it with a tensor of this shape, and it outlives this.
                    let array =
                        unsafe { HostArray::from_raw_parts(shape, staged.start(), None, None) };
                    let kept = device.host.keep(&array)?;
                    target.0.get_or_init(|| kept);
                    Ok(())
                });
                // SAFETY: both have `size` bytes, and are held until the copy is done.
                unsafe { issue.stream.download(to, from, size) }
            });
        DeviceBuffer { memory, ready }
    }

    /// Copies a buffer of any device to this one.
    pub fn copy_from(
        self: &Arc<Self>,
        from: &Self,
        buffer: &DeviceBuffer,
        size: usize,
    ) -> DeviceBuffer {
        let (source, origin) = (buffer.clone(), from.context.clone());
        let (inputs, task) = (vec![buffer.ready.clone()], (Effort::Brief, size));
        self.filled_by(&self.copies, inputs, task, move |device, issue, to| {
            let (from, stream, here) = (address_of(&source), issue.stream, &device.context);
            issue.hold(source);
            // SAFETY: both have `size` bytes in their contexts, and are held until the copy is done.
            unsafe {
                if size == 0 || origin.ordinal == here.ordinal {
                    return stream.copy(to, from, size);
                }
                let (here, there) = (here.handle.0, origin.handle.0);
                stream.driver().cuMemcpyPeerAsync(to, here, from, there, size, stream.raw()).check()
            }
        })
    }

    pub fn borrow(
        self: &Arc<Self>,
        memory: ForeignMemory,
        copy: Option<bool>,
    ) -> Result<DeviceBuffer> {
        let (address, size) = (memory.address, memory.bytes);
        let is_aligned = size == 0 || address.is_multiple_of(ALIGNMENT);
        if !is_aligned && copy == Some(false) {
            return Err(Error::invalid_argument(format!(
                "sharing a GPU's memory needs an address that is a multiple of {ALIGNMENT}, but it \
                 is {address:#x}; allow a copy"
            )));
        }
        let memory = Arc::new(GpuMemory::Borrowed(memory));
        let shared = DeviceBuffer { memory, ready: self.legacy.catch_up(()) };
        if is_aligned && copy != Some(true) {
            return Ok(shared);
        }
        // The source may change as soon as this returns, on a stream that we know nothing of.
        let own = self.copy_from(self, &shared, size);
        own.ready.wait().map(|()| own)
    }

    /// # Safety
    /// `stream` must name a stream.
    pub unsafe fn lend(
        &self,
        buffer: DeviceBuffer,
        stream: Option<usize>,
    ) -> Result<Arc<dyn Memory>> {
        lane::issued(&buffer.ready).wait()?;
        match stream {
            None => buffer.ready.wait()?,
            Some(stream) => {
                let _entered = self.context.enter()?;
                // SAFETY: the caller's promise.
                lane::follow(&unsafe { Stream::foreign(&self.context, stream) }, &buffer.ready)?;
            }
        }
        Ok(Arc::new(Lent { memory: buffer.memory, legacy: self.legacy.clone() }))
    }
}
