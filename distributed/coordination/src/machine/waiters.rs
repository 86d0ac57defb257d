//! The calls that wait, found by call, by what they wait for, and by node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{CallId, Members, NodeId, Ticket, Time};

/// What a call waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Topic {
    /// Every node has joined.
    Start,
    /// Every node has left.
    End,
    Failure,
    /// Any change of membership.
    Change,
    Key(Arc<str>),
    Barrier(Arc<str>),
    Round(Members),
}

#[derive(Debug, Default)]
pub(super) struct Waiter {
    pub node: Option<NodeId>,
    pub deadline: Option<Time>,
    pub ticket: Option<Ticket>,
    /// A get's key as it was sent, which its reply repeats.
    pub key: String,
}

impl Waiter {
    pub fn of(node: NodeId) -> Self {
        Self { node: Some(node), ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct Waiters {
    calls: BTreeMap<CallId, (Topic, Waiter)>,
    topics: BTreeMap<Topic, BTreeSet<CallId>>,
    nodes: BTreeSet<(NodeId, CallId)>,
}

impl Waiters {
    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn contains(&self, call: CallId) -> bool {
        self.calls.contains_key(&call)
    }

    pub fn insert(&mut self, call: CallId, topic: Topic, waiter: Waiter) {
        self.topics.entry(topic.clone()).or_default().insert(call);
        self.nodes.extend(waiter.node.map(|node| (node, call)));
        self.calls.insert(call, (topic, waiter));
    }

    pub fn remove(&mut self, call: CallId) -> Option<(Topic, Waiter)> {
        let (topic, waiter) = self.calls.remove(&call)?;
        if let Some(calls) = self.topics.get_mut(&topic) {
            calls.remove(&call);
            if calls.is_empty() {
                self.topics.remove(&topic);
            }
        }
        if let Some(node) = waiter.node {
            self.nodes.remove(&(node, call));
        }
        Some((topic, waiter))
    }

    pub fn of_topic(&self, topic: &Topic) -> Vec<CallId> {
        self.topics.get(topic).into_iter().flatten().copied().collect()
    }

    pub fn is_awaited(&self, topic: &Topic) -> bool {
        self.topics.contains_key(topic)
    }

    pub fn of_node(&self, node: NodeId) -> impl Iterator<Item = (CallId, &Topic)> {
        let calls = self.nodes.range((node, 0)..=(node, CallId::MAX));
        calls.map(|(_, call)| (*call, &self.calls[call].0))
    }

    /// The calls of `node` whose topic is `wanted`.
    pub fn select(&self, node: NodeId, wanted: impl Fn(&Topic) -> bool) -> Vec<CallId> {
        self.of_node(node).filter(|(_, topic)| wanted(topic)).map(|(call, _)| call).collect()
    }

    /// Each awaited key, with the number of its waiters.
    pub fn keys(&self) -> impl Iterator<Item = (&str, usize)> {
        self.topics.iter().filter_map(|(topic, calls)| match topic {
            Topic::Key(key) => Some((&**key, calls.len())),
            _ => None,
        })
    }
}
