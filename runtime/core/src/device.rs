//! One place where buffers live and programs run.

use std::fmt;

use crate::backend::{AddressSpace, Attribute, DeviceInfo, MemoryStats};
use crate::{Buffer, Client, HostArray, HostBuffer, Result};

/// One of a client's devices. Launches with effects run on it in the order that they were made.
#[derive(Clone, PartialEq, Eq)]
pub struct Device {
    pub(crate) client: Client,
    pub(crate) id: usize,
}

impl Device {
    fn info(&self) -> &DeviceInfo {
        &self.client.0.backend.platform().devices[self.id]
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

    /// Facts that only this kind of device has, by name.
    pub fn attributes(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.info().attributes.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// Its share of [`Client::live_buffers`].
    pub fn live_buffers(&self) -> Vec<Buffer> {
        let mut buffers = self.client.live_buffers();
        buffers.retain(|buffer| buffer.device() == self);
        buffers
    }

    /// How much of its memory is in use.
    pub fn memory_stats(&self) -> Result<MemoryStats> {
        Ok(self.client.backend()?.memory_stats(self.id))
    }

    /// Copies the tensors for one `infeed` op into the device's queue.
    pub fn transfer_to_infeed(&self, entry: &[HostArray<'_>]) -> Result<()> {
        self.client.backend()?.infeed(self.id, entry)
    }

    /// Waits for the tensors of the next `outfeed` op.
    pub fn transfer_from_outfeed(&self) -> Result<Vec<HostBuffer>> {
        let entry = self.client.backend()?.outfeed(self.id)?;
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
