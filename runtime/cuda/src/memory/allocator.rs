//! A device's memory, and when it may be used again.
//!
//! Work on the copy streams holds its blocks until it is done. Launches do not: each notes itself
//! in the blocks that it touches, and a block that is dropped before that launch is done is
//! *cooling*. The compute stream may take a cooling block at once, since it keeps its own order, so
//! a queue of launches needs the memory of one. Nothing else gets the block until it is idle.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_core::backend::MemoryStats;
use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Event, Result};

use super::arena::GRAIN;
use super::source::Source;
use crate::context::{Context, Stream};
use crate::{GpuAllocatorConfig, GpuAllocatorKind};

pub(crate) struct Allocator {
    context: Arc<Context>,
    /// Whether it took all its memory at the start, and so keeps it.
    is_preallocated: bool,
    state: Mutex<State>,
}

struct State {
    source: Source,
    /// By size, each with the launch that it waits for. They count as in use.
    cooling: BTreeMap<usize, Vec<(u64, Event)>>,
    stats: MemoryStats,
}

/// Device memory with one owner.
pub(crate) struct Block {
    /// 0 if it is empty.
    pub address: u64,
    size: usize,
    allocator: Arc<Allocator>,
    last_launch: Mutex<Event>,
}

impl Allocator {
    pub fn new(context: &Arc<Context>, config: &GpuAllocatorConfig) -> Result<Arc<Self>> {
        let (_entered, mut free, mut total) = (context.enter()?, 0, 0);
        // SAFETY: it writes two numbers.
        unsafe { context.driver.cuMemGetInfo_v2(&raw mut free, &raw mut total) }.check()?;
        let mut stats = MemoryStats::default();
        stats.bytes_limit = (free as f64 * config.memory_fraction) as usize / GRAIN * GRAIN;
        let source = Source::new(context, config, stats.bytes_limit)?;
        Ok(Arc::new(Self {
            context: context.clone(),
            is_preallocated: config.preallocate && config.kind != GpuAllocatorKind::Platform,
            state: Mutex::new(State { source, cooling: BTreeMap::new(), stats }),
        }))
    }

    /// Lets a linked device reach all its memory, as NCCL's kernels do within a process.
    pub fn open_to(&self, peer: &Context) -> Result<()> {
        let _entered = self.context.enter()?;
        self.state.lock().source.open_to(peer)
    }

    fn block(self: &Arc<Self>, address: u64, size: usize) -> Block {
        Block { address, size, allocator: self.clone(), last_launch: Mutex::default() }
    }

    /// Memory for a launch that is being issued to the compute stream.
    pub fn allocate_for(
        self: &Arc<Self>,
        launch: &Event,
        size: usize,
        stream: &Stream,
    ) -> Result<Block> {
        let mut state = self.state.lock();
        let recycles = !matches!(state.source, Source::Platform);
        let cooling = state.cooling.get_mut(&size).filter(|_| recycles).and_then(Vec::pop);
        state.stats.num_allocs += usize::from(cooling.is_some());
        drop(state);
        let block = match cooling {
            Some((address, _)) => self.block(address, size),
            None => self.allocate(size, stream)?,
        };
        block.note(launch);
        Ok(block)
    }

    /// Idle memory, for work that is being issued to any stream. It waits for cooling blocks
    /// rather than fail.
    pub fn allocate(self: &Arc<Self>, size: usize, stream: &Stream) -> Result<Block> {
        if size == 0 {
            return Ok(self.block(0, 0));
        }
        let (mut state, mut is_tidy) = (self.state.lock(), false);
        loop {
            let MemoryStats { bytes_in_use, bytes_limit, .. } = state.stats;
            if size <= bytes_limit - bytes_in_use
                && let Some(address) = state.source.take(size, bytes_limit, stream)?
            {
                let stats = &mut state.stats;
                stats.bytes_in_use += size;
                stats.peak_bytes_in_use = stats.peak_bytes_in_use.max(stats.bytes_in_use);
                stats.num_allocs += 1;
                return Ok(self.block(address, size));
            }
            // A launch that is still being issued may be this very one, which must not be awaited.
            let mut launches = state.cooling.values().flatten().map(|(_, launch)| launch);
            let is_issued = |launch: &&Event| crate::lane::issued(launch).is_complete();
            if let Some(launch) = launches.find(is_issued).filter(|_| size <= bytes_limit).cloned()
            {
                drop(state);
                drop(launch.settle());
                (state, is_tidy) = (self.state.lock(), false);
                self.sweep(&mut state);
            } else if !std::mem::replace(&mut is_tidy, true) {
                state.source.settle()?;
                self.trim(&mut state);
            } else {
                return Err(Error::resource_exhausted(format!(
                    "out of memory on CUDA device {}: cannot allocate {size} bytes, with \
                     {bytes_in_use} in use of the {bytes_limit} that memory_fraction allows",
                    self.context.ordinal
                )));
            }
        }
    }

    fn release(&self, state: &mut State, address: u64, size: usize) {
        state.stats.bytes_in_use -= size;
        if let Source::Bfc(arena) = &mut state.source {
            return arena.give_back(address, size);
        }
        // SAFETY: callers pass a block that was dropped, and whose last launch is done.
        self.context.clean_up(|driver| unsafe { state.source.give_back(driver, address, size) });
    }

    /// Releases the blocks of one size that have cooled.
    fn sweep_size(&self, state: &mut State, size: usize) {
        let mut blocks = state.cooling.remove(&size).unwrap_or_default();
        for (address, _) in blocks.extract_if(.., |(_, launch)| launch.is_complete()) {
            self.release(state, address, size);
        }
        if !blocks.is_empty() {
            state.cooling.insert(size, blocks);
        }
    }

    fn sweep(&self, state: &mut State) {
        for size in Vec::from_iter(state.cooling.keys().copied()) {
            self.sweep_size(state, size);
        }
    }

    fn trim(&self, state: &mut State) {
        if !self.is_preallocated {
            self.context.clean_up(|driver| state.source.trim(driver));
        }
    }

    /// Gives free memory back to the driver, unless it was preallocated.
    pub fn defragment(&self) {
        let mut state = self.state.lock();
        self.sweep(&mut state);
        self.trim(&mut state);
    }

    pub fn stats(&self) -> MemoryStats {
        let (_entered, mut state) = (self.context.enter(), self.state.lock());
        self.sweep(&mut state);
        state.stats.pool_bytes = state.source.idle(&self.context.driver, state.stats.bytes_in_use);
        state.stats
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        let source = &mut self.state.get_mut().source;
        self.context.clean_up(|driver| source.trim(driver));
    }
}

impl Block {
    /// Says that a launch, which is being issued, touches it.
    pub fn note(&self, launch: &Event) {
        let earlier = std::mem::replace(&mut *self.last_launch.lock(), launch.clone());
        drop(earlier);
    }

    /// The event after which no launch that has been issued touches it.
    pub fn idle(&self) -> Event {
        self.last_launch.lock().clone()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Self { address, size, ref allocator, .. } = *self;
        if size == 0 || allocator.context.process.forked() {
            return;
        }
        let (launch, mut state) = (self.idle(), allocator.state.lock());
        if launch.is_complete() {
            return allocator.release(&mut state, address, size);
        }
        state.cooling.entry(size).or_default().push((address, launch.clone()));
        drop(state);
        let allocator = allocator.clone();
        launch.on_complete(move |_| allocator.sweep_size(&mut allocator.state.lock(), size));
    }
}
