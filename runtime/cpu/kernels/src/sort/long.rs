//! Sorting one long row on all threads: split it by its top digit, then sort the buckets.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Target};

use super::items::{Item, Sorter};
use super::key::Word;
use super::radix::{self, BUCKETS, Counts, Digit};
use super::rows::{Order, Rows, Tensors, break_ties, load};
use crate::support::tasks::{Tasks, nanoseconds, whole_lines};

/// Shorter rows are not worth splitting.
pub const SHORTEST: usize = 1 << 14;

pub struct LongRow {
    length: usize,
    chunks: usize,
    /// The passes over the row's chunks.
    passes: Tasks,
    /// The sorts of the buckets that start within ranges of the row.
    buckets: Tasks,
    /// The size of each of two lists of items, which follow the threads' scratch.
    list_bytes: usize,
}

impl LongRow {
    pub fn new(rows: &Rows, cost: u64, target: Target) -> Self {
        let length = rows.length;
        let chunks = target.threads.min(length / (2 * BUCKETS)).max(length >> 22);
        Self {
            length,
            chunks,
            passes: Tasks::new(chunks, nanoseconds(length, 1.0), target),
            buckets: Tasks::new(length, cost, target).with_scratch(Sorter::scratch_bytes(length)),
            list_bytes: whole_lines(length * rows.item_size()),
        }
    }

    pub fn scratch_bytes(&self) -> usize {
        self.buckets.scratch_bytes() + 2 * self.list_bytes + self.chunks * size_of::<Counts>()
    }

    /// Sorts the row that starts at element `start`.
    ///
    /// # Safety
    /// The call must be for the rows that this was planned with.
    pub unsafe fn sort(&self, call: &Call<'_>, rows: &Rows, start: usize) -> Result<()> {
        let tensors = Tensors { operands: call.inputs, results: call.outputs };
        // SAFETY: each bucket has its own part of the results, and holds positions within the row.
        unsafe {
            match &rows.order {
                Order::Values(word) => {
                    let (words, shared) = (std::slice::from_ref(word), AtomicBool::new(false));
                    self.by_buckets(
                        call,
                        rows,
                        words,
                        start,
                        &|_, _, at, items: &mut [u32], _| {
                            if word.restore(rows.isa, items, call.outputs[0], start + at) {
                                shared.store(true, Relaxed);
                            }
                        },
                    )?;
                    if shared.into_inner() {
                        let sorted = &*self.list::<u32>(call, 1, 0..self.length);
                        word.mend(sorted, call.inputs[0], call.outputs[0], start);
                    }
                    Ok(())
                }
                Order::Keys(words) => {
                    self.by_buckets(call, rows, words, start, &|sorter, rest, at, items, spare| {
                        break_ties(sorter, rest, call.inputs, start, items, spare);
                        rows.follow(tensors, start, start + at, items);
                    })
                }
                Order::General(_) => unreachable!("only words have digits"),
            }
        }
    }

    unsafe fn by_buckets<T: Item>(
        &self,
        call: &Call<'_>,
        rows: &Rows,
        mut words: &[Word],
        start: usize,
        finish: &Finish<'_, T>,
    ) -> Result<()> {
        let each_chunk = |work: &dyn Fn(usize, usize, &mut [T])| {
            let edge = |chunk: usize| chunk * self.length / self.chunks;
            // SAFETY: each chunk has its own items and counts, and places that no other has.
            unsafe {
                self.passes.run(call, &|chunks, _| {
                    for chunk in chunks {
                        let items = &mut *self.list(call, 0, edge(chunk)..edge(chunk + 1));
                        work(chunk, edge(chunk), items);
                    }
                })
            }
        };
        // SAFETY: the lists and counts lie within the scratch, and tasks use disjoint parts of them.
        unsafe {
            let mut varying = 0;
            while let (0, [word, rest @ ..]) = (varying, words) {
                let (mut first, bits) = ([0_u32], AtomicU32::new(0));
                load(rows.isa, word, call.inputs, start, 0, &mut first);
                each_chunk(&|_, at, items| {
                    load(rows.isa, word, call.inputs, start, at, items);
                    bits.fetch_or(radix::varying(rows.isa, items, first[0]), Relaxed);
                })?;
                (varying, words) = (bits.into_inner(), rest);
            }

            let digit = Digit::top(varying);
            let counts = self.list::<Counts>(call, 2, 0..self.chunks).cast::<Counts>();
            each_chunk(&|chunk, _, items| digit.count(items, &mut *counts.add(chunk)))?;
            let (mut edges, mut total) = ([0; BUCKETS + 1], 0);
            for bucket in 0..BUCKETS {
                for chunk in 0..self.chunks {
                    total += std::mem::replace(&mut (*counts.add(chunk))[bucket], total);
                }
                edges[bucket + 1] = total as usize;
            }
            let split = self.list::<T>(call, 1, 0..0).cast();
            each_chunk(&|chunk, _, items| digit.distribute(items, &mut *counts.add(chunk), split))?;

            self.buckets.run(call, &|range, scratch| {
                let sorter = &mut Sorter::new(rows.isa, self.length, scratch, call.cancel);
                for bucket in edges.windows(2).map(|ends| ends[0]..ends[1]) {
                    if range.contains(&bucket.start) && !bucket.is_empty() {
                        let items = &mut *self.list(call, 1, bucket.clone());
                        let spare = &mut *self.list(call, 0, bucket.clone());
                        sorter.sort(items, spare);
                        finish(sorter, words, bucket.start, items, spare);
                    }
                }
            })
        }
    }

    /// Part of one of the lists in the scratch.
    fn list<T>(&self, call: &Call<'_>, list: usize, part: Range<usize>) -> *mut [T] {
        let start =
            call.scratch.wrapping_add(self.buckets.scratch_bytes() + list * self.list_bytes);
        std::ptr::slice_from_raw_parts_mut(start.cast::<T>().wrapping_add(part.start), part.len())
    }
}

/// Takes a sorted bucket: the words that it is not yet sorted by, where it starts in the row, its
/// items, and as many spare ones.
type Finish<'a, T> = dyn Fn(&mut Sorter<'_>, &[Word], usize, &mut [T], &mut [T]) + 'a;
