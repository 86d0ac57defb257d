//! Pinned host memory, the only kind that a copy can use without blocking.

use std::sync::Arc;

use cudarc::driver::sys::CU_MEMHOSTALLOC_PORTABLE;
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};

use super::arena::Arena;
use super::source::unless_full;
use crate::api::{Handle, pointer};
use crate::context::Context;

/// Pinning is slow, so this much is kept idle. The system cannot page it out.
const IDLE_ALLOWANCE: usize = 2 << 30;

pub(crate) struct Staging {
    context: Arc<Context>,
    arena: Mutex<Arena>,
}

/// Pinned memory with one owner, who must keep it while a stream has a use for it.
pub(crate) struct Staged {
    address: u64,
    pub size: usize,
    staging: Arc<Staging>,
}

impl Staging {
    pub fn new(context: &Arc<Context>) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), arena: Mutex::default() })
    }

    pub fn allocate(self: &Arc<Self>, size: usize) -> Result<Staged> {
        let (size, mut arena) = (size.max(1), self.arena.lock());
        let address = match arena.take(size) {
            Some(address) => Some(address),
            None => self.grow(&mut arena, size)?,
        };
        let full = || Error::resource_exhausted(format!("cannot pin {size} bytes of host memory"));
        Ok(Staged { address: address.ok_or_else(full)?, size, staging: self.clone() })
    }

    fn grow(&self, arena: &mut Arena, size: usize) -> Result<Option<u64>> {
        let (_entered, driver) = (self.context.enter()?, &self.context.driver);
        for length in arena.growth(size, usize::MAX) {
            // SAFETY: it writes one address.
            let pin = |it| unsafe { driver.cuMemHostAlloc(it, length, CU_MEMHOSTALLOC_PORTABLE) };
            if let Some(start) = unless_full(Handle::made(pin))? {
                arena.add_region(start.0.expose_provenance() as u64, length);
                break;
            }
            self.unpin(arena.drain_idle_regions());
        }
        Ok(arena.take(size))
    }

    fn unpin(&self, regions: Vec<u64>) {
        for region in regions {
            // SAFETY: it came from the driver, and none of it is in use.
            self.context
                .clean_up(|driver| unsafe { driver.cuMemFreeHost(pointer(region)) }.ignore());
        }
    }

    /// Gives free memory back to the system.
    pub fn trim(&self) {
        let idle = self.arena.lock().drain_idle_regions();
        self.unpin(idle);
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let idle = self.arena.get_mut().drain_idle_regions();
        self.unpin(idle);
    }
}

impl Staged {
    pub fn start(&self) -> *mut u8 {
        pointer(self.address)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let mut arena = self.staging.arena.lock();
        arena.give_back(self.address, self.size);
        if arena.idle > IDLE_ALLOWANCE {
            drop(arena);
            self.staging.trim();
        }
    }
}
