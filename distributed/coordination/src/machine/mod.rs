//! The coordinator as a state machine with no socket and no clock.
//!
//! Its driver feeds it calls, closed connections and the time, and after each input takes the
//! [`Output`]. One rule makes a crash harmless: an output's records are stored before any reply
//! of that or a later output is sent. Calls that wait are not stored; clients send them again.

mod barriers;
#[cfg(test)]
mod format_tests;
mod live;
mod members;
mod receipts;
mod recovery;
mod report;
#[cfg(test)]
mod simulation;
mod store;
#[cfg(test)]
mod tests;
mod waiters;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::Error;
use ferrule_proto::ferrule::journal::{Failure, Job, Record};
use ferrule_proto::xla::coordination::Incarnations;
use ferrule_proto::{Request, Response};

use self::barriers::Barriers;
use self::members::Node;
pub(crate) use self::receipts::MAX_SLOTS;
pub(crate) use self::report::ranges;
use self::store::Store;
use self::waiters::{Topic, Waiter, Waiters};
use crate::refusal::{Detail, Refusal};

/// Time since the driver started.
pub(crate) type Time = Duration;
/// Names a call until it is answered or cancelled.
pub(crate) type CallId = u64;
/// Later connections have larger ids. None has 0.
pub(crate) type ConnectionId = u64;
pub(crate) type Reply = Result<Response, Refusal>;
type NodeId = u32;
/// Sorted and distinct. Empty means every node.
type Members = Arc<[NodeId]>;
/// What a handler did with a call: answered it, or (`None`) made it wait.
type Handled = Result<Option<Response>, Refusal>;

#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub num_nodes: u32,
    pub recoverable: bool,
    /// Whether to put out records.
    pub durable: bool,
    pub heartbeat_timeout: Duration,
    pub reconnect_grace: Duration,
    pub register_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub max_value_bytes: usize,
    pub max_store_bytes: usize,
    pub max_waiters: usize,
}

/// Names a request that must take effect once. A client has one request in flight for each slot,
/// so the latest answer of each slot is all that the service must remember.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub slot: u32,
    pub sequence: u64,
}

/// What is known of a call beside its message.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Call {
    pub id: CallId,
    pub connection: ConnectionId,
    /// Whether the client is ours, and so dials again when its connection drops.
    pub reconnects: bool,
    pub ticket: Option<Ticket>,
    /// How long the caller will wait to join or leave.
    pub patience: Option<Duration>,
}

#[derive(Debug, Default)]
pub(crate) struct Output {
    pub records: Vec<Record>,
    pub replies: Vec<(CallId, Reply)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Node(NodeId),
    Barrier(Arc<str>),
    Call(CallId),
}

pub(crate) struct Coordinator {
    config: Config,
    now: Time,
    job: Job,
    nodes: Vec<Node>,
    /// Counts changes of membership, and is 0 until every node has joined.
    version: i64,
    joining: u32,
    running: u32,
    first_join: Time,
    connections: BTreeSet<(ConnectionId, NodeId)>,
    store: Store,
    barriers: Barriers,
    waiters: Waiters,
    timers: BTreeSet<(Time, Timer)>,
    /// For each list of nodes, those that have asked which of them are alive.
    rounds: BTreeMap<Members, BTreeMap<NodeId, CallId>>,
    output: Output,
}

impl Coordinator {
    /// A job that nobody has joined.
    pub fn new(config: Config, incarnation: u64) -> Self {
        Self {
            now: Time::ZERO,
            job: Job { incarnation, num_nodes: config.num_nodes, failure: None },
            nodes: (0..config.num_nodes).map(Node::new).collect(),
            version: 0,
            joining: 0,
            running: 0,
            first_join: Time::ZERO,
            connections: BTreeSet::new(),
            store: Store::default(),
            barriers: Barriers::default(),
            waiters: Waiters::default(),
            timers: BTreeSet::new(),
            rounds: BTreeMap::new(),
            output: Output::default(),
            config,
        }
    }

    /// Every call that is not cancelled gets exactly one reply, in this output or a later one.
    pub fn handle_call(&mut self, now: Time, call: Call, request: Request) {
        self.now = now;
        if let Some(reply) = self.dispatch(call, request).transpose() {
            self.output.replies.push((call.id, reply));
        }
    }

    /// The caller no longer listens.
    pub fn handle_cancel(&mut self, call: CallId) {
        let Some((topic, waiter)) = self.unpark(call) else { return };
        match (topic, waiter.node) {
            (Topic::Start, Some(node)) => self.withdraw_join(node),
            (Topic::Round(members), Some(node)) => self.withdraw_from_round(&members, node),
            _ => {}
        }
    }

    /// Runs the timers that are due.
    pub fn handle_timeout(&mut self, now: Time) {
        self.now = now;
        let mut calls = Vec::new();
        while self.next_timeout().is_some_and(|due| due <= now) {
            match self.timers.pop_first() {
                Some((_, Timer::Node(node))) => self.expire_node(node),
                Some((_, Timer::Barrier(name))) => self.expire_barrier(&name),
                Some((_, Timer::Call(call))) => calls.push(call),
                None => break,
            }
        }
        self.expire_calls(calls);
    }

    /// When [`handle_timeout`](Self::handle_timeout) next has work.
    pub fn next_timeout(&self) -> Option<Time> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub fn take_output(&mut self) -> Output {
        std::mem::take(&mut self.output)
    }

    /// Whether a node may still need the service.
    pub fn has_running_nodes(&self) -> bool {
        self.running > 0
    }

    fn dispatch(&mut self, call: Call, request: Request) -> Handled {
        match request {
            Request::Status(_) => Ok(Some(self.status().into())),
            Request::RegisterTask(r) => self.register(call, r.source_task_id, r.incarnation),
            Request::Heartbeat(r) => {
                self.admit(call, r.incarnations)?;
                self.heartbeat(call, r.source_task_id, r.incarnation)
            }
            Request::PollForError(r) => {
                let node = self.admit_node(call, r.incarnations, r.source_task_id)?;
                self.poll_for_error(call, node)
            }
            Request::ShutdownTask(r) => {
                let node = self.admit_node(call, r.incarnations, r.source_task_id)?;
                self.shut_down(call, node)
            }
            Request::Leave(r) => {
                let id = r.incarnations.unwrap_or_default().task_id;
                let node = self.admit_node(call, r.incarnations, id)?;
                self.leave(node);
                Ok(Some(Response::Leave(Default::default())))
            }
            Request::ReportErrorToService(r) => {
                let node = self.admit_node(call, r.incarnations, r.source_task_id)?;
                self.report_error(node, r.error_code, &r.error_message)
            }
            Request::WatchTasks(r) => {
                self.admit(call, r.incarnations)?;
                self.watch(call, r.version_number)
            }
            Request::GetAliveTasks(r) => {
                let node = self.admit_node(call, r.incarnations, r.requesting_task_id)?;
                self.join_round(call, node, &r.task_ids)
            }
            Request::Barrier(r) => {
                let node = self.admit_node(call, r.incarnations, r.source_task_id)?;
                self.arrive(call, node, r)
            }
            Request::CancelBarrier(r) => {
                let node = self.admit_node(call, r.incarnations, r.source_task_id)?;
                self.cancel_barrier(node, &r.barrier_id, r.counter)
            }
            Request::InsertKeyValue(r) => {
                let node = self.admit(call, r.incarnations)?;
                self.once(call, node, r.into())
            }
            Request::IncrementKeyValue(r) => {
                let node = self.admit(call, r.incarnations)?;
                self.once(call, node, r.into())
            }
            Request::DeleteKeyValue(r) => {
                let node = self.admit(call, r.incarnations)?;
                self.once(call, node, r.into())
            }
            Request::GetKeyValue(r) => {
                let node = self.admit(call, r.incarnations)?;
                self.get(call, node, r.key)
            }
            Request::TryGetKeyValue(r) => {
                self.admit(call, r.incarnations)?;
                self.try_get(r.key)
            }
            Request::GetKeyValueDir(r) => {
                self.admit(call, r.incarnations)?;
                self.list(&r.directory_key)
            }
        }
    }

    /// Checks that the caller is of this job, and finds its node if it is one.
    ///
    /// jaxlib's service ignores the node named in `from`, so only our clients are held to it.
    fn admit(&mut self, call: Call, from: Option<Incarnations>) -> Result<Option<NodeId>, Refusal> {
        let from = from.unwrap_or_default();
        if from.service_incarnation != self.job.incarnation {
            let error = Error::internal(
                "this process belongs to another job: the coordinator that it joined is gone, \
                 and a new one has its address",
            );
            return Err(Refusal { error, detail: Detail::OtherJob(self.job.incarnation) });
        }
        match self.node_id(from.task_id) {
            Ok(node) if self.nodes[node as usize].is(from.task_incarnation) => {
                self.bind(call, node)?;
                Ok(Some(node))
            }
            Ok(node) if call.reconnects => Err(members::replaced(node).into()),
            _ => Ok(None),
        }
    }

    /// Like [`admit`](Self::admit), for a call that acts as node `id`.
    fn admit_node(
        &mut self,
        call: Call,
        from: Option<Incarnations>,
        id: i32,
    ) -> Result<NodeId, Refusal> {
        let known = self.admit(call, from)?;
        let node = self.node_id(id)?;
        if self.version == 0 {
            return Err(Error::failed_precondition("not every node has joined yet").into());
        }
        let claimed = from.unwrap_or_default();
        if known.is_none() && claimed.task_id == id && claimed.task_incarnation != 0 {
            return Err(members::replaced(node).into());
        }
        Ok(node)
    }

    fn node_id(&self, id: i32) -> Result<NodeId, Error> {
        let count = self.config.num_nodes;
        u32::try_from(id).ok().filter(|id| *id < count).ok_or_else(|| {
            Error::invalid_argument(format!("there is no node {id} in a job of {count} nodes"))
        })
    }

    /// Makes a call wait for `topic`.
    fn park(&mut self, call: Call, topic: Topic, waiter: Waiter) -> Handled {
        self.check_room(&topic)?;
        if let Some(due) = waiter.deadline {
            self.timers.insert((due, Timer::Call(call.id)));
        }
        self.waiters.insert(call.id, topic, waiter);
        Ok(None)
    }

    fn check_room(&self, topic: &Topic) -> Result<(), Error> {
        // Gets and watches cannot crowd out the few calls that keep each node in the job.
        let reserve = match topic {
            Topic::Key(_) | Topic::Change => 0,
            _ => 4 * self.nodes.len(),
        };
        let limit = self.config.max_waiters;
        if self.waiters.len() >= limit.saturating_add(reserve) {
            let text = format!("the coordinator already holds its limit of {limit} waiting calls");
            return Err(Error::resource_exhausted(text));
        }
        Ok(())
    }

    fn unpark(&mut self, call: CallId) -> Option<(Topic, Waiter)> {
        let (topic, waiter) = self.waiters.remove(call)?;
        if let Some(due) = waiter.deadline {
            self.timers.remove(&(due, Timer::Call(call)));
        }
        Some((topic, waiter))
    }

    /// Answers a call if it still waits.
    fn answer(&mut self, call: CallId, reply: Reply) {
        if self.unpark(call).is_some() {
            self.output.replies.push((call, reply));
        }
    }

    fn answer_all(&mut self, topic: &Topic, reply: &Reply) {
        for call in self.waiters.of_topic(topic) {
            self.answer(call, reply.clone());
        }
    }
}

fn failure_of(error: &Error) -> Failure {
    Failure { code: error.code() as i32, message: error.message().into(), reporter: None }
}
