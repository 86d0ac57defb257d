//! Saying what each node is doing.

use std::collections::BTreeMap;

use ferrule_proto::ferrule::coordination::{
    AwaitedKey, BarrierStatus, NodeState, NodeStatus, StatusResponse,
};

use super::waiters::Topic;
use super::{Coordinator, NodeId, Time};
use crate::preemption::NOTICE_KEY;
use crate::refusal::{quote, shorten};

/// More missing nodes than this are listed in groups.
const LISTED_ONE_BY_ONE: usize = 16;
const MAX_AWAITED_KEYS: usize = 100;

/// Spells sorted ids as `0, 2-5`.
pub(crate) fn ranges(ids: &[NodeId]) -> String {
    let runs = ids.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}

impl Coordinator {
    fn describe(&self, id: NodeId) -> String {
        let node = &self.nodes[id as usize];
        match node.state() {
            NodeState::NeverStarted if node.last_heard.is_some() => "gave up joining".into(),
            NodeState::NeverStarted => "never started".into(),
            NodeState::Joining => "waiting for the others to join".into(),
            NodeState::Left => "shut down".into(),
            NodeState::Dead => {
                let message = node.stored.failure.as_ref().map_or("", |failure| &failure.message);
                let cause = message.split_once(": ").map_or(message, |(_, cause)| cause);
                format!("dead ({})", shorten(cause, 200))
            }
            NodeState::Running if node.reconnecting => "reconnecting".into(),
            NodeState::Running => {
                let waits = self.waiters.of_node(id).filter_map(|(_, topic)| match topic {
                    Topic::Barrier(name) => {
                        Some((0, format!("waiting at barrier {}", quote(name))))
                    }
                    Topic::Round(_) => Some((1, "waiting in get_live_nodes".into())),
                    Topic::Key(key) if **key != *NOTICE_KEY => {
                        Some((2, format!("running, waiting for key {}", quote(key))))
                    }
                    _ => None,
                });
                waits.min().map_or("running".into(), |(_, text)| text)
            }
        }
    }

    /// Says of each of these nodes why it is not where it is awaited.
    pub(super) fn account_for(&self, ids: &[NodeId]) -> String {
        let lines: Vec<_> = if ids.len() <= LISTED_ONE_BY_ONE {
            ids.iter().map(|&id| format!("node {id}: {}", self.describe(id))).collect()
        } else {
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            for &id in ids {
                groups.entry(self.describe(id)).or_default().push(id);
            }
            let line = |(text, ids): (String, Vec<_>)| match ids[..] {
                [id] => format!("node {id}: {text}"),
                _ => format!("nodes {}: {text}", shorten(&ranges(&ids), 400)),
            };
            groups.into_iter().map(line).collect()
        };
        shorten(&lines.join("; "), 4000).into_owned()
    }

    /// The nodes that have left or died, in the order in which they did.
    pub fn departures(&self) -> Vec<NodeId> {
        let nodes = self.nodes.iter().filter(|node| node.absence().is_some());
        let mut gone: Vec<_> = nodes.map(|node| (node.stored.version, node.stored.id)).collect();
        gone.sort_unstable();
        gone.into_iter().map(|(_, id)| id).collect()
    }

    pub(super) fn status(&self) -> StatusResponse {
        let age = |since: Time| self.now.saturating_sub(since).as_millis() as u64;
        let nodes = self.nodes.iter().map(|node| NodeStatus {
            state: node.stored.state,
            heartbeat_age_ms: node.last_heard.map(age),
            detail: self.describe(node.stored.id),
        });
        let barriers = self.barriers.open.iter().map(|(name, open)| BarrierStatus {
            name: name.to_string(),
            age_ms: age(open.since),
            arrived: open.arrived.len() as u32,
            missing: self.missing(open),
        });
        let keys = self.waiters.keys().filter(|(key, _)| *key != NOTICE_KEY);
        let keys = keys.map(|(key, count)| AwaitedKey { key: key.into(), waiters: count as u32 });
        StatusResponse {
            started: self.version > 0,
            recoverable: self.config.recoverable,
            preempted: self.store.entries.contains_key(NOTICE_KEY),
            heartbeat_timeout_ms: self.config.heartbeat_timeout.as_millis() as u64,
            keys: self.store.entries.len() as u64,
            store_bytes: self.store.bytes as u64,
            waiting_calls: self.waiters.len() as u64,
            nodes: nodes.collect(),
            barriers: barriers.collect(),
            awaited_keys: keys.take(MAX_AWAITED_KEYS).collect(),
        }
    }
}
