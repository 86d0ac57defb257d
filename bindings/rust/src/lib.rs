//! A small, fast runtime for StableHLO.

pub use ferrule_core::{Code, Error, KeyValueStore, Result};
