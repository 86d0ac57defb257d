//! Calls and replies on their way out, and the wait for a reply.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ferrule_core::Result;

use super::driver::Afterwards;
use super::state::State;
use super::{Agent, Shared};
use crate::frame::{Frame, Parcel, Place, Purpose};
use crate::ledger::Ticket;
use crate::message::check_size;
use crate::peer::{LARGE_PART, Peer};
use crate::pool::Chore;
use crate::{Blob, Call, Message, Object, Outgoing, Part, Reference, Value, WorkerId};

/// A message that has its place in the ledger and the table of calls, and only has to be written.
struct Dispatch {
    peer: Arc<Peer>,
    purpose: Purpose,
    call: u64,
    tickets: Vec<Ticket>,
}

impl State {
    /// Delivers a message to this worker itself, or prepares it for another. `created` is the
    /// reference that a creation brings.
    fn dispatch(
        &mut self,
        to: WorkerId,
        (purpose, call): (Purpose, u64),
        message: &Outgoing<'_>,
        created: Option<&Reference>,
    ) -> Option<Dispatch> {
        self.census.stir();
        if to == self.roster.me.id {
            let references = message.references.iter().copied().chain(created);
            let references = references.map(|reference| self.copy(reference)).collect();
            let blobs = message.parts.iter().filter_map(|part| match part {
                Part::Staged(blob) => Some(blob.clone()),
                Part::Borrowed(_) => None,
            });
            self.deliver(to, purpose, call, Message { blobs: Ok(blobs.collect()), references });
            return None;
        }
        let peer = self.links.get(&to)?.clone();
        let ticket = |reference: &&Reference| match reference {
            Reference::Owned(id, value) => self.ledger.lend(*id, value, to),
            Reference::Borrowed(handle) => self.ledger.forward(handle.id, to),
        };
        let tickets = message.references.iter().filter_map(ticket).collect();
        Some(Dispatch { peer, purpose, call, tickets })
    }

    fn copy(&mut self, reference: &Reference) -> Reference {
        match reference {
            Reference::Owned(id, value) => Reference::Owned(*id, value.clone()),
            Reference::Borrowed(handle) => {
                self.ledger.copy_handle(handle.id);
                self.handle(handle.id)
            }
        }
    }

    /// Gives no number if the call has failed already.
    fn start_call(
        &mut self,
        to: WorkerId,
        timeout: Duration,
        listener: Option<Object>,
    ) -> (Option<u64>, Arc<Call>) {
        let now = Instant::now();
        let (number, call) = self.calls.start(to, timeout, now);
        *call.listener.lock() = listener;
        self.pool.step_aside(std::thread::current().id());
        if let Some(cause) = self.roster.absence(to) {
            self.calls
                .take(number, to)
                .into_iter()
                .for_each(|it| self.end_call(it, Err(cause.clone())));
            return (None, call);
        }
        if timeout < self.alarm - now {
            self.alarm = now + timeout;
            self.ring();
        }
        (Some(number), call)
    }
}

impl Shared {
    fn stage(&self, to: WorkerId, length: usize) -> Result<Blob> {
        check_size(length)?;
        let peer = self.state.lock().links.get(&to).cloned();
        peer.map_or_else(|| Blob::zeroed(length), |peer| peer.stage(length))
    }

    /// Makes the one copy of each large part, before any lock is taken.
    fn stage_parts(&self, to: WorkerId, message: &mut Outgoing<'_>) -> Result<()> {
        message.check()?;
        for part in &mut message.parts {
            if let Part::Borrowed(bytes) = part
                && (bytes.len() >= LARGE_PART || to == self.me.id)
            {
                let mut blob = self.stage(to, bytes.len())?;
                blob.bytes_mut().copy_from_slice(bytes);
                *part = Part::Staged(Arc::new(blob));
            }
        }
        Ok(())
    }

    fn write(&self, dispatch: Option<Dispatch>, message: &Outgoing<'_>) {
        let Some(Dispatch { peer, purpose, call, tickets }) = dispatch else { return };
        let place = |part: &Part<'_>| {
            let length = part.bytes().len() as u64;
            let lease = if let Part::Staged(blob) = part { blob.lease() } else { None };
            lease.inspect(|_| _ = self.bytes_shared.fetch_add(length, Relaxed));
            Place { length, segment: lease.map(|lease| lease.pass_on()) }
        };
        let places = message.parts.iter().map(place).collect();
        self.bytes_sent.fetch_add(message.size() as u64, Relaxed);
        self.send(&peer, &Frame::Parcel(Parcel { purpose, call, places, tickets }), &message.parts);
    }
}

/// No send blocks, and the message's bytes may be changed as soon as it returns. A worker that has
/// gone fails the call, not the send. `Duration::MAX` is no timeout.
impl Agent {
    /// Memory to fill and send to this worker, for bytes that are not yet in one piece.
    pub fn stage(&self, to: WorkerId, length: usize) -> Result<Blob> {
        self.shared()?.stage(to, length)
    }

    /// Sends a request. With a listener, the call's end becomes a [`Task`](crate::Task).
    pub fn call(
        &self,
        to: WorkerId,
        mut message: Outgoing<'_>,
        timeout: Duration,
        mut listener: Option<Object>,
    ) -> Result<Arc<Call>> {
        let shared = self.shared()?;
        shared.stage_parts(to, &mut message)?;
        let (call, dispatch) = shared.change(|state| {
            state.check_open().map(|()| {
                let (number, call) = state.start_call(to, timeout, listener.take());
                let send = |number| state.dispatch(to, (Purpose::Request, number), &message, None);
                (call, number.and_then(send))
            })
        })?;
        shared.write(dispatch, &message);
        Ok(call)
    }

    /// Sends a request whose result stays where it is made, and gives the reference to that.
    pub fn create(
        &self,
        to: WorkerId,
        mut message: Outgoing<'_>,
        timeout: Duration,
    ) -> Result<(Arc<Call>, Reference)> {
        let shared = self.shared()?;
        shared.stage_parts(to, &mut message)?;
        let (call, reference, dispatch) = shared.change(|state| {
            state.check_open().map(|()| {
                let (number, call) = state.start_call(to, timeout, None);
                let id = state.ledger.name(to);
                let is_own = to == self.me().id;
                let reference =
                    if is_own { Reference::Owned(id, Value::default()) } else { state.handle(id) };
                let mut dispatch = number.and_then(|number| {
                    state.dispatch(to, (Purpose::Creation, number), &message, Some(&reference))
                });
                match &mut dispatch {
                    Some(dispatch) => dispatch.tickets.extend(state.ledger.create(id)),
                    None if is_own => {}
                    None => state.ledger.copy_handle(id),
                }
                (call, reference, dispatch)
            })
        })?;
        shared.write(dispatch, &message);
        Ok((call, reference))
    }

    /// Answers a request. If this fails, nothing was sent and the request is still to be answered.
    pub fn reply(&self, to: WorkerId, call: u64, mut message: Outgoing<'_>) -> Result<()> {
        let shared = self.shared()?;
        shared.stage_parts(to, &mut message)?;
        let dispatch = shared.change(|state| {
            state.check_open().ok()?;
            state.totals.unanswered = state.totals.unanswered.saturating_sub(1);
            state.dispatch(to, (Purpose::Reply, call), &message, None)
        });
        shared.write(dispatch, &message);
        Ok(())
    }

    /// Makes a call's end a task, even if it has ended already.
    pub fn listen(&self, call: &Arc<Call>, listener: Object) -> Result<()> {
        let earlier = self.shared()?.change(|state| {
            if call.event().is_complete() {
                state.pool.push_chore(Chore::Settle(call.clone()));
            }
            call.listener.lock().replace(listener)
        });
        drop(earlier);
        Ok(())
    }

    /// Waits for about `time` at most, and tells how the call ended if it has.
    pub fn wait(&self, call: &Call, time: Duration) -> Option<Result<()>> {
        let event = call.event();
        if !event.is_complete() {
            self.shared.spin(Afterwards::Leaves, || event.is_complete());
        }
        event.wait_timeout(time)
    }

    /// Whether a reference came through this agent, and not through an earlier one.
    pub fn knows(&self, reference: &Reference) -> bool {
        match reference {
            Reference::Owned(id, _) => id.owner == self.me().id,
            Reference::Borrowed(handle) => handle.agent.ptr_eq(&self.weak()),
        }
    }
}
