//! Races among the threads of one launch. They run in turn here, so a race may well give the right
//! answer. Instead, each byte remembers who last wrote it and who has read it since.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};
use std::ops::Range;

const PAGE: usize = 256;
/// Stands for two threads or more.
const SEVERAL: u64 = (1 << 11) - 1;

/// Where an access goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    /// Each block has its own.
    Shared,
    Global,
    /// Global, through a `__restrict__` pointer. NVRTC takes it that no barrier changes such
    /// memory, and keeps using what a thread loaded before another stored.
    Restricted,
}

/// A thread within a phase, which lasts from one barrier to the next. The default is nobody.
#[derive(Clone, Copy, Default, PartialEq)]
struct Visit(u64);

impl Visit {
    fn new(phase: u64, thread: u64) -> Self {
        Self(phase << 11 | thread)
    }

    fn phase(self) -> u64 {
        self.0 >> 11
    }

    fn thread(self) -> u64 {
        self.0 & SEVERAL
    }
}

#[derive(Clone, Copy, Default)]
struct Byte {
    writer: Visit,
    reader: Visit,
}

/// The standard hash would take longer than all the rest of an access.
#[derive(Default)]
struct PageHasher(u64);

impl Hasher for PageHasher {
    fn write(&mut self, _: &[u8]) {
        unreachable!("keys are numbers");
    }

    fn write_usize(&mut self, page: usize) {
        self.0 = (page as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

#[derive(Default)]
pub struct Shadow {
    pages: HashMap<usize, Box<[Byte; PAGE]>, BuildHasherDefault<PageHasher>>,
    /// Phases count from 1 through the whole launch.
    phase: u64,
    /// The first phase of the block that is running.
    block_start: u64,
}

impl Shadow {
    pub fn start_block(&mut self) {
        self.phase += 1;
        self.block_start = self.phase;
    }

    pub fn pass_barrier(&mut self) {
        self.phase += 1;
    }

    /// Notes an access, or says how it races with an earlier one.
    pub fn visit(
        &mut self,
        bytes: Range<usize>,
        space: Space,
        thread: u32,
        writes: bool,
    ) -> Result<(), &'static str> {
        let (phase, block_start) = (self.phase, self.block_start);
        let own = Visit::new(phase, thread.into());
        let follow = |earlier: Visit| match earlier.phase() {
            0 => Ok(()),
            before if before < block_start && space == Space::Shared => Ok(()),
            before if before < block_start => Err("races with another block"),
            _ if earlier.thread() == own.thread() => Ok(()),
            before if before == phase => Err("races with another thread: a barrier is missing"),
            _ if space == Space::Restricted => Err("passes between threads, but is __restrict__"),
            _ => Ok(()),
        };
        let mut start = bytes.start;
        while start < bytes.end {
            let new = || Box::new([Byte::default(); PAGE]);
            let page = self.pages.entry(start / PAGE).or_insert_with(new);
            let length = (bytes.end - start).min(PAGE - start % PAGE);
            for byte in &mut page[start % PAGE..][..length] {
                follow(byte.writer)?;
                if writes {
                    follow(byte.reader)?;
                    *byte = Byte { writer: own, reader: Visit::default() };
                } else if byte.reader.phase() == phase && byte.reader != own {
                    byte.reader = Visit::new(phase, SEVERAL);
                } else if space == Space::Shared || !(1..block_start).contains(&byte.reader.phase())
                {
                    // Another block's read stays, since no barrier ever orders it.
                    byte.reader = own;
                }
            }
            start += length;
        }
        Ok(())
    }
}
