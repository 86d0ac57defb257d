//! Ordering contiguous rows on one thread.

use std::ops::Range;

use ferrule_cpu_base::{Call, Isa};
use smallvec::SmallVec;

use super::items::{Item, Sorter};
use super::key::Word;
use super::merge;
use crate::support::region::Callee;
use crate::support::tasks::whole_lines;
use crate::support::vector::{NEAR_BYTES, vectorized};
use crate::support::{by_size, pick_elements};

/// How rows are put in order.
pub enum Order {
    /// The one operand is its own key, so its words are sorted alone and then decoded.
    Values(Word),
    /// Positions are sorted by these words, and the operands then follow them.
    Keys(Vec<Word>),
    /// Positions are sorted by calling the comparator.
    General(Callee),
}

/// What is done to each row.
pub struct Rows {
    pub order: Order,
    pub length: usize,
    /// The length of the results' rows.
    pub keep: usize,
    /// The element size of each operand. One more result than that gets the positions, as `i32`.
    pub sizes: SmallVec<[usize; 4]>,
    pub isa: Isa,
}

/// Tensors of contiguous rows.
#[derive(Clone, Copy)]
pub struct Tensors<'a> {
    pub operands: &'a [*const u8],
    pub results: &'a [*mut u8],
}

impl Rows {
    pub fn item_size(&self) -> usize {
        if matches!(self.order, Order::Values(_)) { 4 } else { 8 }
    }

    /// The scratch for ordering this many rows at once.
    pub fn scratch_bytes(&self, rows: usize) -> usize {
        let items = whole_lines((rows + 1) * self.length * self.item_size());
        whole_lines(Sorter::scratch_bytes(self.length)) + items
    }

    /// Fills a range of the results' rows.
    ///
    /// # Safety
    /// The tensors must have such rows, and `scratch` must be [`scratch_bytes`] for them.
    ///
    /// [`scratch_bytes`]: Self::scratch_bytes
    pub unsafe fn sort(
        &self,
        call: &Call<'_>,
        tensors: Tensors<'_>,
        rows: Range<usize>,
        scratch: *mut u8,
    ) {
        let (isa, length, start) = (self.isa, self.length, rows.start * self.length);
        // SAFETY: the caller's promise. Every item holds a position within its row.
        unsafe {
            let sorter = &mut Sorter::new(isa, length, scratch, call.cancel);
            let room = scratch.add(whole_lines(Sorter::scratch_bytes(length)));
            match &self.order {
                Order::Values(word) => {
                    let (items, spare) = self.lists::<u32>(room, rows.len());
                    load(isa, word, tensors.operands, start, 0, items);
                    sorter.sort_rows(items, spare, length);
                    let (operand, result) = (tensors.operands[0], tensors.results[0]);
                    if word.restore(isa, items, result, start) {
                        for (row, words) in rows.zip(items.chunks_exact(length)) {
                            word.mend(words, operand, result, row * length);
                        }
                    }
                }
                Order::Keys(words) if self.groups() <= length / 4 => {
                    for row in rows {
                        let (items, spare) = self.lists::<u64>(room, 1);
                        let count = self.shortlist(&words[0], tensors, row * length, items, spare);
                        let (items, spare) = (&mut items[..count], &mut spare[..count]);
                        sorter.sort(items, spare);
                        break_ties(
                            sorter,
                            &words[1..],
                            tensors.operands,
                            row * length,
                            items,
                            spare,
                        );
                        self.follow(tensors, row * length, row * self.keep, &items[..self.keep]);
                    }
                }
                Order::Keys(words) => {
                    // Positions count from the first row, so that all rows are handled at once.
                    let (items, spare) = self.lists::<u64>(room, rows.len());
                    load(isa, &words[0], tensors.operands, start, 0, items);
                    sorter.sort_rows(items, spare, length);
                    if words.len() > 1 {
                        for row in items.chunks_exact_mut(length) {
                            break_ties(sorter, &words[1..], tensors.operands, start, row, spare);
                        }
                    }
                    self.follow_rows(tensors, rows, items);
                }
                Order::General(callee) => {
                    let (items, spare) = self.lists::<u64>(room, rows.len());
                    let mut frame = callee.frame(call);
                    items.iter_mut().zip(0..).for_each(|(item, position)| *item = position);
                    for row in items.chunks_exact_mut(length) {
                        merge::sort(row, spare, call.cancel, &mut |a, b| {
                            frame.compare(tensors.operands, start + a as usize, start + b as usize)
                        });
                    }
                    self.follow_rows(tensors, rows, items);
                }
            }
        }
    }

    /// Items for some rows, and spare ones for one.
    unsafe fn lists<'a, T>(&self, room: *mut u8, rows: usize) -> (&'a mut [T], &'a mut [T]) {
        // SAFETY: `scratch_bytes` allows for these.
        unsafe { std::slice::from_raw_parts_mut(room.cast(), (rows + 1) * self.length) }
            .split_at_mut(rows * self.length)
    }

    /// The groups whose leaders set the bar for a shortlist.
    pub fn groups(&self) -> usize {
        (2 * self.keep).next_multiple_of(8)
    }

    /// Lists, in order of position, items among which are the row's first `keep`.
    ///
    /// The row is dealt into groups. At least `keep` items are as good as the leader of that rank,
    /// and seldom many more.
    unsafe fn shortlist(
        &self,
        word: &Word,
        tensors: Tensors<'_>,
        start: usize,
        items: &mut [u64],
        spare: &mut [u64],
    ) -> usize {
        // SAFETY: any bits are a `u32`, and the caller vouches for the row.
        let (words, leaders) = unsafe {
            let (words, leaders) = spare.align_to_mut::<u32>().1.split_at_mut(self.length);
            load(self.isa, word, tensors.operands, start, 0, words);
            (&*words, &mut leaders[..self.groups()])
        };
        vectorized!(self.isa, {
            let dealt = leaders.len();
            for (group, leaders) in leaders.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                let (mut best, mut at) = ([u32::MAX; 8], 8 * group);
                while let Some(round) = words.get(at..at + 8) {
                    for lane in 0..8 {
                        best[lane] = best[lane].min(round[lane]);
                    }
                    at += dealt;
                }
                *leaders = best;
            }
            let bar = nth(leaders, self.keep - 1);
            let mut count = 0;
            let mut sift = |first: usize, words: &[u32]| {
                for (at, &word) in words.iter().enumerate() {
                    items[count] = u64::new(word, first + at);
                    count += usize::from(word <= bar);
                }
            };
            let (blocks, rest) = words.as_chunks::<16>();
            for (index, block) in blocks.iter().enumerate() {
                if block.iter().fold(false, |any, &word| any | (word <= bar)) {
                    sift(16 * index, block);
                }
            }
            sift(16 * blocks.len(), rest);
            count
        })
    }

    /// Writes whole rows, whose items count their positions from the first of them.
    unsafe fn follow_rows(&self, tensors: Tensors<'_>, rows: Range<usize>, items: &mut [u64]) {
        let start = rows.start * self.length;
        // SAFETY: the caller vouches for the rows.
        unsafe {
            if tensors.results.len() == self.sizes.len() {
                return self.follow(tensors, start, start, items);
            }
            for (row, items) in rows.zip(items.chunks_exact_mut(self.length)) {
                let (items, first) = (&mut items[..self.keep], row * self.length);
                items.iter_mut().for_each(|item| *item -= (first - start) as u64);
                self.follow(tensors, first, row * self.keep, items);
            }
        }
    }

    /// Writes the results from `to` on, with the elements at the items' positions after `from`.
    ///
    /// # Safety
    /// All those elements must lie within the tensors.
    pub unsafe fn follow(&self, tensors: Tensors<'_>, from: usize, to: usize, items: &[u64]) {
        // SAFETY: the caller's promise.
        unsafe {
            for ((&size, operand), result) in
                self.sizes.iter().zip(tensors.operands).zip(tensors.results)
            {
                by_size!(size, Word => {
                    let (from, to) = (operand.cast::<Word>().add(from), result.cast::<Word>().add(to));
                    pick_elements(to, from, items, self.length * size > NEAR_BYTES, |item| item as u32 as usize);
                });
            }
            if let Some(positions) = tensors.results.get(self.sizes.len()) {
                for (at, &item) in items.iter().enumerate() {
                    *positions.cast::<u32>().add(to + at) = item as u32;
                }
            }
        }
    }
}

/// The word that a sort would put at `rank`, among a multiple of 8.
#[inline(always)]
fn nth(words: &mut [u32], rank: usize) -> u32 {
    if words.len() > 96 {
        return *words.select_nth_unstable(rank).1;
    }
    // For few words, comparing all with all costs less than the branches that it saves.
    let mut found = 0;
    for block in words.as_chunks::<8>().0 {
        let mut below = [0; 8];
        for &other in &*words {
            for lane in 0..8 {
                below[lane] += u32::from(other < block[lane]);
            }
        }
        for lane in 0..8 {
            found = found.max(if below[lane] <= rank as u32 { block[lane] } else { 0 });
        }
    }
    found
}

/// Makes items of consecutive elements, from position `first` of the row at `start`.
///
/// # Safety
/// The word's operand must hold those elements.
pub unsafe fn load<T: Item>(
    isa: Isa,
    word: &Word,
    operands: &[*const u8],
    start: usize,
    first: usize,
    items: &mut [T],
) {
    let store = move |index, item: &mut T, word| *item = T::new(word, first + index);
    // SAFETY: the caller's promise.
    unsafe { word.read(isa, operands, items, move |index, _| start + first + index, store) }
}

/// Sorts each run of items with equal words by the words that follow.
///
/// # Safety
/// The operands must hold an element at each item's position after `start`.
pub unsafe fn break_ties(
    sorter: &mut Sorter<'_>,
    words: &[Word],
    operands: &[*const u8],
    start: usize,
    items: &mut [u64],
    spare: &mut [u64],
) {
    let Some((word, rest)) = words.split_first() else { return };
    for tied in items.chunk_by_mut(|a, b| a.word() == b.word()).filter(|tied| tied.len() > 1) {
        let position = |item: &u64| *item as u32 as usize;
        let store = |_, item: &mut u64, word| *item = u64::new(word, position(item));
        // SAFETY: the caller's promise; sorting keeps the positions.
        unsafe {
            word.read(sorter.isa, operands, tied, |_, item| start + position(item), store);
            sorter.sort(tied, &mut spare[..tied.len()]);
            break_ties(sorter, rest, operands, start, tied, spare);
        }
    }
}
