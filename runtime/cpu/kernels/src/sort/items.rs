//! Sorting plain integers, by whichever method suits their number.

use ferrule_core::Cancel;
use ferrule_cpu_base::Isa;

#[cfg(target_arch = "x86_64")]
use super::lanes::Avx2;
use super::lanes::{Block, Lanes, Portable};
use super::network::{self, GROUP};
use super::radix;
#[cfg(target_arch = "x86_64")]
use crate::support::vector::with_isa_beyond_portable;

/// A word alone (`u32`), or above its element's position in the row (`u64`).
pub trait Item: Copy + Ord + 'static {
    const LANES: usize = size_of::<Block>() / size_of::<Self>();
    /// The most items for the network, a power of two.
    const MOST_IN_NETWORK: usize;
    type Portable: Lanes;
    #[cfg(target_arch = "x86_64")]
    type Avx2: Lanes;

    fn new(word: u32, position: usize) -> Self;
    fn word(self) -> u32;
    fn to_lane(self) -> Self;
    fn from_lane(lane: Self) -> Self;
}

impl Item for u32 {
    const MOST_IN_NETWORK: usize = 1 << 16;
    type Portable = Portable<u32, 8>;
    #[cfg(target_arch = "x86_64")]
    type Avx2 = Avx2<false>;

    #[inline(always)]
    fn new(word: u32, _: usize) -> Self {
        word
    }

    #[inline(always)]
    fn word(self) -> u32 {
        self
    }

    #[inline(always)]
    fn to_lane(self) -> Self {
        self
    }

    #[inline(always)]
    fn from_lane(lane: Self) -> Self {
        lane
    }
}

/// Few vector units compare 64-bit integers quickly, but all compare doubles. An item with a
/// position of this many bits fits a positive, normal double in the same order.
const POSITION_BITS: u32 = 29;
const POSITION_MASK: u64 = (1 << POSITION_BITS) - 1;

impl Item for u64 {
    const MOST_IN_NETWORK: usize = 1 << 14;
    type Portable = Portable<f64, 4>;
    #[cfg(target_arch = "x86_64")]
    type Avx2 = Avx2<true>;

    #[inline(always)]
    fn new(word: u32, position: usize) -> Self {
        u64::from(word) << 32 | position as u64
    }

    #[inline(always)]
    fn word(self) -> u32 {
        (self >> 32) as u32
    }

    #[inline(always)]
    fn to_lane(self) -> Self {
        1 << (POSITION_BITS + 32) | self >> 32 << POSITION_BITS | self & POSITION_MASK
    }

    #[inline(always)]
    fn from_lane(lane: Self) -> Self {
        lane >> POSITION_BITS << 32 | lane & POSITION_MASK
    }
}

/// One thread's means of sorting items from rows of some length.
pub struct Sorter<'a> {
    pub isa: Isa,
    /// Empty if the rows are too long for the network's positions.
    blocks: &'a mut [Block],
    pub cancel: &'a Cancel,
}

impl<'a> Sorter<'a> {
    fn blocks(length: usize) -> usize {
        let most = u32::MOST_IN_NETWORK / u32::LANES;
        if length >> POSITION_BITS == 0 { length.next_multiple_of(GROUP).min(most) } else { 0 }
    }

    pub fn scratch_bytes(length: usize) -> usize {
        Self::blocks(length) * size_of::<Block>()
    }

    /// # Safety
    /// `scratch` must be [`scratch_bytes`](Self::scratch_bytes) of the sorter's own, aligned to 32.
    pub unsafe fn new(isa: Isa, length: usize, scratch: *mut u8, cancel: &'a Cancel) -> Self {
        // SAFETY: the caller's promise.
        let blocks =
            unsafe { std::slice::from_raw_parts_mut(scratch.cast(), Self::blocks(length)) };
        Self { isa, blocks, cancel }
    }

    /// Sorts each `length` items. Those with equal words must be in order already. `spare` must be
    /// as long as a row.
    pub fn sort_rows<T: Item>(&mut self, mut items: &mut [T], spare: &mut [T], length: usize) {
        if side_by_side::<T>(length) {
            while items.len() >= T::LANES / 2 * length {
                let (rows, rest) = items.split_at_mut(items.len().min(T::LANES * length));
                self.network(rows, length);
                items = rest;
            }
        }
        for row in items.chunks_exact_mut(length) {
            self.sort(row, &mut spare[..length]);
        }
    }

    /// Sorts one row, as [`sort_rows`](Self::sort_rows) does.
    pub fn sort<T: Item>(&mut self, items: &mut [T], spare: &mut [T]) {
        let length = items.len();
        if length <= 10 {
            return sort_by_rank(items, spare);
        }
        let fits_network = length <= T::MOST_IN_NETWORK && !self.blocks.is_empty();
        if length < 512 {
            return if fits_network { self.network(items, length) } else { items.sort_unstable() };
        }
        let varying = radix::varying(self.isa, items, items[0].word());
        // The network has no use for words that vary little, and is slow without wide vectors.
        let worth = if self.isa == Isa::Portable { 3 } else { 1 };
        if fits_network && radix::passes(length, varying) > worth {
            self.network(items, length);
        } else {
            radix::sort(self, items, spare, varying);
        }
    }

    /// Sorts several rows in a lane each, or one across all lanes.
    fn network<T: Item>(&mut self, items: &mut [T], length: usize) {
        let joined = items.len() == length;
        let height = if joined {
            (length.next_power_of_two() / T::LANES).max(GROUP)
        } else {
            length.next_multiple_of(GROUP)
        };
        let blocks = &mut self.blocks[..height];
        match self.isa {
            #[cfg(target_arch = "x86_64")]
            isa @ (Isa::Avx2 | Isa::Avx512) => {
                with_isa_beyond_portable(
                    isa,
                    #[inline(always)]
                    move || through_network::<T, T::Avx2>(items, length, blocks),
                );
            }
            _ => through_network::<T, T::Portable>(items, length, blocks),
        }
    }
}

/// Counts the items that go before each, which leaves no branch to mispredict.
fn sort_by_rank<T: Item>(items: &mut [T], spare: &mut [T]) {
    let before = &mut spare[..items.len()];
    before.copy_from_slice(items);
    for (at, &item) in before.iter().enumerate() {
        let precedes =
            |(other_at, &other): (usize, &T)| (other < item) | (other == item) & (other_at < at);
        items[before.iter().enumerate().map(precedes).map(usize::from).sum::<usize>()] = item;
    }
}

/// Whether rows are best sorted several at once, which needs no padding to a power of two.
pub fn side_by_side<T: Item>(length: usize) -> bool {
    let worth_a_vector = length <= 64 || 8 * length < 7 * length.next_power_of_two();
    worth_a_vector && length <= 2048
}

#[inline(always)]
fn through_network<T: Item, V: Lanes>(items: &mut [T], length: usize, blocks: &mut [Block]) {
    #[inline(always)]
    fn lanes<T: Item>(blocks: &mut [Block]) -> &mut [T] {
        // SAFETY: items are plain integers, of which a block holds a whole number.
        unsafe {
            std::slice::from_raw_parts_mut(blocks.as_mut_ptr().cast(), blocks.len() * T::LANES)
        }
    }
    let (joined, height) = (items.len() == length, blocks.len());
    if joined {
        blocks[length / T::LANES..].fill(V::PADDING);
        for (lane, item) in lanes::<T>(blocks).iter_mut().zip(&*items) {
            *lane = item.to_lane();
        }
    } else {
        blocks[if items.len() == T::LANES * length { length } else { 0 }..].fill(V::PADDING);
        for (column, row) in items.chunks(length).enumerate() {
            for (block, item) in lanes::<T>(blocks).chunks_exact_mut(T::LANES).zip(row) {
                block[column % T::LANES] = item.to_lane();
            }
        }
    }
    let used = if joined { length.div_ceil(T::LANES) } else { length };
    network::sort::<V>(blocks, used.next_multiple_of(GROUP), joined);
    for (column, row) in items.chunks_mut(if joined { height } else { length }).enumerate() {
        for (block, item) in lanes::<T>(blocks).chunks_exact(T::LANES).zip(row) {
            *item = block[column % T::LANES];
        }
    }
    for item in items {
        *item = T::from_lane(*item);
    }
}
