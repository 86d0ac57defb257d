//! What a device has in host memory. That is all of a CPU's, and the feeds of a GPU's.

use std::sync::Arc;

use ferrule_ir::Shape;

use super::effects::{Role, Surroundings};
use super::feed::Feed;
use super::memory::{HostMemory, copy_array};
use super::pool::{Block, Pool};
use super::{Effects, Links, Queue};
use crate::backend::Memory;
use crate::{Cancel, Event, HostArray, Result};

/// A device's host memory, feeds and order of work.
pub struct HostDevice {
    pub(super) pool: Arc<Pool>,
    pub(super) launches: Queue,
    pub(super) infeed: Feed<Block>,
    pub(super) outfeed: Feed<Block>,
}

impl Default for HostDevice {
    fn default() -> Self {
        let (pool, infeed, outfeed) = Default::default();
        Self { pool, launches: Queue::new("ferrule-device"), infeed, outfeed }
    }
}

fn memory(block: Block) -> Arc<dyn Memory> {
    HostMemory::filled(block)
}

impl HostDevice {
    /// A dense copy of an array, in recycled memory.
    pub fn keep(&self, array: &HostArray<'_>) -> Result<Arc<dyn Memory>> {
        copy_array(&self.pool, array).map(memory)
    }

    /// Gives its idle memory back to the system.
    pub fn release(&self) {
        self.pool.release();
    }

    /// Copies the tensors for one `infeed` op into its queue, once that has room.
    pub fn push_infeed(&self, entry: &[HostArray<'_>]) -> Result<()> {
        let copy =
            |array: &HostArray<'_>| Ok((array.shape().clone(), copy_array(&self.pool, array)?));
        self.infeed.push(entry.iter().map(copy).collect::<Result<_>>()?, Event::wait)
    }

    /// Waits for the tensors of the next `outfeed` op.
    pub fn pop_outfeed(&self) -> Result<Vec<(Shape, Arc<dyn Memory>)>> {
        let entry = self.outfeed.pop(Event::wait)?;
        Ok(entry.into_iter().map(|(shape, block)| (shape, memory(block))).collect())
    }

    /// The feeds, channels and custom calls of a launch that runs elsewhere.
    pub fn effects<'a>(&'a self, links: &'a Links, cancel: &'a Cancel) -> impl Effects + 'a {
        Surroundings { links, device: self, role: &Role { rank: 0, member: None }, cancel }
    }
}
