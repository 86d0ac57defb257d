//! Stable radix sorts of items by their words. Bits that all words share cost nothing.

use ferrule_cpu_base::Isa;

use super::items::{Item, Sorter};
use crate::support::vector::vectorized;

const DIGIT_BITS: u32 = 11;
pub const BUCKETS: usize = 1 << DIGIT_BITS;

/// A count, or a next place, for each value of a digit.
pub type Counts = [u32; BUCKETS];

/// Larger rows are first split by their top digit, so that later passes stay within the cache.
const MOST_BYTES_IN_CACHE: usize = 256 << 10;

/// A field of a word.
#[derive(Clone, Copy)]
pub struct Digit {
    shift: u32,
    mask: usize,
}

impl Digit {
    /// The highest digit of words that differ in these bits.
    pub fn top(varying: u32) -> Self {
        Self { shift: (32 - varying.leading_zeros()).saturating_sub(DIGIT_BITS), mask: BUCKETS - 1 }
    }

    #[inline(always)]
    fn of(self, item: impl Item) -> usize {
        (item.word() >> self.shift) as usize & self.mask & (BUCKETS - 1)
    }

    pub fn count<T: Item>(self, items: &[T], counts: &mut Counts) {
        counts[..=self.mask].fill(0);
        items.iter().for_each(|&item| counts[self.of(item)] += 1);
    }

    /// Moves each item to the next place for its digit.
    ///
    /// # Safety
    /// `to` must have room, which nothing else is using, for as many items after each place as
    /// have that digit.
    pub unsafe fn distribute<T: Item>(self, items: &[T], places: &mut Counts, to: *mut T) {
        for &item in items {
            let place = &mut places[self.of(item)];
            // SAFETY: the caller's promise.
            unsafe { to.add(*place as usize).write(item) };
            *place += 1;
        }
    }

    /// Sorts by this digit, and leaves in `counts` where each bucket ends.
    fn pass<T: Item>(self, from: &[T], to: &mut [T], counts: &mut Counts) {
        assert_eq!(from.len(), to.len());
        self.count(from, counts);
        let mut total = 0;
        for count in &mut counts[..=self.mask] {
            total += std::mem::replace(count, total);
        }
        // SAFETY: the places come from counts of these same items.
        unsafe { self.distribute(from, counts, to.as_mut_ptr()) };
    }
}

/// The bits in which any item's word differs from `word`.
pub fn varying<T: Item>(isa: Isa, items: &[T], word: u32) -> u32 {
    vectorized!(isa, {
        let mut bits = 0;
        for item in items {
            bits |= item.word() ^ word;
        }
        bits
    })
}

/// Sorts items, using `spare` of the same length.
pub fn sort<T: Item>(sorter: &mut Sorter<'_>, items: &mut [T], spare: &mut [T]) {
    let varying = varying(sorter.isa, items, items[0].word());
    if varying == 0 || sorter.cancel.check().is_err() {
        return;
    }
    let (lowest, mut counts) = (varying.trailing_zeros(), [0; BUCKETS]);
    let bits = 32 - varying.leading_zeros() - lowest;
    if size_of_val(items) > MOST_BYTES_IN_CACHE && bits > DIGIT_BITS {
        Digit::top(varying).pass(items, spare, &mut counts);
        let mut start = 0;
        for end in counts.map(|end| end as usize) {
            items[start..end].copy_from_slice(&spare[start..end]);
            sorter.sort(&mut items[start..end], &mut spare[start..end]);
            start = end;
        }
        return;
    }
    let passes = bits.div_ceil(if items.len() < BUCKETS { 8 } else { DIGIT_BITS });
    let width = bits.div_ceil(passes);
    let (mut from, mut to) = (items, spare);
    for pass in 0..passes {
        Digit { shift: lowest + pass * width, mask: (1 << width) - 1 }.pass(from, to, &mut counts);
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}
