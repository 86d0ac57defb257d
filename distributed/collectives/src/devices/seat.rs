//! Where a device offers its memory to the others of its process.
//!
//! A device has one offer at a time, and keeps it until every reader is done. So any two devices
//! meet in the same order, whatever other groups they are in.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferrule_core::Result;
use ferrule_core::sync::{Condvar, Mutex, MutexGuard};

use super::header::Header;
use super::launch::Launch;

/// How long a sleeper may take to notice a cancellation, a deadline or a peer's end.
pub(super) const POLL: Duration = Duration::from_millis(20);

/// How long to spin before giving way to other threads, and then before sleeping. The second
/// outlasts the time that a sleeping peer takes to wake, or the two would sleep in turns.
const EAGER: Duration = Duration::from_micros(3);
const AWAKE: Duration = Duration::from_micros(200);

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Seat {
    offer: Mutex<Offer>,
    /// Counts the changes that a waiter might want, so that it can spin without the lock.
    changes: AtomicU64,
    changed: Condvar,
    /// Whether devices outnumber cores, so that spinning would only delay a peer.
    is_crowded: bool,
    /// Room for what other processes send to be combined.
    pub(super) scratch: Mutex<Vec<u8>>,
}

#[derive(Default)]
pub(super) struct Offer {
    pub(super) launch: Option<Arc<Launch>>,
    /// The device's own turn in `launch`.
    pub(super) turn: u64,
    pub(super) header: Header,
    /// The address of each operand, with its provenance exposed.
    pub(super) addresses: Vec<usize>,
    /// The readers that have not begun, each as its device's id and its rank in `launch`.
    pub(super) awaited: Vec<(usize, usize)>,
    /// How many have begun and not finished.
    pub(super) reading: usize,
}

impl Seat {
    pub(super) fn new(is_crowded: bool) -> Self {
        Self { is_crowded, ..Self::default() }
    }

    fn announce(&self, offer: MutexGuard<'_, Offer>) {
        drop(offer);
        self.changes.fetch_add(1, Ordering::Release);
        self.changed.notify_all();
    }

    /// Changes the offer, and wakes those who wait here if `change` says so.
    pub(super) fn change(&self, change: impl FnOnce(&mut Offer) -> bool) {
        let mut offer = self.offer.lock();
        if change(&mut offer) {
            self.announce(offer);
        }
    }

    /// Makes those who wait here look again.
    pub(super) fn wake(&self) {
        self.change(|_| true);
    }

    /// Calls `attempt` until it succeeds or fails: after each change, and now and then.
    pub(super) fn wait(&self, mut attempt: impl FnMut(&mut Offer) -> Result<bool>) -> Result<()> {
        let mut start = None;
        loop {
            let seen = self.changes.load(Ordering::Acquire);
            let mut offer = self.offer.lock();
            if attempt(&mut offer)? {
                return Ok(());
            }
            let start = *start.get_or_insert_with(Instant::now);
            if start.elapsed() >= AWAKE {
                // Any waking ends the sleep, since the change was made under the lock.
                let mut is_first_look = true;
                drop(self.changed.wait_while(offer, POLL, |_| std::mem::take(&mut is_first_look)));
                continue;
            }
            drop(offer);
            while self.changes.load(Ordering::Acquire) == seen {
                match start.elapsed() {
                    waited if waited >= AWAKE => break,
                    waited if waited >= EAGER || self.is_crowded => std::thread::yield_now(),
                    _ => std::hint::spin_loop(),
                }
            }
        }
    }
}
