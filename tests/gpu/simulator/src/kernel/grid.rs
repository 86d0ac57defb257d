//! Runs a kernel's threads as fibers, in an order that shows up a missing barrier: blocks from the
//! last to the first, and each warp as far as it can go before the next one starts.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use corosensei::stack::{DefaultStack, Stack};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use cudarc::driver::sys::CUresult::{self, *};

use super::intrinsics::{blockIdx, threadIdx};
use super::shadow::{Shadow, Space};
use super::{Code, Kernel, spoil};
use crate::memory::Access;
use crate::races::Touch;
use crate::world::Fault;

const WARP: usize = 32;
/// The most local memory that a real thread can have.
const STACK_BYTES: usize = 512 << 10;
/// The most static shared memory that a real block can have.
const SHARED_BYTES: usize = 48 << 10;

/// Why a thread has stopped running.
#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    Barrier { line: u32 },
    Shuffle { bits: u64, lane: usize },
    Fault,
    End,
}

type Fiber = Coroutine<u64, Stop, (), DefaultStack>;

/// The lowest and highest bytes that were touched.
#[derive(Clone, Copy)]
struct Span(usize, usize);

impl Span {
    const EMPTY: Self = Self(usize::MAX, 0);

    fn widen(span: &Cell<Self>, start: usize, end: usize) {
        span.set(Self(span.get().0.min(start), span.get().1.max(end)));
    }
}

/// The memory from an argument, or the start of its allocation, up to the next argument.
struct Segment {
    start: usize,
    allocation_end: usize,
    /// What turns the place of a byte into its address on the device.
    to_device: u64,
    /// What was read, and what was written.
    spans: [Cell<Span>; 2],
    is_restricted: bool,
}

/// The launch that is running. There is one at most, since it holds the world.
pub struct Running {
    segments: Vec<Segment>,
    image: Range<usize>,
    shared: Range<usize>,
    shared_written: Cell<Span>,
    shadow: RefCell<Shadow>,
    stack: Cell<(usize, usize)>,
    yielder: Cell<*const Yielder<u64, Stop>>,
    fault: RefCell<Option<Fault>>,
}

static RUNNING: AtomicPtr<Running> = AtomicPtr::new(std::ptr::null_mut());

struct Stacks(Vec<DefaultStack>);

// SAFETY: an idle stack is only memory.
unsafe impl Send for Stacks {}

static STACKS: Mutex<Stacks> = Mutex::new(Stacks(Vec::new()));

impl Running {
    /// The launch of the kernel that is calling.
    pub fn get<'a>() -> &'a Self {
        // SAFETY: kernels run only while `Code::run` has this set, and on its thread.
        unsafe { &*RUNNING.load(Relaxed) }
    }

    /// Lets other threads run, and gives what a shuffle brought.
    pub fn stop(&self, stop: Stop) -> u64 {
        let yielder = self.yielder.get();
        // SAFETY: it is the running fiber's, on whose stack it lives.
        let received = unsafe { &*yielder }.suspend(stop);
        self.yielder.set(yielder);
        received
    }

    /// Ends the launch. The thread is never resumed.
    #[cold]
    pub fn fail(&self, status: CUresult, why: String) {
        self.fault.replace(Some(Fault(status, why)));
        self.stop(Stop::Fault);
    }

    /// Checks a load or store that must be a multiple of `alignment`.
    #[inline(always)]
    pub fn check(&self, start: usize, size: usize, alignment: usize, writes: bool) {
        let Some(space) = self.reach(start, size, alignment, writes) else { return };
        let thread = threadIdx.load(Relaxed);
        let visit = self.shadow.borrow_mut().visit(start..start + size, space, thread, writes);
        if let Err(wrong) = visit {
            self.refuse(CUDA_ERROR_LAUNCH_FAILED, start, size, writes, wrong);
        }
    }

    /// Checks only bounds and alignment. Tells where the access goes, if threads can race there.
    #[inline(always)]
    pub fn reach(
        &self,
        start: usize,
        size: usize,
        alignment: usize,
        writes: bool,
    ) -> Option<Space> {
        let (end, (stack_start, stack_end)) = (start.saturating_add(size), self.stack.get());
        if stack_start <= start && end <= stack_end {
            return None;
        }
        let before = self.segments.partition_point(|segment| segment.start <= start);
        let space = match self.segments[..before].last().filter(|it| end <= it.allocation_end) {
            Some(segment) => {
                Span::widen(&segment.spans[usize::from(writes)], start, end);
                Some(if segment.is_restricted { Space::Restricted } else { Space::Global })
            }
            None if self.shared.start <= start && end <= self.shared.end => {
                if writes {
                    Span::widen(&self.shared_written, start, end);
                }
                Some(Space::Shared)
            }
            None if !writes && self.image.start <= start && end <= self.image.end => None,
            None => {
                self.refuse(CUDA_ERROR_ILLEGAL_ADDRESS, start, size, writes, "is out of bounds");
                None
            }
        };
        if !start.is_multiple_of(alignment) {
            self.refuse(CUDA_ERROR_MISALIGNED_ADDRESS, start, size, writes, "is misaligned");
        }
        space
    }

    #[cold]
    fn refuse(&self, status: CUresult, start: usize, size: usize, writes: bool, wrong: &str) {
        let kind = if writes { "store" } else { "load" };
        self.fail(status, format!("a {kind} of {size} bytes at {start:#x} {wrong}"));
    }
}

struct Thread {
    fiber: Option<Fiber>,
    /// `None` before it starts.
    stop: Option<Stop>,
    stack: (usize, usize),
}

/// What running one block takes.
struct Block<'a> {
    running: &'a Running,
    entry: extern "C" fn(*const usize),
    arguments: *const usize,
    stacks: &'a mut Vec<DefaultStack>,
    threads: Vec<Thread>,
}

impl Block<'_> {
    /// Runs a thread until it stops.
    fn resume(&mut self, at: usize, received: u64) -> Result<(), Fault> {
        let (thread, entry, arguments) = (&mut self.threads[at], self.entry, self.arguments);
        if thread.stop.is_none() {
            let new = || DefaultStack::new(STACK_BYTES).expect("there is memory for a stack");
            let stack = self.stacks.pop().unwrap_or_else(new);
            thread.stack = (stack.limit().get(), stack.base().get());
            thread.fiber = Some(Fiber::with_stack(stack, move |yielder, _| {
                Running::get().yielder.set(yielder);
                entry(arguments);
            }));
        }
        let Some(fiber) = &mut thread.fiber else { return Ok(()) };
        threadIdx.store(at as u32, Relaxed);
        self.running.stack.set(thread.stack);
        thread.stop = Some(match fiber.resume(received) {
            CoroutineResult::Yield(stop) => stop,
            CoroutineResult::Return(()) => {
                self.stacks.extend(thread.fiber.take().map(Fiber::into_stack));
                Stop::End
            }
        });
        match thread.stop {
            Some(Stop::Fault) => Err(self.running.fault.take().expect("it gave its reason")),
            _ => Ok(()),
        }
    }

    /// Runs a warp until each of its threads has ended or is at a barrier.
    fn run_warp(&mut self, lanes: Range<usize>, backwards: bool) -> Result<(), Fault> {
        let mut received = [0; WARP];
        loop {
            for turn in 0..lanes.len() {
                let lane = if backwards { lanes.len() - 1 - turn } else { turn };
                self.resume(lanes.start + lane, received[lane])?;
            }
            let (mut offers, mut count) = ([(0, 0); WARP], 0);
            for (offer, thread) in offers.iter_mut().zip(&self.threads[lanes.clone()]) {
                if let Some(Stop::Shuffle { bits, lane }) = thread.stop {
                    (*offer, count) = ((bits, lane), count + 1);
                }
            }
            match count {
                0 => return Ok(()),
                WARP => received = offers.map(|(_, lane)| offers[lane].0),
                _ => return Err(divergence("only some of a warp's threads reach a shuffle")),
            }
        }
    }

    fn run(&mut self, mut backwards: bool) -> Result<(), Fault> {
        let count = self.threads.len();
        self.threads.iter_mut().for_each(|thread| thread.stop = None);
        self.running.shadow.borrow_mut().start_block();
        loop {
            let warps = count.div_ceil(WARP);
            for turn in 0..warps {
                let first = WARP * if backwards { warps - 1 - turn } else { turn };
                self.run_warp(first..count.min(first + WARP), backwards)?;
            }
            let first = self.threads[0].stop;
            if self.threads.iter().any(|thread| thread.stop != first) {
                return Err(divergence("a block's threads do not all reach the same barrier"));
            }
            if first == Some(Stop::End) {
                return Ok(());
            }
            self.running.shadow.borrow_mut().pass_barrier();
            backwards = !backwards;
        }
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        for mut fiber in self.threads.iter_mut().filter_map(|thread| thread.fiber.take()) {
            // SAFETY: a stopped kernel has nothing to drop.
            unsafe { fiber.force_reset() };
            self.stacks.push(fiber.into_stack());
        }
    }
}

fn divergence(why: &str) -> Fault {
    Fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, why.into())
}

/// The places of a kernel's arguments, and the memory that they lead to.
fn locate(
    kernel: &Kernel,
    arguments: &[u64],
    access: &Access<'_>,
) -> Result<(Vec<usize>, Vec<Segment>), Fault> {
    let (mut places, mut segments) = (Vec::new(), Vec::new());
    for (&argument, &is_restricted) in arguments.iter().zip(&kernel.restricted) {
        // An empty tensor has no memory, and any access to it faults.
        if argument == 0 {
            places.push(0);
            continue;
        }
        let Some((range, bytes)) = access.surroundings(argument) else {
            let why = format!("the argument {argument:#x} is {}", access.explain(argument));
            return Err(Fault(CUDA_ERROR_ILLEGAL_ADDRESS, why));
        };
        let first = bytes.expose_provenance();
        let place = |address: u64| first + (address - range.start) as usize;
        places.push(place(argument));
        let starts = [(first, false), (place(argument), is_restricted)];
        segments.extend(starts.map(|(start, is_restricted)| Segment {
            start,
            is_restricted,
            allocation_end: place(range.end),
            to_device: range.start.wrapping_sub(first as u64),
            spans: [Span::EMPTY; 2].map(Cell::new),
        }));
    }
    segments.sort_by_key(|segment| (segment.start, !segment.is_restricted));
    segments.dedup_by_key(|segment| segment.start);
    Ok((places, segments))
}

impl Code {
    pub fn run(
        &self,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        arguments: &[u64],
        access: &mut Access<'_>,
    ) -> Result<(), Fault> {
        let (places, segments) = locate(kernel, arguments, access)?;
        let running = Running {
            segments,
            image: self.image.clone(),
            shared: self.shared.clone(),
            shared_written: Cell::new(Span::EMPTY),
            shadow: RefCell::default(),
            stack: Cell::default(),
            yielder: Cell::new(std::ptr::null()),
            fault: RefCell::default(),
        };
        RUNNING.store((&raw const running).cast_mut(), Relaxed);
        // SAFETY: `compile` wrote this function for each kernel, and the library outlives its use.
        let entry = unsafe { self.library.get(format!("run_{}", kernel.name)) };
        let entry = *entry.expect("each kernel has an entry");
        let mut stacks = STACKS.lock().expect("a panic here ends the process");
        let threads = (0..threads).map(|_| Thread { fiber: None, stop: None, stack: (0, 0) });
        let (arguments, stacks, threads) = (places.as_ptr(), &mut stacks.0, threads.collect());
        let mut block = Block { running: &running, entry, arguments, stacks, threads };
        for at in (0..blocks).rev() {
            blockIdx.store(at, Relaxed);
            let mut outcome = block.run(at % 2 == 0);
            let Span(start, end) = running.shared_written.replace(Span::EMPTY);
            // SAFETY: it is within the module's shared memory, which the block has done with.
            unsafe { spoil(start..end) };
            if end.saturating_sub(start) > SHARED_BYTES {
                outcome =
                    Err(Fault(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "too much is shared".into()));
            }
            outcome.map_err(|Fault(status, why)| {
                let (name, thread) = (&kernel.name, threadIdx.load(Relaxed));
                Fault(status, format!("{name}, block {at}, thread {thread}: {why}"))
            })?;
        }
        for segment in &running.segments {
            for (span, writes) in segment.spans.iter().zip([false, true]) {
                let Span(start, end) = span.get();
                let address = |place: usize| (place as u64).wrapping_add(segment.to_device);
                if start < end {
                    access.touches.push(Touch { range: address(start)..address(end), writes });
                }
            }
        }
        Ok(())
    }
}
