//! Seeded schedules of lost, repeated and reordered messages, killed nodes and crashed services.
//!
//! Every node runs the same script, and resends as the real client does. The disk keeps any
//! prefix of the batches that were not yet synced.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use ferrule_core::Code;
use ferrule_proto::ferrule::journal::Record;
use ferrule_proto::xla::coordination::*;
use ferrule_proto::{Request, Response};

use super::tests::{JOB, barrier, config, insert};
use super::{Call, CallId, Config, ConnectionId, Coordinator, Output, Reply, Ticket, Time};
use crate::refusal::Detail;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Join,
    Increment,
    InsertOwn,
    /// All nodes insert the same key.
    Race,
    /// Waits for the key that the next node inserted at this step.
    Get(usize),
    Barrier,
    Live,
    Leave,
}

#[derive(Default)]
struct Process {
    incarnation: u64,
    is_killed: bool,
    at: usize,
    connection: ConnectionId,
    /// Whether the current step has been sent on the current connection.
    has_sent: bool,
    /// The furthest step that this node has sent.
    reached: usize,
    barrier_counter: i64,
    has_joined: bool,
}

/// Where a message belongs: a node, its step and its connection.
type Route = (usize, usize, ConnectionId);

struct World {
    rng: Rng,
    config: Config,
    script: Vec<Step>,
    machine: Coordinator,
    now: Time,
    nodes: Vec<Process>,
    victim: Option<usize>,
    last_id: u64,
    /// Those that the service still holds open. It learns late that a client has hung up.
    connections: BTreeSet<ConnectionId>,
    requests: Vec<(Route, Call, Request)>,
    held: BTreeMap<CallId, Route>,
    unsynced: VecDeque<Output>,
    disk: Vec<Record>,
    replies: Vec<(Route, Reply)>,

    acknowledged: BTreeMap<String, String>,
    sums: BTreeSet<i64>,
    rounds: BTreeMap<usize, Vec<i32>>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config =
            Config { recoverable: rng.u8(..3) == 0, durable: true, ..config(rng.u32(2..=3)) };
        let mut script = vec![Step::Join];
        for _ in 0..5 {
            let written = script.iter().rposition(|step| *step == Step::InsertOwn);
            // A replacement cannot know which rounds went by without it.
            let live = if config.recoverable { Step::Barrier } else { Step::Live };
            let get = written.map_or(Step::InsertOwn, Step::Get);
            let steps = [Step::Increment, Step::InsertOwn, Step::Race, get, Step::Barrier, live];
            script.push(steps[rng.usize(..steps.len())]);
        }
        script.push(Step::Leave);
        let machine = Coordinator::new(config.clone(), JOB);
        let process = |id| Process { incarnation: u64::from(id) + 1, ..Process::default() };
        Self {
            rng,
            script,
            now: Time::ZERO,
            nodes: (0..config.num_nodes).map(process).collect(),
            victim: None,
            last_id: 100,
            connections: BTreeSet::new(),
            requests: Vec::new(),
            held: BTreeMap::new(),
            unsynced: VecDeque::new(),
            disk: machine.snapshot(),
            replies: Vec::new(),
            acknowledged: BTreeMap::new(),
            sums: BTreeSet::new(),
            rounds: BTreeMap::new(),
            machine,
            config,
        }
    }

    fn new_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    fn identity(&self, node: usize) -> Option<Incarnations> {
        let task_incarnation = self.nodes[node].incarnation;
        Some(Incarnations { task_id: node as i32, task_incarnation, service_incarnation: JOB })
    }

    fn step(&self, node: usize) -> Option<Step> {
        match &self.nodes[node] {
            Process { is_killed: true, .. } => None,
            Process { has_joined: false, .. } => Some(Step::Join),
            process => self.script.get(process.at).copied(),
        }
    }

    fn call_from(&mut self, node: usize) -> Call {
        if self.nodes[node].connection == 0 {
            self.nodes[node].connection = self.new_id();
            self.connections.insert(self.last_id);
        }
        let Process { connection, at, .. } = self.nodes[node];
        let ticket = Some(Ticket { slot: at as u32 % 2, sequence: at as u64 });
        Call { id: 0, connection, reconnects: true, ticket, patience: None }
    }

    fn send(&mut self, node: usize) {
        let Some(step) = self.step(node).filter(|_| !self.nodes[node].has_sent) else { return };
        let Process { at, incarnation, barrier_counter, .. } = self.nodes[node];
        let (incarnations, id, count) = (self.identity(node), node as i32, self.nodes.len());
        let request = match step {
            Step::Join => RegisterTaskRequest { incarnation, source_task_id: id }.into(),
            Step::Increment => {
                IncrementKeyValueRequest { incarnations, key: "sum".into(), increment: 1 }.into()
            }
            Step::InsertOwn => insert(incarnations, &format!("{at}/{node}"), &node.to_string()),
            Step::Race => insert(incarnations, &format!("race/{at}"), &node.to_string()),
            Step::Get(written) => {
                let key = format!("{written}/{}", (node + 1) % count);
                GetKeyValueRequest { incarnations, key }.into()
            }
            Step::Barrier => barrier(incarnations, "again", barrier_counter, &[]).into(),
            Step::Live => {
                let task_ids = (0..count as i32).collect();
                GetAliveTasksRequest { incarnations, requesting_task_id: id, task_ids }.into()
            }
            Step::Leave => ShutdownTaskRequest { incarnations, source_task_id: id }.into(),
        };
        let call = self.call_from(node);
        let route = (node, if step == Step::Join { 0 } else { at }, call.connection);
        self.requests.push((route, call, request));
        self.nodes[node].has_sent = true;
        self.nodes[node].reached = self.nodes[node].reached.max(route.1);
    }

    fn feed(&mut self, route: Route, call: Call, request: Request) {
        if self.connections.contains(&call.connection) {
            let id = self.new_id();
            self.held.insert(id, route);
            self.machine.handle_call(self.now, Call { id, ..call }, request);
            self.collect();
        }
    }

    fn collect(&mut self) {
        self.unsynced.push_back(self.machine.take_output());
    }

    fn sync(&mut self) {
        for output in std::mem::take(&mut self.unsynced) {
            self.disk.extend(output.records);
            for (call, reply) in output.replies {
                let route = self.held.remove(&call).expect("a call has one reply");
                self.replies.push((route, reply));
            }
        }
    }

    fn hang_up(&mut self, node: usize) {
        (self.nodes[node].connection, self.nodes[node].has_sent) = (0, false);
    }

    /// The service notices the connections that clients have left.
    fn notice_closed(&mut self) {
        let is_left = |id: &u64| self.nodes.iter().all(|node| node.connection != *id);
        for connection in Vec::from_iter(self.connections.extract_if(.., is_left)) {
            for (call, _) in self.held.iter().filter(|(_, route)| route.2 == connection) {
                self.machine.handle_cancel(*call);
            }
            self.machine.handle_disconnect(self.now, connection);
            self.collect();
        }
    }

    fn recovered(&self) -> Coordinator {
        let mut machine = Coordinator::new(self.config.clone(), 0);
        machine.handle_timeout(self.now);
        self.disk.iter().for_each(|record| machine.replay(record.clone()).unwrap());
        machine
    }

    fn crash(&mut self) {
        let kept = self.rng.usize(..=self.unsynced.len());
        self.disk.extend(self.unsynced.drain(..).take(kept).flat_map(|output| output.records));
        self.machine = self.recovered();
        if self.rng.bool() {
            self.disk = self.machine.snapshot();
        }
        self.connections.clear();
        self.held.clear();
        (0..self.nodes.len()).for_each(|node| self.hang_up(node));
        self.check_acknowledged();
    }

    fn check_acknowledged(&self) {
        for (key, value) in &self.acknowledged {
            assert_eq!(self.machine.store.entries[key], value.as_bytes(), "{key}");
        }
        assert!(self.sums.last().is_none_or(|seen| *seen <= self.sum()));
    }

    fn sum(&self) -> i64 {
        self.machine.store.entries.get("sum").map_or(0, number)
    }

    fn kill(&mut self, node: usize) {
        if self.victim.is_none() && self.step(node).is_some_and(|step| step != Step::Join) {
            self.victim = Some(node);
            self.hang_up(node);
            let process = &mut self.nodes[node];
            if self.config.recoverable {
                let Process { at, reached, .. } = *process;
                *process = Process { incarnation: 99, at, reached, ..Process::default() };
            } else {
                process.is_killed = true;
            }
        }
    }

    fn barriers_before(&self, at: usize) -> i64 {
        self.script[..at].iter().filter(|step| **step == Step::Barrier).count() as i64
    }

    /// A client takes a reply, and the reply is checked.
    fn receive(&mut self, (node, at, connection): Route, reply: Reply) {
        let process = &self.nodes[node];
        let expected = if process.has_joined { process.at } else { 0 };
        if (expected, process.connection) != (at, connection) || self.step(node).is_none() {
            return;
        }
        let reply = match reply {
            Err(refusal) if refusal.detail == Detail::None => return self.hang_up(node),
            // A copy of the call took its place.
            Err(refusal) if refusal.error.code() == Code::Cancelled => return self.hang_up(node),
            reply => reply,
        };
        let has_failed = self.victim.is_some() && !self.config.recoverable;
        match (self.script[at], reply) {
            (Step::Join, Ok(_)) => return self.resume(node),
            (Step::Increment, Ok(Response::IncrementKeyValue(sum))) => {
                assert!(self.sums.insert(number(&sum.kv.unwrap().value)), "a sum came twice");
            }
            (Step::InsertOwn, Ok(_)) => self.acknowledge(format!("{at}/{node}"), node),
            (Step::Race, Ok(_)) => self.acknowledge(format!("race/{at}"), node),
            (Step::Race | Step::InsertOwn, Err(refusal)) => {
                assert_eq!(refusal.error.code(), Code::AlreadyExists);
                let lost = self.script[at] == Step::Race
                    && number(&self.machine.store.entries[&format!("race/{at}")]) != node as i64;
                assert!(lost || self.victim == Some(node), "an insert met itself");
            }
            (Step::Get(_), Ok(Response::GetKeyValue(found))) => {
                let KeyValueEntry { key, value } = found.kv.unwrap();
                assert_eq!(number(&value) as usize, (node + 1) % self.nodes.len());
                self.acknowledged.insert(key, number(&value).to_string());
            }
            (Step::Barrier, Ok(Response::Barrier(BarrierResponse { counter }))) => {
                assert!(self.nodes.iter().all(|node| node.reached >= at), "passed too soon");
                assert_eq!(counter, self.barriers_before(at));
                self.nodes[node].barrier_counter = counter + 1;
            }
            (Step::Barrier, Err(refusal)) if has_failed => {
                let named = format!("node {} ", self.victim.unwrap());
                assert!(refusal.error.message().contains(&named), "{refusal:?}");
                self.nodes[node].barrier_counter += 1;
            }
            (Step::Live, Ok(Response::GetAliveTasks(alive))) => {
                let ids = alive.alive_task_ids;
                assert!((0..self.nodes.len()).all(|id| {
                    ids.contains(&(id as i32)) && self.nodes[id].reached >= at
                        || self.victim == Some(id)
                }));
                assert_eq!(*self.rounds.entry(at).or_insert(ids.clone()), ids);
            }
            (Step::Leave, Ok(_)) => self.hang_up(node),
            other => panic!("node {node} at step {at}: {other:?}"),
        }
        self.nodes[node].at += 1;
        self.nodes[node].has_sent = false;
    }

    /// A replacement goes on where its predecessor was, unless that barrier has been passed.
    fn resume(&mut self, node: usize) {
        let at = self.nodes[node].at.max(1);
        let passed = self.machine.barriers.history.values().find_map(|ended| ended.passed_counter);
        let is_past = self.script[at] == Step::Barrier && passed >= Some(self.barriers_before(at));
        let process = &mut self.nodes[node];
        (process.at, process.has_joined, process.has_sent) =
            (at + usize::from(is_past), true, false);
    }

    fn acknowledge(&mut self, key: String, node: usize) {
        let before = self.acknowledged.insert(key, node.to_string());
        assert!(before.is_none_or(|before| before == node.to_string()), "two inserts won");
    }

    fn disturb(&mut self) {
        let node = self.rng.usize(..self.nodes.len());
        match self.rng.u8(..100) {
            0..25 => self.send(node),
            25..55 if !self.requests.is_empty() => {
                let index = self.rng.usize(..self.requests.len());
                let (route, call, request) = match self.rng.u8(..5) {
                    0 => self.requests[index].clone(),
                    _ => self.requests.swap_remove(index),
                };
                self.feed(route, call, request);
            }
            55..70 => self.sync(),
            70..92 if !self.replies.is_empty() => {
                let (route, reply) = self.replies.swap_remove(self.rng.usize(..self.replies.len()));
                self.receive(route, reply);
            }
            // What is on its way to the node is lost. What it has sent may still arrive.
            92..95 => self.hang_up(node),
            95..97 => self.notice_closed(),
            97..99 => self.crash(),
            99 if self.rng.bool() => self.kill(node),
            _ => {}
        }
    }

    /// Delivers everything. Time passes only when nothing else can, and after heartbeats.
    fn settle(&mut self) {
        for _ in 0..200 {
            (0..self.nodes.len()).for_each(|node| self.send(node));
            let is_idle = self.requests.is_empty();
            for (route, call, request) in std::mem::take(&mut self.requests) {
                self.feed(route, call, request);
            }
            self.notice_closed();
            self.sync();
            if is_idle && self.replies.is_empty() {
                if (0..self.nodes.len()).all(|node| self.step(node).is_none()) {
                    return;
                }
                self.pass_time();
            }
            for (route, reply) in std::mem::take(&mut self.replies) {
                self.receive(route, reply);
            }
        }
        panic!("the job hangs: {:?}", self.machine.status());
    }

    fn pass_time(&mut self) {
        for node in 0..self.nodes.len() {
            let Some(step) = self.step(node) else { continue };
            let (incarnations, incarnation) = (self.identity(node), self.nodes[node].incarnation);
            let beat = HeartbeatRequest { incarnations, incarnation, source_task_id: node as i32 };
            let call = self.call_from(node);
            self.feed((node, usize::MAX, call.connection), call, beat.into());
            if matches!(step, Step::Get(_)) && self.nodes[(node + 1) % self.nodes.len()].is_killed {
                self.nodes[node].at += 1;
                self.nodes[node].has_sent = false;
            }
        }
        self.now += Duration::from_secs(60);
        self.machine.handle_timeout(self.now);
        self.collect();
    }

    fn check_end(&self) {
        self.check_acknowledged();
        let unanswered = self.sum() - self.sums.len() as i64;
        assert!(unanswered <= i64::from(self.victim.is_some()), "an increment took effect twice");
        assert_eq!(self.recovered().snapshot(), self.machine.snapshot());
        assert_eq!(self.machine.waiters.len(), 0);
        assert!(self.machine.rounds.is_empty());
        for (id, node) in self.machine.nodes.iter().enumerate() {
            assert!(node.stored.failure.is_none() || self.victim == Some(id), "a false death");
        }
    }
}

fn number(value: &bytes::Bytes) -> i64 {
    str::from_utf8(value).unwrap().parse().unwrap()
}

#[test]
fn ten_thousand_schedules_keep_every_invariant() {
    for seed in 0..10_000 {
        let outcome = std::panic::catch_unwind(|| {
            let mut world = World::new(seed);
            (0..world.rng.u32(20..250)).for_each(|_| world.disturb());
            world.settle();
            world.check_end();
        });
        assert!(outcome.is_ok(), "seed {seed}");
    }
}
