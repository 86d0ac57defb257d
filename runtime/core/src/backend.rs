//! What a kind of device must provide. [`Client`](crate::Client) has checked every request that
//! gets here: devices exist, and buffers are alive, local and of the right type.

use std::any::Any;
use std::sync::Arc;

use ferrule_ir::Shape;
use smallvec::SmallVec;

use crate::callbacks::CustomCallTarget;
use crate::collective::Topology;
use crate::{
    Cancel, CompileOptions, Error, Event, HostArray, HostBufferSemantics, Result, Signature, Source,
};

/// A device's position in [`Platform::devices`], which are those of this process.
pub type DeviceId = usize;

/// The arguments or results of one launch.
pub type DeviceBuffers = SmallVec<[DeviceBuffer; 4]>;

/// Compiles whole programs, and creates, copies and exports buffers.
///
/// Only [`compile`](Self::compile), [`admit`](Self::admit) and [`outfeed`](Self::outfeed) may wait,
/// and the last two only on an [`Event`]. All other work is started and left to its event, which
/// fails if the work or one of its inputs does.
pub trait Backend: Send + Sync {
    /// What it is, and its devices.
    fn platform(&self) -> &Platform;

    /// The devices of the whole job, if it may have other processes.
    fn topology(&self) -> Option<&Topology> {
        None
    }

    /// The device with this id in the [`topology`](Self::topology), if the back end knows those of
    /// other processes.
    fn describe(&self, _id: usize) -> Option<&DeviceInfo> {
        None
    }

    /// Whether it compiles a program's own bytes, with all that our reader drops or refuses. Then
    /// it also partitions a sharded program. Any other back end gets that of one partition.
    fn reads_source(&self) -> bool {
        false
    }

    /// Compiles a program with static shapes, on a deep stack, polling `cancel` as it goes.
    ///
    /// For one of several devices, the options have the module's counts and an assignment, whose
    /// ids are those of the [`topology`](Self::topology).
    fn compile(
        &self,
        source: &Source,
        options: &CompileOptions,
        cancel: &Cancel,
    ) -> Result<Box<dyn Program>>;

    /// Waits until the device has room for another launch.
    fn admit(&self, device: DeviceId) -> Result<()>;

    /// Makes a buffer from host memory.
    fn put(
        &self,
        device: DeviceId,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer>;

    /// Copies a buffer to memory that the host can read. Not asked of [`AddressSpace::Host`].
    fn get(&self, _from: DeviceId, _buffer: &DeviceBuffer, _shape: &Shape) -> Result<DeviceBuffer> {
        Err(self.platform().lacks("transfer to the host"))
    }

    /// Copies a buffer into fresh memory, on the same device or another.
    fn copy(
        &self,
        from: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
        to: DeviceId,
    ) -> Result<DeviceBuffer>;

    /// Makes a buffer that any process may fill, and the descriptor that the sender needs.
    fn receive(&self, _device: DeviceId, _shape: &Shape) -> Result<(Vec<u8>, DeviceBuffer)> {
        Err(self.platform().lacks("transfers between processes"))
    }

    /// Sends a buffer to the one that a descriptor stands for.
    fn send(&self, _: DeviceId, _: DeviceBuffer, _: &Shape, _descriptor: &[u8]) -> Result<Event> {
        Err(self.platform().lacks("transfers between processes"))
    }

    /// Makes a buffer of another library's memory on a device, and never writes to that memory.
    /// With `copy` as `None` it is shared if it can be, and `Some(false)` fails if it cannot. This
    /// waits for any copy.
    ///
    /// # Safety
    /// The memory must be as [`ForeignMemory`] says.
    unsafe fn borrow(
        &self,
        _: DeviceId,
        _: &Shape,
        _: ForeignMemory,
        _copy: Option<bool>,
    ) -> Result<DeviceBuffer> {
        Err(self.platform().lacks("way to share another library's device memory"))
    }

    /// A hold on a buffer's memory for another library, whose later work on `stream` sees the
    /// elements. With no stream this waits for them. Not asked of [`AddressSpace::Host`].
    ///
    /// # Safety
    /// `stream` must name a stream of the device.
    unsafe fn lend(
        &self,
        _device: DeviceId,
        buffer: DeviceBuffer,
        _stream: Option<usize>,
    ) -> Result<Arc<dyn Memory>> {
        buffer.ready.wait().map(|()| buffer.memory)
    }

    /// How much of a device's memory is in use.
    fn memory_stats(&self, device: DeviceId) -> MemoryStats;

    /// Gives pooled memory back to the system.
    fn defragment(&self) {}

    /// Names a function for the `custom_call` ops of programs compiled from now on.
    fn register_custom_call(&self, _target: &str, _function: Arc<CustomCallTarget>) -> Result<()> {
        Err(self.platform().lacks("custom calls"))
    }

    /// Adds an entry to a device's infeed queue.
    fn infeed(&self, _device: DeviceId, _entry: &[HostArray<'_>]) -> Result<()> {
        Err(self.platform().lacks("infeed"))
    }

    /// Waits for the next entry of a device's outfeed queue, in memory that the host can read.
    fn outfeed(&self, _device: DeviceId) -> Result<Vec<(Shape, Arc<dyn Memory>)>> {
        Err(self.platform().lacks("outfeed"))
    }
}

/// A compiled program, which any number of threads may launch on any device of its back end.
pub trait Program: Send + Sync {
    /// What it takes and gives.
    fn signature(&self) -> &Signature;

    /// The size of its machine code and constants.
    fn code_bytes(&self) -> usize;

    /// The memory that a launch needs beside its arguments and results.
    fn temp_bytes(&self) -> usize;

    /// Starts a run once the arguments are ready. Adds to `results`, and returns the run's event.
    ///
    /// It may write over an aliased argument whose memory [is exclusive](DeviceBuffer::is_exclusive)
    /// when the run begins. If it fails, it leaves `arguments` as they were.
    fn launch(
        &self,
        device: DeviceId,
        arguments: &mut DeviceBuffers,
        results: &mut DeviceBuffers,
    ) -> Result<Event>;

    /// Like [`launch`](Self::launch), for a program of several devices: on all those of this
    /// process, or on just one. Calls from different threads must reach all devices in one order.
    fn launch_shards(&self, _shards: &mut [Shard]) -> Result<()> {
        Err(Error::unimplemented("this back end runs each program on one device"))
    }
}

/// One device's share of a launch.
pub struct Shard {
    /// Where it runs.
    pub device: DeviceId,
    /// Its place in the program's [`Grid`](ferrule_ir::Grid).
    pub rank: usize,
    /// What it takes.
    pub arguments: DeviceBuffers,
    /// What it gives, which the launch adds.
    pub results: DeviceBuffers,
    /// Its end, which the launch sets.
    pub done: Event,
}

/// A tensor's memory, freed when the last buffer, launch or export lets go of it.
pub trait Memory: Any + Send + Sync {
    /// Where it is in its device's address space, if it has an address. Ask once it is ready.
    fn address(&self) -> Option<*const u8>;

    /// Whether it belongs to the user, and so must never be written.
    fn is_borrowed(&self) -> bool;

    /// The event after which no work reads it that has already let go of it.
    fn idle(&self) -> Event {
        Event::ready()
    }
}

/// A dense tensor that another library keeps on a device. On a CUDA device, it holds its elements
/// once the legacy default stream is past the work that it has now.
pub struct ForeignMemory {
    /// Its first byte.
    pub address: usize,
    /// Its size.
    pub bytes: usize,
    /// Keeps it there, unchanged.
    pub owner: Box<dyn Send + Sync>,
}

/// Memory, and the event after which it holds its tensor.
#[derive(Clone)]
pub struct DeviceBuffer {
    /// The back end's own kind of memory.
    pub memory: Arc<dyn Memory>,
    /// Completes once the work that fills the memory has ended and has let go of it.
    pub ready: Event,
}

impl DeviceBuffer {
    /// Whether nothing else can see the memory, so that it may be written.
    pub fn is_exclusive(&mut self) -> bool {
        Arc::get_mut(&mut self.memory).is_some_and(|memory| !memory.is_borrowed())
    }

    /// The memory as its back end knows it.
    ///
    /// # Panics
    /// If another back end made it.
    pub fn memory_as<T: Memory>(&self) -> &T {
        let memory: &dyn Any = &*self.memory;
        memory.downcast_ref().expect("the client checked whose buffer this is")
    }
}

/// A back end's description of itself.
#[derive(Clone, Debug)]
pub struct Platform {
    /// A short name, such as `cpu`.
    pub name: String,
    /// Its version, with whatever else tells one installation from another.
    pub version: String,
    /// Its devices.
    pub devices: Vec<DeviceInfo>,
}

impl Platform {
    fn lacks(&self, feature: &str) -> Error {
        Error::unimplemented(format!("the {} back end has no {feature}", self.name))
    }
}

/// A back end's description of one device.
#[derive(Clone, Debug)]
pub struct DeviceInfo {
    /// The model.
    pub kind: String,
    /// What [`Memory::address`] means there.
    pub address_space: AddressSpace,
    /// Facts that only this kind of device has.
    pub attributes: Vec<(String, Attribute)>,
}

/// Who can use the address of a device's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AddressSpace {
    /// Any code in this process.
    Host,
    /// Kernels and copies in the primary context of a CUDA device.
    Cuda {
        /// CUDA's number for the device.
        ordinal: i32,
    },
    /// Only the back end.
    Opaque,
}

/// The value of a device's attribute.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Attribute {
    /// A number.
    Integer(i64),
    /// A name.
    Text(String),
    /// A list of numbers, such as coordinates.
    Integers(Vec<i64>),
    /// A fraction.
    Float(f64),
    /// Yes or no.
    Flag(bool),
}

/// The use of one device's memory. Memory shared with the user's arrays is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryStats {
    /// Bytes held by buffers, exports and running launches.
    pub bytes_in_use: usize,
    /// The most that `bytes_in_use` has been.
    pub peak_bytes_in_use: usize,
    /// Free bytes that are kept for reuse.
    pub pool_bytes: usize,
    /// The most that can be in use.
    pub bytes_limit: usize,
    /// How many allocations there have been.
    pub num_allocs: usize,
}

/// The memory that one launch of an executable needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CompiledMemoryStats {
    /// Machine code and constants.
    pub generated_code_size_in_bytes: usize,
    /// All arguments.
    pub argument_size_in_bytes: usize,
    /// All results.
    pub output_size_in_bytes: usize,
    /// The results that reuse donated arguments.
    pub alias_size_in_bytes: usize,
    /// Intermediate values.
    pub temp_size_in_bytes: usize,
}
