//! Best fit with coalescing, over regions that something else provides.

use std::collections::{BTreeMap, BTreeSet};

/// What every piece starts at a multiple of. cuBLASLt's workspace needs this much.
pub(crate) const GRAIN: usize = 256;
/// The driver maps memory in pages of this size.
const PAGE: usize = 2 << 20;
/// Regions double until they are this large.
const LARGEST_STEP: usize = 1 << 30;

#[derive(Default)]
pub(super) struct Arena {
    regions: BTreeMap<u64, usize>,
    /// The free pieces, by address and by size. None spans two regions, and none is beside another.
    free: BTreeMap<u64, usize>,
    by_size: BTreeSet<(usize, u64)>,
    /// The size of all the regions, and of all the free pieces.
    pub reserved: usize,
    pub idle: usize,
}

impl Arena {
    /// The sizes to try for a new region that has `size` bytes, of which `room` are allowed.
    pub fn growth(&self, size: usize, room: usize) -> impl Iterator<Item = usize> + use<> {
        let generous = size.max(self.reserved.min(LARGEST_STEP)).next_multiple_of(PAGE);
        let least = size.next_multiple_of(GRAIN);
        [generous.min(room / GRAIN * GRAIN), least].into_iter().filter(move |_| least <= room)
    }

    pub fn add_region(&mut self, start: u64, size: usize) {
        self.regions.insert(start, size);
        self.reserved += size;
        self.insert(start, size);
    }

    /// Gives up the regions that are wholly free.
    pub fn drain_idle_regions(&mut self) -> Vec<u64> {
        let is_idle = |start: &u64, size: &mut usize| self.free.get(start) == Some(size);
        let idle: Vec<_> = self.regions.extract_if(.., is_idle).collect();
        for &(start, size) in &idle {
            self.remove(start, size);
            self.reserved -= size;
        }
        idle.into_iter().map(|(start, _)| start).collect()
    }

    pub fn take(&mut self, size: usize) -> Option<u64> {
        let size = size.checked_next_multiple_of(GRAIN)?;
        let &(found, start) = self.by_size.range((size, 0)..).next()?;
        self.remove(start, found);
        if found > size {
            self.insert(start + size as u64, found - size);
        }
        Some(start)
    }

    pub fn give_back(&mut self, mut start: u64, size: usize) {
        let mut end = start + size.next_multiple_of(GRAIN) as u64;
        if let Some(&after) = self.free.get(&end).filter(|_| !self.regions.contains_key(&end)) {
            self.remove(end, after);
            end += after as u64;
        }
        if let Some((&before, &length)) = self.free.range(..start).next_back()
            && before + length as u64 == start
            && !self.regions.contains_key(&start)
        {
            self.remove(before, length);
            start = before;
        }
        self.insert(start, (end - start) as usize);
    }

    fn insert(&mut self, start: u64, size: usize) {
        self.free.insert(start, size);
        self.by_size.insert((size, start));
        self.idle += size;
    }

    fn remove(&mut self, start: u64, size: usize) {
        self.free.remove(&start);
        self.by_size.remove(&(size, start));
        self.idle -= size;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_never_overlap_and_join_again_within_their_regions() {
        const REGION: u64 = 1 << 16;
        let (mut arena, mut random) = (Arena::default(), fastrand::Rng::with_seed(1));
        // The regions touch, as the driver's may.
        (1..4).for_each(|at| arena.add_region(at * REGION, REGION as usize));
        let mut taken = Vec::<(u64, usize)>::new();
        for _ in 0..5000 {
            let size = random.usize(1..20_000);
            if random.bool() && !taken.is_empty() {
                let (start, size) = taken.swap_remove(random.usize(..taken.len()));
                arena.give_back(start, size);
            } else if let Some(start) = arena.take(size) {
                let end = start + size as u64;
                assert!(start.is_multiple_of(GRAIN as u64) && start / REGION == (end - 1) / REGION);
                assert!(taken.iter().all(|&(at, length)| end <= at || at + length as u64 <= start));
                taken.push((start, size));
            }
        }
        taken.into_iter().for_each(|(start, size)| arena.give_back(start, size));
        assert_eq!(arena.drain_idle_regions(), [REGION, 2 * REGION, 3 * REGION]);
        assert_eq!((arena.reserved, arena.idle), (0, 0));
    }

    #[test]
    fn the_smallest_piece_that_fits_is_chosen() {
        let mut arena = Arena::default();
        for (start, size) in [(0x10000, 4096), (0x20000, 1024), (0x30000, 512)] {
            arena.add_region(start, size);
        }
        assert_eq!(
            [600, 600, 5000].map(|size| arena.take(size)),
            [Some(0x20000), Some(0x10000), None]
        );
    }
}
