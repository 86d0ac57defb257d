//! The words by which the ends of a queue order their work. `tests/orderings` checks them with loom.

use std::sync::atomic::{AtomicU64, Ordering, fence};

/// A word with a pair of cache lines to itself.
#[derive(Default)]
#[repr(align(128))]
struct Word(AtomicU64);

/// How far one end of a queue has come, and whether the other end sleeps until it moves.
#[derive(Default)]
#[repr(C)]
pub struct Cursor {
    position: Word,
    is_watched: Word,
}

impl Cursor {
    pub fn get(&self) -> u64 {
        self.position.0.load(Ordering::Acquire)
    }

    /// Moves on, and tells whether a sleeper must be woken. This and `watch` each write one word
    /// and then read the other, with a fence between, so at least one sees the other's write.
    pub fn advance(&self, position: u64) -> bool {
        self.position.0.store(position, Ordering::Release);
        fence(Ordering::SeqCst);
        let is_watched = &self.is_watched.0;
        is_watched.load(Ordering::Relaxed) != 0 && is_watched.swap(0, Ordering::Relaxed) != 0
    }

    /// Asks to be woken, and tells whether the cursor is still where it was last `seen`.
    pub fn watch(&self, seen: u64) -> bool {
        self.is_watched.0.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.get() == seen
    }

    pub fn unwatch(&self) {
        self.is_watched.0.store(0, Ordering::Relaxed);
    }
}
