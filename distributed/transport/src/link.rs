//! A stream of bytes each way, which never blocks.

use std::collections::HashMap;
use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use crate::os::{self, Bell, Socket, Watch, is_not_yet};
use crate::rings::Rings;
use crate::segments::{Lease, Segment};

/// What carries a link's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// Queues in memory that both processes map.
    SharedMemory,
    /// A Unix socket, for a link on one host that asked for no memory.
    LocalSocket,
    /// A TCP connection.
    Tcp,
}

/// The other end has closed the link, or its process has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

/// What a socket has delivered and the link's owner has not consumed.
#[derive(Default)]
struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl Inbox {
    /// Few enough to stay in cache between the kernel's copy and the reader.
    const MOST: usize = 256 << 10;

    fn fill(&mut self, socket: &Socket, wanted: usize) -> io::Result<()> {
        let was_full = self.end == self.bytes.len();
        self.bytes.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        if was_full || wanted > self.bytes.len() {
            self.bytes.resize((self.bytes.len() * 4).clamp(4096, Self::MOST).max(wanted), 0);
        }
        self.end += socket.receive(&mut self.bytes[self.end..])?;
        Ok(())
    }
}

/// One end of an authenticated stream. Bytes that were sent stay readable after the sender is gone.
pub struct Link {
    socket: Socket,
    medium: Medium,
    rings: Option<Rings>,
    inbox: Inbox,
    /// The peer's segments, by number.
    segments: HashMap<u64, Arc<Segment>>,
    has_ended: bool,
    /// What the last attempts lacked, which is what [`wait`] waits for.
    lacks_bytes: bool,
    lacks_room: bool,
}

impl Link {
    /// The most bytes that [`peek`](Self::peek) can be asked for, and the smallest queue.
    pub const WINDOW: usize = 64 << 10;

    pub(crate) fn new(socket: Socket, is_local: bool, rings: Option<Rings>) -> Self {
        let medium = match (&rings, is_local) {
            (Some(_), _) => Medium::SharedMemory,
            (None, true) => Medium::LocalSocket,
            (None, false) => Medium::Tcp,
        };
        let (inbox, segments, has_ended, lacks_bytes, lacks_room) = Default::default();
        Self { socket, medium, rings, inbox, segments, has_ended, lacks_bytes, lacks_room }
    }

    /// What carries the bytes.
    pub fn medium(&self) -> Medium {
        self.medium
    }

    /// Whether the other end has closed, though what it sent may still be unread.
    pub(crate) fn is_hung_up(&self) -> bool {
        self.socket.is_hung_up()
    }

    fn wake_peer(&self) {
        // A full socket will wake the peer anyway, and a closed one is noticed in `wait`.
        _ = self.socket.send(&[IoSlice::new(&[0])], None);
    }

    /// Sends some of `head` followed by `body`, and tells how many bytes: 0 if there is no room.
    pub fn send(&mut self, head: &[u8], body: &[u8]) -> Result<usize, Closed> {
        let count = match &mut self.rings {
            Some(_) if self.has_ended => return Err(Closed),
            Some(rings) => {
                let (count, is_asleep) = rings.write([head, body]);
                if is_asleep {
                    self.wake_peer();
                }
                count
            }
            None => {
                let body = &body[..body.len().min(Inbox::MOST)];
                match self.socket.send(&[IoSlice::new(head), IoSlice::new(body)], None) {
                    Ok(count) => count,
                    Err(error) if is_not_yet(&error) => 0,
                    Err(_) => return Err(Closed),
                }
            }
        };
        self.lacks_room = count == 0 && head.len() + body.len() > 0;
        Ok(count)
    }

    /// The bytes that [`peek`](Self::peek) has found and nothing has consumed.
    pub fn unread(&self) -> &[u8] {
        match &self.rings {
            Some(rings) => rings.unread(),
            None => &self.inbox.bytes[self.inbox.start..self.inbox.end],
        }
    }

    /// The unread bytes in place, if there are at least `wanted`, which is up to [`Self::WINDOW`].
    pub fn peek(&mut self, wanted: usize) -> Result<Option<&[u8]>, Closed> {
        debug_assert!(wanted <= Self::WINDOW);
        if self.unread().len() < wanted {
            match &mut self.rings {
                Some(rings) => rings.refresh(),
                None => {
                    let outcome = self.inbox.fill(&self.socket, wanted);
                    self.has_ended |= outcome.is_err_and(|error| !is_not_yet(&error));
                }
            }
        }
        let is_short = self.unread().len() < wanted;
        self.lacks_bytes = is_short && !self.has_ended;
        match (is_short, self.has_ended) {
            (false, _) => Ok(Some(self.unread())),
            (true, false) => Ok(None),
            (true, true) => Err(Closed),
        }
    }

    /// Drops the first `count` unread bytes.
    ///
    /// # Panics
    /// If there are fewer.
    pub fn consume(&mut self, count: usize) {
        assert!(count <= self.unread().len());
        match &mut self.rings {
            Some(rings) => {
                if rings.consume(count) {
                    self.wake_peer();
                }
            }
            None => self.inbox.start += count,
        }
    }

    /// Moves some bytes into `target`, and tells how many: 0 if none have come.
    pub fn receive(&mut self, target: &mut [u8]) -> Result<usize, Closed> {
        if self.rings.is_none() && self.unread().is_empty() && target.len() >= 4096 {
            let count = match self.socket.receive(target) {
                Ok(count) => count,
                Err(error) if is_not_yet(&error) => 0,
                Err(_) => return Err(Closed),
            };
            self.lacks_bytes = count == 0;
            return Ok(count);
        }
        let Some(unread) = self.peek(target.len().min(1))? else { return Ok(0) };
        let count = unread.len().min(target.len()).min(2 * Self::WINDOW);
        target[..count].copy_from_slice(&unread[..count]);
        self.consume(count);
        Ok(count)
    }
}

/// For a link that many threads use by turns, while one sleeps in [`poll`](crate::poll) without it.
///
/// A link in shared memory wakes that thread only when it has been asked to, and then only once.
impl Link {
    /// What the sleeper waits for. `has_backlog` says that there are bytes for which TCP had no room.
    pub fn watch(&self, has_backlog: bool) -> Watch {
        Watch::new(self.socket.raw(), true, has_backlog && self.rings.is_none())
    }

    /// Asks for a wake-up when bytes come. False if some are there already.
    pub fn wake_for_bytes(&self) -> bool {
        self.rings.as_ref().is_none_or(|rings| rings.watch(true, false)) && self.unread().is_empty()
    }

    /// Takes back [`wake_for_bytes`](Self::wake_for_bytes), which saves the peer a system call.
    pub fn stay_awake(&self) {
        self.rings.iter().for_each(Rings::unwatch_bytes);
    }

    /// Asks for a wake-up when there is room. False if there is some already.
    pub fn wake_for_room(&self) -> bool {
        self.rings.as_ref().is_none_or(|rings| rings.room() == 0 && rings.watch(false, true))
    }

    /// Takes in what has come beside the shared queues: wake-ups, segments, and the peer's end.
    pub fn answer_watch(&mut self) {
        while self.rings.is_some() && !self.has_ended {
            match self.socket.receive_with_file(&mut [0; 64]) {
                Ok(None) => {}
                Ok(Some(file)) => match Segment::open(&file) {
                    Ok(segment) => _ = self.segments.insert(segment.number(), Arc::new(segment)),
                    Err(cause) => tracing::warn!("cannot map a peer's memory: {cause}"),
                },
                Err(error) if is_not_yet(&error) => return,
                Err(_) => self.has_ended = true,
            }
        }
    }

    /// Hands the peer a [`Lender`](crate::Lender)'s new segment. False if it cannot take one now.
    pub fn offer(&self, segment: &OwnedFd) -> bool {
        self.rings.is_some() && self.socket.send(&[IoSlice::new(&[0])], Some(segment)).is_ok()
    }

    /// The first `length` bytes of a segment that the peer has offered, and says that it has filled.
    pub fn borrow(&mut self, number: u64, length: usize) -> Option<Lease> {
        if !self.segments.contains_key(&number) {
            self.answer_watch();
        }
        Lease::new(self.segments.get(&number)?.clone(), length)
    }

    /// Lets go of a segment that the peer will not use again. Leases on it stay good.
    pub fn forget(&mut self, number: u64) {
        self.answer_watch();
        self.segments.remove(&number);
    }
}

/// Sleeps until some link may have what its last attempts lacked, the bell rings, or time is up.
///
/// It may return early. This is also where a link in shared memory learns of its peer's end.
pub fn wait(links: &mut [&mut Link], bell: Option<&Bell>, mut timeout: Duration) {
    let mut watches = Vec::with_capacity(links.len() + 1);
    for link in links.iter() {
        let (bytes, room) = (link.lacks_bytes, link.lacks_room);
        watches.push(match &link.rings {
            Some(rings) => {
                if !rings.watch(bytes, room) {
                    timeout = Duration::ZERO;
                }
                Watch::new(link.socket.raw(), bytes || room, false)
            }
            None => Watch::new(link.socket.raw(), bytes, room),
        });
    }
    watches.extend(bell.map(Bell::watch));
    os::poll(&mut watches, timeout);
    for (link, watch) in links.iter_mut().zip(&watches) {
        (link.lacks_bytes, link.lacks_room) = (false, false);
        if let Some(rings) = &link.rings {
            rings.unwatch();
            if watch.has_fired() {
                let outcome = link.socket.receive(&mut [0; 64]);
                link.has_ended |= outcome.is_err_and(|error| !is_not_yet(&error));
            }
        }
    }
    if let Some(bell) = bell.filter(|_| watches[links.len()].has_fired()) {
        bell.silence();
    }
}
