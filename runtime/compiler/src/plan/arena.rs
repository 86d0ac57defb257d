//! Best-fit packing of temporaries.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use ferrule_core::{Error, Result};
use ferrule_ir::IdMap;

use super::{Address, Buffer, BufferId, Home};

/// Blocks start on cache lines of their own, so that threads do not share any.
const ALIGNMENT: usize = 64;

/// Far more than any machine has, and small enough that sums of sizes cannot overflow.
const LARGEST: usize = 1 << 56;

/// The most idle buffers that are searched for room, and the smallest that is worth it.
const MOST_LENDERS: usize = 64;
const SMALLEST_LENDER: usize = 4096;

/// A buffer, from one step to another, both included.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub buffer: BufferId,
    pub start: usize,
    pub end: usize,
}

/// Gives each of `lives` a home, in a buffer that is `idle` for as long or else in `arena`.
pub(super) fn pack(
    lives: &[Span],
    mut idle: Vec<Span>,
    arena: BufferId,
    buffers: &mut IdMap<BufferId, Buffer>,
) -> Result<()> {
    idle.retain(|span| span.start <= span.end && buffers[span.buffer].bytes >= SMALLEST_LENDER);
    idle.sort_by_key(|span| Reverse(buffers[span.buffer].bytes));
    idle.truncate(MOST_LENDERS);
    // The smallest lender that fits is tried first, and the arena last.
    let lenders = idle.into_iter().rev().map(|span| (span, Arena::new(buffers[span.buffer].bytes)));
    let always = Span { buffer: arena, start: 0, end: usize::MAX };
    let mut lenders: Vec<_> = lenders.chain([(always, Arena::new(LARGEST))]).collect();

    let starts = lives.iter().enumerate().map(|(life, span)| (span.start, false, life));
    let ends = lives.iter().enumerate().map(|(life, span)| (span.end, true, life));
    let mut events: Vec<_> = starts.chain(ends).collect();
    events.sort_unstable();
    let mut loans = vec![(0, 0); lives.len()];
    for (_, is_end, life) in events {
        let Span { buffer, start, end } = lives[life];
        let bytes = buffers[buffer].bytes;
        if is_end {
            let (lender, offset) = loans[life];
            lenders[lender].1.free(offset, bytes);
            continue;
        }
        let mut open = lenders
            .iter_mut()
            .enumerate()
            .filter(|(_, (span, _))| span.start <= start && end <= span.end);
        let loan = open.find_map(|(lender, (_, room))| Some((lender, room.allocate(bytes)?)));
        let (lender, offset) = loan.ok_or_else(|| {
            Error::resource_exhausted(format!(
                "the program needs over {LARGEST} bytes of temporary memory"
            ))
        })?;
        loans[life] = (lender, offset);
        buffers[buffer].home = Home::Within(Address { buffer: lenders[lender].0.buffer, offset });
    }
    buffers[arena].bytes = buffers[arena].bytes.max(lenders[lenders.len() - 1].1.size);
    Ok(())
}

struct Arena {
    capacity: usize,
    /// How much of that has ever been used.
    size: usize,
    /// The gaps as (offset, length), and again as (length, offset).
    by_offset: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    fn new(capacity: usize) -> Self {
        Self { capacity, size: 0, by_offset: BTreeMap::new(), by_length: BTreeSet::new() }
    }

    fn allocate(&mut self, bytes: usize) -> Option<usize> {
        let length = padded(bytes);
        let fitting =
            self.by_length.range((length, 0)..).next().map(|&(gap, offset)| (offset, gap));
        let at_end = self.by_offset.last_key_value().map(|(&offset, &gap)| (offset, gap));
        let (offset, gap) = fitting
            .or(at_end.filter(|(offset, gap)| offset + gap == self.size))
            .unwrap_or((self.size, 0));
        if offset + length > self.capacity {
            return None;
        }
        self.remove_gap(offset, gap);
        if gap > length {
            self.add_gap(offset + length, gap - length);
        }
        self.size = self.size.max(offset + length);
        Some(offset)
    }

    fn free(&mut self, mut offset: usize, bytes: usize) {
        let mut length = padded(bytes);
        if let Some(&gap) = self.by_offset.get(&(offset + length)) {
            self.remove_gap(offset + length, gap);
            length += gap;
        }
        if let Some((&before, &gap)) = self.by_offset.range(..offset).next_back()
            && before + gap == offset
        {
            self.remove_gap(before, gap);
            (offset, length) = (before, length + gap);
        }
        self.add_gap(offset, length);
    }

    fn add_gap(&mut self, offset: usize, length: usize) {
        self.by_offset.insert(offset, length);
        self.by_length.insert((length, offset));
    }

    fn remove_gap(&mut self, offset: usize, length: usize) {
        self.by_offset.remove(&offset);
        self.by_length.remove(&(length, offset));
    }
}

fn padded(bytes: usize) -> usize {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}
