//! The memory behind a buffer of a host back end.

use std::sync::{Arc, OnceLock};

use super::pool::{Block, Pool};
use crate::backend::{DeviceBuffer, Memory};
use crate::{Event, HostArray, Result};

pub(super) enum HostMemory {
    /// Ours. It is allocated when the work that fills it begins, so queued work holds no memory.
    Owned(OnceLock<Block>),
    /// The user's dense, aligned array.
    Borrowed(Box<HostArray<'static>>),
}

impl HostMemory {
    pub(super) fn unfilled() -> Arc<Self> {
        Arc::new(Self::Owned(OnceLock::new()))
    }

    pub(super) fn filled(block: Block) -> Arc<Self> {
        Arc::new(Self::Owned(block.into()))
    }

    pub(super) fn fill(&self, block: Block) {
        let Self::Owned(slot) = self else { unreachable!("the user's memory is never filled") };
        slot.get_or_init(|| block);
    }

    pub(super) fn into_buffer(self: Arc<Self>, ready: Event) -> DeviceBuffer {
        DeviceBuffer { memory: self, ready }
    }
}

impl Memory for HostMemory {
    fn address(&self) -> Option<*const u8> {
        match self {
            Self::Owned(slot) => slot.get().map(|block| block.as_ptr().cast_const()),
            Self::Borrowed(array) => array.dense_address(),
        }
    }

    fn is_borrowed(&self) -> bool {
        matches!(self, Self::Borrowed(_))
    }
}

/// The elements of a buffer whose event has succeeded.
pub(super) fn address_of(buffer: &DeviceBuffer) -> *const u8 {
    buffer.memory.address().expect("memory is filled before its event succeeds")
}

/// Takes the block out of a buffer that nothing else can see.
pub(super) fn take_block(buffer: &mut DeviceBuffer) -> Option<Block> {
    let memory: &mut dyn std::any::Any = Arc::get_mut(&mut buffer.memory)?;
    match memory.downcast_mut()? {
        HostMemory::Owned(slot) => slot.take(),
        HostMemory::Borrowed(_) => None,
    }
}

/// A dense copy of an array.
pub(super) fn copy_array(pool: &Arc<Pool>, array: &HostArray<'_>) -> Result<Block> {
    let block = pool.allocate(array.shape().byte_size())?;
    // SAFETY: the block is fresh, and as large as the array.
    unsafe { array.copy_to(block.as_ptr()) };
    Ok(block)
}

/// A copy of a buffer whose event has succeeded.
///
/// # Safety
/// The buffer must hold `size` bytes.
pub(super) unsafe fn copy_buffer(
    pool: &Arc<Pool>,
    from: &DeviceBuffer,
    size: usize,
) -> Result<Block> {
    let block = pool.allocate(size)?;
    // SAFETY: both hold `size` bytes, and the block is fresh.
    unsafe { address_of(from).copy_to_nonoverlapping(block.as_ptr(), size) };
    Ok(block)
}
