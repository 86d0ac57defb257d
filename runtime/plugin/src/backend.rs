//! A plugin's client behind ferrule's trait.

use std::collections::HashMap;
use std::sync::Arc;

use ferrule_core::backend::{
    AddressSpace, Attribute, Backend, DeviceBuffer, DeviceBuffers, DeviceId, DeviceInfo,
    ForeignMemory, Memory, MemoryStats, Platform, Program,
};
use ferrule_core::collective::Topology;
use ferrule_core::sync::Mutex;
use ferrule_core::{
    Cancel, CompileOptions, Error, Event, HostArray, HostBufferSemantics, KeyValueStore, Result,
    Source, run_interruptibly,
};
use ferrule_ir::Shape;

use crate::block::Block;
use crate::buffer::{self, PluginMemory};
use crate::compile::compile;
use crate::connection::{Connection, Description};
use crate::cuda::await_default_stream;
use crate::event::is_in_callback;
use crate::launch::PluginProgram;
use crate::library::Plugin;

/// How many shapes keep their program for copying within a device.
const COPIERS: usize = 64;

/// The choices for one of a plugin's clients.
pub struct Settings {
    /// The plugin's own options.
    pub options: Vec<(String, Attribute)>,
    /// Where its processes find each other.
    pub store: Option<Arc<dyn KeyValueStore>>,
    /// How many launches a device may have before the next one waits.
    pub max_inflight: usize,
}

/// One of a plugin's clients.
pub struct PluginBackend {
    connection: Arc<Connection>,
    platform: Platform,
    topology: Topology,
    /// Every device of the job.
    devices: Vec<DeviceInfo>,
    max_inflight: usize,
    copiers: Mutex<HashMap<Shape, Arc<PluginProgram>>>,
}

impl PluginBackend {
    /// Makes a client. With a store, this may wait for the job's other processes.
    pub fn new(plugin: &'static Plugin, settings: Settings) -> Result<Self> {
        let Settings { options, store, max_inflight } = settings;
        if max_inflight == 0 {
            return Err(Error::invalid_argument("max_inflight_computations must be at least 1"));
        }
        let (connection, description) = Connection::open(plugin, options, store)?;
        let Description { name, version, topology, devices } = description;
        let platform = Platform { name, version, devices: devices[topology.local_ids()].to_vec() };
        Ok(Self {
            connection,
            platform,
            topology,
            devices,
            max_inflight,
            copiers: Mutex::default(),
        })
    }

    /// Copies within a device by running a program, since some plugins copy only between two.
    fn copy_by_program(
        &self,
        device: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
    ) -> Result<DeviceBuffer> {
        let known = self.copiers.lock().get(shape).cloned();
        let copier = match known {
            Some(copier) => copier,
            None => {
                let text =
                    format!("func.func @main(%x: {shape}) -> {shape} {{ return %x : {shape} }}");
                let (source, options) =
                    (Source::from_bytes(text.as_bytes())?, CompileOptions::default());
                let copier = Arc::new(compile(&self.connection, 0, &source, &options)?);
                let mut copiers = self.copiers.lock();
                if copiers.len() == COPIERS {
                    copiers.clear();
                }
                copiers.insert(shape.clone(), copier.clone());
                copier
            }
        };
        let mut results = DeviceBuffers::new();
        copier.launch(device, &mut DeviceBuffers::from_iter([buffer.clone()]), &mut results)?;
        Ok(results.swap_remove(0))
    }
}

impl Drop for PluginBackend {
    fn drop(&mut self) {
        self.connection.closing.cancel();
    }
}

impl Backend for PluginBackend {
    fn platform(&self) -> &Platform {
        &self.platform
    }

    fn topology(&self) -> Option<&Topology> {
        Some(&self.topology)
    }

    fn describe(&self, id: usize) -> Option<&DeviceInfo> {
        self.devices.get(id)
    }

    fn reads_source(&self) -> bool {
        true
    }

    fn compile(
        &self,
        source: &Source,
        options: &CompileOptions,
        _: &Cancel,
    ) -> Result<Box<dyn Program>> {
        Ok(Box::new(compile(&self.connection, self.topology.local_ids().start, source, options)?))
    }

    /// A plugin has a limit too, but its wait cannot be interrupted.
    fn admit(&self, device: DeviceId) -> Result<()> {
        loop {
            let mut launches = self.connection.devices[device].launches.lock();
            launches.retain(|launch| !launch.is_complete());
            // A callback would be waiting for its own launch.
            if launches.len() < self.max_inflight || is_in_callback() {
                return Ok(());
            }
            let oldest = launches[0].clone();
            drop(launches);
            // Its failure is its own waiters' to hear of.
            _ = oldest.settle()?;
        }
    }

    fn put(
        &self,
        device: DeviceId,
        array: HostArray<'_>,
        semantics: HostBufferSemantics,
    ) -> Result<DeviceBuffer> {
        buffer::upload(&self.connection, device, array, semantics)
    }

    fn get(&self, _: DeviceId, buffer: &DeviceBuffer, _: &Shape) -> Result<DeviceBuffer> {
        buffer.memory_as::<PluginMemory>().download(&buffer.ready)
    }

    fn copy(
        &self,
        from: DeviceId,
        buffer: &DeviceBuffer,
        shape: &Shape,
        to: DeviceId,
    ) -> Result<DeviceBuffer> {
        match buffer.memory_as::<PluginMemory>().copy(&buffer.ready, to) {
            Err(_) if from == to => self.copy_by_program(to, buffer, shape),
            outcome => outcome,
        }
    }

    unsafe fn borrow(
        &self,
        device: DeviceId,
        shape: &Shape,
        memory: ForeignMemory,
        copy: Option<bool>,
    ) -> Result<DeviceBuffer> {
        let (connection, ForeignMemory { address, owner, .. }) = (&self.connection, memory);
        if shape.byte_size() == 0 {
            return self.put(
                device,
                HostArray::from_bytes(shape.clone(), &[])?,
                Default::default(),
            );
        } else if (2..8).contains(&shape.element().bits()) {
            let why = format!("a plugin packs the elements of {shape}, so it cannot share them");
            return Err(Error::unimplemented(why));
        }
        if let AddressSpace::Cuda { ordinal } = connection.devices[device].address_space {
            run_interruptibly("ferrule-plugin", move |_| await_default_stream(ordinal))?;
        }
        // SAFETY: the caller's promise.
        let shared =
            unsafe { buffer::view(connection, device, shape, address as _, &owner.into()) }?;
        if copy != Some(true) {
            return Ok(shared);
        }
        let copy = self.copy(device, &shared, shape, device)?;
        copy.ready.wait().map(|()| copy)
    }

    fn memory_stats(&self, device: DeviceId) -> MemoryStats {
        self.connection.memory_stats(device)
    }

    fn infeed(&self, device: DeviceId, entry: &[HostArray<'_>]) -> Result<()> {
        let copy = |array: &HostArray<'_>| Ok((array.shape().clone(), Block::copy_of(array)?));
        let entry = entry.iter().map(copy).collect::<Result<Vec<_>>>()?;
        self.connection.devices[device].infeed.push(entry, Event::wait)
    }

    fn outfeed(&self, device: DeviceId) -> Result<Vec<(Shape, Arc<dyn Memory>)>> {
        let entry = self.connection.devices[device].outfeed.pop(Event::wait)?;
        Ok(entry.into_iter().map(|(shape, block)| (shape, Arc::new(block) as _)).collect())
    }
}
