//! Which thread reads the links.
//!
//! A thread that waits for a reply or for a task first spins, and reads shared memory itself. So
//! calls in quick succession wake nobody and make no system call. When the last spinner stops it
//! asks the peers for wake-ups, which go to the agent's own thread. That one also reads TCP, sends
//! backlogs and keeps time. While tasks are queued, or its wake-ups turn out to be needless, it
//! looks once a tick instead: a stream of calls then costs no wake-up for each.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::{Duration, Instant};

use ferrule_core::sync::MutexGuard;
use ferrule_transport::{Bell, poll, processors};

use super::Shared;
use crate::Part;
use crate::frame::Frame;
use crate::peer::{Peer, Wire};

const TICK: Duration = Duration::from_millis(1);
/// How often idle shared memory ages.
const SEASON: Duration = Duration::from_secs(1);

/// How long a spinner keeps its core before it offers it to others.
const EAGER: Duration = Duration::from_micros(30);
/// Outlasts the time that a sleeping peer takes to wake, or the two would sleep in turns.
const SPIN: Duration = Duration::from_micros(250);
const CROWDED_SPIN: Duration = Duration::from_micros(50);
/// A spinner that was away this long gave its core to a thread that kept it. Sleepers fare better.
const OUSTED: Duration = Duration::from_millis(1);
const LONGEST_REST: u32 = 256;
const MOST_SPINNERS: usize = 2;

pub(super) struct Spinners {
    count: AtomicUsize,
    /// How many of the next waits do not spin.
    rest: AtomicU32,
    /// What that becomes when a spinner is next ousted.
    next_rest: AtomicU32,
    processors: usize,
}

impl Spinners {
    pub(super) fn new() -> Self {
        let (count, rest, next_rest) = Default::default();
        Self { count, rest, next_rest, processors: processors() }
    }

    fn may_start(&self) -> bool {
        let is_resting = self.rest.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1)).is_ok();
        let one_more = |count| (count < MOST_SPINNERS).then_some(count + 1);
        !is_resting && self.count.fetch_update(SeqCst, SeqCst, one_more).is_ok()
    }

    /// Tells whether this was the last.
    fn stop(&self, was_ousted: bool) -> bool {
        let rest = self.next_rest.load(Relaxed);
        if was_ousted {
            self.rest.store(rest, Relaxed);
            self.next_rest.store((2 * rest + 4).min(LONGEST_REST), Relaxed);
        } else if rest > 0 {
            self.next_rest.store(rest - 1, Relaxed);
        }
        self.count.fetch_sub(1, SeqCst) == 1
    }
}

/// What a spinner does once it has what it waited for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Afterwards {
    /// It runs a task and comes back.
    Returns,
    Leaves,
}

impl Shared {
    pub(super) fn send(&self, peer: &Peer, frame: &Frame, parts: &[Part<'_>]) {
        if peer.send(frame, parts) {
            self.state.lock().ring();
        }
    }

    /// Moves what can be moved on a link, and tells whether anything did.
    fn pump(&self, peer: &Peer, mut wire: MutexGuard<'_, Wire>) -> bool {
        let mut arrivals = Vec::new();
        let moved = wire.flush() | wire.read(&mut arrivals);
        if !arrivals.is_empty() {
            // The wire stays locked meanwhile, so that a peer's frames take effect in order.
            let ((), aftermath) = self.begin(|state| {
                arrivals.into_iter().for_each(|arrival| state.handle_arrival(peer.id, arrival));
            });
            drop(wire);
            aftermath.finish(self);
        }
        moved
    }

    /// Reads shared memory until `is_done`, or until nothing has come for a short while.
    pub(super) fn spin(&self, afterwards: Afterwards, is_done: impl Fn() -> bool) {
        if !self.spinners.may_start() {
            return self.ask_for_wake_ups();
        }
        let peers = self.peers();
        let near = || peers.iter().filter(|peer| peer.is_near);
        near().for_each(|peer| peer.wire.lock().link.stay_awake());
        let is_crowded = near().count() >= self.spinners.processors;
        let (eager, limit) =
            if is_crowded { (Duration::ZERO, CROWDED_SPIN) } else { (EAGER, SPIN) };
        let (start, mut was_ousted) = (Instant::now(), false);
        let has_succeeded = loop {
            for peer in near() {
                peer.wire.try_lock().map(|wire| self.pump(peer, wire));
            }
            if is_done() {
                break true;
            }
            let spent = start.elapsed();
            if spent > limit {
                break false;
            } else if spent < eager {
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
                was_ousted = start.elapsed() > spent + OUSTED;
            }
        };
        let is_last = self.spinners.stop(was_ousted);
        let will_return = has_succeeded && afterwards == Afterwards::Returns;
        if is_last && !(will_return && self.is_ticking.load(SeqCst)) {
            self.ask_for_wake_ups();
        }
    }

    fn ask_for_wake_ups(&self) {
        for peer in self.peers().iter().filter(|peer| peer.is_near) {
            let mut wire = peer.wire.lock();
            if !wire.may_sleep(true) {
                self.pump(peer, wire);
                wire = peer.wire.lock();
                if !wire.may_sleep(true) {
                    self.state.lock().ring();
                }
            }
        }
    }

    /// The life of the agent's own thread.
    pub(super) fn drive(&self, bell: &Bell) {
        let (mut season_end, mut was_needless) = (Instant::now() + SEASON, false);
        loop {
            let now = Instant::now();
            if now >= season_end {
                self.peers().iter().for_each(|peer| peer.age());
                season_end = now + SEASON;
            }
            let plan = self.change(|state| {
                state.expire_calls(now);
                let is_ticking = was_needless || state.pool.has_work();
                self.is_ticking.store(is_ticking, SeqCst);
                let latest = if is_ticking { now + TICK } else { season_end };
                state.alarm = state.calls.next_deadline().map_or(latest, |it| it.min(latest));
                state.check_open().map(|()| (state.alarm - now, is_ticking))
            });
            let Ok((timeout, is_ticking)) = plan else { return };
            was_needless = self.sleep_and_read(bell, timeout, is_ticking);
        }
    }

    /// Tells whether a peer woke this thread for something that another has dealt with, or will.
    fn sleep_and_read(&self, bell: &Bell, mut timeout: Duration, is_ticking: bool) -> bool {
        let peers = self.peers();
        let is_alone = || self.spinners.count.load(SeqCst) == 0;
        let needs_wake_ups = !is_ticking && is_alone();
        let mut watches = Vec::with_capacity(peers.len() + 1);
        for peer in peers.iter() {
            let wire = peer.wire.lock();
            if !wire.may_sleep(needs_wake_ups || !peer.is_near) {
                timeout = Duration::ZERO;
            }
            watches.push(wire.link.watch(wire.has_backlog()));
        }
        watches.push(bell.watch());
        poll(&mut watches, timeout);
        if watches[peers.len()].has_fired() {
            bell.silence();
        }

        let mut was_needless = false;
        for (peer, watch) in peers.iter().zip(&watches) {
            if peer.is_near || watch.has_fired() || timeout.is_zero() {
                let mut wire = peer.wire.lock();
                if watch.has_fired() {
                    wire.link.answer_watch();
                }
                let moved = self.pump(peer, wire);
                was_needless |= peer.is_near && watch.has_fired() && !(moved && is_alone());
            }
        }
        was_needless
    }
}
