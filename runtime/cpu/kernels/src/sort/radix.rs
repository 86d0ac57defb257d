//! Stable radix sorts of items by their words. Bits that all words share cost nothing.

use ferrule_cpu_base::Isa;

use super::items::{Item, Sorter};
use crate::support::vector::{CACHE_LINE, prefetch_line, vectorized};

const DIGIT_BITS: u32 = 11;
pub const BUCKETS: usize = 1 << DIGIT_BITS;

/// A count, or a next place, for each value of a digit.
pub type Counts = [u32; BUCKETS];

/// Larger rows are first split by their top digit, so that later passes stay within the cache.
const MOST_BYTES_IN_CACHE: usize = 128 << 10;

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
        in_eights(
            items,
            #[inline(always)]
            |item| counts[self.of(item)] += 1,
        );
    }

    /// Moves each item to the next place for its digit.
    ///
    /// # Safety
    /// `to` must have room, which nothing else is using, for as many items after each place as
    /// have that digit.
    pub unsafe fn distribute<T: Item>(self, items: &[T], places: &mut Counts, to: *mut T) {
        in_eights(
            items,
            #[inline(always)]
            |item| {
                let place = &mut places[self.of(item)];
                // SAFETY: the caller's promise.
                unsafe { to.add(*place as usize).write(item) };
                *place += 1;
                prefetch_line(
                    to.wrapping_add(*place as usize).cast::<u8>().wrapping_add(CACHE_LINE),
                );
            },
        );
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

/// Loads items ahead of the stores that `visit` makes, which a load might otherwise wait for.
#[inline(always)]
fn in_eights<T: Copy>(items: &[T], mut visit: impl FnMut(T)) {
    let (blocks, rest) = items.as_chunks::<8>();
    for block in blocks {
        // SAFETY: a reference is valid to read.
        block
            .each_ref()
            .map(|item| unsafe { std::ptr::read_volatile(item) })
            .into_iter()
            .for_each(&mut visit);
    }
    rest.iter().copied().for_each(visit);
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

/// The bits from the lowest that varies to the highest.
fn span(varying: u32) -> u32 {
    (32 - varying.leading_zeros()).saturating_sub(varying.trailing_zeros())
}

/// The passes that items take if their words differ in these bits.
pub fn passes(length: usize, varying: u32) -> u32 {
    span(varying).div_ceil(if length < BUCKETS { 8 } else { DIGIT_BITS })
}

/// Sorts items whose words differ in `varying`, using `spare` of the same length.
pub fn sort<T: Item>(sorter: &mut Sorter<'_>, items: &mut [T], spare: &mut [T], varying: u32) {
    if varying == 0 || sorter.cancel.check().is_err() {
        return;
    }
    let (lowest, bits, mut counts) = (varying.trailing_zeros(), span(varying), [0; BUCKETS]);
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
    let passes = passes(items.len(), varying);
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
