//! Blocks of memory that one process fills and another then uses in place.
//!
//! A segment's first page says who has it. The receiver gives it back by writing there, with no
//! message, and both keep it mapped: fresh pages cost several times the copy that fills them.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use ferrule_core::sync::Mutex;

use crate::os::{self, Mapping};

const FREE: u64 = 0;
const LENT: u64 = 1;
/// A forked child may be reading it, so it must never be filled again.
const SPOILT: u64 = 2;

/// A lender that needs a new segment keeps this much idle, beyond the size of that one.
const IDLE_ALLOWANCE: usize = 128 << 20;
/// How many calls of [`Lender::age`] an idle segment outlasts.
const IDLE_AGES: u32 = 3;

#[repr(C)]
struct Header {
    number: AtomicU64,
    state: AtomicU64,
}

pub(crate) struct Segment {
    memory: Mapping,
    page: usize,
    capacity: usize,
}

impl Segment {
    pub(crate) fn open(file: &OwnedFd) -> io::Result<Self> {
        let (size, page) = (os::file_size(file)?, os::page_size());
        let capacity = size.checked_sub(page).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { memory: Mapping::new(file, &[(0, size)])?, page, capacity })
    }

    fn header(&self) -> &Header {
        // SAFETY: the first page is mapped, and the header consists of atomics alone.
        unsafe { &*self.memory.start().cast() }
    }

    pub(crate) fn number(&self) -> u64 {
        self.header().number.load(Ordering::Acquire)
    }

    fn state(&self) -> u64 {
        self.header().state.load(Ordering::Acquire)
    }
}

/// The sole use of the start of a segment. Dropping it gives the segment back to its lender.
pub struct Lease {
    segment: Arc<Segment>,
    length: usize,
    is_passed_on: AtomicBool,
    forks: u64,
}

impl Lease {
    pub(crate) fn new(segment: Arc<Segment>, length: usize) -> Option<Self> {
        let fits = length <= segment.capacity;
        fits.then(|| Self { segment, length, is_passed_on: false.into(), forks: os::forks() })
    }

    /// The bytes, which start on a page.
    pub fn memory(&self) -> *mut [u8] {
        let start = self.segment.memory.start().wrapping_add(self.segment.page);
        std::ptr::slice_from_raw_parts_mut(start, self.length)
    }

    /// Makes the bytes the peer's, which is to be told this number, for [`crate::Link::borrow`].
    pub fn pass_on(&self) -> u64 {
        self.is_passed_on.store(true, Ordering::Relaxed);
        self.segment.number()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if !*self.is_passed_on.get_mut() {
            let state = if self.forks == os::forks() { FREE } else { SPOILT };
            self.segment.header().state.store(state, Ordering::Release);
        }
    }
}

#[derive(Default)]
struct Stock {
    /// Each with how long it has been idle.
    segments: Vec<(Arc<Segment>, u32)>,
    made: u64,
    retired: Vec<Arc<Segment>>,
}

impl Stock {
    fn retire(&mut self, mut is_surplus: impl FnMut(&Segment, &mut u32) -> bool) {
        let surplus = self.segments.extract_if(.., |(segment, age)| match segment.state() {
            LENT => false,
            FREE => is_surplus(segment, age),
            _ => true,
        });
        self.retired.extend(surplus.map(|(segment, _)| segment));
    }
}

/// The segments that this process fills for one peer.
#[derive(Default)]
pub struct Lender(Mutex<Stock>);

impl Lender {
    /// A process may have only some 65,000 mappings, and its peers each add this many at most.
    pub const MOST_SEGMENTS: usize = 1024;

    /// Memory with any contents, if some can be had. A new segment goes to `offer` first, which is
    /// [`crate::Link::offer`].
    pub fn lend(&self, length: usize, offer: impl FnOnce(&OwnedFd) -> bool) -> Option<Lease> {
        // Eight capacities to each doubling, so that near lengths share segments.
        let step = (length.checked_next_power_of_two()? / 16).max(os::page_size());
        let capacity = length.checked_next_multiple_of(step)?;
        let mut stock = self.0.lock();
        let near = capacity..=capacity + capacity / 4;
        let suits = |segment: &Segment| near.contains(&segment.capacity) && segment.state() == FREE;
        if let Some((segment, age)) = stock.segments.iter_mut().find(|each| suits(&each.0)) {
            *age = 0;
            segment.header().state.store(LENT, Ordering::Relaxed);
            return Lease::new(segment.clone(), length);
        }
        let (mut idle, is_full) = (0, stock.segments.len() >= Self::MOST_SEGMENTS);
        stock.retire(|segment, _| {
            idle += segment.capacity;
            is_full || idle > IDLE_ALLOWANCE + capacity
        });
        if stock.segments.len() >= Self::MOST_SEGMENTS {
            return None;
        }
        stock.made += 1;
        let number = stock.made;
        drop(stock);

        let file = os::memory_file(os::page_size() + capacity).ok()?;
        let segment = Arc::new(Segment::open(&file).ok()?);
        segment.header().state.store(LENT, Ordering::Relaxed);
        segment.header().number.store(number, Ordering::Release);
        offer(&file).then(|| self.0.lock().segments.push((segment.clone(), 0)))?;
        Lease::new(segment, length)
    }

    /// Retires the segments that have been idle for the last few calls of this.
    pub fn age(&self) {
        self.0.lock().retire(|_, age| {
            *age += 1;
            *age > IDLE_AGES
        });
    }

    /// Unmaps the retired segments, and gives the numbers that the peer is to
    /// [`forget`](crate::Link::forget).
    pub fn take_retired(&self) -> Vec<u64> {
        let retired = std::mem::take(&mut self.0.lock().retired);
        retired.into_iter().map(|segment| segment.number()).collect()
    }
}
