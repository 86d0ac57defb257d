//! Every release must read what earlier ones stored. A fixture is never written again.

use ferrule_proto::ferrule::coordination::NodeState::{Dead, Left, Running};
use ferrule_proto::xla::coordination::*;

use super::tests::{barrier, config, insert};
use super::*;
use crate::journal::Directory;

/// A snapshot and batches of a job of four nodes, with every kind of record.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/journal-v1.bin");
const JOB: u64 = 0xd8b7_b1c6_91c2_56de;
const INCARNATIONS: [u64; 4] =
    [15516473912204195452, 13330207265394935635, 5932916381523318490, 1793590398408489237];

fn from(task_id: i32) -> Option<Incarnations> {
    let task_incarnation = INCARNATIONS[task_id as usize];
    Some(Incarnations { task_id, task_incarnation, service_incarnation: JOB })
}

fn ask(machine: &mut Coordinator, sequence: u64, request: impl Into<Request>) -> Reply {
    let call = Call { ticket: Some(Ticket { slot: 0, sequence }), ..Call::default() };
    machine.handle_call(Time::ZERO, call, request.into());
    machine.take_output().replies.pop().expect("it is answered at once").1
}

#[test]
fn version_1_is_read() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("journal"), VERSION_1).unwrap();
    let machine = &mut Coordinator::new(config(4), 0);
    Directory::lock(folder.path()).unwrap().read(&mut |record| machine.replay(record)).unwrap();

    let nodes = machine.nodes.iter().map(|n| (n.state(), n.stored.rejoined, n.stored.reconnects));
    let expected = [(Running, 0, true), (Running, 5, true), (Dead, 0, true), (Left, 0, true)];
    assert_eq!(Vec::from_iter(nodes), expected);
    assert_eq!(machine.departures(), [3, 2]);
    let poll = PollForErrorRequest { incarnations: from(0), source_task_id: 0 };
    let error = Error::aborted("node 2 failed: ValueError: loss is NaN");
    assert_eq!(machine.nodes[2].absence().unwrap().error, error);
    assert_eq!(ask(machine, 0, poll), Err(Refusal { error, detail: Detail::ReportedBy(2) }));

    // Node 1 is a replacement, so its use 0 is the latest that has passed since it joined.
    let passed = |counter| Ok(BarrierResponse { counter }.into());
    assert_eq!(ask(machine, 0, barrier(from(1), "step", 0, &[])), passed(1));
    assert_eq!(ask(machine, 0, barrier(from(0), "pair", 0, &[0, 1])), passed(0));
    let late = ask(machine, 0, barrier(from(1), "pair", 1, &[0, 1])).unwrap_err();
    assert!(
        late.error.to_string().starts_with("DEADLINE_EXCEEDED: Barrier timed out. Id: pair::1")
    );
    assert!(machine.barriers.history.values().any(|ended| ended.members == [0, 1]));

    // Copies of the nodes' last requests get the answers that those got.
    let increment =
        IncrementKeyValueRequest { incarnations: from(0), key: "n".into(), increment: 2 };
    let kv = Some(KeyValueEntry { key: "n".into(), value: "42".into() });
    assert_eq!(ask(machine, 5, increment), Ok(IncrementKeyValueResponse { kv }.into()));
    let refusal = ask(machine, 1, insert(from(1), "not run again", "")).unwrap_err();
    assert_eq!(refusal.error, Error::already_exists("key \"n\" already exists"));
    let (task_ids, incarnations) = (vec![0, 1, 2, 3], INCARNATIONS.into());
    let alive = GetAliveTasksResponse { alive_task_ids: task_ids.clone(), incarnations };
    let round = GetAliveTasksRequest { incarnations: from(3), requesting_task_id: 3, task_ids };
    assert_eq!(ask(machine, 0, round), Ok(alive.into()));

    let entries = machine.store.entries.iter().map(|(key, value)| (&key[..], &value[..]));
    assert_eq!(Vec::from_iter(entries), [("bytes", &b"\0\xff"[..]), ("n", b"42")]);
}
