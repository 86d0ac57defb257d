//! How long to wait while connecting.

use std::time::{Duration, Instant};

use ferrule_core::Result;

/// A time limit, and a way for the caller to give up sooner.
#[derive(Clone, Copy)]
pub struct Patience<'a> {
    start: Instant,
    limit: Duration,
    interruption: &'a dyn Fn() -> Result<()>,
}

impl<'a> Patience<'a> {
    /// The longest sleep between two calls of the interruption.
    pub const SLICE: Duration = Duration::from_millis(50);

    /// Starts the clock. Waits call `interruption` often, and end with its error.
    pub fn new(limit: Duration, interruption: &'a dyn Fn() -> Result<()>) -> Self {
        Self { start: Instant::now(), limit, interruption }
    }

    /// The whole time that is allowed.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    pub(crate) fn left(&self) -> Duration {
        self.limit.saturating_sub(self.start.elapsed())
    }

    pub(crate) fn at_most(&self, limit: Duration) -> Self {
        Self::new(limit.min(self.left()), self.interruption)
    }

    /// Whether there is time left, or the caller's reason to stop.
    pub fn lasts(&self) -> Result<bool> {
        (self.interruption)()?;
        Ok(!self.left().is_zero())
    }
}
