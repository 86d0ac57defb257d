//! Requests that take effect once, however often they are sent.

use std::sync::Arc;

use ferrule_core::{Error, Result};
use ferrule_proto::ferrule::journal::record::Change;
use ferrule_proto::ferrule::journal::{Outcome, Receipt, RequestId};
use ferrule_proto::{Method, Request, Response};

use super::{Call, Coordinator, Handled, NodeId, Ticket, failure_of};

/// How many such requests a client may have in flight.
pub(crate) const MAX_SLOTS: u32 = 256;

impl Coordinator {
    /// Runs a write, unless it has run before. Refusals are remembered too: a caller that was
    /// told no must not have a late copy succeed.
    pub(super) fn once(&mut self, call: Call, node: Option<NodeId>, request: Request) -> Handled {
        let ticket = node.zip(call.ticket);
        if let Some((node, ticket)) = ticket
            && let Some(response) = self.recall(node, ticket, request.method())?
        {
            return Ok(Some(response));
        }
        let result = match request {
            Request::InsertKeyValue(r) => self.insert(r.kv.unwrap_or_default(), r.allow_overwrite),
            Request::IncrementKeyValue(r) => self.increment(r.key, r.increment),
            Request::DeleteKeyValue(r) => self.delete(&r.key),
            other => Err(Error::internal(format!("{} is not a write", other.method().name()))),
        };
        self.remember(ticket, &result);
        Ok(Some(result?))
    }

    /// The answer that this ticket got before, or `None` if it is new.
    pub(super) fn recall(&self, node: NodeId, ticket: Ticket, method: Method) -> Handled {
        if ticket.slot >= MAX_SLOTS {
            let text = format!("request slot {} is over the limit of {MAX_SLOTS}", ticket.slot);
            return Err(Error::invalid_argument(text).into());
        }
        match self.nodes[node as usize].receipts.get(&ticket.slot) {
            Some((latest, _)) if ticket.sequence < *latest => {
                Err(Error::aborted("the client has moved past this request").into())
            }
            Some((latest, outcome)) if ticket.sequence == *latest => match &outcome.failure {
                Some(failure) => Err(failure.into()),
                None => {
                    Response::decode(method, outcome.response.clone()).map(Some).map_err(|_| {
                        Error::invalid_argument("two different requests have the same id").into()
                    })
                }
            },
            _ => Ok(None),
        }
    }

    pub(super) fn remember(
        &mut self,
        tickets: impl IntoIterator<Item = (NodeId, Ticket)>,
        result: &Result<Response>,
    ) {
        let id = |(node, Ticket { slot, sequence })| RequestId { node, slot, sequence };
        let requests: Vec<_> = tickets.into_iter().map(id).collect();
        if requests.is_empty() {
            return;
        }
        let mut response = Vec::new();
        if let Ok(message) = result {
            message.encode(&mut response).expect("a vector has room");
        }
        let failure = result.as_ref().err().map(failure_of);
        let outcome = Some(Outcome { failure, response: response.into() });
        self.commit(Change::Receipt(Receipt { requests, outcome }));
    }

    pub(super) fn file_receipt(&mut self, receipt: Receipt) {
        let outcome = Arc::new(receipt.outcome.unwrap_or_default());
        for RequestId { node, slot, sequence } in receipt.requests {
            let receipts = &mut self.nodes[node as usize].receipts;
            if receipts.get(&slot).is_none_or(|(latest, _)| *latest < sequence) {
                receipts.insert(slot, (sequence, outcome.clone()));
            }
        }
    }
}
