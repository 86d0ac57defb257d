//! Frames over one link, from any thread. Nothing here blocks: what does not fit waits in a backlog.

use std::collections::VecDeque;
use std::sync::Arc;

use ferrule_core::sync::Mutex;
use ferrule_core::{Error, Result};
use ferrule_transport::{Closed, Lender, Link, Medium};

use crate::frame::{Frame, MOST_HEAD_BYTES, Parcel};
use crate::{Blob, Part, WorkerId};

/// From this size on, a part gets memory of its own before it is sent: shared, if it can be.
pub(crate) const LARGE_PART: usize = 32 << 10;
/// How much one thread moves before it lets others have the link.
const TURN_BYTES: usize = 1 << 20;

pub(crate) struct Peer {
    pub(crate) id: WorkerId,
    /// Its frames come through shared memory, so that looking for them takes no system call.
    pub(crate) is_near: bool,
    pub(crate) wire: Mutex<Wire>,
    lender: Lender,
}

impl Peer {
    pub(crate) fn new(id: WorkerId, link: Link) -> Self {
        let is_near = link.medium() == Medium::SharedMemory;
        let (backlog, sent, reading, filled) = Default::default();
        let wire = Wire { link, backlog, sent, reading, head: vec![0; 4], filled, is_lost: false };
        Self { id, is_near, wire: Mutex::new(wire), lender: Lender::default() }
    }

    /// Memory to fill for this peer.
    pub(crate) fn stage(&self, length: usize) -> Result<Blob> {
        if self.is_near && length >= LARGE_PART {
            let lease = self.lender.lend(length, |file| self.wire.lock().link.offer(file));
            self.announce_retired();
            if let Some(lease) = lease {
                return Ok(Blob::shared(lease));
            }
        }
        Blob::zeroed(length)
    }

    /// Gives back the shared memory that has been idle for a few calls of this.
    pub(crate) fn age(&self) {
        self.lender.age();
        self.announce_retired();
    }

    fn announce_retired(&self) {
        for segment in self.lender.take_retired() {
            self.send(&Frame::Retire(segment), &[]);
        }
    }

    /// Sends a frame and the parts that follow it. Tells whether the agent's own thread must be
    /// woken to finish that. A failure is for the reader to find, after the peer's last frames.
    pub(crate) fn send(&self, frame: &Frame, parts: &[Part<'_>]) -> bool {
        let mut chunks = Vec::new();
        let mut bytes = Vec::with_capacity(256);
        frame.write(&mut bytes);
        for part in parts {
            match part {
                Part::Borrowed(part) => bytes.extend_from_slice(part),
                Part::Staged(blob) if blob.lease().is_some() => {}
                Part::Staged(blob) => {
                    chunks.push(Chunk::Bytes(std::mem::take(&mut bytes)));
                    chunks.push(Chunk::Blob(blob.clone()));
                }
            }
        }
        let mut wire = self.wire.lock();
        let had_backlog = wire.has_backlog();
        wire.backlog.extend(chunks.into_iter().chain([Chunk::Bytes(bytes)]));
        if had_backlog {
            return false;
        }
        wire.flush();
        wire.has_backlog() && !(self.is_near && wire.link.wake_for_room())
    }
}

enum Chunk {
    Bytes(Vec<u8>),
    Blob(Arc<Blob>),
}

pub(crate) enum Arrival {
    Frame(Frame),
    Parcel(Parcel, Result<Vec<Arc<Blob>>>),
    /// The last.
    End(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Closed,
    Malformed,
}

impl From<Closed> for Ending {
    fn from(_: Closed) -> Self {
        Self::Closed
    }
}

#[derive(Default)]
enum Reading {
    #[default]
    Length,
    Head,
    Parts {
        parcel: Parcel,
        /// Once one is an error, the rest are read and thrown away.
        blobs: Result<Vec<Arc<Blob>>>,
        next: usize,
        current: Option<Blob>,
    },
}

pub(crate) struct Wire {
    pub(crate) link: Link,
    backlog: VecDeque<Chunk>,
    /// How much of the backlog's first chunk has gone.
    sent: usize,
    reading: Reading,
    head: Vec<u8>,
    /// How much has come of what is being read.
    filled: usize,
    pub(crate) is_lost: bool,
}

impl Wire {
    pub(crate) fn has_backlog(&self) -> bool {
        !self.backlog.is_empty()
    }

    /// Asks the peer for the wake-ups that are needed. False if there is something to do already.
    pub(crate) fn may_sleep(&self, wants_bytes: bool) -> bool {
        (!wants_bytes || self.is_lost || self.link.wake_for_bytes())
            && (!self.has_backlog() || self.link.wake_for_room())
    }

    /// Sends what fits of the backlog, and tells whether anything went.
    pub(crate) fn flush(&mut self) -> bool {
        let mut moved = 0;
        while let Some(chunk) = self.backlog.front() {
            let rest = match chunk {
                Chunk::Bytes(bytes) => &bytes[self.sent..],
                Chunk::Blob(blob) => &blob.bytes()[self.sent..],
            };
            if rest.is_empty() {
                self.sent = 0;
                self.backlog.pop_front();
                continue;
            } else if moved >= TURN_BYTES {
                break;
            }
            match self.link.send(&[], rest) {
                Ok(0) => break,
                Ok(count) => (self.sent, moved) = (self.sent + count, moved + count),
                Err(Closed) => (self.sent, self.backlog) = Default::default(),
            }
        }
        moved > 0
    }

    /// Appends the frames that have come, and tells whether any bytes had.
    pub(crate) fn read(&mut self, arrivals: &mut Vec<Arrival>) -> bool {
        let mut moved = 0;
        while !self.is_lost && moved < TURN_BYTES {
            match self.step(arrivals) {
                Ok(0) => break,
                Ok(count) => moved += count,
                Err(ending) => {
                    self.is_lost = true;
                    arrivals.push(Arrival::End(ending));
                    return true;
                }
            }
        }
        moved > 0
    }

    /// Takes some bytes, and tells how many.
    fn step(&mut self, arrivals: &mut Vec<Arrival>) -> Result<usize, Ending> {
        let count = match &mut self.reading {
            Reading::Length | Reading::Head => self.link.receive(&mut self.head[self.filled..])?,
            Reading::Parts { current: Some(blob), .. } => {
                self.link.receive(&mut blob.bytes_mut()[self.filled..])?
            }
            Reading::Parts { parcel, next, .. } => {
                let left = parcel.places[*next].length as usize - self.filled;
                self.link.receive(&mut vec![0; left.min(Link::WINDOW)])?
            }
        };
        self.filled += count;
        match &mut self.reading {
            Reading::Length if self.filled == 4 => {
                let length = u32::from_le_bytes(self.head.as_chunks().0[0]) as usize;
                if !(1..=MOST_HEAD_BYTES).contains(&length) {
                    return Err(Ending::Malformed);
                }
                self.expect(Reading::Head, length);
            }
            Reading::Head if self.filled == self.head.len() => {
                let mut reading = Reading::Length;
                match Frame::read(&self.head).ok_or(Ending::Malformed)? {
                    Frame::Retire(segment) => self.link.forget(segment),
                    Frame::Parcel(parcel) => {
                        let blobs = Ok(Vec::with_capacity(parcel.places.len()));
                        reading = Reading::Parts { parcel, blobs, next: 0, current: None };
                    }
                    frame => arrivals.push(Arrival::Frame(frame)),
                }
                self.expect(reading, 4);
                self.advance(arrivals);
            }
            Reading::Parts { parcel, blobs, next, current }
                if self.filled as u64 == parcel.places[*next].length =>
            {
                if let (Ok(blobs), Some(blob)) = (blobs, current.take()) {
                    blobs.push(Arc::new(blob));
                }
                (*next, self.filled) = (*next + 1, 0);
                self.advance(arrivals);
            }
            _ => {}
        }
        Ok(count)
    }

    fn expect(&mut self, reading: Reading, head_length: usize) {
        self.head.resize(head_length, 0);
        self.head.shrink_to(Link::WINDOW);
        (self.reading, self.filled) = (reading, 0);
    }

    /// Goes on to the next part whose bytes are in the stream, or ends the parcel.
    fn advance(&mut self, arrivals: &mut Vec<Arrival>) {
        let Reading::Parts { parcel, blobs, next, current } = &mut self.reading else { return };
        while let Some(place) = parcel.places.get(*next) {
            let length = place.length as usize;
            let blob = match place.segment {
                None => Blob::zeroed(length),
                Some(segment) => {
                    self.link.borrow(segment, length).map(Blob::shared).ok_or_else(|| {
                        Error::resource_exhausted(format!(
                            "cannot map {length} bytes that a peer sent"
                        ))
                    })
                }
            };
            let blob = blob.map_err(|error| *blobs = Err(error)).ok();
            if place.segment.is_none() && length > 0 {
                *current = blob;
                return;
            }
            if let (Ok(blobs), Some(blob)) = (&mut *blobs, blob) {
                blobs.push(Arc::new(blob));
            }
            *next += 1;
        }
        if let Reading::Parts { parcel, blobs, .. } = std::mem::take(&mut self.reading) {
            arrivals.push(Arrival::Parcel(parcel, blobs));
        }
    }
}
