//! Counter-based random bits, laid out as XLA lays them out.
//!
//! Both generators are from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".

use std::ops::Range;

use ferrule_core::Result;
use ferrule_cpu_base::{Call, Isa, Kernel};
use ferrule_ir::op::RngAlgorithm;
use ferrule_ir::{ElementType, Shape};

use crate::support::convert::truncate;
use crate::support::tasks::{Tasks, blocks, nanoseconds};
use crate::support::vector::vectorized;
use crate::support::{Planner, copy_element};

/// Counters are encrypted this many at a time.
const BATCH: usize = 128;

/// Where the words that each counter gives go.
#[derive(Clone, Copy)]
enum Layout {
    /// Philox's four words, one after the other.
    Philox,
    /// Threefry's two words, one after the other.
    ThreeFryPairs,
    /// Threefry's two words go to neighbouring positions along an axis, whose size may be odd.
    ThreeFrySplit { size: usize, inner: usize },
}

struct Generator {
    layout: Layout,
    counters: usize,
    /// The 32-bit words of the output. A narrow element takes the low bits of a whole word.
    words: usize,
    element: ElementType,
    state_words: usize,
    isa: Isa,
    tasks: Tasks,
}

pub fn plan(planner: &Planner<'_>, algorithm: RngAlgorithm) -> Result<Box<dyn Kernel>> {
    let (state, output) = (planner.operand(0), planner.result(1));
    let (element, state_words) = (output.element(), state.element_count());
    let words = output.element_count().saturating_mul(element.size().div_ceil(4));
    let (layout, counters) = match algorithm {
        RngAlgorithm::Default | RngAlgorithm::Philox => (Layout::Philox, words.div_ceil(4)),
        RngAlgorithm::ThreeFry if element.size() == 8 || words <= 1 => {
            (Layout::ThreeFryPairs, words.div_ceil(2))
        }
        RngAlgorithm::ThreeFry => split(output),
    };
    let tasks = Tasks::new(counters, nanoseconds(words, 0.8), planner.target);
    let isa = planner.target.isa;
    Ok(Box::new(Generator { layout, counters, words, element, state_words, isa, tasks }))
}

/// Halves the first axis of even size, or else the first of the longest.
fn split(output: &Shape) -> (Layout, usize) {
    let dims = output.dims();
    let longest = || dims.iter().position(|size| Some(size) == dims.iter().max());
    let axis = dims.iter().position(|size| size % 2 == 0).or_else(longest).unwrap_or(0);
    let (size, inner) = (dims[axis], output.strides()[axis]);
    let counters = output.element_count() / size * size.div_ceil(2);
    let in_order = inner == 1 && (size % 2 == 0 || size == output.element_count());
    (if in_order { Layout::ThreeFryPairs } else { Layout::ThreeFrySplit { size, inner } }, counters)
}

impl Kernel for Generator {
    fn cost(&self) -> u64 {
        self.tasks.cost()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (state, next) = (call.inputs[0].cast::<u64>(), call.outputs[0].cast::<u64>());
        // SAFETY: both states have `state_words` words, and each counter has its own output.
        unsafe {
            // With no third word, the key doubles as the top of Philox's counter.
            let (key, high) = (*state, *state.add(if self.state_words == 3 { 2 } else { 0 }));
            let counter = u128::from(high) << 64 | u128::from(*state.add(1));
            let after = counter.wrapping_add(self.counters as u128);
            let words = [key, after as u64, (after >> 64) as u64];
            next.copy_from_nonoverlapping(words.as_ptr(), self.state_words);
            self.tasks.run(call, &|range, _| self.generate(call.outputs[1], key, counter, range))
        }
    }
}

impl Generator {
    unsafe fn generate(&self, output: *mut u8, key: u64, counter: u128, range: Range<usize>) {
        let (isa, key) = (self.isa, [key as u32, (key >> 32) as u32]);
        let (mut buffer, mut halves) = ([0; 4 * BATCH], [[0; BATCH]; 2]);
        for batch in blocks(range, BATCH) {
            let (first, count) = (counter.wrapping_add(batch.start as u128), batch.len());
            // SAFETY: the positions are those of the batch's counters, within the output.
            unsafe {
                if let Layout::Philox = self.layout {
                    let words = &mut buffer.as_chunks_mut().0[..count];
                    vectorized!(isa, philox_batch(key, first, words));
                    self.store(output, 4 * batch.start, &buffer[..4 * count]);
                    continue;
                }
                let [a, b] = halves.each_mut().map(|half| &mut half[..count]);
                threefry_batch(isa, key, first as u64, a, b);
                if let Layout::ThreeFrySplit { size, inner } = self.layout {
                    self.store_halves(output, batch, [a, b], size, inner);
                } else {
                    for (pair, (&a, &b)) in
                        buffer.as_chunks_mut().0.iter_mut().zip(a.iter().zip(&*b))
                    {
                        *pair = [a, b];
                    }
                    self.store(output, 2 * batch.start, &buffer[..2 * count]);
                }
            }
        }
    }

    unsafe fn store_halves(
        &self,
        output: *mut u8,
        batch: Range<usize>,
        halves: [&[u32]; 2],
        size: usize,
        inner: usize,
    ) {
        let (pairs, bytes) = (size.div_ceil(2), self.element.size());
        let mask = u32::MAX >> (32 - self.element.bits());
        let (row, mut column) = (batch.start / inner, batch.start % inner);
        let (mut outer, mut pair, mut done) = (row / pairs, row % pairs, 0);
        while done < batch.len() {
            let count = (inner - column).min(batch.len() - done);
            for (half, words) in halves.iter().enumerate().take(size - 2 * pair) {
                let position = (outer * size + 2 * pair + half) * inner + column;
                // SAFETY: the words stay within one row of the output.
                unsafe {
                    if count == 1 {
                        let word = (words[done] & mask).to_le_bytes();
                        copy_element(output.add(position * bytes), word.as_ptr(), bytes.min(4));
                    } else {
                        self.store(output, position, &words[done..done + count]);
                    }
                }
            }
            (done, column) = (done + count, 0);
            (outer, pair) = if pair + 1 == pairs { (outer + 1, 0) } else { (outer, pair + 1) };
        }
    }

    /// Writes the words that the output has room for.
    unsafe fn store(&self, output: *mut u8, position: usize, words: &[u32]) {
        let (count, size) = (words.len().min(self.words - position), self.element.size());
        // SAFETY: `count` is cut to the output's end.
        unsafe {
            let (to, from) = (output.add(position * size.min(4)), words.as_ptr().cast());
            if size >= 4 {
                to.copy_from_nonoverlapping(from, 4 * count);
            } else {
                truncate(self.isa, self.element, to, from, count);
            }
        }
    }
}

fn threefry_batch(isa: Isa, key: [u32; 2], first: u64, a: &mut [u32], b: &mut [u32]) {
    vectorized!(isa, {
        let mut low = first as u32;
        for (a, b) in a.iter_mut().zip(b) {
            let high = ((first >> 32) as u32).wrapping_add(u32::from(low < first as u32));
            [*a, *b] = threefry(key, [low, high]);
            low = low.wrapping_add(1);
        }
    });
}

/// Threefry-2x32 with 20 rounds.
#[inline(always)]
fn threefry(key: [u32; 2], counter: [u32; 2]) -> [u32; 2] {
    const ROTATIONS: [[u32; 4]; 2] = [[13, 15, 26, 6], [17, 29, 16, 24]];
    let keys = [key[0], key[1], key[0] ^ key[1] ^ 0x1bd1_1bda];
    let mut a = counter[0].wrapping_add(keys[0]);
    let mut b = counter[1].wrapping_add(keys[1]);
    for group in 1..6 {
        for rotation in ROTATIONS[(group - 1) % 2] {
            a = a.wrapping_add(b);
            b = b.rotate_left(rotation) ^ a;
        }
        a = a.wrapping_add(keys[group % 3]);
        b = b.wrapping_add(keys[(group + 1) % 3].wrapping_add(group as u32));
    }
    [a, b]
}

#[inline(always)]
fn philox_batch(key: [u32; 2], first: u128, output: &mut [[u32; 4]]) {
    for (index, words) in output.iter_mut().enumerate() {
        let low = (first as u64).wrapping_add(index as u64);
        let high = ((first >> 64) as u64).wrapping_add(u64::from(low < first as u64));
        *words = philox(key, [low, low >> 32, high, high >> 32]);
    }
}

/// Philox-4x32 with 10 rounds. Words live in the low halves of `u64`s, where vector units can
/// multiply them without shuffles.
#[inline(always)]
fn philox(mut key: [u32; 2], mut x: [u64; 4]) -> [u32; 4] {
    for _ in 0..10 {
        let (p, q) = ((x[0] & 0xffff_ffff) * 0xd251_1f53, (x[2] & 0xffff_ffff) * 0xcd9e_8d57);
        x = [q >> 32 ^ x[1] ^ u64::from(key[0]), q, p >> 32 ^ x[3] ^ u64::from(key[1]), p];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    [x[0] as u32, x[1] as u32, x[2] as u32, x[3] as u32]
}
