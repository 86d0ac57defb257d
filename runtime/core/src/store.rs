//! How processes find each other.

use std::time::Duration;

use crate::Result;

/// Keys and values that every process of a job can reach.
pub trait KeyValueStore: Send + Sync {
    /// Stores a value under a new key.
    fn set(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits for a key, or fails with `DEADLINE_EXCEEDED`.
    fn get(&self, key: &str, timeout: Duration) -> Result<Vec<u8>>;

    /// The key's value if it has one now.
    fn try_get(&self, key: &str) -> Result<Option<Vec<u8>>>;
}
