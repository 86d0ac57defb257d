//! Stores records on a thread of its own, and holds replies back until they are on the disk.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use ferrule_core::{Error, Result};
use ferrule_proto::Response;
use ferrule_proto::ferrule::journal::{Batch, Record};
use tokio::sync::oneshot;

use super::no_resources;
use crate::journal::{Journal, framed_len};
use crate::machine::{Coordinator, Reply};

/// The file is rewritten once it is this much longer than twice the state that it holds.
const SLACK_BYTES: usize = 1 << 20;

type Replies = Vec<(oneshot::Sender<Reply>, Reply)>;

enum Write {
    Append(Batch),
    Replace(Vec<Record>),
}

pub(super) struct Writer {
    queue: mpsc::Sender<(Write, Replies)>,
    thread: JoinHandle<Result<()>>,
    /// How many entries of the queue are not yet on the disk.
    unsynced: Arc<AtomicUsize>,
    file_bytes: usize,
}

impl Writer {
    pub fn start(
        journal: Journal,
        machine: &Coordinator,
        on_error: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Self> {
        let (queue, entries) = mpsc::channel();
        let unsynced = Arc::new(AtomicUsize::new(0));
        let counter = unsynced.clone();
        let thread = thread::Builder::new().name("ferrule-journal".into()).spawn(move || {
            store(journal, &entries, &counter).inspect_err(|error| on_error(error.clone()))
        });
        let file_bytes = machine.stored_bytes();
        Ok(Self { queue, thread: thread.map_err(no_resources)?, unsynced, file_bytes })
    }

    /// `machine` already reflects `records`.
    pub fn submit(&mut self, records: Vec<Record>, mut replies: Replies, machine: &Coordinator) {
        // Even a read must wait for earlier writes, or it could show what a crash takes back.
        // A heartbeat shows nothing, and must not wait for a slow disk.
        let is_clean = records.is_empty() && self.unsynced.load(Ordering::Acquire) == 0;
        let is_free = |reply: &Reply| is_clean || matches!(reply, Ok(Response::Heartbeat(_)));
        send(replies.extract_if(.., |(_, reply)| is_free(reply)));
        if records.is_empty() && replies.is_empty() {
            return;
        }
        let batch = Batch { records };
        self.file_bytes += framed_len(&batch);
        let write = if self.file_bytes > 2 * machine.stored_bytes() + SLACK_BYTES {
            self.file_bytes = machine.stored_bytes();
            Write::Replace(machine.snapshot())
        } else {
            Write::Append(batch)
        };
        self.unsynced.fetch_add(1, Ordering::Relaxed);
        // If the thread has failed, the replies are dropped: nothing is acknowledged.
        let _ = self.queue.send((write, replies));
    }

    pub fn finish(self) -> Result<()> {
        drop(self.queue);
        self.thread.join().unwrap_or_else(|_| Err(Error::internal("the journal's thread panicked")))
    }
}

fn send(replies: impl IntoIterator<Item = (oneshot::Sender<Reply>, Reply)>) {
    replies.into_iter().for_each(|(caller, reply)| drop(caller.send(reply)));
}

/// All that queues up during one sync shares the next.
fn store(
    mut journal: Journal,
    entries: &mpsc::Receiver<(Write, Replies)>,
    unsynced: &AtomicUsize,
) -> Result<()> {
    while let Ok(first) = entries.recv() {
        let group: Vec<_> = [first].into_iter().chain(entries.try_iter()).collect();
        let (count, mut held) = (group.len(), Vec::new());
        for (write, replies) in group {
            match write {
                Write::Append(batch) if batch.records.is_empty() => {}
                Write::Append(batch) => journal.append(&batch)?,
                Write::Replace(snapshot) => journal.replace(snapshot)?,
            }
            held.extend(replies);
        }
        journal.sync()?;
        unsynced.fetch_sub(count, Ordering::Release);
        send(held);
    }
    Ok(())
}
