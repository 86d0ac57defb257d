//! The memory behind a buffer.

mod allocator;
mod arena;
mod source;
mod staging;

use std::any::Any;
use std::sync::{Arc, OnceLock};

use ferrule_core::Event;
use ferrule_core::backend::{DeviceBuffer, ForeignMemory, Memory};

pub(crate) use allocator::{Allocator, Block};
pub(crate) use arena::GRAIN;
pub(crate) use staging::{Staged, Staging};

use crate::api::pointer;

pub(crate) enum GpuMemory {
    /// Ours. It is allocated when the work that fills it is issued, so queued work holds no memory.
    Owned(OnceLock<Block>),
    /// Another library's.
    Borrowed(ForeignMemory),
}

impl GpuMemory {
    pub fn unfilled() -> Arc<Self> {
        Arc::new(Self::Owned(OnceLock::new()))
    }

    /// Gives it its block, and tells where that is.
    pub fn fill(&self, block: Block) -> u64 {
        let Self::Owned(slot) = self else { unreachable!("borrowed memory is never filled") };
        slot.get_or_init(|| block).address
    }

    pub fn block(&self) -> Option<&Block> {
        if let Self::Owned(slot) = self { slot.get() } else { None }
    }
}

impl Memory for GpuMemory {
    fn address(&self) -> Option<*const u8> {
        match self {
            Self::Owned(slot) => slot.get().map(|block| pointer::<u8>(block.address).cast_const()),
            Self::Borrowed(memory) => Some(pointer(memory.address as u64)),
        }
    }

    fn is_borrowed(&self) -> bool {
        matches!(self, Self::Borrowed(_))
    }

    fn idle(&self) -> Event {
        self.block().map(Block::idle).unwrap_or_default()
    }
}

/// The address of a buffer whose work has been issued.
pub(crate) fn address_of(buffer: &DeviceBuffer) -> u64 {
    buffer.memory.address().expect("memory is filled when its work is issued").addr() as u64
}

/// Takes the block out of a buffer that nothing else can see. Launches that have been issued may
/// still read it, so it is for the compute stream only.
pub(crate) fn take_block(buffer: &mut DeviceBuffer) -> Option<Block> {
    let memory: &mut dyn Any = Arc::get_mut(&mut buffer.memory)?;
    match memory.downcast_mut()? {
        GpuMemory::Owned(slot) => slot.take(),
        GpuMemory::Borrowed(_) => None,
    }
}
