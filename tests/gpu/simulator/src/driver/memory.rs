//! Allocating, pools, and copies.

use std::ffi::{c_int, c_uint};

use cudarc::driver::sys::CUmemPool_attribute::{self, *};
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{
    CU_MEMHOSTALLOC_PORTABLE, CUmemAccess_flags, CUmemAccessDesc, CUmemAllocationType,
    CUmemLocationType, CUmemPoolProps,
};

use super::{are_linked, in_context, ordinal_of};
use crate::memory::Kind;
use crate::world::{Handle, Work, World, setting};
use crate::{complain, require};

#[derive(Default)]
pub struct Pool {
    /// The most that has been in use since it was last trimmed.
    peak: usize,
    threshold: usize,
    /// The other devices whose kernels can reach its memory.
    guests: Vec<usize>,
}

fn capacity() -> usize {
    setting("FERRULE_SIMULATOR_MEMORY", 2 << 30)
}

impl World {
    fn pool_use(&self, pool: Handle) -> usize {
        self.heap.total(|each| each.kind == Kind::Pooled(pool))
    }

    fn pool_reserve(&self, handle: Handle) -> usize {
        let (_, pool) = &self.objects.pools.0[&handle];
        self.pool_use(handle).max(pool.peak.min(pool.threshold))
    }

    fn reserved(&self, device: usize) -> usize {
        let pools = self.objects.pools.0.iter().filter(|(_, (owner, _))| *owner == device);
        pools.map(|(&pool, _)| self.pool_reserve(pool)).sum::<usize>()
            + self.heap.total(|each| each.device == device && each.kind == Kind::Device)
    }

    /// Whether `peer` has a link to this memory's device, and yet its kernels would fault there.
    /// Peer access between contexts does not extend to pools.
    pub fn is_hidden_from(&self, address: u64, peer: usize) -> bool {
        let Some((_, found)) = self.heap.find(address, 0) else { return false };
        let Kind::Pooled(pool) = found.kind else { return false };
        let is_guest = |(_, pool): &(usize, Pool)| pool.guests.contains(&peer);
        are_linked(found.device, peer) && !self.objects.pools.0.get(&pool).is_some_and(is_guest)
    }

    fn allocate(&mut self, device: usize, kind: Kind, size: usize) -> Result<u64, CUresult> {
        self.forbid_capture()?;
        require!(size > 0, CUDA_ERROR_INVALID_VALUE, "nothing cannot be allocated");
        let room = match kind {
            Kind::Device => capacity() - self.reserved(device),
            Kind::Pooled(pool) => {
                capacity() - self.reserved(device) + self.pool_reserve(pool) - self.pool_use(pool)
            }
            Kind::Pinned => 4 * capacity(),
        };
        let address = (size <= room).then(|| self.heap.allocate(device, kind, size)).flatten();
        address.ok_or_else(|| complain(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"))
    }

    /// Frees at once. A real driver may wait for the device first, but does not promise to.
    fn free(&mut self, address: u64, kind: Kind) -> Result<(), CUresult> {
        self.forbid_capture()?;
        let is_known = self.heap.allocations.get(&address).is_some_and(|found| found.kind == kind);
        require!(is_known, CUDA_ERROR_INVALID_VALUE, "{address:#x} is not such an allocation");
        self.heap.allocations.remove(&address);
        Ok(())
    }

    /// Checks one side of a copy: on a device, or else in pinned memory.
    fn side(&self, address: u64, length: usize, device: Option<usize>) -> Result<(), CUresult> {
        let found = self.heap.find(address, length);
        let place = found.map(|(_, found)| (found.kind != Kind::Pinned).then_some(found.device));
        require!(
            place == Some(device),
            CUDA_ERROR_INVALID_VALUE,
            "{length} bytes at {address:#x} are not within an allocation {}",
            device.map_or("of pinned memory".into(), |device| format!("on device {device}"))
        );
        Ok(())
    }

    fn copy(
        &mut self,
        (to, to_device): (u64, Option<usize>),
        (from, from_device): (u64, Option<usize>),
        length: usize,
        stream: Handle,
    ) -> Result<(), CUresult> {
        self.side(to, length, to_device)?;
        self.side(from, length, from_device)?;
        require!(
            to.abs_diff(from) >= length as u64,
            CUDA_ERROR_INVALID_VALUE,
            "the ranges overlap"
        );
        let work = Work::new("a copy", move |access| {
            access.device = from_device.unwrap_or(access.device);
            let bytes = access.read(from, length)?;
            access.device = to_device.unwrap_or(access.device);
            access.write(to, length)?.copy_from_slice(&bytes);
            Ok(())
        });
        self.submit(stream, work)
    }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemGetInfo_v2(free: &mut usize, total: &mut usize) -> CUresult {
    in_context("cuMemGetInfo", |world, device| {
        (*free, *total) = (capacity() - world.reserved(device), capacity());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: &mut u64, size: usize) -> CUresult {
    in_context("cuMemAlloc", |world, device| {
        *address = world.allocate(device, Kind::Device, size)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> CUresult {
    in_context("cuMemFree", |world, _| world.free(address, Kind::Device))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemHostAlloc(address: &mut u64, size: usize, flags: c_uint) -> CUresult {
    in_context("cuMemHostAlloc", |world, device| {
        let is_portable = flags == CU_MEMHOSTALLOC_PORTABLE;
        require!(is_portable, CUDA_ERROR_NOT_SUPPORTED, "only portable memory is simulated");
        *address = world.allocate(device, Kind::Pinned, size)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeHost(address: u64) -> CUresult {
    in_context("cuMemFreeHost", |world, _| world.free(address, Kind::Pinned))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolCreate(pool: &mut Handle, properties: &CUmemPoolProps) -> CUresult {
    in_context("cuMemPoolCreate", |world, device| {
        let is_plain = properties.allocType == CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED
            && properties.location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE
            && properties.location.id == device as c_int
            && properties.reserved.iter().all(|&byte| byte == 0);
        require!(is_plain, CUDA_ERROR_INVALID_VALUE, "that is not a pool on the current device");
        *pool = world.new_handle();
        world.objects.pools.insert(*pool, device, Pool::default());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolDestroy(pool: Handle) -> CUresult {
    in_context("cuMemPoolDestroy", |world, device| {
        world.objects.pools.remove(pool, device).map(drop)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAttribute(
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: &u64,
) -> CUresult {
    in_context("cuMemPoolSetAttribute", |world, device| {
        let is_known = attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        require!(is_known, CUDA_ERROR_NOT_SUPPORTED, "the attribute is not simulated");
        world.objects.pools.get(pool, device)?.threshold = *value as usize;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolGetAttribute(
    pool: Handle,
    attribute: CUmemPool_attribute,
    value: &mut u64,
) -> CUresult {
    in_context("cuMemPoolGetAttribute", |world, device| {
        let is_known = attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT;
        require!(is_known, CUDA_ERROR_NOT_SUPPORTED, "the attribute is not simulated");
        world.objects.pools.get(pool, device)?;
        *value = world.pool_reserve(pool) as u64;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolSetAccess(pool: Handle, access: &CUmemAccessDesc, count: usize) -> CUresult {
    in_context("cuMemPoolSetAccess", |world, device| {
        let is_plain = count == 1
            && access.location.type_ == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE
            && access.flags == CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        require!(is_plain, CUDA_ERROR_NOT_SUPPORTED, "only full access for one is simulated");
        let guest = access.location.id as usize;
        require!(are_linked(device, guest), CUDA_ERROR_INVALID_DEVICE, "the devices have no link");
        world.objects.pools.get(pool, device)?.guests.push(guest);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemPoolTrimTo(pool: Handle, keep: usize) -> CUresult {
    in_context("cuMemPoolTrimTo", |world, device| {
        let pool = world.objects.pools.get(pool, device)?;
        pool.peak = pool.peak.min(keep);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocFromPoolAsync(
    address: &mut u64,
    size: usize,
    pool: Handle,
    stream: Handle,
) -> CUresult {
    in_context("cuMemAllocFromPoolAsync", |world, device| {
        world.objects.pools.get(pool, device)?;
        world.live_stream(stream)?;
        let start = world.allocate(device, Kind::Pooled(pool), size)?;
        let in_use = world.pool_use(pool);
        let pool = world.objects.pools.get(pool, device)?;
        (*address, pool.peak) = (start, pool.peak.max(in_use));
        // This counts as a write, so that any use that does not wait for it is a race.
        let work = Work::new("an allocation", move |access| access.write(start, size).map(drop));
        world.submit(stream, work)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> CUresult {
    in_context("cuMemFreeAsync", |world, _| {
        world.live_stream(stream)?;
        let found = world.heap.allocations.get(&address);
        let size = found.filter(|it| matches!(it.kind, Kind::Pooled(_))).map_or(0, |it| it.size);
        require!(size > 0, CUDA_ERROR_INVALID_VALUE, "{address:#x} is not from a pool");
        let work = Work::new("a free", move |access| {
            access.write(address, size)?;
            access.heap.allocations.remove(&address);
            Ok(())
        });
        world.submit(stream, work)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyHtoDAsync_v2(to: u64, from: u64, length: usize, stream: Handle) -> CUresult {
    in_context("cuMemcpyHtoDAsync", |world, device| {
        world.copy((to, Some(device)), (from, None), length, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoHAsync_v2(to: u64, from: u64, length: usize, stream: Handle) -> CUresult {
    in_context("cuMemcpyDtoHAsync", |world, device| {
        world.copy((to, None), (from, Some(device)), length, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, length: usize, stream: Handle) -> CUresult {
    in_context("cuMemcpyDtoDAsync", |world, device| {
        world.copy((to, Some(device)), (from, Some(device)), length, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemcpyPeerAsync(
    to: u64,
    to_context: Handle,
    from: u64,
    from_context: Handle,
    length: usize,
    stream: Handle,
) -> CUresult {
    let device = |context| Some(ordinal_of(context) as usize);
    in_context("cuMemcpyPeerAsync", |world, _| {
        world.copy((to, device(to_context)), (from, device(from_context)), length, stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(to: u64, byte: u8, count: usize, stream: Handle) -> CUresult {
    fill("cuMemsetD8Async", to, [byte], count, stream)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD32Async(to: u64, word: u32, count: usize, stream: Handle) -> CUresult {
    fill("cuMemsetD32Async", to, word.to_ne_bytes(), count, stream)
}

fn fill<const N: usize>(
    name: &'static str,
    to: u64,
    value: [u8; N],
    count: usize,
    stream: Handle,
) -> CUresult {
    in_context(name, |world, device| {
        world.side(to, N * count, Some(device))?;
        require!(to.is_multiple_of(N as u64), CUDA_ERROR_INVALID_VALUE, "it is not aligned");
        let work = Work::new("a fill", move |access| {
            access.write(to, N * count)?.as_chunks_mut().0.fill(value);
            Ok(())
        });
        world.submit(stream, work)
    })
}
