//! Tagged messages between two ranks.
//!
//! A short message is sent at once, and kept by its receiver until a receive matches it. A long one
//! is offered, and sent when it has been accepted, straight into its place. So nothing on a link
//! ever waits for a call that its reader has not made.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use ferrule_core::Error;
use ferrule_ir::ElementType;
use ferrule_transport::{Closed, Link};

use crate::array::{Access, Array, Operands, Span};
use crate::call::{element_name, to_bytes, to_words};
use crate::driver::{Driver, SMALL_BYTES};
use crate::engine::{Fault, Job, Peer};
use crate::health::Health;
use crate::work::{Ticket, Work};

const SHORT_BYTES: usize = Link::WINDOW / 2;

const SHORT: u64 = 0;
const OFFER: u64 = 1;
const ACCEPT: u64 = 2;
const BODY: u64 = 3;

#[derive(Clone, Copy)]
struct Frame {
    kind: u64,
    /// Numbers the sender's long messages.
    id: u64,
    tag: u64,
    element: u64,
    count: u64,
    len: u64,
}

impl Frame {
    const BYTES: usize = 48;

    fn encode(self) -> [u8; Self::BYTES] {
        to_bytes([self.kind, self.id, self.tag, self.element, self.count, self.len])
    }

    fn decode(bytes: &[u8]) -> Self {
        let [kind, id, tag, element, count, len] = to_words(bytes);
        Self { kind, id, tag, element, count, len }
    }
}

/// A send or a receive. Its span is of the operands in its ticket.
pub(crate) struct Message {
    /// None for a receive from any rank.
    pub(crate) peer: Option<usize>,
    pub(crate) tag: u64,
    pub(crate) element: ElementType,
    pub(crate) data: Span,
    pub(crate) ticket: Ticket,
    pub(crate) started: Instant,
}

/// Starts a send or a receive.
pub(crate) fn post(
    driver: &Arc<Driver>,
    array: Array,
    access: Access,
    peer: Option<usize>,
    tag: i64,
    job: impl FnOnce(Message) -> Job,
) -> Result<Work, Error> {
    let (element, mut operands) = (array.shape().element(), Operands::default());
    let data = operands.add(array, access)?;
    let is_receive = access == Access::Write;
    let name = if is_receive { "recv" } else { "send" };
    let (work, ticket) = Work::new(driver, operands, is_receive, name);
    let (tag, started) = (tag.cast_unsigned(), Instant::now());
    let message = Message { peer, tag, element, data, ticket, started };
    driver.submit(job(message), data.len() <= SMALL_BYTES);
    Ok(work)
}

impl Message {
    fn frame(&self, kind: u64, id: u64) -> Frame {
        let (len, count) = (self.data.len() as u64, (self.data.len() / self.element.size()) as u64);
        Frame { kind, id, tag: self.tag, element: self.element as u64, count, len }
    }

    fn matches(&self, source: usize, frame: &Frame) -> bool {
        self.tag == frame.tag && self.peer.is_none_or(|peer| peer == source)
    }
}

/// All that is under way with one peer.
#[derive(Default)]
struct Mailbox {
    /// Frames to write, each with the send whose data follows it.
    outgoing: VecDeque<(Frame, Option<Message>)>,
    /// Bytes of the first frame that have been written.
    written: usize,
    offered: HashMap<u64, Message>,
    accepted: HashMap<u64, Message>,
    arriving: Option<Message>,
    has_left: bool,
}

impl Mailbox {
    fn sends(&self) -> impl Iterator<Item = &Message> {
        self.outgoing.iter().filter_map(|entry| entry.1.as_ref()).chain(self.offered.values())
    }

    fn receives(&self) -> impl Iterator<Item = &Message> {
        self.accepted.values().chain(&self.arriving)
    }

    fn is_idle(&self) -> bool {
        self.outgoing.is_empty() && self.offered.is_empty() && self.receives().next().is_none()
    }
}

pub(crate) struct Messages {
    rank: usize,
    peers: Vec<Peer<Mailbox>>,
    /// Receives that no message has matched, and messages that no receive has, oldest first.
    posted: VecDeque<Message>,
    unclaimed: VecDeque<(usize, Frame, Vec<u8>)>,
    /// The long messages among those that this rank has sent to itself.
    own: HashMap<u64, Message>,
    next_id: u64,
}

impl Messages {
    pub(crate) fn new(rank: usize, links: Vec<(usize, Link)>) -> Self {
        let (posted, unclaimed, own) = Default::default();
        Self { rank, peers: Peer::all(links), posted, unclaimed, own, next_id: 0 }
    }

    fn mailbox(&mut self, rank: usize) -> &mut Mailbox {
        &mut self.peers[rank - usize::from(rank > self.rank)].state
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.posted.is_empty()
            && self.own.is_empty()
            && self.peers.iter().all(|peer| peer.state.is_idle())
    }

    pub(crate) fn links(&mut self) -> impl Iterator<Item = &mut Link> {
        self.peers.iter_mut().map(|peer| &mut peer.link)
    }

    /// When the oldest send or receive started, what it is, and the ranks that could end it.
    pub(crate) fn oldest(&self) -> Option<(Instant, String, Vec<usize>)> {
        let sends = self.peers.iter().flat_map(|peer| peer.state.sends());
        let sends = sends.chain(self.own.values()).map(|it| ("send", it));
        let receives = self.peers.iter().flat_map(|peer| peer.state.receives()).chain(&self.posted);
        let all = sends.chain(receives.map(|it| ("recv", it)));
        let (name, message) = all.min_by_key(|(_, message)| message.started)?;
        let ranks = match message.peer {
            None if !self.peers.is_empty() => self.peers.iter().map(|peer| peer.rank).collect(),
            peer => vec![peer.unwrap_or(self.rank)],
        };
        let what = format!("{name}({}, tag {})", message.element, message.tag.cast_signed());
        Some((message.started, what, ranks))
    }

    pub(crate) fn fail(&mut self, error: &Error) {
        let fail = |message: Message| message.ticket.finish(Err(error.clone()));
        self.posted.drain(..).chain(self.own.drain().map(|entry| entry.1)).for_each(fail);
        for peer in &mut self.peers {
            let Mailbox { outgoing, offered, accepted, arriving, .. } =
                std::mem::take(&mut peer.state);
            let sends =
                outgoing.into_iter().filter_map(|entry| entry.1).chain(offered.into_values());
            sends.chain(accepted.into_values()).chain(arriving).for_each(fail);
        }
    }

    pub(crate) fn send(&mut self, destination: usize, message: Message) -> Result<(), Fault> {
        message.ticket.operands.load();
        self.next_id += 1;
        if destination == self.rank {
            return self.send_to_self(message);
        }
        let (id, mailbox) = (self.next_id, self.mailbox(destination));
        if message.data.len() <= SHORT_BYTES {
            mailbox.outgoing.push_back((message.frame(SHORT, id), Some(message)));
        } else {
            mailbox.outgoing.push_back((message.frame(OFFER, id), None));
            mailbox.offered.insert(id, message);
        }
        Ok(())
    }

    /// The place among the posted receives of the first that a send to this rank would fill.
    pub(crate) fn own_receive(&self, send: &Message) -> Option<usize> {
        self.posted.iter().position(|receive| receive.matches(self.rank, &send.frame(SHORT, 0)))
    }

    fn send_to_self(&mut self, message: Message) -> Result<(), Fault> {
        let (rank, id) = (self.rank, self.next_id);
        if let Some(receive) = self.own_receive(&message).and_then(|at| self.posted.remove(at)) {
            return hand_over(rank, message, receive);
        } else if message.data.len() <= SHORT_BYTES {
            // SAFETY: the ticket holds the operand, and only this thread writes operands.
            let body = unsafe { message.data.bytes() }.to_vec();
            self.unclaimed.push_back((rank, message.frame(SHORT, id), body));
            message.ticket.finish(Ok(()));
        } else {
            self.unclaimed.push_back((rank, message.frame(OFFER, id), Vec::new()));
            self.own.insert(id, message);
        }
        Ok(())
    }

    pub(crate) fn receive(&mut self, message: Message) -> Result<(), Fault> {
        let found =
            self.unclaimed.iter().position(|(from, frame, _)| message.matches(*from, frame));
        let rank = self.rank;
        match found.and_then(|at| self.unclaimed.remove(at)) {
            Some((source, frame, body)) if source == rank => match self.own.remove(&frame.id) {
                Some(send) => hand_over(rank, send, message)?,
                None => _ = deliver(rank, message, rank, frame, &body)?,
            },
            Some((source, frame, body)) => {
                let accepted = deliver(rank, message, source, frame, &body)?;
                self.mailbox(source).accept(frame, accepted);
            }
            None => self.posted.push_back(message),
        }
        Ok(())
    }

    /// Does a bounded amount of what can be done now, and tells whether there was any.
    pub(crate) fn step(&mut self, health: &mut Health) -> Result<bool, Fault> {
        if self.is_idle() {
            return Ok(false);
        }
        let mut moved = false;
        for at in 0..self.peers.len() {
            moved |= self.peers[at].write()?;
            let peer = &self.peers[at];
            let is_wanted = |message: &Message| message.peer.is_none_or(|from| from == peer.rank);
            if !peer.state.has_left && (!peer.state.is_idle() || self.posted.iter().any(is_wanted))
            {
                moved |= self.read(at)?;
            }
        }
        if !moved {
            self.check_leavers(health)?;
        }
        Ok(moved)
    }

    /// Fails if something waits for a rank that has left. A receive from any rank can do without
    /// one that closed the group in good order.
    fn check_leavers(&self, health: &mut Health) -> Result<(), Fault> {
        let have_all_left = || self.peers.iter().all(|peer| peer.state.has_left);
        for peer in self.peers.iter().filter(|peer| peer.state.has_left) {
            let mut is_needed = |message: &Message| match message.peer {
                Some(source) => source == peer.rank,
                None => have_all_left() || !health.said_goodbye(peer.rank),
            };
            if !peer.state.is_idle() || self.posted.iter().any(&mut is_needed) {
                return Err(Fault::Lost(peer.rank));
            }
        }
        Ok(())
    }

    fn read(&mut self, at: usize) -> Result<bool, Fault> {
        let peer = &mut self.peers[at];
        let (source, lost) = (peer.rank, peer.lost());
        let Peer { link, state: mailbox, .. } = peer;
        if let Some(message) = &mut mailbox.arriving {
            // SAFETY: the ticket holds the operand, which is an output.
            let count = link.receive(unsafe { message.data.bytes_mut() }).map_err(lost)?;
            message.data.take(count);
            if let Some(message) = mailbox.arriving.take_if(|message| message.data.is_empty()) {
                message.ticket.finish(Ok(()));
            }
            return Ok(count > 0);
        }
        let frame = match link.peek(Frame::BYTES) {
            Ok(Some(bytes)) => Frame::decode(bytes),
            Ok(None) => return Ok(false),
            Err(Closed) => {
                mailbox.has_left = true;
                return Ok(true);
            }
        };
        let garbled =
            || Error::data_loss(format!("rank {source} sent a frame that makes no sense"));
        let mut len = Frame::BYTES;
        match frame.kind {
            ACCEPT => {
                let message = mailbox.offered.remove(&frame.id).ok_or_else(garbled)?;
                mailbox.outgoing.push_back((message.frame(BODY, frame.id), Some(message)));
            }
            BODY => {
                mailbox.arriving = Some(mailbox.accepted.remove(&frame.id).ok_or_else(garbled)?)
            }
            SHORT | OFFER if (frame.kind == SHORT) == (frame.len <= SHORT_BYTES as u64) => {
                len += if frame.kind == SHORT { frame.len as usize } else { 0 };
                let Some(bytes) = link.peek(len).map_err(lost)? else { return Ok(false) };
                let body = &bytes[Frame::BYTES..len];
                let found = self.posted.iter().position(|message| message.matches(source, &frame));
                match found.and_then(|at| self.posted.remove(at)) {
                    Some(it) => mailbox.accept(frame, deliver(self.rank, it, source, frame, body)?),
                    None => self.unclaimed.push_back((source, frame, body.to_vec())),
                }
            }
            _ => return Err(garbled().into()),
        }
        link.consume(len);
        Ok(true)
    }
}

/// Completes a send and a receive of one rank.
fn hand_over(rank: usize, send: Message, receive: Message) -> Result<(), Fault> {
    let outcome = check_fit(rank, &receive, rank, send.frame(SHORT, 0));
    if outcome.is_ok() {
        receive.ticket.set_source(rank);
        // SAFETY: the tickets hold the operands, which are as long. They may overlap.
        unsafe { receive.data.copy_from(send.data) };
    }
    receive.ticket.finish(outcome.clone());
    send.ticket.finish(outcome.clone());
    Ok(outcome?)
}

fn check_fit(rank: usize, receive: &Message, source: usize, frame: Frame) -> Result<(), Error> {
    let wanted = receive.frame(frame.kind, frame.id);
    if (wanted.element, wanted.len) == (frame.element, frame.len) {
        return Ok(());
    }
    let describe = |it: Frame| {
        format!("{} x {}, tag {}", it.count, element_name(it.element), it.tag.cast_signed())
    };
    Err(Error::invalid_argument(format!(
        "the ranks disagree: rank {source} called send({}), but rank {rank} called recv({})",
        describe(frame),
        describe(wanted)
    )))
}

/// Completes a receive with a short message, or gives it back to wait for a long one.
fn deliver(
    rank: usize,
    mut message: Message,
    source: usize,
    frame: Frame,
    body: &[u8],
) -> Result<Option<Message>, Fault> {
    if let Err(error) = check_fit(rank, &message, source, frame) {
        message.ticket.finish(Err(error.clone()));
        return Err(error.into());
    }
    message.peer = Some(source);
    message.ticket.set_source(source);
    if frame.kind == OFFER {
        return Ok(Some(message));
    }
    // SAFETY: the ticket holds the operand, which is an output.
    unsafe { message.data.bytes_mut() }.copy_from_slice(body);
    message.ticket.finish(Ok(()));
    Ok(None)
}

impl Mailbox {
    fn accept(&mut self, offer: Frame, receive: Option<Message>) {
        if let Some(receive) = receive {
            self.accepted.insert(offer.id, receive);
            self.outgoing.push_back((Frame { kind: ACCEPT, ..offer }, None));
        }
    }
}

impl Peer<Mailbox> {
    fn write(&mut self) -> Result<bool, Fault> {
        let (lost, mailbox) = (self.lost(), &mut self.state);
        let Some((frame, message)) = mailbox.outgoing.front() else { return Ok(false) };
        // SAFETY: the ticket holds the operand, and only this thread writes operands.
        let body = message.as_ref().map_or(&[][..], |message| unsafe { message.data.bytes() });
        let head = &frame.encode()[mailbox.written.min(Frame::BYTES)..];
        let rest = &body[mailbox.written.saturating_sub(Frame::BYTES)..];
        let count = self.link.send(head, rest).map_err(lost)?;
        mailbox.written += count;
        if count == head.len() + rest.len() {
            mailbox.written = 0;
            if let Some((_, Some(message))) = mailbox.outgoing.pop_front() {
                message.ticket.finish(Ok(()));
            }
        }
        Ok(count > 0)
    }
}
