//! Two queues of bytes in shared memory, one each way.
//!
//! Each queue is mapped twice in a row, so that any run of its bytes is contiguous.

use std::io;
use std::os::fd::OwnedFd;

use crate::cursor::Cursor;
use crate::os::{self, Mapping};

#[repr(C)]
struct Queue {
    written: Cursor,
    read: Cursor,
}

/// One process's end of the queues.
pub(crate) struct Rings {
    memory: Mapping,
    page: usize,
    capacity: usize,
    /// The queue that this end writes.
    side: usize,
    written: u64,
    read: u64,
    /// The peer's cursors as last seen. Reading them afresh costs a cache miss.
    peer_written: u64,
    peer_read: u64,
}

impl Rings {
    /// New queues, and the file for the peer to [`open`](Self::open).
    pub(crate) fn create(capacity: usize) -> io::Result<(Self, OwnedFd)> {
        let file = os::memory_file(os::page_size() + 2 * capacity)?;
        Ok((Self::map(&file, capacity, 0)?, file))
    }

    pub(crate) fn open(file: &OwnedFd, capacity: usize) -> io::Result<Self> {
        Self::map(file, capacity, 1)
    }

    fn map(file: &OwnedFd, capacity: usize, side: usize) -> io::Result<Self> {
        let page = os::page_size();
        if !capacity.is_power_of_two() || capacity < page {
            return Err(io::Error::other(format!("a queue cannot have {capacity} bytes")));
        }
        let (first, second) = ((page, capacity), (page + capacity, capacity));
        let memory = Mapping::new(file, &[(0, page), first, first, second, second])?;
        let (written, read, peer_written, peer_read) = (0, 0, 0, 0);
        Ok(Self { memory, page, capacity, side, written, read, peer_written, peer_read })
    }

    fn queue(&self, side: usize) -> &Queue {
        // SAFETY: the first page has room for both, and they consist of atomics alone.
        unsafe { &(*self.memory.start().cast::<[Queue; 2]>())[side] }
    }

    /// The address of a position in a queue, which `capacity` mapped bytes follow.
    fn address(&self, side: usize, position: u64) -> *mut u8 {
        let offset = position as usize & (self.capacity - 1);
        self.memory.start().wrapping_add(self.page + side * 2 * self.capacity + offset)
    }

    pub(crate) fn room(&self) -> usize {
        self.capacity.saturating_sub(self.written.wrapping_sub(self.peer_read) as usize)
    }

    /// Appends what fits of the parts. Gives the count, and whether the peer must be woken.
    pub(crate) fn write(&mut self, parts: [&[u8]; 2]) -> (usize, bool) {
        // Short steps let the peer read one while the next is written.
        let wanted = (parts[0].len() + parts[1].len()).min(self.capacity / 4);
        if self.room() < wanted {
            self.peer_read = self.queue(self.side).read.get();
        }
        let count = wanted.min(self.room());
        if count == 0 {
            return (0, false);
        }
        let (target, first) = (self.address(self.side, self.written), count.min(parts[0].len()));
        // SAFETY: the range is mapped, and the peer has read it and will not look at it again
        // before the cursor moves.
        unsafe {
            target.copy_from_nonoverlapping(parts[0].as_ptr(), first);
            target.add(first).copy_from_nonoverlapping(parts[1].as_ptr(), count - first);
        }
        self.written += count as u64;
        (count, self.queue(self.side).written.advance(self.written))
    }

    /// Looks for bytes that the peer has written.
    pub(crate) fn refresh(&mut self) {
        self.peer_written = self.queue(1 - self.side).written.get();
    }

    /// The unread bytes, as of the last refresh.
    pub(crate) fn unread(&self) -> &[u8] {
        let count = (self.peer_written.wrapping_sub(self.read) as usize).min(self.capacity);
        // SAFETY: the range is mapped, and the peer leaves it alone until it is consumed.
        unsafe { std::slice::from_raw_parts(self.address(1 - self.side, self.read), count) }
    }

    /// Gives unread bytes back, and tells whether the peer must be woken.
    pub(crate) fn consume(&mut self, count: usize) -> bool {
        self.read += count as u64;
        self.queue(1 - self.side).read.advance(self.read)
    }

    /// Asks to be woken for new bytes or for room, and tells whether it is safe to sleep.
    pub(crate) fn watch(&self, bytes: bool, room: bool) -> bool {
        (!bytes || self.queue(1 - self.side).written.watch(self.peer_written))
            && (!room || self.queue(self.side).read.watch(self.peer_read))
    }

    pub(crate) fn unwatch_bytes(&self) {
        self.queue(1 - self.side).written.unwatch();
    }

    pub(crate) fn unwatch(&self) {
        self.unwatch_bytes();
        self.queue(self.side).read.unwatch();
    }
}
