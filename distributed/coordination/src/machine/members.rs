//! Nodes joining, living, dying and leaving.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrule_core::{Code, Error};
use ferrule_proto::Response;
use ferrule_proto::ferrule::coordination::NodeState;
use ferrule_proto::ferrule::journal::record::Change;
use ferrule_proto::ferrule::journal::{self, Failure, Job, Outcome};
use ferrule_proto::xla::coordination::{
    CoordinationServiceError, HeartbeatResponse, RegisterTaskResponse, TaskInfo, TaskState,
    WatchTasksResponse,
};

use super::waiters::{Topic, Waiter};
use super::{Call, CallId, ConnectionId, Coordinator, Handled, NodeId, Time, Timer, failure_of};
use crate::refusal::{Detail, Refusal, shorten};

/// How much of a reported error is kept.
const MAX_REPORT_BYTES: usize = 1500;

pub(super) struct Node {
    pub stored: journal::Node,
    /// For each slot, the latest sequence number and its answer.
    pub receipts: BTreeMap<u32, (u64, Arc<Outcome>)>,
    pub last_heard: Option<Time>,
    /// Set while the node has a moment to come back on a new connection.
    pub reconnecting: bool,
    connection: ConnectionId,
    deadline: Time,
}

impl Node {
    pub fn new(id: NodeId) -> Self {
        Self {
            stored: journal::Node { id, ..Default::default() },
            receipts: BTreeMap::new(),
            last_heard: None,
            reconnecting: false,
            connection: 0,
            deadline: Time::ZERO,
        }
    }

    pub fn state(&self) -> NodeState {
        self.stored.state()
    }

    /// Whether the process with this incarnation is the one that holds the id.
    pub fn is(&self, incarnation: u64) -> bool {
        self.state() != NodeState::NeverStarted && self.stored.incarnation == incarnation
    }

    /// Why the node can take part in nothing more, if it cannot.
    pub fn absence(&self) -> Option<Refusal> {
        let left = || format!("node {} has shut down", self.stored.id);
        match self.state() {
            NodeState::Left => Some(Error::failed_precondition(left()).into()),
            _ => self.stored.failure.as_ref().map(Refusal::from),
        }
    }
}

pub(super) fn replaced(node: NodeId) -> Error {
    Error::aborted(format!("this process is not node {node} any more: a newer one has that id"))
}

/// JAX's clients abort on any other end of their poll.
fn end_of_poll() -> Refusal {
    Refusal { error: Error::cancelled("the node has left the job"), detail: Detail::None }
}

impl Coordinator {
    pub(super) fn register(&mut self, call: Call, id: i32, incarnation: u64) -> Handled {
        let id = self.node_id(id)?;
        if self.version == 0 {
            return self.await_start(call, id, incarnation);
        }
        let node = &self.nodes[id as usize];
        match node.absence() {
            None if node.is(incarnation) => {}
            Some(refusal) if node.is(incarnation) => return Err(refusal),
            _ if self.config.recoverable => self.replace(call, id, incarnation),
            None => {
                let text = format!("node {id} is already running, and the job is not recoverable");
                return Err(Error::already_exists(text).into());
            }
            Some(gone) => {
                return Err(Error::failed_precondition(format!(
                    "{}, and the job is not recoverable: a new job needs a new coordinator, \
                     with an empty state directory if it has one",
                    gone.error.message()
                ))
                .into());
            }
        }
        self.bind(call, id)?;
        Ok(Some(self.welcome()))
    }

    fn welcome(&self) -> Response {
        RegisterTaskResponse { service_incarnation: self.job.incarnation }.into()
    }

    /// Nothing is stored until all have joined, since nothing has been acknowledged.
    fn await_start(&mut self, call: Call, id: NodeId, incarnation: u64) -> Handled {
        self.check_room(&Topic::Start)?;
        if self.joining == 0 {
            self.first_join = self.now;
        }
        if !self.nodes[id as usize].is(incarnation) {
            let text = format!("a newer process has joined as node {id}");
            for older in self.waiters.select(id, |_| true) {
                self.answer(older, Err(Error::already_exists(text.clone()).into()));
            }
            let state = NodeState::Joining.into();
            let reconnects = call.reconnects;
            self.set_node(journal::Node {
                id,
                state,
                incarnation,
                reconnects,
                ..Default::default()
            });
        }
        self.bind(call, id)?;
        let limit = self.first_join.saturating_add(self.config.register_timeout);
        let deadline = Some(limit.min(self.after(call.patience.unwrap_or(Duration::MAX))));
        self.park(call, Topic::Start, Waiter { deadline, ..Waiter::of(id) })?;

        if self.joining == self.config.num_nodes {
            for id in 0..self.config.num_nodes {
                self.change_state(id, NodeState::Running, None);
            }
            tracing::info!("all {} nodes have joined", self.config.num_nodes);
            self.answer_all(&Topic::Start, &Ok(self.welcome()));
            self.announce_change();
        }
        Ok(None)
    }

    pub(super) fn withdraw_join(&mut self, id: NodeId) {
        if self.waiters.select(id, |topic| *topic == Topic::Start).is_empty() {
            self.set_node(journal::Node { id, ..Default::default() });
        }
    }

    fn replace(&mut self, call: Call, id: NodeId, incarnation: u64) {
        tracing::info!("a new process has joined as node {id}");
        self.dismiss(id, &replaced(id).into(), |_| true);
        let version = self.version + 1;
        self.commit(Change::Node(journal::Node {
            id,
            state: NodeState::Running.into(),
            incarnation,
            rejoined: version,
            version,
            reconnects: call.reconnects,
            failure: None,
        }));
        self.announce_change();
    }

    fn change_state(&mut self, id: NodeId, state: NodeState, failure: Option<Failure>) {
        let old = &self.nodes[id as usize].stored;
        let new = journal::Node { state: state.into(), version: self.version + 1, failure, ..*old };
        self.commit(Change::Node(new));
    }

    /// The one place where a node's stored state changes.
    pub(super) fn set_node(&mut self, new: journal::Node) {
        let id = new.id;
        let node = &mut self.nodes[id as usize];
        self.joining -= u32::from(node.state() == NodeState::Joining);
        self.running -= u32::from(node.state() == NodeState::Running);
        self.joining += u32::from(new.state() == NodeState::Joining);
        self.running += u32::from(new.state() == NodeState::Running);
        self.version = self.version.max(new.version);
        self.timers.remove(&(node.deadline, Timer::Node(id)));
        if node.stored.incarnation != new.incarnation {
            self.connections.remove(&(node.connection, id));
            *node = Node { last_heard: node.last_heard, ..Node::new(id) };
        }
        node.stored = new;
        self.expect_within(id, self.longest_silence(id));
    }

    fn longest_silence(&self, id: NodeId) -> Duration {
        let node = &self.nodes[id as usize];
        match node.reconnecting {
            true => self.config.reconnect_grace * u32::from(node.stored.reconnects),
            false => self.config.heartbeat_timeout,
        }
    }

    pub(super) fn after(&self, wait: Duration) -> Time {
        self.now.saturating_add(wait)
    }

    fn expect_within(&mut self, id: NodeId, wait: Duration) {
        let due = self.after(wait);
        let node = &mut self.nodes[id as usize];
        if node.state() == NodeState::Running {
            self.timers.remove(&(node.deadline, Timer::Node(id)));
            self.timers.insert((due, Timer::Node(id)));
            node.deadline = due;
        }
    }

    /// Follows a node to its latest connection.
    pub(super) fn bind(&mut self, call: Call, id: NodeId) -> Result<(), Refusal> {
        let node = &mut self.nodes[id as usize];
        if call.connection < node.connection && call.reconnects {
            // The client has given up on this copy, and may have moved past it.
            let error = Error::unavailable("the node has a newer connection");
            return Err(Refusal { error, detail: Detail::None });
        }
        if call.connection > node.connection {
            self.connections.remove(&(node.connection, id));
            self.connections.insert((call.connection, id));
            node.connection = call.connection;
            node.reconnecting = false;
            node.last_heard = Some(self.now);
            self.expect_within(id, self.config.heartbeat_timeout);
        }
        Ok(())
    }

    /// A connection has closed. No call may follow on it.
    pub fn handle_disconnect(&mut self, now: Time, connection: ConnectionId) {
        self.now = now;
        let on_it = (connection, 0)..=(connection, NodeId::MAX);
        let ids: Vec<_> = self.connections.extract_if(on_it, |_| true).collect();
        for (_, id) in ids {
            self.nodes[id as usize].reconnecting = true;
            self.expect_within(id, self.longest_silence(id));
        }
    }

    /// The service itself stood still for `length`, so nobody's silence during that time counts.
    pub fn handle_stall(&mut self, now: Time, length: Duration) {
        self.now = now;
        for id in 0..self.config.num_nodes {
            let node = &self.nodes[id as usize];
            let left = node.deadline.saturating_add(length).saturating_sub(now);
            self.expect_within(id, left.min(self.longest_silence(id)));
        }
    }

    pub(super) fn heartbeat(&mut self, call: Call, id: i32, incarnation: u64) -> Handled {
        let id = self.node_id(id)?;
        let node = &mut self.nodes[id as usize];
        if !node.is(incarnation) {
            return Err(replaced(id).into());
        }
        if let Some(failure) = &node.stored.failure {
            return Err(Error::aborted(failure.message.clone()).into());
        }
        node.last_heard = Some(self.now);
        self.bind(call, id)?;
        if !self.nodes[id as usize].reconnecting {
            self.expect_within(id, self.config.heartbeat_timeout);
        }
        Ok(Some(HeartbeatResponse { service_incarnation: self.job.incarnation }.into()))
    }

    pub(super) fn expire_node(&mut self, id: NodeId) {
        let cause = match self.nodes[id as usize].reconnecting {
            true => "its connection closed".to_owned(),
            false => format!("it sent no heartbeat for {:?}", self.config.heartbeat_timeout),
        };
        self.fail(id, failure_of(&Error::unavailable(format!("node {id} is dead: {cause}"))));
    }

    pub(super) fn report_error(&mut self, id: NodeId, code: i32, message: &str) -> Handled {
        if self.nodes[id as usize].state() == NodeState::Running {
            let message = format!("node {id} failed: {}", shorten(message, MAX_REPORT_BYTES));
            let code = Code::from_number(code) as i32;
            self.fail(id, Failure { code, message, reporter: Some(id as i32) });
        }
        Ok(Some(Response::ReportErrorToService(Default::default())))
    }

    fn fail(&mut self, id: NodeId, failure: Failure) {
        tracing::warn!("{}", failure.message.escape_debug());
        let refusal = Refusal::from(&failure);
        self.change_state(id, NodeState::Dead, Some(failure.clone()));
        if !self.config.recoverable {
            if self.job.failure.is_none() {
                self.commit(Change::Job(Job { failure: Some(failure), ..self.job }));
                self.answer_all(&Topic::Failure, &Err(refusal.clone()));
            }
            self.break_barriers_of(id);
        }
        self.dismiss(id, &refusal, |topic| !matches!(topic, Topic::Key(_)));
        self.after_departure();
    }

    /// Takes a process out of all that it waits in.
    fn dismiss(&mut self, id: NodeId, refusal: &Refusal, wanted: impl Fn(&Topic) -> bool) {
        self.withdraw_from_barriers(id);
        for call in self.waiters.select(id, wanted) {
            self.handle_cancel(call);
            self.output.replies.push((call, Err(refusal.clone())));
        }
    }

    pub(super) fn poll_for_error(&mut self, call: Call, id: NodeId) -> Handled {
        let node = &self.nodes[id as usize];
        if node.state() == NodeState::Left && self.may_depart() {
            return Err(end_of_poll());
        }
        match self.job.failure.as_ref().or(node.stored.failure.as_ref()) {
            Some(failure) => Err(failure.into()),
            None => self.park(call, Topic::Failure, Waiter::of(id)),
        }
    }

    fn may_depart(&self) -> bool {
        self.config.recoverable || self.running == 0
    }

    pub(super) fn leave(&mut self, id: NodeId) {
        if self.nodes[id as usize].state() != NodeState::Running {
            return;
        }
        self.change_state(id, NodeState::Left, None);
        if self.config.recoverable {
            self.dismiss(id, &end_of_poll(), |topic| *topic == Topic::Failure);
        } else {
            self.break_barriers_of(id);
        }
        self.after_departure();
    }

    pub(super) fn shut_down(&mut self, call: Call, id: NodeId) -> Handled {
        self.leave(id);
        if self.may_depart() || self.nodes[id as usize].state() == NodeState::Dead {
            return Ok(Some(Response::ShutdownTask(Default::default())));
        }
        let wait = self.config.shutdown_timeout.min(call.patience.unwrap_or(Duration::MAX));
        self.park(call, Topic::End, Waiter { deadline: Some(self.after(wait)), ..Waiter::of(id) })
    }

    fn after_departure(&mut self) {
        self.settle_rounds();
        self.announce_change();
        if self.running == 0 {
            self.answer_all(&Topic::End, &Ok(Response::ShutdownTask(Default::default())));
            self.answer_all(&Topic::Failure, &Err(end_of_poll()));
        }
    }

    /// Ends the waits to join or to leave whose time is up. All share one account of who is late.
    pub(super) fn expire_calls(&mut self, calls: Vec<CallId>) {
        if calls.is_empty() {
            return;
        }
        let (verb, late) = match self.version {
            0 => ("joined", NodeState::NeverStarted),
            _ => ("shut down", NodeState::Running),
        };
        let late = self.nodes.iter().filter(|node| node.state() == late);
        let late: Vec<_> = late.map(|node| node.stored.id).collect();
        let all = self.nodes.len();
        let error = Error::deadline_exceeded(format!(
            "only {} of {all} nodes {verb} in time. Missing: {}",
            all - late.len(),
            self.account_for(&late)
        ));
        for call in calls {
            if self.waiters.contains(call) {
                self.handle_cancel(call);
                self.output.replies.push((call, Err(error.clone().into())));
            }
        }
    }

    pub(super) fn watch(&mut self, call: Call, version: i64) -> Handled {
        match version == self.version {
            true => self.park(call, Topic::Change, Waiter::default()),
            false => Ok(Some(self.membership())),
        }
    }

    fn announce_change(&mut self) {
        if self.waiters.is_awaited(&Topic::Change) {
            self.answer_all(&Topic::Change, &Ok(self.membership()));
        }
    }

    fn membership(&self) -> Response {
        let describe = |node: &Node| {
            let state = match node.state() {
                NodeState::NeverStarted | NodeState::Left => TaskState::Disconnected,
                NodeState::Joining | NodeState::Running => TaskState::Connected,
                NodeState::Dead => TaskState::Error,
            };
            let failure = node.stored.failure.as_ref();
            TaskInfo {
                task_id: node.stored.id as i32,
                state: state.into(),
                error_code: failure.map_or(0, |failure| failure.code),
                error_message: failure.map(|failure| failure.message.clone()).unwrap_or_default(),
                error_payload: failure.map(|failure| CoordinationServiceError {
                    is_reported_error: failure.reporter.is_some(),
                    source_task_id: node.stored.id as i32,
                }),
                incarnation: node.stored.incarnation,
            }
        };
        let task_state = self.nodes.iter().map(describe).collect();
        WatchTasksResponse { task_state, version_number: self.version }.into()
    }
}
