//! A bitonic sorting network over vectors.
//!
//! Each lane is sorted as a column of its own, so nearly every step is a plain minimum and maximum
//! of two vectors. Steps are done three at a time on eight vectors held in registers.

use super::lanes::{Block, Lanes};

/// Vectors come in multiples of this.
pub const GROUP: usize = 8;

/// Sorts each lane of the first `used` vectors; the rest must be padding. If `joined`, there must
/// be a power of two in all, and the lanes are then merged so that each one carries on where the
/// one before ends.
#[inline(always)]
pub fn sort<V: Lanes>(blocks: &mut [Block], used: usize, joined: bool) {
    for group in blocks[..used].as_chunks_mut::<GROUP>().0 {
        let mut v = [V::load(&V::PADDING); GROUP];
        for at in 0..GROUP {
            v[at] = V::load(&group[at]);
        }
        sort_eight(&mut v);
        for at in 0..GROUP {
            group[at] = v[at].store();
        }
    }
    let all = blocks.len().next_power_of_two();
    let mut run = 2 * GROUP;
    while run <= if joined { all * V::COUNT } else { all } {
        let mut size = run.min(all);
        let blocks = if run <= all { &mut blocks[..used] } else { &mut *blocks };
        match run / all {
            0 | 1 => {
                pass::<V, 8, true>(blocks, size);
                size /= 8;
            }
            2 => merge_lanes::<V, 2>(blocks),
            4 => merge_lanes::<V, 4>(blocks),
            _ => merge_lanes::<V, 8>(blocks),
        }
        while size >= 8 {
            pass::<V, 8, false>(blocks, size);
            size /= 8;
        }
        match size {
            4 => pass::<V, 4, false>(blocks, 4),
            2 => pass::<V, 2, false>(blocks, 2),
            _ => {}
        }
        run *= 2;
    }
}

#[inline(always)]
fn order<V: Lanes, const N: usize>(v: &mut [V; N], low: usize, high: usize) {
    (v[low], v[high]) = (v[low].min(v[high]), v[low].max(v[high]));
}

/// The fewest comparisons that sort eight.
#[inline(always)]
fn sort_eight<V: Lanes>(v: &mut [V; 8]) {
    macro_rules! order {
        ($($low:literal $high:literal),*) => {$(order(v, $low, $high);)*};
    }
    order!(0 2, 1 3, 4 6, 5 7, 0 4, 1 5, 2 6, 3 7, 0 1, 2 3, 4 5, 6 7);
    order!(2 4, 3 5, 1 4, 3 6, 1 2, 3 4, 5 6);
}

/// Splits each run of `size` vectors into `N` bitonic runs, each below the next. The runs must be
/// bitonic themselves or, if `MIRROR`, made of two sorted halves.
#[inline(always)]
fn pass<V: Lanes, const N: usize, const MIRROR: bool>(blocks: &mut [Block], size: usize) {
    let (whole, step) = (blocks.len() & !(size - 1), size / N);
    let mut start = 0;
    while start < whole {
        for at in 0..step {
            butterfly::<V, N, MIRROR, false>(blocks, start, at, step);
        }
        start += size;
    }
    // A last run that is cut short acts as if padded, and is sorted already if it has one half.
    if blocks.len() - whole > if MIRROR { size / 2 } else { 0 } {
        for at in 0..step {
            butterfly::<V, N, MIRROR, true>(blocks, whole, at, step);
        }
    }
}

#[inline(always)]
fn butterfly<V: Lanes, const N: usize, const MIRROR: bool, const CUT: bool>(
    blocks: &mut [Block],
    start: usize,
    at: usize,
    step: usize,
) {
    let place = |k: usize| start + k * step + if MIRROR && k >= N / 2 { step - 1 - at } else { at };
    let mut v = [V::load(&V::PADDING); N];
    for (k, vector) in v.iter_mut().enumerate() {
        if !CUT || place(k) < blocks.len() {
            // SAFETY: the run is whole, or the place was checked.
            *vector = V::load(unsafe { blocks.get_unchecked(place(k)) });
        }
    }
    for k in 0..N / 2 {
        order(&mut v, k, if MIRROR { N - 1 - k } else { k + N / 2 });
    }
    if N == 8 {
        for k in [0, 1, 4, 5] {
            order(&mut v, k, k + 2);
        }
    }
    if N >= 4 {
        for k in 0..N / 2 {
            order(&mut v, 2 * k, 2 * k + 1);
        }
    }
    for (k, vector) in v.iter().enumerate() {
        if !CUT || place(k) < blocks.len() {
            // SAFETY: as above.
            *unsafe { blocks.get_unchecked_mut(place(k)) } = vector.store();
        }
    }
}

/// The steps between lanes of a merge of `LANES` lanes, of which each half is sorted.
#[inline(always)]
fn merge_lanes<V: Lanes, const LANES: usize>(blocks: &mut [Block]) {
    let (front, back) = blocks.split_at_mut(blocks.len() / 2);
    for (front, back) in front.iter_mut().zip(back.iter_mut().rev()) {
        let (a, b) = (V::load(front), V::load(back).swizzle(LANES - 1));
        let (low, high) = (a.min(b), a.max(b));
        *front = within_lanes::<V, LANES>(low.blend(high, LANES / 2)).store();
        *back = within_lanes::<V, LANES>(high.blend(low, LANES / 2).swizzle(LANES - 1)).store();
    }
}

#[inline(always)]
fn within_lanes<V: Lanes, const LANES: usize>(mut vector: V) -> V {
    for distance in [2, 1] {
        if distance <= LANES / 4 {
            let other = vector.swizzle(distance);
            vector = vector.min(other).blend(vector.max(other), distance);
        }
    }
    vector
}
