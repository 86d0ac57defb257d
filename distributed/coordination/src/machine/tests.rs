//! Rules that depend on time or on the order of calls, checked with no sleep.

use std::time::Duration;

use ferrule_core::Code;
use ferrule_proto::xla::coordination::*;
use ferrule_proto::{Request, Response};

use super::*;

pub(super) const JOB: u64 = 7;
const SECOND: Duration = Duration::from_secs(1);

pub(super) fn config(num_nodes: u32) -> Config {
    Config {
        num_nodes,
        recoverable: false,
        durable: false,
        heartbeat_timeout: 100 * SECOND,
        reconnect_grace: SECOND,
        register_timeout: Duration::MAX,
        shutdown_timeout: Duration::MAX,
        max_value_bytes: 1000,
        max_store_bytes: 10_000,
        max_waiters: 100,
    }
}

pub(super) fn insert(incarnations: Option<Incarnations>, key: &str, value: &str) -> Request {
    let kv = Some(KeyValueEntry { key: key.into(), value: value.to_owned().into() });
    InsertKeyValueRequest { incarnations, kv, allow_overwrite: false }.into()
}

pub(super) fn barrier(
    incarnations: Option<Incarnations>,
    name: &str,
    counter: i64,
    nodes: &[i32],
) -> BarrierRequest {
    BarrierRequest {
        incarnations,
        barrier_id: name.into(),
        barrier_timeout_in_ms: i64::MAX,
        task_ids: nodes.into(),
        source_task_id: incarnations.unwrap().task_id,
        counter,
    }
}

fn from(node: i32) -> Option<Incarnations> {
    Some(Incarnations { task_id: node, task_incarnation: 1, service_incarnation: JOB })
}

fn poll(node: i32) -> PollForErrorRequest {
    PollForErrorRequest { incarnations: from(node), source_task_id: node }
}

/// A machine whose node `n` is a JAX client on connection `n + 1`.
struct Bench {
    machine: Coordinator,
    last_call: CallId,
    replies: BTreeMap<CallId, Reply>,
}

impl Bench {
    fn new(config: Config) -> Self {
        Self { machine: Coordinator::new(config, JOB), last_call: 0, replies: BTreeMap::new() }
    }

    fn started(config: Config) -> Self {
        let mut bench = Self::new(config);
        (0..bench.machine.config.num_nodes as i32).for_each(|node| _ = bench.join(node, 1));
        bench
    }

    fn join(&mut self, node: i32, incarnation: u64) -> CallId {
        self.call(node, RegisterTaskRequest { incarnation, source_task_id: node })
    }

    fn call(&mut self, node: i32, request: impl Into<Request>) -> CallId {
        self.last_call += 1;
        let call = Call { id: self.last_call, connection: node as u64 + 1, ..Call::default() };
        self.machine.handle_call(self.machine.now, call, request.into());
        call.id
    }

    fn reply(&mut self, call: CallId) -> Option<Reply> {
        self.replies.extend(self.machine.take_output().replies);
        self.replies.remove(&call)
    }

    fn ask(&mut self, node: i32, request: impl Into<Request>) -> Reply {
        let call = self.call(node, request);
        self.reply(call).expect("it is answered at once")
    }

    fn refusal(&mut self, call: CallId) -> Refusal {
        self.reply(call).expect("it is answered").unwrap_err()
    }

    fn kill(&mut self, node: u64) {
        self.machine.handle_disconnect(self.machine.now, node + 1);
        self.machine.handle_timeout(self.machine.now);
    }
}

#[test]
fn a_barrier_that_times_out_accounts_for_every_missing_node() {
    let mut bench = Bench::started(Config { recoverable: true, ..config(5) });
    bench.kill(1);
    bench.call(2, barrier(from(2), "other", 0, &[]));
    bench.call(3, GetKeyValueRequest { incarnations: from(3), key: "weights".into() });
    let request = BarrierRequest { barrier_timeout_in_ms: 5000, ..barrier(from(0), "b", 0, &[]) };
    let call = bench.call(0, request);
    assert_eq!(bench.machine.next_timeout(), Some(5 * SECOND));
    bench.machine.handle_timeout(5 * SECOND);
    let refusal = bench.refusal(call);
    assert_eq!(refusal.detail, Detail::Barrier("b".into(), 0));
    assert_eq!(
        refusal.error.to_string(),
        "DEADLINE_EXCEEDED: Barrier timed out. Id: b::0. 1 of 5 nodes arrived in 5.0s. Missing: \
         node 1: dead (its connection closed); node 2: waiting at barrier \"other\"; \
         node 3: running, waiting for key \"weights\"; node 4: running"
    );
}

#[test]
fn many_nodes_that_never_started_are_listed_in_ranges() {
    let mut bench = Bench::new(Config { register_timeout: SECOND, ..config(1000) });
    let calls = [0, 7].map(|node| bench.join(node, 1));
    bench.machine.handle_timeout(SECOND);
    for call in calls {
        let error = bench.refusal(call).error;
        assert!(error.message().ends_with("nodes 1-6, 8-999: never started"), "{error}");
    }
}

#[test]
fn silence_kills_at_the_timeout_but_not_while_the_service_stalls() {
    let mut bench = Bench::started(config(2));
    let call = bench.call(0, poll(0));
    bench.machine.handle_stall(510 * SECOND, 490 * SECOND);
    bench.machine.handle_stall(580 * SECOND, 10 * SECOND);
    bench.machine.handle_timeout(599 * SECOND);
    assert_eq!(bench.reply(call), None);
    let beat = HeartbeatRequest { incarnations: from(0), incarnation: 1, source_task_id: 0 };
    bench.ask(0, beat).unwrap();
    bench.machine.handle_timeout(600 * SECOND);
    let error = bench.refusal(call).error;
    assert_eq!(error.to_string(), "UNAVAILABLE: node 1 is dead: it sent no heartbeat for 100s");
    bench.ask(0, beat).unwrap();
}

#[test]
fn by_default_a_closed_connection_is_a_death_within_a_second() {
    let reconnect_grace = crate::ServiceOptions::default().reconnect_grace;
    let mut bench = Bench::new(Config { reconnect_grace, ..config(2) });
    let ours = Call { id: 100, connection: 2, reconnects: true, ..Call::default() };
    let join = RegisterTaskRequest { incarnation: 1, source_task_id: 1 };
    bench.machine.handle_call(Time::ZERO, ours, join.into());
    bench.join(0, 1);
    let call = bench.call(0, poll(0));
    bench.kill(1);
    assert_eq!(bench.reply(call), None);
    bench.machine.handle_timeout(SECOND * 3 / 4);
    assert_eq!(bench.refusal(call).error.message(), "node 1 is dead: its connection closed");
}

#[test]
fn a_connection_that_closes_just_as_the_job_starts_is_a_death_too() {
    let mut bench = Bench::new(config(2));
    bench.join(1, 1);
    bench.kill(1);
    bench.join(0, 1);
    let call = bench.call(0, poll(0));
    bench.machine.handle_timeout(Time::ZERO);
    assert_eq!(bench.refusal(call).error.message(), "node 1 is dead: its connection closed");
}

#[test]
fn a_stale_process_is_refused_and_harms_nobody() {
    let mut bench = Bench::started(config(2));
    let waiting = bench.call(0, poll(0));
    let second = bench.join(1, 2);
    assert_eq!(bench.refusal(second).error.code(), Code::AlreadyExists);
    let beat = HeartbeatRequest { incarnations: from(1), incarnation: 2, source_task_id: 1 };
    assert_eq!(bench.ask(1, beat).unwrap_err().error.code(), Code::Aborted);
    let earlier = from(1).map(|from| Incarnations { service_incarnation: 1, ..from });
    assert_eq!(bench.ask(1, insert(earlier, "k", "v")).unwrap_err().detail, Detail::OtherJob(JOB));
    assert_eq!(bench.reply(waiting), None);
}

#[test]
fn a_newer_process_takes_over_a_join_that_still_waits() {
    let mut bench = Bench::new(config(2));
    let calls = [(0, 1), (0, 2), (1, 1)].map(|(node, incarnation)| bench.join(node, incarnation));
    assert_eq!(bench.refusal(calls[0]).error.code(), Code::AlreadyExists);
    assert!(calls[1..].iter().all(|call| bench.reply(*call).unwrap().is_ok()));
}

#[test]
fn a_report_reaches_polls_and_watchers() {
    let mut bench = Bench::started(config(2));
    let watch = |version_number| WatchTasksRequest { incarnations: from(0), version_number };
    let Ok(Response::WatchTasks(before)) = bench.ask(0, watch(-1)) else { panic!() };
    let (watching, polling) = (bench.call(0, watch(before.version_number)), bench.call(0, poll(0)));
    let report = ReportErrorToServiceRequest {
        incarnations: from(1),
        source_task_id: 1,
        error_code: Code::DataLoss as i32,
        error_message: "bad disk".into(),
    };
    bench.ask(1, report).unwrap();
    let refusal = bench.refusal(polling);
    assert_eq!(refusal.error.to_string(), "DATA_LOSS: node 1 failed: bad disk");
    assert_eq!(refusal.detail, Detail::ReportedBy(1));
    let Some(Ok(Response::WatchTasks(after))) = bench.reply(watching) else { panic!() };
    let states: Vec<_> = after.task_state.iter().map(TaskInfo::state).collect();
    assert_eq!(states, [TaskState::Connected, TaskState::Error]);
}

#[test]
fn shutdown_ends_polls_in_the_one_way_that_jax_survives() {
    let mut bench = Bench::started(config(2));
    let leave = |node| ShutdownTaskRequest { incarnations: from(node), source_task_id: node };
    let (polling, first) = (bench.call(0, poll(0)), bench.call(0, leave(0)));
    assert_eq!(bench.reply(first), None);
    let error = bench.ask(1, barrier(from(1), "b", 0, &[])).unwrap_err().error;
    assert!(error.message().ends_with("node 0 has shut down"), "{error}");
    bench.ask(1, leave(1)).unwrap();
    assert!(bench.reply(first).unwrap().is_ok());
    assert_eq!(bench.refusal(polling).error.code(), Code::Cancelled);
    assert_eq!(bench.machine.departures(), [0, 1]);
}

#[test]
fn limits_refuse_and_then_recover() {
    let mut bench = Bench::started(config(1));
    let code = |reply: Reply| reply.unwrap_err().error.code();
    assert_eq!(
        code(bench.ask(0, insert(from(0), "k", &"v".repeat(1001)))),
        Code::ResourceExhausted
    );
    let fill = |n: u32| insert(from(0), &format!("dir/{n}"), &"v".repeat(1000));
    (0..9).for_each(|n| _ = bench.ask(0, fill(n)).unwrap());
    assert_eq!(code(bench.ask(0, fill(9))), Code::ResourceExhausted);
    let delete =
        DeleteKeyValueRequest { incarnations: from(0), key: "dir".into(), is_directory: true };
    bench.ask(0, delete).unwrap();
    assert_eq!(bench.machine.store.bytes, 0);

    let get = GetKeyValueRequest { incarnations: from(0), key: "never".into() };
    let gets: Vec<_> = (0..100).map(|_| bench.call(0, get.clone())).collect();
    assert_eq!(code(bench.ask(0, get)), Code::ResourceExhausted);
    bench.ask(0, barrier(from(0), "still works", 0, &[])).unwrap();
    gets.into_iter().for_each(|call| bench.machine.handle_cancel(call));
    assert_eq!(bench.machine.waiters.len(), 0);
}

#[test]
fn a_name_that_was_forgotten_can_be_used_again() {
    let mut bench = Bench::started(config(1));
    bench.ask(0, barrier(from(0), "rare", 0, &[])).unwrap();
    for step in 0..5000 {
        bench.ask(0, barrier(from(0), &format!("{step:01000}"), 0, &[])).unwrap();
    }
    assert!(bench.machine.barriers.history.len() < 4000);
    let reply = bench.ask(0, barrier(from(0), "rare", 1, &[]));
    assert_eq!(reply, Ok(BarrierResponse { counter: 1 }.into()));
}
