//! The way in: a back end, with every request checked.

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;

use ferrule_ir::sharding::Shardings;
use ferrule_ir::{Diagnostic, Shape, Verified};

use crate::backend::{Backend, DeviceId, ForeignMemory};
use crate::buffer::BufferState;
use crate::collective::Topology;
use crate::executable::ExecutableState;
use crate::live::LiveSet;
use crate::{
    Buffer, Cancel, CompileOptions, CustomCallArguments, Device, Error, Executable, ForkGuard,
    HostArray, HostBufferSemantics, Result, Source, stored, trace,
};

/// The passes that come before any back end. They are in a crate above this one.
#[derive(Clone, Copy)]
pub struct Passes {
    /// Gives a shape-polymorphic program the static shapes that follow from those of its arguments.
    pub specialize: fn(&Verified, &[Shape]) -> Result<Verified, Diagnostic>,
    /// Turns a sharded program into that of one partition.
    pub partition: fn(&Verified, &Cancel) -> Result<(Verified, Shardings)>,
}

/// A set of devices, and a compiler for them. Clones share it.
///
/// It lives as long as any of its devices, buffers, executables or tokens. When the last goes, the
/// long launches that are still running are cancelled.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<ClientState>);

pub(crate) struct ClientState {
    pub(crate) backend: ManuallyDrop<Box<dyn Backend>>,
    pub(crate) topology: Topology,
    pub(crate) local_ids: Range<usize>,
    pub(crate) asynchronous: bool,
    pub(crate) passes: Passes,
    pub(crate) process: ForkGuard,
    pub(crate) buffers: LiveSet<BufferState>,
    pub(crate) executables: LiveSet<ExecutableState>,
}

impl Drop for ClientState {
    fn drop(&mut self) {
        // After a fork, the back end would wait for threads that are not there.
        if !self.process.forked() {
            // SAFETY: this is the field's last use.
            unsafe { ManuallyDrop::drop(&mut self.backend) };
        }
    }
}

impl Client {
    /// Wraps a back end. Unless it is `asynchronous`, each call waits for the work that it starts.
    #[doc(hidden)]
    pub fn new(backend: Box<dyn Backend>, asynchronous: bool, passes: Passes) -> Self {
        let alone = || Topology::alone(backend.platform().devices.len());
        let topology = backend.topology().cloned().unwrap_or_else(alone);
        Self(Arc::new(ClientState {
            local_ids: topology.local_ids(),
            topology,
            backend: ManuallyDrop::new(backend),
            asynchronous,
            passes,
            process: ForkGuard::new(),
            buffers: LiveSet::new(),
            executables: LiveSet::new(),
        }))
    }

    /// The back end, unless this process is a fork that lacks its threads.
    #[inline]
    pub(crate) fn backend(&self) -> Result<&dyn Backend> {
        self.0.process.check()?;
        Ok(&**self.0.backend)
    }

    /// The back end's name, such as `cpu`.
    pub fn platform(&self) -> &str {
        &self.0.backend.platform().name
    }

    /// The back end's version.
    pub fn platform_version(&self) -> &str {
        &self.0.backend.platform().version
    }

    /// This process's number in its job.
    pub fn process_index(&self) -> usize {
        self.0.topology.process_index
    }

    /// How many devices there are, in all processes.
    pub fn device_count(&self) -> usize {
        self.0.topology.device_counts.iter().sum()
    }

    /// How many devices this process has.
    pub fn local_device_count(&self) -> usize {
        self.0.local_ids.len()
    }

    /// The devices of this process, in the order of their ids.
    pub fn local_devices(&self) -> Vec<Device> {
        self.0.local_ids.clone().map(|id| Device { client: self.clone(), id }).collect()
    }

    /// The first device of this process, where buffers go unless another is named.
    pub fn default_device(&self) -> Device {
        Device { client: self.clone(), id: self.0.local_ids.start }
    }

    /// Every device, in the order of their ids.
    pub fn devices(&self) -> Vec<Device> {
        (0..self.device_count()).map(|id| Device { client: self.clone(), id }).collect()
    }

    /// The device with this id.
    pub fn device(&self, id: usize) -> Result<Device> {
        let count = self.device_count();
        if id >= count {
            return Err(Error::invalid_argument(format!(
                "there is no device {id}: the client's ids are below {count}"
            )));
        }
        Ok(Device { client: self.clone(), id })
    }

    /// The device for each replica and partition, when the user has no preference.
    ///
    /// If every process has enough devices, each gets its own. Otherwise all get the job's first.
    pub fn default_device_assignment(
        &self,
        num_replicas: usize,
        num_partitions: usize,
    ) -> Result<Vec<Vec<usize>>> {
        let count = self.device_count();
        let wanted = num_replicas.saturating_mul(num_partitions);
        if !(1..=count).contains(&wanted) {
            return Err(Error::invalid_argument(format!(
                "cannot place {num_replicas} replicas of {num_partitions} partitions on {count} \
                 devices"
            )));
        }
        let fits_each = self.0.topology.device_counts.iter().all(|&own| wanted <= own);
        let first = if fits_each { self.0.local_ids.start } else { 0 };
        let replica = |at| (first + at * num_partitions..).take(num_partitions).collect();
        Ok((0..num_replicas).map(replica).collect())
    }

    /// The id of one of this client's devices.
    pub(crate) fn own(&self, device: &Device) -> Result<usize> {
        if device.client != *self {
            return Err(Error::invalid_argument(format!("{device} belongs to another client")));
        }
        Ok(device.id)
    }

    /// What the back end calls a device, which must be in this process.
    #[inline]
    pub(crate) fn local_index(&self, id: usize) -> Result<DeviceId> {
        if !self.0.local_ids.contains(&id) {
            return Err(Error::invalid_argument(format!(
                "{}:{id} is a device of node {}, and this is node {}",
                self.platform(),
                self.0.topology.process_of(id),
                self.process_index()
            )));
        }
        Ok(id - self.0.local_ids.start)
    }

    /// Makes a buffer from host memory, on `device` or else on the first of this process.
    pub fn buffer_from_host(
        &self,
        array: HostArray<'_>,
        device: Option<&Device>,
        semantics: HostBufferSemantics,
    ) -> Result<Buffer> {
        let id = device.map_or(Ok(self.0.local_ids.start), |device| self.own(device))?;
        let semantics = match semantics {
            HostBufferSemantics::ImmutableUntilTransferCompletes if !self.0.asynchronous => {
                HostBufferSemantics::ImmutableOnlyDuringCall
            }
            other => other,
        };
        let shape = array.shape().clone();
        let _span = trace::span("transfer", "host to device").with("shape", &shape).with("to", id);
        let buffer = self.backend()?.put(self.local_index(id)?, array, semantics)?;
        Ok(Buffer::new(self, id, shape, buffer))
    }

    /// Makes a buffer of each shape, and a descriptor with which any process of the job can fill it,
    /// once, by [`Buffer::copy_to_remote_device`]. It becomes ready when that has happened.
    pub fn make_cross_host_receive_buffers(
        &self,
        shapes: &[Shape],
        device: &Device,
    ) -> Result<Vec<(Vec<u8>, Buffer)>> {
        let (backend, index) = (self.backend()?, self.local_index(self.own(device)?)?);
        for shape in shapes {
            if !shape.is_static() {
                return Err(Error::invalid_argument(format!("the sizes of {shape} must be known")));
            }
            ferrule_ir::limits::check_shape(shape)?;
        }
        let make = |shape: &Shape| {
            let (descriptor, buffer) = backend.receive(index, shape)?;
            Ok((descriptor, Buffer::new(self, device.id, shape.clone(), buffer)))
        };
        shapes.iter().map(make).collect()
    }

    /// Compiles StableHLO, as text or as a portable artifact. Nothing is left for the first run,
    /// unless the program is shape-polymorphic: that is compiled when first called with each set of
    /// shapes.
    pub fn compile(
        &self,
        program: impl AsRef<[u8]>,
        options: &CompileOptions,
    ) -> Result<Executable> {
        Executable::compile(self, Source::from_bytes(program.as_ref())?, options)
    }

    /// Like [`compile`](Self::compile), for a program that is in memory.
    #[doc(hidden)]
    pub fn compile_module(&self, module: Verified, options: &CompileOptions) -> Result<Executable> {
        Executable::compile(self, Source::from_module(module), options)
    }

    /// An executable's program and options, in a form that any machine and later release can load.
    pub fn serialize_executable(&self, executable: &Executable) -> Result<Vec<u8>> {
        executable.serialize()
    }

    /// Compiles what [`serialize_executable`](Self::serialize_executable) gave, with `options` or
    /// else with those that it stored.
    pub fn deserialize_executable(
        &self,
        serialized: &[u8],
        options: Option<&CompileOptions>,
    ) -> Result<Executable> {
        let (program, stored_options) = stored::decode(serialized)?;
        self.compile(program, options.unwrap_or(&stored_options))
    }

    /// Makes a buffer of another library's memory on a device. See [`Backend::borrow`].
    ///
    /// # Safety
    /// The memory must hold a tensor of this shape on that device, as [`ForeignMemory`] says.
    #[doc(hidden)]
    pub unsafe fn borrow(
        &self,
        device: &Device,
        shape: Shape,
        memory: ForeignMemory,
        copy: Option<bool>,
    ) -> Result<Buffer> {
        let id = self.own(device)?;
        // SAFETY: the caller's promise.
        let buffer =
            unsafe { self.backend()?.borrow(self.local_index(id)?, &shape, memory, copy)? };
        Ok(Buffer::new(self, id, shape, buffer))
    }

    /// Names a function for the `custom_call` ops of programs compiled from now on.
    ///
    /// It runs inside the launch, and may launch programs without collectives and wait for them. Its
    /// error or panic fails the launch.
    pub fn register_custom_call(
        &self,
        target: &str,
        function: impl Fn(CustomCallArguments<'_, '_>) -> Result<()> + Send + Sync + 'static,
    ) -> Result<()> {
        self.backend()?.register_custom_call(target, Arc::new(function))
    }

    /// The buffers that are neither dropped, deleted nor donated, the newest first.
    pub fn live_buffers(&self) -> Vec<Buffer> {
        self.0.buffers.members().map(Buffer).filter(|buffer| !buffer.is_deleted()).collect()
    }

    /// The executables that are neither dropped nor deleted, the newest first.
    pub fn live_executables(&self) -> Vec<Executable> {
        self.0.executables.members().map(Executable).filter(|each| !each.is_deleted()).collect()
    }

    /// Gives pooled memory back to the system.
    pub fn defragment(&self) -> Result<()> {
        self.backend().map(Backend::defragment)
    }

    /// Whether this process is a fork of the one that made the client, and so cannot use it.
    pub fn is_forked(&self) -> bool {
        self.0.process.forked()
    }
}

impl PartialEq for Client {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Client {}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Client(platform={}, devices={})", self.platform(), self.device_count())
    }
}
