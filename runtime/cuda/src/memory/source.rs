//! Where an allocator's memory comes from. All of this is for a thread in the device's context.

use std::ffi::c_int;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
use cudarc::driver::sys::CUmemPool_attribute::{
    CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
};
use cudarc::driver::sys::{
    CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationType,
    CUmemLocation, CUmemLocationType, CUmemPoolHandle_st, CUmemPoolProps,
};
use ferrule_core::{Code, Error, Result};

use super::arena::{Arena, GRAIN};
use crate::api::{Driver, Handle, asked};
use crate::context::{Context, Stream};
use crate::{GpuAllocatorConfig, GpuAllocatorKind};

pub(super) enum Source {
    Platform,
    Bfc(Arena),
    Pool(Pool),
}

pub(super) struct Pool {
    handle: Handle<CUmemPoolHandle_st>,
    /// Only idle memory is freed, so frees need not queue behind any work.
    frees: Stream,
}

/// Tells running out of memory, which the caller may yet remedy, from other failures.
pub(super) fn unless_full<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.code() == Code::ResourceExhausted => Ok(None),
        other => other.map(Some),
    }
}

fn allocate(driver: &Driver, size: usize) -> Result<Option<u64>> {
    // SAFETY: it writes one address.
    unless_full(asked(|address| unsafe { driver.cuMemAlloc_v2(address, size) }))
}

fn location(context: &Context) -> CUmemLocation {
    let (type_, id) = (CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, context.ordinal as c_int);
    CUmemLocation { type_, id }
}

impl Source {
    pub fn new(context: &Arc<Context>, config: &GpuAllocatorConfig, limit: usize) -> Result<Self> {
        let mut source = match config.kind {
            GpuAllocatorKind::Platform => return Ok(Self::Platform),
            GpuAllocatorKind::Default | GpuAllocatorKind::Bfc => Self::Bfc(Arena::default()),
            GpuAllocatorKind::CudaAsync => Self::Pool(Pool::new(context, limit)?),
        };
        if config.preallocate && limit >= GRAIN {
            let stream = Stream::new(context)?;
            let Some(all) = source.take(limit, limit, &stream)? else {
                return Err(Error::resource_exhausted(format!(
                    "cannot preallocate {limit} bytes on device {}; lower memory_fraction, or turn \
                     preallocate off",
                    context.ordinal
                )));
            };
            stream.synchronize()?;
            // SAFETY: nothing has used it.
            unsafe { source.give_back(&context.driver, all, limit) };
            source.settle()?;
        }
        Ok(source)
    }

    /// Peer access between two contexts covers all their memory but that of pools.
    pub fn open_to(&self, peer: &Context) -> Result<()> {
        let Self::Pool(pool) = self else { return Ok(()) };
        let flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = CUmemAccessDesc { location: location(peer), flags };
        // SAFETY: the pool is alive, and it reads one description.
        unsafe { peer.driver.cuMemPoolSetAccess(pool.handle.0, &access, 1) }.check()
    }

    /// Memory for work on `stream`, if there is any within `limit`.
    pub fn take(&mut self, size: usize, limit: usize, stream: &Stream) -> Result<Option<u64>> {
        let driver = stream.driver();
        match self {
            Self::Platform => allocate(driver, size),
            Self::Bfc(arena) => {
                if let Some(address) = arena.take(size) {
                    return Ok(Some(address));
                }
                for length in arena.growth(size, limit - arena.reserved) {
                    if let Some(start) = allocate(driver, length)? {
                        arena.add_region(start, length);
                        break;
                    }
                }
                Ok(arena.take(size))
            }
            // SAFETY: it writes one address.
            Self::Pool(pool) => unless_full(asked(|address| unsafe {
                driver.cuMemAllocFromPoolAsync(address, size, pool.handle.0, stream.raw())
            })),
        }
    }

    /// # Safety
    /// It must have come from [`take`](Self::take), and no stream may have a use for it left.
    pub unsafe fn give_back(&mut self, driver: &Driver, address: u64, size: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Platform => driver.cuMemFree_v2(address).ignore(),
                Self::Bfc(arena) => arena.give_back(address, size),
                Self::Pool(pool) => driver.cuMemFreeAsync(address, pool.frees.raw()).ignore(),
            }
        }
    }

    /// Has the driver count all that was given back as free.
    pub fn settle(&self) -> Result<()> {
        if let Self::Pool(pool) = self { pool.frees.synchronize() } else { Ok(()) }
    }

    /// Returns all the free memory that it can to the driver.
    pub fn trim(&mut self, driver: &Driver) {
        drop(self.settle());
        match self {
            Self::Platform => {}
            Self::Bfc(arena) => {
                for region in arena.drain_idle_regions() {
                    // SAFETY: it came from the driver, and none of it is in use.
                    unsafe { driver.cuMemFree_v2(region) }.ignore();
                }
            }
            // SAFETY: the pool is alive.
            Self::Pool(pool) => unsafe { driver.cuMemPoolTrimTo(pool.handle.0, 0) }.ignore(),
        }
    }

    /// The free bytes that it keeps, when `in_use` are handed out.
    pub fn idle(&self, driver: &Driver, in_use: usize) -> usize {
        match self {
            Self::Platform => 0,
            Self::Bfc(arena) => arena.idle,
            Self::Pool(Pool { handle, .. }) => {
                let which = CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
                // SAFETY: this attribute is one `u64`.
                let reserved = asked(|value: *mut u64| unsafe {
                    driver.cuMemPoolGetAttribute(handle.0, which, value.cast())
                });
                (reserved.unwrap_or(0) as usize).saturating_sub(in_use)
            }
        }
    }
}

impl Pool {
    /// A pool of our own, since other libraries tune the device's default one.
    fn new(context: &Arc<Context>, limit: usize) -> Result<Self> {
        if context.attribute(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? == 0 {
            return Err(Error::failed_precondition(format!(
                "device {} has no memory pools, which the allocator CUDA_ASYNC needs",
                context.ordinal
            )));
        }
        let properties = CUmemPoolProps {
            allocType: CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            handleTypes: CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
            location: location(context),
            win32SecurityAttributes: std::ptr::null_mut(),
            reserved: [0; 64],
        };
        let (driver, frees) = (&context.driver, Stream::new(context)?);
        // SAFETY: it reads the properties and writes one handle.
        let handle = Handle::made(|it| unsafe { driver.cuMemPoolCreate(it, &properties) })?;
        let pool = Self { handle, frees };
        // By default a pool gives its free memory back at every synchronization.
        let (which, mut kept) = (CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, limit as u64);
        // SAFETY: this attribute is one `u64`.
        unsafe { driver.cuMemPoolSetAttribute(pool.handle.0, which, (&raw mut kept).cast()) }
            .check()?;
        Ok(pool)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // SAFETY: this is its last use. The driver keeps it until its last free has run.
        let destroy = |driver: &Driver| unsafe { driver.cuMemPoolDestroy(self.handle.0) }.ignore();
        self.frees.context.clean_up(destroy);
    }
}
