//! Allocations, and the checked way to their bytes.

use std::alloc::{Layout, alloc, dealloc};
use std::collections::BTreeMap;
use std::ops::Range;

use cudarc::driver::sys::CUresult::CUDA_ERROR_ILLEGAL_ADDRESS;

use crate::races::Touch;
use crate::world::{Fault, Handle};

/// What the driver promises of every allocation.
const ALIGNMENT: usize = 256;
/// Device addresses start beyond any that the host can map, and are never used twice.
const FIRST_ADDRESS: u64 = 1 << 54;
const GAP: u64 = 1 << 20;
/// As floats of any width these bytes are NaN, and as indices they are far out of range.
pub const GARBAGE: u8 = 0xff;
/// Beyond this much of an allocation, pages are left untouched, so that a large one is cheap.
const GARBAGE_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pooled(Handle),
    Pinned,
}

pub struct Allocation {
    pub device: usize,
    pub kind: Kind,
    pub size: usize,
    bytes: *mut u8,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Allocation {}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, ALIGNMENT).expect("the size is below the device's")
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout.
        unsafe { dealloc(self.bytes, layout(self.size)) };
    }
}

/// Every allocation, by its address.
#[derive(Default)]
pub struct Heap {
    pub allocations: BTreeMap<u64, Allocation>,
    handed_out: u64,
}

impl Heap {
    /// Allocates at least one byte.
    pub fn allocate(&mut self, device: usize, kind: Kind, size: usize) -> Option<u64> {
        assert!(size > 0);
        // SAFETY: the size is not zero, and no more than it is written.
        let bytes = unsafe {
            let bytes = std::ptr::NonNull::new(alloc(layout(size)))?.as_ptr();
            bytes.write_bytes(GARBAGE, size.min(GARBAGE_BYTES));
            bytes
        };
        let address = match kind {
            Kind::Pinned => bytes.expose_provenance() as u64,
            _ => FIRST_ADDRESS + self.handed_out,
        };
        self.handed_out += (size as u64).next_multiple_of(GAP) + GAP;
        self.allocations.insert(address, Allocation { device, kind, size, bytes });
        Some(address)
    }

    /// The allocation that has all of these bytes, and its address.
    pub fn find(&self, address: u64, length: usize) -> Option<(u64, &Allocation)> {
        let (&start, found) = self.allocations.range(..=address).next_back()?;
        ((address - start) as usize <= found.size.checked_sub(length)?).then_some((start, found))
    }

    /// The total size of the allocations that `counts` picks.
    pub fn total(&self, counts: impl Fn(&Allocation) -> bool) -> usize {
        self.allocations.values().filter(|each| counts(each)).map(|each| each.size).sum()
    }
}

/// One piece of work's way to memory, which notes all that it touches.
pub struct Access<'a> {
    pub heap: &'a mut Heap,
    pub device: usize,
    pub touches: Vec<Touch>,
}

impl Access<'_> {
    /// The allocation around `address` that the work's device can reach: its addresses, and the
    /// place of its first byte.
    pub fn surroundings(&self, address: u64) -> Option<(Range<u64>, *mut u8)> {
        let (start, found) = self.heap.find(address, 0)?;
        (found.kind == Kind::Pinned || found.device == self.device)
            .then_some((start..start + found.size as u64, found.bytes))
    }

    fn touch(&mut self, address: u64, length: usize, writes: bool) -> Result<*mut u8, Fault> {
        let within = |(range, _): &(Range<u64>, _)| length as u64 <= range.end - address;
        let Some((range, bytes)) = self.surroundings(address).filter(within) else {
            let why = format!("{length} bytes at {address:#x} are {}", self.explain(address));
            return Err(Fault(CUDA_ERROR_ILLEGAL_ADDRESS, why));
        };
        self.touches.push(Touch { range: address..address + length as u64, writes });
        Ok(bytes.wrapping_add((address - range.start) as usize))
    }

    /// What is wrong with an access that starts at `address`.
    pub fn explain(&self, address: u64) -> &'static str {
        let near = self.heap.allocations.range(..=address).next_back();
        match near.filter(|&(start, near)| address - start < near.size as u64 + GAP) {
            Some((_, near)) if near.device != self.device => "on another device",
            Some(_) => "out of bounds",
            None => "not allocated: a use after free",
        }
    }

    pub fn read(&mut self, address: u64, length: usize) -> Result<Vec<u8>, Fault> {
        let bytes = self.touch(address, length, false)?;
        // SAFETY: they lie within an allocation.
        Ok(unsafe { std::slice::from_raw_parts(bytes, length) }.to_vec())
    }

    pub fn write(&mut self, address: u64, length: usize) -> Result<&mut [u8], Fault> {
        let bytes = self.touch(address, length, true)?;
        // SAFETY: they lie within an allocation, and the heap is borrowed for as long as they are.
        Ok(unsafe { std::slice::from_raw_parts_mut(bytes, length) })
    }
}
