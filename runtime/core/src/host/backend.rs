//! The back end around a [`HostCompiler`].

use std::sync::Arc;
use std::time::Duration;

use ferrule_ir::Shape;

use super::launch::Launcher;
use super::memory::{HostMemory, copy_array, copy_buffer};
use super::pool::Block;
use super::queue::Queue;
use super::{CustomCalls, HostCompiler, HostDevice};
use crate::backend::{Backend, DeviceBuffer, DeviceId, Memory, MemoryStats, Platform, Program};
use crate::callbacks::CustomCallTarget;
use crate::collective::{Communicator, Team, Topology};
use crate::{
    Cancel, CompileOptions, Event, HostArray, HostBufferSemantics, Result, Signature, Source, os,
    trace,
};

/// Smaller copies are made at once: handing them to a thread would take about as long.
const INLINE_BYTES: usize = 256 << 10;

/// Devices in host memory, each with its own memory pool and order of work.
pub struct HostBackend {
    platform: Platform,
    compiler: Box<dyn HostCompiler>,
    devices: Arc<[HostDevice]>,
    communicator: Arc<dyn Communicator>,
    /// Apart from the launches, so that a transfer never waits for one.
    uploads: Queue,
    custom_calls: CustomCalls,
}

impl HostBackend {
    /// A back end with the platform's devices. It starts no thread until one is needed.
    pub fn new(
        platform: Platform,
        compiler: Box<dyn HostCompiler>,
        communicator: Arc<dyn Communicator>,
    ) -> Self {
        let devices = platform.devices.iter().map(|_| HostDevice::default()).collect();
        let uploads = Queue::new("ferrule-upload");
        Self {
            platform,
            compiler,
            devices,
            communicator,
            uploads,
            custom_calls: CustomCalls::default(),
        }
    }
}

impl Drop for HostBackend {
    fn drop(&mut self) {
        self.uploads.close();
        for device in &*self.devices {
            device.launches.close();
            device.pool.release();
        }
    }
}

fn ready_buffer(block: Block) -> DeviceBuffer {
    HostMemory::filled(block).into_buffer(Event::ready())
}

/// A buffer that `copy` will fill with `size` bytes, in its turn on a queue.
fn queued_buffer(
    queue: &Queue,
    input: Event,
    size: usize,
    copy: impl FnOnce() -> Result<Block> + Send + 'static,
) -> Result<DeviceBuffer> {
    const BYTES_PER_NANOSECOND: u64 = 8;
    let cost = Duration::from_nanos(size as u64 / BYTES_PER_NANOSECOND);
    let memory = HostMemory::unfilled();
    let target = memory.clone();
    let work = Box::new(move |_: &Cancel| {
        let _span = trace::span("transfer", "background copy").with("bytes", size);
        copy().map(|block| target.fill(block))
    });
    Ok(memory.into_buffer(queue.open()?.push(Arc::new([input]), Some(cost), work)))
}

impl Backend for HostBackend {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn topology(&self) -> Option<&Topology> {
        Some(self.communicator.topology())
    }

    fn compile(
        &self,
        source: &Source,
        options: &CompileOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Program>> {
        let module = source.module()?;
        let signature = Signature::of(module)?;
        let links = self.custom_calls.link(module, &options.host_callbacks)?;
        cancel.check()?;
        let program = self.compiler.compile(module, &signature.aliases, cancel)?;
        let assignment = options.device_assignment.as_ref().filter(|_| module.has_collectives());
        let peers =
            assignment.map(|it| (Arc::new(Team::new(module, it)), self.communicator.clone()));
        Ok(Box::new(Launcher::new(program, signature, links, self.devices.clone(), peers)))
    }

    fn admit(&self, device: DeviceId) -> Result<()> {
        self.devices[device].launches.admit()
    }

    fn put(
        &self,
        device: DeviceId,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer> {
        let (pool, size) = (&self.devices[device].pool, array.shape().byte_size());
        match (array.into_owned(), semantics) {
            (Ok(array), HostBufferSemantics::ZeroCopy) if array.dense_address().is_some() => {
                Ok(Arc::new(HostMemory::Borrowed(Box::new(array))).into_buffer(Event::ready()))
            }
            (Ok(array), HostBufferSemantics::ImmutableUntilTransferCompletes)
                if size > INLINE_BYTES =>
            {
                let pool = pool.clone();
                queued_buffer(&self.uploads, Event::ready(), size, move || {
                    copy_array(&pool, &array)
                })
            }
            (Ok(array) | Err(array), _) => copy_array(pool, &array).map(ready_buffer),
        }
    }

    fn copy(
        &self,
        from: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
        to: DeviceId,
    ) -> Result<DeviceBuffer> {
        let (pool, source, size) =
            (self.devices[to].pool.clone(), buffer.clone(), shape.byte_size());
        // SAFETY: the client passes a buffer with its own shape.
        let copy = move || unsafe { copy_buffer(&pool, &source, size) };
        match buffer.ready.outcome() {
            Some(Ok(())) if size <= INLINE_BYTES => copy().map(ready_buffer),
            Some(_) => queued_buffer(&self.uploads, buffer.ready.clone(), size, copy),
            None => self.devices[from].launches.route(|queue| {
                buffer.ready.check_reachable()?;
                queued_buffer(queue, buffer.ready.clone(), size, copy)
            }),
        }
    }

    fn receive(&self, device: DeviceId, shape: &Shape) -> Result<(Vec<u8>, DeviceBuffer)> {
        let memory = HostMemory::filled(self.devices[device].pool.allocate(shape.byte_size())?);
        // SAFETY: the block is fresh and as large as the tensor, and its buffer waits for the event.
        let (descriptor, ready) = unsafe { self.communicator.receive(shape, memory.clone())? };
        Ok((descriptor, memory.into_buffer(ready)))
    }

    fn send(&self, _: DeviceId, buffer: DeviceBuffer, shape: &Shape, to: &[u8]) -> Result<Event> {
        // SAFETY: the client passes a buffer with its own shape.
        unsafe { self.communicator.send(to, shape, buffer) }
    }

    fn memory_stats(&self, device: DeviceId) -> MemoryStats {
        self.devices[device].pool.stats()
    }

    fn defragment(&self) {
        self.devices.iter().for_each(|device| device.pool.release());
        os::trim_heap();
    }

    fn register_custom_call(&self, target: &str, function: Arc<CustomCallTarget>) -> Result<()> {
        self.custom_calls.register(target, function)
    }

    fn infeed(&self, device: DeviceId, entry: &[HostArray<'_>]) -> Result<()> {
        self.devices[device].push_infeed(entry)
    }

    fn outfeed(&self, device: DeviceId) -> Result<Vec<(Shape, Arc<dyn Memory>)>> {
        self.devices[device].pop_outfeed()
    }
}
