//! The stored state as records. A running service and a recovering one apply the same ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrule_core::{Error, Result};
use ferrule_proto::ferrule::journal::record::Change;
use ferrule_proto::ferrule::journal::{Receipt, Record, RequestId};
use ferrule_proto::xla::coordination::KeyValueEntry;

use super::Coordinator;

impl Coordinator {
    pub(super) fn commit(&mut self, change: Change) {
        if self.config.durable {
            self.output.records.push(Record { change: Some(change.clone()) });
        }
        self.apply(change);
    }

    fn apply(&mut self, change: Change) {
        match change {
            Change::Job(job) => self.job = job,
            Change::Node(node) => self.set_node(node),
            Change::Put(entry) => self.store.put(entry),
            Change::Delete(key) => self.store.delete(&key),
            Change::Barrier(ended) => self.barriers.file(ended),
            Change::Receipt(receipt) => self.file_receipt(receipt),
        }
    }

    /// Applies a record that an earlier run put out.
    pub fn replay(&mut self, record: Record) -> Result<()> {
        let count = self.config.num_nodes;
        let damaged = |what| Err(Error::data_loss(format!("it holds a record of {what}")));
        match record.change {
            None => damaged("an unknown kind"),
            Some(Change::Job(job)) if job.num_nodes != count => Err(Error::failed_precondition(
                format!("it holds a job of {} nodes, not {count}", job.num_nodes),
            )),
            Some(Change::Node(node)) if node.id >= count => damaged("an unknown node"),
            Some(Change::Receipt(receipt))
                if receipt.requests.iter().any(|id| id.node >= count) =>
            {
                damaged("an unknown node")
            }
            Some(change) => {
                self.apply(change);
                Ok(())
            }
        }
    }

    /// The fewest records that rebuild the stored state. Values are shared, not copied.
    pub fn snapshot(&self) -> Vec<Record> {
        let mut changes = vec![Change::Job(self.job.clone())];
        if self.version > 0 {
            changes.extend(self.nodes.iter().map(|node| Change::Node(node.stored.clone())));
        }
        changes.extend(self.store.entries.iter().map(|(key, value)| {
            Change::Put(KeyValueEntry { key: key.clone(), value: value.clone() })
        }));
        changes.extend(self.barriers.history.values().cloned().map(Change::Barrier));

        // All nodes of a round share one answer, which lists them all.
        let (mut receipts, mut places) = (Vec::new(), BTreeMap::new());
        for node in &self.nodes {
            for (&slot, (sequence, outcome)) in &node.receipts {
                let place = *places.entry(Arc::as_ptr(outcome)).or_insert_with(|| {
                    receipts.push(Receipt { requests: vec![], outcome: Some((**outcome).clone()) });
                    receipts.len() - 1
                });
                let id = RequestId { node: node.stored.id, slot, sequence: *sequence };
                receipts[place].requests.push(id);
            }
        }
        changes.extend(receipts.into_iter().map(Change::Receipt));
        changes.into_iter().map(|change| Record { change: Some(change) }).collect()
    }

    /// Roughly the size of a snapshot.
    pub fn stored_bytes(&self) -> usize {
        self.store.bytes + self.barriers.history_bytes + 128 * self.nodes.len()
    }
}
