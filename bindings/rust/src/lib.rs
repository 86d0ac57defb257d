//! A small, fast runtime for StableHLO.
