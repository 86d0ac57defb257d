//! Best-fit packing of blocks into one range of offsets.

use std::collections::{BTreeMap, BTreeSet};

use ferrule_core::{Error, Result};

/// Blocks start on cache lines of their own, so that threads do not share any.
const ALIGNMENT: usize = 64;

/// Far more than any machine has, and small enough that sums of sizes cannot overflow.
const LARGEST: usize = 1 << 56;

#[derive(Default)]
pub(super) struct Arena {
    size: usize,
    /// The gaps as (offset, length), and again as (length, offset).
    by_offset: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
}

impl Arena {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<usize> {
        if bytes > LARGEST.saturating_sub(self.size) {
            return Err(Error::resource_exhausted(format!(
                "the program needs {bytes} bytes of temporary memory on top of {}",
                self.size
            )));
        }
        let length = padded(bytes);
        let fitting =
            self.by_length.range((length, 0)..).next().map(|&(gap, offset)| (offset, gap));
        let at_end = self.by_offset.last_key_value().map(|(&offset, &gap)| (offset, gap));
        let (offset, gap) = fitting
            .or(at_end.filter(|(offset, gap)| offset + gap == self.size))
            .unwrap_or((self.size, 0));
        self.remove_gap(offset, gap);
        if gap > length {
            self.add_gap(offset + length, gap - length);
        }
        self.size = self.size.max(offset + length);
        Ok(offset)
    }

    pub fn free(&mut self, mut offset: usize, bytes: usize) {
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
