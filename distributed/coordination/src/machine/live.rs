//! Agreeing on who is alive: a barrier that does not wait for the dead.

use ferrule_core::Error;
use ferrule_proto::ferrule::coordination::NodeState;
use ferrule_proto::xla::coordination::GetAliveTasksResponse;
use ferrule_proto::{Method, Response};

use super::waiters::{Topic, Waiter};
use super::{Call, Coordinator, Handled, Members, NodeId};

impl Coordinator {
    pub(super) fn join_round(&mut self, call: Call, node: NodeId, ids: &[i32]) -> Handled {
        if let Some(ticket) = call.ticket
            && let Some(response) = self.recall(node, ticket, Method::GetAliveTasks)?
        {
            return Ok(Some(response));
        }
        if !ids.contains(&(node as i32)) {
            let text =
                format!("node {node} asks which nodes are alive, but is not in its own list");
            return Err(Error::invalid_argument(text).into());
        }
        if let Some(refusal) = self.nodes[node as usize].absence() {
            return Err(refusal);
        }
        let members = self.members(ids.iter().filter_map(|id| self.node_id(*id).ok()).collect());
        let waiter = Waiter { ticket: call.ticket, ..Waiter::of(node) };
        self.park(call, Topic::Round(members.clone()), waiter)?;
        if let Some(older) = self.rounds.entry(members.clone()).or_default().insert(node, call.id) {
            let text = format!("node {node} has asked again which nodes are alive");
            self.answer(older, Err(Error::cancelled(text).into()));
        }
        self.settle_round(&members);
        Ok(None)
    }

    pub(super) fn withdraw_from_round(&mut self, members: &Members, node: NodeId) {
        if let Some(round) = self.rounds.get_mut(members) {
            round.remove(&node);
            if round.is_empty() {
                self.rounds.remove(members);
            }
        }
    }

    pub(super) fn settle_rounds(&mut self) {
        for members in self.rounds.keys().cloned().collect::<Vec<_>>() {
            self.settle_round(&members);
        }
    }

    fn settle_round(&mut self, members: &Members) {
        let round = &self.rounds[members];
        if members.is_empty() && round.len() < self.running as usize {
            return;
        }
        let alive = || {
            let nodes = self.expand(members).map(|id| &self.nodes[id as usize].stored);
            nodes.filter(|node| node.state() == NodeState::Running)
        };
        if !alive().all(|node| round.contains_key(&node.id)) {
            return;
        }
        let (alive_task_ids, incarnations) =
            alive().map(|node| (node.id as i32, node.incarnation)).unzip();
        let response = Response::from(GetAliveTasksResponse { alive_task_ids, incarnations });

        let mut tickets = Vec::new();
        for (node, call) in self.rounds.remove(members).unwrap_or_default() {
            if let Some((_, waiter)) = self.unpark(call) {
                tickets.extend(waiter.ticket.map(|ticket| (node, ticket)));
                self.output.replies.push((call, Ok(response.clone())));
            }
        }
        self.remember(tickets, &Ok(response));
    }

    /// The one spelling of a set of nodes.
    pub(super) fn members(&self, mut ids: Vec<NodeId>) -> Members {
        ids.sort_unstable();
        ids.dedup();
        if ids.len() == self.nodes.len() { Members::default() } else { ids.into() }
    }

    pub(super) fn expand<'a>(
        &self,
        members: &'a [NodeId],
    ) -> impl Iterator<Item = NodeId> + use<'a> {
        let everyone = if members.is_empty() { self.config.num_nodes } else { 0 };
        (0..everyone).chain(members.iter().copied())
    }
}
