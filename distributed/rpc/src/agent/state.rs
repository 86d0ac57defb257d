//! What the agent knows, and what each arrival does to it.

use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::Instant;

use ferrule_core::{Error, Result};
use ferrule_transport::Bell;
use rustc_hash::FxHashMap;

use super::Shared;
use crate::calls::{Calls, Pending};
use crate::census::Census;
use crate::frame::{Frame, Parcel, Purpose};
use crate::ledger::{Accepted, Ledger, Output};
use crate::peer::{Arrival, Ending, Peer};
use crate::pool::{Chore, Pool};
use crate::roster::Roster;
use crate::{Blob, Handle, Member, Message, RefId, Reference, Request, Task, Value, WorkerId};

#[derive(Default)]
pub(super) struct Totals {
    pub(super) received: u64,
    pub(super) unanswered: usize,
    pub(super) timed_out: u64,
    pub(super) bytes_received: u64,
}

/// What a change to the state leaves to be done without the lock.
#[derive(Default)]
#[must_use]
pub(super) struct Aftermath {
    frames: Vec<(Arc<Peer>, Frame)>,
    /// Dropping a handle takes the lock.
    litter: Vec<Box<dyn Send>>,
    sleeper: Option<Thread>,
}

impl Aftermath {
    pub(super) fn finish(self, shared: &Shared) {
        self.sleeper.inspect(Thread::unpark);
        for (peer, frame) in &self.frames {
            shared.send(peer, frame, &[]);
        }
    }
}

pub(super) struct State {
    pub(super) roster: Roster,
    pub(super) links: FxHashMap<WorkerId, Arc<Peer>>,
    pub(super) ledger: Ledger<Value>,
    pub(super) calls: Calls,
    pub(super) pool: Pool,
    pub(super) census: Census,
    pub(super) totals: Totals,
    /// Requests that run once the owner of one of their references has confirmed it.
    pub(super) parked: FxHashMap<RefId, Vec<Request>>,
    /// Workers that have asked to leave, and still owe this one replies.
    leavers: Vec<WorkerId>,
    /// Wakes the agent's own thread. None once the agent has closed.
    pub(super) bell: Option<Arc<Bell>>,
    /// When that thread wakes by itself.
    pub(super) alarm: Instant,
    pub(super) have_links_changed: bool,
    pub(super) has_news: bool,
    agent: Weak<Shared>,
    aftermath: Aftermath,
}

impl State {
    pub(super) fn new(me: Member, threads: usize, bell: Arc<Bell>, agent: Weak<Shared>) -> Self {
        Self {
            ledger: Ledger::new(me.id),
            roster: Roster::new(me),
            links: FxHashMap::default(),
            calls: Calls::default(),
            pool: Pool::new(threads),
            census: Census::default(),
            totals: Totals::default(),
            parked: FxHashMap::default(),
            leavers: Vec::new(),
            bell: Some(bell),
            alarm: Instant::now(),
            have_links_changed: false,
            has_news: false,
            agent,
            aftermath: Aftermath::default(),
        }
    }

    pub(super) fn check_open(&self) -> Result<()> {
        match self.bell {
            Some(_) => Ok(()),
            None => Err(Error::failed_precondition("RPC has been shut down on this worker")),
        }
    }

    pub(super) fn ring(&self) {
        self.bell.iter().for_each(|bell| bell.ring());
    }

    pub(super) fn discard(&mut self, litter: impl Send + 'static) {
        self.aftermath.litter.push(Box::new(litter));
    }

    pub(super) fn post(&mut self, to: WorkerId, frame: Frame) {
        self.aftermath.frames.extend(self.links.get(&to).map(|peer| (peer.clone(), frame)));
    }

    /// Posts to every admitted worker.
    pub(super) fn broadcast(&mut self, frame: &Frame) {
        let peers = self.roster.linked().filter_map(|entry| self.links.get(&entry.member.id));
        self.aftermath.frames.extend(peers.map(|peer| (peer.clone(), frame.clone())));
    }

    /// Draws the consequences of a change.
    pub(super) fn conclude(&mut self, shared: &Shared) -> Aftermath {
        for output in self.ledger.take_outputs() {
            self.census.stir();
            match output {
                Output::Send(to, letter) => self.post(to, Frame::Letter(letter)),
                Output::Confirmed(id) => {
                    self.parked.remove(&id).into_iter().flatten().for_each(|it| self.admit(it));
                }
                Output::Freed(value) => self.assign(Task::Free(value)),
                Output::Orphaned(id, value) => {
                    self.assign(Task::Orphan(Reference::Owned(id, value)))
                }
            }
        }
        let served = self.leavers.extract_if(.., |leaver| !self.calls.has_any_to(*leaver));
        for leaver in served.collect::<Vec<_>>() {
            self.post(leaver, Frame::Farewell);
        }
        if !self.pool.spent.is_empty() {
            let spent = std::mem::take(&mut self.pool.spent);
            self.discard(spent);
        }

        self.aftermath.sleeper = self.pool.rouse(Instant::now);
        shared.has_work.store(self.pool.has_work(), Release);
        if self.pool.is_neglected() && !shared.is_ticking.swap(true, SeqCst) {
            self.ring();
        }
        if std::mem::take(&mut self.have_links_changed) {
            *shared.peers.lock() = self.links.values().cloned().collect();
            self.ring();
        }
        if std::mem::take(&mut self.has_news) {
            shared.changed.notify_all();
        }
        std::mem::take(&mut self.aftermath)
    }

    fn assign(&mut self, task: Task) {
        self.pool.push_chore(Chore::Other(task));
    }

    pub(super) fn handle_arrival(&mut self, from: WorkerId, arrival: Arrival) {
        let is_member = self.roster.entry(from).is_some();
        match arrival {
            _ if !self.links.contains_key(&from) => {}
            Arrival::Parcel(parcel, blobs) if is_member => self.handle_parcel(from, parcel, blobs),
            Arrival::Frame(Frame::Hello { member, is_open }) if !is_member && member.id == from => {
                self.has_news = true;
                if !self.roster.handle_hello(member, is_open) {
                    return self.lose(from, "is in another group", false);
                }
                self.ledger.meet(from);
                if self.roster.is_ready {
                    self.post(from, Frame::Ready);
                }
            }
            Arrival::Frame(Frame::Bye(cause)) if cause.is_empty() => {
                self.lose(from, "has shut down", false);
            }
            Arrival::Frame(Frame::Bye(cause)) => {
                self.lose(from, &format!("gave up: {cause}"), true)
            }
            Arrival::Frame(frame) if is_member => self.handle_frame(from, frame),
            Arrival::End(Ending::Closed) => self.lose(from, "has died, or cannot be reached", true),
            _ => self.cut_off(from),
        }
    }

    fn cut_off(&mut self, worker: WorkerId) {
        self.lose(worker, "sent a malformed frame, and was cut off", true);
    }

    fn handle_frame(&mut self, from: WorkerId, frame: Frame) {
        if let Frame::Letter(letter) = frame {
            self.census.stir();
            return self.ledger.handle_letter(from, letter);
        }
        self.has_news = true;
        let Some(entry) = self.roster.entry_mut(from) else { return };
        match frame {
            Frame::Ready => {
                self.roster.handle_ready(from);
                self.post(from, Frame::Welcome);
            }
            Frame::Welcome => entry.has_welcomed = true,
            Frame::Leaving => {
                self.roster.mark_absent(from, "has left the group");
                self.leavers.push(from);
            }
            Frame::Farewell => entry.has_said_farewell = true,
            Frame::Report(report) => self.census.handle_report(from, report),
            _ => self.cut_off(from),
        }
    }

    fn handle_parcel(&mut self, from: WorkerId, parcel: Parcel, blobs: Result<Vec<Arc<Blob>>>) {
        let mut references = Vec::with_capacity(parcel.tickets.len());
        for ticket in &parcel.tickets {
            references.extend(self.ledger.accept(from, *ticket).map(|accepted| match accepted {
                Accepted::Owned(value) => Reference::Owned(ticket.id, value),
                Accepted::Borrowed => self.handle(ticket.id),
            }));
        }
        if references.len() < parcel.tickets.len() {
            self.discard(references);
            return self.cut_off(from);
        }
        self.totals.bytes_received += parcel.places.iter().map(|place| place.length).sum::<u64>();
        self.deliver(from, parcel.purpose, parcel.call, Message { blobs, references });
    }

    /// Wraps a handle that the ledger has counted.
    pub(super) fn handle(&self, id: RefId) -> Reference {
        Reference::Borrowed(Handle { id, agent: self.agent.clone() })
    }

    pub(super) fn deliver(
        &mut self,
        from: WorkerId,
        purpose: Purpose,
        call: u64,
        message: Message,
    ) {
        self.census.stir();
        if purpose != Purpose::Reply {
            self.totals.received += 1;
            self.totals.unanswered += 1;
            self.admit(Request { from, call, creates: purpose == Purpose::Creation, message });
        } else if let Some(pending) = self.calls.take(call, from) {
            self.end_call(pending, Ok(message));
        } else {
            self.discard(message);
        }
    }

    fn admit(&mut self, request: Request) {
        let mut ids = request.message.references.iter().map(Reference::id);
        match ids.rfind(|&id| self.ledger.is_registering(id)) {
            Some(id) => self.parked.entry(id).or_default().push(request),
            None => self.pool.push_request(request),
        }
    }

    pub(super) fn end_call(&mut self, pending: Pending, outcome: Result<Message>) {
        let call = pending.end(outcome);
        if call.listener.lock().is_some() {
            self.pool.push_chore(Chore::Settle(call));
        } else {
            self.discard(call);
        }
    }

    pub(super) fn expire_calls(&mut self, now: Instant) {
        while let Some(pending) = self.calls.take_expired(now) {
            self.totals.timed_out += 1;
            let callee = self.roster.member(pending.to).map(Member::to_string).unwrap_or_default();
            let text = format!("a call to {callee} timed out after {:?}", pending.timeout);
            self.end_call(pending, Err(Error::deadline_exceeded(text)));
        }
    }

    /// Ends all dealings with a worker. `how` completes a sentence that starts with it.
    fn lose(&mut self, worker: WorkerId, how: &str, is_sudden: bool) {
        let peer = self.links.remove(&worker);
        self.discard(peer);
        (self.have_links_changed, self.has_news) = (true, true);
        self.roster.mark_absent(worker, how);
        self.roster.handle_loss(worker);
        self.ledger.handle_loss(worker);
        let entry = self.roster.entry(worker);
        let Some((member, cause)) =
            entry.and_then(|it| Some((it.member.clone(), it.absence.clone()?)))
        else {
            return;
        };
        for pending in self.calls.take_all(|to| to == worker) {
            self.end_call(pending, Err(cause.clone()));
        }
        self.assign(Task::Mourn { member, cause, is_sudden });
    }

    pub(super) fn parked_requests(&self) -> usize {
        self.parked.values().map(Vec::len).sum()
    }

    /// The requests whose function has returned a future.
    pub(super) fn deferred_requests(&self) -> usize {
        let waiting = self.pool.queued_requests() + self.parked_requests();
        self.totals.unanswered.saturating_sub(waiting + self.pool.running_requests())
    }

    /// A request that only waits for a future is its caller's to count: that one may have given up.
    pub(super) fn is_idle(&self) -> bool {
        let is_dead = |worker| self.roster.entry(worker).is_some_and(|entry| !entry.is_linked);
        self.calls.len() == 0
            && self.parked.is_empty()
            && self.pool.is_idle(std::thread::current().id(), is_dead)
    }
}
