//! Recycled memory. Faulting in fresh pages costs more than most kernels that fill them.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Weak};

use crate::backend::MemoryStats;
use crate::os::{self, HUGE_PAGE, Mapping};
use crate::sync::Mutex;
use crate::{Error, ForkGuard, Result};

const ALIGNMENT: usize = 64;
const PAGE: usize = 4096;
/// Below this, the allocator's own free lists are warm, and quicker than ours.
const SMALLEST_POOLED: usize = 16 << 10;
/// Arrays that start at the same offset in a page make the processor take loads from one for
/// stores to another. An odd number of cache lines visits every offset before it repeats.
const STAGGER: usize = 17 * ALIGNMENT;
/// Touching this much takes far longer than asking the system what the rest of the process holds.
const LARGE: usize = 32 << 20;
/// A pool may keep this much idle, or as much as was ever in use if that is more.
const IDLE_ALLOWANCE: usize = 128 << 20;

/// The pooled bytes of all devices, in use or idle, since they share the machine.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// The pools that have had a pooled chunk, so that one which runs out can empty the others.
static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());

/// One device's allocator.
#[derive(Default)]
pub(super) struct Pool {
    idle: Mutex<Idle>,
    in_use: AtomicUsize,
    peak: AtomicUsize,
    allocations: AtomicUsize,
    is_listed: AtomicBool,
    process: ForkGuard,
}

#[derive(Default)]
struct Idle {
    /// By capacity, each with the time of its return, the oldest first.
    chunks: BTreeMap<usize, VecDeque<(u64, Chunk)>>,
    bytes: usize,
    clock: u64,
}

/// Memory from the system.
struct Chunk {
    start: *mut u8,
    capacity: usize,
    origin: Origin,
}

enum Origin {
    Heap(NonNull<u8>, Layout),
    Mapped { _mapping: Mapping },
}

// SAFETY: a chunk owns its memory, and gives access to it only as a raw pointer.
unsafe impl Send for Chunk {}
// SAFETY: as above.
unsafe impl Sync for Chunk {}

impl Chunk {
    /// `capacity` bytes, `offset` past a multiple of `period`.
    fn new(capacity: usize, period: usize, offset: usize) -> Option<Self> {
        let (base, origin) = if capacity < HUGE_PAGE {
            // Aligning by hand keeps to the allocator's fast path.
            let layout = Layout::from_size_align(capacity + period, 1).ok()?;
            // SAFETY: the layout's size is not zero.
            let base = NonNull::new(unsafe { alloc::alloc(layout) })?;
            (base.as_ptr(), Origin::Heap(base, layout))
        } else {
            let mapping = Mapping::new(capacity + period)?;
            (mapping.start(), Origin::Mapped { _mapping: mapping })
        };
        let start = base.wrapping_add(offset.wrapping_sub(base.addr()) & (period - 1));
        if capacity >= SMALLEST_POOLED {
            RESERVED.fetch_add(capacity, Relaxed);
        }
        Some(Self { start, capacity, origin })
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        if self.capacity >= SMALLEST_POOLED {
            RESERVED.fetch_sub(self.capacity, Relaxed);
        }
        if let Origin::Heap(base, layout) = self.origin {
            // SAFETY: `new` allocated this with this layout.
            unsafe { alloc::dealloc(base.as_ptr(), layout) };
        }
    }
}

/// Memory with any contents, aligned to 64. Dropping it returns it to its pool.
pub(super) struct Block {
    chunk: Option<Chunk>,
    size: usize,
    pool: Arc<Pool>,
}

impl Block {
    /// The address of no bytes.
    pub(super) const EMPTY: *mut u8 = std::ptr::without_provenance_mut(ALIGNMENT);

    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.chunk.as_ref().map_or(Self::EMPTY, |chunk| chunk.start)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.pool.in_use.fetch_sub(self.size, Relaxed);
        if self.size >= SMALLEST_POOLED
            // In a forked child, the lock may be held by a thread that is not there.
            && !self.pool.process.forked()
            && let Some(chunk) = self.chunk.take()
        {
            self.pool.recycle(chunk);
        }
    }
}

impl Pool {
    pub(super) fn allocate(self: &Arc<Self>, size: usize) -> Result<Block> {
        let chunk = match size {
            0 => None,
            1..SMALLEST_POOLED => Some(Chunk::new(size, ALIGNMENT, 0)),
            _ => Some(self.pooled_chunk(size)),
        };
        let chunk = chunk.map(|chunk| chunk.ok_or_else(|| self.exhausted(size))).transpose()?;
        self.allocations.fetch_add(1, Relaxed);
        let in_use = self.in_use.fetch_add(size, Relaxed) + size;
        if in_use > self.peak.load(Relaxed) {
            self.peak.fetch_max(in_use, Relaxed);
        }
        Ok(Block { chunk, size, pool: self.clone() })
    }

    #[cold]
    fn exhausted(&self, size: usize) -> Error {
        Error::resource_exhausted(format!(
            "out of memory allocating {size} bytes, with {} in use on the device, {} resident in \
             the process and a limit of {}",
            self.in_use.load(Relaxed),
            os::resident_bytes().unwrap_or(0),
            os::memory_limit()
        ))
    }

    fn pooled_chunk(self: &Arc<Self>, size: usize) -> Option<Chunk> {
        // Sixteen capacities to each doubling, so that near sizes share chunks.
        let capacity = size.checked_next_multiple_of(1 << (size.ilog2() - 4))?;
        if let Some(chunk) = self.idle.lock().take_newest(capacity) {
            return Some(chunk);
        }
        static FRESH: AtomicUsize = AtomicUsize::new(0);
        let offset = FRESH.fetch_add(STAGGER, Relaxed) % PAGE;
        self.enlist();
        let fresh = || {
            // The kernel would grant more than there is, and kill the process when it is touched.
            let resident = if capacity < LARGE { 0 } else { os::resident_bytes().unwrap_or(0) };
            let held = RESERVED.load(Relaxed).max(resident);
            let fits = held.saturating_add(capacity) <= os::memory_limit();
            fits.then(|| Chunk::new(capacity, PAGE, offset))?
        };
        fresh().or_else(|| {
            self.release_all();
            fresh()
        })
    }

    fn enlist(self: &Arc<Self>) {
        // A forked child may find the lock held by a thread that is not there.
        if !self.is_listed.load(Relaxed)
            && let Some(mut pools) = POOLS.try_lock()
            && !self.is_listed.swap(true, Relaxed)
        {
            pools.retain(|pool| pool.strong_count() > 0);
            pools.push(Arc::downgrade(self));
        }
    }

    /// Gives back the idle memory of every device of every client.
    #[cold]
    fn release_all(&self) {
        self.release();
        let pools = POOLS.try_lock().map(|pools| pools.clone()).unwrap_or_default();
        let usable = pools.iter().filter_map(Weak::upgrade).filter(|pool| !pool.process.forked());
        usable.for_each(|pool| pool.release());
    }

    fn recycle(&self, chunk: Chunk) {
        let bound = self.peak.load(Relaxed).max(IDLE_ALLOWANCE).min(os::memory_limit() / 4);
        if chunk.capacity > bound + bound / 8 {
            return;
        }
        let mut evicted = Vec::new();
        let mut idle = self.idle.lock();
        idle.put(chunk);
        // The eighth covers the rounding up of capacities.
        while idle.bytes > bound + bound / 8 {
            evicted.extend(idle.take_oldest());
        }
        // Unmapping is slow, so not under the lock.
        drop(idle);
    }

    /// Gives all idle memory back.
    pub(super) fn release(&self) {
        let idle = std::mem::take(&mut *self.idle.lock());
        drop(idle);
    }

    pub(super) fn stats(&self) -> MemoryStats {
        MemoryStats {
            bytes_in_use: self.in_use.load(Relaxed),
            peak_bytes_in_use: self.peak.load(Relaxed),
            pool_bytes: self.idle.lock().bytes,
            bytes_limit: os::memory_limit(),
            num_allocs: self.allocations.load(Relaxed),
        }
    }
}

impl Idle {
    fn put(&mut self, chunk: Chunk) {
        self.clock += 1;
        self.bytes += chunk.capacity;
        self.chunks.entry(chunk.capacity).or_default().push_back((self.clock, chunk));
    }

    /// The chunk most likely to be in cache, of about this capacity.
    fn take_newest(&mut self, capacity: usize) -> Option<Chunk> {
        let mut near = self.chunks.range_mut(capacity..=capacity.saturating_add(capacity / 4));
        let (_, chunk) = near.find_map(|(_, chunks)| chunks.pop_back())?;
        self.bytes -= chunk.capacity;
        Some(chunk)
    }

    fn take_oldest(&mut self) -> Option<Chunk> {
        let age =
            |chunks: &&mut VecDeque<(u64, Chunk)>| chunks.front().map_or(u64::MAX, |old| old.0);
        let (_, chunk) = self.chunks.values_mut().min_by_key(age)?.pop_front()?;
        self.bytes -= chunk.capacity;
        Some(chunk)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// Running out empties every pool, so it must not overlap the test of recycling.
    static ALONE: Mutex<()> = Mutex::new(());

    #[test]
    fn blocks_are_aligned_whole_and_recycled() {
        let _alone = ALONE.lock();
        let pool = Arc::new(Pool::default());
        for size in [0, 1, 63, SMALLEST_POOLED - 1, SMALLEST_POOLED, HUGE_PAGE - 1, HUGE_PAGE + 1] {
            let block = pool.allocate(size).unwrap();
            let address = block.as_ptr();
            assert!(address.addr().is_multiple_of(ALIGNMENT));
            // SAFETY: the block has `size` bytes.
            unsafe { address.write_bytes(1, size) };
            assert_eq!(pool.stats().bytes_in_use, size);
            drop(block);
            if size >= SMALLEST_POOLED {
                assert_eq!(pool.allocate(size).unwrap().as_ptr(), address);
            }
        }
        pool.release();
        assert_eq!(pool.stats().pool_bytes, 0);
    }

    #[test]
    fn large_blocks_start_at_different_offsets_in_a_page() {
        let pool = Arc::new(Pool::default());
        let blocks: Vec<_> = (0..8).map(|_| pool.allocate(HUGE_PAGE).unwrap()).collect();
        let offsets: HashSet<_> = blocks.iter().map(|block| block.as_ptr().addr() % PAGE).collect();
        // Other tests take offsets from the same sequence.
        assert!(offsets.len() >= 4, "{offsets:?}");
    }

    #[test]
    fn idle_memory_is_bounded() {
        let pool = Arc::new(Pool::default());
        for megabytes in 1..100 {
            drop(pool.allocate(megabytes << 20).unwrap());
            assert!(pool.stats().pool_bytes <= IDLE_ALLOWANCE + IDLE_ALLOWANCE / 8);
        }
    }

    #[test]
    fn too_much_is_an_error() {
        let _alone = ALONE.lock();
        let pool = Arc::new(Pool::default());
        for size in [os::memory_limit() + 1, usize::MAX / 2, usize::MAX] {
            assert_eq!(pool.allocate(size).err().unwrap().code(), crate::Code::ResourceExhausted);
        }
    }
}
