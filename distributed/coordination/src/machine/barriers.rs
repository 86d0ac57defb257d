//! Barriers. A name can be used again and again; its uses are counted from 0.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::Error;
use ferrule_proto::Response;
use ferrule_proto::ferrule::journal::record::Change;
use ferrule_proto::ferrule::journal::{self, Failure};
use ferrule_proto::xla::coordination::{BarrierRequest, BarrierResponse};
use prost::Message;

use super::waiters::{Topic, Waiter};
use super::{Call, Coordinator, Handled, Members, NodeId, Reply, Time, Timer, failure_of, ranges};
use crate::refusal::{Detail, Refusal, quote};

/// A name travels in the trailers of an error, where gRPC's clients allow 8 KiB in all.
const MAX_NAME_BYTES: usize = 1024;
/// Ended barriers are remembered for late and repeated calls; beyond this, the oldest are not.
const MAX_HISTORY_BYTES: usize = 4 << 20;

pub(super) struct Open {
    pub members: Members,
    pub arrived: BTreeSet<NodeId>,
    pub since: Time,
    counter: i64,
    deadline: Time,
}

#[derive(Default)]
pub(super) struct Barriers {
    pub open: BTreeMap<Arc<str>, Open>,
    /// By age.
    pub history: BTreeMap<u64, journal::Barrier>,
    pub history_bytes: usize,
    ages: BTreeMap<String, u64>,
}

impl Barriers {
    fn ended(&self, name: &str) -> Option<&journal::Barrier> {
        self.history.get(self.ages.get(name)?)
    }

    pub fn file(&mut self, ended: journal::Barrier) {
        let cost = |ended: &journal::Barrier| 128 + ended.encoded_len();
        let age = self.history.last_key_value().map_or(0, |(age, _)| age + 1);
        let older = self.ages.insert(ended.name.clone(), age);
        self.history_bytes += cost(&ended);
        self.history_bytes -=
            older.and_then(|age| self.history.remove(&age)).map_or(0, |b| cost(&b));
        self.history.insert(age, ended);
        while self.history_bytes > MAX_HISTORY_BYTES
            && let Some((_, oldest)) = self.history.pop_first()
        {
            self.history_bytes -= cost(&oldest);
            self.ages.remove(&oldest.name);
        }
    }
}

fn includes(members: &[NodeId], node: NodeId) -> bool {
    members.is_empty() || members.binary_search(&node).is_ok()
}

fn spell(members: &[NodeId]) -> String {
    if members.is_empty() { "every node".into() } else { format!("nodes [{}]", ranges(members)) }
}

/// The counter in a failure is what moves the client on to the next use.
fn verdict(name: &str, counter: i64, failure: Option<&Failure>) -> Reply {
    let Some(failure) = failure else { return Ok(BarrierResponse { counter }.into()) };
    Err(Refusal { detail: Detail::Barrier(name.into(), counter), ..failure.into() })
}

impl Coordinator {
    pub(super) fn arrive(&mut self, call: Call, node: NodeId, request: BarrierRequest) -> Handled {
        let name: Arc<str> = request.barrier_id.as_str().into();
        if name.len() > MAX_NAME_BYTES {
            let size = name.len();
            let text =
                format!("a barrier's name has {size} bytes, over the limit of {MAX_NAME_BYTES}");
            return Err(Error::resource_exhausted(text).into());
        }
        let ended = self.barriers.ended(&name);
        let current = match (self.barriers.open.get(&name), ended) {
            (Some(open), _) => open.counter,
            (None, Some(ended)) => ended.counter.saturating_add(1),
            (None, None) => request.counter.max(0),
        };

        // A replacement cannot know the count: its 0 means the first use that it takes part in.
        let rejoined = self.nodes[node as usize].stored.rejoined;
        let mut counter = request.counter;
        if counter == 0 && rejoined > 0 {
            let since_joining = ended.filter(|ended| ended.passed_version >= rejoined);
            counter = since_joining.and_then(|ended| ended.passed_counter).unwrap_or(current);
        }
        match ended {
            Some(ended)
                if ended.passed_counter == Some(counter) && includes(&ended.members, node) =>
            {
                return verdict(&name, counter, None).map(Some);
            }
            Some(ended) if ended.counter == counter && ended.failure.is_some() => {
                return verdict(&name, counter, ended.failure.as_ref()).map(Some);
            }
            _ => {}
        }
        if let Some(refusal) = self.nodes[node as usize].absence() {
            return Err(refusal);
        }
        let members = match self.check_members(node, &name, &request.task_ids) {
            Ok(members) => members,
            Err(error) => return self.reject(&name, error, None),
        };
        if counter != current {
            let error = Error::internal(format!(
                "node {node} is at use {counter} of barrier {}, but the others are at use {current}",
                quote(&name)
            ));
            return self.reject(&name, error, Some(current - 1));
        }

        self.check_room(&Topic::Barrier(name.clone()))?;
        let is_first = !self.barriers.open.contains_key(&name);
        let deadline =
            self.after(Duration::from_millis(request.barrier_timeout_in_ms.max(0) as u64));
        if is_first {
            self.open_barrier(&name, members.clone(), counter, deadline)?;
        }
        self.park(call, Topic::Barrier(name.clone()), Waiter::of(node))?;
        let size = if members.is_empty() { self.nodes.len() } else { members.len() };
        let open = self.barriers.open.get_mut(&name).expect("opened above");
        open.arrived.insert(node);
        // For JAX's clients the first caller sets the time. Ours never wait longer than they ask.
        if call.reconnects && deadline < open.deadline {
            self.timers.remove(&(open.deadline, Timer::Barrier(name.clone())));
            self.timers.insert((deadline, Timer::Barrier(name.clone())));
            open.deadline = deadline;
        }
        if open.arrived.len() == size {
            self.end_barrier(&name, None);
        } else if is_first && !self.config.recoverable {
            self.break_if_hopeless(&name, self.expand(&members));
        }
        Ok(None)
    }

    fn check_members(&self, node: NodeId, name: &str, ids: &[i32]) -> Result<Members, Error> {
        let invalid =
            |text: &str| Error::invalid_argument(format!("barrier {}: {text}", quote(name)));
        let ids: Result<_, _> = ids.iter().map(|id| self.node_id(*id)).collect();
        let members = self.members(ids.map_err(|error| invalid(error.message()))?);
        if !includes(&members, node) {
            return Err(invalid(&format!("node {node} is not among its {}", spell(&members))));
        }
        let open = self.barriers.open.get(name).map(|open| &*open.members);
        match open.or(self.barriers.ended(name).map(|ended| &*ended.members)) {
            Some(before) if *before != *members => Err(invalid(&format!(
                "node {node} waits for {}, but it was first used for {}",
                spell(&members),
                spell(before)
            ))),
            _ => Ok(members),
        }
    }

    fn open_barrier(
        &mut self,
        name: &Arc<str>,
        members: Members,
        counter: i64,
        deadline: Time,
    ) -> Result<(), Error> {
        // A barrier outlives its cancelled callers, so the limit on waiters does not bound these.
        let limit = self.config.max_waiters;
        if self.barriers.open.len() >= limit {
            let text = format!("the coordinator already holds its limit of {limit} open barriers");
            return Err(Error::resource_exhausted(text));
        }
        self.timers.insert((deadline, Timer::Barrier(name.clone())));
        let open = Open { members, arrived: BTreeSet::new(), since: self.now, counter, deadline };
        self.barriers.open.insert(name.clone(), open);
        Ok(())
    }

    /// Refuses a call that shows that the nodes disagree, and with it all who wait.
    fn reject(&mut self, name: &Arc<str>, error: Error, latest: Option<i64>) -> Handled {
        let failure = failure_of(&error);
        let counter = self.barriers.open.get(name).map(|open| open.counter).or(latest);
        self.end_barrier(name, Some(failure.clone()));
        match counter {
            Some(counter) => verdict(name, counter, Some(&failure)).map(Some),
            None => Err(error.into()),
        }
    }

    fn end_barrier(&mut self, name: &Arc<str>, failure: Option<Failure>) {
        let Some(Open { members, counter, deadline, .. }) = self.barriers.open.remove(name) else {
            return;
        };
        self.timers.remove(&(deadline, Timer::Barrier(name.clone())));
        self.answer_all(&Topic::Barrier(name.clone()), &verdict(name, counter, failure.as_ref()));
        let (passed_counter, passed_version) = match (&failure, self.barriers.ended(name)) {
            (None, _) => (Some(counter), self.version),
            (Some(_), Some(before)) => (before.passed_counter, before.passed_version),
            (Some(_), None) => (None, 0),
        };
        self.commit(Change::Barrier(journal::Barrier {
            name: name.to_string(),
            members: members.to_vec(),
            counter,
            failure,
            passed_counter,
            passed_version,
        }));
    }

    pub(super) fn expire_barrier(&mut self, name: &Arc<str>) {
        let Some(open) = self.barriers.open.get(name) else { return };
        let (missing, arrived) = (self.missing(open), open.arrived.len());
        // The first words are jaxlib's, which users' scripts look for.
        let error = Error::deadline_exceeded(format!(
            "Barrier timed out. Id: {name}::{}. {arrived} of {} nodes arrived in {:.1?}. Missing: {}",
            open.counter,
            arrived + missing.len(),
            open.deadline - open.since,
            self.account_for(&missing)
        ));
        self.end_barrier(name, Some(failure_of(&error)));
    }

    pub(super) fn missing(&self, open: &Open) -> Vec<NodeId> {
        self.expand(&open.members).filter(|id| !open.arrived.contains(id)).collect()
    }

    pub(super) fn cancel_barrier(&mut self, node: NodeId, name: &str, counter: i64) -> Handled {
        let name: Arc<str> = name.into();
        let is_unused = self.barriers.ended(&name).is_none() && name.len() <= MAX_NAME_BYTES;
        if is_unused && !self.barriers.open.contains_key(&name) {
            self.open_barrier(&name, Members::default(), counter, self.now)?;
        }
        if self.barriers.open.get(&name).is_none_or(|open| open.counter != counter) {
            let text = format!("use {counter} of barrier {} is not open", quote(&name));
            return Err(Error::failed_precondition(text).into());
        }
        let error = Error::cancelled(format!("node {node} cancelled barrier {}", quote(&name)));
        self.end_barrier(&name, Some(failure_of(&error)));
        Ok(Some(Response::CancelBarrier(Default::default())))
    }

    /// Fails the open barriers that need a node that will not come back.
    pub(super) fn break_barriers_of(&mut self, node: NodeId) {
        let open = self.barriers.open.iter().filter(|(_, open)| includes(&open.members, node));
        for name in open.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.break_if_hopeless(&name, [node].into_iter());
        }
    }

    fn break_if_hopeless(&mut self, name: &Arc<str>, suspects: impl Iterator<Item = NodeId>) {
        let arrived = &self.barriers.open[name].arrived;
        let nodes = suspects.map(|id| &self.nodes[id as usize]);
        let gone = nodes
            .filter(|node| node.stored.failure.is_some() || !arrived.contains(&node.stored.id))
            .filter_map(|node| Some((node, node.absence()?.error)));
        // The first death is the cause; the other nodes may have gone because of it.
        let cause =
            gone.min_by_key(|(node, _)| (node.stored.failure.is_none(), node.stored.version));
        if let Some((_, cause)) = cause {
            let text = format!("barrier {} cannot be passed: {}", quote(name), cause.message());
            self.end_barrier(name, Some(failure_of(&Error::new(cause.code(), text))));
        }
    }

    pub(super) fn withdraw_from_barriers(&mut self, node: NodeId) {
        for open in self.barriers.open.values_mut() {
            open.arrived.remove(&node);
        }
    }
}
