//! The product's own files, compiled against a `std` whose atomics and locks are loom's.

// The unit tests within those files belong to their own crates.
#![cfg(not(test))]
#![forbid(unsafe_code)]

#[path = "../../../distributed/transport/src/cursor.rs"]
pub mod cursor;
#[allow(dead_code)]
#[path = "../../../runtime/core/src/event.rs"]
pub mod event;
#[path = "../../../runtime/core/src/sync.rs"]
pub mod sync;

/// Stands in for the product's, whose contents no ordering depends on.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    Aborted,
    FailedPrecondition,
}

impl Error {
    fn aborted(_: &str) -> Self {
        Self::Aborted
    }

    fn failed_precondition(_: &str) -> Self {
        Self::FailedPrecondition
    }
}

pub type Result<T> = std::result::Result<T, Error>;

/// A model never forks.
struct ForkGuard;

impl ForkGuard {
    fn new() -> Self {
        Self
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }
}
