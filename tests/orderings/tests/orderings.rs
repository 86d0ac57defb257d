//! loom runs each of these under its interleavings, and reports a deadlock or a race.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ferrule_orderings::Error;
use ferrule_orderings::cursor::Cursor;
use ferrule_orderings::event::Event;
use loom::thread::{Thread, current, park, spawn};

/// For models whose interleavings would take minutes. `LOOM_MAX_PREEMPTIONS` asks for more.
fn bounded(preemptions: usize, check: impl Fn() + Send + Sync + 'static) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(preemptions);
    model.check(check);
}

#[test]
fn every_waiter_wakes_and_sees_the_work() {
    bounded(2, || {
        let (promise, event) = Event::pending(None);
        let result = Arc::new(AtomicUsize::new(0));
        let waiters = [(); 2].map(|()| {
            let (event, result) = (event.clone(), result.clone());
            spawn(move || (event.wait(), result.load(Relaxed)))
        });
        result.store(7, Relaxed);
        promise.complete(Ok(()));
        for waiter in waiters {
            assert_eq!(waiter.join().unwrap(), (Ok(()), 7));
        }
    });
}

#[test]
fn a_future_learns_of_a_dropped_promise() {
    loom::model(|| {
        let (promise, event) = Event::pending(None);
        spawn(move || drop(promise));
        assert_eq!(loom::future::block_on(event), Err(Error::Aborted));
    });
}

#[test]
fn a_callback_runs_once_however_it_races_with_completion() {
    loom::model(|| {
        let (promise, event) = Event::pending(None);
        let completer = spawn(move || promise.complete(Ok(())));
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        event.on_complete(move |outcome| _ = counted.fetch_add(outcome.is_ok().into(), Relaxed));
        completer.join().unwrap();
        assert_eq!(calls.load(Relaxed), 1);
    });
}

/// A ring of one slot, so that each end must wait for the other at every turn.
#[derive(Default)]
struct Ring {
    written: Cursor,
    read: Cursor,
    slot: AtomicUsize,
}

fn await_position(cursor: &Cursor, wanted: u64) {
    while let seen = cursor.get()
        && seen < wanted
    {
        if cursor.watch(seen) {
            park();
        }
        cursor.unwatch();
    }
}

fn advance(cursor: &Cursor, position: u64, peer: &Thread) {
    if cursor.advance(position) {
        peer.unpark();
    }
}

#[test]
fn a_ring_loses_no_byte_and_no_wake_up() {
    bounded(3, || {
        let (ring, reader) = (Arc::new(Ring::default()), current());
        let shared = ring.clone();
        let writer = spawn(move || {
            for turn in 1..=2 {
                await_position(&shared.read, turn - 1);
                shared.slot.store(turn as usize, Relaxed);
                advance(&shared.written, turn, &reader);
            }
        });
        for turn in 1..=2 {
            await_position(&ring.written, turn);
            assert_eq!(ring.slot.load(Relaxed), turn as usize);
            advance(&ring.read, turn, writer.thread());
        }
    });
}
