//! One place where buffers live and programs run.

use std::fmt;

use crate::backend::{AddressSpace, Attribute, DeviceId, DeviceInfo, MemoryStats};
use crate::{Buffer, Client, HostArray, HostBuffer, Result};

/// One of a client's devices. Launches with effects run on it in the order that they were made.
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    pub(crate) client: Client,
    pub(crate) id: usize,
}

impl Device {
    /// Unless the back end knows better, another process's device is taken to be like our first.
    fn info(&self) -> &DeviceInfo {
        let backend = &self.client.0.backend;
        let like_ours = || &backend.platform().devices[self.index().unwrap_or(0)];
        backend.describe(self.id).unwrap_or_else(like_ours)
    }

    /// What the back end calls it, if it is in this process.
    pub(crate) fn index(&self) -> Result<DeviceId> {
        self.client.local_index(self.id)
    }

    /// The number of the process that has it.
    pub fn process_index(&self) -> usize {
        self.client.0.topology.process_of(self.id)
    }

    /// Whether this process has it. Only then can it hold this process's buffers.
    pub fn is_local(&self) -> bool {
        self.client.0.local_ids.contains(&self.id)
    }

    /// Its number among the client's devices.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The client that it belongs to.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The model.
    pub fn kind(&self) -> &str {
        &self.info().kind
    }

    /// Who can use the addresses of its buffers.
    pub fn address_space(&self) -> AddressSpace {
        self.info().address_space
    }

    /// Facts that only this kind of device has, by name. Only its own process knows them.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        let known = self.info().attributes.iter().filter(|_| self.is_local());
        known.map(|(name, value)| (name.as_str(), value))
    }

    /// Its share of [`Client::live_buffers`].
    pub fn live_buffers(&self) -> Vec<Buffer> {
        let mut buffers = self.client.live_buffers();
        buffers.retain(|buffer| buffer.device() == self);
        buffers
    }

    /// How much of its memory is in use.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        Ok(self.client.backend()?.memory_stats(self.index()?))
    }

    /// Copies the tensors for one `infeed` op into the device's queue, once that has room.
    pub fn transfer_to_infeed(&self, entry: &[HostArray<'_>]) -> Result<()> {
        self.client.backend()?.infeed(self.index()?, entry)
    }

    /// Waits for the tensors of the next `outfeed` op.
    pub fn transfer_from_outfeed(&self) -> Result<Vec<HostBuffer>> {
        let entry = self.client.backend()?.outfeed(self.index()?)?;
        entry.into_iter().map(|(shape, memory)| HostBuffer::new(shape, memory)).collect()
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.client.platform(), self.id)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self})")
    }
}
